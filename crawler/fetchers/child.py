"""The program of a fetcher process. It lives exactly as long as its socket to the crawler."""

import asyncio
import gc
import os
import signal
import socket
import sys

import uvloop

from crawler.fetchers import wire
from crawler.fetchers.fetcher import Fetcher

HEARTBEAT = 2.0


class _Child:
    def __init__(self) -> None:
        # Whatever was not harvested is still due, so there is nothing to save on the way out.
        self.channel = wire.Channel(wire.Call, self._receive, lambda: os._exit(0))
        self._fetcher: Fetcher
        self._calls: set[asyncio.Task[None]] = set()
        self._called = asyncio.Event()

    def _receive(self, call: wire.Call) -> None:
        if isinstance(call, wire.Start):
            try:
                self._fetcher = Fetcher(call.assignment)
                self.channel.send(wire.Alive(call.id))
            except Exception as error:
                self.channel.send(wire.Raised.of(call.id, error))
        elif isinstance(call, wire.Hold):
            self._fetcher.hold(call.origin)
        else:
            task = asyncio.create_task(self._answer(call))
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)
            self._called.set()

    async def _answer(self, call: wire.DoVisit | wire.DoHarvest) -> None:
        self.channel.send(await wire.answer(self._fetcher, call))

    async def serve(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self.channel, connection)
        while True:
            if not self._calls:
                self._called.clear()
                await self._called.wait()
            await asyncio.sleep(HEARTBEAT)
            self.channel.send(wire.Alive(0))


def main() -> None:
    # A signal to the whole group is the crawler's to act on: it still needs our last harvest.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.001)
    uvloop.run(_Child().serve(socket.socket(fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    main()
