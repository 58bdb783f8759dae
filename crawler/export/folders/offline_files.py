"""A folder to browse from disk. Its pages and style sheets link to its own files.

Each URL gets its file's name as it arrives. Pages are written afterwards, when more of their targets
are known, and again whenever one of those targets arrives, moves or goes.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from posixpath import relpath
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import astuple, replace

from crawler.content import links, relinking
from crawler.content.documents import MAX_BYTES, ParseError
from crawler.content.reading import LATE_IMPORTS
from crawler.errors import UsageError
from crawler.export.documents import count_unreadable
from crawler.export.files import FileWriter, Write
from crawler.export.folders.tree import File, Tree
from crawler.isolation.pool import Call, Pool
from crawler.model.classify import is_html
from crawler.model.settings import Source
from crawler.schedule.plan import fingerprint
from crawler.schedule.scope import Scope
from crawler.store.bodies.packs import DamagedBodyError
from crawler.store.db.database import to_json
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import last_good
from crawler.views.extractor import Unreadable

# Raise this when the same body would give another file, so that `export files` renews it.
_VERSION = 1
_COPIED = "it is copied with its links as they are"
_PAGES_AT_ONCE, _BYTES_AT_ONCE = 1000, 16 << 20

# A row of `links` is not removed when its page changes. At worst that page is looked at in vain.
_TABLES = """
CREATE TABLE IF NOT EXISTS copies(id INTEGER PRIMARY KEY, url UNIQUE, final_url, path, source, size,
    is_stale);
CREATE INDEX IF NOT EXISTS copies_final ON copies(final_url) WHERE final_url IS NOT NULL;
CREATE INDEX IF NOT EXISTS copies_stale ON copies(id) WHERE is_stale;
CREATE TABLE IF NOT EXISTS links(target INT, page INT, PRIMARY KEY(target, page)) WITHOUT ROWID;
"""
_PATH = """SELECT coalesce((SELECT path FROM copies WHERE url = ?1),
    (SELECT path FROM copies WHERE final_url = ?1 AND path IS NOT NULL))"""


class _Copy(Struct, array_like=True, gc=False):
    id: int | None
    url: str
    final_url: str | None = None
    path: str | None = None
    source: str | None = None  # for a page or a style sheet, a fingerprint of what it is made from
    size: int = 0
    is_stale: int = False


class OfflineWriter(FileWriter):
    def __init__(
        self, scan: Scan, tree: Tree, name: str | None, should_stop: Callable[[], bool]
    ) -> None:
        if name is not None:
            raise UsageError("an offline copy names its files by their URLs; leave out --name")
        super().__init__(scan, tree, None, should_stop)
        tree.index.execute(_TABLES)
        self._pool = Pool(preload=LATE_IMPORTS)
        self._without_tracking = Scope(Source()).without_tracking
        self._look_up = lru_cache(maxsize=1 << 16)(self._looked_up)
        self._made: dict[str, bytes] = {}

    def close(self) -> None:
        self._pool.close()

    def take(self, page: list[StoredUrl]) -> bool:
        urls = [stored.url for stored in page]
        with self._tree.batch():
            copies, files, ready = self._copies(urls), self._tree.files_of(urls), []
            for stored in map(_labelled, page):
                copy, file = copies[stored.url], files.get(stored.url, {}).get("")
                source = _source(stored)
                if source is None:
                    ready.append(stored)
                elif source == copy.source and not copy.is_stale and self._is_written(file):
                    assert file is not None
                    ready.append(_as_file(stored, file.sha256 or "", copy.size))
                else:
                    copy.is_stale = True
                    self._reserve(stored, file)
                copy.source, copy.is_stale = source, copy.is_stale and source is not None
            is_done = self._update(ready)
            self._note(page, copies)
        return is_done

    def _is_written(self, file: File | None) -> bool:
        return bool(file and file.sha256 and self._tree.stamp_unless_emptied(file))

    def finish(self) -> bool:
        sql = f"SELECT url FROM copies WHERE is_stale ORDER BY id LIMIT {_PAGES_AT_ONCE}"
        while urls := [url for (url,) in self._tree.index.execute(sql)]:
            if not self._write_pages(self._copies(urls)):
                return False
        return True

    def _write_pages(self, copies: dict[str, _Copy]) -> bool:
        known = map(_labelled, self._scan.named(list(copies), any_url=True))
        pages = [stored for stored in known if _source(stored)]
        made: list[StoredUrl] = []
        rows: list[tuple[int, int | None]] = []
        size, left = 0, dict(copies)
        for (stored, body), found in self._pool.map(_template, self._calls(pages)):
            copy = left.pop(stored.url)
            if isinstance(found, relinking.Template):
                body = self._filled(found, copy, rows)
            else:
                count_unreadable(self.result, stored.url, Unreadable(f"{_COPIED}: {found}"))
            self._made[stored.url], copy.size = body, len(body)
            made.append(_as_file(stored, hashlib.sha256(body).hexdigest(), len(body)))
            if (size := size + len(body)) >= _BYTES_AT_ONCE:
                if not self._commit(made, copies, rows):
                    return False
                made, rows, size = [], [], 0
        if not self._commit(made, copies, rows):
            return False
        # These have no body to be made from. They are tried again when they are next looked at.
        self._tree.index.execute(
            """UPDATE copies SET is_stale = false, source = NULL
            WHERE url IN (SELECT value FROM json_each(?))""",
            (to_json(list(left)),),
        )
        return True

    def _calls(self, pages: list[StoredUrl]) -> Iterator[tuple[tuple[StoredUrl, bytes], Call]]:
        versions = list(map(last_good, pages))
        bodies = self._scan.read([version.sha256 or "" for version in versions])
        for stored, version, pieces in zip(pages, versions, bodies, strict=True):
            if pieces is None:
                self.result.missing += 1
                continue
            try:
                body = b"".join(pieces)
            except DamagedBodyError:
                self.result.damaged += 1
            else:
                yield (stored, body), Call((body, version.content_type, version.address), len(body))

    def _filled(
        self, template: relinking.Template, copy: _Copy, rows: list[tuple[int, int | None]]
    ) -> bytes:
        folder = (copy.path or "").rpartition("/")[0]
        link_to = {}
        for url in {gap.url for gap in template.gaps}:
            path, keys = self._look_up(url)
            rows += [(key, copy.id) for key in keys]
            link_to[url] = path and _relative(path, folder)
        return template.filled(link_to.get)

    def _looked_up(self, url: str) -> tuple[str | None, list[int]]:
        """The file for a link, and the keys of the URLs that decide it."""
        spellings = list(dict.fromkeys((url, self._without_tracking(url))))
        paths = filter(None, (self._tree.index.value(_PATH, (each,)) for each in spellings))
        return next(paths, None), list(map(_key, spellings))

    def _commit(
        self, made: list[StoredUrl], copies: dict[str, _Copy], rows: list[tuple[int, int | None]]
    ) -> bool:
        with self._tree.batch():
            is_done = self._update(made)
            self._tree.index.write_rows("INSERT OR IGNORE INTO links {rows}", sorted(rows))
            for stored in made:
                copies[stored.url].is_stale = not is_done
            self._note(made, copies)
        self._made = {}
        return is_done

    def _contents(self, writes: list[Write]) -> Iterator[Iterator[bytes] | None]:
        if not self._made:
            return super()._contents(writes)
        return (iter([self._made[write.stored.url]]) for write in writes)

    def _copies(self, urls: list[str]) -> dict[str, _Copy]:
        sql = "SELECT * FROM copies WHERE url IN (SELECT value FROM json_each(?))"
        found = {row[1]: _Copy(*row) for row in self._tree.index.execute(sql, (to_json(urls),))}
        return {url: found.get(url) or _Copy(None, url) for url in urls}

    def _note(self, page: list[StoredUrl], copies: dict[str, _Copy]) -> None:
        """Save where these URLs' files are, and mark the pages that link to one whose place changed."""
        index, moved = self._tree.index, set[str | None]()
        files = self._tree.files_in_hand([stored.url for stored in page])
        for stored in page:
            copy, file = copies[stored.url], files.get(stored.url)
            path = file.path if file and (file.sha256 or copy.is_stale) else None
            final_url = last_good(stored).final_url
            if (path, final_url) != (copy.path, copy.final_url):
                moved |= {copy.url, copy.final_url, final_url}
                copy.is_stale = copy.source is not None  # its own links start from its folder
            copy.path, copy.final_url = path, final_url
        index.write_rows("REPLACE INTO copies {rows}", [astuple(copies[s.url]) for s in page])
        if moved:
            self._look_up.cache_clear()
            index.execute(
                """UPDATE copies SET is_stale = true WHERE source IS NOT NULL AND id IN (
                SELECT page FROM json_each(?) CROSS JOIN links ON target = value)""",
                (to_json([_key(url) for url in moved if url]),),
            )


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


def _source(stored: StoredUrl) -> str | None:
    """None for a body that is copied as it is."""
    version = last_good(stored)
    if stored.arrival is None or stored.arrival.size > MAX_BYTES:
        return None
    if not links.can_have_links(version.content_type, version.address):
        return None
    return fingerprint(_VERSION, version.sha256, version.content_type, version.address)


def _as_file(stored: StoredUrl, sha256: str, size: int) -> StoredUrl:
    assert stored.arrival is not None
    return replace(stored, arrival=replace(stored.arrival, sha256=sha256, size=size))


def _key(url: str) -> int:
    return int.from_bytes(hashlib.sha256(url.encode()).digest()[:6])


@lru_cache(maxsize=16384)
def _relative(path: str, folder: str) -> str:
    return quote(relpath(f"/{path}", f"/{folder}"))
