"""Which of a page's links a source follows, and as what. It does no I/O."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from crawler.model import urls
from crawler.model.links import LinkGroups, Role
from crawler.model.memo import Memo
from crawler.model.requests import Yielded
from crawler.model.settings import Source
from crawler.model.tracking import Tracking
from crawler.model.urls import matcher

SITEMAP_NESTING = 5

_FILE_NAME = re.compile(r"\.[a-z]+\d?\Z", re.IGNORECASE)  # `a.html` is one, and `v1.2` is not


def role_of_seed(source: Source) -> Role | None:
    """The role of the URLs that a source itself names."""
    if source.sitemap or source.feed:
        return Role.SITEMAP if source.sitemap else Role.FEED
    if source.follow or (source.handler and source.url):
        return Role.START
    return Role.PAGE if source.handler else None


def root_of(url: str) -> str:
    """The folder that holds `url`, without the scheme: http and https are one site."""
    return urls.place_of(url).rpartition("/")[0] + "/"


def _www_variant(place: str) -> str:
    return place.removeprefix("www.") if place.startswith("www.") else f"www.{place}"


def folder_by_address(start: str, landed: str) -> str | None:
    """The folder to follow from a start URL that led to `landed`, if the two addresses settle that.

    A redirect moves it only by leaving it.
    """
    asked, place = urls.place_of(start), urls.place_of(landed)
    if place.partition("/")[0] == _www_variant(asked).partition("/")[0]:
        asked = _www_variant(asked)
    if asked.endswith("/") and f"{place}/".startswith(asked):
        return asked
    if place.startswith(f"{asked}/"):
        return f"{asked}/"
    parent = asked.rpartition("/")[0] + "/"
    if place != asked and _FILE_NAME.search(asked) and place.startswith(parent):
        return parent
    return place if place.endswith("/") else None


def folder_by_links(url: str, links: Iterable[str]) -> str | None:
    """`/guide` is a folder itself if at least half of its links in the parent folder lie below it.

    None if it has no such links to go by.
    """
    place, parent = urls.place_of(url), root_of(url)
    near = below = 0
    for link in set(links):
        other = urls.place_of(link)
        other = other if other.startswith(parent) else _www_variant(other)
        near += other.startswith(parent) and other != place
        below += other.startswith(f"{place}/")
    if not near:
        return None
    return f"{place}/" if 2 * below >= near else parent


# Links that a source takes in one way: their role, their depth, and whether only if it has them already.
Offer = tuple[Role, int, list[Any], bool]


class _Prefixes(NamedTuple):
    """How the URLs in a folder begin, and those anywhere on its site."""

    pages: tuple[str, ...]
    sites: tuple[str, ...]


@lru_cache(maxsize=256)
def _folder(root: str, *, with_twin: bool) -> _Prefixes:
    roots = (root, _www_variant(root)) if with_twin else (root,)
    pages = tuple(f"{scheme}://{place}" for place in roots for scheme in ("https", "http"))
    return _Prefixes(pages, tuple(f"{urls.origin_of(page)}/" for page in pages))


class Scope:
    def __init__(self, source: Source, *, is_literal: bool = False) -> None:
        """A literal scope is the folder of the URL that a start leads to, on that very host."""
        self.source = source
        self.is_literal = is_literal
        self._exclude = matcher(source.exclude)
        self._include = matcher(source.include)
        self._include_elsewhere = matcher(tuple(p for p in source.include if "://" in p))
        self.without_tracking = Tracking(source.drop_params).removed_from
        self._wanted_as = Memo(self._if_wanted)
        self._pages_in = lru_cache(maxsize=4)(self._page_memo)

    def __reduce__(self) -> tuple[Callable[..., "Scope"], tuple[bytes, bool]]:
        """A worker keeps the scopes that it is sent, with what they have worked out."""
        return _scope, (msgspec.json.encode(self.source), self.is_literal)

    def applied(self, found: LinkGroups, role: int, root: str, url: str | None) -> LinkGroups:
        """The links that are in scope. `url` is where they lay, or None for a style sheet's.

        Depth and limits have no say here, so what is stored holds wherever the page moves.
        """
        source, folder = self.source, _folder(root, with_twin=not self.is_literal)
        if role >= Role.SITEMAP:
            return self._entries(found, folder)
        taken = LinkGroups(yielded=self._wanted(found.yielded) if role >= Role.PAGE else [])
        is_ours = url is None or (role >= Role.PAGE and self._is_ours(url, folder))
        if not (source.follow and is_ours):
            return taken
        pages, nofollow = found.pages + found.other_pages, found.nofollow
        if source.ignore_nofollow:
            pages, nofollow = pages + nofollow, []
        if source.renders:
            pages += found.routes
        # Nearly every link passes through here, and most have done so before.
        as_page = self._pages_in(folder).__getitem__
        taken.pages = list(filter(None, map(as_page, pages)))
        taken.nofollow = list(filter(None, map(as_page, nofollow)))
        taken.assets = assets = self._wanted(found.assets + found.other_assets)
        if source.external != "assets":
            taken.assets = [link for link in assets if link.startswith(folder.sites)]
        if source.external == "check":
            taken.other_assets = [link for link in assets if not link.startswith(folder.sites)]
            taken.other_pages = self._wanted(list(filterfalse(as_page, pages + nofollow)))
        return taken

    def requests(self, yielded: list[Yielded]) -> list[Yielded]:
        """Those that give more than a URL, each under the URL that the source takes."""
        named = ((self._wanted_as[each.url], each) for each in yielded if not each.is_bare)
        return [replace(each, url=url) for url, each in named if url]

    def offers(self, links: LinkGroups, role: int, depth: int, checks_links: bool) -> list[Offer]:
        """What a page at this depth leads to, the highest role first."""
        source, offers = self.source, list[Offer]()
        if role >= Role.SITEMAP:
            if depth < SITEMAP_NESTING:
                offers.append((Role.SITEMAP, depth + 1, links.sitemaps, False))
            is_named = source.kind in ("sitemap", "feed")
            return [*offers, (self.entry_role, 0 if is_named else 1, links.pages, False)]
        goes_on = source.max_depth is None or depth < source.max_depth
        if role == Role.START and links.sitemaps:
            offers.append((Role.SITEMAP, 0, links.sitemaps, False))
        if goes_on and role >= Role.PAGE:
            pages = links.yielded + links.pages if links.yielded else links.pages
            offers.append((Role.PAGE, depth + 1, pages, False))
        if links.assets:
            offers.append((Role.ASSET, 0, links.assets, False))
        if links.other_assets:
            offers.append((Role.CHECK, 0, links.other_assets, False))
        if goes_on and (links.other_pages or links.nofollow):
            # What a link check took on stays, or checks and plain syncs would undo each other.
            only_held = not (checks_links or source.external == "check")
            offers.append((Role.CHECK, 0, links.other_pages + links.nofollow, only_held))
        return offers

    @property
    def entry_role(self) -> Role:
        return Role.PAGE if self.source.reads_pages else Role.ASSET

    def folder_of_start(
        self, start: str, landed: str, decided: str, found: LinkGroups
    ) -> str | None:
        """None while nothing shows it. What a start page's links once `decided` stands."""
        if self.is_literal:
            return root_of(landed)
        start, landed = self.without_tracking(start), self.without_tracking(landed)
        links = map(self.without_tracking, found.pages + found.nofollow)
        return folder_by_address(start, landed) or decided or folder_by_links(landed, links)

    def _is_ours(self, url: str, folder: _Prefixes) -> bool:
        """A page that redirected off the site is not."""
        return url.startswith(folder.sites) or self._is_page(url, folder)

    def _page_memo(self, folder: _Prefixes) -> Memo[str | None]:
        def if_page(link: str) -> str | None:
            wanted = self._if_wanted(link)
            return wanted if wanted and self._is_page(wanted, folder) else None

        return Memo(if_page)

    def _entries(self, found: LinkGroups, folder: _Prefixes) -> LinkGroups:
        links = list(filter(None, map(self._if_wanted, found.pages)))
        # A sitemap that we found ourselves lists the whole site, and only part of that was asked for.
        if not (self.source.sitemap or self.source.feed):
            links = [link for link in links if self._is_page(link, folder)]
        elif self._include is not None:
            links = list(filter(self._include.match, links))
        return LinkGroups(links, sitemaps=found.sitemaps)

    def _wanted(self, links: list[str]) -> list[str]:
        return list(filter(None, map(self._wanted_as.__getitem__, links)))

    def _if_wanted(self, link: str) -> str | None:
        link = self.without_tracking(link)
        return None if self._exclude and self._exclude.match(link) else link

    def _is_page(self, link: str, folder: _Prefixes) -> bool:
        if self._include is None:
            return link.startswith(folder.pages)
        pattern = self._include if link.startswith(folder.sites) else self._include_elsewhere
        return pattern is not None and pattern.match(link) is not None


@lru_cache(maxsize=64)
def _scope(options: bytes, is_literal: bool) -> Scope:
    return Scope(msgspec.json.decode(options, type=Source), is_literal=is_literal)
