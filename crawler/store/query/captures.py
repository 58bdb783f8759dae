"""Every answer that brought or confirmed a good body, in the order of the log."""

from collections.abc import Iterator

from msgspec import Struct

from crawler.model.events import Event, Fetched, Observation, Outcome, Unchanged, with_verdict
from crawler.model.history import History
from crawler.store.db.database import Database, to_json
from crawler.store.query.scan import Scan


class _Row(Struct, array_like=True, gc=False):
    seq: int
    url_id: int
    url: str
    history: History
    event: Event


class Capture(Struct, gc=False):
    url: str
    sha256: str
    event: Observation
    original: Observation | None  # if the body is unchanged, the answer that brought it


def pages(scan: Scan) -> Iterator[list[Capture]]:
    """The selector picks URLs, so that an original is never left out where its repeat is in."""
    db, (where, values) = scan.db, scan.selector.for_urls()
    db.execute(
        "CREATE TEMP TABLE IF NOT EXISTS originals(url, sha256, seq, PRIMARY KEY(url, sha256))"
    )
    sql = f"""SELECT format('[%d,%d,%s,%s,%s]', seq, urls.id, json_quote(urls.url), history, data) AS item
        FROM events CROSS JOIN urls ON urls.id = events.url
        WHERE seq > :low AND seq <= :high AND {where} ORDER BY seq"""
    for bounds in scan.spans(scan.after or 0, scan.last):
        rows = [row for row in db.decoded(_Row, sql, values | bounds) if _is_good(row)]
        firsts = {row.seq: _original(db, row) for row in rows if isinstance(row.event, Unchanged)}
        originals = _events(db, list(firsts.values()))
        yield [
            Capture(row.url, row.event.sha256, row.event, originals.get(firsts.get(row.seq)))
            for row in rows
            if isinstance(row.event, Observation) and row.event.sha256
        ]


def _is_good(row: _Row) -> bool:
    event, verdicts = row.event, row.history.verdicts
    if not isinstance(event, Observation) or event.sha256 is None:
        return False
    if verdicts and event.sha256 in verdicts:
        event = with_verdict(event, verdicts[event.sha256])
    return isinstance(event, Fetched | Unchanged)


def _original(db: Database, row: _Row) -> int | None:
    body, sha256 = row.history.body, getattr(row.event, "sha256", None)
    if body and body.sha256 == sha256 and body.seq < row.seq:
        return body.seq
    # For an earlier version the URL's events are walked back, once.
    values = {"url": row.url_id, "sha256": sha256, "seq": row.seq}
    seq: int | None = db.value(
        "SELECT seq FROM originals WHERE url = :url AND sha256 = :sha256", values
    ) or db.value(
        """INSERT INTO originals WITH RECURSIVE chain AS (
            SELECT * FROM events WHERE seq = :seq
            UNION ALL SELECT events.* FROM chain JOIN events ON events.seq = chain.previous
        ) SELECT :url, :sha256, seq FROM chain
        WHERE data ->> 'sha256' = :sha256 AND data ->> 'kind' NOT IN ('unchanged', 'corrected')
        LIMIT 1 RETURNING seq""",
        values,
    )
    return seq


def _events(db: Database, seqs: list[int | None]) -> dict[int | None, Outcome]:
    sql = """SELECT format('[%d,%s]', seq, data) AS item FROM events
        WHERE seq IN (SELECT value FROM json_each(?))"""
    return dict(db.decoded(tuple[int, Outcome], sql, (to_json(seqs),)))
