"""Reading single documents and `Page`s, for as long as a store is open and after that."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from crawler.content.documents import ParseError
from crawler.content.text import Document, NoReaderError
from crawler.errors import NotFoundError, StoreError
from crawler.model.settings import Settings
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import Version, facts_of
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
