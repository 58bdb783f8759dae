"""What was added, changed and removed, for someone who keeps a copy or an index."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from crawler.model import text
from crawler.model.history import replay
from crawler.store.db import codec, hashes
from crawler.store.db.database import Database, to_json
from crawler.store.db.lock import is_locked
from crawler.store.query import totals
from crawler.store.query.records import chains
from crawler.store.query.scan import IS_FIRST_DOM, RECEIVED, RENDERED, Scan
from crawler.store.query.versions import at_event, facts_after

_SETTLES_WITHIN = 60.0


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
    fields: tuple[str, ...] | None = None  # those in which the two differ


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


def latest(db: Database, most: int, among: list[int] | None) -> list[tuple[int, str, str, str]]:
    """Each as its URL's id, the URL, what happened and when. The latest is first.

    With `among`, only those events count, and the removals since the first of them.
    """
    chosen = f"{RENDERED['new']} IS NOT {RENDERED['old']} AND NOT ({IS_FIRST_DOM})"
    if among is not None:
        chosen = f"""changes.seq >= {min(among, default=0):d}
            AND (change = 'removed' OR changes.seq IN (SELECT value FROM json_each(:among)))"""
    sql = f"""SELECT urls.id, urls.url, iif({IS_FIRST_DOM}, 'added', change), at FROM changes
        CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE {chosen} ORDER BY changes.seq DESC LIMIT :most"""
    rows = db.execute(sql, {"among": to_json(among), "most": most})
    return [(url_id, url, change, text.timestamp(at)) for url_id, url, change, at in rows]


def with_passes(scan: Scan) -> Iterator[list[tuple[Change, int, int]]]:
    """Each change of a body, a DOM or carried data, with its URL's id and the run that finished it."""
    sql = """SELECT json_array(url, coalesce((SELECT min(id) FROM runs
            WHERE id >= run AND result = 'finished'), -1)) AS item
        FROM json_each(?) CROSS JOIN events ON seq = value"""
    after = scan.after or 0
    for changed in pages(scan, rendered=True):
        page = sorted(changed + _carried(scan, after), key=lambda change: change.seq)
        after = scan.position
        found = scan.db.decoded(tuple[int, int], sql, (to_json([change.seq for change in page]),))
        yield [(change, *place) for change, place in zip(page, found, strict=True)]


def _carried(scan: Scan, after: int) -> list[Change]:
    """Up to the end of the scan's page in hand. Their bodies stay the same."""
    where, values = scan.selector.for_events()
    sql = f"""SELECT json_array(seq, urls.url, at) AS item FROM carried_before
        CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE carried_before.seq > :low AND carried_before.seq <= :high AND {where}"""
    rows = scan.db.decoded(
        tuple[int, str, float], sql, values | {"low": after, "high": scan.position}
    )
    stories, found = chains(scan.db, [seq for seq, *_ in rows]) if rows else {}, []
    for seq, url, at in rows:
        history = replay(stories[seq])
        if sha256 := history.current_dom or history.current:
            found.append(
                Change(
                    seq=seq,
                    url=url,
                    change="changed",
                    sha256=sha256,
                    previous_sha256=sha256,
                    content_type=facts_after(stories[seq], url, sha256).version.content_type,
                    at=text.timestamp(at),
                )
            )
    return found


def settled(scan: Scan, now: float) -> tuple[int, bool]:
    """The event up to which no pass is half done, and whether changes wait behind it.

    What a page has lost may be on one that is yet to be fetched. New pages need not wait. `run` has no
    passes, so there a change waits while its host has URLs that are due, for a minute at most.
    """
    db = scan.db
    with db.snapshot():
        last = db.last_id("events")
        run = db.execute("SELECT id, command, result FROM runs ORDER BY id DESC LIMIT 1")
    if not run or run[0][2] is not None or not is_locked(db.layout.lock):
        return last, False
    where, values = scan.selector.for_events()
    sql = f"""SELECT seq, :command != 'run' OR (at > :now - {_SETTLES_WITHIN} AND EXISTS (
            SELECT 1 FROM hosts WHERE id = urls.host AND {totals.HOST_IS_DUE}))
        FROM changes CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE changes.seq > :after AND changes.seq <= :last AND events.run = :run AND {where}
        AND {RENDERED["old"]} NOT NULL AND {RENDERED["old"]} IS NOT {RENDERED["new"]}
        ORDER BY changes.seq LIMIT 1"""
    values |= {"after": scan.after or 0, "last": last, "now": now}
    first = db.execute(sql, values | {"run": run[0][0], "command": run[0][1]})
    return (first[0][0] - 1, True) if first and first[0][1] else (last, False)


def _earlier_type(db: Database, row: _ChangeRow) -> str | None:
    return at_event(db, row.url, row.seq, row.sha256).content_type if row.sha256 else None
