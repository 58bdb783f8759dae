"""Fetchers as Ray actors. Ray places them; calls and replies travel in frames, as over a socket."""

import asyncio
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import ModuleType
from typing import Any, Self

import msgspec

from crawler import extras
from crawler.errors import UsageError
from crawler.fetch.config import FetcherConfig
from crawler.fetch.remote import wire
from crawler.fetch.remote.client import Remote
from crawler.fetch.remote.server import Server
from crawler.fetch.remote.transport import FetcherLostError
from crawler.model.visit import OutcomeBatch
from crawler.startup import tune_interpreter

# A call through Ray costs about as much as five fetches, so messages gather for this long.
_GATHER = 0.004
_CLOSING_TIME = 2.0


def load_ray() -> ModuleType:
    return extras.require("ray", "ray", "cluster.address")


class RayCluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._ray = load_ray()
        self._is_ours = False
        # Ray's processes die with the thread that started them, and pooled threads end when idle.
        self._thread = ThreadPoolExecutor(1)

    async def join(self) -> None:
        if not self._ray.is_initialized():
            await asyncio.wrap_future(self._thread.submit(self._join))

    def _join(self) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        options = {"include_dashboard": False} if self._address == "local" else {}
        try:
            self._ray.init(
                self._address, log_to_driver=False, logging_level=logging.CRITICAL, **options
            )
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"can't join the Ray cluster at {self._address}: {error}") from None
        self._is_ours = True

    async def leave(self) -> None:
        if self._is_ours:
            await asyncio.wrap_future(self._thread.submit(self._ray.shutdown))
        self._thread.shutdown()


class _Actor:
    def __init__(self) -> None:
        tune_interpreter()
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._server = Server(wire.Outgoing(self._frames.put_nowait, _GATHER))

    async def node(self) -> str:
        ray = load_ray()
        return f"{ray.util.get_node_ip_address()}/{ray.get_runtime_context().get_node_id()[:8]}"

    async def push(self, frame: bytes) -> None:
        self._server.receive(frame)

    async def pull(self) -> list[bytes]:
        frames = [await self._frames.get()]
        return frames + [self._frames.get_nowait() for _ in range(self._frames.qsize())]


class RayFetcher(Remote):
    node = ""

    def __init__(self) -> None:
        super().__init__(wire.Outgoing(self._push, _GATHER))
        self._ray = load_ray()
        # A fetcher mostly waits, so it takes no CPU from Ray's accounts, but it is spread out.
        options = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}
        self._actor: Any = self._ray.remote(**options)(_Actor).remote()
        self._listening = asyncio.create_task(self._listen())
        self._storage_error: str | None = None
        self._taking: asyncio.Task[OutcomeBatch] | None = None

    @classmethod
    async def start(cls, config: FetcherConfig) -> Self:
        fetcher = cls()
        try:
            await fetcher._call("start", config)
        except BaseException:
            fetcher._end()
            raise
        return fetcher

    async def _listen(self) -> None:
        try:
            self.node = await self._actor.node.remote()
            while True:
                for frame in await self._actor.pull.remote():
                    self._receive(frame)
        except (self._ray.exceptions.RayError, msgspec.DecodeError) as error:
            self._fail(error)

    def _push(self, frame: bytes) -> None:
        asyncio.wrap_future(self._actor.push.remote(frame).future()).add_done_callback(self._pushed)

    def _pushed(self, push: asyncio.Future[None]) -> None:
        """Ray sends a frame at most once. The calls in a lost one would wait for ever."""
        if not push.cancelled() and (error := push.exception()) is not None:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        # The text of an error from inside the actor begins with a long traceback.
        cause = getattr(error, "cause", None) or error
        self._lose(" ".join(str(cause).split())[:500])

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        """Gives what an earlier call asked for, so that a node that is cut off delays no commit."""
        whole = OutcomeBatch(storage_error=self._storage_error)
        if self._taking is not None and (flush or self._taking.done()):
            whole, self._taking = await self._taking, None
        if flush:
            whole.add(await super().take_batch(flush=True))
        elif self._taking is None:
            self._taking = asyncio.create_task(super().take_batch(flush=False))
        self._storage_error = whole.storage_error
        return whole

    async def close(self) -> None:
        with suppress(FetcherLostError, TimeoutError):
            async with asyncio.timeout(_CLOSING_TIME):
                await self._call("close")
        self._end()
        if self._taking is not None:
            await asyncio.gather(self._taking, return_exceptions=True)

    def _end(self) -> None:
        self._lose("it was closed")
        self._listening.cancel()
        self._ray.kill(self._actor)
