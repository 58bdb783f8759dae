"""Calls and replies between the crawler and a fetcher in another process."""

import asyncio
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from crawler import errors
from crawler.fetch.fetcher import FetcherConfig
from crawler.fetch.remote.transport import FetcherBugError
from crawler.model.visit import OutcomeBatch, Report, Visit


class _Message(Struct, array_like=True, tag=True, gc=False):
    id: int


class Start(_Message):
    config: FetcherConfig


class DoVisit(_Message):
    visit: Visit


class TakeBatch(_Message):
    flush: bool


class StopAsking(_Message):
    origin: str | None


class Ping(_Message):
    pass


class Close(_Message):
    pass


class Alive(_Message):
    pass


class Visited(_Message):
    report: Report


class BatchTaken(_Message):
    batch: OutcomeBatch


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


Call = Start | DoVisit | TakeBatch | StopAsking | Ping | Close
Reply = Alive | Visited | BatchTaken | Raised


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[kind])


def decode(kind: Any, frame: bytes | bytearray) -> list[Any]:
    messages: list[Any] = _decoder(kind).decode(frame)
    return messages


class Outgoing:
    """Messages that are sent within `gather` seconds, or one turn of the loop, make one frame."""

    def __init__(self, write: Callable[[bytes], object], gather: float = 0) -> None:
        self._write = write
        self._gather = gather
        self._messages: list[Call | Reply] = []

    def send(self, message: Call | Reply) -> None:
        if not self._messages:
            asyncio.get_running_loop().call_later(self._gather, self._flush)
        self._messages.append(message)

    def _flush(self) -> None:
        messages, self._messages = self._messages, []
        self._write(msgspec.msgpack.encode(messages))


class Channel(asyncio.Protocol):
    """Frames over a socket, each after its length."""

    def __init__(self, kind: Any, receive: Callable[[Any], None], lose: Callable[[], None]) -> None:
        self.outgoing = Outgoing(self._write)
        self._kind = kind
        self._receive = receive
        self._lose = lose
        self._incoming = bytearray()
        self._transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def _write(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(len(frame).to_bytes(4) + frame)

    def data_received(self, data: bytes) -> None:
        buffer = self._incoming
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages = decode(self._kind, buffer[4:end])
            del buffer[:end]
            for message in messages:
                self._receive(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose()

    def close(self) -> None:
        self._transport.abort()
