"""What the single writer changes."""
