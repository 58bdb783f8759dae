"""Connections that one visit owns at a time, and the idle ones that wait for the next."""

import asyncio
import socket
import ssl
from collections import OrderedDict
from functools import cached_property

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from crawler.model import urls
from crawler.model.addresses import AddressGuard
from crawler.model.settings import NEVER, Settings
from crawler.net import tls
from crawler.net.connection import Link
from crawler.net.connector import Connector
from crawler.net.errors import NETWORK_ERRORS, FetchError, PrivateAddressError
from crawler.net.proxies import Proxies, Proxy
from crawler.net.resolver import Resolver
from crawler.schedule.network import RESOLVER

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


class Connections:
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
        self._most_idle = most_idle
        self._active: set[Link] = set()
        self._idle: dict[str, list[Link]] = {}
        self._idle_since: OrderedDict[Link, float] = OrderedDict()
        self._ticker: asyncio.TimerHandle | None = None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls.client_context(self._ca_file)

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
        is_plain = origin.startswith("http:")
        needs_tls = not is_plain or (proxy is not None and proxy.url.scheme == "https")
        context = self._tls if needs_tls else None
        connector = self._open if trusted or proxy else self._guarded
        async with asyncio.timeout(self._timeout):
            stream = await connector.open(origin, proxy, context)
        link = Link(origin, stream, proxy if is_plain else None)
        self._active.add(link)
        if self._ticker is None:
            self._tick()
        return link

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
