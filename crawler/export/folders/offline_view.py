"""A copy to browse from disk. Its pages and style sheets link to its own files.

Each URL gets its file's name as it arrives. Pages are written afterwards, when more of their targets
are known, and again whenever one of those targets arrives, moves or goes.
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from posixpath import relpath
from urllib.parse import quote

from msgspec.structs import replace

from crawler.content import links, relinking
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.reading import LATE_IMPORTS
from crawler.export.folders.body_view import BodyView, Content, Files, Offer
from crawler.isolation.pool import Call, Pool
from crawler.model.classify import is_html
from crawler.model.settings import Source
from crawler.schedule.plan import fingerprint
from crawler.schedule.scope import Scope
from crawler.store.db.connection import Connection
from crawler.store.db.database import to_json
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import last_good
from crawler.views.calls import OnUnreadable, Unreadable, read_bodies

# Raise this when the same body would give another file, so that `export files` renews it.
_VERSION = 1
_LINKS_AT_ONCE = 100_000

# A row of `links` is not removed when its page changes. At worst that page is looked at in vain.
_TABLES = """
CREATE TABLE IF NOT EXISTS copies(id INTEGER PRIMARY KEY, url UNIQUE, final_url, path);
CREATE INDEX IF NOT EXISTS copies_final ON copies(final_url) WHERE final_url IS NOT NULL;
CREATE TABLE IF NOT EXISTS links(target INT, page INT, PRIMARY KEY(target, page)) WITHOUT ROWID;
"""
_PATH = """SELECT coalesce((SELECT path FROM copies WHERE url = ?1),
    (SELECT min(path) FROM copies WHERE final_url = ?1))"""
_MAKE_LINKING_PAGES_DUE = """INSERT OR IGNORE INTO due SELECT url, 0 FROM copies WHERE id IN (
    SELECT page FROM json_each(?) CROSS JOIN links ON target = value)"""


class OfflineView(BodyView):
    def __init__(self, scan: Scan, index: Connection, on_unreadable: OnUnreadable) -> None:
        super().__init__(scan)
        index.execute(_TABLES)
        self._index, self._on_unreadable = index, on_unreadable
        self._pool = Pool(preload=LATE_IMPORTS)
        self._without_tracking = Scope(Source()).without_tracking
        self._look_up = lru_cache(maxsize=1 << 16)(self._looked_up)
        self._links: list[tuple[int, int]] = []

    def close(self) -> None:
        self._pool.close()

    def take(self, page: list[StoredUrl]) -> list[Offer]:
        return [_offer(_labelled(stored)) for stored in page]

    def offers(self, due: list[StoredUrl]) -> list[Offer]:
        return [replace(each, waits=False, is_stale=True) for each in self.take(due) if each.waits]

    def contents(self, offers: list[Offer]) -> Iterator[Content]:
        is_due = any(offer.is_stale for offer in offers)  # then all are pages, and else none is
        return self._pages(offers) if is_due else super().contents(offers)

    def _pages(self, offers: list[Offer]) -> Iterator[Content]:
        pages = [last_good(offer.stored) for offer in offers]
        bodies = read_bodies(self._scan.db, [page.sha256 or "" for page in pages])
        calls = (
            (
                (page.url, body),
                Call((body, page.content_type, page.address), len(body))
                if isinstance(body, bytes)
                else body,
            )
            for page, body in zip(pages, bodies, strict=True)
        )
        for (url, body), found in self._pool.map(_template, calls):
            if isinstance(found, relinking.Template):
                yield self._filled(found, url)
                continue
            if isinstance(body, bytes):
                self._on_unreadable(
                    url, Unreadable(f"it is copied with its links as they are: {found}")
                )
            yield body

    def _filled(self, template: relinking.Template, page: str) -> bytes:
        ((number, own),) = self._index.execute("SELECT id, path FROM copies WHERE url = ?", (page,))
        folder, link_to = (own or "").rpartition("/")[0], {}
        for url in {gap.url for gap in template.gaps}:
            path, keys = self._look_up(url)
            self._links += [(key, number) for key in keys]
            link_to[url] = path and _relative(path, folder)
        if len(self._links) >= _LINKS_AT_ONCE:
            self._save_links()
        return template.filled(link_to.get)

    def _save_links(self) -> None:
        self._index.write_rows("INSERT OR IGNORE INTO links {rows}", sorted(self._links))
        self._links = []

    def _looked_up(self, url: str) -> tuple[str | None, list[int]]:
        """The file for a link, and the keys of the URLs that decide it."""
        spellings = list(dict.fromkeys((url, self._without_tracking(url))))
        paths = filter(None, (self._index.value(_PATH, (each,)) for each in spellings))
        return next(paths, None), list(map(_key, spellings))

    def placed(self, offers: list[Offer], files: Files) -> None:
        """Save where these URLs' files are. The pages that link to one that has moved become due."""
        index, rows, moved = self._index, [], set[str | None]()
        self._save_links()
        sql = (
            "SELECT url, final_url, path FROM copies WHERE url IN (SELECT value FROM json_each(?))"
        )
        known = {row[0]: row for row in index.execute(sql, (to_json(list(files)),))}
        for offer in offers:
            url, file = offer.stored.url, files[offer.stored.url].get("")
            path = file.path if file and (file.output or offer.waits or offer.is_stale) else None
            row, old = (
                (url, last_good(offer.stored).final_url, path),
                known.get(url, (url, None, None)),
            )
            if row != old:
                rows.append(row)
                moved.update(row[:2], old[:2])
                if offer.is_stale:  # its own links start from its folder
                    index.execute("INSERT OR IGNORE INTO due VALUES (?, 0)", (url,))
        if rows:
            index.write_rows(
                """INSERT INTO copies(url, final_url, path) {rows}
                ON CONFLICT DO UPDATE SET final_url = excluded.final_url, path = excluded.path""",
                rows,
            )
            index.execute(_MAKE_LINKING_PAGES_DUE, (to_json([_key(url) for url in moved if url]),))
            self._look_up.cache_clear()


def _template(body: bytes, content_type: str | None, url: str) -> relinking.Template | str:
    try:
        return relinking.template(body, content_type, url)
    except ParseError as error:
        return str(error)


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


def _offer(stored: StoredUrl) -> Offer:
    page = last_good(stored)
    is_small = stored.arrival is not None and stored.arrival.size <= MAX_BYTES
    if not is_small or not links.can_have_links(page.content_type, page.address):
        return Offer(stored, page.sha256)
    return Offer(
        stored, fingerprint(_VERSION, page.sha256, page.content_type, page.address), waits=True
    )


def _key(url: str) -> int:
    return int.from_bytes(hashlib.sha256(url.encode()).digest()[:6])


@lru_cache(maxsize=16384)
def _relative(path: str, folder: str) -> str:
    return quote(relpath(f"/{path}", f"/{folder}"))
