"""A fetcher's end of the wire, in a child process or in a Ray actor."""

import asyncio
import os
import socket
from typing import Any

import uvloop

from crawler.fetch.fetcher import Fetcher
from crawler.fetch.remote import wire
from crawler.startup import tune_interpreter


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


def serve(connection: socket.socket) -> None:
    """A child process's program."""
    tune_interpreter()
    uvloop.run(_serve(connection))


async def _serve(connection: socket.socket) -> None:
    # Whatever was not taken is still due, so there is nothing to save on the way out.
    channel = wire.Channel(lambda frame: server.receive(frame), lambda: os._exit(0))
    server: Server = Server(wire.Outgoing(channel.write))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, connection)
    await asyncio.Event().wait()
