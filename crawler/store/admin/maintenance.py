"""Checking a store against its events and its hashes, and forgetting what is damaged."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from crawler.errors import StoreError
from crawler.model.history import History, replay
from crawler.model.text import counted
from crawler.model.visit import Location
from crawler.schedule.plan import RefetchKind
from crawler.store.bodies import bulk, catalog, packs
from crawler.store.db import counting, hashes, histories, parallel
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.records import PAGE, chains, id_ranges
from crawler.store.write import queue

_MOST_LISTED = 100
_EVENTS_AT_ONCE = 10_000
_SHARE_BYTES = 8 << 20


class Findings(Struct):
    events: int = 0
    urls: int = 0
    bodies: int = 0
    problem_count: int = 0
    problems: list[str] = []
    damaged_bodies: list[str] = []

    def add(self, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_LISTED:
            self.problems.append(problem)

    def include(self, other: "Findings") -> None:
        self.events += other.events
        self.urls += other.urls
        self.bodies += other.bodies
        self.problem_count += other.problem_count
        self.problems = (self.problems + other.problems)[:_MOST_LISTED]
        self.damaged_bodies += other.damaged_bodies


def verify(db: Database) -> Findings:
    """Reads in short snapshots, so it can run beside a writer."""
    try:
        newest = db.last_id("events")
        spans = id_ranges(db)
    except StoreError:
        if (findings := _verify_file(db)).problems:
            return findings
        raise
    shares = parallel.children() if len(spans) >= parallel.FEWEST_PARTS else 1
    checks = [
        partial(_verify_file, db),
        *(partial(_verify_bodies, db, share, shares) for share in range(shares)),
        *(partial(_verify_urls, db, span, newest) for span in spans),
    ]
    results = parallel.each_part(db, lambda n: checks[n](), len(checks), has_small_results=True)
    if (findings := next(results)).problems:
        return findings
    for result in results:
        findings.include(result)
    reached = findings.events
    findings.events = db.value("SELECT count(*) FROM events WHERE seq <= ?", (newest,))
    if newest != findings.events:
        findings.add(f"the log lacks {counted(newest - findings.events, 'event')}")
    if reached != findings.events and not findings.problems:
        findings.add("some events are not in the index; run `crawler reindex`")
    _verify_totals(db, findings)
    return findings


def _verify_file(db: Database) -> Findings:
    findings = Findings()
    for (line,) in db.execute("PRAGMA integrity_check(20)"):
        if line != "ok":
            findings.add(f"database: {line}")
    return findings


def _verify_urls(db: Database, span: tuple[int, int], newest: int) -> Findings:
    with db.snapshot():
        rows = db.execute(
            f"""SELECT url, last_event, {histories.HISTORY}, state, body IS NULL
                OR (SELECT pack IS NOT NULL OR expired FROM bodies WHERE id = body)
            FROM urls WHERE id BETWEEN ? AND ?""",
            span,
        )
        findings = Findings(urls=len(rows))
        findings.events = _verify_rows(db, rows, newest, findings)
    return findings


def _verify_rows(db: Database, rows: list[tuple[Any, ...]], newest: int, findings: Findings) -> int:
    """Returns how many of their events are at most `newest`."""
    most = _EVENTS_AT_ONCE if len(rows) > 1 else -1
    try:
        stories = chains(db, [row[1] for row in rows if row[1]], most)
        stored = [from_json(row[2], History) for row in rows]
    except StoreError as error:
        if len(rows) == 1:
            findings.add(f"{rows[0][0]}: {error}")
            return 0
    else:
        if sum(map(len, stories.values())) != most:
            for (url, last_event, _, state, has_body), history in zip(rows, stored, strict=True):
                if history != replay(stories.get(last_event, [])) or history.state != state:
                    findings.add(
                        f"{url}: the index disagrees with the events; run `crawler reindex`"
                    )
                elif history.body and not has_body:
                    findings.add(f"{url}: its body {history.body.sha256} is not in the store")
                    findings.damaged_bodies.append(history.body.sha256)
            return sum(seq <= newest for story in stories.values() for seq, _, _ in story)
    # One of these is damaged, or they have too many events to hold at once.
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return sum(_verify_rows(db, half, newest, findings) for half in halves)


def _verify_totals(db: Database, findings: Findings) -> None:
    with db.snapshot():
        counted = {row[:5] for row in db.execute(counting.TRUE_TOTALS)}
        if counted != {row[:5] for row in db.execute("SELECT * FROM totals")}:
            findings.add("the totals disagree with the index; run `crawler reindex`")


def _location_pages(db: Database, share: int, shares: int) -> Iterator[list[Location]]:
    """In the order of the packs, so that they are read in long runs."""
    db.execute(
        f"""DROP TABLE IF EXISTS temp.placed; CREATE TEMP TABLE placed AS
        SELECT json_array(lower(hex(sha256)), coalesce(name, '?'), offset, bodies.length) AS item
        FROM bodies LEFT JOIN packs ON packs.id = pack
        WHERE abs(pack + offset / {_SHARE_BYTES}) % {shares} = {share} ORDER BY pack, offset"""
    )
    sql = f"SELECT item FROM placed WHERE rowid > :done AND rowid <= :done + {PAGE}"
    for done in range(0, db.value("SELECT count(*) FROM placed"), PAGE):
        yield db.decoded(Location, sql, {"done": done})


def _verify_bodies(db: Database, share: int, shares: int) -> Findings:
    findings = Findings()
    for page in _location_pages(db, share, shares):
        for location, pieces in zip(page, bulk.read_many(db, page), strict=True):
            findings.bodies += 1
            try:
                for _ in pieces:
                    pass
            except packs.DamagedBodyError as error:
                if catalog.locate(db, [location.sha256]):  # else gc has removed it meanwhile
                    findings.add(str(error))
                    findings.damaged_bodies.append(location.sha256)
    return findings


def forget_bodies(db: WritingDatabase, damaged: list[str]) -> int:
    """Drop damaged bodies, and make the URLs that they stood for due. Returns how many those are."""
    ids, values = hashes.ids_in(":hashes"), {"hashes": to_json(damaged)}
    affected = db.decoded(
        int,
        f"""SELECT pack AS item FROM bodies WHERE id IN {ids} AND pack IS NOT NULL
        UNION SELECT id FROM packs WHERE lost""",
        values,
    )
    # Their servers may no longer have them, and the store must count as sound all the same.
    catalog.expire(db, f"id IN {ids}", values)
    catalog.trim_packs(db, affected)
    has_dom = f"{histories.field('dom[2]')} IN (SELECT value FROM json_each(:hashes))"
    holders = f"(body IN {ids} OR {has_dom}) AND NOT delisted"
    return queue.enqueue(db, RefetchKind.FORCE, holders, values).total()
