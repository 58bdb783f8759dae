"""The SQLite connection.

SQLite runs in threads beside a busy event loop, and every step of a statement has to win the GIL
back. So bulk reads come as one JSON value, and bulk writes go as a few many-row statements.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, reduce
from itertools import islice
from operator import iadd
from typing import Any, TypeVar

import apsw

from crawler.errors import StoreError
from crawler.store.db.disk import has_scratch_space
from crawler.store.db.json_text import from_json
from crawler.store.db.layout import Layout

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any]

# Few sizes, so that the statement cache holds them all.
_ROWS_AT_ONCE = (2048, 512, 256, 128, 32, 8, 2, 1)
_MOST_VALUES = 6000  # apsw does not cache a statement of over 16 KiB
_PAGE = 2048
_OPEN_OR_CREATE = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
DAMAGE = (apsw.CorruptError, apsw.NotADBError)
CANT_WRITE = (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError)
_DISK = (*CANT_WRITE, apsw.BusyError)


@cache
def _with_rows(sql: str, width: int, count: int) -> str:
    return sql.replace("{rows}", "VALUES " + ",".join([f"({','.join('?' * width)})"] * count))


class Connection:
    def __init__(
        self, layout: Layout, path: str, flags: int = _OPEN_OR_CREATE, vfs: str | None = None
    ) -> None:
        """With an empty path, a database that is gone once it is closed."""
        self.layout = layout
        path = path or ("" if has_scratch_space() else ":memory:")
        with self.errors():
            self._connection = apsw.Connection(path, flags, vfs, statementcachesize=200)
            self._connection.set_busy_timeout(10_000)
            self._set_up(self._connection)

    def _set_up(self, connection: apsw.Connection) -> None:
        connection.execute("PRAGMA fullfsync = ON")  # see `disk.sync_file`
        if not has_scratch_space():
            connection.execute("PRAGMA temp_store = MEMORY")

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def copy_to(self, other: "Connection") -> None:
        other.execute(f"PRAGMA page_size = {self.value('PRAGMA page_size')}")  # if it is empty
        with self.errors(), other._connection.backup("main", self._connection, "main") as pages:
            pages.step()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            raise StoreError(f"the store is damaged: {self.layout.database}: {error}") from error
        except _DISK as error:
            raise StoreError(f"can't use {self.layout.database}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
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
        try:
            return self._connection.execute(sql, parameters or None).fetchall()
        except apsw.Error:
            with self.errors():  # entering it for each statement would double a short one's time
                raise

    def pages(self, sql: str, parameters: Parameters = ()) -> Iterator[list[tuple[Any, ...]]]:
        """The rows of a long query. It holds up a writer's checkpoints until it ends."""
        with self.errors():
            rows = self._connection.execute(sql, parameters or None)
            while page := list(islice(rows, _PAGE)):
                yield page

    def changed(self, sql: str, parameters: Parameters = ()) -> int:
        """Run one statement, and say how many rows it wrote."""
        self.execute(sql, parameters)
        return self._connection.changes()

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    def last_id(self, table: str) -> int:
        """Its greatest rowid, which for `events` is the latest seq, or 0 if it is empty."""
        return int(self.value(f"SELECT coalesce(max(rowid), 0) FROM {table}"))

    def decoded(self, kind: type[T], sql: str, parameters: Parameters = ()) -> list[T]:
        """The rows of a query whose one column, `item`, is JSON text."""
        text = self.value(f"SELECT '[' || group_concat(item) || ']' FROM ({sql})", parameters)
        return from_json(text, list[kind]) if text else []  # type: ignore[valid-type]

    def write_rows(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run a statement in which `{rows}` stands for a VALUES list.

        `OR FAIL` spares a statement its own journal. An error rolls back the transaction anyway.
        """
        done = 0
        for count in _ROWS_AT_ONCE:
            while len(rows) - done >= count and count * len(rows[0]) <= _MOST_VALUES:
                values: list[Any] = reduce(iadd, rows[done : done + count], [])
                self.execute(_with_rows(sql, len(rows[0]), count), values)
                done += count

    def meta(self, key: str) -> Any:
        return self.value("SELECT value FROM meta WHERE key = ?", (key,))

    def set_meta(self, key: str, value: object) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, value))

    def close(self) -> None:
        with suppress(apsw.Error):  # all that was committed is safe
            self._connection.close()
