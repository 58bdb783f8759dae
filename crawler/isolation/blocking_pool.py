"""A ProcessPool for code that is not async. Its event loop runs in a thread, from the first call."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from crawler.isolation.process_pool import ProcessPool
from crawler.isolation.signals import stops_held_back

T = TypeVar("T")


@contextmanager
def loop_in_thread() -> Iterator[BlockingPortal]:
    with ExitStack() as stack:
        with stops_held_back():  # interrupted while it starts, anyio waits for the thread for ever
            portal = stack.enter_context(start_blocking_portal())
        yield portal


class BlockingPool:
    def __init__(self, size: int, preload: tuple[str, ...]) -> None:
        self._pool = ProcessPool(size, preload)
        self._stack = ExitStack()
        self._portal: BlockingPortal | None = None

    def submit(
        self, function: Callable[..., T], *arguments: object, time_limit: float
    ) -> Future[T]:
        async def call() -> T:
            return await self._pool.submit(function, *arguments, time_limit=time_limit)

        if self._portal is None:
            self._portal = self._stack.enter_context(loop_in_thread())
        return self._portal.start_task_soon(call)

    def close(self) -> None:
        with self._stack:
            if self._portal is not None:
                self._portal.call(self._pool.close)
                self._portal.call(self._portal.stop, True)  # which cancels the open calls
