"""Decisions as pure functions and values: no I/O, clock or logging."""
