"""What was read of each document, in a temporary database, as a large site's would not fit in memory."""

import pickle
from collections.abc import Iterator
from functools import lru_cache

import apsw

from crawler.check.inventories import FileOrPage, Inventory, LinkPlace
from crawler.model.findings import Problem

_TABLES = """PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000; BEGIN;
    CREATE TABLE anchors(name BLOB PRIMARY KEY, data); CREATE TABLE pages(data)"""
_HOPS = 5
_ANCHORS_KEPT = 1024  # of that many documents

Links = tuple[dict[str, list[str]], dict[str, Problem], list[LinkPlace] | None]


class Index:
    def __init__(self) -> None:
        self._db = apsw.Connection("")
        self._db.execute(_TABLES).fetchall()
        self._linking: list[FileOrPage] = []  # in the order of `pages`
        self._load = lru_cache(maxsize=_ANCHORS_KEPT)(self._loaded)

    def close(self) -> None:
        self._db.close()

    def add_anchors(self, target: str, inventory: Inventory) -> None:
        if inventory.anchors is not None:
            data = pickle.dumps((inventory.anchors, inventory.refresh))
            self._db.execute("REPLACE INTO anchors VALUES (?, ?)", (_key(target), data))

    def add_links(self, document: FileOrPage, inventory: Inventory) -> None:
        if inventory.targets or inventory.faults:
            data = pickle.dumps((inventory.targets, inventory.faults, inventory.places))
            self._db.execute("INSERT INTO pages VALUES (?)", (data,))
            self._linking.append(document)

    def has_anchors(self, target: str) -> bool:
        sql = "SELECT 1 FROM anchors WHERE name = ?"
        return bool(self._db.execute(sql, (_key(target),)).fetchall())

    def anchors(self, target: str) -> tuple[list[set[str]], str | None]:
        """Those of a page and of the pages that it refreshes to, and the first that was not read."""
        found: list[set[str]] = []
        for _ in range(_HOPS):
            if (loaded := self._load(target)) is None:
                return found, target
            found.append(loaded[0])
            if loaded[1] is None:
                break
            target = loaded[1]
        return found, None

    def refresh(self, target: str) -> str | None:
        loaded = self._loaded(target)
        return loaded[1] if loaded else None

    def _loaded(self, target: str) -> tuple[set[str], str | None] | None:
        rows = self._db.execute("SELECT data FROM anchors WHERE name = ?", (_key(target),))
        return next((pickle.loads(data) for (data,) in rows), None)

    def pages_under(self, folder: str, most: int) -> list[str]:
        sql = "SELECT name FROM anchors WHERE name >= ? AND name < ? LIMIT ?"
        rows = self._db.execute(sql, (_key(folder), _key(folder) + b"\xff", most))
        return [name.decode() for (name,) in rows]

    def links(self) -> Iterator[tuple[FileOrPage, Links]]:
        """Each document, with the targets, the faults and the places of its inventory."""
        rows = self._db.execute("SELECT data FROM pages ORDER BY rowid")
        return zip(self._linking, (pickle.loads(data) for (data,) in rows), strict=True)


def _key(target: str) -> bytes:
    return target.encode(errors="surrogateescape")  # a file's name need not be text
