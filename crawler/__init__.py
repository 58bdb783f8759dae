"""Keep a large set of URLs fetched and fresh, and remember what happened to each."""

from crawler.api import Crawler
from crawler.core.settings import Source
from crawler.core.summary import Summary
from crawler.errors import (
    CrawlerError,
    NotFoundError,
    SourceError,
    StoreBusyError,
    StoreError,
    UsageError,
)
from crawler.store.selector import Selector
from crawler.store.views import EventRow, Explanation, UrlRow
from crawler.version import __version__

__all__ = [
    "Crawler",
    "CrawlerError",
    "EventRow",
    "Explanation",
    "NotFoundError",
    "Selector",
    "Source",
    "SourceError",
    "StoreBusyError",
    "StoreError",
    "Summary",
    "UrlRow",
    "UsageError",
    "__version__",
]
