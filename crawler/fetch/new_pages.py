"""Picking out the new pages that may be notices. Every first answer passes here, so few are read.

A page is held against an earlier one only if both have the same host and title, and about one size.
"""

import re
from collections import Counter
from dataclasses import dataclass
from math import log

from crawler.content import shells
from crawler.content.digest import without_tokens, words
from crawler.content.losses import Body
from crawler.model import classify, urls
from crawler.model.events import Outcome
from crawler.model.visit import SHORT, SUDDEN, Task

_TITLE = re.compile(rb"<(?:title|TITLE)\b[^<>]*+>([^<]*+)")
_TOKEN = re.compile(rb"(?=\S{5})\S*?[\d/]\S*+")
_LARGEST, _LARGEST_SHORT = 256 << 10, 32 << 10
_MOST_KEPT, _MOST_HOSTS = 64, 4096
_MOST_MISSES = 3  # after which the title is one that real pages have in common
_FEWEST_OWN = 3  # other bodies that the host must have given before
_MOST_WORDS, _MOST_DIFFERENCES = 150, 100
_FEWEST_WORDS = 6  # or else numbers may be all that tells two pages apart


@dataclass(slots=True)
class _Earlier:
    task: Task
    outcome: Outcome
    content: bytes
    follows_others: bool
    misses: int = 0


class NewPages:
    def __init__(self) -> None:
        self._earlier: dict[tuple[str, bytes, int], _Earlier] = {}
        self._own: dict[str, tuple[int, float]] = {}  # by origin: how many, and their usual size

    def look_at(self, task: Task, outcome: Outcome, content: object) -> int | None:
        """The id of an earlier URL that said the same, or else `SUDDEN` or `SHORT`, or None."""
        origin = urls.origin_of(task.url)
        is_page = classify.is_html(outcome.content_type) or outcome.reason == "wrong_type"
        if not (is_page and isinstance(content, bytes)) or len(content) > _LARGEST:
            self._count(origin, outcome.size or 0)
            return None
        if outcome.looks_empty:
            return None  # all routes of an app give one shell
        count, usual = self._own.get(origin, (0, 0))
        new = _Earlier(task, outcome, content, count >= _FEWEST_OWN)
        if not classify.is_move(task.hops) and (twin := self._twin(origin, new)):
            return twin.task.url_id if twin.follows_others else SHORT
        self._count(origin, len(content))
        is_usual = new.follows_others and 2 * len(content) > usual
        is_short = not is_usual and len(content) <= _LARGEST_SHORT and shells.is_short(content)
        is_small = new.follows_others and 4 * len(content) < usual
        if (is_short and is_small) or (task.hops and not task.role and b"<form" in content):
            return SUDDEN
        return SHORT if is_short else None

    def _count(self, origin: str, size: int) -> None:
        if len(self._own) > _MOST_HOSTS:
            self._own.clear()
        count, usual = self._own.get(origin, (0, size))
        self._own[origin] = count + 1, usual + (size - usual) / 4

    def _twin(self, origin: str, new: _Earlier) -> _Earlier | None:
        title = found[1][:200] if (found := _TITLE.search(new.content, 0, 1 << 16)) else b""
        key = origin, _TOKEN.sub(b"", title), int(log(len(new.content) + 1000, 1.25))
        earlier = self._earlier.pop(key, None)
        self._earlier[key] = earlier or new
        if earlier is not None and earlier.misses < _MOST_MISSES:
            if _say_the_same(earlier, new):
                return earlier
            new.misses, self._earlier[key] = earlier.misses + 1, new
        elif len(self._earlier) > _MOST_KEPT:
            del self._earlier[next(iter(self._earlier))]
        return None


def _say_the_same(*pages: _Earlier) -> bool:
    """Two views of one page do, and so does a long page with its copy. Neither is a notice."""
    plain, view = sorted((page.task.url.partition("&")[0] for page in pages), key=len)
    if plain in (view, view.partition("?")[0]):
        return False
    first, second = (set(page.content.split()) for page in pages)
    if len(first ^ second) > _MOST_DIFFERENCES:  # which spares most pages a closer look
        return False
    one, other = (Body(page.task.url, page.outcome, page.content) for page in pages)
    if (
        len(one.said) > _MOST_WORDS
        or one.url == other.outcome.final_url
        or other.url == one.outcome.final_url
    ):
        return False
    is_copy = pages[0].content == pages[1].content
    return is_copy or (one.said == other.said and _details(one) == _details(other))


def _details(body: Body) -> tuple[object, ...]:
    """What tells real pages apart that have the same words: their links' texts, and their numbers."""
    page = body.page
    links = body.without_url(Counter(words(page.text)) - Counter(words(page.prose)))
    return links, without_tokens(page.prose if len(body.said) < _FEWEST_WORDS else page.heading)
