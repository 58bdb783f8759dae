"""The columns and rows that the CSV and Parquet exports share."""

import time
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from crawler.errors import StoreBusyError
from crawler.export.output import Options
from crawler.store.query.scan import Scan
from crawler.store.query.views import UrlRow

Kind = Literal["text", "integer", "real", "boolean", "time", "texts"]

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
_KINDS: dict[frozenset[str], Kind] = {
    frozenset({"integer"}): "integer",
    frozenset({"long"}): "integer",
    frozenset({"integer", "long"}): "integer",
    frozenset({"real"}): "real",
    frozenset({"integer", "real"}): "real",
    frozenset({"boolean"}): "boolean",
}


class ExportTable(NamedTuple):
    """A "text" column of a list may hold any JSON value. Times are RFC 3339."""

    columns: dict[str, Kind]
    pages: Iterator[list[tuple[Any, ...]]]


class ListsChangedError(StoreBusyError):
    def __init__(self) -> None:
        super().__init__("a list's columns changed during the export; run it again")


def table_of(scan: Scan, options: Options) -> ExportTable:
    if options.events:
        return _of_events(scan)
    return _of_urls(scan, scan.rows(options.policy, time.time()))


def _of_events(scan: Scan) -> ExportTable:
    pages = (
        [tuple(map(row.as_dict(headers=False).get, _EVENT_COLUMNS)) for row in page]
        for page in scan.events()
    )
    return ExportTable(_EVENT_COLUMNS, pages)


def _of_urls(scan: Scan, pages: Iterator[list[UrlRow]]) -> ExportTable:
    """A row for each list row, and one for each URL that has none."""
    listed, columns = scan.list_columns(), dict(_URL_COLUMNS)
    taken = set(columns)
    for name, types in listed.items():
        while name.lower() in taken:  # SQL engines and spreadsheets ignore case
            name = f"data_{name}"
        taken.add(name.lower())
        columns[name] = _KINDS.get(frozenset(types), "text")
    own = attrgetter(*_URL_COLUMNS)

    def flatten(row: UrlRow, data: dict[str, Any]) -> tuple[Any, ...]:
        if not data.keys() <= listed.keys():
            raise ListsChangedError
        return (*own(row), *map(data.get, listed))

    flat = ([flatten(row, data) for row in page for data in row.rows or [{}]] for page in pages)
    return ExportTable(columns, flat)
