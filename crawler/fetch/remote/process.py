"""A fetcher in a child process, reached over a socket pair."""

from typing import Self

from anyio import to_thread

from crawler.fetch.fetcher import Fetcher, FetcherConfig
from crawler.fetch.remote import child, wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.transport import FetcherLostError
from crawler.isolation.forkserver import Child

_LONGEST_SILENCE = 30.0


class ProcessFetcher(Remote):
    node = Fetcher.node

    def __init__(self) -> None:
        super().__init__(_LONGEST_SILENCE)
        self._channel = wire.Channel(wire.Reply, self._receive, lambda: self._lose("it exited"))
        self._process = Child(child.__name__, is_quiet=True)

    @classmethod
    async def start(cls, config: FetcherConfig) -> Self:
        try:
            fetcher = cls()
        except OSError as error:
            raise FetcherLostError(f"it could not be started: {error}") from error
        try:
            ours = fetcher._process.socket
            await fetcher._loop.connect_accepted_socket(lambda: fetcher._channel, ours)
            await fetcher._call(wire.Start(next(fetcher._ids), config))
        except BaseException:
            fetcher._process.end()
            raise
        return fetcher

    def _send(self, call: wire.Call) -> None:
        self._channel.outgoing.send(call)

    async def close(self) -> None:
        self._lose("it was closed")
        self._channel.close()
        await to_thread.run_sync(self._process.end)
