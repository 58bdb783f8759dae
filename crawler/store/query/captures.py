"""Every answer that brought or confirmed a good body, in the order of the log."""

from collections.abc import Iterator

from msgspec import Struct

from crawler.model.events import Event, Fetched, Observation, Unchanged, with_verdict
from crawler.store.db import codec, histories
from crawler.store.db.database import Database
from crawler.store.query import observations
from crawler.store.query.scan import Scan

_COLUMNS = f"""seq, urls.id, urls.url, events.body, iif(urls.body = events.body, body_seq),
    json({histories.field("verdicts")})"""


class _CaptureRow(Struct, array_like=True, gc=False):
    seq: int
    url_id: int
    url: str
    body_id: int
    arrived: int | None  # the seq that brought this body, if it is still the URL's last good one
    verdicts: dict[str, str | None] | None


class Capture(Struct, gc=False):
    url: str
    sha256: str
    event: Observation
    original: Observation | None  # if the body is unchanged, the answer that brought it


def pages(scan: Scan) -> Iterator[list[Capture]]:
    """The selector picks URLs, so that an original is never left out where its repeat is in."""
    db, (where, values) = scan.db, scan.selector.for_urls()
    db.execute("CREATE TEMP TABLE IF NOT EXISTS originals(url, body, seq, PRIMARY KEY(url, body))")
    rest = f"""FROM events CROSS JOIN urls ON urls.id = events.url
        WHERE seq > :low AND seq <= :high AND events.body IS NOT NULL AND {where} ORDER BY seq"""
    for bounds in scan.spans(scan.after or 0, scan.last):
        good = [
            (row, event)
            for row, event in codec.read(db, _CaptureRow, _COLUMNS, rest, values | bounds)
            if isinstance(event, Observation) and _is_good(row, event)
        ]
        firsts = {row.seq: _original(db, row) for row, e in good if isinstance(e, Unchanged)}
        originals = observations.at(db, filter(None, firsts.values()))
        yield [
            Capture(row.url, event.sha256, event, originals.get(firsts.get(row.seq) or 0))
            for row, event in good
            if event.sha256
        ]


def _is_good(row: _CaptureRow, event: Event) -> bool:
    if row.verdicts and isinstance(event, Observation) and event.sha256 in row.verdicts:
        event = with_verdict(event, row.verdicts[event.sha256])
    return isinstance(event, Fetched | Unchanged)


def _original(db: Database, row: _CaptureRow) -> int | None:
    if row.arrived is not None and row.arrived < row.seq:
        return row.arrived
    # For an earlier version the URL's events are walked back, once.
    values = {"url": row.url_id, "body": row.body_id, "seq": row.seq}
    seq: int | None = db.value(
        "SELECT seq FROM originals WHERE url = :url AND body = :body", values
    ) or db.value(
        f"""INSERT INTO originals WITH RECURSIVE chain AS (
            SELECT * FROM events WHERE seq = :seq
            UNION ALL SELECT events.* FROM chain JOIN events ON events.seq = chain.previous
        ) SELECT :url, :body, seq FROM chain
        WHERE body = :body AND kind NOT IN {codec.CODES["unchanged"], codec.CODES["corrected"]}
        LIMIT 1 RETURNING seq""",
        values,
    )
    return seq
