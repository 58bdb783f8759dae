"""The tasks of one crawl, and the order they stop in.

Stopping goes: intake and producer; a grace period; the workers; then the writer, which commits all
that was observed. The first error is the one that is raised, whatever happens during the rest.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from crawler.engine.clock import Clock
from crawler.engine.daemon import Daemon
from crawler.engine.intake import Intake
from crawler.engine.job import Job
from crawler.engine.monitor import Monitor
from crawler.engine.producer import Producer
from crawler.engine.reading.readers import Readers
from crawler.engine.reading.sweeper import Sweeper
from crawler.engine.totals import RunTotals
from crawler.engine.workers import Workers
from crawler.engine.writer import Writer
from crawler.errors import CrawlerError, first_error
from crawler.lists import stamps
from crawler.model.links import Unswept
from crawler.model.summary import Progress, Result, Summary, Vitals
from crawler.model.text import counted
from crawler.observe.logs import Log
from crawler.schedule.frontier import Frontier
from crawler.store.query import source_checks
from crawler.store.write import queue

if TYPE_CHECKING:
    from crawler.engine.reading.rendering import Rendering
    from crawler.engine.sessions import Sessions
    from crawler.export.folders.out_folder import OutFolder

GRACE = 3.0
_OUT_EVERY, _OUT_AFTER_FAILURE = 1.0, 30.0
STUCK_AFTER = 60.0
_NOT_BLAMED = "No URL was blamed; sync again when it is back."


@dataclass
class Crawl:
    job: Job
    frontier: Frontier
    writer: Writer
    workers: Workers
    readers: Readers
    sweeper: Sweeper
    rendering: "Rendering | None"
    totals: RunTotals
    sessions: "Sessions | None"
    producer: Producer
    intake: Intake
    monitor: Monitor
    out_folder: "OutFolder | None"
    daemon: Daemon | None  # under `run`
    clock: Clock
    log: Log
    result: Result = "finished"
    _error: BaseException | None = None
    _stopping: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self, stop: asyncio.Event, show: Callable[[Progress], None] | None) -> Summary:
        try:
            await self._run_tasks(stop, show)
        except BaseException as error:  # we were cancelled from outside
            self._stop("interrupted", error)
        with anyio.CancelScope(shield=True):
            await self._guarded(self._drain)
        if self._error is not None:
            raise self._error
        out_error = await self._finish_out_folder(stop) if self.result != "restarting" else None
        summary = Summary(result=self.result, out_error=out_error)
        try:
            summary = await self.monitor.summary()
            summary.result, summary.out_error = self.result, out_error
            await self._add_details(summary)
        except Exception as error:
            if self.result == "finished":  # whose exit code rests on the summary
                raise
            self.log.error("cleanup.failed", error=repr(error))
            summary.notes.append(f"This summary is incomplete: {error}")
        return summary

    async def _add_details(self, summary: Summary) -> None:
        summary.notes = self._notes() + await self.monitor.notes(summary)
        summary.notes += self.totals.handler_failures.notes()
        summary.needs_render = await self.monitor.empty_pages()
        summary.notes += self.totals.renders.notes(
            summary.needs_render, is_rendering=self.job.renders
        )
        if self.sessions is not None:
            summary.session_errors = self.sessions.errors
            summary.withheld = self.sessions.grants.withheld()
            summary.notes += self.sessions.notes()
        if self.result == "finished" and self.job.command == "sync":
            summary.source_errors |= await self.writer.transact(
                lambda recorder: source_checks.unread_indexes(recorder.db)
            )

    async def _finish_out_folder(self, stop: asyncio.Event) -> str | None:
        if self.out_folder is None:
            return None
        until = self.clock.now() + GRACE  # after a signal it may still catch up for a moment
        error = await self._write_out_folder(
            self.out_folder.finish, lambda: stop.is_set() and self.clock.now() > until
        )
        if stop.is_set() and self.result == "finished":
            self.result = "interrupted"
        return error

    async def _write_out_folder(
        self, write: Callable[[Callable[[], bool]], int], should_stop: Callable[[], bool]
    ) -> str | None:
        """Returns what went wrong. The folder only follows the store, so that stops no crawl."""
        try:
            await to_thread.run_sync(write, should_stop)
        except Exception as error:
            cause = str(error) if isinstance(error, CrawlerError) else repr(error)
            self.log.error("out.failed", error=cause)
            return cause
        return None

    async def _run_tasks(
        self, stop: asyncio.Event, show: Callable[[Progress], None] | None
    ) -> None:
        async with anyio.create_task_group() as writing:
            writing.start_soon(self._guarded, self.writer.run)
            writing.start_soon(self._guarded, self.readers.run)
            async with anyio.create_task_group() as working:
                self.workers.start(lambda task: working.start_soon(self._guarded, task))
                async with anyio.create_task_group() as feeding:
                    for task in (
                        self._feed,
                        partial(self._obey, stop),
                        partial(self.monitor.run, self.log, show),
                    ):
                        feeding.start_soon(self._guarded, task)
                    if self.out_folder is not None:
                        feeding.start_soon(self._guarded, self._update_out_folder)
                    if self.daemon is not None:
                        obey = partial(self.daemon.obey_commands, self.restart)
                        feeding.start_soon(self._guarded, obey)
                    else:
                        feeding.start_soon(self._guarded, self._watch_network)
                    await self._stopping.wait()
                    feeding.cancel_scope.cancel()
                await self.workers.stop(0 if self.writer.broken else GRACE)
                working.cancel_scope.cancel()
            writing.cancel_scope.cancel()

    async def _drain(self) -> None:
        if not self.writer.broken:
            self.frontier.stop(self.clock.now())
            await self.writer.commit(flush=True)

    async def _guarded(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            self._stop("aborted", first_error(error))

    def _stop(self, result: Result, error: BaseException | None = None) -> None:
        if error is not None and self._error is not None:
            self.log.error("cleanup.failed", error=repr(error))
        elif error is not None:
            self._error, self.result = error, result
        elif not self._stopping.is_set() or (self.result, result) == ("restarting", "interrupted"):
            self.result = result
        self._stopping.set()

    def restart(self) -> None:
        self._stop("restarting")

    async def vitals(self) -> Vitals:
        network = self.frontier.context.network
        return Vitals(
            await self.monitor.progress(),
            attempts=dict(self.totals.observations),
            bytes_stored=self.totals.bytes_stored,
            network_down=network.down_since is not None,
            stuck=self.stuck(),
        )

    def stuck(self) -> list[str]:
        """The parts that have made no headway for too long."""
        writer, now = self.writer, self.clock.now()
        since = {
            "writer": writer.committing_since or writer.busy_since,
            "producer": self.producer.last_loop_at,
        }
        return [part for part, moment in since.items() if moment and now - moment > STUCK_AFTER]

    async def _update_out_folder(self) -> None:
        assert self.out_folder is not None
        written = -1
        await asyncio.sleep(self.out_folder.first_update_after)
        while True:
            if written != self.writer.transactions:
                written = self.writer.transactions
                if await self._write_out_folder(self.out_folder.update, self._stopping.is_set):
                    written = -1
                    await asyncio.sleep(_OUT_AFTER_FAILURE)
            await asyncio.sleep(_OUT_EVERY)

    async def _obey(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._stop("interrupted")

    async def _watch_network(self) -> None:
        context = self.frontier.context
        patience = context.settings.network.patience
        while True:
            limit = context.network.gives_up_at(patience)
            if limit is not None and self.clock.now() >= limit:
                self._stop("network_down")
            since = self.writer.storage_down_since
            if since is not None and self.clock.now() >= since + patience:
                self._stop("storage_down")
            await asyncio.sleep(min(max(patience / 4, 0.05), 1.0))

    async def _feed(self) -> None:
        await self.writer.adopt_sources()
        unread = []
        deleted = await self.intake.deleted_from_config(self.job)
        for source in await self.intake.lists() if self.job.command != "retry" else []:
            if source.id in [known.id for known in deleted]:
                continue
            stamp = await to_thread.run_sync(stamps.stamp, source.location, source.options.column)
            if (source.generation or deleted) and stamp.signature != source.signature:
                # It may have dropped URLs, which must not be fetched meanwhile. Or it may take over
                # those of a deleted source, which must not be delisted meanwhile.
                await self.intake.read_list(source, stamp)
            elif self.intake.needs_reading(source, stamp):
                unread.append(partial(self.intake.read_list, source, stamp))
        await self.intake.follow_config(self.job, deleted)
        await self.sweeper.settle(Unswept.SCOPE)  # what a new scope leaves out must not be fetched
        if (request := self.job.request) is not None:
            now = self.clock.now()
            self.frontier.ask_again(now)
            await self.writer.transact(
                lambda recorder: queue.begin_request(recorder.db, request, now)
            )
        async with anyio.create_task_group() as group:
            group.start_soon(self._produce)
            for read in unread:
                await read()
            if self.daemon is not None:
                group.start_soon(self.daemon.follow_lists)
                group.start_soon(self.daemon.apply_retention)
            for pipe in self.job.pipes:
                await self.intake.read_pipe(pipe)
            self.producer.end_intake()
        if self.job.command == "sync":
            await self.writer.transact(lambda recorder: queue.end_request(recorder.db))
        self._stop("finished")

    async def _produce(self) -> None:
        """A page's requests need the producer, so rendering begins and ends with it."""
        async with anyio.create_task_group() as group:
            if self.rendering is not None:
                group.start_soon(self.rendering.run)
            if self.daemon is not None:
                group.start_soon(self.sweeper.run, self.writer.wants_sweep)
            await self.producer.run(self._has_read_all, self._sweep)
            group.cancel_scope.cancel()

    def _has_read_all(self) -> bool:
        return self.readers.is_idle and (self.rendering is None or self.rendering.is_idle)

    async def _sweep(self) -> bool:
        """That waits until all is fetched, since a link may only have moved."""
        self.writer.wants_sweep.set()
        return self.daemon is None and await self.sweeper.sweep()

    def _notes(self) -> list[str]:
        notes = [f"{bad.file}:{bad.line}: {bad.why}: {bad.text}" for bad in self.intake.bad_lines]
        notes += [f"Links may be missing: {url} is {why}" for url, why in self.writer.unparsed]
        notes += [
            f"Dropped {location}, which the config no longer holds: {counted(n, 'URL')} delisted."
            for location, n in self.intake.dropped.items()
        ]
        notes += self.out_folder.notes() if self.out_folder else []
        cause = self.frontier.context.network.cause
        if self.result == "network_down" and cause is not None:
            notes.append(f"Our own network stayed down ({cause.detail}). {_NOT_BLAMED}")
        if self.result == "storage_down":
            notes.append(f"The storage for packs stayed down. {_NOT_BLAMED}")
        return notes
