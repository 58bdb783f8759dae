"""Which files a path, a folder or a glob stands for."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from crawler.errors import SourceError
from crawler.sources.formats.failures import source_errors

_NOT_A_LIST = re.compile(
    r"""
      \..* | .*~ | ~\$.* | \#.*\#
    | .*\.(swp|swo|bak|orig|tmp|part|crdownload|crc|md5|sha256)
    | _SUCCESS | _(common_)?metadata | _(started|committed)_.* | _temporary | _delta_log
    | __MACOSX | Thumbs\.db | desktop\.ini
    | (README|LICEN[CS]E)(\.\w+)? | (MD5|SHA256)SUMS
    """,
    re.IGNORECASE | re.VERBOSE,
)


def expand(spec: str) -> list[Path]:
    """The files of a list, in a stable order. A path that exists is never read as a glob."""
    pattern = os.path.expanduser(spec)  # noqa: PTH111 (Path would read "" as ".")
    with source_errors(spec):
        literal = next((name for name in (spec, pattern) if os.path.lexists(name)), None)
        if literal is not None:
            Path(literal).stat()  # a dangling or looping link fails here, with its own cause
            matches = [Path(literal)]
        elif glob.has_magic(pattern):
            found = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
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


def _is_wanted(match: Path, pattern: str) -> bool:
    """A pattern such as `*.bak` asks for leftovers; `*` and `*.xlsx` don't."""
    asked = Path(pattern).parts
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
    for child in sorted(path.iterdir()):
        # Nobody writes to a FIFO that merely lies in the folder, so opening it would hang.
        if not _NOT_A_LIST.fullmatch(child.name) and not (child.is_fifo() or child.is_socket()):
            yield from _files_under(child, seen)
