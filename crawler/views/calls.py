"""Calling a function on stored bodies, in the pool."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from crawler.isolation.pool import Call, CallFailedError, Pool
from crawler.model.classify import media_type
from crawler.store.bodies.packs import DamagedBodyError, start_of
from crawler.store.db.database import Database
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

T = TypeVar("T")

LARGEST_BODY = 200 << 20


class Unreadable(NamedTuple):
    why: str
    is_part: bool = False  # the rest was read
    unknown_type: str | None = None  # nothing is amiss, but this type has no reader


def no_reader(content_type: str | None) -> Unreadable:
    name = media_type(content_type) or "no type"
    return Unreadable(f"there is no reader for {name}", unknown_type=name)


OnUnreadable = Callable[[str, Unreadable], None]  # told the URL
MISSING = Unreadable("its body was removed by retention or a repair")
DAMAGED = Unreadable("its body is damaged")
_TOO_LARGE = Unreadable(f"it is larger than {LARGEST_BODY >> 20} MiB")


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
    pool: Pool | None, function: Callable[..., T], calls: Iterable[Call | Unreadable]
) -> Iterator[T | Unreadable]:
    """Without a pool, in this process."""
    if pool is None:
        yield from (function(*c.arguments) if isinstance(c, Call) else c for c in calls)
        return
    for _, result in pool.map(function, enumerate(calls)):
        yield Unreadable(str(result)) if isinstance(result, CallFailedError) else result
