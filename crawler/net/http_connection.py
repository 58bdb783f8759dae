"""One connection, on which requests are sent and their responses read, one at a time."""

import asyncio
import socket
import ssl
import struct
from contextlib import suppress

from crawler.model.settings import NEVER
from crawler.net import tls
from crawler.net.connector import Stream
from crawler.net.errors import FetchError, UnansweredError, describe
from crawler.net.parser import Parser
from crawler.net.proxies import Proxy
from crawler.net.response import Head

_MOST_UNREAD = 512 << 10


class HttpConnection(asyncio.Protocol):
    """Reads fail with a timeout once the clock passes `deadline`."""

    def __init__(self, origin: str, stream: Stream, proxy: Proxy | None) -> None:
        self.origin = origin
        self.proxy = proxy  # only one that sees our requests, so not a tunnel
        self.deadline = NEVER
        self.used = False
        # How a body that had neither length nor chunks ended, if not in good order.
        self.was_reset = self.lacks_close_notify = False
        self._stream = stream
        self._tls: ssl.SSLObject | None = stream.transport.get_extra_info("ssl_object")
        self._new_future = asyncio.get_running_loop().create_future
        self._parser = Parser()
        self._waiter: asyncio.Future[None] | None = None
        self._error: FetchError | None = None
        self._unread = 0
        self._is_paused = False
        stream.hand_to(self)

    async def ask(self, request: bytes) -> Head:
        if self.used:
            self._parser, self._unread = Parser(), 0
        if not self._stream.transport.is_closing():
            self._stream.transport.write(request)
        while (head := self._parser.head) is None:
            await self._more()
        return head

    @property
    def has_whole_body(self) -> bool:
        """Whether all of the body has arrived, so that `take` gives all that is left of it."""
        return self._parser.is_done

    def take(self) -> bytes:
        """What has arrived of the body since the last call."""
        pieces = self._parser.pieces
        data = b"".join(pieces)
        pieces.clear()
        self._unread = 0
        if self._is_paused:
            self._set_paused(False)
        return data

    async def read(self) -> bytes:
        """The next part of the body, or nothing at its end. A fault comes after all that arrived."""
        while not (data := self.take()) and not self._parser.is_done:
            await self._more()
        return data

    def _more(self) -> asyncio.Future[None]:
        if self._error is not None:
            # A copy, as the traceback of a stored error would keep the connection alive in a cycle.
            raise type(self._error)(self._error.reason, str(self._error))
        self._waiter = self._new_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def _fail(self, error: FetchError) -> None:
        self._error = self._error or error.with_traceback(None)
        self._wake()

    def _set_paused(self, paused: bool) -> None:
        """Only TCP is ever paused. A paused TLS layer loses what it holds when the server closes."""
        self._is_paused, tcp = paused, self._stream.tcp
        if not tcp.is_closing():
            (tcp.pause_reading if paused else tcp.resume_reading)()

    def data_received(self, data: bytes) -> None:
        if self._error is None:
            try:
                self._parser.feed(data)
            except FetchError as error:
                self._fail(error)
        self._unread += len(data)
        if self._unread > _MOST_UNREAD and self._parser.head and not self._is_paused:
            self._set_paused(True)
        self._wake()

    def connection_lost(self, cause: Exception | None) -> None:
        parser = self._parser
        parser.keeps_alive = False
        if self._error is not None or parser.is_done:
            return
        if parser.head is None and cause is not None:
            self._fail(UnansweredError("connection", describe(cause)))
            return
        if parser.ends_by_close:
            if self._tls is None or isinstance(cause, ssl.SSLError):
                self.was_reset = cause is not None
            else:
                self.lacks_close_notify = not tls.got_close_notify(self._tls)
        try:
            parser.feed_end()
        except FetchError as error:
            self._fail(error)
        self._wake()

    @property
    def reusable(self) -> bool:
        parser = self._parser
        return (
            (parser.is_done if self.used else self._error is None and not self._unread)
            and parser.keeps_alive
            and not parser.pieces
            and not self._is_paused
            and not self._stream.transport.is_closing()
        )

    def check(self, now: float) -> None:
        if now >= self.deadline and self._error is None and not self._parser.is_done:
            self._drop_unsent()
            self._fail(FetchError("timeout", "nothing arrived within fetch.timeout"))

    def _drop_unsent(self) -> None:
        """Or the kernel would deliver the request after an outage, beside the one that replaces it."""
        tcp = self._stream.tcp
        if not tcp.is_closing() and (raw := tcp.get_extra_info("socket")):
            with suppress(OSError):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def close(self) -> None:
        self._stream.close()
