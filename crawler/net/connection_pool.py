"""Connections that one visit owns at a time, and the idle ones that wait for the next."""

import asyncio
import socket
import ssl
from collections import OrderedDict
from functools import cached_property

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from crawler.blame.network import RESOLVER
from crawler.model import urls
from crawler.model.addresses import AddressGuard
from crawler.model.settings import NEVER, Settings
from crawler.net import tls
from crawler.net.connector import Connector, TunnelConnector
from crawler.net.errors import NETWORK_ERRORS, FetchError, PrivateAddressError
from crawler.net.http_connection import HttpConnection
from crawler.net.proxies import Proxies, Proxy
from crawler.net.resolver import Resolver

_IDLE_LIFE = 15.0


class _GuardedResolver(AbstractResolver):
    """It leaves out refused addresses, or their errors would be mixed with those of the others."""

    def __init__(self, resolver: Resolver, guard: AddressGuard) -> None:
        self._resolver, self._guard = resolver, guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        if permitted := [result for result in found if self._guard.permits(result["host"])]:
            return permitted
        raise PrivateAddressError(min(result["host"] for result in found))

    async def close(self) -> None:
        """The resolver's owner closes it."""


class ConnectionPool:
    def __init__(self, settings: Settings, trusted: frozenset[str], most_idle: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = settings.fetch.timeout
        self._trusted = trusted
        self._guard = AddressGuard(settings.network.allow_private)
        self._proxies = Proxies()
        self._ca_file = settings.fetch.ca_file
        self.resolver = Resolver(settings.network.nameservers, self._timeout)
        self._open = Connector(resolver=self.resolver, use_dns_cache=False, limit=0)
        self._guarded = Connector(
            resolver=_GuardedResolver(self.resolver, self._guard),
            use_dns_cache=False,
            limit=0,
            socket_factory=self._guarded_socket,
        )
        self._socks = TunnelConnector(self._tunnel, resolver=self.resolver, limit=0)
        self._most_idle = most_idle
        self._active: set[HttpConnection] = set()
        self._idle: dict[str, list[HttpConnection]] = {}
        self._idle_since: OrderedDict[HttpConnection, float] = OrderedDict()
        self._ticker: asyncio.TimerHandle | None = None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls.client_context(self._ca_file)

    def is_proxied(self, origin: str) -> bool:
        return self._proxies.for_origin(origin) is not None

    def reuse(self, origin: str) -> HttpConnection | None:
        while connections := self._idle.get(origin):
            connection = connections[-1]
            self._leave_pool(connection)
            if connection.reusable:
                self._active.add(connection)
                return connection
            connection.close()
        return None

    async def connect(self, origin: str, *, is_guarded: bool = False) -> HttpConnection:
        proxy = self._proxies.for_origin(origin)
        trusted = origin in self._trusted and not is_guarded
        if proxy is not None:
            await self._prepare_proxied(origin, proxy, trusted=trusted)
        elif not urls.is_address(hostname := urls.hostname_of(origin)):
            await self.resolver.addresses(hostname)  # before the clock starts: it may have to queue
        is_plain = origin.startswith("http:")
        needs_tls = not is_plain or (proxy is not None and proxy.url.scheme == "https")
        context = self._tls if needs_tls else None
        connector: Connector = self._open if trusted or proxy else self._guarded
        if proxy is not None and proxy.is_socks:
            connector, proxy = self._socks, None
        async with asyncio.timeout(self._timeout):
            stream = await connector.open(origin, proxy, context)
        connection = HttpConnection(origin, stream, proxy if is_plain else None)
        self._active.add(connection)
        if self._ticker is None:
            self._tick()
        return connection

    async def can_reach(self, origin: str) -> bool:
        if origin == RESOLVER:
            return await self.resolver.is_alive()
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
            # An outage for `dns` ends when the resolver answers, and this one may have answered.
            reason = "dns" if error.blame == "us" else "connection"
            raise FetchError(reason, f"can't find the proxy: {error}", "us") from None
        if trusted:
            return
        try:
            addresses = await self._addresses(urls.hostname_of(origin))
        except FetchError:
            return  # behind a proxy, outside names often don't resolve
        for address in addresses:
            if not self._guard.permits(address):
                raise PrivateAddressError(address)

    async def _tunnel(self, origin: str) -> socket.socket:
        from crawler.net import socks

        proxy, target = self._proxies.for_origin(origin), urls.hostname_of(origin)
        assert proxy is not None
        if not proxy.resolves_names:  # SOCKS 4 takes no IPv6 address
            target = min(await self._addresses(target), key=lambda address: ":" in address)
            if not (origin in self._trusted or self._guard.permits(target)):
                raise PrivateAddressError(target)
        addresses = await self._addresses(proxy.url.raw_host or "")
        return await socks.tunnel(proxy, addresses, target, URL(origin).port or 0, self._timeout)

    async def _addresses(self, hostname: str) -> list[str]:
        return [hostname] if urls.is_address(hostname) else await self.resolver.addresses(hostname)

    def _guarded_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        if not self._guard.permits(address[0]):
            raise PrivateAddressError(address[0])
        return socket.socket(family, kind, protocol)

    def release(self, connection: HttpConnection) -> None:
        self._active.discard(connection)
        if not connection.reusable:
            connection.close()
            return
        connection.deadline = NEVER
        self._idle.setdefault(connection.origin, []).append(connection)
        self._idle_since[connection] = self._loop.time()
        if len(self._idle_since) > self._most_idle:
            self._close_oldest()

    def discard(self, connection: HttpConnection) -> None:
        self._active.discard(connection)
        connection.close()

    def _leave_pool(self, connection: HttpConnection) -> None:
        del self._idle_since[connection]
        connections = self._idle[connection.origin]
        connections.remove(connection)
        if not connections:
            del self._idle[connection.origin]

    def _close_oldest(self) -> None:
        connection = next(iter(self._idle_since))
        self._leave_pool(connection)
        connection.close()

    def _tick(self) -> None:
        """One timer watches every connection, which is far cheaper than a timer for each request."""
        now = self._loop.time()
        for connection in self._active:
            connection.check(now)
        while self._idle_since and next(iter(self._idle_since.values())) < now - _IDLE_LIFE:
            self._close_oldest()
        self._ticker = None
        if self._active or self._idle_since:
            self._ticker = self._loop.call_later(min(self._timeout / 8, 0.25), self._tick)

    async def close(self) -> None:
        if self._ticker is not None:
            self._ticker.cancel()
        for connection in [*self._active, *self._idle_since]:
            connection.close()
        for connector in (self._open, self._guarded, self._socks):
            await connector.close()
        await self.resolver.close()
