"""A bounded pool of workers. Each takes a visit that may start now, and reports back."""

import asyncio
from collections.abc import Awaitable, Callable

from crawler.engine.clock import Clock, wait
from crawler.engine.writer import Writer
from crawler.fetch.remote.pool import Pool
from crawler.model import text
from crawler.model.visit import Visit
from crawler.observe.logs import Log
from crawler.schedule.frontier import Frontier

# Failures this long before the last answer may already have been the outage's doing.
_OUTAGE_MARGIN = 1.0

Spawn = Callable[[Callable[[], Awaitable[None]]], object]


class Workers:
    def __init__(
        self, frontier: Frontier, fetchers: Pool, writer: Writer, clock: Clock, log: Log
    ) -> None:
        self.on_hunger: Callable[[], None] = lambda: None
        self._frontier = frontier
        self._fetchers = fetchers
        self._writer = writer
        self._clock = clock
        self._log = log
        self._visits: asyncio.Queue[Visit] = asyncio.Queue(
            frontier.world.settings.fetch.concurrency
        )
        self._spawn: Spawn | None = None
        self._count = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._rung = asyncio.Event()
        self._all_back = asyncio.Event()
        self._down_at: float | None = None

    def start(self, spawn: Spawn) -> None:
        self._spawn = spawn
        spawn(self._keep_time)

    def dispatch(self) -> None:
        """Hand out every visit that may start now, and pass on what the frontier has decided."""
        frontier, now = self._frontier, self._clock.now()
        if self._spawn is not None:
            while (visit := frontier.take(now)) is not None:
                self._visits.put_nowait(visit)
                if self._count < frontier.in_flight:
                    self._count += 1
                    self._spawn(self._work)
            self._wake_at(frontier.next_timer, now)
        elif not frontier.in_flight:
            self._all_back.set()
        if frontier.world.notices:
            self._announce(now)
        if frontier.wants_more:
            self.on_hunger()
        self._writer.nudge()

    async def _work(self) -> None:
        while True:
            visit = await self._visits.get()
            try:
                report = await self._fetchers.visit(visit)
            except Exception:
                self._frontier.in_flight -= 1  # the run aborts, and need not wait for this visit
                raise
            self._frontier.finish(visit, report, self._clock.now())
            self.dispatch()

    def _wake_at(self, moment: float | None, now: float) -> None:
        if moment is None or (self._timer is not None and self._timer_at <= moment):
            return
        if self._timer is not None:
            self._timer.cancel()
        # The loop's timers are rounded to milliseconds, and one that fires early would spin.
        self._timer = asyncio.get_running_loop().call_later(moment - now + 0.001, self._rung.set)
        self._timer_at = moment

    async def _keep_time(self) -> None:
        while True:
            await self._rung.wait()
            self._rung.clear()
            self._timer = None
            self.dispatch()

    def _announce(self, now: float) -> None:
        world = self._frontier.world
        for name, fields in world.notices:
            if name == "network.down":
                self._down_at = now
                self._writer.discount_since(world.network.last_answer - _OUTAGE_MARGIN)
            elif name == "network.up":
                self._discount_outage()
            if isinstance(until := fields.get("until"), float):
                fields["until"] = text.timestamp(until)
            if self._log.admits(name):
                is_relief = name in ("host.resumed", "network.up")
                (self._log.info if is_relief else self._log.warning)(name, **fields)
        world.notices.clear()

    def _discount_outage(self) -> None:
        if self._down_at is not None:
            self._writer.discount_since(self._down_at - self._frontier.world.settings.fetch.timeout)
            self._down_at = None

    async def stop(self, grace: float) -> None:
        """Start nothing more, and give the requests in flight some time to end."""
        self._spawn = None
        self._fetchers.hold(None)
        if self._timer is not None:
            self._timer.cancel()
        self._discount_outage()
        if self._frontier.in_flight:
            await wait(self._all_back, grace)
