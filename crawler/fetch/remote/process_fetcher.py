"""A fetcher in a child process, reached over a socket pair. It lives exactly as long as that."""

import asyncio
import os
import socket
from typing import Self

import uvloop
from anyio import to_thread

from crawler.fetch.fetcher import Fetcher, FetcherConfig
from crawler.fetch.remote import wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.server import Server
from crawler.fetch.remote.transport import FetcherLostError
from crawler.isolation.forkserver import Child
from crawler.startup import tune_interpreter


class ProcessFetcher(Remote):
    node = Fetcher.node

    def __init__(self) -> None:
        self._channel = wire.Channel(self._receive, lambda: self._lose("it exited"))
        super().__init__(wire.Outgoing(self._channel.write))
        self._process = Child(__name__, is_quiet=True)

    @classmethod
    async def start(cls, config: FetcherConfig) -> Self:
        try:
            fetcher = cls()
        except OSError as error:
            raise FetcherLostError(f"it could not be started: {error}") from error
        try:
            ours = fetcher._process.socket
            await fetcher._loop.connect_accepted_socket(lambda: fetcher._channel, ours)
            await fetcher._call("start", config)
        except BaseException:
            fetcher._process.end()
            raise
        return fetcher

    async def close(self) -> None:
        self._lose("it was closed")
        self._channel.close()
        await to_thread.run_sync(self._process.end)


def serve(connection: socket.socket) -> None:
    """The child's program."""
    tune_interpreter()
    uvloop.run(_serve(connection))


async def _serve(connection: socket.socket) -> None:
    # Whatever was not taken is still due, so there is nothing to save on the way out.
    channel = wire.Channel(lambda frame: server.receive(frame), lambda: os._exit(0))
    server: Server = Server(wire.Outgoing(channel.write))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, connection)
    await asyncio.Event().wait()
