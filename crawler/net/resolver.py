"""Bounded, shared and cached name look-ups, straight to the name servers."""

import asyncio
import secrets
import socket
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Any

import aiodns
import anyio
import pycares
from aiohttp.abc import AbstractResolver, ResolveResult

from crawler.net import slow_names
from crawler.net.errors import FetchError

# Each look-up is two queries, A and AAAA. Home routers drop queries from about 50 at once.
_PARALLEL = 22
# A name whose servers never answer gives its place up after this long, and waits outside.
_PLACE_HELD_FOR = 1.0
# Each takes two sockets of its own.
_PARALLEL_SLOW = 8
_CACHED_NAMES = 10_000
# c-ares keeps every answer until it expires, 2 KB each, and pycares can't limit that.
_LOOKUPS_A_CHANNEL = 2000
_SHORTEST_LIFE, _LONGEST_LIFE = 60, 3600
_NO_SUCH_NAME = (aiodns.error.ARES_ENOTFOUND, aiodns.error.ARES_EBADNAME)
_NO_ADDRESS = aiodns.error.ARES_ENODATA


def _timed_out(query: asyncio.Future[Any]) -> bool:
    error = query.exception()
    return error is not None and error.args[0] == aiodns.error.ARES_ETIMEOUT


class Resolver(AbstractResolver):
    def __init__(self, nameservers: tuple[str, ...], timeout: float) -> None:
        self._timeout = timeout
        self._nameservers = nameservers
        self._new_channel = partial(
            aiodns.DNSResolver, list(nameservers), timeout=min(timeout / 3, 2.0), tries=2
        )
        self._dns = self._new_channel()
        self._started = 0
        self._closing: set[asyncio.Task[None]] = set()
        self._places = anyio.CapacityLimiter(_PARALLEL)
        self._slow_places = asyncio.Semaphore(_PARALLEL_SLOW)
        self._cache: OrderedDict[str, tuple[float, list[str]]] = OrderedDict()
        self._lookups: dict[str, asyncio.Task[list[str] | FetchError]] = {}
        self._liveness: asyncio.Task[bool] | None = None
        self._answered_at = 0.0

    def share_with(self, fetchers: int) -> None:
        """The bound is for the machine, so its fetchers divide it."""
        if (places := max(1, _PARALLEL // fetchers)) != self._places.total_tokens:
            self._places.total_tokens = places

    async def addresses(self, name: str) -> list[str]:
        expires, addresses = self._cache.get(name, (0.0, []))
        if expires > time.monotonic():
            return addresses
        if name not in self._lookups:
            self._lookups[name] = asyncio.create_task(self._look_up(name))
            self._lookups[name].add_done_callback(lambda _: self._lookups.pop(name))
        result = await asyncio.shield(self._lookups[name])
        if isinstance(result, FetchError):
            raise FetchError(result.reason, str(result), result.blame)
        return result

    async def _look_up(self, name: str) -> list[str] | FetchError:
        async with self._places:
            self._started += 1
            if self._started % _LOOKUPS_A_CHANNEL == 0:
                self._change_channel()
            started = time.monotonic()
            query = self._dns.getaddrinfo(name, type=socket.SOCK_STREAM)
            await asyncio.wait([query], timeout=min(_PLACE_HELD_FOR, self._timeout))
        try:
            if query.done() and not _timed_out(query):
                nodes = query.result().nodes
            else:
                async with asyncio.timeout(started + self._timeout - time.monotonic()):
                    nodes = await self._wait_for_slow(name, query)
        except TimeoutError:
            return await self._failure(name, aiodns.error.ARES_ETIMEOUT, "timed out", started)
        except aiodns.error.DNSError as error:
            return await self._failure(name, error.args[0], error.args[1], started)
        self._answered_at = time.monotonic()
        if not nodes:
            return FetchError("dns", f"{name} has no address", "host")
        life = min(max(min(node.ttl for node in nodes), _SHORTEST_LIFE), _LONGEST_LIFE)
        addresses = list(dict.fromkeys(node.addr[0].decode() for node in nodes))
        self._cache[name] = (self._answered_at + life, addresses)
        self._cache.move_to_end(name)
        if len(self._cache) > _CACHED_NAMES:
            self._cache.popitem(last=False)
        return addresses

    async def _wait_for_slow(
        self, name: str, query: asyncio.Future[pycares.AddrInfoResult]
    ) -> list[pycares.AddrInfoNode]:
        """A query may be slow or lost. So one is left open for long, and others are sent beside it."""
        slow, pause = asyncio.create_task(self._look_up_slowly(name)), _PLACE_HELD_FOR
        try:
            while not slow.done():
                if not query.done():
                    either: list[asyncio.Future[Any]] = [slow, query]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                elif not _timed_out(query):
                    return query.result().nodes
                elif not (await asyncio.wait([slow], timeout=pause))[0]:
                    query, pause = self._dns.getaddrinfo(name, type=socket.SOCK_STREAM), pause * 2
            return slow.result()
        finally:
            for future in (slow, query):
                if not future.cancel() and not future.cancelled():
                    future.exception()  # or asyncio would log it as unread

    async def _look_up_slowly(self, name: str) -> list[pycares.AddrInfoNode]:
        """It ends only with an answer about the name. It tries one server, so its faults don't count."""
        async with self._slow_places:
            try:
                return await slow_names.look_up(name, self._nameservers)
            except aiodns.error.DNSError as error:
                if error.args[0] in (*_NO_SUCH_NAME, _NO_ADDRESS):
                    raise
        return await asyncio.Future()

    def _change_channel(self) -> None:
        old, users = self._dns, list(self._lookups.values())

        async def close_when_unused() -> None:
            try:
                await asyncio.wait(users)
            finally:
                await old.close()

        with suppress(pycares.AresError):  # out of descriptors, say; the old one still works
            self._dns = self._new_channel()
            self._closing.add(task := asyncio.create_task(close_when_unused()))
            task.add_done_callback(self._closing.discard)

    async def _failure(self, name: str, code: int, message: str, started: float) -> FetchError:
        if code in _NO_SUCH_NAME or code == _NO_ADDRESS:
            self._answered_at = time.monotonic()
            what = "has no address" if code == _NO_ADDRESS else "does not exist"
            return FetchError("dns", f"{name} {what}", "host")
        if self._answered_at < started + _PLACE_HELD_FOR:
            if self._liveness is None or self._liveness.done():
                self._liveness = asyncio.create_task(self.is_alive())
            if not await asyncio.shield(self._liveness):
                return FetchError("dns", f"the resolver does not answer: {message}", "us")
        return FetchError("dns", f"no answer for {name}: {message}", "host")

    async def is_alive(self) -> bool:
        """Two domains, as one's own servers may be broken, and a closed network has no .com."""
        known = next((name for name in reversed(self._cache) if "." in name), "net")
        return any(await asyncio.gather(self._answers_under(known), self._answers_under("com")))

    async def _answers_under(self, parent: str) -> bool:
        """Ask for a name that no cache can hold. "No such name" is an answer."""
        try:
            await self._dns.query_dns(f"{secrets.token_hex(8)}.{parent}", "A")
        except aiodns.error.DNSError as error:
            return error.args[0] in (*_NO_SUCH_NAME, _NO_ADDRESS)
        return True

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=0)
            for address in await self.addresses(host)
        ]

    async def close(self) -> None:
        for task in [*self._lookups.values(), self._liveness]:
            if task is not None:
                task.cancel()
        await asyncio.gather(self._dns.close(), *self._closing)
