"""The files of a store."""

from contextlib import suppress
from pathlib import Path

from crawler.errors import StoreError, UsageError
from crawler.store.db.disk import disk_errors, sync_folder

PRIVATE = ".crawler"  # in an exported folder: our lock, index and unfinished files


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.database = root / "store.sqlite"
        self.lock = root / "lock"
        self.packs = root / "packs"
        self.spool = root / "spool"
        self.text = root / "text.sqlite"
        self.search = root / "search"
        self.inbox = root / "inbox"

    def create(self) -> None:
        with disk_errors(f"create the store {self.root}"):
            if self.root.is_file():
                raise UsageError(f"{self.root} is a file; a store is a folder")
            if not self.packs.is_dir():
                self.packs.mkdir(parents=True, exist_ok=True)
                sync_folder(self.root)
                sync_folder(self.root.absolute().parent)
            self.spool.mkdir(exist_ok=True)
            self.inbox.mkdir(exist_ok=True)

    def make_private(self) -> None:
        """Keep other users from the database. SQLite gives later logs the same mode."""
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):  # some file systems have no modes
                Path(f"{self.database}{suffix}").chmod(0o600)

    def require_no_packs(self) -> None:
        """With an empty database every pack would look like a leftover, and be deleted."""
        if self.packs.is_dir() and any(self.packs.glob("*.pack")):
            raise StoreError(f"the store is damaged: {self.database} is missing or empty")
