"""The tasks of a running crawl, and the order they start and stop in."""
