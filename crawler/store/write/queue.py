"""The index as a queue: which hosts are due, and the next few URLs of each."""

from collections.abc import Iterable

from msgspec import Struct

from crawler.model.events import MISSING, STAND_INS
from crawler.model.history import History
from crawler.model.settings import DAY, NEVER
from crawler.model.visit import Task
from crawler.schedule import plan
from crawler.schedule.decisions import StoredHost
from crawler.schedule.network import WITNESSES_KEPT
from crawler.schedule.plan import Listing, Policy, Want
from crawler.store.bodies import catalog
from crawler.store.db.database import Database, to_json
from crawler.store.query.selector import Selector, history_field
from crawler.store.write.ledger import LISTING, Ledger

# Where the last choice of hosts stopped. Going on from there gives every host its turn.
Cursor = tuple[float, int]

_RESUMABLE_FOR = 7 * DAY


class DueHost(Struct, array_like=True, gc=False):
    ready: float
    id: int
    origin: str


class Demand(Struct, array_like=True, gc=False):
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
    referer: tuple[str | None, int]


def due_hosts(
    db: Database, cutoff: float, horizon: float, after: Cursor, most: int
) -> list[DueHost]:
    sql = """SELECT json_array(ready, id, origin) AS item FROM hosts
        WHERE ready <= ? AND (ready, id) {} (?, ?) AND not_before <= ? ORDER BY ready, id LIMIT ?"""
    found = db.decoded(DueHost, sql.format(">"), (cutoff, *after, horizon, most))
    if len(found) < most and after[1]:
        found += db.decoded(DueHost, sql.format("<="), (cutoff, *after, horizon, most - len(found)))
    return found


def next_due(db: Database, now: float) -> float | None:
    """The next moment after `now` at which some host has work."""
    moment: float | None = db.value(
        """SELECT min(at) FROM (
            SELECT min(ready) AS at FROM hosts WHERE ready > :now
            UNION ALL SELECT min(not_before) FROM hosts WHERE ready <= :now AND not_before > :now)""",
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
        AND id NOT IN held ORDER BY due LIMIT :each)"""


# A page that links to the URL, and whether its policy may forbid telling other origins of it.
_REFERER = """coalesce((SELECT json_array(coalesce(page.history ->> 7 ->> 4, page.url),
        (SELECT hides_referer FROM outlinks WHERE outlinks.page = page.id) IS true
        OR (SELECT data LIKE '%referrer-policy: %' AND (
                lower(data) GLOB '*referrer-policy: *no-referrer[^-]*'
                OR lower(data) GLOB '*referrer-policy: *same-origin*')
            FROM events WHERE seq = coalesce(page.history ->> 7 ->> 0, page.last_event)) IS true)
    FROM links CROSS JOIN urls AS page ON page.id = links.page WHERE target = urls.id LIMIT 1),
    '[null,0]')"""

_DUE_URLS = f"""
WITH held AS MATERIALIZED (SELECT value FROM json_each(:held))
SELECT format('[%d,%d,%d,%s,%s,%d,%d,%s,%s,%s,%s]', demand.key, due <= {plan.AT_ONCE}, urls.id,
    json_quote(url), json_quote(login), want, urls.sha256 NOT NULL AND {catalog.is_held("urls.sha256")},
    coalesce(history, 'null'), {LISTING},
    json_quote((SELECT good_at FROM distrusted WHERE distrusted.url = urls.id)),
    {_REFERER}) AS item
FROM json_each(:demands) AS demand
CROSS JOIN hosts ON origin = demand.value ->> 0
CROSS JOIN urls ON urls.id IN (
    {_range(f"due <= min(:cutoff, {plan.AT_ONCE})")}
    UNION ALL {_range(f"due > {plan.AT_ONCE} AND due <= :cutoff")}
    UNION ALL {_range(f"due = {plan.PARKED} AND demand.value ->> 1")}
) ORDER BY demand.key, due, urls.id"""


def due_tasks(
    db: Database, demands: list[Demand], held: list[int], each: int, cutoff: float, policy: Policy
) -> list[tuple[list[Task], bool]]:
    """For each demand, up to `each` tasks, and whether there may be more."""
    parameters = {
        "held": to_json(held),
        "demands": to_json(demands),
        "each": each,
        "cutoff": cutoff,
    }
    groups: list[tuple[list[Task], list[Task]]] = [([], []) for _ in demands]
    for row in db.decoded(_DueUrl, _DUE_URLS, parameters):
        task = Task(
            row.id,
            row.url,
            row.url,
            login=row.login,
            checksum=row.listing.checksum,
            role=row.listing.role,
            referer=row.referer[0],
            hides_referer=bool(row.referer[1]),
        )
        if (history := row.history) is not None:
            task.body = history.body if row.has_body else None
            # A 304 would say nothing about a checksum that the body was never held against.
            task.conditional = row.want != Want.FORCE and (
                task.checksum is None
                or (task.checksum == history.checksum and history.reason != "checksum_mismatch")
            )
            if row.distrusted_at is not None and (history.good_at or 0) < row.distrusted_at + 0.001:
                task.conditional = False
            task.unproven = history.unproven
            task.retrying = history.attempt > 0
            task.not_before = plan.backoff_ends(history, policy)
        groups[row.demand][row.is_urgent].append(task)
    return [_mix(urgent, revisits, each) for revisits, urgent in groups]


def _mix(urgent: list[Task], revisits: list[Task], each: int) -> tuple[list[Task], bool]:
    """URLs never tried go first, but leave a quarter of the places to the rest."""
    tasks = urgent[: each - min(len(revisits), each // 4)]
    return tasks + revisits[: each - len(tasks)], len(urgent) + len(revisits) >= each


def save_hosts(db: Database, hosts: Iterable[StoredHost]) -> None:
    rows = []
    for host in hosts:
        outage = host.record.outage if host.record else None
        times = (outage.probe_at, outage.probed_at) if outage else (None, None)
        robots = to_json(host.robots) if host.robots else None
        rows.append((host.origin, to_json(host.record), robots, host.not_before, *times))
    db.write_rows(
        """INSERT INTO hosts(origin, record, robots, not_before, probe_at, probed_at) {rows}
        ON CONFLICT DO UPDATE SET (record, robots, not_before, probe_at, probed_at) = (excluded.record,
            excluded.robots, excluded.not_before, excluded.probe_at, excluded.probed_at)""",
        rows,
    )
    db.write_rows(
        "INSERT OR IGNORE INTO touched(host) SELECT id FROM hosts WHERE origin IN ({rows})",
        [row[:1] for row in rows],
    )


class Request(Struct, frozen=True):
    """A user's wish to have some URLs fetched although they are not due."""

    want: Want
    selector: Selector = Selector()
    with_quarantined: bool = False

    def condition(self, unseen_since: float) -> tuple[str, dict[str, object]]:
        where, values = self.selector.for_urls()
        if self.want == Want.RETRY:
            spared = "'fetched', 'unchanged'" + ("" if self.selector.state else ", 'new'")
        elif self.want == Want.REFRESH and not self.with_quarantined:
            spared = "'new', 'quarantined'"
        else:
            spared = "'new'"
        where += f" AND coalesce({history_field('seen')}, 0) < :unseen_since"
        values["unseen_since"] = unseen_since
        return f"NOT delisted AND state NOT IN ({spared}) AND {where}", values


def resumes_from(db: Database, request: Request, now: float) -> float:
    """When this same refresh began, if it was interrupted. It spares the URLs seen since."""
    began = db.meta("refresh_began") if db.meta("refresh") == to_json(request) else None
    return began if began is not None and 0 <= now - began < _RESUMABLE_FOR else NEVER


def begin_request(db: Database, request: Request, now: float) -> int:
    """Make the selected URLs due, and return their number."""
    began = resumes_from(db, request, now)
    if request.want != Want.RETRY and began == NEVER:
        db.set_meta("refresh", to_json(request))
        db.set_meta("refresh_began", now)
    where, values = request.condition(began)
    due = plan.RETRY if request.want == Want.RETRY else plan.AT_ONCE
    count = db.changed(
        f"UPDATE urls SET want = {request.want:d}, due = {due} WHERE {where}", values
    )
    # Someone who asks again wants today's robots.txt, and no waiting for the next probe.
    db.execute(
        """UPDATE hosts SET robots = json_set(robots, '$[0]', 0), record = json_remove(record, '$.outage.run')
        WHERE id IN (SELECT host FROM touched)"""
    )
    return count


_IN_SPELL = f"record ->> '$.outage.fault.reason' IN {STAND_INS + MISSING}"


def accept_spells(db: Database, url_ids: list[int], now: float) -> None:
    """Take what the hosts of these URLs now answer for real, and stop pausing them."""
    chosen = f"""{_IN_SPELL} AND id IN (
        SELECT host FROM urls WHERE id IN (SELECT value FROM json_each(:ids)))"""
    db.execute(
        f"""INSERT OR IGNORE INTO touched(host) SELECT id FROM hosts WHERE {chosen};
        UPDATE hosts SET probe_at = NULL, probed_at = NULL, record = json_remove(json_set(
            record, '$.accepted', json_array(record ->> '$.outage.fault.reason', :now)), '$.outage')
        WHERE {chosen}""",
        {"ids": to_json(url_ids), "now": now},
    )


def probe_spells(db: Database, now: float) -> None:
    """Have each host that is in a bad spell probed now. Waiting would leave it unhealed for a pass."""
    in_spell = f"probe_at > :now AND {_IN_SPELL}"
    db.execute(
        f"""INSERT OR IGNORE INTO touched(host) SELECT id FROM hosts WHERE {in_spell};
        UPDATE hosts SET probe_at = :now, record = json_set(record, '$.outage.probe_at', :now)
        WHERE {in_spell}""",
        {"now": now},
    )


def end_request(db: Database) -> None:
    db.execute("DELETE FROM meta WHERE key IN ('refresh', 'refresh_began')")


def ask_for(db: Database, ids: list[int], want: Want) -> None:
    db.execute(
        f"""UPDATE urls SET want = {want:d}, due = {plan.AT_ONCE}
        WHERE id IN (SELECT value FROM json_each(?)) AND NOT delisted AND NOT want""",
        (to_json(ids),),
    )


def note_dates(ledger: Ledger, dates: list[tuple[int, float]]) -> None:
    """A sitemap's or feed's date makes a URL due, if later than the last one given or our copy."""
    if not dates:
        return
    db, seen = ledger.db, history_field("seen")
    # What this pass has already seen is fresh enough.
    seen_before = plan.PARKED if ledger.policy.daemon or not ledger.floor else ledger.floor
    overtaken = db.decoded(
        int,
        f"""SELECT urls.id AS item FROM json_each(?) CROSS JOIN urls ON urls.id = value ->> 0
        WHERE state NOT IN ('new', 'quarantined') AND {seen} < ?
        AND value ->> 1 > coalesce(modified, {seen})""",
        (to_json(dates), seen_before),
    )
    db.write_rows(
        "UPDATE urls SET modified = column2 FROM ({rows}) WHERE id = column1 AND modified IS NOT column2",
        dates,
    )
    ask_for(db, overtaken, Want.REFRESH)
