"""A fetcher's end of the wire, in a child process or in a Ray actor."""

import asyncio
from typing import Any

from crawler.fetch.fetcher import Fetcher
from crawler.fetch.remote import wire


class Server:
    def __init__(self, outgoing: wire.Outgoing) -> None:
        self._send = outgoing.send
        self._fetcher: Fetcher
        self._calls: set[asyncio.Task[None]] = set()

    def receive(self, frame: bytes | bytearray) -> None:
        for number, kind, value in wire.decode(frame):
            if kind == "stop_asking":
                self._fetcher.stop_asking(value)
            else:
                self._calls.add(task := asyncio.create_task(self._answer(number, kind, value)))
                task.add_done_callback(self._calls.discard)

    async def _answer(self, number: int, kind: str, value: Any) -> None:
        reply: wire.Message = number, "done", None
        try:
            if kind == "visit":
                reply = number, "report", await self._fetcher.visit(value)
            elif kind == "take_batch":
                reply = number, "batch", await self._fetcher.take_batch(value)
            elif kind == "start":
                self._fetcher = Fetcher(value)
            elif kind == "close":
                await self._fetcher.close()
        except Exception as error:
            reply = number, "raised", wire.Raised.of(error)
        self._send(reply)
