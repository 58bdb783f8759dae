"""File operations that the store's durability rests on."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crawler.errors import StoreError

_RESERVE = 64 << 20


@contextmanager
def disk_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StoreError(f"can't {doing}: {error.strerror}{where}") from error


def sync_file(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a share
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def require_space(folder: Path, needed: int) -> None:
    """Keep some of the disk free, so that the last events can be committed and the store read."""
    free, total = _space(folder)
    if total and free - needed < min(_RESERVE, total // 20):
        raise StoreError(f"no space left on the disk of {folder}: {free >> 20} MiB are free")


def require_space_to_migrate(folder: Path, needed: int) -> None:
    """No reserve is kept, since a migration gives its space back."""
    free, total = _space(folder)
    if total and free < needed:
        raise StoreError(
            f"no space left on the disk of {folder}: {free >> 20} MiB are free, "
            f"and it takes {(needed >> 20) + 1} MiB to migrate the store"
        )


def _space(folder: Path) -> tuple[int, int]:
    """The free and the total bytes. A file system that does not know has a total of 0."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize


def has_scratch_space() -> bool:
    """Whether the folder that SQLite chooses for its temporary files has room (sqlite.org/tempfiles.html)."""
    chosen = map(os.environ.get, ("SQLITE_TMPDIR", "TMPDIR"))
    for folder in filter(None, (*chosen, "/var/tmp", "/usr/tmp", "/tmp", ".")):
        if os.access(folder, os.W_OK | os.X_OK):
            disk = os.statvfs(folder)
            return not disk.f_blocks or disk.f_bavail * disk.f_frsize > _RESERVE
    return False
