"""Changes to the queue that no event makes: hosts' states, and requests to fetch URLs again."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from crawler.blame.spells.groups import MANY
from crawler.model.events import SPELL_BODY_REASONS, SPELL_STATUS_REASONS
from crawler.model.history import History
from crawler.model.settings import DAY, NEVER
from crawler.schedule import plan
from crawler.schedule.decisions import StoredHost
from crawler.schedule.plan import Position, Queue, RefetchKind
from crawler.store.db import counting, schema
from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.selector import Selector
from crawler.store.write.recorder import Recorder

_RESUMABLE_FOR = 7 * DAY


def save_hosts(db: WritingDatabase, hosts: Iterable[StoredHost]) -> None:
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
    if rows:
        sql = "SELECT hosts.id AS item FROM json_each(?) CROSS JOIN hosts ON origin = value"
        db.deltas.place_hosts(db.decoded(int, sql, (to_json([row[0] for row in rows]),)))


def update_hosts(
    db: WritingDatabase, assignments: str, where: str, values: Mapping[str, object]
) -> None:
    """Make a change that may move their probes."""
    changed = db.execute(f"UPDATE hosts SET {assignments} WHERE {where} RETURNING id", values)
    db.deltas.place_hosts(host for (host,) in changed)


class RefetchRequest(Struct, frozen=True):
    """A user's wish to have some URLs fetched although they are not due."""

    want: RefetchKind
    selector: Selector = Selector()
    with_quarantined: bool = False

    def condition(self, unseen_since: float) -> tuple[str, dict[str, object]]:
        where, values = self.selector.for_urls()
        if self.want == RefetchKind.RETRY:
            spared = "'fetched', 'unchanged'" + ("" if self.selector.state else ", 'new'")
        elif self.want == RefetchKind.REFRESH and not self.with_quarantined:
            spared = "'new', 'quarantined'"
        else:
            spared = "'new'"
        where += " AND coalesce(seen, 0) < :unseen_since"
        values["unseen_since"] = unseen_since
        return f"NOT delisted AND state NOT IN ({spared}) AND {where}", values


def resumes_from(db: Database, request: RefetchRequest, now: float) -> float:
    """When this same refresh began, if it was interrupted. It spares the URLs seen since."""
    began = db.meta("refresh_began") if db.meta("refresh") == to_json(request) else None
    return began if began is not None and 0 <= now - began < _RESUMABLE_FOR else NEVER


def begin_request(db: WritingDatabase, request: RefetchRequest, now: float) -> int:
    """Make the selected URLs due, and return their number."""
    began = resumes_from(db, request, now)
    if request.want != RefetchKind.RETRY and began == NEVER:
        db.set_meta("refresh", to_json(request))
        db.set_meta("refresh_began", now)
    where, values = request.condition(began)
    by_host = enqueue(db, request.want, where, values)
    # Someone who asks again wants today's robots.txt, and no waiting for the next probe.
    db.execute(
        f"""UPDATE hosts SET robots = {schema.EXPIRED_ROBOTS}, record = json_remove(record, '$.outage.run')
        WHERE id IN (SELECT value FROM json_each(?))""",
        (to_json(list(by_host)),),
    )
    return by_host.total()


def enqueue(
    db: WritingDatabase, want: RefetchKind, where: str, values: Mapping[str, object]
) -> Counter[int]:
    """Give some listed URLs a standing request. Returns how many those are, by host."""
    position, by_host, count = plan.requested(want), Counter[int](), db.deltas.count
    sql = f"""SELECT host, state, reason, queue, min(coalesce(due, 0)), count(*) FROM urls
        WHERE {where} GROUP BY 1, 2, 3, 4, CAST(due / {counting.PERIOD} AS INT)"""
    for page in db.pages(sql, values):
        for host, state, reason, queue, time, urls in page:
            count(host, state, reason, Position(queue, time), -urls)
            count(host, state, reason, position, urls)
            by_host[host] += urls
    db.execute(
        f"UPDATE urls SET (want, queue, due) = ({want:d}, {position.queue:d}, 0) WHERE {where}",
        values,
    )
    return by_host


_IN_SPELL = f"record ->> '$.outage.fault.reason' IN {SPELL_BODY_REASONS + SPELL_STATUS_REASONS}"


def accept_spells(db: WritingDatabase, url_ids: list[int], now: float) -> None:
    """Take what the hosts of these URLs now answer for real, and stop pausing them."""
    chosen = f"""{_IN_SPELL} AND id IN (
        SELECT host FROM urls WHERE id IN (SELECT value FROM json_each(:ids)))"""
    accepted = """probe_at = NULL, probed_at = NULL, record = json_remove(json_set(
        record, '$.accepted', json_array(record ->> '$.outage.fault.reason', :now)), '$.outage')"""
    update_hosts(db, accepted, chosen, {"ids": to_json(url_ids), "now": now})


def probe_spells(db: WritingDatabase, now: float) -> None:
    """Have each host that is in a bad spell probed now. Waiting would leave it unhealed for a pass."""
    probed_now = "probe_at = :now, record = json_set(record, '$.outage.probe_at', :now)"
    update_hosts(db, probed_now, f"probe_at > :now AND {_IN_SPELL}", {"now": now})


# An application that is down for a while gives 5xx for its pages, while its files are still served.
_IS_DOWN = (
    f"state = 'failed' AND reason = 'server_error' AND body NOT NULL AND queue = {Queue.TIMED:d}"
)


def is_down(history: History) -> bool:
    return history.reason == "server_error" and history.body is not None and not history.attempt


def probe_down(db: WritingDatabase) -> None:
    """Ask for one URL of each host on which many good ones have come to answer 5xx."""
    if db.value(f"SELECT total(urls) >= {MANY} FROM totals WHERE reason = 'server_error'"):
        sql = f"SELECT id, min(seen) FROM urls WHERE {_IS_DOWN} GROUP BY host HAVING count(*) >= {MANY}"
        ask_for(db, [url_id for url_id, _ in db.execute(sql)], RefetchKind.REFRESH)


def ask_for_down(recorder: Recorder, hosts: Iterable[int]) -> None:
    """One of those works again, so what else went wrong there before this run may have passed too."""
    for host in hosts:
        chosen = f"""host = :host AND due NOT NULL AND queue = {Queue.TIMED:d} AND run < :run
            AND (reason = 'server_error' OR reason = 'wrong_type' AND body NOT NULL) AND NOT want"""
        enqueue(recorder.db, RefetchKind.REFRESH, chosen, {"host": host, "run": recorder.run})


def end_request(db: WritingDatabase) -> None:
    db.execute("DELETE FROM meta WHERE key IN ('refresh', 'refresh_began')")


def ask_for(db: WritingDatabase, ids: list[int], want: RefetchKind) -> None:
    chosen = "id IN (SELECT value FROM json_each(:ids)) AND NOT delisted AND NOT want"
    enqueue(db, want, chosen, {"ids": to_json(ids)})


def note_dates(recorder: Recorder, dates: list[tuple[int, float]]) -> None:
    """A sitemap's or feed's date makes a URL due, if later than the last one given or our copy."""
    overtake(recorder, dates)
    recorder.db.write_rows(
        "UPDATE urls SET modified = column2 FROM ({rows}) WHERE id = column1 AND modified IS NOT column2",
        dates,
    )


def overtake(recorder: Recorder, changed_at: list[tuple[int, float]]) -> None:
    """Make due the URLs whose copies are older. What this pass has already seen is fresh enough."""
    if not changed_at:
        return
    is_pass = recorder.pass_started_at and not recorder.policy.daemon
    overtaken = recorder.db.decoded(
        int,
        """SELECT urls.id AS item FROM json_each(?) CROSS JOIN urls ON urls.id = value ->> 0
        WHERE state NOT IN ('new', 'quarantined') AND seen < ?
        AND value ->> 1 > coalesce(modified, seen)""",
        (to_json(changed_at), recorder.pass_started_at if is_pass else NEVER),
    )
    ask_for(recorder.db, overtaken, RefetchKind.REFRESH)
