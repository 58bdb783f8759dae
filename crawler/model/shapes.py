"""The shapes of URLs: what is left of one when the parts that name a particular thing are masked."""

import re
from functools import lru_cache

from crawler.model import urls

PAGE_SUFFIX = re.compile(r"[sx]?html?|php\d?|[aj]spx?|cgi|pl|cfm|do|action")
_SUFFIX = re.compile(r"\.([a-z][a-z0-9]{1,4}|7z)\Z")
_SORTS = re.compile(r"[?&;](?:sort|order|desc|asc)(?:_?(?:by|dir|order))?=", re.IGNORECASE)
_FIXED = re.compile(r"[a-z]+(?:[_-][a-z]+)?(?:\.[a-z]+)?")


def suffix_of(url: str) -> str:
    found = _SUFFIX.search(urls.path_of(url).lower())
    return found[1] if found else ""


@lru_cache(maxsize=4096)
def is_file(url: str) -> bool:
    """By its name, as a download is."""
    suffix = suffix_of(url)
    return bool(suffix) and not PAGE_SUFFIX.fullmatch(suffix)


def parameters(url: str) -> list[str]:
    """Each `name=value` of the query."""
    return list(filter(None, re.split("[&;]", url.partition("#")[0].partition("?")[2])))


def sorts(url: str) -> bool:
    return bool(_SORTS.search(url))


def extends(url: str, other: str) -> bool:
    """Whether it is `other` with more parameters, or with a longer path."""
    place, start = urls.place_of(url).rstrip("/"), urls.place_of(other).rstrip("/")
    ours, theirs = set(parameters(url)), set(parameters(other))
    return ours > theirs if place == start else place.startswith(f"{start}/") and ours >= theirs


def is_view_of_named(url: str) -> bool:
    """Whether it has a query, though its path names one thing already: `/topic/pears-12?post=3`."""
    folder, _, name = urls.path_of(url).rstrip("/").rpartition("/")
    return "?" in url and bool(folder) and "." not in name and not _FIXED.fullmatch(name)


def above(url: str) -> list[str]:
    """The addresses one and two segments up, but not the front page's, as all lies below that."""
    segments = url.partition("?")[0].rstrip("/").split("/")
    return ["/".join(segments[:-up]) for up in (1, 2) if len(segments) - up > 3]


def is_at(url: str, address: str) -> bool:
    """Whatever their schemes and their last slashes."""
    return url.partition(":")[2].rstrip("/") == address.partition(":")[2].rstrip("/")


def masked_path(url: str, page: str, *, with_folders: bool) -> str:
    """That of a link on `page`, without the names in its last segment, and in those that the page has."""
    segments, own = (
        urls.path_of(url).rstrip("/").split("/"),
        urls.path_of(page).rstrip("/").split("/"),
    )
    first = 1 if with_folders or extends(url, page) else len(segments) - 1
    for place, segment in enumerate(segments[first:], first):
        if not _FIXED.fullmatch(segment) or (segment == own[-1] and "." not in segment):
            segments[place] = "*"
    return f"{'/'.join(segments)}.{suffix_of(url)}"


@lru_cache(maxsize=4096)
def pattern_of(url: str) -> str:
    """As `--exclude` takes it: `/shop/*/reviews/*`, or `/index.php?title=*&action=*`."""
    first, *others = urls.path_of(url)[1:].split("/")
    names = [f"{pair.partition('=')[0]}=*" for pair in parameters(url)]
    others = [each if _FIXED.fullmatch(each) or not each else "*" for each in others]
    if names:
        return "/".join(["", first, *others]) + "?" + "&".join(names)
    while others and not others[-1]:
        others.pop()
    folders = [] if set(others[:-1]) <= {"*"} else others[:-1]
    return "/".join(["", first, *folders, "*"]) if others else "/*"
