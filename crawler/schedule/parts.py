"""Splitting one list over independent stores by host, so that politeness stays exact."""

import hashlib
from functools import lru_cache

from crawler.model import urls


@lru_cache(4096)
def belongs(origin: str, part: str) -> bool:
    """Whether an origin falls in the part "K/N". Stores rely on this never changing."""
    number, count = map(int, part.split("/"))
    name = urls.hostname_of(origin).removesuffix(".")
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % count == number - 1
