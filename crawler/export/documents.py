"""The rows of a table of documents, or of their chunks."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple, cast

from crawler.content import text
from crawler.export.output import Exported, Options
from crawler.model.settings import TextView
from crawler.model.text import timestamp
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.views.calls import DAMAGED, MISSING, Unreadable
from crawler.views.document_index import DocumentIndex, Pending
from crawler.views.extractor import Extractor

_NAMED = 20


class DocumentRow(NamedTuple):
    values: dict[str, Any]
    rows: list[dict[str, Any]]  # of the lists


def count_unreadable(result: Exported, url: str, cause: Unreadable) -> None:
    if cause == MISSING:
        result.missing += 1
    elif cause == DAMAGED:
        result.damaged += 1
    else:
        result.unreadable += 1
        if len(result.unreadable_urls) < _NAMED:
            result.unreadable_urls[url] = cause.why


def pages(scan: Scan, options: Options, result: Exported) -> Iterator[list[DocumentRow]]:
    """With `after`, the documents that are new or have changed since."""
    view = cast(TextView, options.view)
    with (
        closing(scan.db.temporary()) as own,
        closing(Extractor(scan.db, options.settings, None if options.chunk else view)) as extractor,
    ):
        index = DocumentIndex(own, extractor, view, lambda *both: count_unreadable(result, *both))
        if scan.after:
            index.start_from(Scan(scan.db, scan.selector, 0), scan.after)
        for stored in scan.stored_urls():
            index.take([versions.current(each) for each in stored])
        for page in index.pending(scan.last):
            new = [each for each in page if each.digest and each.has_changed]
            listed = {each.url: each.rows for each in scan.named([p.version.url for p in new])}
            yield [
                DocumentRow(values, listed[each.version.url] or [])
                for each, document in zip(new, index.documents(new), strict=True)
                if document is not None and each.version.url in listed
                for values in _rows(each, document, index, options.chunk)
            ]


def _rows(
    each: Pending, document: text.Document, index: DocumentIndex, size: int | None
) -> list[dict[str, Any]]:
    version = each.version
    row = {
        "url": version.url,
        "title": document.title,
        "content": None if size else getattr(document, index.view),
        "language": document.language,
        "description": document.description,
        "published": document.published,
        "canonical": document.canonical,
        "sha256": version.sha256,
        "fetched_at": timestamp(version.at),
    }
    if not size:
        return [row]
    return [
        row | {"content": c.content, "id": c.id, "headings": c.headings, "anchor_url": c.anchor_url}
        for c in text.chunks(document, version.url, size, index.view)
    ]
