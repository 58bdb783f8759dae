"""`text.sqlite`: each site's frame, and digests of the documents that were read.

Readers write it, so it is no part of the index. All of it can be worked out again, so a damaged file
is begun anew, and where it can't be written a reader goes on with a temporary copy.
"""

from collections.abc import Sequence
from contextlib import closing
from copy import copy

import apsw
import msgspec
from msgspec import Struct

from crawler.content.text import Frame
from crawler.content.text.outline import Outline
from crawler.errors import StoreError
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database, to_json
from crawler.store.db.disk import disk_errors
from crawler.store.query import versions

_TABLES = """
CREATE TABLE IF NOT EXISTS meta(key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS frames(origin TEXT PRIMARY KEY, frame, learned, bodies, changed);
CREATE INDEX IF NOT EXISTS frames_learned ON frames(learned);
CREATE TABLE IF NOT EXISTS digests(key TEXT PRIMARY KEY, digests) WITHOUT ROWID;
"""


class StoredFrame(Struct):
    frame: Frame
    learned: float  # when
    bodies: int  # how many the site had then
    changed: int = 0  # bodies, since the frame was last found to fit


class TextDigests(Struct, array_like=True, gc=False):
    """Enough of a document to tell whether it has changed, or is another's duplicate."""

    markdown: str
    text: str
    main: str | None  # the same under each URL of a page; None if it has no text
    canonical: str | None
    outline: Outline | None  # of a page


class Cache:
    def __init__(self, store: Database) -> None:
        self._store = store
        self._layout = copy(store.layout)
        self._layout.database = store.layout.text  # so that an error names this file
        try:
            self._db = self._opened()
        except StoreError as error:
            is_damaged = isinstance(error.__cause__, apsw.CorruptError | apsw.NotADBError)
            if is_damaged:
                with disk_errors("remove a damaged cache"):
                    store.layout.text.unlink(missing_ok=True)
            self._db = self._opened() if is_damaged else Connection(store.layout, "")
            self._db.execute(_TABLES)

    def _opened(self) -> Connection:
        db = Connection(self._layout, str(self._layout.database))
        with db.closed_on_error():
            db.execute(_TABLES)
        return db

    def _write(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            self._db.write_rows(sql, rows)
        except StoreError:
            with closing(self._db) as unwritable:
                self._db = Connection(self._store.layout, "")
                unwritable.copy_to(self._db)
            self._db.write_rows(sql, rows)

    def close(self) -> None:
        self._db.close()

    def count_changes(self) -> None:
        """Add the store's new changes to their sites' counts."""
        after, last = self._db.meta("seq"), self._store.last_id("events")
        if after == last:
            return
        counts = [] if after is None else versions.changed_by_origin(self._store, after, last)
        sql = "UPDATE frames SET changed = changed + column2 FROM ({rows}) WHERE origin = column1"
        self._write(sql, counts)
        self._write("REPLACE INTO meta {rows}", [("seq", last)])

    def frames(self, origins: set[str]) -> dict[str, StoredFrame]:
        sql = "SELECT * FROM frames WHERE origin IN (SELECT value FROM json_each(?))"
        return {
            origin: StoredFrame(msgspec.json.decode(frame, type=Frame), *rest)
            for origin, frame, *rest in self._db.execute(sql, (to_json(origins),))
        }

    def save_frames(self, frames: dict[str, StoredFrame]) -> None:
        rows = [(o, to_json(f.frame), f.learned, f.bodies, f.changed) for o, f in frames.items()]
        self._write("REPLACE INTO frames {rows}", rows)

    def learned_since(self, time: float) -> list[tuple[str, float]]:
        return self._db.execute("SELECT origin, learned FROM frames WHERE learned > ?", (time,))

    def digests(self, keys: list[str]) -> dict[str, TextDigests]:
        sql = "SELECT * FROM digests WHERE key IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(sql, (to_json(keys),))
        return {key: msgspec.json.decode(found, type=TextDigests) for key, found in rows}

    def save_digests(self, found: dict[str, TextDigests]) -> None:
        self._write("REPLACE INTO digests {rows}", [(key, to_json(d)) for key, d in found.items()])
