"""Many calls of one function in child processes, a bounded number at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from crawler.isolation.blocking_pool import BlockingPool
from crawler.isolation.cores import cores
from crawler.isolation.process_pool import CallFailedError

T = TypeVar("T")
K = TypeVar("K")

TIME_LIMIT = 30.0  # and a second for each MiB
_CALLS_EACH, _MOST_BYTES = 16, 64 << 20


class Call(NamedTuple):
    arguments: tuple[object, ...]
    size: int  # of the document that it works on


def in_order(
    pool: BlockingPool, function: Callable[..., T], calls: Iterable[tuple[K, Call]]
) -> Iterator[tuple[K, T | CallFailedError]]:
    """Each call's key, with its result or its failure."""
    started: deque[tuple[K, Future[T], int]] = deque()
    most, in_flight = _CALLS_EACH * cores(), 0
    for key, (arguments, size) in calls:
        future = pool.submit(function, *arguments, time_limit=TIME_LIMIT + (size >> 20))
        started.append((key, future, size))
        in_flight += size
        while len(started) >= most or in_flight > _MOST_BYTES:
            key, future, size = started.popleft()
            in_flight -= size
            yield key, _result(future)
    yield from ((key, _result(future)) for key, future, _ in started)


def _result(future: Future[T]) -> T | CallFailedError:
    try:
        return future.result()
    except CallFailedError as error:
        return error
