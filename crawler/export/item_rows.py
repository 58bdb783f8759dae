"""The rows of a table of items."""

import pickle
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from tempfile import TemporaryFile
from typing import Any

from crawler.export import problems
from crawler.export.output import Exported
from crawler.export.tables import ColumnKind, ExportTable, free_name, kind_of
from crawler.model.settings import Items, Settings
from crawler.model.text import timestamp
from crawler.store.db.disk import disk_errors
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.views.item_reader import ItemData, ItemReader

_OWN_COLUMNS: dict[str, ColumnKind] = {"url": "text", "fetched_at": "time"}
_ROWS_AT_ONCE = 1000
_TYPES = {bool: "boolean", float: "real"}


class ItemRows:
    """With `after`, the items of the bodies that are new since. A page that is gone has none."""

    def __init__(self, scan: Scan, settings: Settings, asked: Items, result: Exported) -> None:
        self._scan, self._result = scan, result
        self._reader = ItemReader(scan.db, settings, asked, partial(problems.count, result))

    def rows(self) -> Iterator[ItemData]:
        lists = (
            [versions.facts_of(held) for held in page if held.history.current]
            for page in self._scan.with_new_bodies(rendered=True)
        )
        with closing(self._reader):
            for facts, items in self._reader.read(lists):
                own = {"url": facts.version.url, "fetched_at": timestamp(facts.version.at)}
                for item in items or ():
                    yield own | (item if own.keys().isdisjoint(item) else _renamed(item))
        self._result.unmatched = self._reader.unmatched()

    def pages(self) -> Iterator[list[ItemData]]:
        rows = self.rows()
        while page := list(islice(rows, _ROWS_AT_ONCE)):
            yield page

    def table(self) -> ExportTable:
        rules = self._reader.rules
        types: dict[str, set[str]] = {}
        for field in (field for rule in rules.fields for field in rule.fields):
            (name,) = _renamed({field.name: None})
            types.setdefault(name, set()).add("strings" if field.takes_all else "text")
        pages = _spooled(self.pages(), types) if rules.has_handlers else self.pages()
        columns, keys = dict(_OWN_COLUMNS), [*_OWN_COLUMNS, *types]
        for name, found in types.items():
            columns[free_name(name, columns)] = kind_of(found)
        return ExportTable.of(columns, ([tuple(map(row.get, keys)) for row in p] for p in pages))


def _renamed(item: ItemData) -> ItemData:
    """A field gives way to the page's own column, as a list's column does."""
    taken = {*item, *_OWN_COLUMNS}
    return {free_name(k, taken) if k in _OWN_COLUMNS else k: value for k, value in item.items()}


def _spooled(
    pages: Iterator[list[ItemData]], types: dict[str, set[str]]
) -> Iterator[list[ItemData]]:
    """A handler's columns are known only after its last item. They are added to `types` at once."""
    count = 0
    with disk_errors("keep the items in a temporary file"):
        spool = TemporaryFile()  # noqa: SIM115
        for count, page in enumerate(pages, 1):  # noqa: B007
            pickle.dump(page, spool)
            for row in page:
                for name, value in islice(row.items(), len(_OWN_COLUMNS), None):
                    types.setdefault(name, set()).update(_type_of(value))

    def again() -> Iterator[list[ItemData]]:
        with spool:
            spool.seek(0)
            yield from (pickle.load(spool) for _ in range(count))

    return again()


def _type_of(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if type(value) is int and abs(value) < 2**63:
        return ("integer" if abs(value) <= 2**53 else "long",)
    if type(value) is list and all(type(each) is str for each in value):
        return ("strings",)
    return (_TYPES.get(type(value), "text"),)
