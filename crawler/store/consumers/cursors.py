"""Named places in the log. Each has a database of its own, so it never waits for the writer."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from crawler.errors import StoreError, UsageError
from crawler.store.consumers import consumer
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors
from crawler.store.migrations import folders_and_cursors

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
SAVE_EVERY = 1.0


class Cursor:
    """A consumer whose position moves with each row, and so is saved only now and then."""

    def __init__(self, store: Database, record: Consumer[Delivered]) -> None:
        self.store, self.consumer = store, record
        if (seq := record.position(store)) is None:
            raise StoreError(
                f"the cursor {record.db.layout.root} does not fit this store's events; "
                "remove it to start anew"
            )
        self.seq = self._saved = seq
        self._saved_at = time.monotonic()
        self.options: str | None = record.db.meta("options")

    def use_for(self, options: str | None) -> None:
        """One that has had documents would miss some, if it were moved on for anything else."""
        if self.options not in (None, options):
            raise UsageError(f"this cursor is for {self.options}; use another name")
        if self.options != options:
            self.options = options
            self.consumer.db.set_meta("options", options)

    def advance(self, seq: int) -> None:
        self.seq = max(self.seq, seq)
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self.seq != self._saved:
            self.consumer.set_position(self.store, self.seq)
            self._saved, self._saved_at = self.seq, time.monotonic()


@contextmanager
def opened(store: Database, name: str | None) -> Iterator[Cursor]:
    """One without a name is not kept. Raises StoreBusyError while another process has this one."""
    if name is None:
        with closing(Connection(store.layout, "")) as temporary:
            yield Cursor(store, Consumer(temporary, Delivered))
        return
    if not _NAME.fullmatch(name):
        raise UsageError(f"a cursor's name is up to 64 of a-z, 0-9, _, . and -, not {name!r}")
    layout = consumer.layout_at(store.layout.root / "cursors" / name)
    with disk_errors("make a cursor"):
        layout.root.mkdir(parents=True, exist_ok=True)
    with consumer.opened(layout) as db:
        cursor = Cursor(store, Consumer(db, Delivered, partial(folders_and_cursors.cursor, store)))
        folders_and_cursors.remove_old_files(layout.root)
        try:
            yield cursor
        finally:
            cursor.save()
