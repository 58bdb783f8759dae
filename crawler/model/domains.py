"""Which hosts have one owner, by the Public Suffix List."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from crawler.model import urls

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_PORT = re.compile(r":[\d*?]+\Z")
_WILDCARD = re.compile(r"[*?]|\[[^:\]]*\]")  # brackets with a colon hold an IPv6 address


@cache
def _suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList  # only here: it is slow to load

    return PublicSuffixList()


@lru_cache(maxsize=4096)
def registrable(hostname: str) -> str:
    """`example.co.uk` for `www.example.co.uk`. An address, or a public suffix, stands for itself."""
    return (not urls.is_address(hostname) and _suffixes().privatesuffix(hostname)) or hostname


def site_of(origin: str) -> str:
    return registrable(urls.hostname_of(origin))


def spans_sites(pattern: str) -> bool:
    """Whether a stranger's host can match this glob, as `notexample.com` does `*example.com`."""
    *before, end = _WILDCARD.split(_PORT.sub("", pattern))
    return bool(before) and _suffixes().privatesuffix(end.partition(".")[2]) is None
