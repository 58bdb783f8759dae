"""Links, and the reasons for which a source holds a URL."""

import hashlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from crawler.model.requests import Yielded
from crawler.model.visit import HandlerFailure

UNSCOPED = 0  # in place of a source's id: all that a page names, whatever the scope


class Role(IntEnum):
    """Why a source holds a URL that no list names. Where there are several, the highest counts."""

    CHECK = 1  # only asked whether it answers
    ASSET = 2  # stored, and read only if it is a style sheet
    PAGE = 3
    START = 4
    SITEMAP = 5
    FEED = 6


class Work(IntEnum):
    """What a page can wait for after its commit. The store keeps these numbers."""

    READ = 0  # for its links, and by its handlers
    RENDER = 1
    SCREEN = 2  # its body has replaced another without that


class Unswept(IntEnum):
    """What has changed since a source's last sweep. The store keeps these numbers."""

    NOTHING = 0
    LINKS = 1
    SCOPE = 2  # or its starts. What that leaves out must not be fetched meanwhile


class Trial(IntEnum):
    """How a link stands with a source that takes only text. The store keeps these numbers."""

    NOT_TEXT = 0
    WAITING = 1  # others of its shape have yet to give something
    ASKED = 2
    NOTHING = 3
    UNKNOWN = 4  # it failed, which says little of its shape
    GAVE = 5  # a document, or a link to one


def link_hash(url: str) -> int:
    """Links that are not taken can be many and long."""
    return int.from_bytes(hashlib.blake2b(url.encode(), digest_size=8).digest(), signed=True)


class Gist(Struct, array_like=True, gc=False):
    """What a page says. The lists hold hashes."""

    title: str
    heading: str
    says_noindex: bool
    is_noindex: bool  # not if it names itself canonical, as a wiki's page does after an edit
    lines: list[int]  # outside its links and its heading, each with its words in the last six bits
    sentences: list[int]  # likewise: the long lines, whatever their numbers
    labels: list[int]
    facts: list[int]  # its pictures, frames and lines with numbers. The upper half is without those
    links: dict[str, str | None] = {}  # each URL's label. They are not stored


class LinkGroups(Struct, array_like=True, omit_defaults=True, gc=False):
    """A page's links by kind. Each is a URL; in the store, one that has a row is that row's id."""

    pages: list[Any] = []  # of a sitemap or a feed, its entries
    assets: list[Any] = []
    nofollow: list[Any] = []  # the pages that it names, but asks us not to follow
    yielded: list[Any] = []  # by a handler
    sitemaps: list[Any] = []
    other_pages: list[Any] = []  # out of scope, and only checked
    other_assets: list[Any] = []
    routes: list[Any] = []  # hash routes, which a scope that renders takes for pages
    not_text: list[Any] = []  # what a source that takes only text does not ask for
    kept: list[Any] = []  # it has lost most of its links, and these stay until that is confirmed

    def __iter__(self) -> Iterator[Any]:
        return chain(*filter(None, astuple(self)))

    def mapped(self, change: Callable[[list[Any]], list[Any]]) -> "LinkGroups":
        return LinkGroups(*[group and change(group) for group in astuple(self)])

    def joined(self, other: "LinkGroups") -> "LinkGroups":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return LinkGroups(*[list(dict.fromkeys(ours + theirs)) for ours, theirs in pairs])


class Reading(Struct, array_like=True, gc=False):
    """What one reading of a body gives."""

    links: dict[int, LinkGroups] = {}  # by source, with its scope applied
    closed_by: str | None = None  # the header or meta tag that says nofollow of all its links
    hides_referer: bool = False  # from other origins, for some or all of its links
    note: str | None = None  # why this may not be all, so that the links known before stay
    key: str | None = None  # of the context that it was read in
    digest: int = 0  # of its links, where they alone make its row
    # The rest is not stored with the links.
    handled: dict[str, HandlerFailure | None] = {}  # by the name of each handler that has run
    requests: dict[int, list[Yielded]] = {}  # by source, if its handler has run
    modified: dict[str, float] = {}  # what a sitemap or a feed says of its entries
    next_pages: list[str] = []  # of a listing that has changed
    roots: dict[int, str] = {}  # the folder that a start page stands for, by source
    gist: Gist | None = None  # if a source takes only text

    @property
    def has_failed_handler(self) -> bool:
        return any(self.handled.values())

    @property
    def all_requests(self) -> list[Yielded]:
        return [each for some in self.requests.values() for each in some]
