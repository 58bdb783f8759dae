"""Checking, repairing, copying and shrinking a store."""
