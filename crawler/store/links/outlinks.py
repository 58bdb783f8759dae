"""How a document's links are stored: one packed list of ids, and the rest as compressed text.

A link that a source has taken on is a target. It has a row in `urls`, and is stored as that id with
the role that it was taken in. Other links are stored as text, so that a new scope needs no request.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, filterfalse, islice, repeat
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crawler.compat import zstd
from crawler.model.visit import DocumentLinks
from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.links import referrers

PAGES_AT_ONCE = 200
_BYTES_AT_ONCE = 128 << 10  # compressed
_IDS_AT_ONCE = 50_000
_GROUPS = ("pages", "assets", "sitemaps", "nofollow")

Targets = dict[int, int]  # the role that each is linked in, by URL id


class _Ids(Struct, array_like=True, gc=False):
    """The links of each of `_GROUPS` in their order, then the targets that no link spells out."""

    ids: list[int]  # 0 stands for the group's next link in the text
    roles: bytes
    lengths: list[int]  # of the groups


class PageLinksRow(NamedTuple):
    page: int
    targets: bytes
    found: bytes | None  # None if nothing was read: robots.txt gives a start page targets too
    sha256: bytes | None
    rules: str | None
    hides_referer: bool

    @property
    def size(self) -> int:
        return len(self.targets) + len(self.found or b"")


_decode_ids = msgspec.msgpack.Decoder(_Ids).decode
_decode_found = msgspec.msgpack.Decoder(DocumentLinks).decode


def _compress(value: Struct) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(value), 1)


def with_links(found: DocumentLinks, groups: Iterable[list[str]]) -> DocumentLinks:
    """A copy with other links, given as `groups_of` gives them."""
    return replace(found, **dict(zip(_GROUPS, groups, strict=True)))


def groups_of(found: DocumentLinks) -> list[list[str]]:
    return [getattr(found, name) for name in _GROUPS]


def pack(
    page: int, found: DocumentLinks | None, ids: Mapping[str, int], targets: Targets
) -> PageLinksRow:
    """`ids` has the id of each of the page's targets, and of no other URL."""
    groups = groups_of(found) if found else []
    numbers = list(map(ids.get, chain(*groups), repeat(0)))
    is_all_linked = 0 not in numbers
    numbers += sorted(targets.keys() - numbers)
    roles = bytes(map(targets.get, numbers, repeat(0)))
    packed = _compress(_Ids(numbers, roles, list(map(len, groups))))
    if found is None:
        return PageLinksRow(page, packed, None, None, None, hides_referer=False)
    as_text = [[] if is_all_linked else [*filterfalse(ids.__contains__, group)] for group in groups]
    rest = with_links(found, as_text)
    rest.sha256 = rest.rules = None
    sha256 = bytes.fromhex(found.sha256) if found.sha256 else None
    return PageLinksRow(page, packed, _compress(rest), sha256, found.rules, found.hides_referer)


def save(db: WritingDatabase, rows: list[PageLinksRow]) -> None:
    names = PageLinksRow._fields
    db.write_rows(
        f"""INSERT INTO page_links({", ".join(names)}) {{rows}} ON CONFLICT DO UPDATE
        SET {", ".join(f"{name} = excluded.{name}" for name in names[1:])}, is_linked = true""",
        rows,
    )


def in_portions(db: Database, ids: list[int]) -> Iterator[list[int]]:
    """Runs of documents whose links fit in memory together: many pages, or one large sitemap."""
    for start in range(0, len(ids), PAGES_AT_ONCE):
        portion: list[int] = []
        room = _BYTES_AT_ONCE
        for url_id, size in db.decoded(
            tuple[int, int],
            """SELECT json_array(value, coalesce(length(targets), 0) + coalesce(length(found), 0))
            AS item FROM json_each(?) LEFT JOIN page_links ON page = value""",
            (to_json(ids[start : start + PAGES_AT_ONCE]),),
        ):
            if portion and size > room:
                yield portion
                portion, room = [], _BYTES_AT_ONCE
            portion.append(url_id)
            room -= size
        yield portion


def load(db: Database, pages: list[int]) -> dict[int, DocumentLinks]:
    """What was last read from each of these pages."""
    rows = db.execute(
        """SELECT page, targets, found, sha256, rules FROM json_each(?)
        CROSS JOIN page_links ON page = value WHERE found IS NOT NULL""",
        (to_json(pages),),
    )
    if not rows:
        return {}
    packed = {row[0]: _decode_ids(zstd.decompress(row[1])) for row in rows}
    wanted = set[int]().union(*(each.ids for each in packed.values()))
    sql = "SELECT json_array(urls.id, url) AS item FROM json_each(?) CROSS JOIN urls ON urls.id = value"
    url_of = dict(db.decoded(tuple[int, str], sql, (to_json(list(wanted)),)))
    loaded = {}
    for page, _, blob, sha256, rules in rows:
        rest, ids = _decode_found(zstd.decompress(blob)), iter(packed[page].ids)
        rest.sha256, rest.rules = sha256 and sha256.hex(), rules
        groups = [
            [url_of[number] if number else next(texts) for number in islice(ids, length)]
            for texts, length in zip(map(iter, groups_of(rest)), packed[page].lengths, strict=True)
        ]
        loaded[page] = with_links(rest, groups)
    return loaded


def targets_of(db: Database, pages: list[int]) -> Iterator[tuple[int, Targets]]:
    """Those of these pages whose links count, each with its targets."""
    sql = """SELECT page, targets FROM json_each(?) CROSS JOIN page_links ON page = value
        WHERE is_linked"""
    for start in range(0, len(pages), PAGES_AT_ONCE):
        for page, blob in db.execute(sql, (to_json(pages[start : start + PAGES_AT_ONCE]),)):
            packed = _decode_ids(zstd.decompress(blob))
            targets = dict(zip(packed.ids, packed.roles, strict=True))
            targets.pop(0, None)
            yield page, targets


def all_pages(db: Database) -> Iterator[list[int]]:
    """The ids of all documents that have stored links, in ascending runs."""
    sql = f"SELECT page AS item FROM page_links WHERE page > ? ORDER BY page LIMIT {PAGES_AT_ONCE}"
    after = 0
    while pages := db.decoded(int, sql, (after,)):
        yield pages
        after = pages[-1]


def forget_reading(db: WritingDatabase, page: int) -> None:
    """Its targets stay until it is expanded again."""
    db.execute(
        "UPDATE page_links SET found = NULL, sha256 = NULL, rules = NULL WHERE page = ?", (page,)
    )


def unlink(db: WritingDatabase, pages: list[int]) -> None:
    """The links of a page that no source holds do not count. They are kept for its return."""
    sql = """SELECT page AS item FROM json_each(?) CROSS JOIN page_links ON page = value
        WHERE is_linked AND NOT EXISTS (SELECT 1 FROM reach WHERE url = page)"""
    for some in in_portions(db, db.decoded(int, sql, (to_json(pages),))):
        referrers.remove(db, {page: set(targets) for page, targets in targets_of(db, some)})
        db.execute(
            "UPDATE page_links SET is_linked = false WHERE page IN (SELECT value FROM json_each(?))",
            (to_json(some),),
        )


def by_url_id(db: Database, sql: str, parameters: tuple[int, ...] = ()) -> bytearray:
    """A byte for each URL id: the `byte` that the query gives for its `url`, or else 0."""
    values = bytearray(db.value("SELECT coalesce(max(id), 0) + 1 FROM urls"))
    paged = f"SELECT json_array(url, byte) AS item FROM ({sql}) WHERE url >= ? AND url < ?"
    for low in range(0, len(values), _IDS_AT_ONCE):
        bounds = (low, min(low + _IDS_AT_ONCE, len(values)))
        for url_id, byte in db.decoded(tuple[int, int], paged, (*parameters, *bounds)):
            values[url_id] = byte
    return values


def refill_referrers(db: WritingDatabase) -> None:
    """Fill the short samples anew, in one pass over all pages' targets."""
    if not referrers.any_is_short(db):
        return
    room = by_url_id(db, f"SELECT url, {referrers.MOST} AS byte FROM referrers WHERE is_short")
    db.execute("DELETE FROM referrers WHERE is_short")
    for pages in all_pages(db):
        for some in in_portions(db, pages):
            found = {}
            for page, targets in targets_of(db, some):
                found[page] = set(filter(room.__getitem__, targets))
                for target in found[page]:
                    room[target] -= 1
            referrers.add(db, found)


def count_links_to(db: Database, chosen: str, shown: list[int]) -> dict[int, int]:
    """Fill the temporary table `link_counts`: how many links each page has to the chosen URLs.

    `chosen` is a query for their `id`. All pages are looked at only if one of those URLs, or of the
    `shown`, has more referrers than are kept. The result has the true number for each such one shown.
    """
    db.execute("CREATE TEMP TABLE link_counts(page INTEGER PRIMARY KEY, links INT)")
    samples = f"FROM ({chosen}) AS chosen CROSS JOIN referrers ON url = chosen.id"
    is_partial = f"is_short OR json_array_length(pages) = {referrers.MOST}"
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
    for pages in all_pages(db):
        counts = []
        for page, targets in targets_of(db, pages):
            counts.append((page, sum([is_chosen[target] for target in targets if target < known])))
            page_counts.update(popular.intersection(targets))
        db.write_rows("INSERT INTO link_counts {rows}", [row for row in counts if row[1]])
    return page_counts
