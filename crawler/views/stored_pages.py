"""Reading single documents and `Page`s, for as long as a store is open and after that."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cache, cached_property, partial
from pathlib import Path

from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Document, NoReaderError, extract
from crawler.errors import NotFoundError, StoreError
from crawler.model.settings import HostRule, Settings
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import PageFacts, Version, facts_of
from crawler.views.calls import DAMAGED, MISSING, Unreadable
from crawler.views.extractor import Extractor
from crawler.views.page import Page, parsed_page


class StoredPages:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._extractor: Extractor | None = None

    def of(self, scan: Scan) -> Iterator[Page]:
        extractor = self._extractor = Extractor(scan.db, self._settings, _warn)
        try:
            for stored, _, pieces in scan.new_bodies(rendered=True):
                if pieces is not None:
                    yield self.page(stored, b"".join(pieces))
        finally:
            self._extractor = None
            extractor.close()

    def page(self, stored: StoredUrl, content: bytes) -> Page:
        facts = facts_of(stored)
        return Page(facts, parsed_page(facts.version, content), self.document)

    def document(self, version: Version) -> Document:
        if self._extractor is not None:
            return _document(self._extractor, version)
        db = opening.read(Layout(Path(self._settings.store)))
        with closing(db), closing(Extractor(db, self._settings, _warn)) as extractor:
            return _document(extractor, version)


class PagesOfStore:
    """Makes pages for handlers, with the text that an export gives.

    That takes the site's frame, so the store is opened, and the frame learned, only if a handler asks.
    """

    def __init__(self, store: str, rules: tuple[HostRule, ...], in_worker: bool = False) -> None:
        self._store, self._rules, self._in_worker = store, rules, in_worker
        self._open = ExitStack()

    def __reduce__(self) -> tuple[object, ...]:
        return _in_worker, (self._store, self._rules)

    def close(self) -> None:
        self._open.close()
        vars(self).pop("_extractor", None)  # a program may have kept a page

    def page(self, facts: PageFacts, parsed: ParsedPage) -> Page:
        return Page(facts, parsed, partial(self._document, parsed))

    @cached_property
    def _extractor(self) -> Extractor:
        db = self._open.enter_context(closing(opening.read(Layout(Path(self._store)))))
        extractor = Extractor(db, Settings(host=self._rules), _warn, in_worker=self._in_worker)
        return self._open.enter_context(closing(extractor))

    def _document(self, parsed: ParsedPage, version: Version) -> Document:
        (rules,) = self._extractor.rules([version])
        return extract(parsed, rules.frame, rules.content, rules.drop, rules.comments)


@cache
def _in_worker(store: str, rules: tuple[HostRule, ...]) -> PagesOfStore:
    return PagesOfStore(store, rules, in_worker=True)


def _warn(url: str, cause: Unreadable) -> None:
    warnings.warn(f"{url}: {cause.why}", stacklevel=1)


def _document(extractor: Extractor, version: Version) -> Document:
    (result,) = extractor.documents([version])
    if isinstance(result, Unreadable):
        if result.unknown_type:
            raise NoReaderError(version.content_type)
        error = {MISSING: NotFoundError, DAMAGED: StoreError}.get(result, ParseError)
        raise error(f"can't read the text of {version.url}: {result.why}")
    if result.left_out:
        _warn(version.url, Unreadable(result.left_out))
    return result
