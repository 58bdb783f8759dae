"""The single writer. Bodies are synced, then one transaction is committed, then URLs are released."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio
from anyio import to_thread

from crawler.blame.spells.groups import HeldAnswer
from crawler.engine import commit
from crawler.engine.clock import Clock, wait
from crawler.engine.reading.arrivals import Arrivals
from crawler.engine.run_totals import OddPages, RunTotals
from crawler.engine.wakeup import Wakeup
from crawler.fetch.remote.fetchers import Fetchers
from crawler.links.graph import Graph
from crawler.model.events import SUCCESSES, Outcome
from crawler.model.links import Work
from crawler.model.summary import Download
from crawler.model.visit import OutcomeBatch
from crawler.observe.logs import Log
from crawler.schedule.frontier import Frontier
from crawler.store.admin import garbage
from crawler.store.query.screening import Examined, ScreeningContext
from crawler.store.write.recorder import Recorder
from crawler.store.write.renders import Renders

T = TypeVar("T")

_COMMIT_EVERY = 0.05
_LAST_WAIT_FOR_LINKS = 2.0
_ESTABLISHED_AFTER = 60.0  # under `run`, which has no passes


class Writer:
    def __init__(
        self,
        graph: Graph,
        frontier: Frontier,
        fetchers: Fetchers,
        arrivals: Arrivals,
        totals: RunTotals,
        wakeup: Wakeup,
        clock: Clock,
        log: Log,
    ) -> None:
        self.graph, self.recorder = graph, (recorder := graph.recorder)
        self.renders = Renders(recorder)
        self.run_states = recorder.run_states.copy()
        self.totals = totals
        self.downloads: list[Download] = []
        self.fetcher_cpu = 0.0  # seconds, of the busiest
        self.transactions = 0
        self.storage_down_since: float | None = None
        self.unparsed: deque[tuple[str, str]] = deque(maxlen=5)  # the latest URLs, each with why
        self.odd_pages = OddPages()
        self.busy_since: float | None = None
        self.committing_since: float | None = None
        self.broken = False  # a commit failed, and must not be tried again
        self.has_pages = {work: asyncio.Event() for work in Work}
        self.wants_sweep = asyncio.Event()
        self._wakeup = wakeup
        self._frontier = frontier
        self._fetchers = fetchers
        self._arrivals = arrivals
        self._clock = clock
        self._log = log
        self._connection = asyncio.Lock()
        self._cycle = asyncio.Lock()
        self._has_work = asyncio.Event()
        self._hurry = asyncio.Event()

    async def transact(self, change: Callable[[Recorder], T]) -> T:
        """Make a change in a transaction of its own. Once begun, it is never cancelled."""

        def run() -> T:
            with self.recorder.db.transaction():
                return change(self.recorder)

        async with self._connection:
            self.busy_since = self._clock.now()
            try:
                result = await to_thread.run_sync(run)
            finally:
                self.busy_since = None
            self.run_states = self.recorder.run_states.copy()
            self.transactions += 1
            while self.graph.limits.news:
                rule, url = self.graph.limits.news.pop()
                if self._log.admits("link.stopped"):
                    self._log.warning("link.stopped", rule=rule, url=url)
            while self.graph.unread:
                self._note_unparsed(*self.graph.unread.pop())
        for work, has_pages in self.recorder.todo.has_pages.items():
            if has_pages:
                self.has_pages[work].set()
        self._wakeup.store_changed()
        return result

    async def adopt_sources(self) -> None:
        await self.transact(lambda _: self.graph.adopt_sources())
        self.wants_sweep.set()

    def nudge(self) -> None:
        """There may be something to commit soon. With nothing under way, waiting gains nothing."""
        self._has_work.set()
        if not (self._frontier.in_flight or self._arrivals.awaited):
            timer = self._frontier.next_timer
            if timer is None or timer > self._clock.now() + _COMMIT_EVERY:
                self._hurry.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._has_work.wait()
            next_commit = loop.time() + _COMMIT_EVERY
            self._has_work.clear()
            self._hurry.clear()
            await self.commit()
            self._fetchers.check()
            if self._frontier.in_flight:
                self._has_work.set()
            await wait(self._hurry, next_commit - loop.time())

    async def commit(self, *, flush: bool = False) -> None:
        async with self._cycle:
            await self._commit_or_break(flush=flush)

    async def close_packs(self) -> int:
        """Have the fetchers start new packs. Returns the id of the newest that is closed."""
        async with self._cycle:
            await self._commit_or_break(flush=True)
            return await self.transact(self._close_own_pack)

    def _close_own_pack(self, recorder: Recorder) -> int:
        self.renders.close_pack()
        return recorder.db.last_id("packs")

    async def collect(self, work: garbage.GarbageCollection, steps: Iterator[None]) -> None:
        """Take each step between two commits, while no fetcher relies on a body being in the store."""
        is_done = False
        while not is_done:
            async with self._cycle:
                work.spared = self._frontier.held_bodies() + self._arrivals.held_bodies()
                is_done = await self.transact(lambda _: garbage.is_done(steps))

    async def _commit_or_break(self, *, flush: bool) -> None:
        with anyio.CancelScope(shield=True):
            self.committing_since = self._clock.now()
            try:
                await self._commit(flush=flush)
            except BaseException:
                self.broken = True
                raise
            self.committing_since = None

    async def _take_batch(self, *, flush: bool) -> tuple[OutcomeBatch, Examined]:
        batch, arrivals = OutcomeBatch(more=True), self._arrivals
        if flush or not arrivals.is_full:  # or else the fetchers wait for the workers
            batch = await self._fetchers.take_batch(flush)
            self._note_storage(batch.storage_error)
            self.totals.bytes_received += batch.received
            self.downloads, self.fetcher_cpu = batch.downloads, batch.cpu
        if batch.outcomes:
            watch = self._watch(batch, self._clock.now())
            await arrivals.take(batch, watch, _COMMIT_EVERY, self.nudge)
        if flush:
            await arrivals.finish(_LAST_WAIT_FOR_LINKS)
        return batch, arrivals.give(batch)

    async def _commit(self, *, flush: bool) -> None:
        frontier, read = self._frontier, self._arrivals.read
        batch, examined = await self._take_batch(flush=flush)
        if batch.more:
            self._has_work.set()
        if batch.lost:
            frontier.release(batch.lost)
            self._wakeup.store_changed()
        decisions, now = frontier.take_decisions(), self._clock.now()
        if not (batch.outcomes or batch.bodies or decisions):
            return
        watch = self._watch(batch, now)
        recorded, changed, listed, screened = await self.transact(
            lambda recorder: commit.record(
                recorder, self.graph, batch, examined, read, decisions, watch, now
            )
        )
        held = {
            a.task.id for items in screened.values() for a in items if isinstance(a, HeldAnswer)
        }
        frontier.release(url_id for url_id, _ in batch.outcomes if url_id not in held)
        for url_id, _ in batch.outcomes + decisions.outcomes if read else ():
            if url_id not in held:
                read.pop(url_id, None)
        frontier.committed(decisions, screened, self._clock.now())
        self.totals.observations.update(event.kind for _, event in recorded)
        self.odd_pages.add(listed)
        self.totals.bytes_stored += sum(location.length for location in batch.bodies)
        for url, event in recorded:
            if event.kind not in SUCCESSES or self._log.shows_debug:
                self._log_event(url, event)
            if event.note is not None:
                self._note_unparsed(url, event.note)
        for url, event in changed:
            if self._log.admits("url.changed"):
                self._log.info("url.changed", url=url, size=event.size, sha256=event.sha256)

    def _note_unparsed(self, url: str, why: str) -> None:
        self.unparsed.append((url, why))
        if self._log.admits("link.unparsed"):
            self._log.warning("link.unparsed", url=url, why=why)

    def _watch(self, batch: OutcomeBatch, now: float) -> ScreeningContext:
        frontier = self._frontier
        began = (
            now - _ESTABLISHED_AFTER
            if self.recorder.policy.daemon
            else self.recorder.pass_started_at
        )
        hosts = frontier.owners(url_id for url_id, _ in batch.outcomes)
        records = {host.origin: host.health.record for host in hosts}
        return ScreeningContext(
            frontier.context.settings.screens,
            latest={origin: record.good_url for origin, record in records.items()},
            established={o for o, r in records.items() if r.good_url and r.first_worked < began},
            holding={host.origin for host in frontier.to_review},
            alarmed={host.origin for host in frontier.to_review if host.held_answers.is_alarmed},
            is_daemon=self.recorder.policy.daemon,
            is_rendering=self.recorder.todo.is_rendering,
            has_known_pages=any(host.has_known_pages for host in hosts),
        )

    def _note_storage(self, storage_error: str | None) -> None:
        if storage_error is not None and self.storage_down_since is None:
            self.storage_down_since = self._clock.now()
            self._log.warning("storage.down", error=storage_error)
        elif storage_error is None and self.storage_down_since is not None:
            self.storage_down_since = None
            self._log.info("storage.up")

    def _log_event(self, url: str, event: Outcome) -> None:
        name, log = f"url.{event.kind}", self._log
        if log.admits(name):
            write = {"failed": log.warning, "quarantined": log.warning}.get(event.kind, log.info)
            (log.debug if event.kind in SUCCESSES else write)(
                name,
                url=url,
                reason=event.reason,
                status=event.status,
                attempt=event.attempt,
                detail=event.detail,
                final_url=event.final_url,
                elapsed_ms=event.elapsed_ms,
            )
