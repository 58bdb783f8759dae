"""What every transport to another process shares: calls that wait for replies, or for a loss."""

import asyncio
from itertools import count
from typing import Any, cast

from crawler.fetch.remote import wire
from crawler.fetch.remote.transport import FetcherLostError
from crawler.model.visit import OutcomeBatch, Report, Visit

_CHECK_EVERY, _CHECKS_IN_A_SILENCE = 1.0, 30


class Remote:
    def __init__(self, outgoing: wire.Outgoing) -> None:
        self._send = outgoing.send
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._loop = asyncio.get_running_loop()
        self._silent_checks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self.lost: str | None = None
        self.silences = 0

    async def _call(self, kind: str, value: object = None) -> Any:
        if self.lost is not None:
            raise FetcherLostError(self.lost)
        number = next(self._ids)
        future = self._waiting[number] = self._loop.create_future()
        self._send((number, kind, value))
        if self._watchdog is None:
            self._silent_checks = 0
            self._watchdog = self._loop.call_later(_CHECK_EVERY, self._check)
        try:
            reply = await future
        finally:
            del self._waiting[number]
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
            self._send((0, "ping", None))
            self._watchdog = self._loop.call_later(_CHECK_EVERY, self._check)

    def _receive(self, frame: bytes | bytearray) -> None:
        self._silent_checks = 0
        for number, _, value in wire.decode(frame):
            future = self._waiting.get(number)
            if future is not None and not future.done():
                future.set_result(value)

    def _lose(self, why: str) -> None:
        self.lost = self.lost or why
        if self._watchdog is not None:
            self._watchdog.cancel()
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(FetcherLostError(self.lost))

    async def visit(self, visit: Visit) -> Report:
        return cast("Report", await self._call("visit", visit))

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        return cast("OutcomeBatch", await self._call("take_batch", flush))

    def stop_asking(self, origin: str | None) -> None:
        if self.lost is None:
            self._send((0, "stop_asking", origin))
