"""The one record of what a folder or a cursor has had, in a database of its own.

- Its position is the event up to which it has taken the news.
- For each URL it has what was delivered: a digest of the input, and one of the output.
- A URL is due while its output may be out of date, though the position has passed its events.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from crawler.errors import StoreError
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database, to_json
from crawler.store.db.layout import Layout
from crawler.store.db.lock import write_lock
from crawler.store.query import event_rows

_FORMAT = 1
_DUE_AT_ONCE = 1000
_TABLES = """
CREATE TABLE IF NOT EXISTS meta(key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {table}({columns}, UNIQUE(url, variant));
CREATE TABLE due(url TEXT PRIMARY KEY, seq INT) WITHOUT ROWID;
CREATE INDEX due_seq ON due(seq)"""


class Delivered(Struct, array_like=True, gc=False):
    """A consumer that has to know more of each URL adds fields to this. They become columns."""

    table: ClassVar[str] = "delivered"

    url: str
    variant: str = ""  # tells apart several outputs of one URL
    input: str | None = None  # both are None once it is removed
    output: str | None = None
    version: str | None = None  # of a document: the body that it was made from, as JSON


D = TypeVar("D", bound=Delivered)


class Consumer(Generic[D]):
    def __init__(
        self, db: Connection, kind: type[D], migrate: Callable[[Connection], None] | None = None
    ) -> None:
        self.db, self._kind = db, kind
        self._columns = ", ".join(kind.__struct_fields__)
        db.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -16000")
        if (found := db.value("PRAGMA user_version")) > _FORMAT:
            raise StoreError(f"a newer crawler has written {db.layout.root}; upgrade this one")
        if found < _FORMAT:
            with db.transaction():
                db.execute(_TABLES.format(table=kind.table, columns=self._columns))
                if migrate is not None:
                    migrate(db)
                db.execute(f"PRAGMA user_version = {_FORMAT}")

    def position(self, store: Database) -> int | None:
        """None if it is that of another store, or lies beyond this copy of the store."""
        seq: int = self.db.meta("seq") or 0
        return (
            seq
            if not seq or self.db.meta("fingerprint") == event_rows.fingerprint(store, seq)
            else None
        )

    def set_position(self, store: Database, seq: int) -> None:
        rows = [("seq", seq), ("fingerprint", event_rows.fingerprint(store, seq))]
        self.db.write_rows("REPLACE INTO meta {rows}", rows)

    def switch(self, name: str, value: bool | None) -> bool:
        """An option that it remembers until it is given again."""
        if value is not None and self.db.meta(name) != value:
            self.db.set_meta(name, value)
        return bool(self.db.meta(name))

    def is_empty(self) -> bool:
        return not self.db.value(
            f"SELECT 1 FROM {self._kind.table} UNION ALL SELECT 1 FROM due LIMIT 1"
        )

    def delivered(self, urls: Iterable[str]) -> list[D]:
        sql = f"""SELECT {self._columns} FROM {self._kind.table}
            WHERE url IN (SELECT value FROM json_each(?))"""
        return [self._kind(*row) for row in self.db.execute(sql, (to_json(list(urls)),))]

    def save(self, rows: Sequence[D]) -> None:
        """A row keeps its place in the table."""
        others = self._kind.__struct_fields__[2:]
        self.db.write_rows(
            f"""INSERT INTO {self._kind.table}({self._columns}) {{rows}}
            ON CONFLICT DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in others)}""",
            list(map(astuple, rows)),
        )

    def make_due(self, rows: Sequence[tuple[str, int]]) -> None:
        """Each is a URL and the event that is the cause."""
        self.db.write_rows("REPLACE INTO due {rows}", rows)

    def is_due(self, urls: list[str]) -> bool:
        sql = "SELECT 1 FROM due WHERE url IN (SELECT value FROM json_each(?)) LIMIT 1"
        return bool(self.db.value(sql, (to_json(urls),)))

    def due(self) -> Iterator[dict[str, int]]:
        """Pages of URLs with their events, oldest first. A URL comes again until it is `done`."""
        while rows := self.db.execute(f"SELECT * FROM due ORDER BY seq, url LIMIT {_DUE_AT_ONCE}"):
            yield dict(rows)

    def done(self, urls: Iterable[str]) -> None:
        sql = "DELETE FROM due WHERE url IN (SELECT value FROM json_each(?))"
        self.db.execute(sql, (to_json(list(urls)),))


def layout_at(folder: Path) -> Layout:
    layout = Layout(folder)
    layout.database = folder / "index.sqlite"
    return layout


@contextmanager
def opened(layout: Layout) -> Iterator[Connection]:
    """A consumer's database. Raises StoreBusyError while another process has it."""
    with (
        write_lock(layout.lock),
        closing(Connection(layout, str(layout.database))) as db,
    ):
        yield db
