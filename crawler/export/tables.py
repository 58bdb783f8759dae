"""The columns and rows that the CSV and Parquet exports share."""

import time
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from crawler.errors import StoreBusyError
from crawler.export.output import Exported, Options, single_file
from crawler.store.query.scan import Scan

Kind = Literal["text", "integer", "real", "boolean", "time", "texts", "strings"]

_URL_COLUMNS: dict[str, Kind] = {
    "url": "text",
    "state": "text",
    "reason": "text",
    "status": "integer",
    "sha256": "text",
    "final_url": "text",
    "last_seen": "time",
    "last_good": "time",
    "first_bad": "time",
    "next_due": "time",
    "failures": "integer",
    "dead": "boolean",
    "delisted": "boolean",
    "opt_outs": "texts",
    "found_on": "texts",
}
_EVENT_COLUMNS: dict[str, Kind] = {
    "seq": "integer",
    "url": "text",
    "kind": "text",
    "reason": "text",
    "status": "integer",
    "at": "time",
    "sha256": "text",
    "size": "integer",
    "content_type": "text",
    "final_url": "text",
    "attempt": "integer",
    "elapsed_ms": "integer",
    "run": "integer",
    "detail": "text",
    "note": "text",
    "etag": "text",
    "last_modified": "text",
}
_DOCUMENT_COLUMNS: dict[str, Kind] = {
    "url": "text",
    "title": "text",
    "content": "text",
    "language": "text",
    "description": "text",
    "published": "text",
    "canonical": "text",
    "sha256": "text",
    "fetched_at": "time",
}
_CHUNK_COLUMNS: dict[str, Kind] = {"id": "text", "headings": "strings", "anchor_url": "text"}
_KINDS: dict[frozenset[str], Kind] = {
    frozenset({"integer"}): "integer",
    frozenset({"long"}): "integer",
    frozenset({"integer", "long"}): "integer",
    frozenset({"real"}): "real",
    frozenset({"integer", "real"}): "real",
    frozenset({"boolean"}): "boolean",
    frozenset({"strings"}): "strings",
}


class ExportTable(NamedTuple):
    """A "text" column of a list may hold any JSON value. Times are RFC 3339."""

    columns: dict[str, Kind]
    pages: Iterator[list[tuple[Any, ...]]]


class ListsChangedError(StoreBusyError):
    def __init__(self) -> None:
        super().__init__("a list's columns changed during the export; run it again")


def export_table(
    scan: Scan, dest: Path, options: Options, write: Callable[[BinaryIO, ExportTable], int]
) -> Exported:
    """`write` returns the number of rows."""
    with single_file(scan.db, dest) as file:
        result = Exported(last_seq=scan.last)
        result.written = write(file, table_of(scan, options, result))
        return result


def table_of(scan: Scan, options: Options, result: Exported) -> ExportTable:
    if options.events:
        return _of_events(scan)
    if options.items is not None:
        from crawler.export.items import ItemRows

        return ItemRows(scan, options.settings, options.items, result).table()
    if options.is_text:
        from crawler.export import documents  # its parsers take long to import

        pages = (
            [(tuple(row.values.values()), row.rows[:1]) for row in page]
            for page in documents.pages(scan, options, result)
        )
        columns = _DOCUMENT_COLUMNS | (_CHUNK_COLUMNS if options.chunk else {})
        return _with_list_columns(scan, columns, pages)
    own, rows = attrgetter(*_URL_COLUMNS), scan.rows(options.policy, time.time())
    pages = ([(own(row), row.rows) for row in page] for page in rows)
    return _with_list_columns(scan, _URL_COLUMNS, pages)


def free_name(name: str, columns: Iterable[str]) -> str:
    taken = set(map(str.lower, columns))  # SQL engines and spreadsheets ignore case
    while name.lower() in taken:
        name = f"data_{name}"
    return name


def kind_of(types: set[str]) -> Kind:
    """The kind of column that holds values of all these JSON types."""
    return _KINDS.get(frozenset(types), "text")


def _of_events(scan: Scan) -> ExportTable:
    pages = (
        [tuple(map(row.as_dict(headers=False).get, _EVENT_COLUMNS)) for row in page]
        for page in scan.events()
    )
    return ExportTable(_EVENT_COLUMNS, pages)


def _with_list_columns(
    scan: Scan,
    own: dict[str, Kind],
    pages: Iterator[list[tuple[tuple[Any, ...], list[dict[str, Any]]]]],
) -> ExportTable:
    """A row for each list row, and one for each URL that has none."""
    listed, columns = scan.list_columns(), dict(own)
    for name, types in listed.items():
        columns[free_name(name, columns)] = kind_of(types)

    def flatten(row: tuple[Any, ...], data: dict[str, Any]) -> tuple[Any, ...]:
        if not data.keys() <= listed.keys():
            raise ListsChangedError
        return (*row, *map(data.get, listed))

    flat = ([flatten(row, data) for row, rows in page for data in rows or [{}]] for page in pages)
    return ExportTable(columns, flat)
