"""Between the fetchers and the commit: workers read each followed page, and compare each changed body.

An outcome waits here for that while others are committed, so the writer never opens a body.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread
from msgspec.structs import replace

from crawler.blame.spells import answers
from crawler.content import readable
from crawler.engine.reading import comparing
from crawler.isolation.pool import CallFailedError, Pool
from crawler.links import reading
from crawler.links.graph import Graph, ReadPage
from crawler.links.reading import Context
from crawler.links.scopes import REACHES, Reach
from crawler.model import urls
from crawler.model.events import SPELL_STATUS_REASONS, Outcome
from crawler.model.links import Reading, Role
from crawler.model.visit import Location, OutcomeBatch
from crawler.schedule.frontier import Frontier
from crawler.schedule.host import Host
from crawler.store.bodies import catalog
from crawler.store.db.database import Database, to_json
from crawler.store.query import screening
from crawler.store.query.records import HAS_LINKS, load
from crawler.store.query.screening import Examined, ScreeningContext

_SLOW_AFTER = 1.0
_MOST_WAITING = 48 << 20
_OVERHEAD = 4 << 10  # what an outcome counts for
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
    sample: bytes | None = None
    context: Context | None = None  # if its links are wanted
    sides: list[comparing.Side | None] | None = None  # if it is to be compared
    found: "asyncio.Future[Reading | None] | None" = None
    compared: "asyncio.Future[answers.Comparison] | None" = None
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
            if arrival.sides is not None:
                arrival.compared = submit(comparing.compare, folder, arrival.url, *arrival.sides)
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
        examined = Examined(batch.samples)
        for url_id, arrival in [pair for pair in self._waiting.items() if not pair[1].calls]:
            del self._waiting[url_id]
            if arrival.slow_at is not None:
                arrival.slow_at.slow_to_read -= 1
            outcome, context = arrival.outcome, arrival.context
            if context and (found := _reading(context, arrival.found)):
                examined.readings[url_id] = found
                self.read[url_id] = ReadPage(context, found)
                outcome = replace(outcome, note=found.note) if found.note else outcome
            if arrival.compared and not isinstance(arrival.compared.exception(), CallFailedError):
                examined.comparisons[url_id] = arrival.compared.result()
            if arrival.sample is not None:
                examined.samples[url_id] = arrival.sample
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
                arrival.body, arrival.sample = batch.contents.get(url_id), batch.samples.get(url_id)
                arrival.memory += min(2 * (outcome.size or 0), _MOST_LINKS) if context else 0
                if arrival.body is not None or (context and context.role >= Role.SITEMAP):
                    size = len(batch.contents.get(url_id, b""))
                    arrival.memory += readable.memory_for(context.role if context else 0, size)
        if not arrivals:
            return {}
        entries = list(load(db, compared).values())
        earlier = screening.earlier_answers(db, entries)
        located = {location.sha256: location for location in batch.bodies}
        outcomes = [a.outcome for a in arrivals.values()] + [
            o for pair in earlier for o in pair if o
        ]
        if others := [o.sha256 for o in outcomes if o.sha256 and o.sha256 not in located]:
            located |= catalog.locate(db, others)
        for arrival in arrivals.values():
            if arrival.body is None:
                arrival.body = located.get(arrival.outcome.sha256 or "")

        def side(outcome: Outcome, body: Location | bytes | None = None) -> comparing.Side:
            has_words = answers.has_words(outcome)
            return outcome, (body or located.get(outcome.sha256 or "")) if has_words else None

        for entry, before in zip(entries, earlier, strict=True):
            arrival = arrivals[entry.id]
            sides = [side(arrival.outcome, arrival.body), *(side(o) if o else None for o in before)]
            arrival.sides = sides if any(each and each[1] for each in sides) else None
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
    return bool(watch.established or watch.alarmed or batch.samples)


def _to_compare(
    known: list[_Known], answered: dict[int, Outcome], batch: OutcomeBatch, watch: ScreeningContext
) -> set[int]:
    """The bodies that would replace another, and new ones that may be those of a bad spell."""
    chosen, alarmed, new = set(), set(watch.alarmed), []
    for url_id, url, has_body, _, reaches in known:
        outcome, origin = answered[url_id], urls.origin_of(url)
        is_established = origin in watch.established
        if outcome.reason in SPELL_STATUS_REASONS:
            alarmed.update([origin] * bool(has_body or is_established))
        elif outcome.sha256 and outcome.kind != "failed":
            if has_body or url_id in batch.samples:
                chosen.add(url_id)
                alarmed.add(origin)
            elif answers.has_words(outcome):
                new.append((url_id, origin, is_established and reaches))
    return chosen.union(n for n, origin, is_watched in new if is_watched or origin in alarmed)


def _reading(context: Context, call: "asyncio.Future[Reading | None] | None") -> Reading | None:
    """None if its body could not be had just now."""
    if call is None:
        return None if context.has_links else reading.scoped(context, Reading())
    try:
        return call.result()
    except CallFailedError as error:
        return reading.unparsed(context, error)
