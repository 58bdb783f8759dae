"""Links that lead on for ever.

Some URLs give themselves away. Others look just like real ones, and show only in how they are
found: on a page of their own kind that leads to nothing else new. Each such family of URLs has a
budget, so a real archive or a long pagination, which keeps leading to articles, never spends any.
A large site's last pages are also found one or two at a time, so its indexes add to their budget.
"""

import re
from collections import Counter, defaultdict

from crawler.model import urls

LONGEST_URL = 2000
MOST_SEGMENTS = 24
MOST_REPEATS = 3
BUDGETS = {"calendar": 200, "endless_parameters": 1000, "endless_chain": 2000}

_DATE = r"(?:1[6-9]|2\d)\d\d(?:[-/_.]?(?:0[1-9]|1[0-2])|[-/_.][1-9])(?:[-/_.]?[0-3]?\d)?(?!\d)"
_DATED_PATH = re.compile(rf"(?<![\da-z]){_DATE}(?:/|\.\w+)?$")
_DATED_QUERY = re.compile(rf"(?:={_DATE}|(?:^|&)(?:year|month|week|day|date)=)", re.IGNORECASE)
_VARYING = re.compile(r"-?\d+|(.{1,8}?)\1+")
# A page that brings more new links than this is an index, not a link in a chain.
_CHAIN_WIDTH = 2
_CREDIT = 2  # for each link that an index brings
# A tree is shallow. Further down, a chain that widens now and then would pay for itself.
DEEPEST_INDEX = 20
_NUMBER = re.compile(r"\d+")


def rule_broken_by_shape(url: str) -> str | None:
    """The rule that this URL breaks by its shape alone."""
    if len(url) > LONGEST_URL:
        return "long_url"
    address, _, query = url.partition("?")
    segments = [segment for segment in address.split("/")[3:] if segment]
    if address.count("/") - 2 > MOST_SEGMENTS:
        return "deep_path"
    if len(segments) > MOST_REPEATS:
        # Numbers repeat in real paths, as in /1/1/1/1.png of a map's tiles.
        words = Counter(segment for segment in segments if not segment.isdigit())
        if max(words.values(), default=0) > MOST_REPEATS:
            return "repeating_path"
    if query.count("&") >= MOST_REPEATS and max(Counter(query.split("&")).values()) > MOST_REPEATS:
        return "repeating_parameters"
    return None


def families(page: str, new_links: list[str]) -> list[tuple[str, str]] | None:
    """The (rule, family) that each new link is charged to, or None if the page is fruitful."""
    kinds = []
    for link in new_links:
        kind = _family(page, link, is_narrow=len(new_links) <= _CHAIN_WIDTH)
        if kind is None:
            return None
        kinds.append(kind)
    return kinds


def credits(page: str, depth: int, new_links: list[str]) -> Counter[tuple[str, str]]:
    """What a fruitful page adds to the budget of each family that it is an index of."""
    added: Counter[tuple[str, str]] = Counter()
    if len(new_links) > _CHAIN_WIDTH:
        # A shape is slow to work out, so links are first grouped by something cheaper.
        groups = defaultdict(list)
        for link in new_links:
            groups[_NUMBER.sub("0", link)].append(link)
        for links in groups.values():
            if len(links) > _CHAIN_WIDTH:
                added["endless_chain", _shape(links[0])] += _CREDIT * len(links)
    if added and depth > DEEPEST_INDEX:
        del added["endless_chain", _shape(page)]
    return added


def _family(page: str, link: str, *, is_narrow: bool) -> tuple[str, str] | None:
    if calendar_of(page) and (calendar := calendar_of(link)):
        return "calendar", calendar
    address, mark, _ = link.partition("?")
    if mark and address == page.partition("?")[0]:
        return "endless_parameters", address
    if is_narrow and (shape := _shape(link)) == _shape(page):
        return "endless_chain", shape
    return None


def calendar_of(url: str) -> str | None:
    """What stands before the date, in a URL that is little more than a date."""
    address, _, query = url.partition("?")
    if dated := _DATED_PATH.search(urls.path_of(address)):
        return urls.origin_of(url) + dated.string[: dated.start()]
    return address if _DATED_QUERY.search(query) else None


def _shape(url: str) -> str:
    origin = urls.origin_of(url)
    return origin + _VARYING.sub(lambda found: found[1] or "0", url[len(origin) :])
