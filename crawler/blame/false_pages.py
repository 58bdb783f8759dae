"""Telling from a body that many URLs share that it stands in for their real files.

A false alarm is worse than a miss, so each rule asks for more than sharing alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from crawler.model import urls

PLACEHOLDER_FROM = 8
SOFT_404_FROM = 3

_HOME = re.compile(r"[^/]*//[^/]*/(?:(?:index|default|home)(?:\.\w+)?)?(?![^?#])", re.IGNORECASE)
_ERROR_NAME = re.compile(r"404|error|not.?found|missing", re.IGNORECASE)


def landing(url: str, final_url: str | None) -> str | None:
    """Where a redirect led, unless the file kept its name: then it only moved."""
    if final_url is None:
        return None
    names = [urls.path_of(each).rpartition("/")[2] for each in (url, final_url)]
    return final_url.partition("?")[0] if names[0] != names[1] else None


def placeholder_landings(holders: Iterable[tuple[str, str | None]]) -> list[str]:
    """Of the (URL, final URL) pairs that gave one picture: the places that many were sent to."""
    paths = defaultdict(set)
    for url, final_url in holders:
        if place := landing(url, final_url):
            paths[place].add(url.partition("?")[0])  # sizes of one picture differ in the query
    return [place for place, sources in paths.items() if len(sources) >= PLACEHOLDER_FROM]


def is_home(url: str) -> bool:
    return bool(_HOME.match(url))


def may_have_moved(final_url: str | None) -> bool:
    """Whether a page that used to be good may live on where it now redirects to."""
    if final_url is None:
        return False
    return not is_home(final_url) and not _ERROR_NAME.search(urls.path_of(final_url))


def soft_404_suspects(holders: Iterable[str]) -> dict[str, str]:
    """Of the URLs that gave one page: each origin where several did, with one such folder."""
    paths = defaultdict(set)
    for url in holders:
        if not is_home(url):
            paths[urls.origin_of(url)].add(urls.path_of(url))
    return {
        origin: origin + min(found).rstrip("/").rpartition("/")[0]
        for origin, found in paths.items()
        if len(found) >= SOFT_404_FROM
    }


def applies(reason: str, scope: str, spared: str | None, url: str, final_url: str | None) -> bool:
    """Whether a standing guess about a body covers this URL."""
    if reason == "placeholder":
        return landing(url, final_url) == scope
    return urls.origin_of(url) == scope and url != spared and not is_home(url)
