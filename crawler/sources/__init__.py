"""Where URLs come from."""
