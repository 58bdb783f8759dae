"""A fetcher in a child process, reached over a socket pair."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from anyio import to_thread

from crawler.fetch.fetcher import Fetcher, FetcherConfig
from crawler.fetch.remote import child, wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.transport import FetcherLostError
from crawler.isolation import forked

_LONGEST_SILENCE = 30.0
# The child must import the very code that we did, whatever put it on our path.
_PROGRAM = """import sys
sys.path[:] = sys.argv[2:]
from crawler.startup import importing_quickly
with importing_quickly():
    from crawler.fetch.remote.child import main
main()"""


_spares: list[forked.Child] = []


@contextmanager
def spare() -> Iterator[None]:
    """Fork the first fetcher process ahead of need, which spares it a quarter second of imports.

    That is safe only while this process has no other thread and no event loop.
    """
    with suppress(OSError):
        _spares.append(forked.Child(child.serve))
    try:
        yield
    finally:
        while _spares:
            _spares.pop().end()


class _NewInterpreter:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def end(self) -> int:
        self._process.kill()
        return self._process.wait()


class ProcessFetcher(Remote):
    node = Fetcher.node

    def __init__(self) -> None:
        super().__init__(_LONGEST_SILENCE)
        self._channel = wire.Channel(wire.Reply, self._receive, lambda: self._lose("it exited"))
        self._process = _spares.pop() if _spares else _NewInterpreter()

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
