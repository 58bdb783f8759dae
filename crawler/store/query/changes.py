"""What was added, changed and removed, for someone who keeps a copy or an index."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from crawler.model import text
from crawler.store.db import codec, hashes
from crawler.store.db.database import Database
from crawler.store.query.scan import RECEIVED, RENDERED, Scan
from crawler.store.query.versions import at_event


class Change(Struct, kw_only=True, omit_defaults=True):
    seq: int
    url: str
    change: Literal["added", "changed", "removed"]
    sha256: str | None  # None once it is removed
    previous_sha256: str | None
    content_type: str | None
    at: str
    diff: str | None = None  # only if asked for, and if both versions are text that we hold
    # Of a document, in the view that was asked for:
    title: str | None = None
    content: str | None = None
    # Of a chunk:
    id: str | None = None
    headings: tuple[str, ...] | None = None
    anchor_url: str | None = None
    # Of an item:
    item: dict[str, Any] | None = None
    previous_item: dict[str, Any] | None = None


class _ChangeRow(Struct, array_like=True, gc=False):
    seq: int
    url: str
    change: Literal["added", "changed", "removed"]
    sha256: str | None
    before: str | None
    at: float
    kind: int
    template: int | None


def pages(scan: Scan, *, rendered: bool = False) -> Iterator[list[Change]]:
    where, values = scan.selector.for_events()
    new, old = (RENDERED if rendered else RECEIVED).values()
    sql = f"""SELECT json_array(seq, urls.url, change, {hashes.hex_of(new)},
            {hashes.hex_of(old)}, at, kind, template) AS item
        FROM changes CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE changes.seq > :low AND changes.seq <= :high AND {where} AND {new} IS NOT {old}
        ORDER BY changes.seq"""
    db, fetched = scan.db, codec.CODES["fetched"]
    for bounds in scan.spans(scan.after or 0, scan.last):
        rows = db.decoded(_ChangeRow, sql, values | bounds)
        templates = db.templates.load({row.template for row in rows if row.template})
        yield [
            Change(
                seq=row.seq,
                url=row.url,
                change=row.change,
                sha256=row.sha256,
                previous_sha256=row.before,
                content_type=templates[row.template][0]
                if row.template and row.kind == fetched
                else _earlier_type(db, row),
                at=text.timestamp(row.at),
            )
            for row in rows
        ]


def _earlier_type(db: Database, row: _ChangeRow) -> str | None:
    return at_event(db, row.url, row.seq, row.sha256).content_type if row.sha256 else None
