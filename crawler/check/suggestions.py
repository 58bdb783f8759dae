"""What a link with a typo may have meant."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache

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


class NearestFiles:
    """Many wrong paths go astray at the same folder, so each step is remembered."""

    def __init__(self) -> None:
        self._entries = lru_cache(maxsize=1024)(folders.entries)
        self._step = lru_cache(maxsize=1 << 14)(self._nearest_entry)

    def to(self, missing: str) -> str | None:
        found = ""
        for typed in filter(None, missing.split("/")):
            if (name := self._step(found or "/", typed)) is None:
                return None
            found += f"/{name}"
        return None if found == missing.rstrip("/") else found

    def _nearest_entry(self, folder: str, typed: str) -> str | None:
        names = self._entries(folder)
        return typed if typed in names else nearest_name(typed, names)
