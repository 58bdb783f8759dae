"""The producer: keeps the frontier filled from the index, and notices when a pass is over."""

import asyncio

from anyio import to_thread

from crawler.blame.host_state import State
from crawler.engine.clock import wait
from crawler.engine.reading import comparing, rescreening
from crawler.engine.wiring import Parts
from crawler.model.visit import Task
from crawler.schedule import held_review
from crawler.schedule.plan import Position, Queue
from crawler.store.query import due, witnesses
from crawler.store.write import corrections

_LOOK_AGAIN = 0.5
_MADE_UP_URLS_EVERY = 5.0
# Each round walks over all hosts in the window, so rounds keep this far apart while work flows.
_SHORTEST_ROUND = 0.01
_LONGEST_SLEEP = 30.0


class Producer:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._db, self._cutoff = parts, parts.reader(), parts.cutoff
        self._frontier, self._wakeup, self._clock = parts.frontier, parts.wakeup, parts.clock
        self._expects_more = True  # until intake is done
        self._started = parts.clock.now()
        self._cursor = due.START
        self._next_made_up_urls = self._looked_at_all = 0.0
        self.last_loop_at: float | None = None
        # Due hosts whose URLs all wait for their parents, as of this many transactions.
        self._waiting: set[str] = set()
        self._waiting_since = 0

    def end_intake(self) -> None:
        self._expects_more = False
        self._wakeup.store_changed()

    async def run(self) -> None:
        frontier = self._frontier
        await rescreening.run(self._parts, self._db)
        while True:
            self._wakeup.event.clear()
            self.last_loop_at = self._clock.now()
            frontier.wants_more = False
            was_empty, is_final = not frontier.hosts, not self._expects_more
            was_all_read = self._has_read_all()
            cutoff = self._cutoff or Position.at(self._clock.now())
            if self._wakeup.has_store_changed or was_empty:
                self._wakeup.has_store_changed = False
                await self._admit_hosts(cutoff)
                await self._admit_made_up_urls()
            if was_all_read and was_empty and not frontier.hosts and await self._sweep():
                continue
            if was_empty and not frontier.hosts:
                is_over = is_final and was_all_read and not self._wakeup.has_store_changed
                if is_over and self._cutoff is not None:
                    return
                await self._sleep(cutoff.time)
                continue
            await self._load_hosts()
            await self._load_tasks(cutoff)
            await self._load_witnesses()
            frontier.review(self._clock.now())
            frontier.evict(self._clock.now(), is_reading=not self._has_read_all())
            self._parts.workers.dispatch()
            if frontier.hosts:
                if frontier.in_flight:
                    await asyncio.sleep(_SHORTEST_ROUND)
                await wait(self._wakeup.event, _LOOK_AGAIN)
                self._wakeup.has_store_changed |= not self._wakeup.event.is_set()

    def _has_read_all(self) -> bool:
        rendering = self._parts.rendering
        return self._parts.readers.is_idle and (rendering is None or rendering.is_idle)

    async def _sweep(self) -> bool:
        """Whether it may have made more work. It waits until all is fetched: a link may only have moved."""
        self._parts.writer.wants_sweep.set()
        return self._cutoff is not None and await self._parts.sweeper.sweep()

    async def _sleep(self, now: float) -> None:
        at = None if self._cutoff else await to_thread.run_sync(due.next_due, self._db, now)
        longest = _LOOK_AGAIN if self._waiting else _LONGEST_SLEEP
        await wait(self._wakeup.event, min(at - self._clock.now(), longest) if at else longest)

    async def _admit_hosts(self, cutoff: Position) -> None:
        frontier, now = self._frontier, self._clock.now()
        horizon = now
        if self._cutoff is not None and not frontier.has_waiting_hosts:
            # A pass waits for a Crawl-delay, within the bounds of retry.max_wait.
            max_wait = frontier.context.settings.retry.max_wait
            horizon = max(now, self._started + max_wait, frontier.latest_wake)
        hosts = await to_thread.run_sync(
            due.due_hosts, self._db, cutoff, horizon, self._cursor, frontier.most_hosts + 1
        )
        had_waiting_hosts, frontier.has_waiting_hosts = frontier.has_waiting_hosts, False
        # A host is due until its last URL is committed, and looking past those that it holds is dear.
        looks_at_all = now >= self._looked_at_all + _LOOK_AGAIN
        self._looked_at_all = now if looks_at_all else self._looked_at_all
        if looks_at_all or self._waiting_since != self._parts.writer.transactions:
            self._waiting.clear()
        for found in hosts:
            if found.origin in frontier.stopped or found.origin in self._waiting:
                continue
            if host := frontier.hosts.get(found.origin):
                host.more |= looks_at_all or host.runs_short
            elif len(frontier.hosts) < frontier.most_hosts:
                frontier.host(found.origin)
                self._cursor = (found.position, found.id)
            else:
                frontier.has_waiting_hosts = True
        if had_waiting_hosts and not frontier.has_waiting_hosts:
            self._wakeup.store_changed()

    async def _admit_made_up_urls(self) -> None:
        frontier = self._frontier
        # An answer that is committed during the read is merely asked once more.
        if self._clock.now() >= self._next_made_up_urls or not frontier.hosts:
            self._next_made_up_urls = self._clock.now() + _MADE_UP_URLS_EVERY
            made_up = await to_thread.run_sync(
                corrections.questions, self._db, frontier.context.run
            )
            for suspicion, url in made_up.items():
                frontier.ask_made_up(suspicion, url, self._clock.now())

    async def _load_hosts(self) -> None:
        if origins := [origin for origin, host in self._frontier.hosts.items() if not host.loaded]:
            for stored in await to_thread.run_sync(due.stored_hosts, self._db, origins):
                self._frontier.load(stored, self._clock.now())

    async def _load_witnesses(self) -> None:
        for host in list(self._frontier.to_review):
            record, answers = host.health.record, host.held_answers
            while answers.unjudged:
                answer = answers.unjudged[0]
                loss = await to_thread.run_sync(comparing.loss_of_witness, self._db, answer)
                held_review.hear(host, answers.unjudged.pop(0), loss)
            if answers.wants_witnesses:
                turn = self._frontier.context.run + (record.outage.probes if record.outage else 0)
                held, home = answers.suspect, f"{host.origin}/"
                suspect = (held.task, held.new_links) if held else (Task(None, home, home), [])
                answers.witnesses = await to_thread.run_sync(
                    witnesses.to_ask, self._db, *suspect, record.good_url, turn
                )
                answers.wants_witnesses = False

    async def _load_tasks(self, cutoff: Position) -> None:
        frontier = self._frontier
        hosts = frontier.hosts_to_fill()
        if not hosts:
            return
        # Copied before the read: a URL that is committed during it must not be loaded again.
        held = [url_id for host in hosts for url_id in host.loaded_ids]
        idle = {host for host in hosts if not host.loaded_ids}
        demands = [
            due.HostToFill(
                h.origin, h.health.state is not State.GIVEN_UP and cutoff.queue != Queue.RETRY
            )
            for h in hosts
        ]
        policy, since = self._parts.writer.recorder.policy, self._parts.writer.transactions
        loaded = await to_thread.run_sync(
            due.due_tasks, self._db, demands, held, frontier.share, cutoff, policy
        )
        now = self._clock.now()
        if since != self._waiting_since:
            self._waiting, self._waiting_since = set(), since
        for host, (tasks, more) in zip(hosts, loaded, strict=True):
            host.more = more
            if not tasks and host in idle:
                self._waiting.add(host.origin)
            frontier.add(host, tasks, now)
