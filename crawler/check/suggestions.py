"""What a link with a typo may have meant."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from urllib.parse import unquote

from crawler.check import folders
from crawler.check.index import Index
from crawler.check.inventories import CheckRules
from crawler.check.paths import is_file, shown
from crawler.model.findings import GENERATED, Problem

_ALIKE = 0.75
_MOST_CANDIDATES = 5000  # among more, only letter case is tried, as the search would take too long
_MOST_SEARCHES = 1000  # a search costs milliseconds, and more faults than these are no typos


def nearest(typed: str, names: Collection[str]) -> str | None:
    by_case = {name.lower(): name for name in sorted(names)}
    typed = typed.lower()
    if typed in by_case or len(names) > _MOST_CANDIDATES:
        return by_case.get(typed)
    return next((by_case[name] for name in get_close_matches(typed, by_case, 1, _ALIKE)), None)


def nearest_name(typed: str, names: Collection[str]) -> str | None:
    """Names are compared without their extensions, which would make all short ones look alike."""
    stems = {name.rpartition(".")[0] or name: name for name in sorted(names)}
    exact = next((name for name in names if name.lower() == typed.lower()), None)
    return exact or stems.get(nearest(typed.rpartition(".")[0] or typed, stems) or "")


class Suggestions:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._made: dict[tuple[str, str], str | None] = {}
        self._entries = lru_cache(maxsize=1024)(folders.entries)
        # Many wrong paths go astray at the same folder, so each step is remembered.
        self._step = lru_cache(maxsize=1 << 14)(self._nearest_entry)

    def meant(self, target: str, fragment: str, problem: Problem, rules: CheckRules) -> str | None:
        key, is_new = (target, fragment), (target, fragment) not in self._made
        if is_new and len(self._made) < _MOST_SEARCHES and problem.detail != GENERATED:
            if problem.reason == "missing_anchor":
                self._made[key] = self._anchor(target, fragment)
            elif problem.reason == "not_found" and rules.is_own(target):
                self._made[key] = self._file(target) if is_file(target) else self._page(target)
        return self._made.get(key)

    def _anchor(self, target: str, fragment: str) -> str | None:
        anchor = nearest(unquote(fragment), set().union(*self._index.anchors(target)[0]))
        return anchor and f"{shown(target)}#{anchor}"

    def _page(self, missing: str) -> str | None:
        folder, _, typed = missing.partition("?")[0].rstrip("/").rpartition("/")
        near = self._index.pages_under(f"{folder}/", _MOST_CANDIDATES)
        name = nearest_name(typed, [url[len(folder) + 1 :] for url in near])
        return name and f"{folder}/{name}"

    def _file(self, missing: str) -> str | None:
        found = ""
        for typed in filter(None, missing.split("/")):
            if (name := self._step(found or "/", typed)) is None:
                return None
            found += f"/{name}"
        return None if found == missing.rstrip("/") else shown(found)

    def _nearest_entry(self, folder: str, typed: str) -> str | None:
        names = self._entries(folder)
        return typed if typed in names else nearest_name(typed, names)
