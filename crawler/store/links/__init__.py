"""What pages link to, and which URLs that gives each source."""
