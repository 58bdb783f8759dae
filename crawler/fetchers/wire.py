"""Calls and replies between the crawler and a fetcher in another process."""

import asyncio
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from crawler import errors
from crawler.core.visit import Harvest, Report, Visit
from crawler.fetchers.fetcher import Assignment, Fetcher
from crawler.fetchers.transport import FetcherBugError


class _Message(Struct, array_like=True, tag=True, gc=False):
    id: int


class Start(_Message):
    assignment: Assignment


class DoVisit(_Message):
    visit: Visit


class DoHarvest(_Message):
    flush: bool


class Hold(_Message):
    origin: str | None


class Alive(_Message):
    pass


class Visited(_Message):
    report: Report


class Harvested(_Message):
    harvest: Harvest


class Raised(_Message):
    kind: str
    text: str

    @classmethod
    def of(cls, call_id: int, error: Exception) -> "Raised":
        if isinstance(error, errors.StoreError | errors.UsageError):
            return cls(
                call_id, "store" if isinstance(error, errors.StoreError) else "usage", str(error)
            )
        return cls(call_id, "bug", "".join(traceback.format_exception(error)))

    def error(self) -> Exception:
        kinds = {"store": errors.StoreError, "usage": errors.UsageError}
        return kinds.get(self.kind, FetcherBugError)(self.text)


Call = Start | DoVisit | DoHarvest | Hold
Reply = Alive | Visited | Harvested | Raised


async def answer(fetcher: Fetcher, call: DoVisit | DoHarvest) -> Reply:
    try:
        if isinstance(call, DoVisit):
            return Visited(call.id, await fetcher.visit(call.visit))
        return Harvested(call.id, await fetcher.harvest(call.flush))
    except Exception as error:
        return Raised.of(call.id, error)


class Channel(asyncio.Protocol):
    """Messages over a socket. All that are sent in one turn of the loop travel as one frame."""

    def __init__(self, kind: Any, receive: Callable[[Any], None], lose: Callable[[], None]) -> None:
        self._decode = msgspec.msgpack.Decoder(list[kind]).decode
        self._receive = receive
        self._lose = lose
        self._incoming = bytearray()
        self._outgoing: list[Call | Reply] = []
        self._transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def send(self, message: Call | Reply) -> None:
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outgoing.append(message)

    def _flush(self) -> None:
        frame, self._outgoing = msgspec.msgpack.encode(self._outgoing), []
        if not self._transport.is_closing():
            self._transport.write(len(frame).to_bytes(4) + frame)

    def data_received(self, data: bytes) -> None:
        buffer = self._incoming
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages = self._decode(buffer[4:end])
            del buffer[:end]
            for message in messages:
                self._receive(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose()

    def close(self) -> None:
        self._transport.abort()
