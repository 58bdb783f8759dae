"""What the model for lone pages is told about each segment. A change here needs a new training.

A linear model first scores the segments by tokens. Trees then judge each by that score, by its
shape, and by the scores around it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import exp
from operator import add, mul

from crawler.content.text.elements import name_words
from crawler.content.text.page_parts import Parts
from crawler.content.text.segments import Box, Layout, Segment

_TAGS = ("div", "td", "li", "ul", "ol", "table", "pre", "p", "h6", "h5", "h4", "h3", "h2", "h1")
_TAG_NUMBERS = {tag: number for number, tag in enumerate(_TAGS, 1)}
_PLAIN = bytes.maketrans(b"123456789.,:;!?()", b"000000000        ")
_FIRST_WORDS = 36  # characters
_NEAR = 5  # segments on each side
_LONGEST = 1500  # A longer segment weighs no more.


def name_tokens(box: Box) -> list[str]:
    tokens = [box.tag.upper()]
    for names in box.names:
        if names:
            tokens += name_words(names)
    return tokens


def text_tokens(segment: Segment) -> list[str]:
    """Its first words, and in capitals its shape."""
    text, size = segment.text, len(segment.text)
    length, linked = size.bit_length(), (4 * segment.linked + size // 2) // size
    end = "a" if text[-1].isalpha() else text[-1]
    words = text[:_FIRST_WORDS].lower().encode(errors="ignore").translate(_PLAIN).decode().split()
    return [
        f"L{length} {linked}",
        f"E{length // 2} {end}",
        f"T{length // 2} {segment.box.tag}",
        *words,
    ]


def holding_most(layout: Layout) -> set[Box]:
    """A name means something else on an element around most of the page, as `has-sidebar` does."""
    prose = _totals([len(s.text) - s.linked for s in layout.segments])
    return {box for box in layout.boxes if prose[box.end] - prose[box.start] > 0.7 * prose[-1]}


def logistic(score: float) -> float:
    return 1 / (1 + exp(-score if score > -30 else 30))


class Context:
    """The numbers that the trees ask about. A segment's are its `own`, and those of its group.

    A group is a box with several segments, less the boxes that only wrap it. Segments with one
    path of tags and names are kin, as an article's paragraphs are.
    """

    def __init__(
        self, layout: Layout, parts: Parts, by_names: Sequence[float], by_text: Sequence[float]
    ) -> None:
        """`by_names` and `by_text` are the two parts of each segment's linear score."""
        self._segments, self._by_names, self._by_text = layout.segments, by_names, by_text
        self.chances = list(map(logistic, map(add, by_names, by_text)))
        sizes = [min(len(s.text), _LONGEST) for s in layout.segments]
        likely = list(map(mul, sizes, self.chances))
        self._size_at, self._likely_at = _totals(sizes), _totals(likely)
        self._linked_at = _totals([min(s.linked, _LONGEST) for s in layout.segments])
        self._total = total = self._likely_at[-1]
        self.groups, self._paths = _groups_and_paths(layout)

        self._kin: dict[int, list[float]] = defaultdict(lambda: [0, 0, 0])
        self._direct: dict[Box, float] = defaultdict(float)
        self._first: dict[str, int] = {}
        for segment, size, good in zip(layout.segments, sizes, likely, strict=True):
            kin = self._kin[self._paths[segment.box]]
            kin[:] = kin[0] + good, kin[1] + size, kin[2] + 1
            self._direct[self.groups[segment.box]] += good
            self._first.setdefault(segment.text, segment.position)
        self._flow = max(self._direct, key=self._direct.__getitem__)
        usual = max(self._kin, key=self._kin.__getitem__)
        places = [s.position for s in layout.segments if self._paths[s.box] == usual]
        titles = [s.position for s in layout.segments if s.box.tag == "h1"]
        self._title = max(titles, key=lambda i: (i <= places[0], self.chances[i]), default=-1000)
        self._last = places[-1]
        self._page = (
            total,
            total / self._size_at[-1],
            self._direct[self._flow] / total,
            self._kin[usual][0] / total,
            self._kin[usual][1] / len(places),
            sum(s.box.tag in ("h2", "h3") for s in layout.segments[places[0] : self._last]),
            parts.is_discussion,
            parts.is_article + parts.is_news,
            "Product" in parts.types,
        )

    def own(self, i: int) -> tuple[float, ...]:
        segment, chances, flow = self._segments[i], self.chances, self._flow
        box, text, total = segment.box, segment.text, self._total
        likely_at, size_at = self._likely_at, self._size_at
        kin_likely, kin_size, kin = self._kin[self._paths[box]]
        start, end = max(i - _NEAR, 0), min(i + 1 + _NEAR, len(chances))
        return (
            chances[i],
            self._by_names[i],
            self._by_text[i],
            len(text),
            segment.linked / len(text),
            _TAG_NUMBERS.get(box.tag, 0),
            self._first[text] < i,
            i and chances[i - 1],
            end > i + 1 and chances[i + 1],
            (likely_at[i] - likely_at[start]) / (size_at[i] - size_at[start] + 1),
            (likely_at[end] - likely_at[i + 1]) / (size_at[end] - size_at[i + 1] + 1),
            likely_at[i] / total,
            1 - likely_at[i + 1] / total,
            i - self._title,
            i - self._last,
            box.depth - flow.depth if flow.start <= i < flow.end else -1,
            kin_likely / kin_size,
            kin_likely / total,
            kin,
        )

    def of_group(self, group: Box) -> tuple[float, ...]:
        direct = self._direct[group] / self._total
        return (direct, *self._span(group), *self._span(self.groups[group.parent]), *self._page)

    def _span(self, box: Box) -> tuple[float, float, float]:
        size = self._size_at[box.end] - self._size_at[box.start]
        likely = self._likely_at[box.end] - self._likely_at[box.start]
        linked = self._linked_at[box.end] - self._linked_at[box.start]
        return likely / size, likely / self._total, linked / size


def _groups_and_paths(layout: Layout) -> tuple[dict[Box | None, Box], dict[Box | None, int]]:
    groups: dict[Box | None, Box] = {None: layout.boxes[0]}
    paths: dict[Box | None, int] = {None: -1}
    numbers: dict[tuple[int, str, str | None], int] = {}
    for box in layout.boxes:
        outer, classes = groups[box.parent], box.names[0]
        groups[box] = box if 1 < box.end - box.start < outer.end - outer.start else outer
        step = paths[box.parent], box.tag, classes and classes[:8]
        paths[box] = numbers.setdefault(step, len(numbers))
    return groups, paths


def _totals(values: Sequence[float]) -> list[float]:
    """The sum of the values before each position."""
    return list(accumulate(values, initial=0))
