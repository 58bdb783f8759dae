"""Connections that one visit owns at a time.

aiohttp's connector makes them (DNS, happy eyeballs, TLS, proxy tunnels) and its parser reads them.
ClientSession is left out: it costs more CPU than all the rest of a fetch, and it rewrites URLs and
header bytes. This is the only module that depends on aiohttp below its documented interface.
"""

import asyncio
import socket
import ssl
import struct
from collections import OrderedDict
from contextlib import suppress

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http_parser import RawResponseMessage
from aiohttp.streams import StreamReader
from yarl import URL

from crawler.core import urls
from crawler.core.addresses import AddressGuard
from crawler.core.settings import NEVER, Settings
from crawler.errors import UsageError
from crawler.net.errors import NETWORK_ERRORS, FetchError, PrivateAddressError
from crawler.net.proxies import Proxies, Proxy
from crawler.net.resolver import Resolver

MAX_HEADER_SIZE = 64 * 1024
MAX_HEADERS = 256
_IDLE_LIFE = 15.0
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)


class Link:
    """One connection. Reads fail with a timeout once the clock passes `deadline`."""

    __slots__ = ("_connection", "_protocol", "body", "deadline", "origin", "proxy", "used")

    def __init__(self, origin: str, connection: Connection, proxy: Proxy | None) -> None:
        assert connection.protocol is not None
        self._connection = connection
        self._protocol = connection.protocol
        self.origin = origin
        self.proxy = proxy  # only one that sees our requests, so not a tunnel
        self.body: StreamReader | None = None
        self.deadline = NEVER
        self.used = False
        self._protocol.set_response_params(
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=MAX_HEADER_SIZE,
            max_field_size=MAX_HEADER_SIZE,
            max_headers=MAX_HEADERS,
        )

    async def ask(self, request: bytes) -> tuple[RawResponseMessage, StreamReader]:
        protocol = self._protocol
        if protocol.transport is None or protocol.transport.is_closing():
            raise aiohttp.ServerDisconnectedError
        self.body = None
        protocol.transport.write(request)
        while True:
            head, body = await protocol.read()
            if not 100 <= head.code < 200 or head.code == 101:
                self.body = body
                return head, body

    @property
    def reusable(self) -> bool:
        return self._protocol.is_connected() and not self._protocol.should_close

    @property
    def was_reset(self) -> bool:
        """aiohttp takes a reset for the end of a body that has no stated length."""
        return isinstance(self._protocol.exception(), aiohttp.ClientOSError)

    def check(self, now: float) -> None:
        waiting = self.body is not None and not self.body.is_eof()
        # aiohttp does not tell a body's reader that the parser has given up on it.
        error = self._protocol.exception()
        if error is None and now >= self.deadline:
            error = FetchError("timeout", "no progress in time")
            self._drop_unsent()
            self._protocol.set_exception(error)
        if error is not None and waiting and self.body and not self.body.exception():
            self.body.set_exception(error)

    def _drop_unsent(self) -> None:
        """Or the kernel would deliver the request after an outage, beside the one that replaces it."""
        transport = self._protocol.transport
        if transport and not transport.is_closing() and (raw := transport.get_extra_info("socket")):
            with suppress(OSError):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def close(self) -> None:
        self._protocol.abort()
        self._connection.close()


class Connections:
    def __init__(self, settings: Settings, trusted: frozenset[str], most_idle: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = settings.fetch.timeout
        self._trusted = trusted
        self._guard = AddressGuard(settings.network.allow_private)
        self._proxies = Proxies()
        tls = tls_context(settings.fetch.ca_file)
        self.resolver = Resolver(settings.network.nameservers, self._timeout)
        self._open, self._guarded = (
            aiohttp.TCPConnector(
                resolver=self.resolver,
                use_dns_cache=False,
                limit=0,
                ssl=tls,
                socket_factory=factory,
            )
            for factory in (None, self._guarded_socket)
        )
        self._most_idle = most_idle
        self._active: set[Link] = set()
        self._idle: dict[str, list[Link]] = {}
        self._idle_since: OrderedDict[Link, float] = OrderedDict()
        self._ticker: asyncio.TimerHandle | None = None

    def is_proxied(self, origin: str) -> bool:
        return self._proxies.for_origin(origin) is not None

    def reuse(self, origin: str) -> Link | None:
        while links := self._idle.get(origin):
            link = links[-1]
            self._leave_pool(link)
            if link.reusable:
                self._active.add(link)
                return link
            link.close()
        return None

    async def connect(self, origin: str) -> Link:
        proxy = self._proxies.for_origin(origin)
        trusted = origin in self._trusted
        if proxy is not None:
            await self._prepare_proxied(origin, proxy, trusted=trusted)
        elif not urls.is_address(hostname := urls.hostname_of(origin)):
            await self.resolver.addresses(hostname)  # before the clock starts: it may have to queue
        authorization = proxy and proxy.authorization
        request = aiohttp.ClientRequest(
            "GET",
            URL(origin, encoded=True),
            loop=self._loop,
            proxy=proxy.url if proxy else None,
            proxy_headers={"Proxy-Authorization": authorization} if authorization else None,
        )
        connector = self._open if trusted or proxy else self._guarded
        async with asyncio.timeout(self._timeout):
            connection = await connector.connect(request, [], _NO_TIMEOUT)
        link = Link(origin, connection, proxy if origin.startswith("http:") else None)
        self._active.add(link)
        if self._ticker is None:
            self._tick()
        return link

    async def can_reach(self, origin: str) -> bool:
        try:
            self.release(await self.connect(origin))
        except NETWORK_ERRORS:
            return False
        return True

    async def _prepare_proxied(self, origin: str, proxy: Proxy, *, trusted: bool) -> None:
        """The proxy makes the connection, so the guard can only check the name beforehand."""
        try:
            await self._addresses(proxy.url.raw_host or "")
        except FetchError as error:
            raise FetchError("dns", f"can't find the proxy: {error}", "us") from None
        if trusted:
            return
        try:
            addresses = await self._addresses(urls.hostname_of(origin))
        except FetchError:
            return  # behind a proxy, outside names often don't resolve
        for address in addresses:
            if not self._guard.permits(address):
                raise PrivateAddressError(address)

    async def _addresses(self, hostname: str) -> list[str]:
        return [hostname] if urls.is_address(hostname) else await self.resolver.addresses(hostname)

    def _guarded_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        if not self._guard.permits(address[0]):
            raise PrivateAddressError(address[0])
        return socket.socket(family, kind, protocol)

    def release(self, link: Link) -> None:
        self._active.discard(link)
        if not link.reusable:
            link.close()
            return
        link.deadline = NEVER
        self._idle.setdefault(link.origin, []).append(link)
        self._idle_since[link] = self._loop.time()
        if len(self._idle_since) > self._most_idle:
            self._close_oldest()

    def discard(self, link: Link) -> None:
        self._active.discard(link)
        link.close()

    def _leave_pool(self, link: Link) -> None:
        del self._idle_since[link]
        links = self._idle[link.origin]
        links.remove(link)
        if not links:
            del self._idle[link.origin]

    def _close_oldest(self) -> None:
        link = next(iter(self._idle_since))
        self._leave_pool(link)
        link.close()

    def _tick(self) -> None:
        """One timer watches every link, which is far cheaper than a timer for each request."""
        now = self._loop.time()
        for link in self._active:
            link.check(now)
        while self._idle_since and next(iter(self._idle_since.values())) < now - _IDLE_LIFE:
            self._close_oldest()
        self._ticker = None
        if self._active or self._idle_since:
            self._ticker = self._loop.call_later(min(self._timeout / 8, 0.25), self._tick)

    async def close(self) -> None:
        if self._ticker is not None:
            self._ticker.cancel()
        for link in [*self._active, *self._idle_since]:
            link.close()
        await self._open.close()
        await self._guarded.close()
        await self.resolver.close()


def tls_context(ca_file: str | None) -> ssl.SSLContext | bool:
    """The system's authorities, and those in `ca_file` besides. True is aiohttp's own context."""
    if ca_file is None:
        return True
    context = ssl.create_default_context()
    trust(context, ca_file)
    context.set_alpn_protocols(["http/1.1"])
    return context


def trust(context: ssl.SSLContext, ca_file: str) -> None:
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise UsageError(f"can't use fetch.ca_file {ca_file}: {error.strerror}") from None
