"""Fetchers in other processes and on Ray."""
