"""The link tables' step from format 1, which has a row for each link and each page's links as text."""

from collections.abc import Iterator

import msgspec

from crawler.compat import zstd
from crawler.model.links import Role
from crawler.model.visit import DocumentLinks
from crawler.store.db.writing import WritingDatabase
from crawler.store.links import outlinks, referrers, schema

_PAGES_AT_ONCE, _LINKS_AT_ONCE = 200, 50_000

# Format 1 does not say which body a page's links came from, so the next crawl reads them all again.
# That covers every event so far.
_READ_AGAIN = """
REPLACE INTO meta VALUES ('links_reviewed', 0), ('links_seq', (SELECT max(seq) FROM events));
"""

# A source that follows links keeps the rule that its folder was chosen by. Its reach stands too,
# unless the last crawl died, perhaps before it had applied a new scope. A chain's budget starts
# anew, as format 1 spent it on finite sites.
_KEEP_SCOPES = """
ALTER TABLE sources ADD COLUMN planted TEXT;
ALTER TABLE sources ADD COLUMN has_literal_scope INT NOT NULL DEFAULT 0;
UPDATE sources SET has_literal_scope = options ->> 'follow';
UPDATE sources SET scope = iif((SELECT result IN ('finished', 'interrupted') FROM runs
    WHERE command IN ('sync', 'run') ORDER BY id DESC LIMIT 1), options, '{}') WHERE scope != '';
UPDATE traps SET used = 0 WHERE rule = 'endless_chain';
"""

_PAGES = f"""SELECT page AS item FROM (
    SELECT page FROM outlinks WHERE page > ?1 UNION SELECT page FROM links WHERE page > ?1
    ORDER BY page LIMIT {_PAGES_AT_ONCE})"""

# Format 1 does not say in what role a page links, so each target is given the highest that it has.
_TARGETS = f"""SELECT json_array(url, id,
    coalesce((SELECT max(role) FROM reach WHERE reach.url = target), {Role.CHECK})) AS item
    FROM links CROSS JOIN urls ON id = target WHERE page = ?"""


def from_format_1(db: WritingDatabase) -> Iterator[None]:
    """Runs in the caller's transaction, and yields now and then for progress to be shown."""
    db.execute(schema.SINCE_FORMAT_2 + _READ_AGAIN + _KEEP_SCOPES)
    after = 0
    while pages := db.decoded(int, _PAGES, (after,)):
        linked: dict[int, set[int]] = {}
        for after in pages:
            linked[after] = _convert(db, after)
            if sum(map(len, linked.values())) > _LINKS_AT_ONCE:
                break
        referrers.add(db, linked)
        yield
    db.execute(
        """UPDATE page_links SET is_linked = false
        WHERE NOT EXISTS (SELECT 1 FROM links WHERE links.page = page_links.page);
        DROP TABLE links; DROP TABLE outlinks"""
    )


def _convert(db: WritingDatabase, page: int) -> set[int]:
    """Returns the page's targets."""
    blob = db.value("SELECT found FROM outlinks WHERE page = ?", (page,))
    found = msgspec.msgpack.decode(zstd.decompress(blob), type=DocumentLinks) if blob else None
    rows = db.decoded(tuple[str, int, int], _TARGETS, (page,))
    ids = {url: url_id for url, url_id, _ in rows}
    targets = {url_id: role for _, url_id, role in rows}
    outlinks.save(db, [outlinks.pack(page, found, ids, targets)])
    return set(targets)
