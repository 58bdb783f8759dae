"""What only `run` does: follow its lists, carry out commands, apply retention, and watch the clock."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from crawler.engine import inbox
from crawler.engine.wiring import Parts
from crawler.errors import StoreError, UsageError
from crawler.lists import stamps
from crawler.model.settings import HOUR
from crawler.schedule import retry
from crawler.store.admin import garbage
from crawler.store.query import last_run
from crawler.store.query.stored_sources import StoredSource
from crawler.store.write import runs

_POLL = 0.5
# A list is read once it has stood still this long, or at the latest after _LONGEST_WAIT.
_QUIET, _LONGEST_WAIT = 1.0, 30.0
_CLOCK_JUMP = 5.0
# The most of the time that goes to each of these.
_LOOKING_SHARE, _REREADING_SHARE, _COLLECTING_SHARE = 0.005, 0.1, 0.02
_REREAD_GAP = _COLLECTION_GAP = 5.0
_WORTHWHILE_GROWTH = 0.05
_LEAST_WASTE = 0.2


class _CollectionError(Exception):
    """A collection failed. Its step was rolled back, so the crawl can go on."""


class Daemon:
    def __init__(self, parts: Parts) -> None:
        self._frontier, self._writer, self._intake = parts.frontier, parts.writer, parts.intake
        self._settings, self._clock, self._log = parts.settings, parts.clock, parts.log
        self._lists: list[StoredSource] | None = None
        self._changed_at: dict[int, float] = {}
        self._last_read: dict[int, tuple[float, float]] = {}  # when it ended, how long it took
        self._following = asyncio.Event()
        self._reading = asyncio.Lock()
        self._collecting = asyncio.Lock()
        self._collected_at = (0.0, 0)  # when, and the bytes that were left
        self._bytes_collected = -1  # so that the first round collects

    async def follow_lists(self) -> None:
        self._following.set()
        while True:
            async with self._reading:
                cost = await self._read_changed_lists()
            await asyncio.sleep(max(2 * _POLL, cost / _LOOKING_SHARE))

    async def _read_changed_lists(self) -> float:
        """Returns the CPU time that it took to look at them."""
        if self._lists is None:
            self._lists = await self._intake.lists()
        lists = self._lists
        marks, cost = await to_thread.run_sync(_stamps, lists)
        for source, stamp in zip(lists, marks, strict=True):
            if self._is_time_to_read(source, stamp):
                began = self._clock.now()
                await self._intake.read_list(source, stamp)
                self._last_read[source.id] = self._clock.now(), self._clock.now() - began
                self._changed_at.pop(source.id, None)
                self._lists = None
                self._frontier.unload_queued()
        return cost

    def _is_time_to_read(self, source: StoredSource, stamp: stamps.Stamp) -> bool:
        now = self._clock.now()
        if not self._intake.needs_reading(source, stamp):
            return False
        if stamp.signature == source.signature:  # its last read failed, or found it half-written
            policy = self._settings.retry
            ended, took = self._last_read.setdefault(source.id, (now, 0.0))
            if source.failures:
                wait = retry.backoff_after(policy.backoff, source.failures, cap=policy.cooldown)
            else:
                wait = max(_REREAD_GAP, (took - _REREAD_GAP) / _REREADING_SHARE)
            return now >= ended + wait
        noticed = self._changed_at.setdefault(source.id, now)
        return not 0 <= now - stamp.modified < _QUIET or now - noticed > _LONGEST_WAIT

    async def obey_commands(self, restart: Callable[[], None]) -> None:
        """Each command has a task, so that a long `gc` keeps no `retry` waiting."""
        layout = self._writer.recorder.db.layout
        async with anyio.create_task_group() as group:
            while abs(jump := self._clock.jump) < _CLOCK_JUMP:
                for path, command in inbox.claim(layout):
                    group.start_soon(self._answer, path, command)
                await asyncio.sleep(_POLL)
            self._log.warning("clock.jumped", seconds=round(jump))
            restart()

    async def _answer(self, path: Path, command: inbox.Command) -> None:
        try:
            reply = await self._obey(command)
        except (UsageError, _CollectionError) as error:
            reply = inbox.Reply(error=str(error))
        except asyncio.CancelledError:
            inbox.put_back(path)  # after a reload, the next engine takes it up
            raise
        inbox.respond(path, reply)

    async def _obey(self, command: inbox.Command) -> inbox.Reply:
        if isinstance(command, inbox.Collect):
            reclaimed = await self._collect(command.retention_rule, least_waste=0)
            return inbox.Reply(reclaimed.bodies, reclaimed.bytes)
        if isinstance(command, inbox.RetryUrls):
            self._frontier.ask_again(self._clock.now())
        async with self._between_reads() if isinstance(command, inbox.Drop) else nullcontext():
            reply = await self._writer.transact(
                partial(inbox.carry_out, command=command, now=self._clock.now())
            )
        self._frontier.unload_queued()
        self._log.info("order.obeyed", order=command.__struct_config__.tag, urls=reply.count)
        return reply

    @asynccontextmanager
    async def _between_reads(self) -> AsyncIterator[None]:
        """A list that was dropped in the middle of a read would leave URLs that nothing delists."""
        await self._following.wait()
        async with self._reading:
            self._lists = None
            yield

    async def apply_retention(self) -> None:
        versions, writer = self._settings.retention.kept, self._writer
        while True:
            await writer.transact(lambda recorder: runs.note_size(recorder.db, time.time()))
            next_hour = self._clock.now() + HOUR
            if versions is None:
                await asyncio.sleep(HOUR)
            while versions is not None and self._clock.now() < next_hour:
                await self._collect_when_worthwhile()

    async def _collect_when_worthwhile(self) -> None:
        """A collection reads every event, so it waits for enough new bodies, or for an hour."""
        since, held = self._collected_at
        grown, began = self._writer.totals.bytes_stored - self._bytes_collected, self._clock.now()
        if grown and (grown >= held * _WORTHWHILE_GROWTH or began - since >= HOUR):
            self._bytes_collected = self._writer.totals.bytes_stored
            with suppress(_CollectionError):  # it is logged, and the next round tries again
                await self._collect(garbage.RetentionRule.of(self._settings), _LEAST_WASTE)
            held = await self._writer.transact(lambda recorder: last_run.pack_bytes(recorder.db))
            self._collected_at = began, held
        await asyncio.sleep(max(_COLLECTION_GAP, (self._clock.now() - began) / _COLLECTING_SHARE))

    async def _collect(
        self, retention_rule: garbage.RetentionRule, least_waste: float
    ) -> garbage.Reclaimed:
        writer = self._writer
        async with self._collecting:
            work = garbage.GarbageCollection(writer.recorder.db, retention_rule)
            last_pack = await writer.close_packs()
            try:
                for steps in (work.drop_expired(), work.compact(last_pack, least_waste)):
                    await writer.collect(work, steps)
            except StoreError as error:
                self._log.error("store.collect_failed", error=str(error))
                raise _CollectionError(error) from error
        if lost := work.reclaimed.lost_packs:
            self._log.error("store.packs_lost", packs=lost, advice="run `crawler verify --repair`")
        if work.reclaimed.bodies or work.reclaimed.bytes:
            self._log.info(
                "store.collected", bodies=work.reclaimed.bodies, bytes=work.reclaimed.bytes
            )
        return work.reclaimed


def _stamps(lists: list[StoredSource]) -> tuple[list[stamps.Stamp], float]:
    began = time.thread_time()
    marks = [stamps.stamp(source.location, source.options.column) for source in lists]
    return marks, time.thread_time() - began
