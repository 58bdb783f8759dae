"""What one commit of a running crawl writes."""

from crawler.core.events import NETWORK_REASONS, Discounted, Outcome
from crawler.core.visit import Harvest
from crawler.store import bodies, queue
from crawler.store.database import to_json
from crawler.store.ledger import Ledger

# An outage is noticed within a few seconds, or one timeout, so its failures are among these.
_RECENT_EVENTS = 50_000


def record(
    ledger: Ledger,
    harvest: Harvest,
    hosts: list[queue.StoredHost],
    outage_since: float | None,
    now: float,
) -> list[tuple[str, Outcome]]:
    """Returns the observations that were appended, each with its URL."""
    queue.save_hosts(ledger.db, hosts)
    first_urls = {outcome.sha256: url_id for url_id, outcome in reversed(harvest.outcomes)}
    bodies.add(ledger.db, harvest.bodies, first_urls)
    entries = ledger.entries(url_id for url_id, _ in harvest.outcomes)
    recorded = []
    for url_id, outcome in harvest.outcomes:
        entry = entries.by_id[url_id]
        for event in entries.observe(entry, outcome):
            recorded.append((entry.url, event))
    entries.save()
    if outage_since is not None:
        _discount(ledger, outage_since, now)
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
