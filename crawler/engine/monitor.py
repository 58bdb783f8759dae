"""Measures a running crawl: for the heartbeat, the progress display and the final summary."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable

from anyio import to_thread

from crawler.engine.clock import Clock
from crawler.engine.intake import Intake
from crawler.engine.notes import about_host, about_stand_ins
from crawler.engine.writer import Writer
from crawler.model import text
from crawler.model.summary import Progress, Summary
from crawler.observe.logs import Log
from crawler.schedule.frontier import Frontier
from crawler.schedule.plan import Position
from crawler.store.db.database import Database
from crawler.store.links import link_limits, reach, scopes
from crawler.store.query import totals
from crawler.store.query.totals import Group, Totals
from crawler.store.write import corrections
from crawler.store.write.recorder import RunState

_TICK = 0.25
_HEARTBEAT, _IDLE_HEARTBEAT = 5.0, 60.0
_RATE_WINDOW = 10.0
_BUSY_CPU = 0.85
_HOSTS_NAMED = 5
_RULES_NAMED = 10


class Monitor:
    def __init__(
        self,
        db: Database,
        frontier: Frontier,
        writer: Writer,
        intake: Intake,
        clock: Clock,
        cutoff: Position | None,
    ) -> None:
        self._db = db
        self._frontier = frontier
        self._writer = writer
        self._intake = intake
        self._clock = clock
        self._cutoff = cutoff
        self._started = clock.now()
        self._before = totals.totals(db, cutoff or Position.at(self._started))
        self._samples = deque([(self._started, 0, time.process_time())])
        self._reading = asyncio.Lock()

    async def summary(self) -> Summary:
        cutoff, db = self._cutoff or Position.at(self._clock.now()), self._db
        async with self._reading:
            now_known, next_probe = await to_thread.run_sync(
                lambda: (totals.totals(db, cutoff), totals.next_probe(db))
            )
        summary = _summarise(self._writer.run_states, now_known, self._before, next_probe)
        summary.run, summary.invalid = self._writer.recorder.run, self._intake.invalid
        summary.elapsed_s = round(self._clock.now() - self._started, 3)
        summary.bytes_stored = self._writer.bytes
        summary.source_errors = dict(self._intake.errors)
        return summary

    async def empty_pages(self) -> int:
        return await to_thread.run_sync(totals.empty_pages, self._db)

    async def notes(self, summary: Summary) -> list[str]:
        """What a person should know that the counts don't show."""
        db, now, notes = self._db, self._clock.now(), []
        for origin, outage in await to_thread.run_sync(totals.down_hosts, db, _HOSTS_NAMED):
            notes.append(about_host(origin, outage, now))
        notes += about_stand_ins(summary) + self._writer.odd_pages.notes()
        for stop in await to_thread.run_sync(link_limits.stopped, db, summary.run, _RULES_NAMED):
            notes.append(
                f"The rule {stop['rule']} stopped {text.counted(stop['links'], 'link')}, "
                f"such as {stop['example'][:200]}"
            )
        if summary.fetched:
            for body in await to_thread.run_sync(corrections.shared_bodies, db, 3):
                notes.append(
                    f"{body['urls']} URLs have the same body as {body['example']}. If it is a "
                    f"stand-in: crawler mark placeholder --sha256 {body['sha256']}"
                )
        if summary.pending:
            for origin, wakes in await to_thread.run_sync(totals.slow_hosts, db, now, _HOSTS_NAMED):
                notes.append(
                    f"{origin} has pending URLs: the Crawl-delay in its robots.txt allows the next "
                    f"request in {text.duration(wakes - now)}. A sync waits retry.max_wait at most."
                )
        for url, cause in (await to_thread.run_sync(reach.closed_starts, db))[:_HOSTS_NAMED]:
            notes.append(
                f"The {cause} of {url} forbids following its links; --ignore-nofollow overrides it."
            )
        return notes + await to_thread.run_sync(scopes.described, db)

    async def progress(self) -> Progress:
        summary, now, cpu = await self.summary(), self._clock.now(), time.process_time()
        samples = self._samples
        while len(samples) > 1 and samples[1][0] < now - _RATE_WINDOW:
            samples.popleft()
        then, done_then, cpu_then = samples[0]
        samples.append((now, self._writer.observations.total(), cpu))
        span = max(now - then, 0.001)
        rate = (self._writer.observations.total() - done_then) / span
        limit = self._frontier.limit(now)
        if self._frontier.in_flight and (cpu - cpu_then) / span >= _BUSY_CPU:
            limit = "CPU"
        eta = round(summary.pending / rate, 1) if rate else None
        return Progress(summary, round(rate, 1), eta, limit, self._frontier.in_flight)

    async def run(self, log: Log, show: Callable[[Progress], None] | None) -> None:
        next_heartbeat = self._clock.now() + 1
        while True:
            await asyncio.sleep(_TICK if show else next_heartbeat - self._clock.now())
            progress = await self.progress()
            if show is not None:
                show(progress)
            if self._clock.now() >= next_heartbeat - _TICK:
                is_idle = not self._frontier.busy and not progress.rate
                next_heartbeat = self._clock.now() + (_IDLE_HEARTBEAT if is_idle else _HEARTBEAT)
                log.report_suppressed()
                log.info(
                    "sync.progress",
                    **progress.summary.counts,
                    rate=progress.rate,
                    eta_s=progress.eta_s,
                    limited_by=progress.limited_by,
                    in_flight=progress.in_flight,
                )


def _summarise(
    run_states: Counter[RunState], after: Totals, before: Totals, next_probe: float | None
) -> Summary:
    """`before` is from the start of the pass, when due times were only those of skipped URLs."""
    observed: Counter[Group] = Counter()
    pending = after.due.copy()
    for (state, reason, still_due), count in run_states.items():
        observed[state, reason] += count
        if still_due:
            pending[state, reason] -= count
    observed, pending = +observed, +pending
    skipped = after.known - observed - pending
    summary = Summary(skipped=skipped.total(), pending=pending.total())
    for (state, _), count in observed.items():
        setattr(summary, state, getattr(summary, state) + count)
    summary.reasons = totals.reasons(observed, after.next_due, next_probe)
    summary.skipped_reasons = totals.reasons(skipped, after.next_due | before.next_due, next_probe)
    return summary
