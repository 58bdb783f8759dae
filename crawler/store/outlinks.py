"""All that each document links to, in scope or not, so that a new scope needs no new request."""

from collections.abc import Iterator

import msgspec

from crawler.compat import zstd
from crawler.core.events import Observation
from crawler.core.history import Body
from crawler.core.scope import Role
from crawler.core.visit import Found
from crawler.errors import StoreError
from crawler.sources import reading
from crawler.sources.documents import MAX_BYTES
from crawler.store import bodies
from crawler.store.database import Database, to_json
from crawler.store.ledger import event_at

_PAGES_AT_ONCE = 200
_BYTES_AT_ONCE = 128 << 10  # compressed
_decode = msgspec.msgpack.Decoder(Found).decode


def in_portions(db: Database, ids: list[int]) -> Iterator[list[int]]:
    """Runs of documents whose links fit in memory together: many pages, or one large sitemap."""
    for start in range(0, len(ids), _PAGES_AT_ONCE):
        portion: list[int] = []
        room = _BYTES_AT_ONCE
        for url_id, size in db.decoded(
            tuple[int, int],
            """SELECT json_array(value, coalesce(length(found), 0)) AS item
            FROM json_each(?) LEFT JOIN outlinks ON page = value""",
            (to_json(ids[start : start + _PAGES_AT_ONCE]),),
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


def save(db: Database, found: dict[int, Found]) -> None:
    """What was not read whole adds to the links known before, and takes none away."""
    for page, before in load(db, [page for page in found if found[page].note]).items():
        now = found[page]
        for name in ("pages", "assets", "sitemaps"):
            setattr(now, name, list(dict.fromkeys(getattr(before, name) + getattr(now, name))))
    compressor = zstd.ZstdCompressor(1)
    db.write_rows(
        "REPLACE INTO outlinks {rows}",
        [
            (page, compressor.compress(msgspec.msgpack.encode(links), compressor.FLUSH_FRAME))
            for page, links in found.items()
        ],
    )


def forget(db: Database, ids: list[int]) -> None:
    db.execute(
        "DELETE FROM outlinks WHERE page IN (SELECT value FROM json_each(?))", (to_json(ids),)
    )


def from_stored_body(db: Database, url: str, body: Body, role: int) -> Found | None:
    """For a URL that was fetched before anyone wanted its links."""
    event = event_at(db, body.seq)
    if not isinstance(event, Observation) or (event.size or 0) > MAX_BYTES:
        return None
    if not reading.is_readable(role, event.content_type, event.final_url or url):
        return Found("index" if role >= Role.SITEMAP else "page") if role >= Role.PAGE else None
    location = bodies.locate(db, [body.sha256]).get(body.sha256)
    try:
        content = b"".join(bodies.read(db, location)) if location else None
    except StoreError:
        return None  # `verify` is the place to hear of a damaged body
    return None if content is None else reading.read(role, url, event, content)
