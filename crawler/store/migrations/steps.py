"""From each older format to the next.

A step reads one database and fills a new one, so nothing is changed until all steps are done. The
result then replaces the store's pages in one transaction. The file stays the same file, so a kill
leaves the old format or the new, and SQLite's locks go on protecting whoever else has it open.
"""

from collections.abc import Callable, Iterator
from contextlib import closing

from crawler.store.db import schema
from crawler.store.db.database import Database
from crawler.store.db.disk import require_space_to_migrate
from crawler.store.db.layout import Layout
from crawler.store.db.lock import migration_lock
from crawler.store.db.writing import WritingDatabase
from crawler.store.migrations import format_1
from crawler.store.migrations.progress import MigrationProgress

# The step at index N - 1 reads format N and writes format N + 1. It yields the share that is done.
STEPS: list[Callable[[Database, WritingDatabase], Iterator[float]]] = [format_1.convert]


def migrate(db: WritingDatabase, version: int) -> None:
    """Bring the store to today's format."""
    with migration_lock(db.layout.root):
        # The new index is written twice: as a draft, and to the store's log.
        require_space_to_migrate(db.layout.root, 2 * format_1.size_after(db))
        report = MigrationProgress(str(db.layout.root), version)
        with closing(_converted(db, version, WritingDatabase.draft, report)) as draft:
            draft.copy_to(db)
        # This shortens the file. While a reader holds the old pages, a later checkpoint does it.
        patience = db.value("PRAGMA busy_timeout")
        db.execute(
            f"""PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE);
            PRAGMA busy_timeout = {patience}"""
        )
    report(1)


def migrated_copy(db: Database, version: int, why: str) -> Database:
    """A temporary database with all that `db` holds, in today's format."""
    report = MigrationProgress(str(db.layout.root), version, copied_because=why)
    copy = _converted(db, version, WritingDatabase, report)
    report(1)
    return copy


def _converted(
    db: Database,
    version: int,
    make_empty: Callable[[Layout], WritingDatabase],
    report: MigrationProgress,
) -> Database:
    old = db
    for step in STEPS[version - 1 :]:
        new = make_empty(db.layout)
        new.execute(f"PRAGMA page_size = {db.value('PRAGMA page_size')}")
        with new.closed_on_error(), old.snapshot():
            for share in step(old, new):
                report(share)
        if old is not db:
            old.close()
        old = new
    old.execute(schema.STAMP)
    return old
