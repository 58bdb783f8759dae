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
from crawler.export.images import Images
from crawler.export.output import Exported
from crawler.reader import Body
from crawler.store.changes import Change
from crawler.store.selector import Selector
from crawler.store.views import EventRow, Explanation, UrlRow
from crawler.version import __version__

__all__ = [
    "Body",
    "Change",
    "Crawler",
    "CrawlerError",
    "EventRow",
    "Explanation",
    "Exported",
    "Images",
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
