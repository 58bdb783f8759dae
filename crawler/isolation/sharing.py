"""Sharing a long job among forked children, which have all that their parent had."""

import selectors
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from crawler.isolation import forked

T = TypeVar("T")

_SENT_AHEAD = 2  # parts, so that a child need not wait for us
_inherited: list[Callable[[int], Any]] = []  # a closure can't be pickled, so it comes by the fork


def _do(part: int) -> Any:
    return _inherited[-1](part)


def shared(work: Callable[[int], T], parts: int, children: int, most_kept: int) -> Iterator[T]:
    """`map(work, range(parts))`, with up to `most_kept` results waiting for their turn.

    A part that fails in a child is done again here, which raises its error.
    """
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        _inherited.append(work)
        try:
            with suppress(OSError):  # those that could be started do it all
                for _ in range(children):
                    child = forked.Child()
                    stack.callback(child.end)
                    selector.register(
                        stack.enter_context(child.socket), selectors.EVENT_READ, deque()
                    )
        finally:
            _inherited.pop()
        sent = 0
        replies: dict[int, tuple[T, str | None]] = {}
        for part in range(parts):
            while part not in replies and (keys := selector.get_map().values()):
                key = min(keys, key=lambda key: len(key.data))
                if len(key.data) < _SENT_AHEAD and sent < min(parts, part + most_kept):
                    _send(key, sent)
                    sent += 1
                elif any(part in key.data for key in keys):
                    for key, _ in selector.select():
                        _receive(selector, key, replies)
                else:
                    break  # its child has died
            reply = replies.pop(part, None)
            yield reply[0] if reply and reply[1] is None else work(part)


def _send(key: selectors.SelectorKey, part: int) -> None:
    assert isinstance(key.fileobj, socket.socket)
    key.data.append(part)
    with suppress(OSError):  # reading shows that the child is gone
        key.fileobj.sendall(b"".join(forked.request(_do, (part,), 0)))


def _receive(
    selector: selectors.BaseSelector, key: selectors.SelectorKey, replies: dict[int, Any]
) -> None:
    assert isinstance(key.fileobj, socket.socket)
    try:
        reply = forked.reply(key.fileobj)
    except OSError:
        selector.unregister(key.fileobj)
    else:
        replies[key.data.popleft()] = reply
