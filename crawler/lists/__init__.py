"""List files, from bytes to rows."""
