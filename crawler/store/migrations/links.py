"""Pages' links, from the tables of formats 1 and 2.

Both keep what a page names, and beside it the targets that any source took. Those targets become
the links of each source that holds the page. They only serve until the next crawl has read the page
again, which it does first. A page without a body keeps all that it names.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from crawler.compat import zstd
from crawler.model.links import UNSCOPED, LinkGroups, Role, Unswept, Work
from crawler.store.db import link_codec, link_schema
from crawler.store.db.database import from_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.links import REFERRERS_ARE_STALE, StoredLinks

_PAGES_AT_ONCE = 200
_HOLDERS = "(SELECT json_group_object(source, role) FROM reach WHERE url = page)"
_IS_BODILESS = "(SELECT body IS NULL OR history ->> 'bodiless' FROM urls WHERE id = page)"

# No scope has such a key, so each is taken on anew.
_READ_AGAIN = f"""
UPDATE sources SET scope = 'migrated', unswept = {Unswept.SCOPE:d}
WHERE id IN (SELECT source FROM reach) AND scope IS NOT '';
DELETE FROM meta WHERE key IN
    ('links_seq', 'links_reviewed', 'link_rules', 'reading_rules', 'render_modes');
"""

# A source that follows links keeps the rule that its folder was chosen by. A chain's budget starts
# anew, as format 1 spent it on finite sites.
_FROM_FORMAT_1 = """
ALTER TABLE sources ADD COLUMN planted TEXT;
ALTER TABLE sources ADD COLUMN has_literal_scope INT NOT NULL DEFAULT 0;
UPDATE sources SET has_literal_scope = options ->> 'follow';
UPDATE traps SET used = 0 WHERE rule = 'endless_chain';
INSERT INTO referrers SELECT target, json_group_array(page) FROM (
    SELECT target, page, row_number() OVER (PARTITION BY target ORDER BY page) AS place FROM links)
WHERE place <= 20 GROUP BY target;
"""

# A URL that a killed change of scope had yet to decide about is left to the first sweep.
_FROM_FORMAT_2 = f"""
INSERT INTO todo SELECT {Work.RENDER:d}, * FROM renders;
INSERT OR IGNORE INTO reach SELECT url, id, {Role.CHECK:d}, 0, '' FROM unreached, sources
WHERE scope != '';
REPLACE INTO meta SELECT 'avoids_logouts', value ->> 'avoids_logouts' FROM meta WHERE key = 'reading_rules';
REPLACE INTO meta VALUES ('{REFERRERS_ARE_STALE}', (SELECT 1 FROM referrers WHERE is_short));
DROP INDEX referrers_short; ALTER TABLE referrers DROP COLUMN is_short;
DROP TABLE renders; DROP TABLE unread; DROP TABLE unreached;
"""


class _Found(Struct, array_like=True):
    """What a page names. Format 1 ends with `final_url`."""

    kind: str
    pages: list[Any] = []
    assets: list[Any] = []
    sitemaps: list[Any] = []
    modified: dict[str, float] = {}
    note: str | None = None
    final_url: str | None = None
    nofollow: list[Any] = []
    closed_by: str | None = None
    hides_referer: bool = False
    is_abridged: bool = False
    sha256: str | None = None
    rules: str | None = None
    yielded: dict[str, list[str]] = {}


def _unpacked(blob: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(zstd.decompress(blob), type=kind)


def size_after(db: WritingDatabase) -> int:
    """A generous estimate of what is written anew for a store of format 2."""
    size: int = db.value(
        """SELECT (SELECT total(2 * length(targets) + coalesce(length(found), 0) + 60) FROM page_links)
        + (SELECT total(length(pages) + 16) FROM referrers) + 16 * (SELECT count(*) FROM reach)"""
    )
    return int(size) + (1 << 18)


def from_format_1(db: WritingDatabase) -> Iterator[None]:
    """It has a row for each link, and no word of the role that a page links in."""
    db.execute(link_schema.SINCE_FORMAT_2 + _FROM_FORMAT_1 + link_schema.PAGE_LINKS)
    pages = (
        """SELECT page FROM outlinks WHERE page > ?1 UNION SELECT page FROM links WHERE page > ?1"""
    )
    linked = f"""SELECT url, id, coalesce((SELECT max(role) FROM reach WHERE reach.url = target),
        {Role.CHECK:d}) FROM links CROSS JOIN urls ON id = target WHERE page = ?"""
    after = 0
    while rows := db.execute(
        f"""SELECT page, (SELECT found FROM outlinks WHERE page = pages.page), {_HOLDERS}, {_IS_BODILESS}
        FROM ({pages} ORDER BY page LIMIT {_PAGES_AT_ONCE}) AS pages""",
        (after,),
    ):
        for after, blob, *facts in rows:
            targets = db.execute(linked, (after,))
            found = _unpacked(blob, _Found) if blob else _Found("page")
            roles, ids = {n: role for _, n, role in targets}, {url: n for url, n, _ in targets}
            db.write_rows("INSERT INTO page_links {rows}", _rows(after, found, roles, ids, *facts))
        yield
    db.execute("DROP TABLE links; DROP TABLE outlinks")
    _finish(db)


def from_format_2(db: WritingDatabase) -> Iterator[float]:
    """Yields the share that is done. Each old row's room is used again for the new ones."""
    db.execute(f"ALTER TABLE page_links RENAME TO old_links; {link_schema.PAGE_LINKS}")
    last = db.value("SELECT max(page) FROM old_links")
    while rows := db.execute(
        f"""SELECT page, targets, found, sha256, rules, {_HOLDERS}, {_IS_BODILESS}
        FROM old_links ORDER BY page LIMIT {_PAGES_AT_ONCE}"""
    ):
        converted = []
        for page, targets, blob, sha256, rules, *facts in rows:
            ids, roles, lengths = _unpacked(targets, tuple[list[int], bytes, list[int]])
            found, numbers = _unpacked(blob, _Found) if blob else _Found("page"), iter(ids)
            found.sha256, found.rules = sha256 and sha256.hex(), rules
            groups = found.pages, found.assets, found.sitemaps, found.nofollow
            for group, length in zip(groups, lengths, strict=False):
                texts = iter(group)  # 0 stands for the next of these
                group[:] = [number or next(texts) for number in islice(numbers, length)]
            taken = {number: role for number, role in zip(ids, roles, strict=True) if number}
            converted += _rows(page, found, taken, {}, *facts)
        db.execute("DELETE FROM old_links WHERE page <= ?", (rows[-1][0],))
        db.write_rows("INSERT INTO page_links {rows}", converted)
        yield 0.99 * rows[-1][0] / last
    db.execute("DROP TABLE old_links")
    _finish(db, _FROM_FORMAT_2)


def _finish(db: WritingDatabase, own_steps: str = "") -> None:
    db.execute("ALTER TABLE sources RENAME COLUMN lost_links TO unswept")
    db.execute(link_schema.SINCE_FORMAT_3 + own_steps + _READ_AGAIN)


def _rows(
    page: int,
    found: _Found,
    roles: dict[int, int],
    ids: dict[str, int],
    holders: str,
    is_bodiless: int,
) -> list[StoredLinks]:
    """The page's row, if it needs one."""
    taken = LinkGroups(yielded=[url for some in found.yielded.values() for url in some])
    by_role = {Role.CHECK: taken.other_assets, Role.SITEMAP: taken.sitemaps}
    if found.kind != "index":
        by_role[Role.ASSET] = taken.assets
    for target, role in roles.items():
        by_role.get(Role(role), taken.pages).append(target)
    links = dict.fromkeys(from_json(holders, dict[int, int]), taken)
    if is_bodiless and not found.is_abridged:
        links[UNSCOPED] = LinkGroups(found.pages, found.assets, found.nofollow, [], found.sitemaps)
    row = StoredLinks(
        page,
        bytes.fromhex(found.sha256) if found.sha256 else None,
        None,
        0,
        (found.rules or "").partition(" ")[2] or None,
        found.closed_by if found.nofollow else None,
        found.hides_referer,
        found.note,
        link_codec.pack(links, ids),
    )
    return [row] if links else []
