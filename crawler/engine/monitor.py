"""Measures a running crawl: for the heartbeat, the progress display and the final summary."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from operator import itemgetter

from anyio import to_thread

from crawler.engine import notes
from crawler.engine.wiring import Parts
from crawler.model import urls
from crawler.model.secrets import mask_secrets
from crawler.model.settings import NEVER
from crawler.model.summary import Progress, Summary
from crawler.observe.logs import Log
from crawler.observe.meter import Amounts, HostWork, Meter, part_done, time_left
from crawler.schedule.plan import Position
from crawler.store.query import links, totals
from crawler.store.query.totals import StateAndReason, Totals
from crawler.store.write.recorder import RunState

_TICK, _TICK_ON_SCREEN = 1.0, 0.25
_HEARTBEAT, _IDLE_HEARTBEAT = 5.0, 60.0
_SILENT_AFTER = 5.0
# Counting the hosts' due URLs walks over them, so it waits this long, or takes this share of the time.
_COUNT_EVERY, _COUNTING_SHARE = 2.0, 0.01
_BUSY_CPU = 0.85
_HOSTS_NAMED = _DOWNLOADS_NAMED = _RULES_NAMED = 5


class Monitor:
    def __init__(self, parts: Parts) -> None:
        self._frontier, self._writer, self._intake = parts.frontier, parts.writer, parts.intake
        self._totals, self._clock, self._cutoff = parts.totals, parts.clock, parts.cutoff
        self._parts, self._db, self._started = parts, parts.reader(), parts.clock.now()
        self._before = totals.totals(self._db, self._cutoff or Position.at(self._started))
        self._meter = Meter(self._started, self._amounts())
        self._next_count = self._started
        self._ends_at: dict[str, int] = {}  # what a host will have `served` when its due URLs end
        self._to_render = 0
        self._stopped_links: list[links.Stop] = []
        self._reading = asyncio.Lock()

    async def summary(self) -> Summary:
        cutoff, db = self._cutoff or Position.at(self._clock.now()), self._db
        async with self._reading:
            now_known, next_probe = await to_thread.run_sync(
                lambda: (totals.totals(db, cutoff), totals.next_probe(db))
            )
        summary = _summarise(
            self._writer.run_states, now_known, self._before, next_probe, is_pass=bool(self._cutoff)
        )
        summary.out_error = self._totals.out_error
        summary.run, summary.invalid = self._writer.recorder.run, self._intake.invalid
        summary.elapsed_s = round(self._totals.elapsed, 3)
        summary.bytes_stored = self._totals.bytes_stored
        summary.handler_errors = self._totals.handler_failures.count
        summary.failed_handlers = self._totals.handler_failures.never_worked
        summary.rendered = self._totals.renders.rendered
        summary.render_errors = self._totals.renders.errors
        summary.render_doubts = self._totals.renders.doubts.total()
        summary.source_errors = dict(self._intake.errors)
        return summary

    async def add_details(self, summary: Summary) -> None:
        async with self._reading:
            await to_thread.run_sync(notes.add_details, summary, self._parts, self._db)

    def _amounts(self) -> Amounts:
        totals = self._totals
        done = totals.observations.total() + sum(map(part_done, self._writer.downloads))
        cpu = time.process_time(), self._writer.fetcher_cpu
        return Amounts(done, totals.bytes_received, totals.renders.done, *cpu)

    async def progress(self) -> Progress:
        await self._count_what_is_due()
        summary, now, frontier = await self.summary(), self._clock.now(), self._frontier
        rates = self._meter.rates(now, self._amounts())
        downloads = sorted(self._writer.downloads, key=lambda d: -(d.total or d.received))
        silent, hosts = self._silent_hosts(), self._host_work()
        waits = [*silent.values(), *(each.elapsed_s for each in downloads if each.total is None)]
        eta = time_left(
            rates, summary.pending, self._to_render, downloads, hosts, max(waits, default=0)
        )
        is_held_up = any(
            host.queue and host.health.record.outage for host in frontier.hosts.values()
        )
        async with self._reading:
            may_find_more = await to_thread.run_sync(totals.may_find_more, self._db)
        is_busy = max(rates.cpu, rates.fetcher_cpu) >= _BUSY_CPU
        return Progress(
            summary,
            round(rates.urls, 1 if rates.urls >= 1 else 3),
            eta and round(eta, 1),
            "CPU" if frontier.in_flight and is_busy else frontier.limit(now),
            frontier.in_flight,
            round(rates.received),
            self._totals.bytes_received,
            downloads,
            silent,
            self._to_render,
            dict(self._totals.observations),
            frontier.context.network.down_since is not None,
            bool(waits) or is_held_up or may_find_more,
            {stop["rule"]: stop["links"] for stop in self._stopped_links},
            self._totals.is_writing_out,
        )

    async def _count_what_is_due(self) -> None:
        began, db = self._clock.now(), self._db
        if began < self._next_count:
            return
        self._next_count = began + _COUNT_EVERY
        hosts = [host for host in self._frontier.hosts.values() if host.more]
        done = {h.origin: h.served - len(h.loaded_ids) + len(h.queue) for h in hosts}
        cutoff, run = self._cutoff or Position.at(began), self._writer.recorder.run
        async with self._reading:
            due, self._to_render, self._stopped_links = await to_thread.run_sync(
                lambda: (
                    totals.due_by_host(db, list(done), cutoff),
                    totals.to_render(db, run),
                    links.stopped(db, None, _RULES_NAMED),
                )
            )
        self._ends_at = {origin: done[origin] + count for origin, count in due.items()}
        self._next_count += (self._clock.now() - began) / _COUNTING_SHARE

    def _host_work(self) -> Iterator[HostWork]:
        for host in self._frontier.hosts.values():
            stored = self._ends_at.get(host.origin, 0) - host.served if host.more else 0
            if host.health.record.outage is None:
                yield HostWork(host.origin, max(len(host.loaded_ids), stored), host.seconds_each)

    def _silent_hosts(self) -> dict[str, float]:
        """Only we see the downloads, so we tell their hosts that bytes arrive."""
        now, frontier = self._clock.now(), self._frontier
        if flowing := [each for each in self._writer.downloads if each.idle_s < 2 * _TICK]:
            for each in flowing:
                origin = urls.origin_of(each.url)
                frontier.body_arrives(origin, now - each.elapsed_s, now - each.idle_s)
            self._parts.workers.dispatch()
        longest = sorted(frontier.silent_hosts(now - _SILENT_AFTER).items(), key=itemgetter(1))
        return {origin: round(now - since, 1) for origin, since in longest}

    async def run(self, log: Log, show: Callable[[Progress], None] | None) -> None:
        last_heartbeat, named = -NEVER, set[str]()
        while True:
            await asyncio.sleep(_TICK_ON_SCREEN if show else _TICK)
            now, silent = self._clock.now(), self._silent_hosts()
            for origin in silent.keys() - named:
                if log.admits("host.silent"):
                    log.warning("host.silent", host=origin, waited_s=silent[origin])
            named = set(silent)
            rates = self._meter.rates(now, self._amounts())
            is_idle = not (self._frontier.busy or rates.urls or rates.renders)
            if now >= last_heartbeat + (_IDLE_HEARTBEAT if is_idle else _HEARTBEAT):
                last_heartbeat = now
                _log_progress(log, await self.progress())
            if show is not None:
                show(await self.progress())


def _log_progress(log: Log, progress: Progress) -> None:
    log.report_suppressed()
    log.info(
        "sync.progress",
        **progress.summary.counts,
        rate=progress.rate,
        bytes_per_s=progress.bytes_per_s,
        eta_s=progress.eta_s,
        may_take_longer=progress.may_take_longer or None,
        limited_by=progress.limited_by,
        in_flight=progress.in_flight,
        to_render=progress.to_render or None,
        silent_hosts=list(progress.silent_hosts)[:_HOSTS_NAMED] or None,
        downloads=[
            {"url": mask_secrets(each.url), "received": each.received, "total": each.total}
            for each in progress.downloads[:_DOWNLOADS_NAMED]
        ]
        or None,
    )


def _summarise(
    run_states: Counter[RunState],
    after: Totals,
    before: Totals,
    next_probe: float | None,
    *,
    is_pass: bool,
) -> Summary:
    """`before` is from the start of the pass, when due times were only those of skipped URLs."""
    observed: Counter[StateAndReason] = Counter()
    pending = after.due.copy()
    for (state, reason, still_due), count in run_states.items():
        observed[state, reason] += count
        if still_due:
            pending[state, reason] -= count
    observed, pending = +observed, +pending
    if is_pass:  # which does not come back to the URLs that it has parked
        pending &= after.known - observed
    skipped = after.known - observed - pending
    summary = Summary(skipped=skipped.total(), pending=pending.total())
    for (state, _), count in observed.items():
        setattr(summary, state, getattr(summary, state) + count)
    summary.reasons = totals.reasons(observed, after.next_due, next_probe)
    summary.skipped_reasons = totals.reasons(skipped, after.next_due | before.next_due, next_probe)
    return summary
