"""A store at a glance."""

from collections import Counter
from typing import Any

from msgspec import Struct

from crawler.blame.host_state import Recovery
from crawler.model import text
from crawler.model.events import STATES
from crawler.model.settings import DAY, HOUR
from crawler.model.summary import Reason
from crawler.schedule.plan import Policy, Position, Queue
from crawler.store.db.database import Database, from_json
from crawler.store.db.lock import is_locked
from crawler.store.db.schema import HAS_RECOVERED, RECOVERED_AT
from crawler.store.query import doubt_notes, event_rows, last_run, links, stored_sources, totals
from crawler.store.query.totals import Totals

_LISTED = 10
_SOURCES_LISTED = 50
_RECOVERED = f"FROM hosts WHERE {HAS_RECOVERED} AND {RECOVERED_AT} > ? AND probe_at IS NULL"


class Status(Struct, kw_only=True):
    urls: int
    delisted: int
    events: int
    states: dict[str, int]
    reasons: list[Reason]
    due: int
    next_due: str | None
    worst_hosts: list[dict[str, Any]]
    paused_hosts: list[dict[str, Any]]
    recovered_hosts: list[dict[str, Any]]
    doubts: list[str]  # a line for each thing that is held or doubted
    shared_bodies: list[dict[str, Any]]
    stopped_links: list[links.Stop]
    unread_pages: links.UnreadPages
    sources: list[dict[str, Any]]
    runs: list[dict[str, Any]]
    bytes: int
    bytes_a_day: int | None
    more: dict[str, int]  # how many each list of hosts or sources leaves off, by its name
    out_error: str | None  # why the latest crawl could not write the `out` folder


def status(db: Database, policy: Policy, now: float) -> Status:
    counted = _totals_under(db, policy, now)
    next_probe = totals.next_probe(db)
    upcoming = [totals.time_of(first, next_probe) for first in counted.next_due.values()]
    states = dict.fromkeys(STATES, 0)
    for (state, _), count in counted.known.items():
        states[state] += count
    size = last_run.size(db)
    more = {
        "worst_hosts": db.value("SELECT count(*) FROM hosts WHERE bad > 0") - _LISTED,
        "paused_hosts": totals.down_count(db) - _LISTED,
        "recovered_hosts": db.value(f"SELECT count(*) {_RECOVERED}", (now - DAY,)) - _LISTED,
        "sources": db.value("SELECT count(*) FROM sources") - _SOURCES_LISTED,
    }
    return Status(
        urls=counted.known.total(),
        delisted=counted.delisted,
        events=db.last_id("events"),
        states=states,
        reasons=totals.reasons(counted.known, counted.next_due, next_probe),
        due=counted.due.total(),
        next_due=text.optional_timestamp(min(filter(None, upcoming), default=None)),
        worst_hosts=worst_hosts(db),
        paused_hosts=paused_hosts(db),
        recovered_hosts=_recovered_hosts(db, now),
        doubts=list(doubt_notes.described(db, now)),
        shared_bodies=totals.shared_bodies(db, _LISTED),
        stopped_links=links.stopped(db, None, _LISTED),
        unread_pages=links.unread_pages(db, _LISTED),
        sources=_sources(db),
        runs=_runs(db),
        bytes=size,
        bytes_a_day=_growth(db, size, now),
        more={name: max(count, 0) for name, count in more.items()},
        out_error=db.meta(last_run.OUT_ERROR),
    )


def _totals_under(db: Database, policy: Policy, now: float) -> Totals:
    cutoff = Position.at(now)
    counted, condition = totals.totals(db, cutoff), last_run.outdated(db, policy)
    affected = [group for group in counted.known if condition == "true" or group[0] == "disallowed"]
    if condition is None or not affected:
        return counted
    # The settings have changed since the last pass, so these due times must be worked out.
    counted.due = Counter({g: n for g, n in counted.due.items() if g not in affected})
    counted.next_due = {g: due for g, due in counted.next_due.items() if g not in affected}
    for page in event_rows.known_pages(db, condition, {}):
        for known in page:
            history, position = known.entry.history, known.entry.due(policy).position
            if position.queue == Queue.PARKED and (known.probe_at or 0) <= now:
                position = cutoff
            counted.add((history.state, history.reason), position, cutoff)
    return counted


def worst_hosts(db: Database) -> list[dict[str, Any]]:
    rows = db.execute(
        f"SELECT origin, bad, good FROM hosts WHERE bad > 0 ORDER BY bad DESC LIMIT {_LISTED}"
    )
    return [{"host": origin, "bad": bad, "good": good} for origin, bad, good in rows]


def paused_hosts(db: Database) -> list[dict[str, Any]]:
    return [
        {
            "host": origin,
            "reason": outage.fault.reason,
            "status": outage.fault.status,
            "detail": outage.fault.detail,
            "since": text.timestamp(outage.began),
            "next_probe": text.timestamp(outage.probe_at),
        }
        for origin, outage in totals.down_hosts(db, _LISTED)
    ]


def _recovered_hosts(db: Database, now: float) -> list[dict[str, Any]]:
    """Those that came back within a day, and still work."""
    sql = f"""SELECT json_array(origin, record -> 'recovery') AS item {_RECOVERED}
        ORDER BY {RECOVERED_AT} DESC LIMIT {_LISTED}"""
    return [
        {
            "host": origin,
            "at": text.timestamp(r.at),
            "lasted_s": round(r.lasted, 1),
            "reason": r.reason,
        }
        for origin, r in db.decoded(tuple[str, Recovery], sql, (now - DAY,))
    ]


def _sources(db: Database) -> list[dict[str, Any]]:
    troubled_first = sorted(stored_sources.remembered(db), key=lambda source: not source.failures)
    return [
        {
            "kind": source.kind,
            "location": source.location,
            "state": "quarantined" if source.quarantined else "failing" if source.error else "ok",
            "failures": source.failures,
            "error": source.error,
        }
        for source in troubled_first[:_SOURCES_LISTED]
    ]


def _runs(db: Database) -> list[dict[str, Any]]:
    rows = db.execute(
        "SELECT id, command, started, ended, result, counts FROM runs ORDER BY id DESC LIMIT 5"
    )
    live = rows[0][0] if rows and is_locked(db.layout.lock) else None
    return [
        {
            "run": run,
            "command": command,
            "started": text.timestamp(started),
            "ended": text.optional_timestamp(ended),
            "result": result or ("running" if run == live else "unfinished"),
            "counts": from_json(counts or "{}", dict[str, int]),
        }
        for run, command, started, ended, result, counts in rows
    ]


def _growth(db: Database, size: int, now: float) -> int | None:
    """Over the last week, or as much of it as the store has lived through."""
    rows = db.execute(
        "SELECT hour * 3600, bytes FROM sizes WHERE hour >= ? ORDER BY hour LIMIT 1",
        ((now - 7 * DAY) // HOUR,),
    )
    if not rows or now - rows[0][0] < 2 * HOUR:
        return None
    return int((size - rows[0][1]) / (now - rows[0][0]) * DAY)
