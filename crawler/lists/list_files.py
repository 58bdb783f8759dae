"""Which files a path, a folder or a glob stands for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from crawler.errors import SourceError
from crawler.lists.failures import source_errors

_NOT_A_LIST = re.compile(
    r"""
      \..* | .*~ | ~\$.* | \#.*\#
    | .*\.(swp|swo|bak|orig|tmp|part|crdownload|crc|md5|sha256)
    | _SUCCESS | _(common_)?metadata | _(started|committed)_.* | _temporary | _delta_log
    | __MACOSX | Thumbs\.db | desktop\.ini
    | (README|LICEN[CS]E)(\.\w+)? | (MD5|SHA256)SUMS | crawler\.toml
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What a store and an exported folder hold. Their files come from servers, not from the user.
_OWN_MARKS = ("store.sqlite", ".crawler")


def expand(spec: str) -> list[Path]:
    """The files of a list, in a stable order. A path that exists is never read as a glob."""
    pattern = os.path.expanduser(spec)  # noqa: PTH111 (Path would read "" as ".")
    with source_errors(spec):
        literal = next((name for name in (spec, pattern) if os.path.lexists(name)), None)
        if literal is not None:
            Path(literal).stat()  # a dangling or looping link fails here, with its own cause
            if _is_own(Path(literal)):
                message = f"{spec}: it holds a store or an export. Name the lists in it."
                raise SourceError(message)
            matches = [Path(literal)]
        elif glob.has_magic(pattern):
            found = map(Path, glob.glob(_escaped(pattern), recursive=True))  # noqa: PTH207
            matches = sorted(path for path in found if _is_wanted(path, pattern))
        else:
            os.stat(pattern)  # noqa: PTH116
            matches = [Path(pattern)]
        seen: set[Path] = set()
        files = [file for match in matches for file in _files_under(match, seen)]
    if not files:
        message = f"{spec}: no list files are there. Check the path or pattern."
        raise SourceError(message, permanent=literal is not None)
    return files


def would_hold(location: str, file: Path) -> bool:
    """Whether `file`, once it is written, is one of the list at this absolute location."""
    real, listed = Path(os.path.realpath(file)), Path(os.path.realpath(location))
    if real == listed:
        return True
    pattern = str(listed)
    return _matches(real.parts, Path(_escaped(pattern)).parts) and _is_wanted(real, pattern)


def _named(pattern: str) -> Path:
    """The longest start of a pattern that exists. Its brackets and stars are part of a name."""
    path = Path(pattern)
    return next((start for start in (path, *path.parents) if os.path.lexists(start)), Path())


def _escaped(pattern: str) -> str:
    named = _named(pattern)
    rest = Path(pattern).relative_to(named)
    return str(glob.escape(str(named)) / rest) + ("/" if pattern.endswith("/") else "")


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern finds this path, or a folder above it."""
    if not parts or not pattern:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_own(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _OWN_MARKS)


def _is_wanted(match: Path, pattern: str) -> bool:
    """A pattern such as `*.bak` asks for leftovers; `*` and `*.xlsx` don't."""
    asked, named = Path(pattern).parts, len(_named(pattern).parts)
    if any(_is_own(folder) for folder in (match, *match.parents) if len(folder.parts) > named):
        return False
    return any(map(_NOT_A_LIST.fullmatch, asked[-1:])) or not any(
        _NOT_A_LIST.fullmatch(part) and part not in asked for part in match.parts
    )


def _files_under(path: Path, seen: set[Path]) -> Iterator[Path]:
    # Links are followed, so one file can be met twice and a folder can hold itself.
    real = Path(os.path.realpath(path))  # Path.resolve hides a loop's errno before Python 3.13
    if real in seen:
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    if _is_own(path):
        return
    for child in sorted(path.iterdir()):
        # Nobody writes to a FIFO that merely lies in the folder, so opening it would hang.
        if not _NOT_A_LIST.fullmatch(child.name) and not (child.is_fifo() or child.is_socket()):
            yield from _files_under(child, seen)
