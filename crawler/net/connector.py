"""aiohttp's connector makes our connections: DNS, happy eyeballs, TLS and proxy tunnels.

ClientSession is left out: it costs more CPU than all the rest of a fetch, and it rewrites URLs and
header bytes. This is the only module that depends on aiohttp below its documented interface.
"""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from crawler.net.proxies import Proxy

_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)


class Stream:
    """A new connection. `tcp` is the transport below all layers of TLS, or `transport` itself."""

    __slots__ = ("_connection", "_handler", "tcp", "transport")

    def __init__(self, connection: Connection, handler: ResponseHandler) -> None:
        assert handler.transport is not None
        self._connection, self._handler = connection, handler
        self.transport = handler.transport
        self.tcp = _tcp_below(self.transport)

    def hand_to(self, protocol: asyncio.Protocol) -> None:
        """Put `protocol` in the place of aiohttp's, with whatever the server has said unasked."""
        self.transport.set_protocol(protocol)
        if self._handler._tail:
            protocol.data_received(self._handler._tail)
        if self.transport.is_closing():
            protocol.connection_lost(ConnectionResetError("closed without an answer"))

    def close(self) -> None:
        self._handler.abort()
        self._connection.close()


def _tcp_below(transport: asyncio.Transport) -> asyncio.Transport:
    is_tls = transport.get_extra_info("ssl_object") is not None
    return getattr(transport.get_protocol(), "tcp", transport) if is_tls else transport


class Connector(aiohttp.TCPConnector):
    """It starts TLS as a second step, since only then does the event loop show the TCP transport."""

    async def open(self, origin: str, proxy: Proxy | None, tls: ssl.SSLContext | None) -> Stream:
        url, authorization = URL(origin, encoded=True), proxy and proxy.authorization
        request = aiohttp.ClientRequest(
            "GET",
            url,
            loop=self._loop,
            ssl=tls or True,
            server_hostname=(url.raw_host or "").rstrip("."),  # certificates have no final dot
            proxy=proxy.url if proxy else None,
            proxy_headers={"Proxy-Authorization": authorization} if authorization else None,
        )
        connection = await self.connect(request, [], _NO_TIMEOUT)
        handler = connection.protocol
        if handler is None or handler.transport is None:
            connection.close()
            raise aiohttp.ServerDisconnectedError("closed without an answer")
        return Stream(connection, handler)

    async def _wrap_create_connection(
        self, *args: Any, **options: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        plain: dict[str, Any] = options | {"ssl": None, "server_hostname": None}
        transport, handler = await super()._wrap_create_connection(*args, **plain)
        if not options["ssl"]:
            return transport, handler
        return await self._start_tls_connection(
            transport, options["req"], options["timeout"], options["client_error"]
        )

    async def _start_tls_connection(
        self, underlying_transport: asyncio.Transport, *args: Any, **options: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        if underlying_transport.is_closing():
            raise aiohttp.ServerDisconnectedError("closed before the TLS handshake")
        tcp = _tcp_below(underlying_transport)
        transport, handler = await super()._start_tls_connection(
            underlying_transport, *args, **options
        )
        handler.tcp = tcp  # type: ignore[attr-defined]
        return cast("asyncio.Transport", transport), handler


class TunnelConnector(Connector):
    """Its connections begin as the sockets that `tunnel` gives for an origin."""

    def __init__(self, tunnel: Callable[[str], Awaitable[socket.socket]], **options: Any) -> None:
        super().__init__(**options)
        self._tunnel = tunnel

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        tunnelled = await self._tunnel(str(req.url.origin()))
        transport, handler = await self._loop.create_connection(self._factory, sock=tunnelled)
        if req.is_ssl():
            _, handler = await self._start_tls_connection(transport, req, timeout)
        return handler
