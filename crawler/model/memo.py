"""A function's results as a dict, so that `map(memo.__getitem__, keys)` makes no call for a known key."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MOST_CHARACTERS = 1 << 20
_OVERHEAD = 60  # what an entry counts for, besides its key


class Memo(dict[str, T]):
    """It starts anew when it is full. A site's menu is back in it after one page."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function, self._size = function, 0

    def __missing__(self, key: str) -> T:
        if self._size > _MOST_CHARACTERS:
            self.clear()
            self._size = 0
        self._size += len(key) + _OVERHEAD
        value = self[key] = self._function(key)
        return value
