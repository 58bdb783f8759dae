"""What a link with a typo may have meant."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from crawler.check import folders

_ALIKE = 0.75
MOST_CANDIDATES = 5000  # among more, only letter case is tried, as the search would take too long


def nearest(typed: str, names: Collection[str]) -> str | None:
    by_case = {name.lower(): name for name in sorted(names)}
    typed = typed.lower()
    if typed in by_case or len(names) > MOST_CANDIDATES:
        return by_case.get(typed)
    return next((by_case[name] for name in get_close_matches(typed, by_case, 1, _ALIKE)), None)


def nearest_name(typed: str, names: Collection[str]) -> str | None:
    """Names are compared without their extensions, which would make all short ones look alike."""
    stems = {name.rpartition(".")[0] or name: name for name in sorted(names)}
    exact = next((name for name in names if name.lower() == typed.lower()), None)
    return exact or stems.get(nearest(typed.rpartition(".")[0] or typed, stems) or "")


def nearest_file(missing: str) -> str | None:
    found = Path("/")
    for typed in Path(missing).parts[1:]:
        names = folders.entries(str(found))
        if (name := typed if typed in names else nearest_name(typed, names)) is None:
            return None
        found /= name
    return None if found == Path(missing) else str(found)
