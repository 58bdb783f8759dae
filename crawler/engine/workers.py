"""A bounded pool of workers. Each takes a visit that may start now, and reports back."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from crawler.engine.clock import Clock, wait
from crawler.engine.reading.page_requests import PageAnswers
from crawler.engine.wakeup import Wakeup
from crawler.engine.writer import Writer
from crawler.fetch.remote.fetchers import Fetchers
from crawler.model.visit import Report, Visit
from crawler.observe.logs import Log
from crawler.schedule.frontier import Frontier

Spawn = Callable[[Callable[[], Awaitable[None]]], object]


@dataclass
class Workers:
    _frontier: Frontier
    _fetchers: Fetchers
    _make_visit: Callable[[Visit], Awaitable[Report]]
    _page_answers: PageAnswers
    _writer: Writer
    _wakeup: Wakeup
    _clock: Clock
    _log: Log

    def __post_init__(self) -> None:
        self._visits = asyncio.Queue[Visit](self._frontier.context.settings.fetch.concurrency)
        self._spawn: Spawn | None = None
        self._count = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._timer_fired = asyncio.Event()
        self._all_back = asyncio.Event()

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
        for event, fields in frontier.take_notices():
            if self._log.admits(event):
                is_relief = event in ("host.resumed", "network.up")
                (self._log.info if is_relief else self._log.warning)(event, **fields)
        self._page_answers.deliver(frontier.take_page_news())
        if frontier.wants_more:
            self._wakeup.frontier_wants_more()
        self._writer.nudge()

    async def _work(self) -> None:
        while True:
            visit = await self._visits.get()
            try:
                report = await self._make_visit(visit)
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
        self._timer = asyncio.get_running_loop().call_later(
            moment - now + 0.001, self._timer_fired.set
        )
        self._timer_at = moment

    async def _keep_time(self) -> None:
        while True:
            await self._timer_fired.wait()
            self._timer_fired.clear()
            self._timer = None
            self.dispatch()

    async def stop(self, grace: float) -> None:
        """Start nothing more, and give the requests in flight some time to end."""
        self._spawn = None
        self._fetchers.stop_asking(None)
        if self._timer is not None:
            self._timer.cancel()
        if self._frontier.in_flight:
            await wait(self._all_back, grace)
