"""What was added, changed and removed, for someone who keeps a copy or an index."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from crawler.model import text
from crawler.store.db import codec, hashes
from crawler.store.db.database import Database
from crawler.store.query.scan import Scan
from crawler.store.write.recorder import chain


class Change(Struct, kw_only=True, omit_defaults=True):
    seq: int
    url: str
    change: Literal["added", "changed", "removed"]
    sha256: str | None  # None once it is removed
    previous_sha256: str | None
    content_type: str | None
    at: str
    diff: str | None = None  # only if asked for, and if both versions are text that we hold


class _Row(Struct, array_like=True, gc=False):
    seq: int
    url: str
    change: Literal["added", "changed", "removed"]
    sha256: str | None
    before: str | None
    event: codec.Packed


def pages(scan: Scan) -> Iterator[list[Change]]:
    where, values = scan.selector.for_events()
    sql = f"""SELECT format('[%d,%s,"%s",%s,%s,%s]', seq, json_quote(urls.url), change,
            json_quote({hashes.hex_of("changes.body")}), json_quote({hashes.hex_of("before")}),
            {codec.PACKED}) AS item
        FROM changes CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE changes.seq > :low AND changes.seq <= :high AND {where} ORDER BY changes.seq"""
    db, fetched = scan.db, codec.CODES["fetched"]
    for bounds in scan.spans(scan.after or 0, scan.last):
        rows = db.decoded(_Row, sql, values | bounds)
        types = codec.content_types(db, [row.event for row in rows])
        yield [
            Change(
                seq=row.seq,
                url=row.url,
                change=row.change,
                sha256=row.sha256,
                previous_sha256=row.before,
                content_type=content_type if row.event.kind == fetched else _earlier_type(db, row),
                at=text.timestamp(row.event.at),
            )
            for row, content_type in zip(rows, types, strict=True)
        ]


def _earlier_type(db: Database, row: _Row) -> str | None:
    """A body can come back by a 304, a relisting or a correction, and those don't describe it."""
    for _, _, event in reversed(chain(db, row.seq) if row.sha256 else []):
        kind: str | None = getattr(event, "content_type", None)
        if kind and getattr(event, "sha256", None) == row.sha256:
            return kind
    return None
