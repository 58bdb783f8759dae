"""The bodies that URLs have had, each with what is needed to read its text."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from crawler.model.classify import is_html
from crawler.model.events import DOM_TYPE, Event, Fetched, Observation, Rendered
from crawler.model.history import replay
from crawler.model.links import Role
from crawler.store.db import codec, hashes, histories
from crawler.store.db.database import Database, to_json
from crawler.store.query import observations, requests, url_rows
from crawler.store.query.records import EventChain, chain
from crawler.store.query.scan import IS_FIRST_DOM, RENDERED, Scan, StoredUrl
from crawler.store.query.selector import Selector

_CANDIDATES = 1000
# SQL for the row `events`.
_REDIRECTS = codec.names_field("final_url")
_SUCCESS = codec.CODES["fetched"], codec.CODES["unchanged"]
# It is mostly the event just before, which costs far less to look at than a recursion.
_EARLIER_SUCCESS = f"""coalesce(
    (SELECT seq FROM events AS other WHERE other.seq = events.previous AND other.kind IN {_SUCCESS}),
    (WITH RECURSIVE back(link) AS (SELECT events.previous UNION ALL
    SELECT other.previous FROM back CROSS JOIN events AS other ON other.seq = link
    WHERE other.kind NOT IN {_SUCCESS}) SELECT min(link) FROM back))"""


class Version(Struct, array_like=True, frozen=True, gc=False):
    """A URL's body from the event `seq` on. Without `sha256`, it has none from then on."""

    url: str
    seq: int
    at: float
    sha256: str | None = None
    content_type: str | None = None
    final_url: str | None = None
    is_dom: bool = False

    @property
    def address(self) -> str:
        return self.final_url or self.url


class PageFacts(Struct, array_like=True, gc=False):
    """All that a `Page` is made of, besides the body."""

    version: Version
    headers: str | None
    data: dict[str, Any]
    status: int = 200
    functions: dict[str, str] = {}  # as in `StoredUrl`


def facts_of(stored: StoredUrl) -> PageFacts:
    arrival, data = stored.arrival, stored.rows[0] if stored.rows else {}
    if arrival is None:
        return PageFacts(last_good(stored), None, data)
    return PageFacts(last_good(stored), arrival.headers, data, arrival.status, stored.functions)


def last_good(stored: StoredUrl) -> Version:
    """A rendered page's is its DOM."""
    if stored.history.dom is None:
        return as_received(stored)
    return replace(as_received(stored.as_rendered()), is_dom=True)


def as_received(stored: StoredUrl) -> Version:
    arrival, body = stored.arrival, stored.history.body
    if arrival is None or body is None:
        return Version(stored.url, stored.history.seq, stored.history.seen)
    return Version(
        stored.url, body.seq, arrival.at, arrival.sha256, arrival.content_type, body.final_url
    )


def current(stored: StoredUrl) -> Version:
    """A URL that is gone or delisted has no body."""
    if stored.history.current is None:
        return Version(stored.url, stored.history.seq, stored.history.seen)
    return last_good(stored)


def at_event(db: Database, url: str, seq: int, sha256: str) -> Version:
    return facts_after(chain(db, seq), url, sha256).version


def latest(db: Database, url: str, most: int) -> tuple[tuple[int, str], ...]:
    """The bodies that a URL has had, from its last good one back, each after its event."""
    sql = f"""WITH RECURSIVE back(seq) AS (SELECT last_event FROM urls WHERE url = ?
            UNION ALL SELECT previous FROM back CROSS JOIN events USING (seq))
        SELECT seq, {hashes.hex_of(RENDERED["new"])}, {IS_FIRST_DOM} FROM back CROSS JOIN changes USING (seq)
        WHERE {RENDERED["new"]} NOT NULL AND {RENDERED["new"]} IS NOT {RENDERED["old"]}
        ORDER BY seq DESC LIMIT ?"""
    found, is_shell = [], False
    for seq, sha256, is_first_dom in db.execute(sql, (url, most)):
        if not is_shell:
            found.append((seq, sha256))
        is_shell = is_first_dom
    return tuple(found)


def facts_after(
    story: EventChain, url: str, sha256: str, rows: list[dict[str, Any]] | None = None
) -> PageFacts:
    """A body can come back by a 304, a relisting or a correction, and those don't describe it."""
    events = [event for _, _, event in reversed(story)]
    seq, data = story[-1][0], rows[0] if rows else {}
    for event in events:
        if isinstance(event, Rendered) and event.sha256 == sha256:
            version = Version(url, seq, events[0].at, sha256, DOM_TYPE, event.final_url, True)
            fetched = next((e for e in events if isinstance(e, Fetched)), Fetched(at=0))
            return PageFacts(version, fetched.headers, data, fetched.status or 200)
        if isinstance(event, Observation) and event.sha256 == sha256 and event.content_type:
            latest = next(e for e in events if isinstance(e, Observation) and e.sha256 == sha256)
            version = Version(url, seq, events[0].at, sha256, event.content_type, latest.final_url)
            return PageFacts(version, event.headers, data, event.status or 200)
    return PageFacts(Version(url, seq, events[0].at, sha256), None, data)


def carried_at(db: Database, stored: StoredUrl, facts: PageFacts, seq: int) -> PageFacts:
    """With the carried data and the functions that the URL had after that event."""
    sql = f"""SELECT json_array(json({url_rows.ROWS}), json(carried)) AS item
        FROM urls CROSS JOIN carried_before ON carried_before.url = id
        WHERE id = ? AND seq > ? ORDER BY seq LIMIT 1"""
    for listed, carried in db.decoded(tuple[Any, list[requests.Carried]], sql, (stored.id, seq)):
        rows = requests.laid_over(listed, carried)
        return replace(facts, data=rows[0] if rows else {}, functions=requests.functions(carried))
    return replace(facts, functions=stored.functions)


def history(scan: Scan, last: int) -> Iterator[list[tuple[int, Version]]]:
    """Each change of a body or of its address after the scan's start and up to `last`, with its run."""
    where, values = Selector(host=scan.selector.host, url=scan.selector.url).for_events()
    columns = f"seq, urls.url, events.run, {hashes.hex_of(RENDERED['new'])}"
    rest = f"""FROM changes CROSS JOIN events USING (seq) CROSS JOIN urls ON urls.id = events.url
        WHERE changes.seq > :low AND changes.seq <= :high AND {where}
        AND {RENDERED["new"]} IS NOT {RENDERED["old"]} ORDER BY changes.seq"""

    def version(url: str, seq: int, sha256: str | None, event: Event) -> Version:
        if sha256 is None:
            return Version(url, seq, event.at)
        if isinstance(event, Fetched) and event.sha256 == sha256:
            return Version(url, seq, event.at, sha256, event.content_type, event.final_url)
        if isinstance(event, Rendered) and event.sha256 == sha256:
            return Version(url, seq, event.at, sha256, DOM_TYPE, event.final_url, is_dom=True)
        return at_event(scan.db, url, seq, sha256)

    for bounds in scan.spans(scan.after or 0, last):
        page = codec.read(scan.db, tuple[int, str, int, str | None], columns, rest, values | bounds)
        found = {seq: (run, version(url, seq, sha256, e)) for (seq, url, run, sha256), e in page}
        found = _moves(scan.db, where, values | bounds) | found
        yield [found[seq] for seq in sorted(found)]


def _moves(db: Database, where: str, values: dict[str, Any]) -> dict[int, tuple[int, Version]]:
    """By seq, the events at which a URL gave its old body from another address."""
    sql = f"""SELECT json_array(seq, urls.url, events.run, earlier) AS item FROM (
            SELECT *, {_EARLIER_SUCCESS} AS earlier FROM events
            WHERE seq > :low AND seq <= :high AND kind = {codec.CODES["unchanged"]}) AS events
        CROSS JOIN urls ON urls.id = events.url WHERE {where} AND ({_REDIRECTS}
            OR (SELECT {_REDIRECTS} FROM (SELECT earlier AS wanted) CROSS JOIN events ON seq = wanted))"""
    rows = db.decoded(tuple[int, str, int, int | None], sql, values)
    answers = observations.at(db, {seq for row in rows for seq in (row[0], row[3]) if seq})
    moves = {}
    for seq, url, run, earlier in rows:
        if earlier and answers[seq].final_url != answers[earlier].final_url:
            state = replay(chain(db, seq))
            if sha256 := state.current_dom or state.current:
                moves[seq] = run, at_event(db, url, seq, sha256)
    return moves


def last_before(db: Database, moment: float, after: int, last: int) -> int:
    """The seq from `after` to `last` up to which all those events are older than `moment`."""
    sql = "SELECT coalesce(min(seq) - 1, ?3) FROM events WHERE at >= ?1 AND seq > ?2 AND seq <= ?3"
    return int(db.value(sql, (moment, after, last)))


def is_selected(db: Database, selector: Selector, seq: int) -> bool:
    where, values = selector.for_events()
    sql = (
        f"SELECT 1 FROM events CROSS JOIN urls ON urls.id = events.url WHERE seq = :seq AND {where}"
    )
    return bool(db.value(sql, values | {"seq": seq}))


def _with_role(db: Database, urls: list[str], role: str) -> set[str]:
    return _those(db, urls, f"EXISTS (SELECT 1 FROM reach WHERE reach.url = urls.id AND {role})")


def indexes(db: Database, urls: list[str]) -> set[str]:
    """Those that are sitemaps or feeds, whatever type their server gives them."""
    return _with_role(db, urls, f"role >= {Role.SITEMAP:d}")


def _those(db: Database, urls: list[str], condition: str) -> set[str]:
    sql = f"""SELECT json_quote(url) AS item FROM json_each(?) CROSS JOIN urls ON url = value
        WHERE {condition}"""
    return set(db.decoded(str, sql, (to_json(urls),)))


def starts(db: Database, urls: list[str]) -> set[str]:
    return _with_role(db, urls, f"role = {Role.START:d}")


def named_by_user(db: Database, urls: list[str]) -> set[str]:
    return _those(db, urls, "EXISTS (SELECT 1 FROM listings WHERE listings.url = urls.id)")


def are_all_named(db: Database) -> bool:
    """Whether the user has listed every URL, as no link, sitemap or feed has led to any."""
    return not db.value("SELECT 1 FROM reach LIMIT 1")


def noindex_by_header(db: Database, urls: list[str]) -> set[str]:
    said = histories.field("opt_outs")
    return _those(db, urls, f"""{said} LIKE '%"noindex"%' OR {said} LIKE '%"none"%'""")


def page_sources(db: Database, urls: list[str]) -> dict[str, set[int]]:
    """The sources that hold each URL, if any still does. Sitemaps, feeds and assets are left out."""
    sql = f"""SELECT json_array(urls.url, json((SELECT json_group_array(source) FROM (
            SELECT source FROM listings WHERE url = urls.id
            UNION SELECT source FROM reach WHERE url = urls.id)))) AS item
        FROM json_each(?) CROSS JOIN urls ON urls.url = value
        WHERE coalesce((SELECT max(iif(role = {Role.ASSET:d} AND (
                EXISTS (SELECT 1 FROM listings WHERE url = urls.id)
                OR source IN (SELECT id FROM sources WHERE NOT options ->> 'follow')),
                {Role.PAGE:d}, role)) FROM reach WHERE url = urls.id AND role > {Role.CHECK:d}),
            {Role.PAGE:d}) IN ({Role.PAGE:d}, {Role.START:d})"""
    return dict(db.decoded(tuple[str, set[int]], sql, (to_json(urls),)))


def has_routes(db: Database, url: str) -> bool:
    sql = "SELECT 1 FROM urls WHERE url > :url || '#' AND url < :url || '#0' LIMIT 1"
    return "#" not in url and bool(db.value(sql, {"url": url}))


def body_count(db: Database, origin: str) -> int:
    return int(db.value("SELECT good FROM hosts WHERE origin = ?", (origin,)) or 0)


def changed_by_origin(db: Database, after: int, last: int) -> list[tuple[str, int]]:
    return db.execute(
        """SELECT origin, count(*) FROM changes CROSS JOIN events USING (seq)
        CROSS JOIN urls ON urls.id = events.url CROSS JOIN hosts ON hosts.id = urls.host
        WHERE changes.seq > ? AND changes.seq <= ? GROUP BY hosts.id""",
        (after, last),
    )


def sample(db: Database, origin: str, size: int) -> list[tuple[str, str | None]]:
    """The hashes and types of some of an origin's pages, spread evenly over its URLs."""
    rest = f"""FROM (SELECT coalesce({histories.field("dom[0]")}, body_seq) AS body_seq,
            row_number() OVER (ORDER BY url) AS place FROM urls
            WHERE url >= :origin || '/' AND url < :origin || '0' AND body IS NOT NULL AND NOT delisted)
        CROSS JOIN events ON seq = body_seq WHERE place % :step = 0 ORDER BY place"""
    step = body_count(db, origin) // _CANDIDATES + 1
    found = codec.read(db, tuple[int], "seq", rest, {"origin": origin, "step": step})
    pages = {
        event.sha256: kind
        for _, event in found
        if isinstance(event, Rendered) or (isinstance(event, Observation) and not event.looks_empty)
        if event.sha256 and is_html(kind := getattr(event, "content_type", DOM_TYPE))
    }
    listed, count = list(pages.items()), min(size, len(pages))
    return [listed[n * len(listed) // count] for n in range(count)]
