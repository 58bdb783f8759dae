"""What the store knows of pages' links."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from crawler.model.links import LinkGroups, Reading, Role, Trial, link_hash
from crawler.model.summary import LeftOut
from crawler.store.db import link_codec
from crawler.store.db.database import Database, from_json, to_json

MOST_REFERRERS = 20
REFERRERS_ARE_STALE = "referrers_are_stale"  # in `meta`
PAGES_AT_ONCE = 1000
_BYTES_AT_ONCE = 128 << 10  # compressed
_IDS_AT_ONCE = 50_000

_TARGETS = """SELECT page, links, (SELECT json_group_array(source) FROM reach WHERE url = page)
    FROM page_links"""


class StoredLinks(NamedTuple):
    """A row of `page_links`."""

    page: int
    sha256: bytes | None
    key: str | None
    digest: int
    next_page: str | None
    closed_by: str | None
    hides_referer: bool
    note: str | None
    links: bytes
    lost_at: float | None = None


def stored(db: Database, pages: list[int]) -> dict[int, StoredLinks]:
    sql = "SELECT page_links.* FROM json_each(?) CROSS JOIN page_links ON page = value"
    return {row[0]: StoredLinks(*row) for row in db.execute(sql, (to_json(pages),))}


def as_reading(db: Database, row: StoredLinks) -> Reading:
    """With each link as its URL."""
    links = link_codec.unpack(row.links)
    ids = {link for groups in links.values() for link in groups if isinstance(link, int)}
    sql = "SELECT json_array(urls.id, url) AS item FROM json_each(?) CROSS JOIN urls ON urls.id = value"
    url_of = dict(db.decoded(tuple[int, str], sql, (to_json(ids),)))
    named = {
        source: groups.mapped(lambda group: list(map(url_of.get, group, group)))
        for source, groups in links.items()
    }
    return Reading(named, row.closed_by, bool(row.hides_referer), row.note, row.key, row.digest)


def pages_in(found: Reading) -> list[str]:
    return [link for source, groups in found.links.items() if source for link in groups.pages]


def in_portions(db: Database, ids: list[int]) -> Iterator[list[int]]:
    """Runs of pages whose links fit in memory together: many pages, or one large sitemap."""
    sql = """SELECT json_array(value, coalesce(length(links), 0)) AS item
        FROM json_each(?) LEFT JOIN page_links ON page = value"""
    for start in range(0, len(ids), PAGES_AT_ONCE):
        portion, room = list[int](), _BYTES_AT_ONCE
        some = to_json(ids[start : start + PAGES_AT_ONCE])
        for url_id, size in db.decoded(tuple[int, int], sql, (some,)):
            if portion and size > room:
                yield portion
                portion, room = [], _BYTES_AT_ONCE
            portion.append(url_id)
            room -= size
        yield portion


def _targets(page: int, packed: bytes, sources: str) -> set[int]:
    links, targets = link_codec.unpack(packed), set[int | str]()
    for source in from_json(sources, list[int]):
        targets.update(links.get(source) or LinkGroups())
    return {target for target in targets if type(target) is int and target != page}


def targets_of(db: Database, page: int) -> set[int]:
    """The known URLs that a page links to. The links of one that no source holds do not count."""
    rows = db.execute(f"{_TARGETS} WHERE page = ?", (page,))
    return _targets(*rows[0]) if rows else set()


def all_targets(db: Database) -> Iterator[Iterator[tuple[int, set[int]]]]:
    """Every page with its targets, in runs of ascending ids."""
    sql, after = f"SELECT page AS item FROM page_links WHERE page > ? LIMIT {PAGES_AT_ONCE}", 0
    while ids := db.decoded(int, sql, (after,)):
        for some in in_portions(db, ids):
            rows = db.execute(f"{_TARGETS} WHERE page BETWEEN ? AND ?", (some[0], some[-1]))
            yield ((row[0], _targets(*row)) for row in rows)
        after = ids[-1]


def by_url_id(db: Database, sql: str, parameters: tuple[int, ...] = ()) -> bytearray:
    """A byte for each URL id: the `byte` that the query gives for its `url`, or else 0."""
    values = bytearray(db.last_id("urls") + 1)
    paged = f"SELECT json_array(url, byte) AS item FROM ({sql}) WHERE url >= ? AND url < ?"
    for low in range(0, len(values), _IDS_AT_ONCE):
        bounds = (low, min(low + _IDS_AT_ONCE, len(values)))
        for url_id, byte in db.decoded(tuple[int, int], paged, (*parameters, *bounds)):
            values[url_id] = byte
    return values


def count_links_to(db: Database, chosen: str, shown: list[int]) -> dict[int, int]:
    """Fill the temporary table `link_counts`: how many links each page has to the chosen URLs.

    `chosen` is a query for their `id`. All pages are looked at only if one of those URLs, or of the
    `shown`, has more referrers than are kept. The result has the true number for each such one shown.
    """
    db.execute("CREATE TEMP TABLE link_counts(page INTEGER PRIMARY KEY, links INT)")
    samples = f"FROM ({chosen}) AS chosen CROSS JOIN referrers ON url = chosen.id"
    is_partial = f"json_array_length(pages) = {MOST_REFERRERS}"
    sql = f"SELECT url AS item FROM json_each(?) CROSS JOIN referrers ON url = value WHERE {is_partial}"
    popular, page_counts = set(db.decoded(int, sql, (to_json(shown),))), Counter[int]()
    if not (popular or db.value(f"SELECT 1 {samples} WHERE {is_partial} LIMIT 1")):
        db.execute(
            f"""INSERT INTO link_counts
            SELECT value, count(*) {samples} CROSS JOIN json_each(pages) GROUP BY value"""
        )
        return {}
    is_chosen = by_url_id(db, f"SELECT id AS url, 1 AS byte FROM ({chosen})")
    known = len(is_chosen)  # a running crawl may add URLs meanwhile
    for pages in all_targets(db):
        counts = []
        for page, targets in pages:
            counts.append((page, sum([is_chosen[target] for target in targets if target < known])))
            page_counts.update(popular.intersection(targets))
        db.write_rows("INSERT INTO link_counts {rows}", [row for row in counts if row[1]])
    return page_counts


def closed_starts(db: Database, most: int) -> list[tuple[str, str]]:
    """The start pages that forbid following any link, each with the header or tag that does."""
    return db.execute(
        f"""SELECT DISTINCT urls.url, closed_by FROM sources CROSS JOIN reach ON source = sources.id
        CROSS JOIN page_links ON page = reach.url CROSS JOIN urls ON urls.id = page
        WHERE NOT options ->> 'ignore_nofollow' AND role = {Role.START:d} AND closed_by NOT NULL
        AND (kind = 'list' OR reach.url = (SELECT id FROM urls WHERE url = location)) LIMIT ?""",
        (most,),
    )


class UnreadPages(TypedDict):
    pages: int
    examples: list[dict[str, str]]


def unread_pages(db: Database, most: int, why: str | None = None) -> UnreadPages:
    """Those that could not be read whole, for this cause or for any."""
    chosen = """FROM page_links INDEXED BY page_links_noted CROSS JOIN urls ON id = page
        WHERE note IS NOT NULL AND note = coalesce(?, note) AND NOT delisted"""
    rows = db.execute(f"SELECT url, note {chosen} LIMIT ?", (why, most))
    examples = [{"url": url, "why": why} for url, why in rows]
    return UnreadPages(pages=db.value(f"SELECT count(*) {chosen}", (why,)), examples=examples)


class Stop(TypedDict):
    rule: str
    links: int
    example: str


def stopped(db: Database, run: int | None, most: int) -> list[Stop]:
    """The rules and limits that have kept links out, in one run or in any, and how many in all."""
    rows = db.execute(
        """SELECT rule, sum(links), example, max(run) FROM (
            SELECT rule, example, max(run) AS run, (SELECT count(*) FROM stopped
                WHERE source = traps.source AND rule = traps.rule) AS links
            FROM traps WHERE run = coalesce(?, run) GROUP BY source, rule)
        WHERE links GROUP BY rule ORDER BY 2 DESC LIMIT ?""",
        (run, most),
    )
    return [Stop(rule=rule, links=links, example=example) for rule, links, example, _ in rows]


UNASKED = {
    Trial.WAITING: (
        "shape",
        "the URLs of its shape that were tried gave no document, and led to none",
    ),
    Trial.NOT_TEXT: ("not_text", "it is an asset, a feed or another file that holds no document"),
}
TAKE_ALL = "crawler sync --take everything"


def not_asked(db: Database) -> dict[str, int]:
    """The links that sources pass over since they take only text, by reason."""
    sql = "SELECT count(*) FROM trials WHERE source IN (SELECT id FROM sources) AND trial = ?"
    counts = {reason: db.value(sql, (int(trial),)) for trial, (reason, _) in UNASKED.items()}
    return {reason: count for reason, count in counts.items() if count}


def largest_unasked_shapes(db: Database, most: int) -> list[tuple[int, str]]:
    """How many links each has, and one of them."""
    return db.execute(
        f"""SELECT count(*), min(url) FROM trials WHERE source IN (SELECT id FROM sources)
        AND trial = {Trial.WAITING:d} GROUP BY shape ORDER BY 1 DESC, 2 LIMIT ?""",
        (most,),
    )


def why_not_asked(db: Database, url: str) -> tuple[LeftOut, str] | None:
    """With the page that it was found on."""
    sql = f"""SELECT trial, urls.url FROM trials CROSS JOIN urls ON id = page
        WHERE source IN (SELECT id FROM sources) AND link = ? AND trial < {Trial.ASKED:d}"""
    rows = db.execute(sql, (link_hash(url),))
    return (LeftOut(*UNASKED[rows[0][0]]), rows[0][1]) if rows else None
