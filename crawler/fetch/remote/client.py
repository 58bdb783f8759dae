"""What every transport to another process shares: calls that wait for replies, or for a loss."""

import asyncio
from abc import ABC, abstractmethod
from itertools import count

from crawler.fetch.remote import wire
from crawler.fetch.remote.transport import FetcherLostError
from crawler.model.visit import OutcomeBatch, Report, Visit

_CHECKS_IN_A_SILENCE = 30


class Remote(ABC):
    def __init__(self, longest_silence: float) -> None:
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[wire.Reply]] = {}
        self._loop = asyncio.get_running_loop()
        self._check_every = longest_silence / _CHECKS_IN_A_SILENCE
        self._silent_checks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self.lost: str | None = None
        self.silences = 0

    @abstractmethod
    def _send(self, call: wire.Call) -> None: ...

    async def _call(self, call: wire.Call) -> wire.Reply:
        if self.lost is not None:
            raise FetcherLostError(self.lost)
        future = self._waiting[call.id] = self._loop.create_future()
        self._send(call)
        if self._watchdog is None:
            self._silent_checks = 0
            self._watchdog = self._loop.call_later(self._check_every, self._check)
        try:
            reply: wire.Reply = await future
        finally:
            del self._waiting[call.id]
        if isinstance(reply, wire.Raised):
            raise reply.error()
        return reply

    def _check(self) -> None:
        """Counting checks, not seconds, means that a pause of our own loses no fetcher."""
        self._watchdog = None
        self._silent_checks += 1
        self.silences += self._silent_checks > 1  # the last check's ping is still unanswered
        if self._waiting and self._silent_checks > _CHECKS_IN_A_SILENCE:
            self._lose("it stopped answering")
        elif self._waiting:
            self._send(wire.Ping(0))
            self._watchdog = self._loop.call_later(self._check_every, self._check)

    def _receive(self, reply: wire.Reply) -> None:
        self._silent_checks = 0
        future = self._waiting.get(reply.id)
        if future is not None and not future.done():
            future.set_result(reply)

    def _lose(self, why: str) -> None:
        self.lost = self.lost or why
        if self._watchdog is not None:
            self._watchdog.cancel()
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(FetcherLostError(self.lost))

    async def visit(self, visit: Visit) -> Report:
        reply = await self._call(wire.DoVisit(next(self._ids), visit))
        assert isinstance(reply, wire.Visited)
        return reply.report

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        reply = await self._call(wire.TakeBatch(next(self._ids), flush))
        assert isinstance(reply, wire.BatchTaken)
        return reply.batch

    def stop_asking(self, origin: str | None) -> None:
        if self.lost is None:
            self._send(wire.StopAsking(0, origin))
