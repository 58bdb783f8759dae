"""The DevTools protocol over a pipe: JSON messages, each ended by a zero byte."""

import asyncio
import json
from collections.abc import Callable
from itertools import count
from typing import Any, cast

import msgspec

DevToolsMessage = dict[str, Any]
OnEvent = Callable[
    [str | None, str, DevToolsMessage], None
]  # the session, the method, its parameters


class BrowserError(Exception):
    """The browser refused a command, or is gone."""


class DevTools(asyncio.Protocol):
    def __init__(self, on_event: OnEvent) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._on_event = on_event
        self._ids = count(1)
        self._calls: dict[int, asyncio.Future[DevToolsMessage]] = {}
        self._unfinished: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        for call in self._calls.values():
            if not call.done():
                call.set_exception(BrowserError("the browser has ended"))

    def data_received(self, data: bytes) -> None:
        *ends, rest = data.split(b"\0")
        for end in ends:
            text, self._unfinished = b"".join([*self._unfinished, end]), []
            # A page can put half a surrogate pair into a message, which msgspec would refuse.
            self._take(json.loads(text.decode(errors="replace")))
        self._unfinished.append(rest)

    def _take(self, message: DevToolsMessage) -> None:
        if "id" not in message:
            self._on_event(message.get("sessionId"), message["method"], message.get("params", {}))
        elif (call := self._calls.get(message["id"])) and not call.done():
            if "error" in message:
                call.set_exception(BrowserError(message["error"]["message"]))
            else:
                call.set_result(message["result"])

    def send(self, session: str | None, method: str, **params: object) -> int:
        """Send a command whose answer is of no interest. Bytes go as Base64."""
        message: DevToolsMessage = {"id": next(self._ids), "method": method, "params": params}
        if session is not None:
            message["sessionId"] = session
        if not self._transport.is_closing():
            self._transport.write(msgspec.json.encode(message) + b"\0")
        return int(message["id"])

    async def call(self, session: str | None, method: str, **params: object) -> DevToolsMessage:
        if self.closed.done():
            raise BrowserError("the browser has ended")
        number = self.send(session, method, **params)
        self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._calls[number]
        finally:
            del self._calls[number]

    def close(self) -> None:
        self._transport.abort()
