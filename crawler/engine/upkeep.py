"""What only `run` does: follow its lists, obey orders, apply retention, and watch the clock."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from anyio import to_thread

from crawler.core import retry
from crawler.core.frontier import Frontier
from crawler.core.settings import HOUR
from crawler.engine.clock import Clock
from crawler.engine.intake import Intake
from crawler.engine.writer import Writer
from crawler.errors import UsageError
from crawler.observe.logs import Log
from crawler.sources import stamps
from crawler.store import collection, orders, session
from crawler.store.sources import StoredSource

_POLL = 0.5
# A list is read once it has stood still this long, or at the latest after _LONGEST_WAIT.
_QUIET, _LONGEST_WAIT = 1.0, 30.0
_CLOCK_JUMP = 5.0
# Looking at lists and collecting each take at most this share of the time.
_TIME_SHARE = 0.005
_SHORTEST_COLLECTION_GAP = 5.0
_LEAST_WASTE = 0.2


class Upkeep:
    def __init__(
        self, frontier: Frontier, writer: Writer, intake: Intake, clock: Clock, log: Log
    ) -> None:
        self._frontier = frontier
        self._writer = writer
        self._intake = intake
        self._clock = clock
        self._log = log
        self._settings = frontier.world.settings
        self._lists: list[StoredSource] | None = None
        self._changed_at: dict[int, float] = {}
        self._read_at: dict[int, float] = {}
        self._collecting = asyncio.Lock()

    async def follow_lists(self) -> None:
        while True:
            if self._lists is None:
                self._lists = await self._intake.lists()
            lists = self._lists
            marks, cost = await to_thread.run_sync(_stamps, lists)
            for source, stamp in zip(lists, marks, strict=True):
                if self._is_time_to_read(source, stamp):
                    await self._intake.read_list(source, stamp)
                    self._read_at[source.id], self._lists = self._clock.now(), None
                    self._changed_at.pop(source.id, None)
                    self._frontier.give_back()
            await asyncio.sleep(max(2 * _POLL, cost / _TIME_SHARE))

    def _is_time_to_read(self, source: StoredSource, stamp: stamps.Stamp) -> bool:
        now = self._clock.now()
        if not self._intake.needs_reading(source, stamp):
            return False
        if stamp.signature == source.signature:
            policy = self._settings.retry
            wait = retry.growing(policy.backoff, source.failures, cap=policy.cooldown)
            return now >= self._read_at.setdefault(source.id, now) + (
                wait if source.failures else 5
            )
        noticed = self._changed_at.setdefault(source.id, now)
        return not 0 <= now - stamp.modified < _QUIET or now - noticed > _LONGEST_WAIT

    async def obey_orders(self, restart: Callable[[], None]) -> None:
        layout = self._writer.ledger.db.layout
        while abs(jump := self._clock.jump) < _CLOCK_JUMP:
            for path, order in orders.claim(layout):
                orders.respond(path, await self._obey(order))
            await asyncio.sleep(_POLL)
        self._log.warning("clock.jumped", seconds=round(jump))
        restart()

    async def _obey(self, order: orders.Order) -> orders.Reply:
        if isinstance(order, orders.Collect):
            reclaimed = await self._collect(order.versions, least_waste=0)
            return orders.Reply(reclaimed.bodies, reclaimed.bytes)
        try:
            reply = await self._writer.transact(
                partial(orders.carry_out, order=order, now=self._clock.now())
            )
        except UsageError as error:
            return orders.Reply(error=str(error))
        self._lists = None
        self._frontier.give_back()
        self._log.info("order.obeyed", order=type(order).__name__.lower(), urls=reply.count)
        return reply

    async def apply_retention(self) -> None:
        versions, collected_at_bytes, sized_at = self._settings.retention.kept, -1, 0.0
        while True:
            began = self._clock.now()
            if versions is not None and self._writer.bytes != collected_at_bytes:
                collected_at_bytes = self._writer.bytes
                await self._collect(versions, _LEAST_WASTE)
            if began - sized_at >= HOUR:
                sized_at = began
                await self._writer.transact(
                    lambda ledger: session.note_size(ledger.db, time.time())
                )
            took = self._clock.now() - began
            gap = max(_SHORTEST_COLLECTION_GAP, took / _TIME_SHARE / 4)
            await asyncio.sleep(HOUR if versions is None else gap)

    async def _collect(self, versions: int | None, least_waste: float) -> collection.Reclaimed:
        writer = self._writer
        async with self._collecting:
            work = collection.Collection(writer.ledger.db, versions)
            last_pack = await writer.close_packs()
            for steps in (work.drop_expired(), work.compact(last_pack, least_waste)):
                while not await writer.between_commits(lambda _: collection.is_done(steps)):  # noqa: B023
                    pass
        if work.reclaimed.bodies or work.reclaimed.bytes:
            self._log.info(
                "store.collected", bodies=work.reclaimed.bodies, bytes=work.reclaimed.bytes
            )
        return work.reclaimed


def _stamps(lists: list[StoredSource]) -> tuple[list[stamps.Stamp], float]:
    began = time.thread_time()
    marks = [stamps.stamp(source.location, source.options.column) for source in lists]
    return marks, time.thread_time() - began
