"""`export jsonl`: the objects that `urls --json` or `events --json` print, documents or items."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from crawler.export.escaping import json_lines
from crawler.export.output import Exported, Options, single_file
from crawler.export.tables import table_of, write_pages
from crawler.export.url_listing import UrlListing
from crawler.store.query.scan import Scan


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    result = Exported(last_seq=scan.last)
    pages = _pages(scan, options, result)
    with single_file(scan.db, dest) as file:
        result.written = write_pages(file, pages)
    return result


def _encode(rows: Sequence[object]) -> tuple[int, bytes]:
    return len(rows), json_lines(rows)


def _pages(scan: Scan, options: Options, result: Exported) -> Iterator[tuple[int, bytes]]:
    if options.items is not None:
        from crawler.export.item_rows import ItemRows

        return map(_encode, ItemRows(scan, options.settings, options.items, result).pages())
    if options.is_text:
        table = table_of(scan, options, result)
        names = table.columns
        return table.converted(
            lambda page: _encode([dict(zip(names, r, strict=True)) for r in page])
        )
    if options.events:
        return scan.by_events().shared(
            lambda part: (_encode([row.as_dict() for row in page]) for page in part.events())
        )
    return UrlListing(scan, options.policy, options.settings).converted(
        lambda rows, _: _encode(rows)
    )
