"""A forked child that makes calls in their order, while its parent goes on."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from crawler.isolation import forked

_MOST_UNANSWERED = 8


class Helper:
    """Until it is started, calls are made at once. One that fails in the child is made again here."""

    def __init__(self) -> None:
        self._child: forked.Child | None = None
        self._has_started = False
        self._calls: deque[tuple[Callable[..., Any], tuple[object, ...]]] = deque()
        self._results: list[Any] = []

    def start(self) -> None:
        if not self._has_started:
            self._has_started = True
            with suppress(OSError):
                self._child = forked.Child()

    def call(self, function: Callable[..., Any], *arguments: object) -> None:
        self._calls.append((function, arguments))
        if self._child is not None:
            with suppress(OSError):  # reading shows that the child is gone
                self._child.socket.sendall(b"".join(forked.request(function, arguments, 0)))
        self._wait(_MOST_UNANSWERED if self._child else 0)

    def results(self) -> list[Any]:
        """Wait for all calls, and take what they have returned since the last time."""
        self._wait(0)
        results, self._results = self._results, []
        return results

    def _wait(self, most_left: int) -> None:
        while len(self._calls) > most_left:
            function, arguments = self._calls.popleft()
            result = None
            error: str | None = "there is no child"
            if self._child is not None:
                with suppress(OSError):
                    result, error = forked.reply(self._child.socket)
            if error is not None:
                self.close()
                result, most_left = function(*arguments), 0
            self._results.append(result)

    def close(self) -> None:
        if self._child is not None:
            self._child.end()
            self._child.socket.close()
            self._child = None
