"""The producer: keeps the frontier filled from the index, and notices when a pass is over."""

import asyncio

from anyio import to_thread

from crawler.engine.clock import Clock, wait
from crawler.engine.workers import Workers
from crawler.engine.writer import Writer
from crawler.model import urls
from crawler.schedule.breaker import HostRecord
from crawler.schedule.frontier import Frontier
from crawler.schedule.plan import RETRY
from crawler.store.db.database import Database
from crawler.store.links import reach
from crawler.store.write import corrections, queue, screening

_LOOK_AGAIN = 0.5
_QUESTIONS_EVERY = 5.0
_TIDY_EVERY = 600.0
# Each round walks over all hosts in the window, so rounds keep this far apart while work flows.
_SHORTEST_ROUND = 0.01
_LONGEST_SLEEP = 30.0
_LONGEST_HOLD = 60.0  # of a doubtful answer under `run`, where a host's work may never end


class Producer:
    def __init__(
        self,
        db: Database,
        frontier: Frontier,
        workers: Workers,
        writer: Writer,
        clock: Clock,
        cutoff: float | None,
    ) -> None:
        """Takes the URLs due by `cutoff`; with None, takes them as they fall due, for ever."""
        self.expects_more = True  # until intake is done
        self._db = db
        self._frontier = frontier
        self._workers = workers
        self._writer = writer
        self._clock = clock
        self._cutoff = cutoff
        self._started = clock.now()
        self._cursor: queue.Cursor = (0.0, 0)
        self._wake = asyncio.Event()
        self._store_changed = True
        self._next_questions = 0.0
        self._tidied_at = self._started
        self.last_round: float | None = None
        if cutoff is None:
            frontier.longest_hold = _LONGEST_HOLD
        workers.on_hunger = self._wake.set
        writer.on_commit = self.look_again

    def look_again(self) -> None:
        self._store_changed = True
        self._wake.set()

    async def run(self) -> None:
        frontier = self._frontier
        while True:
            self._wake.clear()
            self.last_round = self._clock.now()
            frontier.wants_more = False
            was_empty, is_final = not frontier.hosts, not self.expects_more
            cutoff = self._cutoff or self._clock.now()
            if self._store_changed or was_empty:
                self._store_changed = False
                await self._admit_hosts(cutoff)
                await self._admit_questions()
            if await self._tidy(is_idle=was_empty and not frontier.hosts):
                continue
            if was_empty and not frontier.hosts:
                if is_final and self._cutoff is not None and not self._store_changed:
                    return
                await self._sleep(cutoff)
                continue
            await self._load_hosts()
            await self._load_tasks(cutoff)
            await self._load_witnesses()
            frontier.review(self._clock.now())
            frontier.evict(self._clock.now(), self._writer.saving)
            self._workers.dispatch()
            if frontier.hosts:
                if frontier.in_flight:
                    await asyncio.sleep(_SHORTEST_ROUND)
                await wait(self._wake, _LOOK_AGAIN)
                self._store_changed |= not self._wake.is_set()

    async def _tidy(self, *, is_idle: bool) -> bool:
        """Delist what links no longer reach. That waits, since a link may only have moved."""
        now = self._clock.now()
        if not is_idle and (self._cutoff is not None or now < self._tidied_at + _TIDY_EVERY):
            return False
        self._tidied_at = now
        if not await to_thread.run_sync(reach.is_untidy, self._db):
            return False
        await self._writer.tidy()
        return True

    async def _sleep(self, now: float) -> None:
        due = None if self._cutoff else await to_thread.run_sync(queue.next_due, self._db, now)
        await wait(
            self._wake, min(due - self._clock.now(), _LONGEST_SLEEP) if due else _LONGEST_SLEEP
        )

    async def _admit_hosts(self, cutoff: float) -> None:
        frontier, now = self._frontier, self._clock.now()
        horizon = now
        if self._cutoff is not None and not frontier.crowded:
            # A pass waits for a Crawl-delay, within the bounds of retry.max_wait.
            max_wait = frontier.world.settings.retry.max_wait
            horizon = max(now, self._started + max_wait, frontier.latest_sleeper)
        due = await to_thread.run_sync(
            queue.due_hosts, self._db, cutoff, horizon, self._cursor, frontier.most_hosts + 1
        )
        was_crowded, frontier.crowded = frontier.crowded, False
        for found in due:
            if found.origin in frontier.hosts:
                frontier.hosts[found.origin].more = True
            elif len(frontier.hosts) < frontier.most_hosts:
                frontier.host(found.origin)
                self._cursor = (found.ready, found.id)
            else:
                frontier.crowded = True
        if was_crowded and not frontier.crowded:
            self.look_again()

    async def _admit_questions(self) -> None:
        frontier = self._frontier
        # A question that is committed during the read is merely asked once more.
        if self._clock.now() >= self._next_questions or not frontier.hosts:
            self._next_questions = self._clock.now() + _QUESTIONS_EVERY
            for task in await to_thread.run_sync(
                corrections.questions, self._db, frontier.world.run
            ):
                if not frontier.holds(task.id):
                    frontier.add(frontier.host(urls.origin_of(task.url)), [task], self._clock.now())

    async def _load_hosts(self) -> None:
        hosts = self._frontier.hosts
        if origins := [origin for origin, host in hosts.items() if not host.loaded]:
            for stored in await to_thread.run_sync(queue.stored_hosts, self._db, origins):
                host, now = hosts[stored.origin], self._clock.now()
                host.load(stored.record or HostRecord(), stored.robots, stored.not_before, now)
                self._frontier.add(host, [], now)

    async def _load_witnesses(self) -> None:
        for host in [host for host in self._frontier.doubting if host.doubts.wants_witnesses]:
            record, doubts = host.record, host.doubts
            turn = self._frontier.world.run + (host.spell.probes if host.spell else 0)
            doubts.witnesses = await to_thread.run_sync(
                screening.witnesses, self._db, host.origin, record.good_url, turn
            )
            if host.spell is not None:
                doubts.spell = await to_thread.run_sync(
                    screening.answer_in, self._db, host.origin, host.spell.fault
                )
            doubts.wants_witnesses = False

    async def _load_tasks(self, cutoff: float) -> None:
        frontier = self._frontier
        hosts = frontier.hungry()
        if not hosts:
            return
        # Copied before the read: a URL that is committed during it must not be loaded again.
        held = [url_id for host in hosts for url_id in host.held]
        demands = [queue.Demand(h.origin, not h.given_up and cutoff != RETRY) for h in hosts]
        policy = self._writer.ledger.policy
        loaded = await to_thread.run_sync(
            queue.due_tasks, self._db, demands, held, frontier.share, cutoff, policy
        )
        now = self._clock.now()
        for host, (tasks, more) in zip(hosts, loaded, strict=True):
            host.more = more
            frontier.add(host, tasks, now)
