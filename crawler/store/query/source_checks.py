"""The sources that a pass could not do its job for, each with the cause."""

from crawler.model.events import SUCCESSES
from crawler.model.links import Role
from crawler.store.db.database import Database
from crawler.store.query import links, records, stored_sources
from crawler.store.query.stored_sources import StoredSource

_STARTS_NAMED = 5
_OBEY_ROBOTS = "If the site is yours, set politeness.robots = false."
# The reasons for which a URL is not even asked for.
_CLOSED = {
    "robots": f"robots.txt forbids it. {_OBEY_ROBOTS}",
    "robots_unreachable": f"robots.txt can't be fetched. {_OBEY_ROBOTS}",
    "private_address": "its address is private. Add its range to network.allow_private.",
}
_IS_CLOSED = f"coalesce(reason IN {tuple(_CLOSED)}, false)"


def unread_indexes(db: Database) -> dict[str, str]:
    """Why each sitemap or feed that is a source could not be read, by its location."""
    troubles = {
        source.location: _index_trouble(db, source)
        for source in stored_sources.remembered(db)
        if source.kind in ("sitemap", "feed")
    }
    return {location: trouble for location, trouble in troubles.items() if trouble}


def _index_trouble(db: Database, source: StoredSource) -> str | None:
    own = db.value("SELECT id FROM urls WHERE url = ?", (source.location,))
    if own is None:
        return None  # it belongs to another part
    if trouble := _reading_trouble(db, own):
        return trouble
    if not source.location.endswith("/robots.txt"):
        return None
    # A site's root stands for the sitemaps that its robots.txt names.
    named = db.execute(
        "SELECT url FROM reach WHERE source = ? AND role = ? AND depth = 1",
        (source.id, Role.SITEMAP),
    )
    if not named and db.value("SELECT state != 'new' FROM urls WHERE id = ?", (own,)):
        return f"{source.location} names no sitemap. Name the sitemap itself."
    return next(filter(None, (_reading_trouble(db, url_id) for (url_id,) in named)), None)


def _reading_trouble(db: Database, url_id: int) -> str | None:
    entry = records.load(db, [url_id])[url_id]
    history = entry.history
    if history.state not in ("new", *SUCCESSES):
        advice = _CLOSED.get(history.reason or "", "Check the URL.")
        return f"{entry.url} is {history.state} ({history.reason}): {advice}"
    found = links.stored(db, [url_id]).get(url_id)
    return f"{entry.url} is {found.note}" if found and found.note else None


def unchecked(db: Database) -> list[str]:
    """Why a check of every URL's state would pass without having looked."""
    causes = (_cause(db, source) for source in stored_sources.remembered(db))
    return [cause for cause in causes if cause] + [
        f"what lies beyond the links of {url}: its {closed_by} says nofollow. If the site is yours, "
        "add --ignore-nofollow, or ignore_nofollow = true."
        for url, closed_by in links.closed_starts(db, _STARTS_NAMED)
    ]


def _cause(db: Database, source: StoredSource) -> str | None:
    values = {"source": source.id, "location": source.location}
    # A source that is a URL lists just that, which spares a look at all listings.
    own = "true" if source.kind == "list" else "urls.url = :location"
    listed = f"""FROM urls WHERE {own}
        AND EXISTS (SELECT 1 FROM listings WHERE url = urls.id AND source = :source)"""
    if not db.value(f"SELECT EXISTS (SELECT 1 {listed})", values):
        if db.meta("part") or source.error:
            return None
        return (
            f"{source.location}: no line of it is a URL that starts with http:// or https://. "
            "If it is a table, name the URL column with --column."
        )
    if not source.options.follow and source.kind in ("list", "url"):
        return _all_closed(db, listed, values)
    # Each start URL stands for a whole site.
    if closed := _all_closed(db, f"{listed} AND {_IS_CLOSED}", values):
        return closed
    is_page = f"role = {Role.PAGE if source.options.reads_pages else Role.ASSET:d}"
    pages = f"FROM reach CROSS JOIN urls ON id = reach.url WHERE source = :source AND {is_page}"
    return _all_closed(db, pages, values)


def _all_closed(db: Database, chosen: str, values: dict[str, object]) -> str | None:
    if db.value(f"SELECT EXISTS (SELECT 1 {chosen} AND NOT {_IS_CLOSED})", values):
        return None
    for url, reason in db.execute(f"SELECT urls.url, reason {chosen} LIMIT 1", values):
        return f"{values['location']}: {url} was not asked for, as {_CLOSED[reason]}"
    return None
