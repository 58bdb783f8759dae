"""A fetcher in a child process, reached over a socket pair. It lives exactly as long as that."""

from typing import Self

from anyio import to_thread

from crawler.fetch.config import LOCAL, FetcherConfig
from crawler.fetch.remote import PROGRAM, wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.transport import FetcherLostError
from crawler.isolation.forkserver import Child


class ProcessFetcher(Remote):
    node = LOCAL

    def __init__(self) -> None:
        self._channel = wire.Channel(self._receive, lambda: self._lose("it exited"))
        super().__init__(wire.Outgoing(self._channel.write))
        self._process = Child(PROGRAM, is_quiet=True)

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
