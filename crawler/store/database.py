"""The SQLite connection.

SQLite runs in threads beside a busy event loop, and every step of a statement has to win the GIL
back. So bulk reads come as one JSON value, and bulk writes go as a few many-row statements.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any, Self, TypeVar

import apsw
import msgspec

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.store import migrations, schema
from crawler.store.layout import Layout
from crawler.store.lock import write_lock

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any]

# Few sizes, so that the statement cache holds them all.
_ROWS_AT_ONCE = (512, 128, 32, 8, 2, 1)
_DAMAGE = (apsw.CorruptError, apsw.NotADBError)
_DISK = (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError, apsw.BusyError)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def from_json(text: str, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(text)
    except msgspec.DecodeError as error:
        raise StoreError(f"the store is damaged ({error}); try `crawler verify`") from error


@cache
def _with_rows(sql: str, width: int, count: int) -> str:
    return sql.replace("{rows}", "VALUES " + ",".join([f"({','.join('?' * width)})"] * count))


class Database:
    def __init__(self, layout: Layout, path: str, flags: int) -> None:
        self.layout = layout
        with self.errors():
            self._connection = apsw.Connection(path, flags, statementcachesize=200)
            self._connection.set_busy_timeout(10_000)

    @classmethod
    def read(cls, layout: Layout, *, missing_ok: bool = False) -> Self:
        """Open a store for reading. With `missing_ok`, an absent one reads as empty."""
        if layout.database.exists():
            database = cls(layout, str(layout.database), apsw.SQLITE_OPEN_READWRITE)
            version = database._format()
            if version == schema.FORMAT:
                return database
            with closing(database):
                if version is not None:
                    return database._migrated()
        layout.require_no_packs()
        if not missing_ok:
            raise UsageError(f"there is no store at {layout.root}; `crawler sync` makes one")
        database = cls(layout, ":memory:", apsw.SQLITE_OPEN_READWRITE)
        database.execute(schema.TABLES)
        return database

    @classmethod
    def write(cls, layout: Layout) -> Self:
        """The one writing connection. The caller holds the store's lock."""
        if not layout.database.exists():
            layout.require_no_packs()
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        database = cls(layout, str(layout.database), flags)
        is_new = database._format() is None
        if is_new:
            layout.require_no_packs()
        database.execute(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -24000;
            PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432"""
        )
        if is_new:
            database.execute(
                f"""BEGIN; {schema.TABLES} PRAGMA application_id = {schema.APPLICATION_ID};
                PRAGMA user_version = {schema.FORMAT}; COMMIT"""
            )
        database._prepare_to_write()
        return database

    def _prepare_to_write(self) -> None:
        self.execute(schema.WRITER_TABLES)
        if steps := migrations.STEPS[self.value("PRAGMA user_version") - 1 :]:
            with self.transaction():
                self.execute(f"{''.join(steps)} PRAGMA user_version = {schema.FORMAT}")

    def _migrated(self) -> Self:
        """The store in today's format; or, if it can't be written now, a temporary copy of its index."""
        layout = self.layout
        with suppress(StoreBusyError, StoreError):
            with write_lock(layout.lock):
                self.write(layout).close()
            return self.read(layout)
        copy = type(self)(layout, "", apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE)
        with self.errors(), copy._connection.backup("main", self._connection, "main") as pages:
            pages.step()
        copy._prepare_to_write()
        return copy

    def _format(self) -> int | None:
        """None for a database without tables."""
        if not self.value("SELECT count(*) FROM sqlite_schema"):
            return None
        version: int = self.value("PRAGMA user_version")
        if self.value("PRAGMA application_id") != schema.APPLICATION_ID or version < 1:
            raise StoreError(f"{self.layout.database} is not a crawler store")
        if version > schema.FORMAT:
            raise StoreError(
                f"{self.layout.root} has format {version}, which is newer than this crawler's "
                f"({schema.FORMAT}); upgrade the crawler to open it"
            )
        return version

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise StoreError(f"the store is damaged: {self.layout.database}: {error}") from error
        except _DISK as error:
            raise StoreError(f"can't use {self.layout.database}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute(schema.SETTLE_TOTALS + "COMMIT")
        except BaseException:
            with suppress(StoreError, apsw.Error):  # SQLite may have rolled back already
                self.execute("ROLLBACK")
            raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Several reads that see one state. Keep it short: the log can't shrink meanwhile."""
        self.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            with suppress(StoreError, apsw.Error):
                self.execute("RELEASE snapshot")

    def execute(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        with self.errors():
            return self._connection.execute(sql, parameters or None).fetchall()

    def changed(self, sql: str, parameters: Parameters = ()) -> int:
        """Run one statement, and say how many rows it wrote."""
        self.execute(sql, parameters)
        return self._connection.changes()

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    def decoded(self, kind: type[T], sql: str, parameters: Parameters = ()) -> list[T]:
        """The rows of a query whose one column, `item`, is JSON text."""
        text = self.value(f"SELECT '[' || group_concat(item) || ']' FROM ({sql})", parameters)
        return from_json(text, list[kind]) if text else []  # type: ignore[valid-type]

    def write_rows(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run a statement in which `{rows}` stands for a VALUES list."""
        done = 0
        for count in _ROWS_AT_ONCE:
            while len(rows) - done >= count:
                values = tuple(chain.from_iterable(rows[done : done + count]))
                self.execute(_with_rows(sql, len(rows[0]), count), values)
                done += count

    def meta(self, key: str) -> Any:
        return self.value("SELECT value FROM meta WHERE key = ?", (key,))

    def set_meta(self, key: str, value: object) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, value))

    def close(self) -> None:
        with suppress(apsw.Error):  # all that was committed is safe
            self._connection.close()
