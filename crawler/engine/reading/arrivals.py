"""Between the fetchers and the commit: workers read each followed page, and compare each changed body.

An outcome waits here for that while others are committed, so the writer never opens a body.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread
from msgspec.structs import replace

from crawler.content import readable
from crawler.engine.reading import comparing
from crawler.isolation.pool import CallFailedError, Pool
from crawler.links import reading
from crawler.links.graph import Graph, ReadPage
from crawler.links.reading import Context
from crawler.links.scopes import REACHES, Reach
from crawler.model import classify, urls
from crawler.model.events import Outcome
from crawler.model.links import Reading, Role
from crawler.model.losses import COMPARED_BYTES, Loss
from crawler.model.visit import SHORT, Location, OutcomeBatch
from crawler.schedule.frontier import Frontier
from crawler.schedule.host import Host
from crawler.store.bodies import catalog
from crawler.store.db.database import Database, to_json
from crawler.store.query.records import HAS_LINKS, load
from crawler.store.query.screening import Examined, ScreeningContext
from crawler.store.query.witnesses import StoredBody

_SLOW_AFTER = 1.0
_MOST_WAITING = 48 << 20
_OVERHEAD = 4 << 10  # what an outcome counts for
_LARGEST_STAND_IN = 64 << 10  # for a file that is no page
_MOST_LINKS = 2 << 20  # and its links, which take up to twice the size of their page

# A URL, whether it has a good body, whether it has had any good answer, and its reaches.
_Known = tuple[int, str, int, int, list[Reach]]
_KNOWN = f"""SELECT format('[%d,%s,%d,%d,%s]', urls.id, json_quote(url), body NOT NULL, last_event NOT NULL,
        iif({HAS_LINKS}, {REACHES}, '[]')) AS item
    FROM json_each(?) CROSS JOIN urls ON urls.id = value
    WHERE ? OR body NOT NULL OR ({HAS_LINKS} AND EXISTS (SELECT 1 FROM reach WHERE reach.url = urls.id))"""


@dataclass(slots=True)
class _Arrival:
    outcome: Outcome
    url: str
    memory: int = _OVERHEAD
    body: Location | bytes | None = None
    twin: int = 0
    context: Context | None = None  # if its links are wanted
    case: comparing.Case | None = None  # if it is to be compared
    found: "asyncio.Future[Reading | None] | None" = None
    compared: "asyncio.Future[Loss | None] | None" = None
    slow_at: Host | None = None

    @property
    def calls(self) -> "list[asyncio.Future[Any]]":
        return [call for call in (self.found, self.compared) if call and not call.done()]


class Arrivals:
    def __init__(self, db: Database, pool: Pool, graph: Graph, frontier: Frontier) -> None:
        self.read: dict[int, ReadPage] = {}  # until their outcomes are committed
        self.awaited: set[asyncio.Future[Any]] = set()  # the calls that should end in a moment
        self._db, self._pool, self._graph = db, pool, graph
        self._frontier = frontier
        self._waiting: dict[int, _Arrival] = {}

    @property
    def is_full(self) -> bool:
        return sum(arrival.memory for arrival in self._waiting.values()) > _MOST_WAITING

    def held_bodies(self) -> list[str]:
        """The stored bodies that only a waiting outcome names."""
        return [a.outcome.sha256 for a in self._waiting.values() if a.outcome.sha256]

    async def take(
        self,
        batch: OutcomeBatch,
        watch: ScreeningContext,
        patience: float,
        on_late: Callable[[], None],
    ) -> None:
        """Take the outcomes that must wait out of the batch, and give their workers a moment."""
        if not (watch.has_known_pages or _may_be_watched(batch, watch)):
            return  # as in the first pass over a list
        answered = {n: outcome for n, outcome in batch.outcomes if outcome.kind != "unchanged"}
        new = await to_thread.run_sync(self._sort_out, answered, batch, watch) if answered else {}
        batch.outcomes = [pair for pair in batch.outcomes if pair[0] not in new]
        folder, submit = self._db.layout.packs, self._pool.submit
        for arrival in new.values():
            if (context := arrival.context) and context.has_links and arrival.body is not None:
                size = arrival.outcome.size or arrival.memory
                arrival.found = submit(
                    reading.read_stored, folder, context, arrival.body, size=size
                )
            if arrival.case is not None:
                arrival.compared = submit(comparing.compare, folder, arrival.case)
        self._waiting |= new
        if calls := [call for arrival in new.values() for call in arrival.calls]:
            for late in (await asyncio.wait(calls, timeout=patience))[1]:
                self.awaited.add(late)
                late.add_done_callback(self.awaited.discard)
                late.add_done_callback(lambda _: on_late())
        if late_ids := [url_id for url_id, arrival in new.items() if arrival.calls]:
            asyncio.get_running_loop().call_later(_SLOW_AFTER, self._set_aside, late_ids)

    def _set_aside(self, ids: list[int]) -> None:
        """Answers that their host holds back until its last one must not wait for a slow parser."""
        for url_id in ids:
            if (arrival := self._waiting.get(url_id)) and arrival.slow_at is None:
                (arrival.slow_at,) = self._frontier.owners([url_id])
                arrival.slow_at.slow_to_read += 1
                self.awaited.difference_update(arrival.calls)

    async def finish(self, patience: float) -> None:
        """The URLs of outcomes that still wait after that stay due."""
        if calls := [call for arrival in self._waiting.values() for call in arrival.calls]:
            await asyncio.wait(calls, timeout=patience)

    def give(self, batch: OutcomeBatch) -> Examined:
        """Put the outcomes that are ready into the batch."""
        examined = Examined()
        for url_id, arrival in [pair for pair in self._waiting.items() if not pair[1].calls]:
            del self._waiting[url_id]
            if arrival.slow_at is not None:
                arrival.slow_at.slow_to_read -= 1
            outcome, context = arrival.outcome, arrival.context
            if context and (found := _reading(context, arrival.found)):
                examined.readings[url_id] = found
                self.read[url_id] = ReadPage(context, found)
                outcome = replace(outcome, note=found.note) if found.note else outcome
            if arrival.case and (loss := _loss(arrival.compared)):
                examined.losses[url_id] = loss
                if arrival.twin > 0:
                    examined.twins[url_id] = arrival.twin
                if arrival.case.is_seldom_changed:
                    examined.is_seldom_changed.add(url_id)
            batch.outcomes.append((url_id, outcome))
        return examined

    def _sort_out(
        self, answered: dict[int, Outcome], batch: OutcomeBatch, watch: ScreeningContext
    ) -> dict[int, _Arrival]:
        db, arrivals = self._db, dict[int, _Arrival]()
        may_be_watched = _may_be_watched(batch, watch)
        known = db.decoded(
            tuple[int, str, int, int, list[Reach]],
            _KNOWN,
            (to_json(list(answered)), may_be_watched),
        )
        compared = _to_compare(known, answered, batch, watch)
        for url_id, url, _, was_asked, reaches in known:
            outcome = answered[url_id]
            is_followed = reaches and outcome.kind == "fetched"
            context = (
                self._context(url_id, url, outcome, reaches, was_asked) if is_followed else None
            )
            if context or url_id in compared:
                arrival = arrivals[url_id] = _Arrival(outcome, url, context=context)
                arrival.body, arrival.twin = (
                    batch.contents.get(url_id),
                    batch.notices.get(url_id, 0),
                )
                arrival.memory += min(2 * (outcome.size or 0), _MOST_LINKS) if context else 0
                if arrival.body is not None or (context and context.role >= Role.SITEMAP):
                    size = len(batch.contents.get(url_id, b""))
                    arrival.memory += readable.memory_for(context.role if context else 0, size)
        if not arrivals:
            return {}
        located = {location.sha256: location for location in batch.bodies}
        hashes = [a.outcome.sha256 for a in arrivals.values()]
        if others := [sha256 for sha256 in hashes if sha256 and sha256 not in located]:
            located |= catalog.locate(db, others)
        for arrival in arrivals.values():
            if arrival.body is None:
                arrival.body = located.get(arrival.outcome.sha256 or "")
        answers = [
            (entry, StoredBody(entry.url, arrival.outcome, arrival.body))
            for entry in load(db, compared).values()
            if (arrival := arrivals[entry.id]).body is not None
        ]
        for url_id, case in comparing.cases(db, answers, watch.latest).items() if answers else ():
            arrivals[url_id].case = case
        return arrivals

    def _context(
        self, url_id: int, url: str, outcome: Outcome, reaches: list[Reach], was_asked: int
    ) -> Context | None:
        """None for a page that waits for a handler or the browser, and is read then."""
        scopes = self._graph.scopes
        context = Context(
            url_id,
            url,
            outcome.sha256,
            outcome.final_url,
            outcome.content_type,
            outcome.opt_outs,
            readable.next_page(outcome.headers),
            max([reach[1] for reach in reaches]),
            scopes.holders(self._db, reaches, outcome.final_url or url),
            scopes.rules,
            has_changed=bool(was_asked),
        )
        # A start page or a sitemap that has changed may be a stand-in, which its links can show.
        is_needed_now = context.role >= Role.START and was_asked
        return context if is_needed_now or self._graph.can_link(context) else None


def _may_be_watched(batch: OutcomeBatch, watch: ScreeningContext) -> bool:
    """Whether URLs without a body are looked at."""
    return bool(
        watch.alarmed or (batch.notices and watch.established) or any(batch.notices.values())
    )


def _to_compare(
    known: list[_Known], answered: dict[int, Outcome], batch: OutcomeBatch, watch: ScreeningContext
) -> set[int]:
    """The bodies that would replace another, and new ones that may be those of a bad spell."""
    chosen, alarmed, new = set(), set(watch.alarmed), []
    for url_id, url, has_body, _, _ in known:
        outcome, origin = answered[url_id], urls.origin_of(url)
        is_proven = outcome.kind == "fetched" and outcome.checksum is not None
        if outcome.kind not in ("fetched", "rejected") or is_proven or not watch.screens(origin):
            continue
        size, is_page = outcome.size or 0, classify.is_html(outcome.content_type)
        if has_body and (is_page or size <= COMPARED_BYTES):
            chosen.add(url_id)
            if size <= _LARGEST_STAND_IN:
                alarmed.add(origin)
        elif url_id in batch.notices and (
            batch.notices[url_id] != SHORT or origin in watch.established
        ):
            chosen.add(url_id)
        elif size <= (COMPARED_BYTES if is_page else _LARGEST_STAND_IN):
            new.append((url_id, origin))
    return chosen.union(url_id for url_id, origin in new if origin in alarmed)


def _loss(call: "asyncio.Future[Loss | None] | None") -> Loss | None:
    """A body that can't be read, or held against the last, is a plain change."""
    try:
        return call.result() if call else None
    except CallFailedError:
        return None


def _reading(context: Context, call: "asyncio.Future[Reading | None] | None") -> Reading | None:
    """None if its body could not be had just now."""
    if call is None:
        return None if context.has_links else reading.scoped(context, Reading())
    try:
        return call.result()
    except CallFailedError as error:
        return reading.unparsed(context, error)
