"""One pass over a part of the store, in short pages. It ends even while a crawl goes on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from crawler.model.events import DOM_TYPE, Event, Observation
from crawler.model.history import GoodBody, History
from crawler.model.visit import Location
from crawler.store.bodies import bulk, catalog
from crawler.store.db import codec, histories, parallel
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import event_rows, requests, url_rows
from crawler.store.query.records import PAGE, id_ranges
from crawler.store.query.selector import Selector

T = TypeVar("T")
# Told how much of how much is done. A folder of text begins anew once all is read.
OnProgress = Callable[[int, int], None]

# Each URL once, at its first event after the cursor. Later writes can't move that.
_WITH_EVENTS = """urls.id IN (SELECT url FROM events
    WHERE seq > :low AND seq <= :high AND coalesce(previous, 0) <= :after)"""
_BODY_CHANGED = """EXISTS (
    WITH RECURSIVE recent(seq) AS (SELECT urls.last_event
        UNION ALL SELECT previous FROM recent CROSS JOIN events USING (seq) WHERE previous > :after)
    SELECT 1 FROM recent CROSS JOIN changes USING (seq) WHERE {new} IS NOT {old} AND {new} NOT NULL)"""
_DATA_CHANGED = "EXISTS (SELECT 1 FROM carried_before WHERE url = urls.id AND seq > :after)"
# SQL for a row of `changes`: its body and the one before, as received and as rendered.
RECEIVED = {"new": "changes.body", "old": "before"}
RENDERED = {"new": "coalesce(dom, changes.body)", "old": "coalesce(dom_before, before)"}
# A page's first DOM is the same version as the shell that it was made from.
IS_FIRST_DOM = "dom NOT NULL AND dom_before IS NULL AND changes.body = before"


class BodyEvent(Struct, gc=False):
    """The part of an event that describes its body."""

    at: float
    sha256: str
    size: int = 0
    content_type: str | None = None
    headers: str | None = None
    status: int = 200


class StoredUrl(Struct, array_like=True, gc=False):
    """A URL, with the event that brought its last good body."""

    id: int
    url: str
    history: History
    rows: list[dict[str, Any]] | None  # of its lists, with its carried data
    arrival: BodyEvent | None
    functions: dict[str, str] = {}  # that requests have named, by handler

    def as_rendered(self) -> "StoredUrl":
        """With its DOM, if it has one, in place of its body."""
        dom = self.history.dom
        if dom is None or self.arrival is None:
            return self
        body = GoodBody(dom.seq, dom.sha256, final_url=dom.final_url)
        arrival = replace(
            self.arrival, at=dom.at, sha256=dom.sha256, size=dom.size, content_type=DOM_TYPE
        )
        return replace(self, history=replace(self.history, body=body), arrival=arrival)


class _StoredRow(Struct, array_like=True, gc=False):
    id: int
    url: str
    history: History
    rows: list[dict[str, Any]] | None
    arrival: codec.Packed | None
    carried: list[requests.Carried]


_Located = tuple[list[StoredUrl], dict[str, Location]]
_HOLDING = f"""SELECT format('[%d,%s,%s,%s,%s,%s]', urls.id, json_quote(urls.url),
    {histories.WITHOUT_VALIDATORS}, coalesce({url_rows.ROWS}, 'null'),
    coalesce((SELECT {codec.PACKED} FROM events WHERE seq = urls.body_seq), 'null'),
    {requests.CARRIED}) AS item FROM urls"""


def _body_event(event: Event) -> BodyEvent:
    assert isinstance(event, Observation)
    sha256, size = event.sha256 or "", event.size or 0
    return BodyEvent(event.at, sha256, size, event.content_type, event.headers, event.status or 200)


def _ignore(_done: int, _total: int) -> None:
    """A function of the module, so that a scan can be sent to a worker."""


class Scan:
    """What `selector` picks, of the URLs with an event after `after`, or of all with None."""

    def __init__(
        self,
        db: Database,
        selector: Selector,
        after: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.db, self.selector, self.after = db, selector, after
        self.last = db.last_id("events")
        self.position = 0  # the end of the page in hand: a seq, or without `after` a URL's id
        self._last_url = db.last_id("urls")
        self.on_progress = on_progress or _ignore
        self._pages = slice(None)

    def __getstate__(self) -> dict[str, object]:
        """A copy, as for a worker, reports no progress. The caller's function may hold anything."""
        return vars(self) | {"on_progress": _ignore}

    def spans(self, first: int, last: int) -> Iterator[dict[str, int]]:
        for low in range(first, last, PAGE)[self._pages]:
            self.position = min(low + PAGE, last)
            yield {"low": low, "high": self.position}
            self.on_progress(self.position - first, last - first)

    def report(self, share: float) -> None:
        """For a page that takes long: this share of it is done."""
        first, last = self._range()
        start = (self.position - first - 1) // PAGE * PAGE
        if self.position > first:
            self.on_progress(start + int(share * (self.position - first - start)), last - first)

    def _range(self) -> tuple[int, int]:
        return (0, self._last_url) if self.after is None else (self.after, self.last)

    def by_events(self) -> "Scan":
        return Scan(self.db, self.selector, self.after or 0, self.on_progress)

    def shared(self, work: Callable[["Scan"], Iterable[T]]) -> Iterator[T]:
        """What `work` gives for this scan, worked out on several cores, for one page at a time."""

        def page(number: int) -> list[T]:
            part = copy(self)
            part._pages = slice(number, number + 1)
            return list(work(part))

        spans = self.spans(*self._range())
        for results in parallel.each_part(self.db, page, len(range(*self._range(), PAGE))):
            next(spans)
            yield from results
        next(spans, None)

    def shared_as(self, kind: Any, work: Callable[["Scan"], Iterable[T]]) -> Iterator[T]:
        """For results of many small objects, which travel far faster as JSON than as pickles."""
        texts = self.shared(lambda part: map(to_json, work(part)))
        return (from_json(text, kind) for text in texts)

    def conditions(self, condition: str = "true") -> Iterator[tuple[str, dict[str, Any]]]:
        """For each page, what follows WHERE in a query on `urls`, and its values."""
        where, values = self.selector.for_urls()
        span = "urls.id > :low AND urls.id <= :high" if self.after is None else _WITH_EVENTS
        sql = f"{span} AND {where} AND {condition} ORDER BY urls.id"
        for bounds in self.spans(*self._range()):
            yield sql, values | bounds | {"after": self.after}

    def stored_urls(self) -> Iterator[list[StoredUrl]]:
        """Also of URLs whose only body turned out to be a stand-in, which have no arrival."""
        return self._stored(f"(urls.body IS NOT NULL OR {histories.field('verdicts')} IS NOT NULL)")

    def _stored(self, condition: str) -> Iterator[list[StoredUrl]]:
        for sql, values in self.conditions(condition):
            yield self._with_arrivals(
                self.db.decoded(_StoredRow, f"{_HOLDING} WHERE {sql}", values)
            )

    def named(self, names: list[str], *, any_url: bool = False) -> list[StoredUrl]:
        """Those of these URLs that the selector picks."""
        where, values = (Selector() if any_url else self.selector).for_urls()
        sql = f"{_HOLDING} WHERE urls.url IN (SELECT value FROM json_each(:names)) AND {where}"
        return self._with_arrivals(
            self.db.decoded(_StoredRow, sql, values | {"names": to_json(names)})
        )

    def _with_arrivals(self, page: list[_StoredRow]) -> list[StoredUrl]:
        arrivals = map(_body_event, codec.decode(self.db, [r.arrival for r in page if r.arrival]))
        found = [
            StoredUrl(r.id, r.url, r.history, r.rows, next(arrivals) if r.arrival else None)
            for r in page
        ]
        for stored, row in zip(found, page, strict=True):
            if row.carried:
                stored.rows = requests.laid_over(row.rows, row.carried)
                stored.functions = requests.functions(row.carried)
        return found

    def with_new_bodies(self, *, rendered: bool = False) -> Iterator[list[StoredUrl]]:
        """New carried data makes a body new too."""
        has_changed = _BODY_CHANGED.format_map(RENDERED if rendered else RECEIVED)
        has_changed = f"({has_changed} OR {_DATA_CHANGED})"
        condition = "urls.body IS NOT NULL AND NOT delisted"
        for page in self._stored(condition + (f" AND {has_changed}" if self.after else "")):
            yield [stored.as_rendered() for stored in page] if rendered else page

    def new_bodies(
        self, *, each_row: bool = False, rendered: bool = False, on_all_cores: bool = False
    ) -> Iterator[tuple[StoredUrl, BodyEvent, Iterator[bytes] | None]]:
        """Of listed URLs. A check that found no change makes no body new.

        With `each_row`, a URL comes once for each of its list rows, with that row alone.
        """

        def located(scan: Scan) -> Iterator[_Located]:
            for page in scan.with_new_bodies(rendered=rendered):
                if each_row:
                    page = [replace(held, rows=[row]) for held in page for row in held.rows or [{}]]
                hashes = {held.arrival.sha256 for held in page if held.arrival}
                yield page, catalog.locate(self.db, list(hashes))

        for page, found in self.shared_as(_Located, located) if on_all_cores else located(self):
            arrivals = [held.arrival for held in page if held.arrival]
            contents = self.read([arrival.sha256 for arrival in arrivals], found)
            yield from zip(page, arrivals, contents, strict=True)

    def events(self) -> Iterator[list[event_rows.EventRow]]:
        where, values = self.selector.for_events()
        rest = f"""FROM events CROSS JOIN urls ON urls.id = events.url
            WHERE seq > :low AND seq <= :high AND {where} ORDER BY seq"""
        head, columns = tuple[int, str, int], "seq, urls.url, events.run"
        for bounds in self.spans(self.after or 0, self.last):
            page = codec.read(self.db, head, columns, rest, values | bounds)
            rows = [event_rows.EventRow(seq, url, run, event) for (seq, url, run), event in page]
            yield event_rows.with_notes(self.db, rows)

    def read(
        self, hashes: Sequence[str], found: dict[str, Location] | None = None
    ) -> Iterator[Iterator[bytes] | None]:
        """Each of these bodies in pieces, or None if retention or a repair has removed it."""
        found = catalog.locate(self.db, list(set(hashes))) if found is None else found
        contents = bulk.read_many(self.db, [found[sha256] for sha256 in hashes if sha256 in found])
        for sha256 in hashes:
            yield next(contents) if sha256 in found else None

    def list_columns(self) -> dict[str, set[str]]:
        """Also those of carried data, in the order they first appear, each with its JSON types."""
        columns: dict[str, set[str]] = {}
        # An integer that a float can't hold exactly has a type of its own.
        sql = f"""SELECT DISTINCT key, CASE WHEN type IN ('true', 'false') THEN 'boolean'
                WHEN type != 'integer' OR value BETWEEN {-(2**53)} AND {2**53} THEN type
                WHEN typeof(value) = 'integer' THEN 'long' ELSE 'text' END
            FROM (SELECT data FROM listings WHERE url BETWEEN ?1 AND ?2
                UNION ALL SELECT data FROM urls CROSS JOIN requests USING (url)
                WHERE {requests.ANY} AND id BETWEEN ?1 AND ?2 AND standing
            ), json_each(data) WHERE data IS NOT NULL"""
        spans = id_ranges(self.db, 10 * PAGE)
        for found in parallel.each_part(
            self.db, lambda n: self.db.execute(sql, spans[n]), len(spans)
        ):
            for name, kind in found:
                columns.setdefault(name, set()).update({kind} - {"null"})
        return columns
