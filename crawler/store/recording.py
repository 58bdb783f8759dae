"""What one commit of a running crawl writes."""

from crawler.core.events import NETWORK_REASONS, Discounted, Fetched, Outcome
from crawler.core.visit import Harvest
from crawler.store import bodies, guesses, queue
from crawler.store.database import to_json
from crawler.store.discovery import Discovery
from crawler.store.ledger import Ledger

# An outage is noticed within a few seconds, or one timeout, so its failures are among these.
_RECENT_EVENTS = 50_000


def record(
    ledger: Ledger,
    discovery: Discovery,
    harvest: Harvest,
    hosts: list[queue.StoredHost],
    outage_since: float | None,
    now: float,
) -> list[tuple[str, Outcome]]:
    """Returns the observations that were appended, each with its URL."""
    queue.save_hosts(ledger.db, hosts)
    outcomes = [(url_id, outcome) for url_id, outcome in harvest.outcomes if url_id > 0]
    first_urls = {outcome.sha256: url_id for url_id, outcome in reversed(outcomes)}
    new = bodies.add_new(ledger.db, harvest.bodies, first_urls)
    firsts = {first_urls.get(location.sha256) for location in new}
    repeats: list[tuple[int, Outcome]] = [
        (url_id, outcome)
        for url_id, outcome in outcomes
        if isinstance(outcome, Fetched) and outcome.sha256 and url_id not in firsts
    ]
    standing = guesses.Standing(ledger.db, {outcome.sha256 for _, outcome in repeats})
    entries = ledger.entries(url_id for url_id, _ in outcomes)
    recorded = []
    for url_id, outcome in outcomes:
        entry = entries.by_id[url_id]
        for event in entries.observe(entry, standing.read(entry.url, outcome)):
            recorded.append((entry.url, event))
    entries.save()
    guesses.review(ledger, repeats, now)
    for task_id, outcome in harvest.outcomes:
        if task_id < 0:
            guesses.answer(ledger, task_id, outcome, now)
    if outage_since is not None:
        _discount(ledger, outage_since, now)
    discovery.catch_up(now, harvest.found)
    return recorded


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
