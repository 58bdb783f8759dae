"""Getting data out of a store: one file for each format."""
