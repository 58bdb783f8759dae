"""Find a page's lines and columns. Distances are in points, or in ems of the text."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from msgspec import Struct

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
BULLET = re.compile("[•◦▪▫‣⁃●○■□◆♦►➢✓·∙\ue000-\uf8ff]")  # Word's lie in the private use area
MARKER = re.compile(rf"{BULLET.pattern}|[–*∗-]|\d{{1,3}}[.)]|\(?(?:[a-z]|[ivx]+|\d+)[.)]|\[\w+\]")
LEADER = re.compile(r"(?: ?\.){5,} ?|(?: \.){2,} (?=\d+$)")  # in a table of contents

_GAP = 0.55  # ems; more is no ordinary blank
_WIDE_GAP = 1.3
_NARROWEST_COLUMN = 8  # ems
_SHORTEST_COLUMN = 4  # lines; fewer may be a table's cell
_GUTTERS_TRIED = 8
_MOST_SPLITS = 12


class Style(NamedTuple):
    size: float
    angle: int
    is_bold: bool
    is_code: bool
    is_recognised: bool  # unseen, over a scan


class Word(Struct, gc=False):
    """Its place is as seen by one who has turned the page to read it."""

    text: str
    left: float
    right: float
    y: float  # of the baseline, downwards
    style: Style
    order: int  # in which it was drawn
    follows_blank: bool


class Line:
    """Words side by side."""

    def __init__(self, words: list[Word]) -> None:
        self.words = words = sorted(words, key=attrgetter("left"))
        self.text = " ".join([word.text for word in words])
        self.left, self.right = words[0].left, max([word.right for word in words])
        self.order = words[0].order
        prose = [word for word in words if not word.style.is_code] or words
        prose = [word for word in prose if word.text[1:]] or prose  # not a mark or an index
        main = sorted(prose, key=attrgetter("style.size"))[len(prose) // 2]
        self.y, self.size, self.is_code = main.y, main.style.size, main.style.is_code

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def is_bold(self) -> bool:
        prose = [w for w in self.words if not w.style.is_code and any(map(str.isalpha, w.text))]
        return bool(prose) and all(word.style.is_bold for word in prose)


Row = list[Line]  # at one height, from the left


class Page(Struct):
    lines: list[Line]
    top: float = 0
    bottom: float = 0
    is_landscape: bool = False
    turned: list[list[Line]] = []  # for each other direction that text runs in
    fault: str | None = None


def lines(words: list[Word]) -> list[Line]:
    groups = [words[:1]] if words else []
    for last, word in pairwise(words):
        size = max(last.style.size, word.style.size)
        gap = max(word.left - last.right, last.left - word.right)
        if len(last.text) == 1 and 2 * word.style.size < size > last.y - word.y > gap * 2 > -size:
            last.y, last.style, last.right = word.y, word.style, word.left  # a drop capital
        widest = _WIDE_GAP if last.style.is_code or last.style.is_recognised else _GAP
        if abs(word.y - last.y) < size / 2 and gap < widest * size:
            groups[-1].append(word)
        else:
            groups.append([word])
    return list(map(Line, groups))


def add_bullets(lines: list[Line], dots: Iterable[tuple[float, float]]) -> None:
    lines.sort(key=attrgetter("y"))
    for x, y in dots:
        at = bisect(lines, y, key=attrgetter("y"))
        for index, line in enumerate(lines[at : at + 3], at):
            if line.y - y < line.size / 2 < line.left - x < 1.5 * line.size:
                first = line.words[0]
                bullet = Word("•", x, x, line.y, first.style, first.order, False)
                lines[index] = Line([bullet, *line.words])


def body_size(lines: Iterable[Line]) -> float:
    sizes: Counter[float] = Counter()
    for line in lines:  # long lines count for more, or a large table would decide
        sizes[line.size] += len(line.text) ** (1 if line.is_code else 2)
    return max(sizes, key=sizes.__getitem__, default=0)


def rows(lines: Iterable[Line]) -> list[Row]:
    found: list[Row] = []
    for line in sorted(lines, key=attrgetter("y")):
        if found and line.y - found[-1][0].y < min(line.size, 2 * found[-1][0].size) / 2:
            found[-1].append(line)
        else:
            found.append([line])
    return [sorted(row, key=attrgetter("left")) for row in found]


def joined(row: Row) -> Line:
    return Line([word for line in row for word in line.words]) if row[1:] else row[0]


def is_right_to_left(text: str) -> bool:
    return not text.isascii() and 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def columns(lines: list[Line], depth: int = 0) -> list[list[Row]]:
    """The parts of a page that are each read from top to bottom, in their order."""
    all_rows = rows(lines)
    edges = Counter(x for line in lines for x in (round(line.left) - 2, round(line.right) + 2))
    gutters = [x for x, n in edges.most_common(_GUTTERS_TRIED) if n > 1 and depth < _MOST_SPLITS]
    splits = [split for x in gutters for split in _splits(all_rows, x)]
    if not splits:
        return [all_rows] if all_rows else []
    left, right = max(splits, key=lambda split: len(split[0]) + len(split[1]))
    inside = {*left, *right}
    top = min(line.y for line in inside)
    above = [line for line in lines if line not in inside and line.y < top]
    below = [line for line in lines if line not in inside and line.y >= top]
    if is_right_to_left("".join(line.text for line in inside)):
        left, right = right, left
    return [each for part in (above, left, right, below) for each in columns(part, depth + 1)]


def _splits(all_rows: list[Row], x: float) -> Iterator[tuple[list[Line], list[Line]]]:
    """The pairs of columns that have their gutter at `x`."""
    crossed = [i for i, row in enumerate(all_rows) if any(n.left < x < n.right for n in row)]
    for before, after in pairwise([-1, *crossed, len(all_rows)]):
        band = [line for row in all_rows[before + 1 : after] for line in row]
        if len(band) < 4:
            continue
        drawn = sorted(band, key=attrgetter("order"))
        turns = [list(turn) for _, turn in groupby(drawn, lambda line: line.right > x)]
        # What is drawn after two whole columns, and stands under both, belongs to neither.
        if turns[2:] and min(map(len, turns[:2])) >= _SHORTEST_COLUMN:
            bottom = max(line.y for line in turns[0] + turns[1])
            if all(line.y > bottom for turn in turns[2:] for line in turn):
                band, turns = [line for line in band if line.y <= bottom], turns[:2]
        left, right = [n for n in band if n.right <= x], [n for n in band if n.right > x]
        if left[1:] and right[1:] and _are_columns(left, right, len(turns) - 1):
            yield left, right


def _are_columns(left: list[Line], right: list[Line], changes: int) -> bool:
    """A table is drawn cell by cell. Columns are drawn in turn, or else by rows of full lines.

    `changes` is how often the drawing goes from one side to the other.
    """
    sides = [max(line.width / line.size for line in side) for side in (left, right)]
    if min(sides) < _NARROWEST_COLUMN or left[0].y > right[-1].y or right[0].y > left[-1].y:
        return False
    fewest = min(len(left), len(right))
    if changes <= 1 + fewest // 8:
        return True
    if fewest < 3 or changes < 0.8 * fewest or max(sides) > 2 * min(sides):
        return False
    # A table's rows start anew, and are short.
    run_on = [line.text[0].isalpha() and not line.text[0].isupper() for line in left + right]
    if left[0].is_bold and right[0].is_bold and not any(run_on):
        return False
    if 3 * sum(run_on) < len(run_on) and median(len(line.words) for line in left + right) < 5.5:
        return False
    return all(
        median(not n.is_code and len(n.words) > 2 and n.width / n.size / widest for n in side) > 0.7
        for side, widest in zip((left, right), sides, strict=True)
    )
