"""Having bodies read: before their commit, or later for new rules, handlers and rendering."""
