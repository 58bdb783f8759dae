"""What each reader that follows the store has had so far. None of it is in the store's index."""
