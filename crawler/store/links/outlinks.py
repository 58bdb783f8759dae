"""All that each document links to, in scope or not, so that a new scope needs no new request.

Outlinks are derived from a URL's last good body. Each row names that body and the rules that it was
read under, and is read again when either differs. Only where no body is kept are they primary data.
"""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crawler.compat import zstd
from crawler.content import reading
from crawler.content.documents import MAX_BYTES
from crawler.errors import StoreError
from crawler.model.history import History
from crawler.model.visit import Found
from crawler.schedule.plan import Want
from crawler.schedule.scope import Role
from crawler.store.bodies import catalog
from crawler.store.db.database import Database, to_json
from crawler.store.query import documents
from crawler.store.write import ledger, queue
from crawler.store.write.ledger import Ledger

PAGES_AT_ONCE = 200
_BYTES_AT_ONCE = 128 << 10  # compressed
_decode = msgspec.msgpack.Decoder(Found).decode


def in_portions(db: Database, ids: list[int]) -> Iterator[list[int]]:
    """Runs of documents whose links fit in memory together: many pages, or one large sitemap."""
    for start in range(0, len(ids), PAGES_AT_ONCE):
        portion: list[int] = []
        room = _BYTES_AT_ONCE
        for url_id, size in db.decoded(
            tuple[int, int],
            """SELECT json_array(value, coalesce(length(found), 0)) AS item
            FROM json_each(?) LEFT JOIN outlinks ON page = value""",
            (to_json(ids[start : start + PAGES_AT_ONCE]),),
        ):
            if portion and size > room:
                yield portion
                portion, room = [], _BYTES_AT_ONCE
            portion.append(url_id)
            room -= size
        yield portion


def load(db: Database, ids: list[int]) -> dict[int, Found]:
    sql = "SELECT page, found FROM outlinks WHERE page IN (SELECT value FROM json_each(?))"
    return {page: _decode(zstd.decompress(blob)) for page, blob in db.execute(sql, (to_json(ids),))}


def _save(db: Database, found: dict[int, Found]) -> None:
    """What was not read whole adds to the links known before, and takes none away."""
    if partial := [page for page in found if found[page].note]:
        for page, before in load(db, partial).items():
            now = found[page]
            for name in ("pages", "assets", "sitemaps", "nofollow"):
                setattr(now, name, list(dict.fromkeys(getattr(before, name) + getattr(now, name))))
    compressor, rows = zstd.ZstdCompressor(1), []
    for page, links in found.items():
        packed = msgspec.msgpack.encode(replace(links, sha256=None, rules=None))
        blob = compressor.compress(packed, compressor.FLUSH_FRAME)
        sha256 = links.sha256 and bytes.fromhex(links.sha256)
        rows.append((page, blob, sha256, links.rules, links.hides_referer))
    db.write_rows("REPLACE INTO outlinks {rows}", rows)


class _Page(Struct, array_like=True, gc=False):
    id: int
    url: str
    role: int
    history: History
    content_type: str | None
    has_outlinks: int
    sha256: str  # what its outlinks were read from; empty if that body was not kept
    rules: str | None


_PAGES = f"""SELECT json_array(value, role, page IS NOT NULL, lower(hex(sha256)), rules) AS item
    FROM (SELECT value, (SELECT max(role) FROM reach WHERE url = value) AS role FROM json_each(?))
    LEFT JOIN outlinks ON page = value WHERE role > {Role.CHECK}"""


def _pages(db: Database, ids: list[int]) -> list[_Page]:
    rows = db.decoded(tuple[int, int, int, str, str | None], _PAGES, (to_json(ids),))
    entries = ledger.load(db, [row[0] for row in rows])
    # The content type is that of the event that brought the body; without a body, of the last answer.
    seqs = {
        e.id: e.history.body.seq if e.history.body and not e.history.bodiless else e.history.seq
        for e in entries.values()
    }
    types = documents.content_types(db, list(seqs.values()))
    return [
        _Page(
            n,
            entries[n].url,
            role,
            entries[n].history,
            types.get(seqs[n]),
            has_outlinks,
            sha256,
            rules,
        )
        for n, role, has_outlinks, sha256, rules in rows
    ]


class Reader:
    """Brings stored outlinks up to date with their pages' last good bodies."""

    def __init__(self, ledger: Ledger) -> None:
        self.news: list[tuple[str, str]] = []  # (URL, why it was not read whole), for the log
        self._ledger = ledger
        self._db = ledger.db
        self._asked_again: set[int] = set()

    def update(self, ids: list[int], at_hand: Mapping[int, Found]) -> dict[int, Found | None]:
        """Returns the pages whose outlinks changed, each with what was taken from `at_hand`.

        `at_hand` only saves reading: what does not fit a page's last good answer is ignored.
        """
        changed: dict[int, Found | None] = {}
        for start in range(0, len(ids), PAGES_AT_ONCE):
            for page in _pages(self._db, ids[start : start + PAGES_AT_ONCE]):
                found, history = at_hand.get(page.id), page.history
                if history.bodiless:
                    if found is not None and history.state == "fetched":
                        changed[page.id] = found
                    elif not page.has_outlinks:
                        self._ask_again(page)
                    continue
                context = self._context(page)
                if history.body is None or not context.is_readable:
                    if page.has_outlinks:
                        self._db.execute("DELETE FROM outlinks WHERE page = ?", (page.id,))
                        changed[page.id] = None
                elif (basis := (history.body.sha256, context.rules)) != (page.sha256, page.rules):
                    if found is not None and (found.sha256, found.rules) == basis:
                        changed[page.id] = found
                    elif self._read(page, context, history.body.sha256):
                        changed[page.id] = None
        _save(self._db, {page: found for page, found in changed.items() if found is not None})
        return changed

    def _context(self, page: _Page) -> reading.Context:
        body, agent = page.history.body, self._ledger.policy.agent
        final_url = body.final_url if body else None
        return reading.Context(
            page.role, page.url, final_url, page.content_type, page.history.opt_outs, agent
        )

    def _ask_again(self, page: _Page) -> None:
        """It was fetched before anyone wanted its links, and only a new request can show them."""
        is_good = page.history.state == "fetched"
        if is_good and page.id not in self._asked_again and self._context(page).is_readable:
            self._asked_again.add(page.id)
            queue.ask_for(self._db, [page.id], Want.FORCE)

    def _read(self, page: _Page, context: reading.Context, sha256: str) -> bool:
        """False if the body can't be had. The old links then stay until the page's next event."""
        location = catalog.locate(self._db, [sha256]).get(sha256)
        if location is None:
            return False
        content = bytearray()
        try:
            for piece in catalog.read(self._db, location):
                content += piece
                if len(content) > MAX_BYTES:
                    break
        except StoreError:
            return False  # `verify` is the place to hear of a damaged body
        found = reading.read(context, bytes(content), sha256)
        if found.note:
            self.news.append((page.url, found.note))
        _save(self._db, {page.id: found})
        return True
