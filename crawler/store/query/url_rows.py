"""URLs as users see them. A store has millions, so a row is read straight from the index's columns."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from crawler.model.events import SUCCESSES
from crawler.model.history import History
from crawler.model.text import optional_timestamp
from crawler.schedule import plan
from crawler.schedule.plan import Policy
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, from_json
from crawler.store.query import last_run, requests
from crawler.store.query.links import MOST_REFERRERS
from crawler.store.query.records import load

# SQL for the row `urls`: of each source, the rows of its latest read that held the URL.
ROWS = """(SELECT '[' || group_concat(data) || ']' FROM listings AS row
    WHERE row.url = urls.id AND generation = (
        SELECT max(generation) FROM listings WHERE listings.url = urls.id AND source = row.source))"""
FOUND_ON = f"""(SELECT json_group_array(url) FROM (
    SELECT page.url FROM found_on CROSS JOIN urls AS page ON page.id = found_on.page
    WHERE target = urls.id AND NOT page.delisted LIMIT {MOST_REFERRERS}))"""
_USUAL = History()

# The first column is JSON: the history's rare fields, the list rows, the linking pages, and carried data.
_SELECT = f"""SELECT '[' || coalesce(urls.history, 'null') || ',' || coalesce({ROWS}, '[]') || ','
            || iif(EXISTS (SELECT 1 FROM referrers), {FOUND_ON}, '[]')
            || ',' || {requests.CARRIED} || ']',
        events.template, events.details, iif({{is_outdated}}, urls.id), urls.url, urls.state,
        urls.reason, urls.status, bodies.sha256, urls.final_url, urls.delisted, urls.seen,
        urls.queue, urls.due, hosts.probe_at, hosts.not_before, hosts.probed_at
    FROM urls CROSS JOIN hosts ON hosts.id = urls.host
    LEFT JOIN bodies ON bodies.id = urls.body LEFT JOIN events ON seq = urls.body_seq"""
_Nested = list[tuple[History | None, list[dict[str, Any]], list[str], list[requests.Carried]]]


class UrlRow(Struct, gc=False):
    url: str
    state: str
    reason: str | None
    status: int | None
    sha256: str | None  # of the last good body
    final_url: str | None
    last_seen: str | None
    last_good: str | None
    first_bad: str | None
    next_due: str | None
    failures: int
    dead: bool
    delisted: bool
    opt_outs: tuple[str, ...]
    data: dict[str, Any]  # the other columns of the first row that lists it
    rows: list[dict[str, Any]]  # those of every such row
    found_on: list[str]  # up to 20 of the pages that link to it
    size: int | None = None  # of the last good body
    content_type: str | None = None
    path: str | None = None  # of its file, within the `out` folder


class UrlRows:
    def __init__(self, db: Database, policy: Policy, now: float) -> None:
        self._db, self._policy, self._now = db, policy, now
        # The queue holds each URL's due time, unless the settings or an open round say otherwise.
        is_outdated = f"{last_run.outdated(db, policy) or 'false'} OR {histories.IS_IN_ROUND}"
        self._select = _SELECT.replace("{is_outdated}", is_outdated)

    def where(self, condition: str, values: Mapping[str, Any]) -> list[UrlRow]:
        """`condition` is on `urls`, and may go on with an order and a limit."""
        db, now, stamp, result = self._db, self._now, optional_timestamp, []
        found = db.execute(f"{self._select} WHERE {condition}", values)
        nested = from_json(f"[{','.join([row[0] for row in found])}]", _Nested)
        bodies = codec.sizes_and_types(db, [row[1:3] for row in found])
        entries = load(db, [row[3] for row in found if row[3]])
        for row, (rare, rows, found_on, carried), (size, kind) in zip(
            found, nested, bodies, strict=True
        ):
            outdated, url, state, reason, status, sha256, final_url, delisted, seen = row[3:12]
            queue, time, probe_at, not_before, probed_at = row[12:]
            rows = requests.laid_over(rows, carried) if carried else rows
            if outdated:
                due = entries[outdated].due(self._policy).moment(now, probe_at, not_before)
            else:
                due = plan.moment(queue, time, now, probe_at, not_before)
            last_seen, rare = stamp(seen), rare or _USUAL
            if first_bad := stamp(rare.first_bad) if rare.first_bad else None:
                rare.state = state
            result.append(
                UrlRow(
                    url,
                    state,
                    reason,
                    status,
                    sha256 and sha256.hex(),
                    final_url,
                    last_seen,
                    last_seen if state in SUCCESSES else stamp(rare.good_at),
                    first_bad,
                    stamp(due),
                    rare.failures,
                    bool(first_bad) and plan.is_dead(rare, queue, probed_at),
                    delisted == 1,
                    rare.opt_outs,
                    rows[0] if rows else {},
                    rows,
                    found_on,
                    size,
                    kind,
                )
            )
        return result
