"""The one reading of a body: from its bytes to the links that each source takes. Workers do it."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from crawler.content import feeds, links, logouts, pagination, readable, sitemaps
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.errors import StoreError
from crawler.links.scope import Scope, root_of
from crawler.model import urls
from crawler.model.links import UNSCOPED, Gist, LinkGroups, Reading, Role
from crawler.model.requests import Yielded
from crawler.model.visit import Location
from crawler.schedule import robots
from crawler.schedule.plan import fingerprint
from crawler.store.bodies import packs

# Raise this with any change to what is found in a body. Stored pages are then read again.
VERSION = 4

# One such attribute or meta tag counts for the whole page, which errs on the side of saying less.
_HIDES_REFERER = re.compile(rb"""no-?[rR]eferrer(?!-when)|=\s*["']?same-origin""")

# Called in the worker with each page that is read for its links, and the hash of its body.
OnPage = Callable[[ParsedPage, str | None], None]


class ReadingRules(NamedTuple):
    """What a job brings to the reading of every page."""

    agent: str  # the name that robots meta tags know us by
    avoids_logouts: bool
    handlers: dict[str, str]  # each one's version, by its name
    on_page: OnPage | None = None


class Holder(NamedTuple):
    """A source that holds a page."""

    source: int
    role: int
    root: str  # its folder; of a start page, the one that its links have decided, if any
    scope: Scope
    key: str  # a fingerprint of the scope and the rules

    @property
    def handler(self) -> str | None:
        return self.scope.source.handler if self.role in (Role.PAGE, Role.START) else None


class Context(NamedTuple):
    """All that decides, besides its bytes, what a page links to."""

    id: int
    url: str
    sha256: str | None
    final_url: str | None
    content_type: str | None
    opt_outs: tuple[str, ...]
    next_page: str | None  # as its `Link` header writes it
    role: int  # the highest
    holders: tuple[Holder, ...]
    rules: ReadingRules
    has_changed: bool  # since its links were last read

    @property
    def base(self) -> str:
        return self.final_url or self.url

    @property
    def handlers(self) -> list[str]:
        if not self.rules.handlers:
            return []
        # A source that has left the config holds its pages a moment longer, without its handler.
        own = [holder.handler for holder in self.holders]
        return [name for name in self.rules.handlers if name in own]

    @property
    def has_links(self) -> bool:
        """Whether its own links are wanted, and not only what its handlers yield."""
        return readable.is_readable(self.role, self.content_type, self.base, self.next_page) and (
            self.role >= Role.SITEMAP or any(each.scope.source.follow for each in self.holders)
        )

    @property
    def says_nofollow(self) -> bool:
        return "nofollow" in self.opt_outs or "none" in self.opt_outs

    @property
    def key(self) -> str:
        """Links that were read from the same body under the same key need no new reading."""
        holders = [(h.source, h.role, h.role != Role.START and h.root, h.key) for h in self.holders]
        facts = self.final_url, self.content_type, self.says_nofollow, self.next_page
        return fingerprint(*facts, holders)

    def parsed(self, content: bytes) -> ParsedPage:
        return ParsedPage(content, self.content_type, self.base)


def content_of(folder: Path, body: Location | bytes, most: int = MAX_BYTES + 1) -> bytes:
    """Raises StoreError."""
    return (
        body[:most]
        if isinstance(body, bytes)
        else packs.start_of(packs.read_body(folder, body), most)
    )


def read_stored(folder: Path, context: Context, body: Location | bytes) -> Reading | None:
    """None if the body is not where it was."""
    try:
        content = content_of(folder, body)
    except StoreError:
        return None
    return scoped(context, read(context, context.parsed(content)))


def read(context: Context, page: ParsedPage) -> Reading:
    """All that it names, still unscoped. What is malformed or past a limit gives only a note."""
    try:
        if context.role >= Role.SITEMAP:
            found = _read_index(context.role, context.base, page.content)
        elif context.has_links:
            found = _read_page(context, page)
        else:
            return Reading()
    except ParseError as error:
        return Reading(note=f"not parsed: {error}")
    if context.rules.avoids_logouts:
        safe = set(without_logouts(context, page, list(found.links[UNSCOPED])))
        found.links[UNSCOPED] = found.links[UNSCOPED].mapped(lambda g: [n for n in g if n in safe])
    return found


def scoped(
    context: Context, found: Reading, yielded: dict[str, list[Yielded]] | None = None
) -> Reading:
    """Apply each holder's scope. The other links are kept only where no body is."""
    named = found.links.get(UNSCOPED) or LinkGroups()
    found.links = {UNSCOPED: named} if context.sha256 is None and found.links else {}
    for holder in context.holders:
        if holder.role == Role.START:
            root = holder.scope.folder_of_start(context.url, context.base, holder.root, named)
            found.roots[holder.source] = root or ""
        own = (yielded or {}).get(holder.handler or "")
        named.yielded = list({each.url: None for each in own or ()})
        if own is not None:
            found.requests[holder.source] = holder.scope.requests(own)
        found.links[holder.source] = in_scope(context, found, holder, named)
        if holder.scope.source.takes_text:
            from crawler.links import gist  # which is slow to import

            gist.set_aside(found.links[holder.source], found.gist.links if found.gist else {})
    if context.has_changed:
        said_next, found.next_pages = found.next_pages, []
        for taken in (found.links[holder.source] for holder in context.holders):
            found.next_pages += pagination.next_pages(
                context.base, taken.pages, said_next, taken.yielded
            )
        found.next_pages += said_next[-1:] if context.next_page else []
    else:
        found.next_pages = []
    found.key = context.key
    is_plain = context.role < Role.START and not (found.note or found.handled)
    found.digest = int(fingerprint(found.links), 16) if is_plain else 0
    return found


def unparsed(context: Context, why: object) -> Reading:
    return scoped(context, Reading(note=f"not parsed: {why}"))


def root_for(context: Context, found: Reading, holder: Holder) -> str:
    return found.roots.get(holder.source, holder.root) or root_of(context.base)


def in_scope(context: Context, found: Reading, holder: Holder, named: LinkGroups) -> LinkGroups:
    if context.role >= Role.SITEMAP > holder.role or not any(named):
        return LinkGroups()  # it was not read as a page, or leads nowhere
    is_style = readable.is_style(context.content_type, context.base)
    root = root_for(context, found, holder)
    return holder.scope.applied(named, holder.role, root, None if is_style else context.base)


def without_logouts(context: Context, page: ParsedPage, found: list[str]) -> list[str]:
    """Each of these URLs once; and if the crawl holds credentials, none that would log it out."""
    found = list(dict.fromkeys(found))
    if not context.rules.avoids_logouts:
        return found
    labelled: set[str] = set()
    with suppress(ParseError):  # then it has no links of its own either
        labelled = logouts.labelled_logout(page)
    return [url for url in found if url not in labelled and not logouts.names_logout(url)]


def _read_page(context: Context, page: ParsedPage) -> Reading:
    named = links.extract(page, context.rules.agent)
    if context.rules.on_page:
        context.rules.on_page(page, context.sha256)
    groups = LinkGroups(assets=named.assets)
    found = Reading({UNSCOPED: groups})
    if readable.is_style(context.content_type, context.base):
        return found
    if any(holder.scope.source.takes_text for holder in context.holders):
        found.gist = _gist(context, page)
    if context.has_changed and named.pages:
        found.next_pages = pagination.said_next(page)
    if context.next_page:
        with suppress(urls.InvalidUrlError):  # as any link that leads nowhere
            found.next_pages.append(following := urls.resolve(context.base, context.next_page))
            named.pages += [following] if following not in named.pages else []
    found.hides_referer = b"eferrer" in page.content and bool(_HIDES_REFERER.search(page.content))
    if context.says_nofollow or not named.may_follow:
        found.closed_by = "X-Robots-Tag header" if context.says_nofollow else "robots meta tag"
        groups.nofollow = named.pages + named.nofollow
        found.closed_by = found.closed_by if groups.nofollow else None
    else:
        groups.pages, groups.nofollow, groups.routes = named.pages, named.nofollow, named.routes
    return found


def _gist(context: Context, page: ParsedPage) -> Gist | None:
    from crawler.links import gist

    if not links.can_have_links(context.content_type, context.base):
        return None
    found = gist.read(page, context.opt_outs)
    for holder in context.holders:
        plain = {holder.scope.without_tracking(url): label for url, label in found.links.items()}
        found.links = plain | found.links
    return found


def _read_index(role: int, url: str, body: bytes) -> Reading:
    if role == Role.FEED:
        entries, more, note = feeds.parse(body, url), [], None
    elif urls.path_of(url) == "/robots.txt":
        named = sitemaps.declared_in_robots(robots.select_rules(body, "*"), url)
        return Reading({UNSCOPED: LinkGroups(sitemaps=named)})
    else:
        sitemap = sitemaps.parse(body, url)
        entries, more, note = sitemap.entries, sitemap.sitemaps, sitemap.note
    return Reading(
        {
            UNSCOPED: LinkGroups(
                [item.url for item in entries], sitemaps=[item.url for item in more]
            )
        },
        note=note and f"incomplete: {note}",
        modified={item.url: item.modified for item in entries + more if item.modified},
    )
