"""Reading the parts of a store on several cores."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import Any, TypeVar

from crawler.isolation.cores import cores
from crawler.store.db.database import Database

T = TypeVar("T")

FEWEST_PARTS = 6
_MOST_CHILDREN = 8
_RESULT_BYTES = 2 << 20  # roughly, for a page of rows


def children() -> int:
    return min(cores(), _MOST_CHILDREN)


def each_part(
    db: Database, work: Callable[[int], T], parts: int, *, has_small_results: bool = False
) -> Iterator[T]:
    """What `work` gives for each part, in their order. A worker gets a copy of all that it refers to."""
    if parts < FEWEST_PARTS or children() < 2 or not db.is_shared:
        yield from map(work, range(parts))
        return
    import cloudpickle  # pickle itself refuses closures

    from crawler.isolation.pool import Call, CallFailedError, Pool

    pickled, size = cloudpickle.dumps(work), 0 if has_small_results else _RESULT_BYTES
    calls = ((part, Call((pickled, part), size)) for part in range(parts))
    with closing(Pool(children(), [work.__module__, __name__, "cloudpickle"], memory=None)) as pool:
        for part, result in pool.map(_do, calls):
            # A part that has failed is done again here, which raises its error as it is.
            yield work(part) if isinstance(result, CallFailedError) else result


_loaded = cache(pickle.loads)  # the same work comes with each part


def _do(work: bytes, part: int) -> Any:
    return _loaded(work)(part)
