"""Counts that cost the same however many URLs there are, because the writer keeps totals."""

from collections import Counter
from typing import Any

from msgspec import Struct

from crawler.blame.host_state import Outage
from crawler.model import text
from crawler.model.events import SUCCESSES
from crawler.model.links import Work
from crawler.model.summary import Reason
from crawler.schedule.plan import Position, Queue
from crawler.store.db import codec, hashes, histories
from crawler.store.db.counting import PERIOD
from crawler.store.db.database import Database, to_json
from crawler.store.db.schema import LOOKS_EMPTY

StateAndReason = tuple[str, str | None]
# SQL for whether the row `hosts` has work by the time `:now`.
HOST_IS_DUE = f"hosts.due IS NOT NULL AND (hosts.queue, hosts.due) <= ({Queue.TIMED:d}, :now)"
_HOST_IS_DOWN = "probe_at IS NOT NULL AND (due IS NOT NULL OR good + bad = 0)"


class Totals(Struct):
    """Listed URLs by state and reason."""

    known: Counter[StateAndReason]
    due: Counter[StateAndReason]
    next_due: dict[StateAndReason, Position]  # the first of those not due yet
    delisted: int = 0

    def add(
        self, group: StateAndReason, position: Position, cutoff: Position, count: int = 1
    ) -> None:
        """Count URLs as due, or note when they will be."""
        if position <= cutoff:
            self.due[group] += count
        elif position.queue <= Queue.PARKED:
            self.next_due[group] = min(position, self.next_due.get(group, position))


def totals(db: Database, cutoff: Position) -> Totals:
    result, parked = Totals(Counter(), Counter(), {}), Counter[StateAndReason]()
    with db.snapshot():
        for state, reason, queue, period, count, earliest in db.execute("SELECT * FROM totals"):
            group, first = (state, reason or None), Position(queue, earliest)
            if queue == Queue.DELISTED:
                result.delisted += count
                continue
            result.known[group] += count
            if queue == Queue.PARKED and cutoff.queue == Queue.TIMED:
                parked[group] += count
                continue
            end = Position.at(period + PERIOD)
            if queue == Queue.TIMED and first <= cutoff < end:
                due = _timed(db, "count(*)", group, period, cutoff.time)
                if due < count:
                    later = f"min(urls.due) FILTER (WHERE urls.due > {cutoff.time!r})"
                    soonest = _timed(db, later, group, cutoff.time, end.time)
                    result.add(group, Position.at(soonest) if soonest else end, cutoff)
                count = due
            result.add(group, first, cutoff, count)
        freed = _no_longer_waiting(db, parked, cutoff.time) if parked else parked
    result.due += freed
    for group, count in (parked - freed).items():
        result.add(group, Position(Queue.PARKED), cutoff, count)
    return result


def _no_longer_waiting(
    db: Database, parked: Counter[StateAndReason], now: float
) -> Counter[StateAndReason]:
    """Those whose hosts work again, or are to be probed. They are walked only while others wait."""
    has_parked = f"host = hosts.id AND urls.queue = {Queue.PARKED:d} AND urls.due NOT NULL"
    sql = f"""SELECT 1 FROM hosts WHERE probe_at > :now AND EXISTS (SELECT 1 FROM urls WHERE {has_parked})
        LIMIT 1"""
    if not db.value(sql, {"now": now}):
        return parked
    sql = f"""SELECT state, reason, count(*) FROM hosts CROSS JOIN urls ON {has_parked}
        WHERE {HOST_IS_DUE} AND coalesce(probe_at, 0) <= :now GROUP BY 1, 2"""
    return Counter({(state, reason): n for state, reason, n in db.execute(sql, {"now": now})})


def _timed(db: Database, aggregate: str, group: StateAndReason, start: float, end: float) -> Any:
    """Over the URLs that fall due between these times."""
    return db.value(
        f"""SELECT {aggregate} FROM hosts CROSS JOIN urls ON host = hosts.id
        WHERE {HOST_IS_DUE} AND urls.queue = {Queue.TIMED:d} AND urls.due BETWEEN :start AND :now
        AND state = :state AND reason IS :reason""",
        {"now": end, "start": start, "state": group[0], "reason": group[1]},
    )


def time_of(position: Position | None, next_probe: float | None) -> float | None:
    """None in a queue without times."""
    if position is None:
        return None
    return next_probe if position.queue == Queue.PARKED else position.time or None


def reasons(
    counts: Counter[StateAndReason],
    next_due: dict[StateAndReason, Position],
    next_probe: float | None,
) -> list[Reason]:
    result = []
    for group, count in counts.most_common():
        first = next_due.get(group)
        until = text.optional_timestamp(time_of(first, next_probe))
        result.append(Reason(*group, count, until, first == Position(Queue.PARKED)))
    return result


def next_probe(db: Database) -> float | None:
    moment: float | None = db.value("SELECT min(probe_at) FROM hosts WHERE probe_at IS NOT NULL")
    return moment


def down_hosts(db: Database, most: int) -> list[tuple[str, Outage]]:
    """Paused hosts that have URLs waiting for them, those to be probed soonest first."""
    return db.decoded(
        tuple[str, Outage],
        f"""SELECT json_array(origin, record -> 'outage') AS item FROM hosts
        WHERE {_HOST_IS_DOWN} ORDER BY probe_at LIMIT ?""",
        (most,),
    )


def down_count(db: Database) -> int:
    return int(db.value(f"SELECT count(*) FROM hosts WHERE {_HOST_IS_DOWN}"))


def slow_hosts(db: Database, now: float, most: int) -> list[tuple[str, float]]:
    """Hosts whose due URLs wait for a Crawl-delay, and when that ends."""
    sql = f"SELECT origin, not_before FROM hosts WHERE {HOST_IS_DUE} AND not_before > :now LIMIT :most"
    return db.execute(sql, {"now": now, "most": most})


def due_by_host(db: Database, origins: list[str], cutoff: Position) -> dict[str, int]:
    """Unlike the totals, this costs a step for each of these hosts' due URLs."""
    own = "SELECT count(*) FROM urls WHERE host = hosts.id AND due IS NOT NULL"
    parked = f"({own} AND queue = {Queue.PARKED:d})" if cutoff.queue == Queue.TIMED else 0
    sql = f"""SELECT json_array(origin, ({own} AND (queue, due) <= (?, ?)) + {parked}) AS item
        FROM json_each(?) CROSS JOIN hosts ON origin = value"""
    return dict(db.decoded(tuple[str, int], sql, (cutoff.queue, cutoff.time, to_json(origins))))


def may_find_more(db: Database) -> bool:
    """Whether some URLs were never tried, in a store that follows links."""
    sql = f"""SELECT EXISTS (SELECT 1 FROM totals WHERE queue = {Queue.NEW:d})
        AND EXISTS (SELECT 1 FROM sources WHERE scope != '')"""
    return bool(db.value(sql))


def listed(db: Database) -> int:
    return int(db.value(f"SELECT total(urls) FROM totals WHERE queue != {Queue.DELISTED:d}"))


def removed(db: Database, after: int) -> int:
    """How many URLs have lost their bodies since that event, and not got one back."""
    sql = f"""SELECT count(DISTINCT urls.id) FROM changes CROSS JOIN events USING (seq)
        CROSS JOIN urls ON urls.id = events.url WHERE seq > ? AND changes.body IS NULL
        AND kind != {codec.CODES["doubted"]} AND (delisted OR state NOT IN {SUCCESSES})"""
    return int(db.value(sql, (after,)))


def to_render(db: Database, run: int) -> int:
    return int(
        db.value(
            f"SELECT count(*) FROM todo WHERE task = {Work.RENDER:d} AND is_due AND failed_in IS NOT ?",
            (run,),
        )
    )


def empty_pages(db: Database) -> int:
    """How many good pages look empty without their scripts, and have no DOM."""
    sql = f"""SELECT count(*) FROM urls WHERE {LOOKS_EMPTY} AND state IN {SUCCESSES} AND NOT delisted
        AND {histories.field("dom")} IS NULL"""
    return int(db.value(sql))


def shared_bodies(db: Database, most: int) -> list[dict[str, object]]:
    """Bodies that suspiciously many URLs have as their good one. An app's shell is not among them."""
    rows = db.execute(
        f"""SELECT {hashes.hex_of("shared.body")}, shared.urls,
            (SELECT url FROM urls WHERE body = shared.body LIMIT 1)
        FROM shared WHERE (SELECT coalesce({histories.field("looks_empty")}, {histories.field("dom")})
            FROM urls WHERE body = shared.body LIMIT 1) IS NULL
        ORDER BY shared.urls DESC LIMIT ?""",
        (most,),
    )
    return [{"sha256": sha256, "urls": count, "example": url} for sha256, count, url in rows]
