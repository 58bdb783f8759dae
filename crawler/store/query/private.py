"""Which pages may have been fetched with credentials, in any run. In doubt, a page is private."""

from crawler.model import urls
from crawler.model.events import Observation, Rendered
from crawler.model.secrets import mask_secrets
from crawler.store.db.database import Database
from crawler.store.query.records import chain

# These begin keys of `meta` that end in an origin.
HAS_CREDENTIALS = "credentials "
WAS_PRIVATE = "private "  # it had others, or no longer has them. This is never forgotten
# The last URL id of a store from before these marks, which forgot credentials that were given up.
LAST_IN_DOUBT = f"{WAS_PRIVATE}up to"


def is_private(db: Database, url: str) -> bool:
    """Of a stored URL. It holds for all its versions, so also for the older side of a diff."""
    sql = "SELECT id, login, last_event FROM urls WHERE url = ?"
    ((url_id, login, last_event),) = db.execute(sql, (url,))
    if login is not None or url_id <= (db.meta(LAST_IN_DOUBT) or 0) or mask_secrets(url) != url:
        return True
    marks = f"SELECT 1 FROM meta WHERE key GLOB '{HAS_CREDENTIALS}*' OR key GLOB '{WAS_PRIVATE}*'"
    if not db.value(f"{marks} LIMIT 1"):
        return False
    visited = {url}
    for _, _, event in chain(db, last_event) if last_event else ():
        if isinstance(event, Rendered) and event.sha256:  # its scripts may have asked any host
            return True
        if isinstance(event, Observation) and event.final_url:
            visited.update([event.final_url], (hop.url for hop in event.redirects))
    return any(
        db.meta(f"{prefix}{scheme}://{urls.authority_of(origin)}") is not None
        for origin in set(map(urls.origin_of, visited))
        for prefix in (HAS_CREDENTIALS, WAS_PRIVATE)
        for scheme in ("http", "https")
    )


def private_origins(db: Database) -> list[str]:
    """Those with any credentials. When they change, so may `is_private` of a URL that has no new event."""
    sql = f"""SELECT substr(key, instr(key, ' ') + 1) FROM meta
        WHERE key GLOB '{HAS_CREDENTIALS}*' OR key GLOB '{WAS_PRIVATE}*'
        UNION SELECT origin FROM logins CROSS JOIN urls ON urls.id = logins.url
        CROSS JOIN hosts ON hosts.id = urls.host ORDER BY 1"""
    return [origin for (origin,) in db.execute(sql)]
