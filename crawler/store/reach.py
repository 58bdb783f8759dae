"""Keeping each source's reach true as a whole: after its scope changes, and after links vanish."""

from crawler.core.plan import fingerprint
from crawler.core.scope import Role, role_of_seed, root_of
from crawler.store import sources
from crawler.store.database import Database
from crawler.store.discovery import Discovery
from crawler.store.ledger import PAGE, Ledger
from crawler.store.sources import StoredSource

_SEEDS = "SELECT DISTINCT url FROM listings WHERE source = :source"


def is_untidy(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM sources WHERE lost_links OR scope IS NULL LIMIT 1"))


def rescope(ledger: Ledger, discovery: Discovery, now: float) -> None:
    """Apply each new or changed scope to the documents that the store already holds."""
    for source in sources.remembered(ledger.db):
        seed_role = role_of_seed(source.options)
        scope = fingerprint(source.options, source.generation, source.complete) if seed_role else ""
        if scope != source.scope:
            if scope or source.scope:
                _rebuild(ledger, discovery, source, seed_role, now)
            ledger.db.execute("UPDATE sources SET scope = ? WHERE id = ?", (scope, source.id))


def _rebuild(
    ledger: Ledger, discovery: Discovery, source: StoredSource, role: Role | None, now: float
) -> None:
    db, values = ledger.db, {"source": source.id}
    discovery.forget_sources()
    db.execute(
        """INSERT INTO doubtful SELECT url FROM reach WHERE source = :source;
        DELETE FROM reach WHERE source = :source; DELETE FROM traps WHERE source = :source""",
        values,
    )
    seeds = _plant(db, source, role) if role else []
    for start in range(0, len(seeds), PAGE):
        ledger.reschedule(seeds[start : start + PAGE])
    discovery.expand(seeds, now)
    db.execute("UPDATE sources SET scope = '', lost_links = false WHERE id = :source", values)
    _review_doubtful(ledger, now)


def _plant(db: Database, source: StoredSource, role: Role) -> list[int]:
    """Give the URLs that a source itself names their reach. Returns those that were observed."""
    observed, after = [], 0
    item_role = Role.PAGE if source.options.follow else Role.ASSET
    while page := db.execute(
        f"""SELECT id, url, history IS NOT NULL FROM urls WHERE id IN (
            {_SEEDS} AND url > :after ORDER BY url LIMIT {PAGE})""",
        {"source": source.id, "after": after},
    ):
        rows = []
        for url_id, url, is_observed in page:
            is_item = role == Role.FEED and url != source.location
            root = root_of(source.location if is_item else url)
            rows.append((url_id, source.id, int(item_role if is_item else role), 0, root))
            observed += [url_id] if is_observed else []
        db.write_rows("INSERT INTO reach {rows}", rows)
        after = max(row[0] for row in page)
    return observed


def prune(ledger: Ledger, discovery: Discovery, now: float) -> None:
    """Let go of the URLs that no chain of links leads to any longer."""
    db = ledger.db
    for (source_id,) in db.execute("SELECT id FROM sources WHERE lost_links"):
        db.execute(
            f"""WITH RECURSIVE reached(url) AS (
                {_SEEDS} UNION SELECT target FROM reached JOIN links ON page = reached.url
                JOIN reach ON reach.url = target AND source = :source)
            INSERT INTO doubtful SELECT url FROM reach WHERE source = :source AND url NOT IN reached;
            DELETE FROM reach WHERE source = :source AND url IN doubtful;
            UPDATE sources SET lost_links = false WHERE id = :source""",
            {"source": source_id},
        )
        _review_doubtful(ledger, now)
        discovery.forget_sources()


def _review_doubtful(ledger: Ledger, now: float) -> None:
    db = ledger.db
    while ids := db.decoded(int, f"SELECT url AS item FROM doubtful ORDER BY url LIMIT {PAGE}"):
        sources.review_listed(ledger, ids, now)
        db.execute("DELETE FROM doubtful WHERE url <= ?", (ids[-1],))


def tidy(ledger: Ledger, discovery: Discovery, now: float) -> None:
    rescope(ledger, discovery, now)
    prune(ledger, discovery, now)
