"""Calling a function on stored bodies: in child processes, on all cores, a bounded number at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from crawler.isolation.blocking_pool import BlockingPool
from crawler.isolation.cores import cores
from crawler.isolation.process_pool import CallFailedError
from crawler.store.bodies.packs import DamagedBodyError, start_of
from crawler.store.db.database import Database
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

T = TypeVar("T")

LARGEST_BODY = 200 << 20
_CALLS_EACH, _MOST_BYTES = 16, 64 << 20


class Unreadable(NamedTuple):
    why: str


MISSING = Unreadable("its body was removed by retention or a repair")
DAMAGED = Unreadable("its body is damaged")
_TOO_LARGE = Unreadable(f"it is larger than {LARGEST_BODY >> 20} MiB")

# A function's arguments and their size; or the result, where it is known without a call.
Call = tuple[tuple[object, ...], int] | Unreadable


def read_bodies(
    db: Database, hashes: list[str], largest: int = LARGEST_BODY
) -> Iterator[bytes | Unreadable]:
    for pieces in Scan(db, Selector()).read(hashes):
        yield MISSING if pieces is None else _whole(pieces, largest)


def _whole(pieces: Iterable[bytes], largest: int) -> bytes | Unreadable:
    try:
        body = start_of(pieces, largest + 1)
    except DamagedBodyError:
        return DAMAGED
    return body if len(body) <= largest else _TOO_LARGE


def in_order(
    pool: BlockingPool, function: Callable[..., T], calls: Iterable[Call], time_limit: float
) -> Iterator[T | Unreadable]:
    """A result for each call. It may take `time_limit`, and a second more for each MiB."""
    started: deque[tuple[Future[T] | Unreadable, int]] = deque()
    most, in_flight = _CALLS_EACH * cores(), 0
    for call in calls:
        if isinstance(call, Unreadable):
            started.append((call, 0))
            continue
        arguments, size = call
        limit = time_limit + (size >> 20)
        started.append((pool.submit(function, *arguments, time_limit=limit), size))
        in_flight += size
        while len(started) >= most or in_flight > _MOST_BYTES:
            first, size = started.popleft()
            in_flight -= size
            yield _result(first)
    yield from (_result(each) for each, _ in started)


def _result(call: Future[T] | Unreadable) -> T | Unreadable:
    try:
        return call if isinstance(call, Unreadable) else call.result()
    except CallFailedError as error:
        return Unreadable(str(error))
