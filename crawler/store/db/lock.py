"""One writer for each store. The kernel's lock decides; the file's text only improves a message."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Self

from crawler.errors import StoreBusyError
from crawler.store.db.disk import disk_errors
from crawler.store.db.layout import Layout

# `is_locked` holds the lock for an instant, which must not turn a writer away.
_TRIES, _PAUSE = 10, 0.02


@contextmanager
def write_lock(path: Path) -> Iterator[None]:
    with disk_errors("lock the store"):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with disk_errors("lock the store"):
            if not _acquire(descriptor):
                pid = holder(os.pread(descriptor, 100, 0))
                raise StoreBusyError(
                    f"another process (pid {pid or 'unknown'}) is writing {path.parent}"
                )
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{os.getpid()} {_birth(os.getpid())}\n".encode())
        yield
    finally:
        os.close(descriptor)


class StoreLock:
    """A store's write lock, within a `with` block. Nothing else opens its index for writing."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._lock: AbstractContextManager[None] | None = None

    def __enter__(self) -> Self:
        self.layout.create()
        (lock := write_lock(self.layout.lock)).__enter__()
        self._lock = lock
        return self

    def __exit__(self, *_: object) -> None:
        lock, self._lock = self._lock, None
        assert lock is not None
        lock.__exit__(None, None, None)

    def held(self) -> Layout:
        if self._lock is None:
            raise RuntimeError(f"{self.layout.root} was to be written without its lock")
        return self.layout


def _acquire(descriptor: int) -> bool:
    for _ in range(_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_PAUSE)
    return False


@contextmanager
def migration_lock(root: Path) -> Iterator[None]:
    """Held while a store is migrated, so that others can wait for that to end."""
    with disk_errors("lock the store"):
        descriptor = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):  # a file system that can't lock a folder only makes nobody wait
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def holder(content: bytes) -> int | None:
    """The pid that a lock file names, if the process with that pid is the one that wrote it."""
    words = content.split()
    if len(words) != 2 or not words[0].isdigit() or len(words[0]) > 10:
        return None
    pid = int(words[0])
    birth = _birth(pid)
    return pid if birth is not None and words[1] == birth.encode() else None


def _birth(pid: int) -> str | None:
    """A process's start time (proc_pid_stat(5), field 22), which tells a reused pid apart."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    except (OSError, IndexError):
        return None
