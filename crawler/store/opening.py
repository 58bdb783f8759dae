"""Opening a store in today's format. An older one is migrated first."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.store.db import schema
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock, migration_lock
from crawler.store.db.writing import WritingDatabase


def read(layout: Layout, *, missing_ok: bool = False, to_write: bool = False) -> Database:
    """With `missing_ok`, an absent store reads as empty. `to_write` makes it an error not to migrate."""
    if layout.database.exists():
        db = Database.read(layout)
        if (version := db.format()) == schema.FORMAT:
            return db
        with closing(db):
            if version is not None:
                return _migrated(db, version, to_write)
    layout.require_no_packs()
    if not missing_ok:
        raise UsageError(f"there is no store at {layout.root}; `crawler sync` makes one")
    db = Database(layout, ":memory:")
    db.execute(schema.TABLES + schema.STAMP)
    return db


def _migrated(db: Database, version: int, to_write: bool) -> Database:
    """The store in today's format; or, if it can't be written now, a temporary copy of its index."""
    from crawler.store.migrations import steps  # which few commands need

    try:
        with StoreLock(db.layout) as lock, writing(lock):
            pass
    except (StoreBusyError, StoreError) as error:
        with migration_lock(db.layout.root):  # another process may be at it
            is_migrated = db.format() == schema.FORMAT
        if not is_migrated and to_write:
            raise
        if not is_migrated:
            return steps.migrated_copy(db, version, why=str(error))
    return Database.read(db.layout)


@contextmanager
def writing(lock: StoreLock) -> Iterator[WritingDatabase]:
    """The one writing connection. It makes the store if there is none."""
    if not lock.layout.database.exists():
        lock.layout.require_no_packs()
    with closing(WritingDatabase(lock)) as db:
        if (version := db.format()) is None:
            db.layout.require_no_packs()
        db.execute(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432"""
        )
        if version is None:
            db.execute(f"BEGIN; {schema.TABLES} {schema.STAMP} COMMIT")
        elif version < schema.FORMAT:
            from crawler.store.migrations import steps

            steps.migrate(db, version)
        db.prepare()
        yield db
