"""The links that a page keeps although its body no longer has them, or no longer offers them."""

from crawler.model.links import LinkGroups
from crawler.store.db.database import Database, to_json
from crawler.store.query import observations
from crawler.store.write.todo import NAMED

_FEWEST_CHILDREN = 5


def keep(db: Database, page: int, source: int, before: LinkGroups, now: LinkGroups) -> None:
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
