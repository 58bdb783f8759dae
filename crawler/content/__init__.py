"""From a body to what it says."""
