"""The index as a queue: which hosts are due, and the next few URLs of each."""

import re

from msgspec import Struct

from crawler.blame.network import WITNESSES_KEPT
from crawler.model.history import History
from crawler.model.visit import Task
from crawler.schedule import plan
from crawler.schedule.decisions import StoredHost
from crawler.schedule.plan import Listing, Policy, Position, Queue
from crawler.store.bodies import catalog
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, to_json
from crawler.store.query import requests, totals
from crawler.store.query.records import HAS_LINKS, LISTING

# Where the last choice of hosts stopped. Going on from there gives every host its turn.
QueueKey = tuple[Position, int]
START: QueueKey = (Position(Queue.RETRY), 0)


class DueHost(Struct, array_like=True, gc=False):
    position: Position
    id: int
    origin: str


class HostToFill(Struct, array_like=True, gc=False):
    """The query reads these fields by their position."""

    origin: str
    with_parked: bool


class _DueUrl(Struct, array_like=True, gc=False):
    demand: int
    is_urgent: int
    id: int
    url: str
    login: str | None
    want: int
    has_body: int
    history: History | None
    listing: Listing
    distrusted_at: float | None
    referer: tuple[str, int, int] | None
    is_for_handler: int
    has_handler: int
    parent: int


def due_hosts(
    db: Database, cutoff: Position, horizon: float, after: QueueKey, most: int
) -> list[DueHost]:
    sql = """SELECT json_array(json_array(queue, due), id, origin) AS item FROM hosts
        WHERE due IS NOT NULL AND (queue, due) <= (?, ?) AND (queue, due, id) {} (?, ?, ?)
        AND not_before <= ? ORDER BY queue, due, id LIMIT ?"""
    values = (cutoff.queue, cutoff.time, after[0].queue, after[0].time, after[1], horizon)
    found = db.decoded(DueHost, sql.format(">"), (*values, most))
    if len(found) < most and after != START:
        found += db.decoded(DueHost, sql.format("<="), (*values, most - len(found)))
    return found


def next_due(db: Database, now: float) -> float | None:
    """The next moment after `now` at which some host has work."""
    moment: float | None = db.value(
        f"""SELECT min(at) FROM (
            SELECT min(due) AS at FROM hosts WHERE queue = {Queue.TIMED:d} AND due > :now
            UNION ALL SELECT min(not_before) FROM hosts
            WHERE {totals.HOST_IS_DUE} AND not_before > :now)""",
        {"now": now},
    )
    return moment


def stored_hosts(db: Database, origins: list[str]) -> list[StoredHost]:
    return db.decoded(
        StoredHost,
        """SELECT json_array(value, json(record), json(robots), coalesce(not_before, 0)) AS item
        FROM json_each(?) LEFT JOIN hosts ON origin = value""",
        (to_json(origins),),
    )


def witnesses(db: Database) -> dict[str, str]:
    """Some hosts that worked the last time they were asked, each with a URL of its own."""
    return dict(
        db.execute(
            f"""SELECT origin, iif(robots IS NULL, record ->> 'good_url', origin || '/robots.txt')
            FROM (SELECT * FROM hosts ORDER BY id LIMIT 1000)
            WHERE probe_at IS NULL AND record ->> 'good_url' IS NOT NULL LIMIT {WITNESSES_KEPT}"""
        )
    )


def _range(condition: str) -> str:
    return f"""SELECT id FROM (SELECT id FROM urls WHERE host = hosts.id AND {condition}
        AND due IS NOT NULL AND id NOT IN held AND NOT {requests.WAITS}
        ORDER BY queue, due LIMIT :each)"""


# A page that links to the URL, whether its markup hides it as a referer, and its last answer.
_REFERER = """coalesce((SELECT json_array(coalesce(page.final_url, page.url),
        (SELECT hides_referer FROM page_links WHERE page_links.page = page.id) IS true,
        coalesce(page.body_seq, page.last_event, 0))
    FROM found_on CROSS JOIN urls AS page ON page.id = found_on.page WHERE target = urls.id LIMIT 1),
    'null')"""
_HANDLING = "SELECT id FROM sources WHERE options ->> 'handler' NOT NULL"
_ONLY_HANDLING = f"{_HANDLING} AND NOT options ->> 'follow'"
_IS_FOR_HANDLER = f"""iif(EXISTS ({_ONLY_HANDLING}), NOT EXISTS (
    SELECT 1 FROM reach WHERE reach.url = urls.id AND source NOT IN ({_ONLY_HANDLING})), false)"""
_HAS_HANDLER = f"""iif(EXISTS ({_HANDLING}), EXISTS (
    SELECT 1 FROM reach WHERE reach.url = urls.id AND source IN ({_HANDLING})), false)"""
_HIDING_POLICY = re.compile(r"referrer-policy: .*(no-referrer(?!-)|same-origin)", re.IGNORECASE)

_DUE_URLS = f"""
WITH held AS MATERIALIZED (SELECT value FROM json_each(:held))
SELECT format('[%d,%d,%d,%s,%s,%d,%d,%s,%s,%s,%s,%d,%d,%d]', demand.key, urls.queue < {Queue.TIMED:d},
    urls.id, json_quote(url), json_quote(login), want,
    urls.body NOT NULL AND {catalog.is_held("urls.body")},
    iif(last_event IS NULL, 'null', {histories.HISTORY}), {LISTING},
    json_quote(iif(urls.body, (SELECT good_at FROM distrusted WHERE distrusted.url = urls.id))),
    iif({HAS_LINKS}, {_REFERER}, 'null'), {_IS_FOR_HANDLER}, {_HAS_HANDLER},
    {requests.PARENT}) AS item
FROM json_each(:demands) AS demand
CROSS JOIN hosts ON origin = demand.value ->> 0
CROSS JOIN urls ON urls.id IN (
    {_range(f"queue <= min(:queue, {Queue.AT_ONCE:d})")}
    UNION ALL {_range(f"queue = {Queue.TIMED:d} AND due <= :time")}
    UNION ALL {_range(f"queue = {Queue.PARKED:d} AND demand.value ->> 1")}
) ORDER BY demand.key, urls.queue, urls.due, urls.id"""


def due_tasks(
    db: Database,
    demands: list[HostToFill],
    held: list[int],
    each: int,
    cutoff: Position,
    policy: Policy,
) -> list[tuple[list[Task], bool]]:
    """For each demand, up to `each` tasks, and whether there may be more."""
    parameters = {
        "held": to_json(held),
        "demands": to_json(demands),
        "each": each,
        "queue": cutoff.queue,
        "time": cutoff.time,
    }
    groups: list[tuple[list[Task], list[Task]]] = [([], []) for _ in demands]
    rows = db.decoded(_DueUrl, _DUE_URLS, parameters)
    hiding = _with_hiding_policy(db, {row.referer[2] for row in rows if row.referer})
    for row in rows:
        listing = row.listing
        task = Task(
            row.id, row.url, row.url, login=row.login, checksum=listing.checksum, role=listing.role
        )
        task.is_for_handler = bool(row.is_for_handler)
        task.has_handler, task.parent = bool(row.has_handler), row.parent
        if row.referer is not None:
            task.referer, hides, seq = row.referer
            task.hides_referer = bool(hides) or seq in hiding
        if (history := row.history) is not None:
            task.body = history.body if row.has_body else None
            is_distrusted = row.distrusted_at is not None and (
                (history.good_at or 0) <= row.distrusted_at
            )
            task.conditional = not is_distrusted and plan.may_send_validators(
                history, listing, row.want
            )
            task.unproven = history.unproven
            if history.attempt:
                task.retrying = True
                task.not_before = plan.due(history, listing, row.want, policy).not_before
        groups[row.demand][row.is_urgent].append(task)
    return [_mix(urgent, revisits, each) for revisits, urgent in groups]


def _with_hiding_policy(db: Database, seqs: set[int]) -> set[int]:
    """Those of these answers whose headers forbid telling other origins of their page."""
    answers = codec.at(db, seqs).items() if seqs else ()
    return {seq for seq, e in answers if _HIDING_POLICY.search(getattr(e, "headers", None) or "")}


def _mix(urgent: list[Task], revisits: list[Task], each: int) -> tuple[list[Task], bool]:
    """URLs never tried go first, but leave a quarter of the places to the rest."""
    tasks = urgent[: each - min(len(revisits), each // 4)]
    return tasks + revisits[: each - len(tasks)], len(urgent) + len(revisits) >= each
