"""One attempt at a URL, from its request to a stored body."""
