"""A store's index, opened to be written. That takes the store's lock, or else a private copy."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from crawler.errors import StoreError
from crawler.store.db import schema
from crawler.store.db.counting import CounterDeltas
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors
from crawler.store.db.hashes import Hashes
from crawler.store.db.header_templates import Templates
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock


class WritingDatabase(Database):
    def __init__(self, place: StoreLock | Layout, path: str = "") -> None:
        """With a lock, the store's own index. With a layout, an empty one that reads its packs."""
        self._lock = place if isinstance(place, StoreLock) else None
        self._must_erase = False
        self.forget_changes()
        if isinstance(place, StoreLock):
            super().__init__(place.layout, str(place.held().database))
        else:
            super().__init__(place, path)
        with self.closed_on_error():
            self.execute("PRAGMA cache_size = -24000")

    @classmethod
    def temporary_copy(cls, db: Database) -> Self:
        """The index, to change at will."""
        copy = cls(db.layout)
        with copy.closed_on_error():
            db.copy_to(copy)
            copy.prepare()
        return copy

    @classmethod
    def draft(cls, layout: Layout) -> Self:
        """An empty index on the store's disk. Its file has no name, so a kill leaves nothing."""
        path = layout.database.with_suffix(".draft")
        with disk_errors("migrate the store"):
            path.unlink(missing_ok=True)
            path.touch(0o600)
            try:
                draft = cls(layout, str(path))
                draft.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            finally:
                path.unlink()
        return draft

    def prepare(self) -> None:
        """Once it has today's format."""
        self.execute(schema.WRITER_TABLES)
        self._must_erase = bool(self._lock and self.meta("must_erase"))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._lock is not None:
            self._lock.held()
        try:
            with super().transaction():
                yield
                self.deltas.save(self.hashes.first_new)
        except BaseException:
            self.templates = Templates(self)
            raise
        finally:
            self.forget_changes()
        if self._must_erase:
            self._erase()

    def forget_changes(self) -> None:
        """Let go of what this transaction has gathered in memory."""
        self.hashes, self.deltas = Hashes(self), CounterDeltas(self)

    def make_private(self) -> None:
        if self._lock is not None:  # a temporary copy is private already
            self.layout.make_private()

    def erase_deleted(self) -> None:
        """Once this transaction is committed, leave nothing that it deleted readable in the files."""
        if self._lock is not None:
            self.set_meta("must_erase", True)
            self._must_erase = True

    def _erase(self) -> None:
        """Old copies of a row lie in free space and in the log. After a failure, the next start tries."""
        self._must_erase = False
        with suppress(StoreError):
            is_busy = self.value("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                self.execute("DELETE FROM meta WHERE key = 'must_erase'")
