"""Writing files under private names, and moving them into place.

These calls to the kernel are half of an export's time, so a long one leaves them to a second process.
Paths are strings here, because pathlib would take as long again.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count

from crawler.isolation.cores import cores
from crawler.isolation.pool import PendingCall, Pool

# The staged name, or None to remove a file; its path; and the stamp of the file that it may replace.
Move = tuple[str | None, str, str | None]

_HELPED_AFTER = 500  # files
_FILES_AT_ONCE, _BYTES_AT_ONCE = 100, 64 << 10
_MOST_UNANSWERED = 8


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mode >> 12} {status.st_size} {status.st_mtime_ns}"


def stamp_of(path: str) -> str | None:
    try:
        return _stamp(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write(path: str, pieces: Iterable[bytes]) -> str:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    try:
        for piece in pieces:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        return _stamp(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def _write_all(spool: str, files: dict[str, bytes]) -> dict[str, str]:
    return {name: _write(spool + name, [content]) for name, content in files.items()}


def _move_all(spool: str, root: str, moves: list[Move]) -> dict[str, str]:
    for staged, path, replaces in moves:
        if stamp_of(root + path) in (None, replaces):
            with suppress(FileNotFoundError):  # it was done before a kill
                if staged is None:
                    os.unlink(root + path)  # noqa: PTH108
                else:
                    os.rename(spool + staged, root + path)  # noqa: PTH104
    return {}


class Staging:
    def __init__(self, spool: str, root: str) -> None:
        """Both paths end with a slash."""
        self._spool, self._root = spool, root
        self._pool: Pool | None = None
        self._calls: deque[tuple[Callable[[], dict[str, str]], PendingCall]] = deque()
        self._numbers = count()
        self._waiting: dict[str, bytes] = {}
        self._bytes = 0
        self._stamps: dict[str, str] = {}
        self._moving: set[str] = set()

    def add(self, pieces: Iterator[bytes]) -> str:
        """Returns the file's private name. An error in `pieces` is raised at once."""
        name, first, second = str(next(self._numbers)), next(pieces, b""), next(pieces, None)
        if second is not None:
            self._stamps[name] = _write(self._spool + name, chain([first, second], pieces))
            return name
        self._waiting[name] = first
        self._bytes += len(first)
        if len(self._waiting) >= _FILES_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
            if self._pool is None and int(name) >= _HELPED_AFTER and cores() > 1:
                os.umask(umask := os.umask(0o077))  # there is no other way to read it
                # Its one worker makes the calls in their order.
                self._pool = Pool(1, [__name__], [partial(os.umask, umask)], memory=None)
            self._write_waiting()
        return name

    def _write_waiting(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, {}, 0
        if waiting:
            self._call(partial(_write_all, self._spool, waiting))

    def _call(self, call: Callable[[], dict[str, str]]) -> None:
        if self._pool is None:
            self._stamps |= call()
        else:
            self._calls.append((call, self._pool.start(call)))
            self._finish_calls(_MOST_UNANSWERED)

    def _finish_calls(self, most_left: int) -> None:
        while self._pool is not None and len(self._calls) > most_left:
            call, task = self._calls.popleft()
            stamps = self._pool.result(task)
            # One that has failed there is made again here, which raises its error as it is.
            self._stamps |= stamps if isinstance(stamps, dict) else call()

    def take_stamps(self) -> dict[str, str]:
        """Wait until all is written and moved. Returns the stamps of the new files, by name."""
        self._write_waiting()
        self.wait()
        stamps, self._stamps = self._stamps, {}
        return stamps

    def move(self, moves: list[Move]) -> None:
        self._moving.update(path for _, path, _ in moves)
        self._call(partial(_move_all, self._spool, self._root, moves))

    def stamp(self, path: str) -> str | None:
        if path in self._moving:
            self.wait()
        return stamp_of(self._root + path)

    def wait(self) -> None:
        self._finish_calls(0)
        self._moving.clear()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
