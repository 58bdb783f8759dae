"""Fetchers in other processes and on Ray."""

PROGRAM = f"{__name__}.server"  # the module that a fetcher's process runs
