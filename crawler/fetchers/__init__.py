"""The fetcher, and the transports that reach it."""
