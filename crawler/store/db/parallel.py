"""Reading the parts of a store on several cores."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from crawler.isolation.cores import cores
from crawler.store.db.database import Database

T = TypeVar("T")

FEWEST_PARTS = 4
_MOST_CHILDREN = 8


def children() -> int:
    return min(cores(), _MOST_CHILDREN)


def each_part(
    db: Database, work: Callable[[int], T], parts: int, *, has_small_results: bool = False
) -> Iterator[T]:
    """What `work` gives for each part, in their order. It may use `db`, but must not print or log."""
    # The client of an object store has threads, which a fork leaves behind.
    if parts < FEWEST_PARTS or children() < 2 or db.meta("pack_storage") or not db.disconnect():
        return map(work, range(parts))
    from crawler.isolation.sharing import shared

    return shared(work, parts, children(), parts if has_small_results else 3 * children())
