"""The SQLite connection.

SQLite runs in threads beside a busy event loop, and every step of a statement has to win the GIL
back. So bulk reads come as one JSON value, and bulk writes go as a few many-row statements.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import apsw
import msgspec

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.store.db import migrations, schema
from crawler.store.db.disk import has_scratch_space
from crawler.store.db.layout import Layout
from crawler.store.db.lock import is_locked, write_lock

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any]

# Few sizes, so that the statement cache holds them all.
_ROWS_AT_ONCE = (512, 128, 32, 8, 2, 1)
_CREATE = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
_DAMAGE = (apsw.CorruptError, apsw.NotADBError)
_CANT_WRITE = (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError)
_DISK = (*_CANT_WRITE, apsw.BusyError)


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
    def __init__(self, layout: Layout, path: str, flags: int, vfs: str | None = None) -> None:
        self.layout = layout
        self._must_erase = False
        with self.errors():
            self._connection = apsw.Connection(path, flags, vfs, statementcachesize=200)
            self._connection.set_busy_timeout(10_000)

    @classmethod
    def read(cls, layout: Layout, *, missing_ok: bool = False) -> "Database":
        """Open a store for reading. With `missing_ok`, an absent one reads as empty."""
        if layout.database.exists():
            database, version = cls._opened_to_read(layout)
            if version == schema.FORMAT:
                return database
            with closing(database):
                if version is not None:
                    return database._migrated()
        layout.require_no_packs()
        if not missing_ok:
            raise UsageError(f"there is no store at {layout.root}; `crawler sync` makes one")
        database = cls(layout, ":memory:", apsw.SQLITE_OPEN_READWRITE)
        database.execute(f"{schema.TABLES} PRAGMA user_version = {schema.FORMAT}")
        return database

    @classmethod
    def _opened_to_read(cls, layout: Layout) -> tuple["Database", int | None]:
        """Returns the store's format too. Readers share a file, which the disk may not take."""
        try:
            return cls(layout, str(layout.database), apsw.SQLITE_OPEN_READWRITE)._with_format()
        except StoreError as error:
            if not isinstance(error.__cause__, _CANT_WRITE) or is_locked(layout.lock):
                raise
        return _Unshared(layout)._with_format()

    def _with_format(self) -> tuple["Database", int | None]:
        with self._closed_on_error():
            version = self._format()
            if not has_scratch_space():
                self.execute("PRAGMA temp_store = MEMORY")
            return self, version

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @classmethod
    def write(cls, layout: Layout) -> Self:
        """The one writing connection. The caller holds the store's lock."""
        if not layout.database.exists():
            layout.require_no_packs()
        database = cls(layout, str(layout.database), _CREATE)
        with database._closed_on_error():
            database._open_to_write()
        return database

    def _open_to_write(self) -> None:
        is_new = self._format() is None
        if is_new:
            self.layout.require_no_packs()
        self.execute(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -24000;
            PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432"""
        )
        if is_new:
            self.execute(
                f"""BEGIN; {schema.TABLES} PRAGMA application_id = {schema.APPLICATION_ID};
                PRAGMA user_version = {schema.FORMAT}; COMMIT"""
            )
        self._prepare_to_write()
        self._must_erase = bool(self.meta("must_erase"))

    def _prepare_to_write(self) -> None:
        self.execute(schema.WRITER_TABLES)
        if steps := migrations.STEPS[self.value("PRAGMA user_version") - 1 :]:
            with self.transaction():
                self.execute(f"{''.join(steps)} PRAGMA user_version = {schema.FORMAT}")

    def _migrated(self) -> "Database":
        """The store in today's format; or, if it can't be written now, a temporary copy of its index."""
        layout = self.layout
        with suppress(StoreBusyError, StoreError):
            with write_lock(layout.lock):
                Database.write(layout).close()
            return Database.read(layout)
        return self.temporary_copy()

    def temporary_copy(self) -> "Database":
        """The index in today's format, to change at will. It reads the store's own packs."""
        copy = Database(self.layout, "" if has_scratch_space() else ":memory:", _CREATE)
        with copy._closed_on_error():
            if not has_scratch_space():
                copy.execute("PRAGMA temp_store = MEMORY")
            self.copy_to(copy)
            copy.execute("PRAGMA cache_size = -24000")
            copy._prepare_to_write()
        return copy

    def copy_to(self, other: "Database") -> None:
        with self.errors(), other._connection.backup("main", self._connection, "main") as pages:
            pages.step()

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
        if self._must_erase:
            self._erase()

    def make_private(self) -> None:
        if self._connection.filename:  # a temporary copy is private already
            self.layout.make_private()

    def erase_deleted(self) -> None:
        """Once this transaction is committed, leave nothing that it deleted readable in the files."""
        if self._connection.filename:
            self.set_meta("must_erase", True)
            self._must_erase = True

    def _erase(self) -> None:
        """Old copies of a row lie in free space and in the log. After a failure, the next start tries."""
        self._must_erase = False
        with suppress(StoreError):
            is_busy = self.value("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                self.execute("DELETE FROM meta WHERE key = 'must_erase'")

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


class _Unshared(Database):
    """Reads a store on a read-only or a full disk, with no lock and no file of its own.

    A log that a kill left is indexed in memory (sqlite.org/wal.html, "Use of WAL Without
    Shared-Memory"). Nothing keeps a writer out meanwhile, so each read looks whether one has come.
    """

    def __init__(self, layout: Layout) -> None:
        self._files = (layout.database, Path(f"{layout.database}-wal"))
        self._stamps = list(map(_stamp, self._files))
        has_log = self._stamps[1] is not None
        uri = f"{layout.database.absolute().as_uri()}?immutable={not has_log:d}"
        super().__init__(layout, uri, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI, "unix-none")
        self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.execute("PRAGMA locking_mode = EXCLUSIVE")

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            with super().errors():
                yield
        finally:
            if list(map(_stamp, self._files)) != self._stamps:
                raise StoreBusyError(
                    f"another process began to write {self.layout.root}; try again"
                )


def _stamp(file: Path) -> tuple[int, int] | None:
    """None for a file that is absent or empty."""
    with suppress(OSError):
        status = file.stat()
        return (status.st_size, status.st_mtime_ns) if status.st_size else None
    return None
