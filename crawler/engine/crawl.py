"""The tasks of one crawl, and the order they stop in.

Stopping goes: intake and producer; a grace period; the workers; then the writer, which commits all
that was observed. The first error is the one that is raised, whatever happens during the rest.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread

from crawler.engine.daemon import Daemon
from crawler.engine.monitor import Monitor
from crawler.engine.producer import Producer
from crawler.engine.wiring import Parts
from crawler.errors import CrawlerError, StoreError, first_error
from crawler.model.links import Unswept
from crawler.model.summary import Progress, Result, Summary
from crawler.store.query.last_run import OUT_ERROR
from crawler.store.write import queue

GRACE = 3.0
_OUT_EVERY, _OUT_AFTER_FAILURE = 1.0, 30.0
_OUT_PROGRESS_EVERY = 2.0
STUCK_AFTER = 60.0


class Crawl:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._writer, self._clock = parts, parts.writer, parts.clock
        self._producer, self.monitor = Producer(parts), Monitor(parts)
        self._daemon = Daemon(parts) if parts.job.asked.command == "run" else None
        self._result: Result = "finished"
        self._error: BaseException | None = None
        self._stopping = asyncio.Event()
        self._saved_out_error = parts.writer.recorder.db.meta(OUT_ERROR)

    async def run(self, stop: asyncio.Event, show: Callable[[Progress], None] | None) -> Summary:
        try:
            await self._run_tasks(stop, show)
        except BaseException as error:  # we were cancelled from outside
            self._stop("interrupted", error)
        with anyio.CancelScope(shield=True):
            await self._guarded(self._drain)
        if self._error is not None:
            raise self._error
        out_error = await self._finish_out_folder(stop) if self._result != "restarting" else None
        summary = Summary(result=self._result, out_error=out_error)
        try:
            summary = await self.monitor.summary()
            summary.result, summary.out_error = self._result, out_error
            await self.monitor.add_details(summary)
        except Exception as error:
            if self._result == "finished":  # whose exit code rests on the summary
                raise
            self._parts.log.error("cleanup.failed", error=repr(error))
            summary.notes.append(f"This summary is incomplete: {error}")
        return summary

    async def _finish_out_folder(self, stop: asyncio.Event) -> str | None:
        if self._parts.out_folder is None:
            return None
        until = self._clock.now() + GRACE  # after a signal it may still catch up for a moment
        async with anyio.create_task_group() as group:
            group.start_soon(self._log_out_progress)
            error = await self._write_out_folder(
                self._parts.out_folder.finish, lambda: stop.is_set() and self._clock.now() > until
            )
            group.cancel_scope.cancel()
        if stop.is_set() and self._result == "finished":
            self._result = "interrupted"
        return error

    async def _log_out_progress(self) -> None:
        """The crawl's own progress has ended, and a large folder may take minutes more."""
        while folder := self._parts.out_folder:
            await asyncio.sleep(_OUT_PROGRESS_EVERY)
            self._parts.log.info("out.progress", done=folder.progress[0], total=folder.progress[1])

    async def _write_out_folder(
        self, write: Callable[[Callable[[], bool]], int], should_stop: Callable[[], bool]
    ) -> str | None:
        """Returns what went wrong. The folder only follows the store, so that stops no crawl."""
        totals = self._parts.totals
        totals.is_writing_out = True
        try:
            await to_thread.run_sync(write, should_stop)
            totals.out_error = None
        except Exception as error:
            totals.out_error = str(error) if isinstance(error, CrawlerError) else repr(error)
            self._parts.log.error("out.failed", error=totals.out_error)
        finally:
            totals.is_writing_out = False
        await self._save_out_error()
        return totals.out_error

    async def _save_out_error(self) -> None:
        """For `status`. A full disk may keep us from that too."""
        if (cause := self._parts.totals.out_error) != self._saved_out_error:
            with suppress(StoreError):
                await self._writer.transact(lambda recorder: recorder.db.set_meta(OUT_ERROR, cause))
                self._saved_out_error = cause

    async def _run_tasks(
        self, stop: asyncio.Event, show: Callable[[Progress], None] | None
    ) -> None:
        async with anyio.create_task_group() as writing:
            writing.start_soon(self._guarded, self._writer.run)
            writing.start_soon(self._guarded, self._parts.readers.run)
            async with anyio.create_task_group() as working:
                self._parts.workers.start(lambda task: working.start_soon(self._guarded, task))
                async with anyio.create_task_group() as feeding:
                    for task in (
                        self._feed,
                        partial(self._obey, stop),
                        partial(self.monitor.run, self._parts.log, show),
                    ):
                        feeding.start_soon(self._guarded, task)
                    if self._parts.out_folder is not None:
                        feeding.start_soon(self._guarded, self._update_out_folder)
                    if self._daemon is not None:
                        obey = partial(self._daemon.obey_commands, self.restart)
                        feeding.start_soon(self._guarded, obey)
                    else:
                        feeding.start_soon(self._guarded, self._watch_network)
                    await self._stopping.wait()
                    feeding.cancel_scope.cancel()
                await self._parts.workers.stop(0 if self._writer.broken else GRACE)
                working.cancel_scope.cancel()
            writing.cancel_scope.cancel()

    async def _drain(self) -> None:
        if not self._writer.broken:
            self._parts.frontier.stop(self._clock.now())
            await self._writer.commit(flush=True)

    async def _guarded(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            self._stop("aborted", first_error(error))

    def _stop(self, result: Result, error: BaseException | None = None) -> None:
        if error is not None and self._error is not None:
            self._parts.log.error("cleanup.failed", error=repr(error))
        elif error is not None:
            self._error, self._result = error, result
        elif not self._stopping.is_set() or (self._result, result) == ("restarting", "interrupted"):
            self._result = result
        self._stopping.set()

    def restart(self) -> None:
        self._stop("restarting")

    def stuck(self) -> list[str]:
        """The parts that have made no headway for too long."""
        writer, now = self._writer, self._clock.now()
        since = {
            "writer": writer.committing_since or writer.busy_since,
            "producer": self._producer.last_loop_at,
        }
        return [part for part, moment in since.items() if moment and now - moment > STUCK_AFTER]

    async def _update_out_folder(self) -> None:
        written, folder = -1, self._parts.out_folder
        assert folder is not None
        await asyncio.sleep(folder.first_update_after)
        while True:
            if written != self._writer.transactions:
                written = self._writer.transactions
                if await self._write_out_folder(folder.update, self._stopping.is_set):
                    written = -1
                    await asyncio.sleep(_OUT_AFTER_FAILURE)
            await asyncio.sleep(_OUT_EVERY)

    async def _obey(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._stop("interrupted")

    async def _watch_network(self) -> None:
        context = self._parts.frontier.context
        patience = context.settings.network.patience
        while True:
            limit = context.network.gives_up_at(patience)
            if limit is not None and self._clock.now() >= limit:
                self._stop("network_down")
            since = self._writer.storage_down_since
            if since is not None and self._clock.now() >= since + patience:
                self._stop("storage_down")
            await asyncio.sleep(min(max(patience / 4, 0.05), 1.0))

    async def _feed(self) -> None:
        job, intake = self._parts.job, self._parts.intake
        await self._save_out_error()
        await self._writer.adopt_sources()
        unread = await intake.catch_up(job)
        # What a new scope leaves out must not be fetched.
        await self._parts.sweeper.settle(Unswept.SCOPE)
        if (request := job.asked.request) is not None:
            now = self._clock.now()
            self._parts.frontier.ask_again(now)
            await self._writer.transact(
                lambda recorder: queue.begin_request(recorder.db, request, now)
            )
        async with anyio.create_task_group() as group:
            group.start_soon(self._produce)
            for source, stamp in unread:
                await intake.read_list(source, stamp)
            if self._daemon is not None:
                group.start_soon(self._daemon.follow_lists)
                group.start_soon(self._daemon.apply_retention)
            for pipe in job.pipes:
                await intake.read_pipe(pipe)
            self._producer.end_intake()
        if job.asked.command == "sync":
            await self._writer.transact(lambda recorder: queue.end_request(recorder.db))
        self._stop("finished")

    async def _produce(self) -> None:
        """A page's requests need the producer, so rendering begins and ends with it."""
        async with anyio.create_task_group() as group:
            if self._parts.rendering is not None:
                group.start_soon(self._parts.rendering.run)
            if self._daemon is not None:
                group.start_soon(self._parts.sweeper.run, self._writer.wants_sweep)
            await self._producer.run()
            group.cancel_scope.cancel()
