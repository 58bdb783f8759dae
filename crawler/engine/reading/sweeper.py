"""When sources are swept: at the end of a pass, before it if a scope is new, and under `run` now and then."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import TypeVar

import anyio
from anyio import from_thread, to_thread

from crawler.engine.clock import Clock, wait
from crawler.engine.intake import Intake, Silence
from crawler.engine.job import ResolvedJob, reading_rules
from crawler.engine.reading.readers import Readers, Transact, open_pools
from crawler.errors import first_error
from crawler.isolation.signals import loop_in_thread
from crawler.links import referrers
from crawler.links.graph import Graph
from crawler.links.sweep import Sweep
from crawler.links.trials import ANSWERED
from crawler.model.links import Unswept
from crawler.model.settings import Settings
from crawler.store.db.database import Database
from crawler.store.query import observations
from crawler.store.query.links import REFERRERS_ARE_STALE
from crawler.store.write.recorder import Recorder

T = TypeVar("T")

_AT_THE_LATEST = 600.0  # for a crawler that is never idle
_MOST_OF_THE_TIME = 0.1


class Sweeper:
    def __init__(
        self, db: Database, transact: Transact, graph: Graph, readers: Readers, clock: Clock
    ) -> None:
        self._db, self._transact, self._graph = db, transact, graph
        self._readers, self._clock = readers, clock
        # Sources that wait for a spell to end or a loss to be confirmed, with `graph.changes` then.
        self._withheld: dict[int, int] = {}

    async def run(self, is_wanted: asyncio.Event) -> None:
        while True:
            await wait(is_wanted, _AT_THE_LATEST)
            is_wanted.clear()
            began = self._clock.now()
            if await self.sweep():
                await asyncio.sleep((self._clock.now() - began) / _MOST_OF_THE_TIME)

    async def settle(self, least: Unswept) -> None:
        """Read and sweep in turn, until neither changes anything. It takes no request."""
        changes = -1
        while changes != self._graph.changes and await self._due(least):
            await self._readers.until_idle()
            changes = self._graph.changes
            await self._sweep_sources(least)

    async def sweep(self) -> bool:
        """Returns whether there was anything to do."""
        for source in await to_thread.run_sync(self._to_review, await self._due(Unswept.LINKS)):
            while await self._transact(partial(self._review, source)):
                pass
        has_swept = await self._sweep_sources(Unswept.LINKS)
        if not await to_thread.run_sync(self._db.meta, REFERRERS_ARE_STALE):
            return has_swept
        steps = referrers.changes(self._db)
        while rows := await to_thread.run_sync(_until_result, steps):
            await self._transact(partial(_save_referrers, rows))
        await self._transact(lambda recorder: recorder.db.set_meta(REFERRERS_ARE_STALE, None))
        return True

    def _to_review(self, unswept: list[int]) -> list[int]:
        sql = "SELECT id AS item FROM sources WHERE options ->> 'take' = 'text'"
        return [
            source
            for source in self._db.decoded(int, sql)
            if source in unswept or self._db.value(f"SELECT 1 {ANSWERED} LIMIT 1", (source,))
        ]

    def _review(self, source: int, _: Recorder) -> bool:
        return self._graph.review_trials(source)

    async def _due(self, least: Unswept) -> list[int]:
        def due() -> list[int]:
            sql = f"SELECT id AS item FROM sources WHERE unswept >= {least:d}"
            return [
                source
                for source in self._db.decoded(int, sql)
                if self._withheld.get(source) != self._graph.changes
                or not observations.is_waiting(self._db, source)
            ]

        return await to_thread.run_sync(due)

    async def _sweep_sources(self, least: Unswept) -> bool:
        due = await self._due(least)
        for source in due:
            sweep: Sweep = await self._transact(partial(self._begin, source))
            await to_thread.run_sync(_until_result, sweep.walk(self._db))
            await self._transact(partial(self._end, sweep))
        return bool(due)

    def _begin(self, source: int, recorder: Recorder) -> Sweep:
        self._graph.linked_meanwhile = set()
        cause = recorder.db.value("SELECT unswept FROM sources WHERE id = ?", (source,))
        return Sweep(self._graph, source, cause)

    def _end(self, sweep: Sweep, _: Recorder) -> None:
        sweep.apply(self._readers.rereading, self._clock.now())
        self._graph.linked_meanwhile = None
        if sweep.is_withheld:
            self._withheld[sweep.source] = self._graph.changes


def take_in_all(recorder: Recorder, job: ResolvedJob, settings: Settings) -> Intake:
    """Read lists and pages, and sweep, in the caller's transaction, for a command that runs no crawl."""
    graph = Graph(recorder, reading_rules(job, recorder.db, recorder.policy))
    graph.screens = settings.screens

    async def settle() -> Intake:
        has_work, db, clock = asyncio.Event(), recorder.db, Clock()

        async def transact(change: Callable[[Recorder], T]) -> T:
            has_work.set()
            return change(recorder)

        adopt_sources = partial(transact, lambda _: graph.adopt_sources())
        await adopt_sources()
        intake = Intake(transact, adopt_sources, clock, Silence(), settle=0)
        for source, stamp in await intake.catch_up(job):
            await intake.read_list(source, stamp)
        for pipe in job.pipes:
            await intake.read_pipe(pipe)
        async with AsyncExitStack() as stack, anyio.create_task_group() as group:
            pools = open_pools(stack, job, settings, lambda *_: None)
            readers = Readers(db, transact, graph, *pools, has_work, clock)
            group.start_soon(readers.run)
            await readers.until_idle()
            await Sweeper(db, transact, graph, readers, clock).settle(Unswept.LINKS)
            group.cancel_scope.cancel()
        return intake

    try:
        with loop_in_thread() as portal:  # the caller's thread may have a loop of its own
            return portal.call(settle)
    except ExceptionGroup as errors:
        raise first_error(errors) from None


def _save_referrers(rows: referrers.Rows, recorder: Recorder) -> None:
    referrers.save(recorder.db, rows)


def _until_result(steps: Iterator[T]) -> T | None:
    """In a thread, which a stop need not wait long for."""
    for result in steps:
        if result:
            return result
        from_thread.check_cancelled()
    return None
