"""Folders of files that are kept current: their index, and a writer for each view."""
