"""Which of a document's links a source follows, and as what."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from crawler.model import urls
from crawler.model.links import Role
from crawler.model.memo import Memo
from crawler.model.settings import Source
from crawler.model.urls import matcher
from crawler.model.visit import DocumentLinks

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


class Links(NamedTuple):
    """Links of one document that a source takes in the same way."""

    role: Role
    depth: int
    urls: list[str]


class _Folder(NamedTuple):
    """How the URLs in a folder begin, and those anywhere on its site."""

    pages: tuple[str, ...]
    sites: tuple[str, ...]


@lru_cache(maxsize=256)
def _folder(root: str, *, with_twin: bool) -> _Folder:
    roots = (root, _www_variant(root)) if with_twin else (root,)
    pages = tuple(f"{scheme}://{place}" for place in roots for scheme in ("https", "http"))
    return _Folder(pages, tuple(f"{urls.origin_of(page)}/" for page in pages))


class Scope:
    def __init__(self, source: Source, *, is_literal: bool = False) -> None:
        """A literal scope is the folder of the URL that a start leads to, on that very host."""
        self.source = source
        self.is_literal = is_literal
        self._exclude = matcher(source.exclude)
        self._include = matcher(source.include)
        self._include_elsewhere = matcher(tuple(p for p in source.include if "://" in p))
        names = "|".join(re.escape(name).replace(r"\*", "[^=&/;]*") for name in source.drop_params)
        names = names or "(?!)"
        self._dropped = re.compile(f"(?:{names})(?:=|$)", re.IGNORECASE)
        self._dropped_from_path = re.compile(f";(?:{names})=[^/;]*", re.IGNORECASE)
        self._wanted_as = Memo(self._if_wanted)
        self._pages_in = lru_cache(maxsize=4)(self._page_memo)

    def children(
        self, found: DocumentLinks, role: int, depth: int, root: str, url: str
    ) -> list[Links]:
        """The links that are in scope. `url` is where the document lay."""
        folder, groups = self._folder(root), []
        if role >= Role.SITEMAP:
            return self._entries(found, role, depth, folder)
        if found.yielded and role >= Role.PAGE and not self._is_deepest(depth):
            groups.append(Links(Role.PAGE, depth + 1, self.yielded(found)))
        if self.source.handler and not self.source.follow:
            return groups
        if found.kind == "style" and role >= Role.ASSET:
            groups += self._assets(found, depth, folder)
        elif found.kind == "page" and role >= Role.PAGE and self._is_ours(url, folder):
            links = found.pages + found.nofollow if self.source.ignore_nofollow else found.pages
            if self.source.renders:
                links = links + found.routes
            groups += self._pages(links, depth, folder) + self._assets(found, depth, folder)
        return groups

    def yielded(self, found: DocumentLinks) -> list[str]:
        """What the source's handler asks for, wherever that lies."""
        return self._wanted(found.yielded.get(self.source.handler, []))

    def _is_deepest(self, depth: int) -> bool:
        return self.source.max_depth is not None and depth >= self.source.max_depth

    def unfollowed(
        self, found: DocumentLinks, role: int, depth: int, root: str, url: str
    ) -> list[str]:
        """The links that only `nofollow` keeps out of `children`."""
        if self.source.ignore_nofollow or role not in (Role.PAGE, Role.START):
            return []
        folder = self._folder(root)
        links = found.nofollow if self._is_ours(url, folder) else []
        return [link for group in self._pages(links, depth, folder) for link in group.urls]

    def _folder(self, root: str) -> _Folder:
        return _folder(root, with_twin=not self.is_literal)

    def _is_ours(self, url: str, folder: _Folder) -> bool:
        """A page that redirected off the site is not."""
        return url.startswith(folder.sites) or self._is_page(url, folder)

    def _pages(self, links: list[str], depth: int, folder: _Folder) -> list[Links]:
        """Nearly every link passes through here, and most have done so before."""
        if self._is_deepest(depth):
            return []
        pages = list(filter(None, map(self._pages_in(folder).__getitem__, links)))
        groups = [Links(Role.PAGE, depth + 1, pages)]
        if self.source.external == "check":
            others = filterfalse(set(pages).__contains__, self._wanted(links))
            groups.append(Links(Role.CHECK, depth + 1, list(others)))
        return groups

    def _page_memo(self, folder: _Folder) -> Memo[str | None]:
        def if_page(link: str) -> str | None:
            wanted = self._if_wanted(link)
            return wanted if wanted and self._is_page(wanted, folder) else None

        return Memo(if_page)

    def _assets(self, found: DocumentLinks, depth: int, folder: _Folder) -> list[Links]:
        links, external = self._wanted(found.assets), self.source.external
        if external == "assets":
            return [Links(Role.ASSET, depth, links)]
        groups = [Links(Role.ASSET, depth, [n for n in links if n.startswith(folder.sites)])]
        if external == "check":
            others = [link for link in links if not link.startswith(folder.sites)]
            groups.append(Links(Role.CHECK, depth, others))
        return groups

    def _entries(self, found: DocumentLinks, role: int, depth: int, folder: _Folder) -> list[Links]:
        source = self.source
        groups = [Links(Role.SITEMAP, depth + 1, found.sitemaps)] if depth < SITEMAP_NESTING else []
        links = list(filter(None, map(self._if_wanted, found.pages)))
        # A sitemap that we found ourselves lists the whole site, and only part of that was asked for.
        if not (source.sitemap or source.feed):
            return [*groups, Links(Role.PAGE, 1, [n for n in links if self._is_page(n, folder)])]
        if self._include is not None:
            links = list(filter(self._include.match, links))
        return [*groups, Links(Role.PAGE if source.reads_pages else Role.ASSET, 0, links)]

    def _wanted(self, links: list[str]) -> list[str]:
        return list(filter(None, map(self._wanted_as.__getitem__, links)))

    def _if_wanted(self, link: str) -> str | None:
        link = self.without_tracking(link)
        return None if self._exclude and self._exclude.match(link) else link

    def without_tracking(self, link: str) -> str:
        if "?" not in link and ";" not in link:
            return link
        address, mark, query = link.partition("?")
        if ";" in address:  # Java servers put the session there
            origin = urls.origin_of(address)
            address = origin + self._dropped_from_path.sub("", address[len(origin) :])
        kept = [pair for pair in query.split("&") if not self._dropped.match(pair)]
        return address + mark + "&".join(kept) if kept else address

    def _is_page(self, link: str, folder: _Folder) -> bool:
        if self._include is None:
            return link.startswith(folder.pages)
        pattern = self._include if link.startswith(folder.sites) else self._include_elsewhere
        return pattern is not None and pattern.match(link) is not None
