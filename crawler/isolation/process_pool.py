"""Running functions on documents in child processes, each call with a time limit.

A call that is slow, raises, never returns or crashes its process costs only itself. Children are
forked when there is work, which takes milliseconds where a new interpreter would have to import
everything again. Other threads may hold locks at that moment, so a function must not use the store,
the log or the network, and the modules that it imports late belong in `preload`.
"""

import asyncio
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

from crawler.errors import CrawlerError
from crawler.isolation import forked

T = TypeVar("T")

_SENT_AHEAD = 8  # calls, so that a child does not wait for our busy event loop
_SLOW_AFTER = 0.5
_MOST_SLOW = 16  # the children that may be busy with slow calls, beyond one for each core


class CallFailedError(Exception):
    """The message says what the call did, in words that can follow a colon."""


@dataclass(eq=False)
class _Call:
    request: list[bytes]
    time_limit: float
    result: asyncio.Future[Any]
    is_suspect: bool = False  # a child ended while this was its oldest call


@dataclass(eq=False)
class _ChildSlot:
    child: forked.Child
    calls: list[_Call] = field(default_factory=list)
    is_slow: bool = False  # it is left to its first call, and ends after that


class ProcessPool:
    def __init__(self, size: int, preload: tuple[str, ...] = ()) -> None:
        self._size = size
        self._preload = preload
        self._queue: asyncio.Queue[_Call] = asyncio.Queue()
        self._slots: dict[_ChildSlot, asyncio.Task[None]] = {}
        self._is_closed = False

    def submit(
        self, function: Callable[..., T], *arguments: object, time_limit: float
    ) -> asyncio.Future[T]:
        """The future fails with CallFailedError. The function, arguments and result are pickled."""
        request = forked.request(function, arguments, time_limit)
        call = _Call(request, time_limit, asyncio.get_running_loop().create_future())
        self._queue.put_nowait(call)
        self._grow()
        return call.result

    async def close(self) -> None:
        """End all children at once. Open calls are never answered."""
        self._is_closed = True
        slots = dict(self._slots)
        for slot, task in slots.items():
            slot.child.end()
            task.cancel()
        await asyncio.gather(*slots.values(), return_exceptions=True)
        for slot in slots:
            slot.child.socket.close()  # a task that never began has not closed it

    def _grow(self) -> None:
        while self._needs_child():
            for module in self._preload:
                import_module(module)
            try:
                slot = _ChildSlot(forked.Child())
            except OSError as error:
                if not self._slots:
                    self._fail_all(f"can't start a process to read pages: {error.strerror}")
                return
            self._slots[slot] = asyncio.create_task(self._serve(slot))

    def _needs_child(self) -> bool:
        quick = [slot for slot in self._slots if not slot.is_slow]
        return (
            not self._is_closed
            and len(quick) < self._size
            and len(self._slots) < self._size + _MOST_SLOW
            and self._queue.qsize() > sum(not slot.calls for slot in quick)
        )

    def _fail_all(self, why: str) -> None:
        """That is no fault of any call, so it is not a CallFailedError."""
        while not self._queue.empty():
            _settle(self._queue.get_nowait(), error=CrawlerError(why))

    async def _serve(self, slot: _ChildSlot) -> None:
        reader, writer = await asyncio.open_connection(sock=slot.child.socket, limit=1 << 20)
        try:
            while not slot.is_slow:
                if not slot.calls:
                    call = await self._queue.get()
                    if reader.at_eof():  # the child was killed while it had nothing to do
                        self._queue.put_nowait(call)
                        return
                    slot.calls.append(call)
                    writer.writelines(call.request)
                self._send_ahead(slot, writer)
                await self._receive(slot, reader)
        except (asyncio.IncompleteReadError, OSError):
            self._handle_exit(slot)
        finally:
            writer.transport.abort()
            slot.child.end()
            del self._slots[slot]
            self._grow()

    def _send_ahead(self, slot: _ChildSlot, writer: asyncio.StreamWriter) -> None:
        calls = slot.calls
        while (
            len(calls) < min(_SENT_AHEAD, self._queue.qsize() // self._size + 1)
            and not calls[-1].is_suspect
            and not writer.transport.is_closing()
        ):
            calls.append(self._queue.get_nowait())
            writer.writelines(calls[-1].request)

    async def _receive(self, slot: _ChildSlot, reader: asyncio.StreamReader) -> None:
        timer = asyncio.get_running_loop().call_later(_SLOW_AFTER, self._work_around, slot)
        try:
            (length,) = forked.LENGTH.unpack(await reader.readexactly(forked.LENGTH.size))
            reply = await reader.readexactly(length)
        finally:
            timer.cancel()
        call = slot.calls.pop(0)
        try:
            value, failure = pickle.loads(reply)
        except Exception as error:
            value, failure = None, forked.described(error)
        _settle(call, value, CallFailedError(failure) if failure else None)

    def _work_around(self, slot: _ChildSlot) -> None:
        slot.is_slow = True
        self._take_back(slot.calls[1:])
        del slot.calls[1:]
        self._grow()

    def _handle_exit(self, slot: _ChildSlot) -> None:
        """A child can be killed from outside, or lose its last replies, so a crash must happen twice."""
        call, code = slot.calls[0], slot.child.end()
        has_timed_out = code == -signal.SIGALRM
        if has_timed_out and (slot.is_slow or call.is_suspect):
            why = f"it took more than {call.time_limit:.3g} seconds"
        elif call.is_suspect:
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            why = f"it crashed its process ({how})"
        else:
            call.is_suspect = True
            self._take_back(slot.calls)
            return
        _settle(call, error=CallFailedError(why))
        self._take_back(slot.calls[1:])

    def _take_back(self, calls: list[_Call]) -> None:
        for call in calls:
            self._queue.put_nowait(call)


def _settle(call: _Call, value: object = None, error: Exception | None = None) -> None:
    with suppress(asyncio.InvalidStateError):  # the caller has cancelled it
        if error is None:
            call.result.set_result(value)
        else:
            call.result.set_exception(error)
