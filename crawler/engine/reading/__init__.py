"""What happens to a body after its commit: its links, its handlers, and rendering."""
