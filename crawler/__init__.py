"""Keep a large set of URLs fetched and fresh, and remember what happened to each."""

from importlib import import_module
from typing import TYPE_CHECKING

from crawler.errors import (
    CrawlerError,
    HandlerError,
    NotFoundError,
    PortBusyError,
    SourceError,
    StoreBusyError,
    StoreError,
    UsageError,
)
from crawler.version import __version__

if TYPE_CHECKING:
    from crawler.api import Crawler
    from crawler.content.documents import ParseError
    from crawler.export.images import Images
    from crawler.export.output import Exported
    from crawler.model.settings import Items, Source
    from crawler.model.summary import Summary
    from crawler.read_api import Body
    from crawler.store.query.changes import Change
    from crawler.store.query.event_rows import EventRow, Explanation
    from crawler.store.query.selector import Selector
    from crawler.store.query.url_rows import UrlRow
    from crawler.views.page import Page

__all__ = [
    "Body",
    "Change",
    "Crawler",
    "CrawlerError",
    "EventRow",
    "Explanation",
    "Exported",
    "HandlerError",
    "Images",
    "Items",
    "NotFoundError",
    "Page",
    "ParseError",
    "PortBusyError",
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

_HOMES = {
    "Body": "read_api",
    "Change": "store.query.changes",
    "Crawler": "api",
    "EventRow": "store.query.event_rows",
    "Explanation": "store.query.event_rows",
    "Exported": "export.output",
    "Images": "export.images",
    "Items": "model.settings",
    "Page": "views.page",
    "ParseError": "content.documents",
    "Selector": "store.query.selector",
    "Source": "model.settings",
    "Summary": "model.summary",
    "UrlRow": "store.query.url_rows",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """These come on first use, so that the command can see to its signals before it imports."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"crawler.{_HOMES[name]}"), name)
