"""The values that every part shares: URLs, events, settings and tasks. No I/O."""
