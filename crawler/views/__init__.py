"""Stored bodies as Markdown, text and `Page`s. A view is worked out on reading, with no request."""
