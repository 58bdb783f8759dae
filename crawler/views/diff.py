"""The difference between two texts, in bounded time."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator

_CONTEXT = 2
# difflib's time grows with the square of this.
_MOST_LINES = 2000
_HUNK_START = re.compile(r"(?<=[-+])\d+")


def diff_lines(old: list[str], new: list[str]) -> Iterator[str]:
    """The hunks of a unified diff. Changes spread over a long text come without their places."""
    head = max(0, in_common(old, new) - _CONTEXT)
    old, new = old[head:], new[head:]
    tail = max(0, in_common(old[::-1], new[::-1]) - 2 * _CONTEXT)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if len(old) * len(new) > _MOST_LINES**2:
        yield "@@ the lines that only one version has @@"
        yield from (f"-{line}" for line in (Counter(old) - Counter(new)).elements())
        yield from (f"+{line}" for line in (Counter(new) - Counter(old)).elements())
        return
    for line in list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[2:]:
        is_hunk = line.startswith("@@")
        yield _HUNK_START.sub(lambda found: str(int(found[0]) + head), line) if is_hunk else line


def in_common(old: list[str], new: list[str]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differences, min(len(old), len(new)))
