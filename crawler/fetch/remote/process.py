"""A fetcher in a child process, reached over a socket pair."""

import socket
import subprocess
import sys
from typing import Self

from anyio import to_thread

from crawler.fetch.fetcher import Fetcher, FetcherConfig
from crawler.fetch.remote import wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.transport import FetcherLostError

_LONGEST_SILENCE = 30.0
# The child must import the very code that we did, whatever put it on our path.
_PROGRAM = """import sys
sys.path[:] = sys.argv[2:]
from crawler.startup import importing_quickly
with importing_quickly():
    from crawler.fetch.remote.child import main
main()"""


class ProcessFetcher(Remote):
    node = Fetcher.node

    def __init__(self) -> None:
        super().__init__(_LONGEST_SILENCE)
        self._channel = wire.Channel(wire.Reply, self._receive, lambda: self._lose("it exited"))
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    @classmethod
    async def start(cls, config: FetcherConfig) -> Self:
        try:
            fetcher = cls()
        except OSError as error:
            raise FetcherLostError(f"it could not be started: {error}") from error
        try:
            await fetcher._loop.connect_accepted_socket(lambda: fetcher._channel, fetcher._socket)
            await fetcher._call(wire.Start(next(fetcher._ids), config))
        except BaseException:
            fetcher._process.kill()
            fetcher._process.wait()
            raise
        return fetcher

    def _send(self, call: wire.Call) -> None:
        self._channel.outgoing.send(call)

    async def close(self) -> None:
        self._lose("it was closed")
        self._process.kill()
        self._channel.close()
        await to_thread.run_sync(self._process.wait)
