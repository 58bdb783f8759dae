"""Loading and storing what an expansion works on: documents, and the URLs that they link to."""

from collections.abc import Callable, Container, Iterable, Set
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from crawler.model import urls
from crawler.model.links import Role
from crawler.model.visit import DocumentLinks
from crawler.schedule.scope import Links, Scope
from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.links import outlinks, referrers
from crawler.store.links.unread import Unread
from crawler.store.query import documents
from crawler.store.query.records import UrlRecord, load
from crawler.store.write import sources


class Reach(Struct, array_like=True, gc=False):
    source: int
    role: int
    depth: int
    root: str


class LinkingPage(NamedTuple):
    entry: UrlRecord
    found: DocumentLinks | None
    reaches: list[Reach]
    targets: outlinks.Targets  # as stored


class Target(Struct, array_like=True, gc=False):
    url: str
    id: int
    delisted: int
    is_observed: int
    reaches: list[Reach]


def _reaches(url_id: str) -> str:
    return f"""(SELECT json_group_array(json_array(source, role, depth, root))
        FROM reach WHERE reach.url = {url_id})"""


_REACHES = f"""SELECT format('[%d,%s]', value, {_reaches("value")}) AS item FROM json_each(?)"""

_TARGETS = f"""SELECT format('[%s,%d,%d,%d,%s]', json_quote(url), urls.id, delisted,
    {documents.HAS_EVENTS}, {_reaches("urls.id")}) AS item
    FROM json_each(?) CROSS JOIN urls ON url = value"""

_NOTE_LOSS = """UPDATE sources SET lost_links = true
    WHERE id IN (SELECT source FROM json_each(?) CROSS JOIN reach ON url = value)"""

_LARGEST_WHOLE_ROW = 1000  # bytes

PageChildren = tuple[LinkingPage, Reach, list[Links]]


def load_pages(
    db: Database, unread: Unread, ids: list[int], given: dict[int, DocumentLinks]
) -> list[LinkingPage]:
    """With the links given, or else the stored ones. Pages that were never read have to wait."""
    entries = load(db, ids)
    stored = outlinks.load(db, [n for n in ids if n not in given or given[n].is_partial])
    targets = dict(outlinks.targets_of(db, ids))
    waiting = unread.among([n for n in ids if n not in given and n not in stored])
    return [
        LinkingPage(entries[n], _merged(stored.get(n), given.get(n)), reaches, targets.get(n, {}))
        for n, reaches in db.decoded(tuple[int, list[Reach]], _REACHES, (to_json(ids),))
        if reaches and n not in waiting
    ]


def look_up(db: Database, wanted: Iterable[str]) -> dict[str, Target]:
    return {t.url: t for t in db.decoded(Target, _TARGETS, (to_json(list(wanted)),))}


def add(db: WritingDatabase, new: list[str]) -> dict[str, Target]:
    if not new:
        return {}
    db.write_rows(
        "INSERT INTO incoming(url, origin) {rows}",
        [(url, urls.origin_of(url)) for url in new],
    )
    sources.add_urls(db)
    db.execute("DELETE FROM incoming")
    return look_up(db, new)


def save(
    db: WritingDatabase,
    scope_of: Callable[[int], Scope],
    offers: list[PageChildren],
    ids: dict[str, int],
    just_read: Container[int],
) -> None:
    """Store each document's targets, each in the highest role that a source takes it in."""
    rows, added, lost = [], dict[int, Set[int]](), {}
    for page, grouped in groupby(offers, lambda offer: offer[0].entry.id):
        own = list(grouped)
        document, linked, targets = own[0][0], dict[str, int](), outlinks.Targets()
        for group in sorted((group for _, _, some in own for group in some), key=itemgetter(0)):
            numbers = list(map(ids.__getitem__, group.urls))
            linked.update(zip(group.urls, numbers, strict=True))
            targets.update(dict.fromkeys(numbers, group.role))
        for _, reach, some in own:
            if reach.role == Role.FEED:
                _list_items(db, reach.source, [ids[url] for group in some for url in group.urls])
        if document.entry.login is not None:
            _share_login(db, document.entry, list(targets))
        linked.pop(document.entry.url, None)
        targets.pop(page, None)
        before = document.targets
        if page in just_read or targets != before:
            rows.append(_pack(scope_of, document, linked, targets))
            added[page] = targets.keys() - before.keys() if before else targets.keys()
            if before:
                lost[page] = before.keys() - targets.keys()
            if weakened := [n for n, role in before.items() if targets.get(n, 0) < role]:
                db.execute(_NOTE_LOSS, (to_json(weakened),))
    outlinks.save(db, rows)
    referrers.remove(db, lost)
    referrers.add(db, added)


def _pack(
    scope_of: Callable[[int], Scope],
    document: LinkingPage,
    linked: dict[str, int],
    targets: outlinks.Targets,
) -> outlinks.PageLinksRow:
    """A page with much text in links that nobody follows leaves those to its stored body."""
    page, found, (reach, *others) = document.entry.id, document.found, document.reaches
    row = outlinks.pack(page, found, linked, targets)
    if row.size <= _LARGEST_WHOLE_ROW or found is None or found.sha256 is None:
        return row
    if found.note or others or reach.role >= Role.START:
        return row
    clean, groups = scope_of(reach.source).without_tracking, outlinks.groups_of(found)
    if linked.keys() >= set(chain(*groups)):
        return row
    kept = [[link for link in map(clean, group) if link in linked] for group in groups]
    abridged = outlinks.with_links(found, kept)
    abridged.is_abridged = True
    return outlinks.pack(page, abridged, linked, targets)


def _list_items(db: WritingDatabase, source: int, ids: list[int]) -> None:
    """An item that scrolls off its feed stays listed."""
    db.write_rows(
        "INSERT OR IGNORE INTO listings SELECT *, 0, 0, NULL, NULL FROM ({rows})",
        [(url_id, source) for url_id in ids],
    )


def _share_login(db: WritingDatabase, page: UrlRecord, ids: list[int]) -> None:
    db.execute(
        """UPDATE urls SET login = ? WHERE id IN (SELECT value FROM json_each(?))
        AND host = (SELECT host FROM urls WHERE id = ?)""",
        (page.login, to_json(ids), page.id),
    )


def _merged(stored: DocumentLinks | None, read: DocumentLinks | None) -> DocumentLinks | None:
    """What was not read whole adds to the links known before, and takes none away."""
    if stored is None or read is None:
        return read or stored
    pairs = zip(outlinks.groups_of(stored), outlinks.groups_of(read), strict=True)
    merged = outlinks.with_links(read, (list(dict.fromkeys(old + new)) for old, new in pairs))
    merged.yielded = stored.yielded | {
        name: list(dict.fromkeys(stored.yielded.get(name, []) + new))
        for name, new in read.yielded.items()
    }
    return merged
