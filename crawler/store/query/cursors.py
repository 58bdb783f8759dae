"""Named positions in the log. Each is a small file, so a consumer never waits for the writer."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crawler.errors import StoreError, UsageError
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors, sync_file
from crawler.store.db.lock import write_lock
from crawler.store.query import views

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_SAVE_EVERY = 1.0


class Cursor:
    """The seq up to which a consumer has dealt with everything. Without a file it is not kept."""

    def __init__(self, db: Database, file: Path | None) -> None:
        self._db, self._file = db, file
        self.folder = file.parent if file else None
        self.seq = self._saved = self._load()
        self._saved_at = time.monotonic()

    def _load(self) -> int:
        if self._file is None or not self._file.exists():
            return 0
        with disk_errors("read a cursor"):
            seq, _, fingerprint = self._file.read_text("latin-1").strip().partition(" ")
        if not re.fullmatch("[0-9]{1,18}", seq) or fingerprint != views.fingerprint(
            self._db, int(seq)
        ):
            raise StoreError(
                f"the cursor {self._file} does not fit this store's events; remove it to start anew"
            )
        return int(seq)

    def advance(self, seq: int) -> None:
        self.seq = max(self.seq, seq)
        if self._file is not None and time.monotonic() - self._saved_at >= _SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self._file is None or self.seq == self._saved:
            return
        partial = self._file.with_suffix(".part")
        with disk_errors("save a cursor"):
            with partial.open("w") as file:
                file.write(f"{self.seq} {views.fingerprint(self._db, self.seq)}\n")
                file.flush()
                sync_file(file.fileno())
            partial.replace(self._file)
        self._saved, self._saved_at = self.seq, time.monotonic()


@contextmanager
def opened(db: Database, name: str | None) -> Iterator[Cursor]:
    """Raises StoreBusyError while another consumer has this name."""
    if name is None:
        yield Cursor(db, None)
        return
    if not _NAME.fullmatch(name):
        raise UsageError(f"a cursor's name is up to 64 of a-z, 0-9, _, . and -, not {name!r}")
    folder = db.layout.root / "cursors" / name
    with disk_errors("make a cursor"):
        folder.mkdir(parents=True, exist_ok=True)
    with write_lock(folder / "lock"):
        cursor = Cursor(db, folder / "position")
        try:
            yield cursor
        finally:
            cursor.save()
