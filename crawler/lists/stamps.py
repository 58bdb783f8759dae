"""Whether a list has changed, and whether it has stopped changing."""

import fcntl
import os
import signal
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from crawler.errors import SourceError, UsageError
from crawler.lists.failures import source_errors
from crawler.lists.list_files import expand


class Stamp(NamedTuple):
    signature: str
    files: list[Path]
    modified: float
    error: SourceError | None = None


def stamp(location: str, column: str | None) -> Stamp:
    from crawler.schedule.plan import fingerprint  # not every command needs the schedule

    try:
        files = expand(location)
        with source_errors(location):
            states = [(bytes(file), file.stat()) for file in files]
    except SourceError as error:
        return Stamp(fingerprint(ascii(error)), [], 0.0, error)
    marks = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states]
    return Stamp(fingerprint(column, marks), files, max(s.st_ctime for _, s in states))


def is_pipe(location: str) -> bool:
    """Whether this can be read only once, like standard input or a shell's `<(...)`."""
    try:
        mode = Path(location).stat().st_mode
    except (OSError, ValueError):
        return False
    return location.startswith(("/dev/stdin", "/dev/fd/")) or not (
        stat.S_ISREG(mode) or stat.S_ISDIR(mode)
    )


def is_being_written(file: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing (fcntl(2))."""
    if sys.platform != "linux":
        return False
    try:
        with file.open("rb") as opened:
            # A writer arriving just now would signal us; this signal is ignored by default.
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def given_path(name: str | os.PathLike[str]) -> str:
    """An empty name, as an unset shell variable leaves, must not stand for the current folder."""
    if not os.fspath(name):
        raise UsageError("a path is empty; for the current folder, write a dot")
    return os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)


def folder_path(name: str | os.PathLike[str]) -> str:
    if os.fspath(name) == "-":
        raise UsageError("- stands for standard output, which can't hold a folder; name a folder")
    return absolute(os.fspath(name))


def absolute(location: str) -> str:
    path = os.path.abspath(given_path(location))  # noqa: PTH100 (keep links)
    try:
        path.encode()  # as SQLite needs it
    except UnicodeEncodeError:
        raise UsageError(f"{path}: the name is not UTF-8; rename it") from None
    return path
