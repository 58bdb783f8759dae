"""Keep a large set of URLs fetched and fresh, and remember what happened to each."""

__version__ = "0.1.0"
