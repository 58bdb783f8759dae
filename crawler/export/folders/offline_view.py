"""A copy to browse from disk. Its pages and style sheets link to its own files.

Each URL gets its file's name as it arrives. Pages are written afterwards, when more of their targets
are known, and again whenever one of those targets arrives, moves or goes.
"""

import hashlib
from collections.abc import Iterator
from functools import cache, lru_cache
from posixpath import relpath
from urllib.parse import quote

from msgspec.structs import replace

from crawler.content import links, relinking, sprites
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.readable import LATE_IMPORTS
from crawler.export.folders.body_view import BodyView, FileContent, FileOffer
from crawler.isolation.pool import Call, Pool
from crawler.model.classify import is_html, media_type
from crawler.model.settings import TRACKING_PARAMETERS, Scripts
from crawler.model.tracking import Tracking
from crawler.schedule.plan import fingerprint
from crawler.store.db.connection import Connection
from crawler.store.db.database import to_json
from crawler.store.query import stored_sources
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import Version, last_good, page_sources
from crawler.views.calls import OnUnreadable, Unreadable, read_bodies

# Raise this when the same body would give another file, so that `export files` renews it.
_VERSION = 2
_LINKS_AT_ONCE = 100_000
_NO_SCRIPTS = " without scripts"  # after the digest, in the input of an SVG file

# A row of `links` is not removed when its page changes. At worst that page is looked at in vain.
_TABLES = """
CREATE INDEX IF NOT EXISTS files_final ON files(final_url) WHERE final_url IS NOT NULL;
CREATE INDEX IF NOT EXISTS files_svg ON files(path) WHERE path LIKE '%.svg';
CREATE TABLE IF NOT EXISTS links(target INT, page INT, PRIMARY KEY(target, page)) WITHOUT ROWID;
"""
_PATH = """SELECT coalesce((SELECT path FROM files WHERE url = ?1 AND input IS NOT NULL),
    (SELECT min(path) FROM files WHERE final_url = ?1 AND input IS NOT NULL))"""
_INPUT = "SELECT substr(input, 1, 64) FROM files WHERE path = ? AND path LIKE '%.svg'"
# Pages hold parts of the SVG files that they draw from.
_PLACES = """SELECT url, final_url, path, iif(path LIKE '%.svg', input, NULL) FROM files
    WHERE url IN (SELECT value FROM json_each(?)) AND input IS NOT NULL"""
_MAKE_LINKING_PAGES_DUE = """INSERT OR IGNORE INTO due SELECT url, 0 FROM files WHERE rowid IN (
    SELECT page FROM json_each(?) CROSS JOIN links ON target = value)"""


class OfflineView(BodyView):
    def __init__(self, scan: Scan, index: Connection, on_unreadable: OnUnreadable) -> None:
        super().__init__(scan)
        index.execute(_TABLES)
        self._index, self._on_unreadable = index, on_unreadable
        self._pool = Pool(preload=LATE_IMPORTS)
        self._without_tracking = Tracking(TRACKING_PARAMETERS).removed_from
        self._look_up = lru_cache(maxsize=1 << 16)(self._looked_up)
        self._parts = lru_cache(maxsize=256)(self._parts_of)
        self._links: list[tuple[int, int]] = []
        self._scripts: Scripts | None = index.meta("scripts")
        sources = stored_sources.remembered(scan.db)
        self._rendering = {s.id for s in sources if s.options.renders}

    def close(self) -> None:
        self._pool.close()

    def take(self, page: list[StoredUrl]) -> list[FileOffer]:
        self._in_hand = (to_json([stored.url for stored in page]),)
        self._places = set(self._index.execute(_PLACES, self._in_hand))
        self._without_scripts = self._rendered_among(page)
        return [
            _offer(_labelled(stored), stored.url not in self._without_scripts) for stored in page
        ]

    def _rendered_among(self, page: list[StoredUrl]) -> set[str]:
        """Or those that are to be treated so. A page whose scripts added nothing has no DOM."""
        urls = [stored.url for stored in page]
        if self._scripts is not None:
            return set(urls if self._scripts == "off" else ())
        holders = page_sources(self._scan.db, urls) if self._rendering else {}
        passed = {url for url, sources in holders.items() if sources & self._rendering}
        if self._rendering:  # `page_sources` leaves out assets, whose scripts a picture never needs
            passed |= {stored.url for stored in page if _is_svg(stored)}
        return passed | {stored.url for stored in page if stored.history.dom}

    def offers(self, due: list[StoredUrl]) -> list[FileOffer]:
        return [replace(each, waits=False, is_stale=True) for each in self.take(due) if each.waits]

    def contents(self, offers: list[FileOffer]) -> Iterator[FileContent]:
        is_due = any(offer.is_stale for offer in offers)  # then all are pages, and else none is
        return self._pages(offers) if is_due else self._pictures(offers)

    def _pictures(self, offers: list[FileOffer]) -> Iterator[FileContent]:
        for body in read_bodies(self._scan.db, [last_good(o.stored).sha256 or "" for o in offers]):
            yield relinking.svg_without_scripts(body) if isinstance(body, bytes) else body

    def _pages(self, offers: list[FileOffer]) -> Iterator[FileContent]:
        pages = [last_good(offer.stored) for offer in offers]
        bodies = read_bodies(self._scan.db, [page.sha256 or "" for page in pages])
        calls = (
            ((page, body), _call(page, body, page.url not in self._without_scripts))
            for page, body in zip(pages, bodies, strict=True)
        )
        for (page, body), found in self._pool.map(_template, calls):
            if isinstance(found, relinking.Template):
                yield self._filled(found, page.url)
                continue
            if isinstance(body, bytes):
                why = f"it is copied with its links as they are: {found}"
                self._on_unreadable(page.url, Unreadable(why))
            yield body

    def _filled(self, template: relinking.Template, page: str) -> bytes:
        ((number, own),) = self._index.execute(
            "SELECT rowid, path FROM files WHERE url = ?", (page,)
        )
        folder = own.rpartition("/")[0]
        self._links.append((_key(page), number))  # its links start from its own folder

        @cache
        def link_to(url: str) -> str | None:
            path, keys = self._look_up(url)
            self._links += [(key, number) for key in keys]
            return path and _relative(path, folder)

        content = template.filled(link_to)
        for url, names in template.drawn.items():
            if sha256 := self._index.value(_INPUT, (self._look_up(url)[0],)):
                content += self._parts(sha256, url, frozenset(names))
        if len(self._links) >= _LINKS_AT_ONCE:
            self._save_links()
        return content

    def _parts_of(self, sha256: str, url: str, names: frozenset[str]) -> bytes:
        (body,) = read_bodies(self._scan.db, [sha256], MAX_BYTES)
        found: object = body.why if isinstance(body, Unreadable) else None
        if isinstance(body, bytes):
            found = self._pool.result(
                self._pool.start(sprites.parts, body, url, names, size=len(body))
            )
            if isinstance(found, str):
                return found.encode("ascii", "xmlcharrefreplace")
        self._on_unreadable(url, Unreadable(f"the copy's pages don't show its parts: {found}"))
        return b""

    def _save_links(self) -> None:
        self._index.write_rows("INSERT OR IGNORE INTO links {rows}", sorted(self._links))
        self._links = []

    def _looked_up(self, url: str) -> tuple[str | None, list[int]]:
        """The file for a link, and the keys of the URLs that decide it."""
        spellings = list(dict.fromkeys((url, self._without_tracking(url))))
        paths = filter(None, (self._index.value(_PATH, (each,)) for each in spellings))
        return next(paths, None), list(map(_key, spellings))

    def before_commit(self) -> None:
        """The pages that link to a file which has come, moved or gone become due."""
        self._save_links()
        moved = self._places.symmetric_difference(self._index.execute(_PLACES, self._in_hand))
        if keys := [_key(url) for place in moved for url in place[:2] if url]:
            self._index.execute(_MAKE_LINKING_PAGES_DUE, (to_json(keys),))
            self._look_up.cache_clear()


def _call(page: Version, body: bytes | Unreadable, runs_scripts: bool) -> Call | Unreadable:
    return (
        Call((body, page.content_type, page.address, runs_scripts), len(body))
        if isinstance(body, bytes)
        else body
    )


def _template(
    body: bytes, content_type: str | None, url: str, runs_scripts: bool
) -> relinking.Template | str:
    try:
        return relinking.template(body, content_type, url, runs_scripts)
    except ParseError as error:
        return str(error)


def _is_svg(stored: StoredUrl) -> bool:
    return stored.arrival is not None and media_type(stored.arrival.content_type) == "image/svg+xml"


def _labelled(stored: StoredUrl) -> StoredUrl:
    """A page or a style sheet needs its extension on a disk, also if its server gave it no type."""
    arrival = (stored := stored.as_rendered()).arrival
    language = arrival and links.language_of(arrival.content_type, last_good(stored).address)
    if arrival is None or not language or is_html(arrival.content_type):
        return stored
    _, mark, parameters = (arrival.content_type or "").partition(";")
    return replace(
        stored, arrival=replace(arrival, content_type=f"text/{language}{mark}{parameters}")
    )


def _offer(stored: StoredUrl, runs_scripts: bool) -> FileOffer:
    page = last_good(stored)
    is_small = stored.arrival is not None and stored.arrival.size <= MAX_BYTES
    if is_small and not runs_scripts and _is_svg(stored):
        return FileOffer(stored, f"{page.sha256}{_NO_SCRIPTS}")
    if not is_small or not links.can_have_links(page.content_type, page.address):
        return FileOffer(stored, page.sha256, is_body=True)
    return FileOffer(
        stored,
        fingerprint(_VERSION, page.sha256, page.content_type, page.address, runs_scripts),
        waits=True,
    )


def _key(url: str) -> int:
    return int.from_bytes(hashlib.sha256(url.encode()).digest()[:6])


@lru_cache(maxsize=16384)
def _relative(path: str, folder: str) -> str:
    return quote(relpath(f"/{path}", f"/{folder}"))
