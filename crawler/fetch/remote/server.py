"""A fetcher's end of the wire, in a child process or in a Ray actor."""

import asyncio
from collections.abc import Callable

from crawler.fetch.fetcher import Fetcher
from crawler.fetch.remote import wire


class Server:
    def __init__(self, send: Callable[[wire.Reply], None]) -> None:
        self._send = send
        self._fetcher: Fetcher
        self._calls: set[asyncio.Task[None]] = set()

    def receive(self, call: wire.Call) -> None:
        if isinstance(call, wire.StopAsking):
            self._fetcher.stop_asking(call.origin)
        else:
            self._calls.add(task := asyncio.create_task(self._answer(call)))
            task.add_done_callback(self._calls.discard)

    async def _answer(self, call: wire.Call) -> None:
        reply: wire.Reply = wire.Alive(call.id)
        try:
            if isinstance(call, wire.DoVisit):
                reply = wire.Visited(call.id, await self._fetcher.visit(call.visit))
            elif isinstance(call, wire.TakeBatch):
                reply = wire.BatchTaken(call.id, await self._fetcher.take_batch(call.flush))
            elif isinstance(call, wire.Start):
                self._fetcher = Fetcher(call.config)
            elif isinstance(call, wire.Close):
                await self._fetcher.close()
        except Exception as error:
            reply = wire.Raised.of(call.id, error)
        self._send(reply)
