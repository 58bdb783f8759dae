"""Remove what pages repeat in their margins: heads, feet, page numbers and watermarks."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import NamedTuple

from crawler.content.text.pdf import layout
from crawler.content.text.pdf.layout import Line, Page, Row

_MARGIN = 0.2  # of a page's height, and half as much for a second head
_MOST_ROWS = 3
_SHORTEST_PART = 15  # characters
_NUMBER = re.compile(r"(?<![\w.,])\d{1,5}(?!\w|[.,]\d)")
_PAGE_NUMBER = re.compile(r"[-– ]*(?i:page )?(\d{1,5}|[ivx]+)(?: ?(?:/|of) ?\d+)?[-– ]*")


class _Candidate(NamedTuple):
    number: int  # of its page
    row: Row
    line: Line  # all of the row
    is_landscape: bool


def remove(pages: list[Page], body_size: float) -> None:
    """Heads stand at one height, where most of them repeat their words or count the pages.

    Then all at that height are heads, also that of a chapter which has only one.
    """
    found = [
        _Candidate(number, row, layout.joined(row), page.is_landscape)
        for number, page in enumerate(pages, 1)
        for row in _in_margins(page)
    ]
    places: list[list[_Candidate]] = []
    for each in sorted(found, key=lambda each: (round(each.line.size), each.line.y)):
        if not places or not _is_level(places[-1][0].line, each.line):
            places.append([])
        places[-1].append(each)
    heads = {
        line
        for place in places
        for head in _heads(sorted(place, key=lambda each: each.number), len(pages), body_size)
        for line in head.row
    }
    if all(line in heads for page in pages if not page.fault for line in page.lines):
        heads &= {line for page in pages if page.fault for line in page.lines}  # they head nothing
    turned = Counter(text for page in pages for text in set(map(_text, page.turned)))
    for page in pages:
        page.lines = [line for line in page.lines if line not in heads]
        page.turned = [
            each for each in page.turned if turned[_text(each)] <= max(1, len(pages) / 2)
        ]


def _is_level(one: Line, other: Line) -> bool:
    return round(one.size) == round(other.size) and abs(one.y - other.y) < one.size / 3


def _text(lines: list[Line]) -> str:
    return " ".join(line.text for line in lines)


def _in_margins(page: Page) -> Iterator[Row]:
    """The outermost rows, if a gap parts them from the rest."""
    rows, margin = layout.rows(page.lines), _MARGIN * (page.bottom - page.top)
    for edge, inwards in ((page.top, rows), (page.bottom, rows[::-1])):
        start = 0
        for end, row in enumerate(inwards[:_MOST_ROWS], 1):
            if abs(row[0].y - edge) > (margin / 2 if start else margin):
                break
            if end == len(rows) or abs(inwards[end][0].y - row[0].y) > 1.7 * row[0].size:
                yield from inwards[start:end]
                start = end


def _heads(candidates: list[_Candidate], pages: int, body_size: float) -> list[_Candidate]:
    size = candidates[0].line.size / body_size
    commonest = max(Counter(_NUMBER.sub("", each.line.text) for each in candidates).values())
    if size > 1.3:  # a title, which stays where it first stands
        is_constant = len({each.line.text for each in candidates}) == 1
        return candidates[1:] if is_constant and commonest > max(2, pages / 2) else []
    if size > 1.05 and commonest <= max(1, pages / 3):
        return list(filter(_is_page_number, candidates))
    numbers = _shared([set(_numbers(each, pages)) for each in candidates], 2)
    # A few slides in a row may have one title.
    fewest = min(max(2, pages // 2), 5) if candidates[0].is_landscape else 2
    texts = _shared([_texts(each) for each in candidates], fewest)
    if max(numbers, texts) > len(candidates) / 2 and (
        texts > pages / 3 or numbers > min(pages / 10, 10)
    ):
        return candidates
    return list(filter(_is_page_number, candidates))


def _shared(marks: Sequence[Set[Hashable]], fewest: int) -> int:
    """How many of the sets hold something that `fewest` of them have."""
    counts = Counter(mark for own in marks for mark in own)
    return sum(any(counts[mark] >= fewest for mark in own) for own in marks)


def _texts(candidate: _Candidate) -> set[str]:
    """A head may name its chapter and then its section. A label before a value is shorter."""
    text = candidate.line.text
    parts = {line.text for line in candidate.row if len(line.text) > _SHORTEST_PART}
    return {text, *parts, text[: 2 * _SHORTEST_PART] if len(text) > 4 * _SHORTEST_PART else text}


def _numbers(candidate: _Candidate, pages: int) -> Iterator[tuple[str, int]]:
    """Those that may count pages: the text around each, and how far it is from its page's place.

    "Invoice 1041" counts no pages, and neither do a footnote's mark and a bold "Question 2".
    """
    for line in (line for line in candidate.row if line.size > 0.85 * candidate.line.size):
        for found in _NUMBER.finditer(line.text):
            if _PAGE_NUMBER.fullmatch(line.text) or (int(found[0]) <= pages and not line.is_bold):
                around = line.text[: found.start()] + line.text[found.end() :]
                yield around, int(found[0]) - candidate.number


def _is_page_number(candidate: _Candidate) -> bool:
    """One that shows by itself what it is: alone in its row, or such as "1/1" at its end."""
    if not (found := _PAGE_NUMBER.fullmatch(candidate.row[-1].text)):
        return False
    if candidate.row[1:]:
        return found[1] == str(candidate.number) != found[0]
    return found[1].isalpha() or int(found[1]) <= candidate.number
