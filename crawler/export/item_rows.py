"""The rows of a table of items."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from tempfile import TemporaryFile

from crawler.export import problems
from crawler.export.item_types import Types
from crawler.export.output import Exported
from crawler.export.tables import ColumnKind, ExportTable, free_name
from crawler.model.settings import Items, Settings
from crawler.model.text import timestamp
from crawler.store.db.disk import disk_errors
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.views.item_keys import ItemData, SeenKeys
from crawler.views.item_reader import ItemReader

_OWN_COLUMNS: dict[str, ColumnKind] = {"url": "text", "fetched_at": "time"}
_ROWS_AT_ONCE = 1000


class ItemRows:
    """With `after`, the items of the bodies that are new since. A page that is gone has none."""

    def __init__(self, scan: Scan, settings: Settings, asked: Items, result: Exported) -> None:
        self._scan, self._result = scan, result
        self._reader = ItemReader(scan.db, settings, asked, partial(problems.count, result), result)

    def rows(self) -> Iterator[ItemData]:
        lists = (
            [versions.facts_of(held) for held in page if held.history.current]
            for page in self._scan.with_new_bodies(rendered=True)
        )
        with closing(self._reader), closing(SeenKeys(self._scan.db, self._result)) as keys:
            for facts, items in self._reader.read(lists):
                own = {"url": facts.version.url, "fetched_at": timestamp(facts.version.at)}
                for item in keys.unseen(facts.version.url, items or []):
                    yield own | (item if own.keys().isdisjoint(item) else _renamed(item))
        self._reader.take_counts()  # which completes those in the result

    def pages(self) -> Iterator[list[ItemData]]:
        rows = self.rows()
        while page := list(islice(rows, _ROWS_AT_ONCE)):
            yield page

    def table(self) -> ExportTable:
        rules, types = self._reader.rules, defaultdict[str, Types](Types)
        for field in (field for rule in rules.fields for field in rule.fields):
            (name,) = _renamed({field.name: None})
            if field.takes_all:
                types[name].own.add("list")
            (types[name].inner(None) if field.takes_all else types[name]).own.add(field.kind)
        pages = _spooled(self.pages(), types) if rules.handlers else self.pages()
        columns, keys, mixed = dict(_OWN_COLUMNS), [*_OWN_COLUMNS, *types], list[str]()
        for name, found in types.items():
            columns[free_name(name, columns)] = found.kind(name, mixed)
        rows = ([tuple(map(row.get, keys)) for row in page] for page in pages)
        return ExportTable.of(columns, rows)._replace(mixed=tuple(mixed))


def _renamed(item: ItemData) -> ItemData:
    """A field gives way to the page's own column, as a list's column does."""
    taken = {*item, *_OWN_COLUMNS}
    return {free_name(k, taken) if k in _OWN_COLUMNS else k: value for k, value in item.items()}


def _spooled(pages: Iterator[list[ItemData]], types: dict[str, Types]) -> Iterator[list[ItemData]]:
    """A handler's columns are known only after its last item. They are added to `types` at once."""
    count = 0
    with disk_errors("keep the items in a temporary file"):
        spool = TemporaryFile()  # noqa: SIM115
        for count, page in enumerate(pages, 1):  # noqa: B007
            pickle.dump(page, spool)
            for row in page:
                for name, value in islice(row.items(), len(_OWN_COLUMNS), None):
                    types[name].add(value)

    def again() -> Iterator[list[ItemData]]:
        with spool:
            spool.seek(0)
            yield from (pickle.load(spool) for _ in range(count))

    return again()
