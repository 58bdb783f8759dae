"""What one commit of a running crawl writes."""

from typing import NamedTuple

from msgspec import Struct

from crawler.model.events import NETWORK_REASONS, Discounted, Fetched, Outcome
from crawler.model.visit import Harvest
from crawler.store.bodies import catalog
from crawler.store.db.database import to_json
from crawler.store.links.discovery import Discovery
from crawler.store.write import corrections, queue, screening
from crawler.store.write.ledger import Entries, Entry, Ledger, load

# An outage is noticed within a few seconds, or one timeout, so its failures are among these.
_RECENT_EVENTS = 50_000


class Batch(Struct):
    harvest: Harvest
    settled: list[tuple[int, Outcome]]  # outcomes that the frontier has judged
    hosts: list[queue.StoredHost]
    watch: screening.Watch
    outage_since: float | None


class Recorded(NamedTuple):
    observations: list[tuple[str, Outcome]]  # each with its URL
    listed_files: list[tuple[str, Outcome]]  # the bodies that a list's URLs gave
    sightings: dict[str, screening.Sightings]


def record(ledger: Ledger, discovery: Discovery, batch: Batch, now: float) -> Recorded:
    db, harvest = ledger.db, batch.harvest
    queue.save_hosts(db, batch.hosts)
    every = harvest.outcomes + batch.settled
    first_urls = {outcome.sha256: url_id for url_id, outcome in reversed(every) if url_id > 0}
    new = catalog.add_new(db, harvest.bodies, first_urls)
    firsts = {first_urls.get(location.sha256) for location in new}
    standing = corrections.Standing(db, {o.sha256 for url_id, o in every if url_id not in firsts})
    known = load(db, (url_id for url_id, _ in every))

    def with_entries(outcomes: list[tuple[int, Outcome]]) -> list[tuple[Entry, Outcome]]:
        return [(known[n], standing.read(known[n].url, o)) for n, o in outcomes if n > 0]

    passed, sightings = screening.screen(db, with_entries(harvest.outcomes), harvest, batch.watch)
    passed = passed + with_entries(batch.settled)
    entries = Entries(ledger, {entry.id: entry for entry, _ in passed})
    recorded = [
        (entry.url, event) for entry, outcome in passed for event in entries.observe(entry, outcome)
    ]
    repeats: list[tuple[int, Outcome]] = [
        (entry.id, outcome)
        for entry, outcome in passed
        if isinstance(outcome, Fetched) and outcome.sha256 and entry.id not in firsts
    ]
    entries.save()
    corrections.review(ledger, repeats, now)
    for task_id, outcome in every:
        if task_id < 0:
            corrections.answer(ledger, task_id, outcome, now)
    if batch.outage_since is not None:
        _discount(ledger, batch.outage_since, now)
    discovery.catch_up(now, harvest.found)
    files = [(e.url, o) for e, o in passed if e.listing.role is None and o.kind == "fetched"]
    return Recorded(recorded, files, sightings)


def _discount(ledger: Ledger, since: float, now: float) -> None:
    blamed = ledger.db.decoded(
        int,
        f"""SELECT events.url AS item FROM events JOIN urls ON urls.id = events.url
        WHERE seq > (SELECT max(seq) FROM events) - {_RECENT_EVENTS} AND run = ? AND data ->> 'at' >= ?
        AND data ->> 'reason' IN (SELECT value FROM json_each(?))
        AND state IN ('failed', 'quarantined') GROUP BY events.url""",
        (ledger.run, since, to_json(NETWORK_REASONS)),
    )
    ledger.append([(url_id, Discounted(at=now, since=since)) for url_id in blamed])
