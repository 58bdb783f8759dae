"""The links that a page keeps although its body no longer has them, or no longer offers them."""

from msgspec.structs import replace

from crawler.model.links import LinkGroups, Unswept
from crawler.model.losses import LONG_AGO
from crawler.store.db import link_codec
from crawler.store.db.database import Database, to_json
from crawler.store.query import observations
from crawler.store.query.links import StoredLinks
from crawler.store.write.todo import NAMED

_FEWEST_CHILDREN = 5


def with_lost_links(
    db: Database, row: StoredLinks, old: StoredLinks, now: float, *, may_keep: bool
) -> StoredLinks:
    """A new scope keeps nothing."""
    before, after = link_codec.unpack(old.links), link_codec.unpack(row.links)
    sql = f"SELECT id AS item FROM sources WHERE unswept < {Unswept.SCOPE:d}"
    for source in before.keys() & after.keys() & set(db.decoded(int, sql)):
        _keep(db, row.page, source, before[source], after[source])
        if not may_keep:
            after[source].kept = []
    lost_at = None
    if any(groups.kept for groups in after.values()):
        sha256 = row.sha256.hex() if row.sha256 else None
        is_accepted = observations.is_accepted(db, row.page, sha256, now)
        lost_at = LONG_AGO if is_accepted else old.lost_at or now
    return row._replace(links=link_codec.pack(after, {}), lost_at=lost_at)


def without_lost_links(row: StoredLinks) -> StoredLinks:
    left = {n: replace(some, kept=[]) for n, some in link_codec.unpack(row.links).items()}
    return row._replace(links=link_codec.pack(left, {}), lost_at=None)


def _keep(db: Database, page: int, source: int, before: LinkGroups, now: LinkGroups) -> None:
    """Change `now`, whose links are numbered, as are those `before`."""
    had = {n for n in (*before.pages, *before.yielded, *before.kept) if type(n) is int}
    # `nofollow` stops new links, and withdraws none.
    now.pages = now.pages + [link for link in now.nofollow if link in had]
    now.nofollow = [link for link in now.nofollow if link not in had]
    has = {*now.pages, *now.yielded, *now.not_text}
    lost, gained = had - has, has.difference(had, before.pages, before.yielded, now.not_text)
    now.kept = []
    if 2 * len(gained) >= len(lost):
        return
    # What is left may be its menu, which leads no deeper, and which a notice has too.
    if 2 * len(lost) <= len(had) and not observations.is_doubted(db, page):
        sql = f"""SELECT url AS item FROM reach WHERE source = ?1 AND url {NAMED.replace("?", "?3")}
            AND depth > (SELECT depth FROM reach WHERE source = ?1 AND url = ?2)"""
        children = db.decoded(int, sql, (source, page, to_json(had)))
        gone = len(lost.intersection(children))
        if gone < _FEWEST_CHILDREN or 2 * gone <= len(children):
            return
    now.kept = sorted(lost)
