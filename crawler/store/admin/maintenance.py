"""Checking a store against its events, and rebuilding the index from them."""

from collections.abc import Iterator

from msgspec import Struct

from crawler.errors import StoreError
from crawler.model.events import Event
from crawler.model.history import History, replay
from crawler.model.text import counted
from crawler.model.visit import Location
from crawler.schedule import plan
from crawler.schedule.plan import Want
from crawler.store.bodies import bulk, catalog, packs
from crawler.store.db import schema
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.links import reach
from crawler.store.write.ledger import PAGE, Ledger, chain, id_pages

_MOST_LISTED = 100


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


def verify(db: Database) -> Findings:
    """Reads in short snapshots, so it can run beside a writer."""
    findings = Findings()
    for (line,) in db.execute("PRAGMA integrity_check(20)"):
        if line != "ok":
            findings.add(f"database: {line}")
    if not findings.problems:
        _verify_urls(db, findings)
        _verify_totals(db, findings)
        _verify_bodies(db, findings)
    return findings


def _verify_urls(db: Database, findings: Findings) -> None:
    newest, findings.events = db.execute("SELECT coalesce(max(seq), 0), count(*) FROM events")[0]
    if newest != findings.events:
        findings.add(f"the log lacks {counted(newest - findings.events, 'event')}")
    reached = 0
    for ids in id_pages(db):
        with db.snapshot():
            rows = db.execute(
                """SELECT url, last_event, history, state, reason, delisted, lower(hex(sha256)),
                    sha256 IS NULL OR EXISTS (SELECT 1 FROM bodies WHERE sha256 = urls.sha256)
                    OR sha256 IN expired
                FROM urls WHERE id BETWEEN ? AND ?""",
                (ids[0], ids[-1]),
            )
            for url, last_event, stored, *columns, has_body in rows:
                findings.urls += 1
                try:
                    events = chain(db, last_event) if last_event else []
                    history = replay(events)
                    agrees = history == (from_json(stored, History) if stored else History())
                except StoreError as error:
                    findings.add(f"{url}: {error}")
                    continue
                reached += sum(seq <= newest for seq, _, _ in events)
                sha256 = history.body.sha256 if history.body else ""
                if not agrees or columns != [
                    history.state,
                    history.reason,
                    history.delisted,
                    sha256,
                ]:
                    findings.add(
                        f"{url}: the index disagrees with the events; run `crawler reindex`"
                    )
                elif not has_body:
                    findings.add(f"{url}: its body {sha256} is not in the store")
                    findings.damaged_bodies.append(sha256)
    if reached != findings.events and not findings.problems:
        findings.add("some events are not in the index; run `crawler reindex`")


_TRUE_TALLY = f"""SELECT state, coalesce(reason, ''), {schema.bucket_of("urls")}, count(*), min(due)
    FROM urls GROUP BY 1, 2, 3"""


def _verify_totals(db: Database, findings: Findings) -> None:
    with db.snapshot():
        counted = {row[:4] for row in db.execute(_TRUE_TALLY)}
        if counted != {row[:4] for row in db.execute("SELECT * FROM tally")}:
            findings.add("the totals disagree with the index; run `crawler reindex`")


def _location_pages(db: Database) -> Iterator[list[Location]]:
    """In the order of the packs, so that they are read from end to end."""
    db.execute(
        """DROP TABLE IF EXISTS temp.placed; CREATE TEMP TABLE placed AS
        SELECT json_array(lower(hex(sha256)), coalesce(name, '?'), offset, bodies.length) AS item
        FROM bodies LEFT JOIN packs ON id = pack ORDER BY pack, offset"""
    )
    sql = f"SELECT item FROM placed WHERE rowid > :done AND rowid <= :done + {PAGE}"
    for done in range(0, db.value("SELECT count(*) FROM placed"), PAGE):
        yield db.decoded(Location, sql, {"done": done})


def _verify_bodies(db: Database, findings: Findings) -> None:
    for page in _location_pages(db):
        for location, pieces in zip(page, bulk.read_many(db, page), strict=True):
            findings.bodies += 1
            try:
                for _ in pieces:
                    pass
            except packs.DamagedBodyError as error:
                if catalog.locate(db, [location.sha256]):  # else gc has removed it meanwhile
                    findings.add(str(error))
                    findings.damaged_bodies.append(location.sha256)


def forget_bodies(db: Database, hashes: list[str]) -> int:
    """Drop damaged bodies, and make the URLs that they stood for due. Returns how many those are."""
    chosen = "sha256 IN (SELECT unhex(value) FROM json_each(:hashes))"
    values = {"hashes": to_json(hashes)}
    damaged = db.execute(f"DELETE FROM bodies WHERE {chosen} RETURNING pack", values)
    # Their servers may no longer have them, and the store must count as sound all the same.
    db.execute("INSERT OR IGNORE INTO expired SELECT unhex(value) FROM json_each(:hashes)", values)
    trim_packs(db, [pack for (pack,) in {*damaged, *db.execute("SELECT id FROM packs WHERE lost")}])
    return db.changed(
        f"UPDATE urls SET want = {Want.FORCE:d}, due = {plan.AT_ONCE} WHERE {chosen} AND NOT delisted",
        values,
    )


def trim_packs(db: Database, ids: list[int]) -> None:
    """Let these packs end with their last body. What lay beyond it is then no longer missed."""
    if ids:
        db.execute(
            """UPDATE packs SET length = ends.at, lost = false FROM (
                SELECT pack, max(offset + length) AS at FROM bodies
                WHERE pack IN (SELECT value FROM json_each(:ids)) GROUP BY pack) AS ends
            WHERE id = pack;
            DELETE FROM packs
            WHERE id IN (SELECT value FROM json_each(:ids)) AND id NOT IN (SELECT pack FROM bodies)""",
            {"ids": to_json(ids)},
        )


def lost_packs(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM packs WHERE lost"))


def reindex(ledger: Ledger) -> int:
    """Replay every event, in the caller's one transaction. Returns their number."""
    db = ledger.db
    db.execute(
        f"""UPDATE urls SET due = iif(want = {Want.RETRY:d}, {plan.RETRY}, {plan.NEW}), state = 'new',
            reason = NULL, delisted = false, sha256 = NULL, last_event = NULL, history = NULL;
        DELETE FROM changes"""
    )
    after = count = 0
    while page := db.decoded(
        tuple[int, int, int, Event],
        f"""SELECT format('[%d,%d,%d,%s]', seq, url, run, data) AS item FROM events
        WHERE seq > ? ORDER BY seq LIMIT {PAGE}""",
        (after,),
    ):
        entries = ledger.entries({url_id for _, url_id, _, _ in page})
        for seq, url_id, run, event in page:
            if url_id not in entries.by_id:
                raise StoreError(f"the store is damaged: event {seq} names a URL that is not there")
            entries.apply(entries.by_id[url_id], seq, run, event)
        entries.save()
        after, count = page[-1][0], count + len(page)
    db.execute(
        f"""DELETE FROM tally; INSERT INTO tally {_TRUE_TALLY};
        UPDATE hosts SET good = 0, bad = 0, ready = NULL; DELETE FROM touched;
        INSERT INTO touched
        SELECT host, sum({schema.is_good("urls")}), sum({schema.is_bad("urls")}) FROM urls GROUP BY host"""
    )
    reach.review_all(db)
    return count
