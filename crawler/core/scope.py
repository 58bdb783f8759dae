"""Which of a document's links a source follows, and as what."""

import re
from collections.abc import Iterator
from enum import IntEnum
from fnmatch import translate

from crawler.core import urls
from crawler.core.settings import Source
from crawler.core.visit import Found

SITEMAP_NESTING = 5


class Role(IntEnum):
    """Why a source holds a URL that no list names. Where there are several, the highest counts."""

    CHECK = 1  # only asked whether it answers
    ASSET = 2  # stored, and read only if it is a style sheet
    PAGE = 3
    START = 4
    SITEMAP = 5
    FEED = 6


def role_of_seed(source: Source) -> Role | None:
    """The role of the URLs that a source itself names."""
    if source.sitemap or source.feed:
        return Role.SITEMAP if source.sitemap else Role.FEED
    return Role.START if source.follow else None


def root_of(url: str) -> str:
    """The folder that holds `url`, without the scheme: http and https are one site."""
    return url.partition("://")[2].partition("?")[0].rpartition("/")[0] + "/"


def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str] | None:
    """`*` is the only wildcard. A pattern fits the start of a URL or of its path, or any part."""
    parts = []
    for pattern in patterns:
        text = translate(re.sub(r"([?\[])", r"[\1]", pattern if "*" in pattern else f"{pattern}*"))
        if pattern.startswith("/"):
            text = f"https?://[^/]*{text}"
        elif "://" not in pattern:
            text = f".*{text}"
        parts.append(text)
    return re.compile("|".join(parts)) if parts else None


class Scope:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._exclude = _matcher(source.exclude)
        self._include = _matcher(source.include)
        self._include_elsewhere = _matcher(tuple(p for p in source.include if "://" in p))
        names = "|".join(re.escape(name).replace(r"\*", "[^=&]*") for name in source.drop_params)
        self._dropped = re.compile(f"(?:{names})(?:=|$)", re.IGNORECASE) if names else None

    def children(
        self, found: Found, role: int, depth: int, root: str, url: str
    ) -> Iterator[tuple[str, Role, int]]:
        """(URL, role, depth) for each link that is in scope. `url` is where the document lay."""
        if role >= Role.SITEMAP:
            yield from self._entries(found, role, depth, root)
            return
        site = root.partition("/")[0]
        if found.kind == "style" and role >= Role.ASSET:
            yield from self._assets(found, depth, site)
        elif found.kind == "page" and role >= Role.PAGE:
            if urls.authority_of(urls.origin_of(url)) != site and not self._is_page(url, root):
                return  # it redirected off the site
            if self.source.max_depth is None or depth < self.source.max_depth:
                followed = found.pages + found.nofollow * self.source.ignore_nofollow
                for link in self._wanted(followed):
                    if self._is_page(link, root):
                        yield link, Role.PAGE, depth + 1
                    elif self.source.external == "check":
                        yield link, Role.CHECK, depth + 1
            yield from self._assets(found, depth, site)

    def _assets(self, found: Found, depth: int, site: str) -> Iterator[tuple[str, Role, int]]:
        external, on_site = self.source.external, (f"http://{site}/", f"https://{site}/")
        for link in self._wanted(found.assets):
            if link.startswith(on_site) or external == "assets":
                yield link, Role.ASSET, depth
            elif external == "check":
                yield link, Role.CHECK, depth

    def _entries(
        self, found: Found, role: int, depth: int, root: str
    ) -> Iterator[tuple[str, Role, int]]:
        source = self.source
        if depth < SITEMAP_NESTING:
            for link in found.sitemaps:
                yield link, Role.SITEMAP, depth + 1
        # A sitemap that we found ourselves lists the whole site, and only part of that was asked for.
        was_named = bool(source.sitemap or source.feed)
        for link in self._wanted(found.pages):
            if not was_named:
                if self._is_page(link, root):
                    yield link, Role.PAGE, 1
            elif self._include is None or self._include.match(link):
                yield link, Role.PAGE if source.follow else Role.ASSET, 0

    def _wanted(self, links: list[str]) -> Iterator[str]:
        for link in links:
            if "?" in link:
                link = self.without_tracking(link)
            if self._exclude is None or not self._exclude.match(link):
                yield link

    def without_tracking(self, link: str) -> str:
        if self._dropped is None:
            return link
        address, _, query = link.partition("?")
        pairs = query.split("&")
        kept = [pair for pair in pairs if not self._dropped.match(pair)]
        if len(kept) == len(pairs):
            return link
        return f"{address}?{'&'.join(kept)}" if kept else address

    def _is_page(self, link: str, root: str) -> bool:
        place = link[link.index("://") + 3 :]
        if self._include is None:
            return place.startswith(root)
        on_site = place.startswith(root[: root.index("/") + 1])
        matcher = self._include if on_site else self._include_elsewhere
        return matcher is not None and matcher.match(link) is not None
