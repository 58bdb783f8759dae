"""URLs' rows as records, and the chains of their events."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from crawler.model.events import Event
from crawler.model.history import History, fold, looks_back, replay
from crawler.model.links import Role
from crawler.schedule import plan
from crawler.schedule.plan import Due, Listing, Policy, Position
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, to_json

PAGE = 2000
HAS_LINKS = "EXISTS (SELECT 1 FROM reach)"

# What the sources say about the URL `urls.id`. Of a list being re-read, the newer rows count.
# SQLite answers the tests of whole tables once for each statement.
LISTING = f"""json_array(
    iif(EXISTS (SELECT 1 FROM sources WHERE revisit IS NOT NULL), (SELECT min(revisit) FROM sources
        WHERE id IN (SELECT source FROM listings WHERE url = urls.id
            UNION ALL SELECT source FROM reach WHERE url = urls.id))),
    (SELECT checksum FROM listings WHERE url = urls.id AND checksum IS NOT NULL
        ORDER BY source DESC, generation DESC LIMIT 1),
    iif({HAS_LINKS}, (SELECT max(role) FROM reach WHERE url = urls.id
        AND (role >= {Role.PAGE} OR NOT EXISTS (SELECT 1 FROM listings WHERE url = urls.id)))),
    iif({HAS_LINKS}, (SELECT min(options ->> 'every') FROM reach JOIN sources ON id = source
        WHERE url = urls.id AND role >= {Role.SITEMAP})),
    iif(EXISTS (SELECT 1 FROM page_links WHERE lost_at NOT NULL),
        (SELECT lost_at FROM page_links WHERE page = urls.id)))"""


def entry_sql(history: str) -> str:
    """SQL for the row `urls` as the JSON of a `UrlRecord`."""
    return f"""format('[%d,%s,%d,%d,%d,%d,%s,%s,%s,%s]', urls.id, json_quote(urls.url), urls.host,
        want, last_event, urls.body, {histories.POSITION}, {history}, {LISTING}, json_quote(login))"""


_LOAD = f"""SELECT {entry_sql(histories.HISTORY)} AS item
    FROM json_each(?) CROSS JOIN urls ON urls.id = value"""
EventChain = list[tuple[int, int, Event]]  # one URL's (seq, run, event), oldest first
# A row of `changes`: the event, the body after and before it, and likewise the DOM.
BodyChange = tuple[int, str | None, str | None, str | None, str | None]


class UrlRecord(Struct, array_like=True, gc=False):
    id: int
    url: str
    host: int
    want: int
    last_event: int  # 0 without one
    body_id: int  # likewise
    position: Position  # as it is stored
    history: History
    listing: Listing
    login: str | None

    def due(self, policy: Policy) -> Due:
        return plan.due(self.history, self.listing, self.want, policy)

    def take(self, db: Database, seq: int, run: int, event: Event) -> BodyChange | None:
        """Fold an event in. One that looks back must be in the store already."""
        before, self.last_event = self.history.current, seq
        dom_before = self.history.current_dom if self.history.dom else None
        if looks_back(event):
            self.history = replay(chain(db, seq))
        else:
            fold(self.history, seq, run, event)
        after, dom = self.history.current, self.history.current_dom if self.history.dom else None
        if after != before or dom != dom_before:
            return seq, after, before, dom, dom_before
        return None


def chains(db: Database, last_events: list[int], most: int = -1) -> dict[int, EventChain]:
    """The events that lead up to each of these, `most` in all. Each names the one before it."""
    rest = """FROM (WITH RECURSIVE chain(last, link) AS (
            SELECT value, value FROM json_each(?)
            UNION ALL SELECT last, previous FROM chain CROSS JOIN events ON seq = link
            WHERE previous < link LIMIT ?
        ) SELECT * FROM chain) CROSS JOIN events ON seq = link ORDER BY seq"""
    stories: dict[int, EventChain] = {last: [] for last in last_events}
    values = to_json(last_events), most
    for (last, seq, run), event in codec.read(
        db, tuple[int, int, int], "last, seq, run", rest, values
    ):
        stories[last].append((seq, run, event))
    return stories


def chain(db: Database, last_event: int) -> EventChain:
    return chains(db, [last_event])[last_event]


def event_at(db: Database, seq: int) -> Event:
    return codec.at(db, [seq])[seq]


def load(db: Database, ids: Iterable[int]) -> dict[int, UrlRecord]:
    return {entry.id: entry for entry in db.decoded(UrlRecord, _LOAD, (to_json(sorted(set(ids))),))}


def id_ranges(db: Database, size: int = PAGE) -> list[tuple[int, int]]:
    """The first and the last id of each part of the URLs."""
    return [(low + 1, low + size) for low in range(0, db.last_id("urls"), size)]


def id_pages(db: Database, condition: str = "true") -> Iterator[list[int]]:
    after = 0
    sql = f"SELECT id AS item FROM urls WHERE id > ? AND ({condition}) ORDER BY id LIMIT {PAGE}"
    while ids := db.decoded(int, sql, (after,)):
        yield ids
        after = max(ids)
