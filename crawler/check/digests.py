"""What a child process makes of one document: where its links lead, and where they stand.

A target is the URL of what a link leads to, or the absolute path of a file. It has no fragment.
"""

import re
from collections import Counter
from collections.abc import Container, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from crawler.check import anchors
from crawler.check.folders import Root
from crawler.content import links, markup
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.links import Link
from crawler.content.parsed_page import ParsedPage
from crawler.model import urls
from crawler.model.urls import matcher

MARKDOWN = "text/markdown"
EMPTY = "()"  # stands for the target of `[text]()`

_TYPES = {
    **dict.fromkeys(("html", "htm", "shtml"), "text/html"),
    **dict.fromkeys(("md", "markdown", "mdown", "mkd"), MARKDOWN),
    "xhtml": "application/xhtml+xml",
    "css": "text/css",
}
# These name an address for programs, which need not answer a reader.
_ENDPOINTS = frozenset(
    {"canonical", "pingback", "webmention", "micropub", "hub", "edituri", "openid.server"}
    | {"openid2.provider", "authorization_endpoint", "token_endpoint"}
)
# One letter is a drive, as in `C:\shot.png`.
_OTHER_SCHEME = re.compile(r"[\x00- ]*(?!https?:)[a-z][a-z0-9+.-]+:", re.IGNORECASE)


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
        url = self.name if self.root is None else "https://-/"
        return links.language_of(self.content_type, url) != "css"


class CheckRules(NamedTuple):
    exclude: tuple[str, ...]
    offline: bool
    sites: frozenset[str] = frozenset()  # those that are being checked; see `site_of`

    def is_own(self, target: str) -> bool:
        return is_file(target) or site_of(target) in self.sites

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


class Digest(NamedTuple):
    """A document without the places of its links, which are needed only for the few bad ones."""

    anchors: set[str] | None  # None if a fragment means something else in it
    refresh: str | None  # the target that it sends its reader on to
    targets: dict[str, list[str]]  # each with the fragments that have to be found there
    faults: dict[str, str]  # the reason, for each target that is already known to be bad
    counts: Counter[str]  # of its links, by what becomes of them


class LinkPlace(NamedTuple):
    line: int
    text: str
    target: str
    fragment: str


def type_of_file(name: str) -> str | None:
    return _TYPES.get(name.rpartition(".")[2].lower())


def size_of(file: FileOrPage) -> int:
    """As far as it is read. One that has vanished is noticed then."""
    try:
        return min(Path(file.name).stat().st_size, MAX_BYTES)
    except OSError:
        return 0


def is_file(target: str) -> bool:
    return target.startswith("/")


def shown(target: str) -> str:
    """A file under the working folder is shown from there, as editors and code hosts expect."""
    return as_text(target.removeprefix(f"{Path.cwd()}/") or ".") if is_file(target) else target


def as_text(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def site_of(url: str) -> str:
    """A host and port are one site over http and https, with or without `www.`."""
    return urls.authority_of(urls.origin_of(url)).removeprefix("www.")


def digest(document: FileOrPage, page: ParsedPage | None, rules: CheckRules) -> Digest | str:
    """Or why it can't be read. A file is read here, and has no `page`."""
    try:
        outline = _outline(document, page)
    except (ParseError, OSError) as error:
        return getattr(error, "strerror", None) or str(error)
    targets: dict[str, list[str]] = {}
    faults, counts, refresh = {}, Counter[str](), None
    for (link, *others), fate, target in _fates(document, outline, rules):
        counts[fate] += 1 + len(others)
        if link.attribute == "content" and link.url:
            refresh = target
        if fate == "checked":
            fragments, fragment = targets.setdefault(target, []), link.fragment
            is_found = target == document.name and fragment in outline.anchors
            if fragment and not is_found and anchors.names_one(fragment):
                fragments.append(fragment)
        elif fate in ("not_found", "invalid_host", "empty_link"):
            faults[target] = fate
    return Digest(outline.anchors if document.is_page else None, refresh, targets, faults, counts)


def places(
    document: FileOrPage, page: ParsedPage | None, rules: CheckRules, wanted: Container[str]
) -> list[LinkPlace]:
    """Of the links to these targets. Each is written with `#` and a fragment, or means any."""
    outline = _outline(document, page, with_lines=True)
    return [
        LinkPlace(link.line, link.text, target, link.fragment)
        for same, fate, target in _fates(document, outline, rules)
        if fate != "excluded" and (target in wanted or f"{target}#{same[0].fragment}" in wanted)
        for link in same
    ]


def _outline(
    document: FileOrPage, page: ParsedPage | None, *, with_lines: bool = False
) -> links.Outline:
    if page is None:
        assert document.root is not None
        is_markdown = document.content_type == MARKDOWN
        url = document.root.url_of(document.name, is_markdown=is_markdown)
        with Path(document.name).open("rb") as file:
            body = file.read(size_of(document) + 1)
        if is_markdown:
            from crawler.check import markdown

            return markdown.outline(body, url)
        page = ParsedPage(body, document.content_type, url)
    return links.outline(page, with_lines=with_lines)


def _fates(
    document: FileOrPage, outline: links.Outline, rules: CheckRules
) -> Iterator[tuple[list[Link], str, str]]:
    """The links that are written alike, what becomes of them, and their target."""
    root, from_markdown = document.root, document.content_type == MARKDOWN
    alike: dict[tuple[str | None, str], list[Link]] = {}
    for link in outline.links:
        if _is_for_readers(link, root):
            alike.setdefault((link.url, link.reference), []).append(link)
    for (url, reference), same in alike.items():
        if url is None and not reference:
            fate, target = "empty_link", EMPTY
        elif url is None:
            is_other = _OTHER_SCHEME.match(reference)
            fate, target = (
                "other_scheme" if is_other else "invalid_host",
                reference.partition("#")[0],
            )
        else:
            fate, target = _fate(url, root, from_markdown, rules)
        if rules.exclude and _is_excluded(same[0], target, root, rules):
            fate = "excluded"
        yield same, fate, target


def _is_for_readers(link: Link, root: Root | None) -> bool:
    element = link.element
    if element is None or element.tag not in ("link", "form"):
        return True
    if element.tag == "link":
        relations = markup.words(element, "rel")  # DocBook gives its author's address with none
        return link.kind == "asset" or (bool(relations) and _ENDPOINTS.isdisjoint(relations))
    # A server may refuse a form that is sent without its fields. A file is there or not.
    is_local = root and link.url and root.locate(link.url, from_markdown=False)
    return bool(is_local) and markup.words(element, "method") in ([], ["get"])


@lru_cache(maxsize=16384)
def _fate(url: str, root: Root | None, from_markdown: bool, rules: CheckRules) -> tuple[str, str]:
    """The pages of a site repeat its menu, so most links are answered from the cache."""
    if root and (found := root.locate(url, from_markdown=from_markdown)):
        return "checked" if found[1] else "not_found", found[0]
    return "offline" if rules.offline and not rules.is_own(url) else "checked", url


def _is_excluded(link: Link, target: str, root: Root | None, rules: CheckRules) -> bool:
    endings = {"", f"#{link.fragment}" if link.fragment else ""}
    if root is None or not is_file(target):
        return any(rules.excludes_url(target + ending) for ending in endings)
    if urls.looks_like_url(link.reference) and rules.excludes_url(link.reference):
        return True
    return any(rules.excludes_file(target + ending, root) for ending in endings)
