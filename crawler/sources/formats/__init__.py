"""The file formats of URL lists. `sources.lists` is the way in."""
