"""A store's index, opened to be read. Such a connection can't commit a change to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import apsw

from crawler.errors import StoreBusyError, StoreError
from crawler.store.db import histories, schema
from crawler.store.db.connection import CANT_WRITE, Connection, Parameters
from crawler.store.db.header_templates import Templates
from crawler.store.db.json_text import from_json as from_json
from crawler.store.db.json_text import to_json as to_json
from crawler.store.db.layout import Layout
from crawler.store.db.lock import is_locked


class Database(Connection):
    is_shared = False  # whether another process can read the same

    def _set_up(self, connection: apsw.Connection) -> None:
        super()._set_up(connection)
        self.templates = Templates(self)
        connection.create_scalar_function("is_dead", histories.is_dead, deterministic=True)

    @staticmethod
    def read(layout: Layout) -> "Database":
        """As it is, whatever its format. Readers share a file, which the disk may not take."""
        try:
            return _Shared(layout, str(layout.database), apsw.SQLITE_OPEN_READWRITE)._checked()
        except StoreError as error:
            if not isinstance(error.__cause__, CANT_WRITE) or is_locked(layout.lock):
                raise
        return Unshared(layout)._checked()

    def _checked(self) -> "Database":
        with self.closed_on_error():
            self.format()
        return self

    def format(self) -> int | None:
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


class _Shared(Database):
    """It is open for writing only so that SQLite can recover and remove the log."""

    is_shared = True

    def _set_up(self, connection: apsw.Connection) -> None:
        super()._set_up(connection)
        # A true result undoes the commit. Temporary tables may be written.
        connection.set_commit_hook(lambda: connection.txn_state("main") == apsw.SQLITE_TXN_WRITE)

    def __reduce__(self) -> tuple[object, ...]:
        """A worker opens a connection of its own, which has none of our temporary tables."""
        return _in_worker, (self.layout.root,)


@cache
def _in_worker(root: Path) -> Database:
    return Database.read(Layout(root))


class Unshared(Database):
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
