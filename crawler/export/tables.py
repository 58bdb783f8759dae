"""The columns and rows that the CSV and Parquet exports share."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, BinaryIO, Literal, NamedTuple

from crawler.errors import StoreBusyError
from crawler.export.output import Exported, Options
from crawler.export.url_listing import Manifest, UrlListing, path_for
from crawler.store.query.scan import Scan
from crawler.store.query.url_rows import UrlRow

# A list holds the kind of its elements, and a dict those of an object's fields.
ColumnKind = (
    Literal["text", "integer", "real", "boolean", "time", "texts"]
    | list["ColumnKind"]
    | dict[str, "ColumnKind"]
)
TableRows = list[tuple[Any, ...]]

_URL_COLUMNS: dict[str, ColumnKind] = {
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
# These follow the lists' columns, and leave their names to those.
_BODY_COLUMNS: dict[str, ColumnKind] = {"size": "integer", "content_type": "text", "path": "text"}
_EVENT_COLUMNS: dict[str, ColumnKind] = {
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
_DOCUMENT_COLUMNS: dict[str, ColumnKind] = {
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
_CHUNK_COLUMNS: dict[str, ColumnKind] = {"id": "text", "headings": ["text"], "anchor_url": "text"}
# The first that takes all of a column's JSON types holds it. A float can't hold a "long" exactly.
_KINDS: tuple[tuple[ColumnKind, set[str]], ...] = (
    ("integer", {"integer", "long"}),
    ("real", {"integer", "real"}),
    ("boolean", {"boolean"}),
)


class ExportTable(NamedTuple):
    """A "text" column of a list may hold any JSON value. Times are RFC 3339."""

    columns: dict[str, ColumnKind]
    # What a function makes of each page of rows. It may run in another process.
    converted: Callable[[Callable[[TableRows], Any]], Iterator[Any]]
    mixed: tuple[str, ...] = ()  # the items' fields that are "text" for want of one type

    @classmethod
    def of(cls, columns: dict[str, ColumnKind], pages: Iterable[TableRows]) -> "ExportTable":
        return cls(columns, lambda convert: map(convert, pages))


class ListsChangedError(StoreBusyError):
    def __init__(self) -> None:
        super().__init__("a list's columns changed during the export; run it again")


def write_pages(file: BinaryIO, pages: Iterable[tuple[int, bytes]]) -> int:
    """Each is a number of rows and their bytes. Returns the number of all rows."""
    written = 0
    for count, content in pages:
        file.write(content)
        written += count
    return written


def table_of(scan: Scan, options: Options, result: Exported) -> ExportTable:
    if options.events:
        return _event_table(scan.by_events())
    if options.items is not None:
        from crawler.export.item_rows import ItemRows

        return ItemRows(scan, options.settings, options.items, result).table()
    if options.is_text:
        from crawler.export import document_rows  # its parsers take long to import

        listed = _ListColumns(scan, _DOCUMENT_COLUMNS | (_CHUNK_COLUMNS if options.chunk else {}))
        pages = (
            [(*own, *listed.values(data)) for own, data in page]
            for page in document_rows.pages(scan, options, result)
        )
        return ExportTable.of(listed.columns, pages)
    return _url_table(scan, options)


def free_name(name: str, columns: Iterable[str], prefix: str = "data") -> str:
    taken = set(map(str.lower, columns))  # SQL engines and spreadsheets ignore case
    while name.lower() in taken:
        name = f"{prefix}_{name}"
    return name


def kind_of(types: set[str]) -> ColumnKind:
    """The kind of column that holds values of all these JSON types."""
    return next((kind for kind, taken in _KINDS if types and types <= taken), "text")


class _ListColumns:
    """A table's own columns, and after them those of the lists."""

    def __init__(self, scan: Scan, own: dict[str, ColumnKind]) -> None:
        self._listed, self.columns = scan.list_columns(), dict(own)
        for name, types in self._listed.items():
            self.columns[free_name(name, self.columns)] = kind_of(types)

    def values(self, data: dict[str, Any]) -> Iterable[Any]:
        if not data.keys() <= self._listed.keys():
            raise ListsChangedError
        return map(data.get, self._listed)


def _event_table(scan: Scan) -> ExportTable:
    def pages(part: Scan) -> Iterator[TableRows]:
        for page in part.events():
            yield [tuple(map(row.as_dict(headers=False).get, _EVENT_COLUMNS)) for row in page]

    return ExportTable(
        _EVENT_COLUMNS, lambda convert: scan.shared(lambda p: map(convert, pages(p)))
    )


def _url_table(scan: Scan, options: Options) -> ExportTable:
    """A row for each list row, and one for each URL that has none."""
    urls = UrlListing(scan, options.policy, options.settings)
    listed, own = _ListColumns(scan, _URL_COLUMNS), attrgetter(*_URL_COLUMNS)
    for name, kind in _BODY_COLUMNS.items():
        if name != "path" or urls.has_paths:
            listed.columns[free_name(name, listed.columns, "body")] = kind

    def rows(page: list[UrlRow], files: Manifest) -> TableRows:
        pairs = [(row, data) for row in page for data in row.rows or [{}]]
        rows = [
            (*own(row), *listed.values(data), row.size, row.content_type) for row, data in pairs
        ]
        if not urls.has_paths:
            return rows
        paths = [path_for(files.get(row.url, []), data) for row, data in pairs]
        return [(*row, path) for row, path in zip(rows, paths, strict=True)]

    return ExportTable(listed.columns, lambda convert: urls.converted(lambda *p: convert(rows(*p))))
