"""Bringing a store to today's format, in one transaction, so that a kill leaves the old one or the new.

Format 2 is changed in place. Format 1 is read into a new database, which then replaces the store's
pages. The file stays the same file, so SQLite's locks go on protecting whoever else has it open.
"""

from collections.abc import Generator
from contextlib import closing

from crawler.model.events import SUCCESSES
from crawler.model.links import Work
from crawler.store.db import schema
from crawler.store.db.database import Database
from crawler.store.db.disk import require_space_to_migrate
from crawler.store.db.lock import migration_lock
from crawler.store.db.writing import WritingDatabase
from crawler.store.migrations import format_1, links
from crawler.store.migrations.progress import MigrationProgress
from crawler.store.query.private import LAST_IN_DOUBT

# Both formats took many a wall for the page. The next crawl looks at each URL's last change.
_SCREEN_AGAIN = f"""INSERT INTO todo(task, page) SELECT {Work.SCREEN:d}, id FROM urls
    WHERE changes > 0 AND state IN {SUCCESSES};"""
_DOUBT_PRIVACY = (
    f"REPLACE INTO meta SELECT '{LAST_IN_DOUBT}', id FROM urls ORDER BY id DESC LIMIT 1;"
)


def migrate(db: WritingDatabase, version: int) -> None:
    root = db.layout.root
    with migration_lock(root):
        # What is new is written twice: to a draft or the store's log, and then to the store.
        size = format_1.size_after(db) if version == 1 else links.size_after(db)
        require_space_to_migrate(root, 2 * size)
        report = MigrationProgress(str(root), version)
        if version == 1:
            with closing(WritingDatabase.draft(db.layout)) as draft:
                _report(_from_format_1(db, draft), report)
                draft.copy_to(db)
        else:
            _report(_from_format_2(db), report)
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
    copy = WritingDatabase(db.layout)
    with copy.closed_on_error():
        if version != 1:
            db.copy_to(copy)
        _report(_from_format_1(db, copy) if version == 1 else _from_format_2(copy), report)
    report(1)
    return copy


def _report(shares: Generator[float, None, None], report: MigrationProgress) -> None:
    with closing(shares):
        for share in shares:
            report(share)


def _from_format_1(old: Database, new: WritingDatabase) -> Generator[float, None, None]:
    new.execute(f"PRAGMA page_size = {old.value('PRAGMA page_size')}")
    with old.snapshot():
        yield from format_1.convert(old, new)
    new.execute(_SCREEN_AGAIN + _DOUBT_PRIVACY + schema.STAMP)


def _from_format_2(db: WritingDatabase) -> Generator[float, None, None]:
    with db.transaction():
        yield from links.from_format_2(db)
        db.execute(schema.DOUBTS_INDEX + _SCREEN_AGAIN + _DOUBT_PRIVACY + schema.STAMP)
