"""Bodies, in packs."""
