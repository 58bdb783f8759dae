"""Slow work for a page, in one process of its own. However many ask, one call runs at a time."""

import asyncio
import os
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from crawler.errors import CrawlerError
from crawler.isolation.pool import MEMORY_LIMIT, CallFailedError, Pool

T = TypeVar("T")

_PATIENCE = 1.5  # of a request. The page's next refresh picks up what took longer
_RESULTS_KEPT = 32
_NICENESS = 10  # the crawl goes first


def _nicely(function: Callable[..., T], *arguments: object) -> T:
    os.nice(max(_NICENESS - os.nice(0), 0))
    return function(*arguments)


class Background(Generic[T]):
    def __init__(self, function: Callable[..., T], keep_for: float, *, is_limited: bool) -> None:
        self._function, self._keep_for = function, keep_for
        memory = MEMORY_LIMIT if is_limited else None
        self._pool = Pool(1, [function.__module__], memory=memory)
        self._running: asyncio.Future[T] | None = None
        self._results: dict[Hashable, tuple[float, T | str]] = {}

    async def result(self, *arguments: Hashable) -> T | str | None:
        """What the function gives, or why it failed, or None as yet. No call waits in a queue."""
        deadline = (now := time.monotonic()) + _PATIENCE
        if self._results.get(arguments, (0.0,))[0] < now:
            self._results.pop(arguments, None)
        while arguments not in self._results:
            if (left := deadline - time.monotonic()) <= 0:
                return None
            if self._running is None:
                self._running = self._pool.submit(_nicely, self._function, *arguments)
                self._running.add_done_callback(partial(self._keep, arguments))
            await asyncio.wait([self._running], timeout=left)
        return self._results[arguments][1]

    def _keep(self, arguments: Hashable, done: "asyncio.Future[Any]") -> None:
        self._running = None
        try:
            result = done.result()
        except (CallFailedError, CrawlerError) as error:
            result = str(error)
        self._results[arguments] = time.monotonic() + self._keep_for, result
        if len(self._results) > _RESULTS_KEPT:
            del self._results[next(iter(self._results))]

    def close(self) -> None:
        self._pool.close()
