"""Counts that cost the same however many URLs there are, because the writer keeps a tally."""

from collections import Counter

from msgspec import Struct

from crawler.model import text
from crawler.model.summary import Reason
from crawler.schedule import plan
from crawler.schedule.host_state import Outage
from crawler.store.db import schema
from crawler.store.db.database import Database

Group = tuple[str, str | None]  # state and reason


class Totals(Struct):
    """Listed URLs by state and reason."""

    known: Counter[Group]
    due: Counter[Group]
    next_due: dict[Group, float]  # of those not due yet; PARKED if they all wait for a host
    delisted: int = 0


def totals(db: Database, cutoff: float) -> Totals:
    result = Totals(Counter(), Counter(), {})
    edge = cutoff // schema.BUCKET * schema.BUCKET
    with db.snapshot():
        for state, reason, bucket, count, earliest in db.execute("SELECT * FROM tally"):
            group = state, reason or None
            if bucket == schema.DELISTED:
                result.delisted += count
                continue
            result.known[group] += count
            if bucket == schema.UNSCHEDULED:
                continue
            if bucket <= cutoff and (bucket <= plan.AT_ONCE or bucket < edge):
                result.due[group] += count
            elif bucket != edge or earliest > cutoff:
                result.next_due[group] = min(result.next_due.get(group, earliest), earliest)
            else:
                _split_bucket(db, result, group, count, edge, cutoff)
    return result


def _split_bucket(
    db: Database, result: Totals, group: Group, count: int, edge: float, cutoff: float
) -> None:
    due = db.value(
        """SELECT count(*) FROM hosts CROSS JOIN urls ON host = hosts.id
        WHERE ready <= :cutoff AND due BETWEEN :edge AND :cutoff AND state = :state
        AND reason IS :reason""",
        {"cutoff": cutoff, "edge": edge, "state": group[0], "reason": group[1]},
    )
    result.due[group] += due
    if due < count:
        result.next_due[group] = edge + schema.BUCKET


def reasons(
    counts: Counter[Group], next_due: dict[Group, float], next_probe: float | None
) -> list[Reason]:
    result = []
    for group, count in counts.most_common():
        parked = next_due.get(group) == plan.PARKED
        until = text.optional_timestamp(next_probe if parked else next_due.get(group))
        result.append(Reason(*group, count, until, parked))
    return result


def next_probe(db: Database) -> float | None:
    moment: float | None = db.value("SELECT min(probe_at) FROM hosts WHERE probe_at IS NOT NULL")
    return moment


def down_hosts(db: Database, most: int) -> list[tuple[str, Outage]]:
    """Paused hosts that have URLs waiting for them, those to be probed soonest first."""
    return db.decoded(
        tuple[str, Outage],
        """SELECT json_array(origin, record -> 'outage') AS item FROM hosts
        WHERE probe_at IS NOT NULL AND (ready IS NOT NULL OR good + bad = 0)
        ORDER BY probe_at LIMIT ?""",
        (most,),
    )


def slow_hosts(db: Database, now: float, most: int) -> list[tuple[str, float]]:
    """Hosts whose due URLs wait for a Crawl-delay, and when that ends."""
    sql = (
        "SELECT origin, not_before FROM hosts WHERE ready <= :now AND not_before > :now LIMIT :most"
    )
    return db.execute(sql, {"now": now, "most": most})
