"""What a child process makes of one document: where its links lead, and where they stand.

A target is the URL of what a link leads to, or the absolute path of a file. It has no fragment.
"""

import os
import re
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from crawler.check import anchors
from crawler.check.folders import Root
from crawler.check.paths import is_file, shown
from crawler.content import links
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.links import Link
from crawler.content.parsed_page import ParsedPage
from crawler.model import urls
from crawler.model.findings import Problem
from crawler.model.urls import matcher

MARKDOWN = "text/markdown"
MARKDOWN_SUFFIXES = ("md", "mdx", "markdown", "mdown", "mkd")

_TYPES = {
    **dict.fromkeys(("html", "htm", "shtml"), "text/html"),
    **dict.fromkeys(MARKDOWN_SUFFIXES, MARKDOWN),
    "xhtml": "application/xhtml+xml",
    "css": "text/css",
}


@lru_cache(maxsize=8)
def _patterns(exclude: tuple[str, ...]) -> re.Pattern[str] | None:
    return matcher(exclude)


class FileOrPage(NamedTuple):
    name: str  # an absolute path, or the URL that answered
    content_type: str | None
    root: Root | None = None  # of a file
    sha256: str | None = None  # of a stored body

    @property
    def is_page(self) -> bool:
        if self.root is not None:
            return self.content_type != "text/css"
        return links.language_of(self.content_type, self.name) != "css"


class CheckRules(NamedTuple):
    exclude: tuple[str, ...]
    offline: bool
    strict: bool
    sites: frozenset[str] = frozenset()  # those that are being checked; see `bare_host`

    def is_own(self, target: str) -> bool:
        return is_file(target) or bare_host(target) in self.sites

    def allows(self, url: str) -> bool:
        return not self.excludes_url(url) and (self.is_own(url) or not self.offline)

    def excludes_url(self, url: str) -> bool:
        matcher = _patterns(self.exclude)
        return matcher is not None and matcher.match(url) is not None

    def excludes_file(self, file: str, root: Root) -> bool:
        """By its path from the root, which has no scheme and no host for a pattern to fit."""
        path, (rooted, others) = root.path_of(file), _for_files(self.exclude, root.folder)
        return bool((rooted and rooted.match(f"http://{path}")) or (others and others.match(path)))


@lru_cache(maxsize=64)
def _for_files(
    exclude: tuple[str, ...], folder: str
) -> tuple[re.Pattern[str] | None, re.Pattern[str] | None]:
    """A pattern may also begin with the folder, as the paths of findings do."""
    top = shown(folder)
    patterns = [*exclude, *(each[len(top) :] for each in exclude if each.startswith(f"{top}/"))]
    rooted = tuple(each for each in patterns if each.startswith("/"))
    return _patterns(rooted), _patterns(tuple(each for each in patterns if each not in rooted))


LinkPlace = tuple[int, str, str, str]  # a link's line, text, target and fragment


class Inventory(NamedTuple):
    """The places of a page's links take a slower parse, and are needed only for the few bad ones."""

    anchors: set[str] | None  # None if a fragment means something else in it
    refresh: str | None  # the target that it sends its reader on to
    targets: dict[str, list[str]]  # each with the fragments that have to be found there
    faults: dict[str, Problem]  # the targets that are already known to be bad
    counts: dict[str, int]  # of its links, by what becomes of them
    places: list[LinkPlace] | None  # of those targets, in Markdown, which gives them at no cost


def type_of_file(name: str) -> str | None:
    return _TYPES.get(name.rpartition(".")[2].lower())


def size_of(file: FileOrPage) -> int:
    """As far as it is read. One that has vanished is noticed then."""
    try:
        return min(os.stat(file.name).st_size, MAX_BYTES)  # noqa: PTH116  # it is quicker
    except OSError:
        return 0


def bare_host(url: str) -> str:
    """A host and port count as one over http and https, with or without `www.`."""
    return urls.authority_of(urls.origin_of(url)).removeprefix("www.")


def inventory(document: FileOrPage, page: ParsedPage | None, rules: CheckRules) -> Inventory | str:
    """Or why it can't be read. A file is read here, and has no `page`."""
    from crawler.check import fates  # only a child process needs it

    try:
        found = fates.links_and_anchors(document, page)
    except (ParseError, OSError) as error:
        return getattr(error, "strerror", None) or str(error)
    targets: dict[str, list[str]] = {}
    faults, counts, refresh = {}, dict[str, int](), None
    places: list[LinkPlace] | None = [] if document.content_type == MARKDOWN else None
    for same, fate, target in fates.of_links(document, found, rules):
        link = same[0]
        if link.attribute == "content" and link.kind == "page" and link.url:
            refresh = target
        if not isinstance(fate, str):
            faults[target], fate = fate, "checked"
        elif fate == "checked":
            fragments, fragment = targets.setdefault(target, []), link.fragment
            is_found = target == document.name and fragment in found.anchors
            if fragment and not is_found and anchors.names_one(fragment):
                fragments.append(fragment)
        counts[fate] = counts.get(fate, 0) + len(same)
        if places is not None and fate == "checked":
            places += _places(same, target)
    names = found.anchors if document.is_page else None
    return Inventory(names, refresh, targets, faults, counts, places)


def places(
    document: FileOrPage, page: ParsedPage | None, rules: CheckRules, wanted: Container[str]
) -> list[LinkPlace]:
    """Of the links to these targets. Each is written with `#` and a fragment, or means any."""
    from crawler.check import fates

    found = fates.links_and_anchors(document, page, with_lines=True)
    return [
        place
        for same, fate, target in fates.of_links(document, found, rules)
        if fate == "checked" or isinstance(fate, Problem)
        if target in wanted or f"{target}#{same[0].fragment}" in wanted
        for place in _places(same, target)
    ]


def built_anchors(file: FileOrPage) -> tuple[set[str], bool]:
    from crawler.check import fates

    return fates.built_anchors(file)


def _places(same: list[Link], target: str) -> list[LinkPlace]:
    fragment = "" if "#" in target and not same[0].url else same[0].fragment  # as in `[#12]`
    return [(link.line, link.text, target, fragment) for link in same]
