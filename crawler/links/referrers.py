"""For each URL, the first few pages that link to it. A row for every link would be most of the index."""

from collections import defaultdict
from collections.abc import Iterator

from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import links

Rows = list[tuple[int, str | None]]  # a URL's id, and its pages as JSON

_URLS_AT_ONCE = 20_000
_CHANGED = """WITH chosen AS MATERIALIZED (
        SELECT url, '[' || group_concat(pages ORDER BY first) || ']' AS pages FROM temp.linking
        WHERE url BETWEEN ?1 AND ?2 GROUP BY url)
    SELECT json_array(url, pages) AS item FROM (
        SELECT * FROM chosen WHERE pages IS NOT (SELECT pages FROM referrers WHERE url = chosen.url)
        UNION ALL SELECT url, NULL FROM referrers WHERE url BETWEEN ?1 AND ?2
        AND NOT EXISTS (SELECT 1 FROM temp.linking WHERE url = referrers.url))"""


def changes(db: Database) -> Iterator[Rows]:
    """Go over all pages' links, and give the rows that differ. A step may give none."""
    known = db.last_id("urls") + 1
    room = bytearray([links.MOST_REFERRERS]) * known
    db.execute(
        """DROP TABLE IF EXISTS temp.linking;
        CREATE TEMP TABLE linking(url INT, first INT, pages TEXT, PRIMARY KEY(url, first)) WITHOUT ROWID"""
    )
    for some in links.all_targets(db):
        found = defaultdict[int, list[int]](list)
        for page, targets in some:
            for target in [n for n in targets if n < known and room[n]]:
                room[target] -= 1
                found[target].append(page)
        db.execute(
            """INSERT INTO temp.linking
            SELECT key, value ->> 0, substr(value, 2, length(value) - 2) FROM json_each(?)""",
            (to_json(dict(sorted(found.items()))),),
        )
        yield []
    for low in range(0, known, _URLS_AT_ONCE):
        bounds = low, min(low + _URLS_AT_ONCE, known) - 1
        yield db.decoded(tuple[int, str | None], _CHANGED, bounds)
    db.execute("DROP TABLE temp.linking")


def save(db: WritingDatabase, rows: Rows) -> None:
    db.write_rows("REPLACE INTO referrers {rows}", [row for row in rows if row[1]])
    unlinked = to_json([url_id for url_id, pages in rows if not pages])
    db.execute("DELETE FROM referrers WHERE url IN (SELECT value FROM json_each(?))", (unlinked,))


def renew(db: WritingDatabase) -> None:
    """All at once, for a command that runs no crawl."""
    for rows in changes(db):
        save(db, rows)
    db.set_meta(links.REFERRERS_ARE_STALE, None)
