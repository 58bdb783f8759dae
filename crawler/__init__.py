"""Keep a large set of URLs fetched and fresh, and remember what happened to each."""

from importlib import import_module
from typing import TYPE_CHECKING

from crawler.version import __version__ as __version__

if TYPE_CHECKING:
    from crawler.api import Crawler as Crawler
    from crawler.content.documents import ParseError as ParseError
    from crawler.errors import CrawlerError as CrawlerError
    from crawler.errors import HandlerError as HandlerError
    from crawler.errors import NotFoundError as NotFoundError
    from crawler.errors import PortBusyError as PortBusyError
    from crawler.errors import SourceError as SourceError
    from crawler.errors import StoreBusyError as StoreBusyError
    from crawler.errors import StoreError as StoreError
    from crawler.errors import UsageError as UsageError
    from crawler.export.images import Images as Images
    from crawler.export.output import Exported as Exported
    from crawler.model.passage import Passage as Passage
    from crawler.model.settings import Items as Items
    from crawler.model.settings import Source as Source
    from crawler.model.summary import Summary as Summary
    from crawler.one_page import get as get
    from crawler.read_api import Body as Body
    from crawler.store.query.changes import Change as Change
    from crawler.store.query.event_rows import EventRow as EventRow
    from crawler.store.query.event_rows import Explanation as Explanation
    from crawler.store.query.selector import Selector as Selector
    from crawler.store.query.url_rows import UrlRow as UrlRow
    from crawler.views.page import Page as Page
    from crawler.views.request import Request as Request

_HOMES = {
    "Body": "read_api",
    "Change": "store.query.changes",
    "Crawler": "api",
    "CrawlerError": "errors",
    "EventRow": "store.query.event_rows",
    "Explanation": "store.query.event_rows",
    "Exported": "export.output",
    "HandlerError": "errors",
    "Images": "export.images",
    "Items": "model.settings",
    "NotFoundError": "errors",
    "Page": "views.page",
    "ParseError": "content.documents",
    "Passage": "model.passage",
    "PortBusyError": "errors",
    "Request": "views.request",
    "Selector": "store.query.selector",
    "Source": "model.settings",
    "SourceError": "errors",
    "StoreBusyError": "errors",
    "StoreError": "errors",
    "Summary": "model.summary",
    "UrlRow": "store.query.url_rows",
    "UsageError": "errors",
    "get": "one_page",
}

if not TYPE_CHECKING:
    __all__ = [*_HOMES, "__version__"]

    def __getattr__(name: str) -> object:
        """These come on first use, so that the command can see to its signals before it imports."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"crawler.{_HOMES[name]}"), name)
