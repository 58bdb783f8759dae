"""The SQLite connection.

SQLite runs in threads beside a busy event loop, and every step of a statement has to win the GIL
back. So bulk reads come as one JSON value, and bulk writes go as a few many-row statements.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property, reduce
from itertools import islice
from operator import iadd
from pathlib import Path
from typing import Any, Self, TypeVar

import apsw

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.store.db import histories, schema
from crawler.store.db.counting import CounterDeltas
from crawler.store.db.disk import disk_errors, has_scratch_space
from crawler.store.db.hashes import Hashes
from crawler.store.db.header_templates import Templates
from crawler.store.db.json_text import from_json as from_json
from crawler.store.db.json_text import to_json as to_json
from crawler.store.db.layout import Layout
from crawler.store.db.lock import is_locked, migration_lock, write_lock

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any]

# Few sizes, so that the statement cache holds them all.
_ROWS_AT_ONCE = (2048, 512, 256, 128, 32, 8, 2, 1)
_MOST_VALUES = 6000  # apsw does not cache a statement of over 16 KiB
_PAGE = 2048
OPEN_OR_CREATE = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
_DAMAGE = (apsw.CorruptError, apsw.NotADBError)
_CANT_WRITE = (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError)
_DISK = (*_CANT_WRITE, apsw.BusyError)


@cache
def _with_rows(sql: str, width: int, count: int) -> str:
    return sql.replace("{rows}", "VALUES " + ",".join([f"({','.join('?' * width)})"] * count))


class Database:
    def __init__(self, layout: Layout, path: str, flags: int, vfs: str | None = None) -> None:
        self.layout = layout
        self._must_erase = False
        self.templates = Templates(self)
        self.hashes = Hashes(self)
        self.deltas = CounterDeltas(self)
        self._arguments = path, flags, vfs
        self._is_plain_reader = False
        _ = self._connection

    @cached_property
    def _connection(self) -> apsw.Connection:
        with self.errors():
            connection = apsw.Connection(*self._arguments, statementcachesize=200)
            connection.set_busy_timeout(10_000)
            connection.create_scalar_function("is_dead", histories.is_dead, deterministic=True)
            if self._is_plain_reader and not has_scratch_space():
                connection.execute("PRAGMA temp_store = MEMORY")
        return connection

    def disconnect(self) -> bool:
        """Leave this process with no connection until the next statement, if that can be done.

        SQLite allows no open connection across a fork. Temporary tables are lost.
        """
        is_alone = apsw.connections() == [self._connection] and not self._connection.in_transaction
        if is_alone and self._is_plain_reader:
            self.close()
            del self._connection
        return is_alone and self._is_plain_reader

    @classmethod
    def read(cls, layout: Layout, *, missing_ok: bool = False) -> "Database":
        """Open a store for reading. With `missing_ok`, an absent one reads as empty."""
        if layout.database.exists():
            database, version = cls._opened_to_read(layout)
            if version == schema.FORMAT:
                return database
            with closing(database):
                if version is not None:
                    return database._migrated(version)
        layout.require_no_packs()
        if not missing_ok:
            raise UsageError(f"there is no store at {layout.root}; `crawler sync` makes one")
        database = cls(layout, ":memory:", apsw.SQLITE_OPEN_READWRITE)
        database.execute(schema.TABLES + schema.STAMP)
        return database

    @classmethod
    def _opened_to_read(cls, layout: Layout) -> tuple["Database", int | None]:
        """Returns the store's format too. Readers share a file, which the disk may not take."""
        try:
            reader = cls(layout, str(layout.database), apsw.SQLITE_OPEN_READWRITE)
            reader._is_plain_reader = True
            return reader._with_format()
        except StoreError as error:
            if not isinstance(error.__cause__, _CANT_WRITE) or is_locked(layout.lock):
                raise
        return _Unshared(layout)._with_format()

    def _with_format(self) -> tuple["Database", int | None]:
        with self.closed_on_error():
            version = self._format()
            if not has_scratch_space():
                self.execute("PRAGMA temp_store = MEMORY")
            return self, version

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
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
        database = cls(layout, str(layout.database), OPEN_OR_CREATE)
        with database.closed_on_error():
            database._open_to_write()
        return database

    def _open_to_write(self) -> None:
        version = self._format()
        if version is None:
            self.layout.require_no_packs()
        self.execute(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -24000;
            PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432"""
        )
        if version is None:
            self.execute(f"BEGIN; {schema.TABLES} {schema.STAMP} COMMIT")
        elif version < schema.FORMAT:
            from crawler.store.db import migrations  # which is built on this module

            migrations.migrate(self, version)
        self.execute(schema.WRITER_TABLES)
        self._must_erase = bool(self.meta("must_erase"))

    def _migrated(self, version: int) -> "Database":
        """The store in today's format; or, if it can't be written now, a temporary copy of its index."""
        from crawler.store.db import migrations

        layout = self.layout
        with suppress(StoreBusyError, StoreError), write_lock(layout.lock):
            Database.write(layout).close()
        with migration_lock(layout.root):  # another process may be at it
            is_migrated = self._format() == schema.FORMAT
        if is_migrated:
            return Database.read(layout)
        return migrations.migrated_copy(self, version)

    def temporary_copy(self) -> "Database":
        """The index, to change at will. It reads the store's own packs."""
        copy = self.temporary()
        with copy.closed_on_error():
            self.copy_to(copy)
            copy.execute(f"PRAGMA cache_size = -24000; {schema.WRITER_TABLES}")
        return copy

    def temporary(self) -> "Database":
        """An empty database that is gone once it is closed."""
        return self._empty("" if has_scratch_space() else ":memory:")

    def draft(self) -> "Database":
        """An empty database on the store's disk. Its file has no name, so a kill leaves nothing."""
        path = self.layout.database.with_suffix(".draft")
        with disk_errors("migrate the store"):
            path.unlink(missing_ok=True)
            path.touch(0o600)
            try:
                draft = self._empty(str(path))
                draft.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            finally:
                path.unlink()
        return draft

    def _empty(self, path: str) -> "Database":
        empty = Database(self.layout, path, OPEN_OR_CREATE)
        empty.execute(
            f"""PRAGMA page_size = {self.value("PRAGMA page_size")}; PRAGMA cache_size = -24000;
            PRAGMA temp_store = {"DEFAULT" if has_scratch_space() else "MEMORY"}"""
        )
        return empty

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
            self.deltas.save()
            self.execute("COMMIT")
        except BaseException:
            self.templates = Templates(self)
            with suppress(StoreError, apsw.Error):  # SQLite may have rolled back already
                self.execute("ROLLBACK")
            raise
        finally:
            self.forget_changes()
        if self._must_erase:
            self._erase()

    def forget_changes(self) -> None:
        """Let go of what this transaction has gathered in memory."""
        self.hashes, self.deltas = Hashes(self), CounterDeltas(self)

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
            if "_connection" in vars(self):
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

    def execute(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        with self.errors():
            return super().execute(sql, parameters)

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
