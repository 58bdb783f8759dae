"""From a fetched body to the URLs that it names."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from crawler.content import feeds, links, logouts, sitemaps
from crawler.content.documents import Item, ParseError
from crawler.model import classify, urls
from crawler.model.links import Role
from crawler.model.visit import DocumentLinks
from crawler.schedule import robots
from crawler.schedule.plan import fingerprint

# Raise this with any change to what is found in a body. Stored pages are then read again.
VERSION = 3

# The parsers import these only when they are first used, which keeps other commands quick.
LATE_IMPORTS = ("turbohtml", "w3lib.encoding")

# One such attribute or meta tag counts for the whole page, which errs on the side of saying less.
_HIDES_REFERER = re.compile(rb"""no-?[rR]eferrer(?!-when)|=\s*["']?same-origin""")
_LINK_HEADER = re.compile(r"^link:(.*)", re.IGNORECASE | re.MULTILINE)
_LINK = re.compile(r"""<([^<>]*)>((?:[^,"<]|"[^"]*")*)""")
_IS_NEXT = re.compile(r""";\s*rel\s*=\s*(?:"(?:[^"]*\s)?)?next(?![^\s";])""", re.IGNORECASE)


class Context(NamedTuple):
    """All that decides, besides its bytes, what a document links to."""

    role: int
    url: str
    final_url: str | None
    content_type: str | None
    opt_outs: tuple[str, ...]
    agent: str  # the name that robots meta tags know us by
    next_page: str | None = None  # as its `Link` header writes it
    avoids_logouts: bool = False
    handlers: tuple[tuple[str, str], ...] = ()  # each one's name and version
    is_followed: bool = True  # or else only its handlers lead anywhere

    @property
    def base(self) -> str:
        return self.final_url or self.url

    @property
    def is_readable(self) -> bool:
        return bool(self.handlers) or self.has_links

    @property
    def has_links(self) -> bool:
        return self.is_followed and is_readable(
            self.role, self.content_type, self.base, self.next_page
        )

    @property
    def kind(self) -> Literal["page", "style", "index"]:
        if self.role >= Role.SITEMAP:
            return "index"
        return "style" if _is_style(self.content_type, self.base) else "page"

    @property
    def says_nofollow(self) -> bool:
        return "nofollow" in self.opt_outs or "none" in self.opt_outs

    @property
    def rules(self) -> str:
        parser = self.role if self.role >= Role.SITEMAP else None
        facts = [VERSION, self.agent, parser, self.final_url, self.content_type, self.says_nofollow]
        if self.handlers or self.avoids_logouts:
            facts += [self.handlers, self.is_followed, self.avoids_logouts]
        return fingerprint(*facts) + (f" {self.next_page}" if self.next_page else "")


def next_page_in_rules(rules: str) -> str | None:
    return rules.partition(" ")[2] or None


def next_page(headers: str | None) -> str | None:
    """The target of `Link: <...>; rel="next"` (RFC 8288) in a response's header text."""
    if not headers or ("ink:" not in headers and "INK:" not in headers):
        return None
    for value in _LINK_HEADER.findall(headers):
        for target, parameters in _LINK.findall(value):
            if _IS_NEXT.search(parameters):
                return str(target).encode("latin-1").decode(errors="replace").strip() or None
    return None


def is_readable(
    role: int | None, content_type: str | None, url: str, next_page: str | None = None
) -> bool:
    """Whether a URL in this role, with a body of this type, can lead anywhere."""
    if role is None or role == Role.CHECK:
        return False
    if role >= Role.SITEMAP or (next_page and role >= Role.PAGE):
        return True
    return links.can_have_links(content_type, url) and (
        role >= Role.PAGE or _is_style(content_type, url)
    )


def _is_style(content_type: str | None, url: str) -> bool:
    if classify.is_html(content_type):
        return False
    is_labelled = classify.media_type(content_type) == "text/css"
    return is_labelled or urls.path_of(url).lower().endswith(".css")


def memory_for(role: int, size: int) -> int:
    """Roughly what a document and its links take. A small gzip file can list 50,000 URLs."""
    return max(size, 12 << 20) if role >= Role.SITEMAP else size


def read(context: Context, body: bytes, sha256: str | None) -> DocumentLinks:
    """What is malformed or past a limit gives nothing, and a note."""
    found = blank(context, sha256)
    try:
        if found.kind == "index":
            index = _read_index(context.role, context.base, body)
            found = replace(index, final_url=found.final_url, sha256=sha256, rules=found.rules)
        elif context.has_links:
            _add_links(found, context, body)
    except ParseError as error:
        return unparsed(context, sha256, str(error))
    if context.avoids_logouts and context.has_links:
        groups = found.pages, found.nofollow, found.assets, found.routes
        safe = set(without_logouts(context, body, [link for group in groups for link in group]))
        for group in groups:
            group[:] = [link for link in group if link in safe]
    return found


def blank(context: Context, sha256: str | None) -> DocumentLinks:
    return DocumentLinks(
        context.kind, final_url=context.final_url, sha256=sha256, rules=context.rules
    )


def unparsed(context: Context, sha256: str | None, why: str) -> DocumentLinks:
    return replace(blank(context, sha256), note=f"not parsed: {why}")


def without_logouts(context: Context, body: bytes, found: list[str]) -> list[str]:
    """Each of these URLs once; and if the crawl holds credentials, none that would log it out."""
    found = list(dict.fromkeys(found))
    if not context.avoids_logouts:
        return found
    labelled: set[str] = set()
    with suppress(ParseError):
        labelled = logouts.labelled_logout(body, context.content_type, context.base)
    return [url for url in found if url not in labelled and not logouts.names_logout(url)]


def _add_links(found: DocumentLinks, context: Context, body: bytes) -> None:
    named = links.extract(body, context.content_type, context.base, context.agent)
    found.assets = named.assets
    if found.kind == "style":
        return
    if context.next_page:
        with suppress(urls.InvalidUrlError):
            if (following := urls.resolve(context.base, context.next_page)) not in named.pages:
                named.pages.append(following)
    found.hides_referer = b"eferrer" in body and bool(_HIDES_REFERER.search(body))
    if context.says_nofollow or not named.may_follow:
        found.closed_by = "X-Robots-Tag header" if context.says_nofollow else "robots meta tag"
        found.nofollow = named.pages + named.nofollow
    else:
        found.pages, found.nofollow, found.routes = named.pages, named.nofollow, named.routes


def _read_index(role: int, url: str, body: bytes) -> DocumentLinks:
    if role == Role.FEED:
        return _index(feeds.parse(body, url), [], None)
    if urls.path_of(url) == "/robots.txt":
        return DocumentLinks(
            "index", sitemaps=declared_sitemaps(robots.select_rules(body, "*"), url)
        )
    sitemap = sitemaps.parse(body, url)
    return _index(sitemap.entries, sitemap.sitemaps, sitemap.note and f"incomplete: {sitemap.note}")


def _index(entries: list[Item], more: list[Item], note: str | None) -> DocumentLinks:
    return DocumentLinks(
        "index",
        pages=[item.url for item in entries],
        sitemaps=[item.url for item in more],
        modified={item.url: item.modified for item in entries + more if item.modified},
        note=note,
    )


def declared_sitemaps(rules: str, base: str) -> list[str]:
    found = []
    for line in rules.splitlines():
        if line.startswith("Sitemap: "):
            try:
                found.append(urls.resolve(base, line.removeprefix("Sitemap: ")))
            except urls.InvalidUrlError:
                continue
    return found
