"""What links say. The store keeps only where they lead, so this reads their pages again."""

from collections.abc import Mapping
from contextlib import closing

from crawler.content import links, readable
from crawler.content.documents import MAX_BYTES
from crawler.isolation.pool import Call, Pool
from crawler.model.tracking import Tracking
from crawler.store.db.database import Database
from crawler.store.query import stored_sources, versions
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views import calls
from crawler.views.calls import Unreadable
from crawler.views.page import parsed_page


def find(db: Database, wanted: Mapping[str, set[str]]) -> dict[tuple[str, str], str]:
    """By page and target, for those of each page's `wanted` targets whose text can be had."""
    stored = map(versions.last_good, Scan(db, Selector()).named(list(wanted)))
    pages = [page for page in stored if page.sha256]
    if not pages:
        return {}
    bodies = calls.read_bodies(db, [page.sha256 or "" for page in pages], MAX_BYTES)
    trackings = stored_sources.trackings(db)
    work = (
        body
        if isinstance(body, Unreadable)
        else Call((page, wanted[page.url], trackings, body), len(body))
        for page, body in zip(pages, bodies, strict=True)
    )
    with closing(Pool(preload=readable.LATE_IMPORTS)) as pool:
        results = calls.in_order(pool, _texts, work)
        return {
            (page.url, target): text
            for page, texts in zip(pages, results, strict=True)
            if not isinstance(texts, Unreadable)
            for target, text in texts.items()
        }


def _texts(
    page: Version, targets: set[str], trackings: list[Tracking], body: bytes
) -> dict[str, str]:
    """A stored URL may lack its link's tracking parameters."""
    found: dict[str, str] = {}
    for link in links.links_and_anchors(parsed_page(page, body)).links:
        if link.url and link.text:
            spellings = [link.url, *(each.removed_from(link.url) for each in trackings)]
            if target := next(filter(targets.__contains__, spellings), None):
                found.setdefault(target, link.text)
    return found
