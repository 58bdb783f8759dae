"""Find tables: rows whose gaps lie one above the other."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import fmean, median
from typing import NamedTuple

from crawler.content.text.pdf import layout
from crawler.content.text.pdf.layout import BULLET, LEADER, MARKER, Line, Row, Word

Span = tuple[float, float]  # left and right


class Table(NamedTuple):
    cells: list[list[list[Line]]]  # by row and by column


def lines_and_tables(column: list[Row]) -> Iterator[Line | Table]:
    start = 0
    while start < len(column):
        aligned = column[start : _end(column, start)]
        if aligned[1:] and (table := _table(aligned)):
            yield table
            start += len(aligned)
        else:
            yield layout.joined(column[start])
            start += 1


def _end(column: list[Row], start: int) -> int:
    """How far the rows keep the gaps of the first one open."""
    spans: list[Span] = []
    end, last = start, column[start][0]
    for index, row in enumerate(column[start:], start):
        wider = _merged([*spans, *map(_span, row)], 0.2 * last.size)
        step, is_alone = (row[0].y - last.y) / last.size, len(row) == 1
        if (
            len(wider) < max(2, is_alone * len(spans))
            or step > 3
            or row[0].size > 1.15 * last.size
            or LEADER.search(" ".join(line.text for line in row))
        ):
            break
        spans, last = wider, max(row, key=attrgetter("size"))
        # After the last full row, only the rest of a cell may follow.
        if not is_alone or (step < 1.4 and end == index):
            end = index + 1
    return end


def _span(text: Line | Word) -> Span:
    return text.left, text.right


def _merged(spans: Iterable[Span], gap: float) -> list[Span]:
    result: list[Span] = []
    for left, right in sorted(spans):
        if result and left < result[-1][1] + gap:
            result[-1] = result[-1][0], max(right, result[-1][1])
        else:
            result.append((left, right))
    return result


def _borders(rows: list[Row]) -> list[float]:
    """As few as will part the lines of each row, where no row has a word."""
    words = (word for row in rows for line in row for word in line.words)
    spans = _merged(map(_span, words), 0.15 * rows[0][0].size)
    free = [(a[1] + b[0]) / 2 for a, b in pairwise(spans)]
    borders: list[float] = []
    for right, left in sorted((b.left, a.right) for row in rows for a, b in pairwise(row)):
        if not (borders and borders[-1] > left):
            borders += [x for x in free if left < x < right][-1:]
    return borders


def _table(rows: list[Row]) -> Table | None:
    borders = _borders(rows)
    gaps = [
        max(across) / row[0].size
        for row in rows
        if (
            across := [
                b.left - a.right
                for a, b in pairwise(row)
                if bisect(borders, a.left) != bisect(borders, b.left)
            ]
        )
    ]
    # The blanks of justified text may line up by chance, and those of code or a list on purpose.
    if len(gaps) < 2 or median(gaps) < (1.2 if len(gaps) < 4 else 0.9):
        return None
    place = {
        Line(list(words)): column
        for row in rows
        for line in row
        for column, words in groupby(line.words, lambda word: bisect(borders, word.left))
    }
    first = [line.text for line in place if place[line] == 0]
    is_list = all(map(MARKER.fullmatch, first)) or any(map(BULLET.fullmatch, first))
    is_code = fmean([line.is_code for line in place if line.text[1:]] or [0]) > 0.8
    if (is_code and not rows[0][0].is_bold) or (is_list and len(borders) == 1):
        return None
    if layout.is_right_to_left("".join(line.text for line in place)):
        place = {line: len(borders) - column for line, column in place.items()}
    cells = []
    for row in _drawn_rows(place) or layout.rows(place):
        own = [[line for line in row if place[line] == n] for n in range(len(borders) + 1)]
        cells.append([list(map(layout.joined, layout.rows(cell))) for cell in own])
    return Table(cells)


def _drawn_rows(place: dict[Line, int]) -> list[list[Line]]:
    """A cell may have several lines, so a row ends where the drawing moves on below all of them.

    There are none if the table was not drawn from top to bottom.
    """
    first, *others = sorted(place, key=attrgetter("order"))
    found, bottom = [[first]], first.y
    for last, line in pairwise([first, *others]):
        step = (line.y - bottom) / line.size
        if (step > 0.5 and place[line] != place[last]) or (step > 1.5 and place[line] == 0):
            found.append([])
        found[-1].append(line)
        bottom = max(bottom, line.y)
    tops = [min(line.y for line in row) for row in found]
    return found if found[1:] and tops == sorted(tops) else []
