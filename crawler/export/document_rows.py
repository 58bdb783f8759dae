"""The rows of a table of documents, or of their chunks."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, cast

from crawler.content import text
from crawler.export import problems
from crawler.export.output import Exported, Options
from crawler.model.settings import TextView
from crawler.model.text import timestamp
from crawler.store.consumers import cursors
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.versions import Version
from crawler.views import document_counts
from crawler.views.calls import Unreadable
from crawler.views.document_index import DocumentIndex

_PAGE_CHARACTERS = 4 << 20
# The values of the table's own columns, in their order, and the first list row.
DocumentRow = tuple[tuple[Any, ...], dict[str, Any]]


def pages(scan: Scan, options: Options, result: Exported) -> Iterator[list[DocumentRow]]:
    """With `after`, the documents that are new or have changed since."""
    view, count = cast(TextView, options.view), partial(problems.count, result)
    with (
        cursors.opened(scan.db, None) as cursor,
        closing(
            DocumentIndex(
                cursor.consumer,
                scan.db,
                options.settings,
                view,
                count,
                in_chunks=bool(options.chunk),
                all_pages=options.all_pages,
                on_read=scan.report,
            )
        ) as index,
    ):
        if scan.after:
            index.start_from(Scan(scan.db, scan.selector, 0), scan.after)
        for stored in scan.stored_urls():
            index.take([versions.current(each) for each in stored])
        for page in index.changed(scan.last):
            listed = {
                each.url: each.rows or [{}] for each in scan.named([p.version.url for _, p in page])
            }
            new = [each.version for _, each in page if each.digest and each.version.url in listed]
            rows: list[DocumentRow] = []
            size = 0
            for version, document in zip(new, index.documents(new), strict=True):
                if isinstance(document, Unreadable):
                    count(version.url, document)
                    continue
                for values in _values(version, document, view, options.chunk):
                    rows.append((values, listed[version.url][0]))
                    size += len(values[2])
                if size >= _PAGE_CHARACTERS:
                    yield rows
                    rows, size = [], 0
            yield rows
        result.documents = document_counts.counts(cursor.consumer.db)


def _values(
    version: Version, document: text.Document, view: TextView, size: int | None
) -> list[tuple[Any, ...]]:
    about = document.language, document.description, document.published, document.canonical
    rest = *about, version.sha256, timestamp(version.at)
    if not size:
        return [(version.url, document.title, getattr(document, view), *rest)]
    return [
        (
            version.url,
            document.title,
            chunk.content,
            *rest,
            chunk.id,
            chunk.headings,
            chunk.anchor_url,
        )
        for chunk in text.chunks(document, version.url, size, view)
    ]
