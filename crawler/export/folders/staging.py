"""Writing files under private names, and moving them into place.

These calls to the kernel are half of an export's time, so a long one leaves them to a second process.
Paths are strings here, because pathlib would take as long again.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count

from msgspec import Struct

from crawler.export import names
from crawler.isolation.cores import cores
from crawler.isolation.pool import PendingCall, Pool
from crawler.store.bodies.packs import DamagedBodyError
from crawler.store.db.database import Database
from crawler.store.query.scan import BodyEvent, Scan
from crawler.store.query.selector import Selector
from crawler.views.calls import DAMAGED, MISSING, Unreadable

# The staged name, or None to remove a file; its path; and the stamp of the file that it may replace.
Move = tuple[str | None, str, str | None]

_HELPED_AFTER = 500  # files
_FILES_AT_ONCE, _BYTES_AT_ONCE = 100, 64 << 10
_BODIES_AT_ONCE, _BODY_BYTES_AT_ONCE = 250, 8 << 20
_MOST_UNANSWERED = 8
_GROUPS_AHEAD = 2  # a stop waits for them


class Staged(Struct, array_like=True, gc=False):
    name: str
    stamp: str
    start: bytes = b""  # of a stored body, as much as its extension may depend on


_Results = dict[str, Staged | Unreadable]  # by name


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


def _write_all(spool: str, files: dict[str, bytes]) -> _Results:
    return {name: Staged(name, _write(spool + name, [content])) for name, content in files.items()}


def _copy_all(spool: str, db: Database, bodies: dict[str, tuple[str, int]]) -> _Results:
    """Each body is its hash, and how much of its start is wanted."""
    results: _Results = dict.fromkeys(bodies, MISSING)
    contents = Scan(db, Selector()).read([sha256 for sha256, _ in bodies.values()])
    for name, pieces in zip(bodies, contents, strict=True):
        try:
            if pieces is not None:
                stamp = _write(spool + name, chain([first := next(pieces, b"")], pieces))
                results[name] = Staged(name, stamp, first[: bodies[name][1]])
        except DamagedBodyError:
            results[name] = DAMAGED
    return results


def _move_all(spool: str, root: str, moves: list[Move]) -> _Results:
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
        self._calls: deque[tuple[Callable[[], _Results], PendingCall]] = deque()
        self._numbers = count()
        self._waiting: dict[str, bytes] = {}
        self._bytes = 0
        self._results: _Results = {}
        self._moving: set[str] = set()

    def add(self, content: bytes) -> str:
        """Returns the file's private name."""
        self._waiting[name := str(next(self._numbers))] = content
        self._bytes += len(content)
        if len(self._waiting) >= _FILES_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
            self._get_help(int(name))
            self._write_waiting()
        return name

    def add_pieces(self, pieces: Iterable[bytes]) -> str:
        _write(self._spool + (name := str(next(self._numbers))), pieces)
        return name

    def copy(self, db: Database, bodies: Sequence[BodyEvent]) -> Iterator[Staged | Unreadable]:
        """The second process reads these from their packs itself, a few calls ahead."""
        if db.is_shared:
            self._get_help(len(bodies))
        ahead: deque[str] = deque()
        for group in self._groups(bodies):
            self._call(partial(_copy_all, self._spool, db, group), is_local=not db.is_shared)
            self._finish_calls(_GROUPS_AHEAD)
            ahead += group
            while ahead and ahead[0] in self._results:
                yield self._results[ahead.popleft()]
        for name in ahead:
            while name not in self._results:
                self._finish_calls(len(self._calls) - 1)
            yield self._results[name]

    def _groups(self, bodies: Sequence[BodyEvent]) -> Iterator[dict[str, tuple[str, int]]]:
        group, size = {}, 0
        for body in bodies:
            group[str(next(self._numbers))] = body.sha256, names.telling_bytes(body.content_type)
            size += body.size
            if len(group) >= _BODIES_AT_ONCE or size >= _BODY_BYTES_AT_ONCE:
                yield group
                group, size = {}, 0
        if group:
            yield group

    def _get_help(self, files: int) -> None:
        if self._pool is None and files >= _HELPED_AFTER and cores() > 1:
            os.umask(umask := os.umask(0o077))  # there is no other way to read it
            # Its one worker makes the calls in their order.
            self._pool = Pool(1, [__name__], [partial(os.umask, umask)], memory=None)

    def _write_waiting(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, {}, 0
        if waiting:
            self._call(partial(_write_all, self._spool, waiting))

    def _call(self, call: Callable[[], _Results], *, is_local: bool = False) -> None:
        if self._pool is None or is_local:
            self._results |= call()
        else:
            self._calls.append((call, self._pool.start(call)))
            self._finish_calls(_MOST_UNANSWERED)

    def _finish_calls(self, most_left: int) -> None:
        while self._pool is not None and len(self._calls) > most_left:
            call, task = self._calls.popleft()
            results = self._pool.result(task)
            # One that has failed there is made again here, which raises its error as it is.
            self._results |= results if isinstance(results, dict) else call()

    def take_stamps(self) -> dict[str, str]:
        """Wait until all is written and moved. Returns the stamps of the new files, by name."""
        self._write_waiting()
        self.wait()
        results, self._results = self._results.values(), {}
        return {each.name: each.stamp for each in results if isinstance(each, Staged)}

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
