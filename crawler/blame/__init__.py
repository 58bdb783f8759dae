"""Whose fault an answer is: its URL's, its host's or ours. It does no I/O."""
