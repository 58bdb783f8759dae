"""Calls and replies between the crawler and a fetcher in another process."""

import asyncio
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from crawler import errors
from crawler.fetch.config import FetcherConfig
from crawler.fetch.remote.transport import FetcherBugError
from crawler.model.visit import OutcomeBatch, Report, Visit


class Raised(Struct):
    kind: str
    text: str

    @classmethod
    def of(cls, error: Exception) -> "Raised":
        if isinstance(error, errors.StoreError | errors.UsageError):
            return cls("store" if isinstance(error, errors.StoreError) else "usage", str(error))
        return cls("bug", "".join(traceback.format_exception(error)))

    def error(self) -> Exception:
        kinds = {"store": errors.StoreError, "usage": errors.UsageError}
        return kinds.get(self.kind, FetcherBugError)(self.text)


# A reply has the number of its call. A call with the number 0 is not waited for.
Message = tuple[int, str, Any]
# The type of the value that each kind of message carries.
_CALLS = {"start": FetcherConfig, "visit": Visit, "take_batch": bool, "stop_asking": str | None}
_REPLIES = {"report": Report, "batch": OutcomeBatch, "raised": Raised}
_TYPES: dict[str, Any] = _CALLS | _REPLIES | dict.fromkeys(("ping", "close", "done"))
_DECODERS = {kind: msgspec.msgpack.Decoder(type_).decode for kind, type_ in _TYPES.items()}
_split = msgspec.msgpack.Decoder(list[tuple[int, str, msgspec.Raw]]).decode


def decode(frame: bytes | bytearray) -> list[Message]:
    return [(number, kind, _DECODERS[kind](value)) for number, kind, value in _split(frame)]


class Outgoing:
    """Messages that are sent within `gather` seconds, or one turn of the loop, make one frame."""

    def __init__(self, write: Callable[[bytes], object], gather: float = 0) -> None:
        self._write = write
        self._gather = gather
        self._messages: list[Message] = []

    def send(self, message: Message) -> None:
        if not self._messages:
            asyncio.get_running_loop().call_later(self._gather, self._flush)
        self._messages.append(message)

    def _flush(self) -> None:
        messages, self._messages = self._messages, []
        self._write(msgspec.msgpack.encode(messages))


class Channel(asyncio.Protocol):
    """Frames over a socket, each after its length."""

    def __init__(self, receive: Callable[[bytearray], None], lose: Callable[[], None]) -> None:
        self._receive = receive
        self._lose = lose
        self._incoming = bytearray()
        self._transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def write(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(len(frame).to_bytes(4) + frame)

    def data_received(self, data: bytes) -> None:
        buffer = self._incoming
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            frame = buffer[4:end]
            del buffer[:end]
            self._receive(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose()

    def close(self) -> None:
        self._transport.abort()
