"""Full-text search of a store's documents, in an index that is derived from it."""
