"""Tell a PDF's paragraphs, headings, lists and code apart, and write them as HTML."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from crawler.content.text.pdf import layout
from crawler.content.text.pdf.layout import BULLET, LEADER, MARKER, Line, Page, Word
from crawler.content.text.pdf.tables import Table, lines_and_tables

_LARGER = 1.12  # than the body's size, for a heading that is not bold
_LONGEST_HEADING = 200
_MOST_CARRIED = 4  # lines, since some text has no sentences
_MOST_BLANKS = 100
_WORDS = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_LAST_WORD = re.compile(r"[^\W\d_]{1,40}(?=[-‐]$)")
_SPLIT_WORD = re.compile(r"\b\w+[-‐]\n\w+")
_ENDS_SENTENCE = re.compile(r"[.!?:。؟][\"'”’)]*$")
_SECTION_NUMBER = re.compile(r"(?:\d+|[A-Z](?=\.))((?:\.\d+)*)\.? ")
_LABEL = re.compile(r"(?:\w+ )?(?:\d+|[A-Z]|[IVX]+)\.?")  # "Chapter 2", above its title
_ITEM = re.compile(rf"{BULLET.pattern}|[–*∗-]|(\d{{1,3}})[.)]")
_BRACKETS = {bracket: pair for pair in ("()", "[]", "{}") for bracket in pair}
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Thai, Chinese…


class _Block(Struct):
    kind: Literal["p", "pre", "heading", "table"]
    page: int
    lines: list[Line] = []
    table: Table | None = None
    is_open: bool = False  # its last line is full, so the next column may go on with it
    opens_column: bool = False


class _Usual(NamedTuple):
    size: float  # of the body
    steps: dict[int, float]  # from a line to the next in its paragraph, in ems, by size


def to_html(pages: list[Page], body_size: float) -> str:
    usual = _Usual(body_size, _line_steps(pages))
    blocks: list[_Block] = []
    for number, page in enumerate(pages, 1):
        for part in (page.lines, *page.turned):
            for column in layout.columns(part):
                new = _blocks(list(lines_and_tables(column)), number, usual)
                for block in new:
                    if part is page.lines and _is_heading(block, body_size):
                        block.kind = "heading"
                _carry_over(blocks, new[0], body_size)
                new = [block for block in new if block.lines or block.table]
                for block in new[:1]:
                    block.opens_column = True
                blocks += new
    _mend_headings(blocks)
    return "".join(_Writer(_vocabulary(pages)).write(blocks))


def _line_steps(pages: list[Page]) -> dict[int, float]:
    steps = Counter(
        (round(above.size), round((below.y - above.y) / above.size, 1))
        for page in pages
        for above, below in pairwise(sorted(page.lines, key=lambda line: line.order))
        if above.size == below.size < below.y - above.y < 3 * above.size
        and above.width > 15 * above.size
        and not (above.is_code or below.text[0].isupper() or _has_ended(above))
    )
    return dict(step for step, _ in reversed(steps.most_common()))


def _vocabulary(pages: list[Page]) -> set[str]:
    """The words that stand whole on a line."""
    text = "\n".join(n.text for page in pages for n in sorted(page.lines, key=lambda n: n.order))
    return set(_WORDS.findall(_SPLIT_WORD.sub(" ", text).lower()))


def _has_ended(line: Line) -> bool:
    return bool(_ENDS_SENTENCE.search(line.text[-4:]))


def _blocks(items: list[Line | Table], page: int, usual: _Usual) -> list[_Block]:
    widest = max((item.width for item in items if isinstance(item, Line)), default=0)
    groups: list[list[Line] | Table] = []  # lines of one size, with no space between them
    for item in items:
        if isinstance(item, Table):
            groups.append(item)
        elif groups and isinstance(groups[-1], list) and _is_near(groups[-1][-1], item, usual):
            groups[-1].append(item)
        else:
            groups.append([item])
    blocks = []
    for group in groups:
        if isinstance(group, Table):
            blocks.append(_Block("table", page, table=group))
            continue
        right = sorted(line.right for line in group)[-2 if group[3:] else -1]  # one may jut out
        for line in group:
            if line is group[0] or not _goes_on(blocks[-1], line, right, widest, usual):
                is_code = line.is_code and line.size < _LARGER * usual.size
                blocks.append(_Block("pre" if is_code else "p", page))
            blocks[-1].lines.append(line)
            blocks[-1].is_open = line.width > 0.8 * widest
    return blocks


def _is_near(above: Line, below: Line, usual: _Usual) -> bool:
    size, step = max(above.size, below.size), below.y - above.y
    if above.is_code and below.is_code:
        return step < 3 * size
    is_alike = above.is_code or below.is_code or abs(above.size - below.size) < 0.08 * size
    return is_alike and step < max(1.15 * usual.steps.get(round(size), 1.3), 1.4) * size


def _goes_on(block: _Block, line: Line, right: float, widest: float, usual: _Usual) -> bool:
    """Whether a line is part of the block above it, where lines can reach as far as `right`."""
    last, size = block.lines[-1], line.size
    if block.kind == "pre":
        return line.is_code
    room, indent, first = right - last.right, line.left - last.left, line.words[0]
    if layout.is_right_to_left(last.text):
        room, indent, first = widest - last.width, 0, line.words[-1]
    needed = size if _UNSPACED.match(first.text) else first.right - first.left
    is_full = room < needed + 1.5 * size and last.width > 0.6 * widest
    has_ended, is_item = _has_ended(last), _marker(block.lines[0]) is not None
    if BULLET.match(first.text) or _tag(first, line) == "sup" or LEADER.search(last.text):
        return False
    if _marker(line) and (is_item or has_ended or not is_full):
        return False
    if min(size, last.size) > _LARGER * usual.size:  # a heading is broken where it looks best
        return not _SECTION_NUMBER.match(line.text) and last.is_bold >= line.is_bold
    if line.is_code or last.is_bold != line.is_bold:
        is_run_in = line.text[0].islower() or last.width > 0.9 * widest
        return is_full and is_run_in and not has_ended and (indent < size or is_item)
    if line.text[0].islower() and not has_ended and last.width > 0.3 * widest:
        return True
    return is_full and (indent < size / 2 or (len(block.lines) == 1 and (is_item or not has_ended)))


def _marker(line: Line) -> Word | None:
    first = line.words[-layout.is_right_to_left(line.text)]
    is_marker = line.words[1:] and not first.style.is_code and MARKER.fullmatch(first.text)
    return first if is_marker else None


def _is_heading(block: _Block, body_size: float) -> bool:
    text = " ".join(line.text for line in block.lines)
    if not block.lines[:1] or block.lines[3:] or len(text) > _LONGEST_HEADING:
        return False
    first, (*_, before, last) = block.lines[0], block.lines[-1].words[:1] + block.lines[-1].words
    is_entry = LEADER.search(text) or (
        last.text.isdecimal() and last.left - before.right > 2 * first.size
    )
    if is_entry or BULLET.match(text) or sum(map(str.isalpha, text)) < 2:
        return False
    is_bold = all(line.is_bold for line in block.lines)
    is_numbered, is_sentence = _SECTION_NUMBER.match(text), text.endswith((".", ",", ";", ":"))
    if first.size > _LARGER * body_size:
        return bool(is_bold or is_numbered or not is_sentence)
    return is_bold and first.size > 0.95 * body_size and not is_sentence


def _mend_headings(blocks: list[_Block]) -> None:
    """A label joins its title, and a title page's authors and date head nothing."""
    sizes = [(block.page, block.lines[0].size) for block in blocks if block.kind == "heading"]
    later = {size for page, size in sizes if page > 1}
    largest = max((size for _, size in sizes), default=0)
    for block, after in pairwise(blocks):
        if block.kind != "heading" or (after.kind != "heading" and after.page == block.page):
            continue
        first, *more = block.lines
        is_label = after.page == block.page and _LABEL.fullmatch(first.text) and not more
        if is_label and first.size <= after.lines[0].size:
            block.lines, after.lines = [], [first, *after.lines]
        elif block.page == 1 and later and first.size not in {*later, largest}:
            block.kind = "heading" if _SECTION_NUMBER.match(first.text) else "p"


def _carry_over(blocks: list[_Block], new: _Block, body_size: float) -> None:
    """Join a paragraph that a column's end has cut. Footnotes may lie in between.

    From the next page only the rest of the sentence is taken, so that chunks lead to their page.
    """
    if new.kind != "p" or _marker(first := new.lines[0]) or first.text[0].isupper():
        return
    for old in reversed(blocks[-10:]):
        if not old.lines or old.lines[-1].size > 0.95 * min(first.size, body_size):
            break
    else:
        return
    if old.kind != "p" or not old.is_open or _has_ended(old.lines[-1]):
        return
    if old.page < new.page - 1 or LEADER.search(old.lines[-1].text):
        return
    if first.size > _LARGER * old.lines[-1].size:
        return
    is_new_page = old.page != new.page
    for line in new.lines[: _MOST_CARRIED if is_new_page else None]:
        del new.lines[0]
        for index, (word, after) in enumerate(pairwise(line.words), 1):
            if is_new_page and word.text.endswith(".") and after.text[0].isupper():
                old.lines.append(Line(line.words[:index]))
                new.lines.insert(0, Line(line.words[index:]))
                return
        old.lines.append(line)
        if is_new_page and _has_ended(line):
            return
    old.is_open = new.is_open


def _tag(word: Word, line: Line) -> str:
    if word.style.size < 0.85 * line.size and abs(word.y - line.y) > 0.1 * line.size:
        return "sup" if word.y < line.y else "sub"
    return "code" if word.style.is_code else ""


def _pieces(line: Line) -> list[tuple[str, str]]:
    """A line's words and blanks in reading order, each with its tag."""
    pieces = [(line.words[0].text, _tag(line.words[0], line))]
    for last, word in pairwise(line.words):
        tag, gap = _tag(word, line), (word.left - last.right) / line.size
        is_unspaced = _UNSPACED.match(last.text[-1]) and _UNSPACED.match(word.text)
        if gap > (0.5 if is_unspaced else 0.19) or word.follows_blank:
            pieces.append((" ", tag if tag == pieces[-1][1] else ""))
        pieces.append((word.text, tag))
    if line.text.isascii() or not layout.RIGHT_TO_LEFT.search(line.text):
        return pieces
    # Turn each stretch that runs against the line, with the blanks and signs inside it.
    is_backwards = layout.is_right_to_left(line.text)
    if is_backwards:
        pieces.reverse()
    sides = "".join(
        "R" if layout.RIGHT_TO_LEFT.search(text) else "L" if _WORDS.search(text) else "-"
        for text, _ in pieces
    )
    for found in re.finditer("L[L-]*L" if is_backwards else "R[R-]*R", sides):
        pieces[found.start() : found.end()] = reversed(pieces[found.start() : found.end()])
    for index, (text, tag) in enumerate(pieces):
        if text in _BRACKETS and is_backwards:  # some are mirrored, and some are not
            is_closing = index > 0 and pieces[index - 1][0] != " "
            pieces[index] = _BRACKETS[text][is_closing], tag
    return pieces


def _code(lines: list[Line]) -> str:
    left = min(line.left for line in lines)
    longest = max((word for line in lines for word in line.words), key=lambda w: len(w.text))
    width = max((longest.right - longest.left) / len(longest.text), 1)
    text, above = "", lines[0]
    for line in lines:
        text += "\n" * (1 + (line.y - above.y > 1.8 * line.size))
        at, above = left, line
        for word in line.words:
            blanks = max(round((word.left - at) / width), at > left and word.follows_blank)
            text += " " * min(blanks, _MOST_BLANKS) + word.text
            at = word.right
    return escape(text)


class _Writer:
    def __init__(self, vocabulary: set[str]) -> None:
        self._vocabulary = vocabulary
        self._headings: list[tuple[float, bool, int]] = []  # the ranks of those that are open
        self._lists: list[tuple[float, int | None]] = []  # the left edge, and the last number

    def write(self, blocks: list[_Block]) -> Iterator[str]:
        for block in blocks:
            if block.opens_column or not block.lines or block.kind == "heading":
                yield from self._close_lists(-math.inf)
            if block.lines or block.table:
                yield f'<a id="page={block.page}"></a>'
                yield from self._block(block)

    def _block(self, block: _Block) -> Iterator[str]:
        lines = block.lines
        marker = _marker(lines[0]) if block.kind == "p" else None
        if marker and (item := _ITEM.fullmatch(marker.text)):
            yield from self._open_item(lines[0], int(item[1]) if item[1] else None)
            lines = [Line([word for word in lines[0].words if word is not marker]), *lines[1:]]
        elif lines:
            yield from self._close_lists(min(line.left - line.size / 2 for line in lines))
        if block.table:
            yield self._table(block.table)
        elif block.kind == "pre":
            yield f"<pre>{_code(lines)}</pre>"
        else:
            tag = f"h{self._level(lines)}" if block.kind == "heading" else "p"
            yield f"<{tag}>{self._inline(lines)}</{tag}>"

    def _close_lists(self, left: float) -> Iterator[str]:
        while self._lists and self._lists[-1][0] >= left:
            yield "</ul>" if self._lists.pop()[1] is None else "</ol>"

    def _open_item(self, line: Line, number: int | None) -> Iterator[str]:
        left = -line.right if layout.is_right_to_left(line.text) else line.left
        yield from self._close_lists(left + line.size)
        previous = None if number is None else number - 1
        if self._lists and self._lists[-1][0] > left - line.size and self._lists[-1][1] == previous:
            self._lists.pop()
        else:
            yield from self._close_lists(left - line.size)
            yield "<ul>" if number is None else f"<ol start={number}>"
        self._lists.append((left, number))
        yield "<li>"

    def _level(self, lines: list[Line]) -> int:
        """A heading lies under those that are larger, bolder, or have a shorter number."""
        number = _SECTION_NUMBER.match(lines[0].text)
        depth = number[1].count(".") if number else 0
        rank = round(lines[-1].size), lines[-1].is_bold or bool(number), -depth
        self._headings = [*(each for each in self._headings if each > rank), rank]
        return min(len(self._headings), 6)

    def _table(self, table: Table) -> str:
        first = [line for cell in table.cells[0] for line in cell]
        is_header = all(line.is_bold for line in first) or all(len(n.text) < 30 for n in first)
        html = "<table>"
        for number, row in enumerate(table.cells):
            tag = "<th>" if is_header and not number else "<td>"
            html += "<tr>" + "".join(tag + self._inline(cell) for cell in row)
        return html + "</table>"

    def _inline(self, lines: list[Line]) -> str:
        pieces: list[tuple[str, str]] = []
        for new in map(_pieces, lines):
            if pieces:
                text, tag = pieces.pop()
                pieces.append((self._line_end(text, new[0][0], tag), tag))
            pieces += new
        parts = []
        for tag, run in groupby(pieces, lambda piece: piece[1]):
            text = escape(LEADER.sub(" … ", "".join([text for text, _ in run])), quote=False)
            parts.append(f"<{tag}>{text}</{tag}>" if tag else text)
        return "".join(parts)

    def _line_end(self, last: str, following: str, tag: str) -> str:
        """The last word of a line, as it is joined to the next. The document's own words tell a
        hyphen that splits a word from one that belongs to it.
        """
        if last.endswith("\xad"):
            return last[:-1]
        if (_UNSPACED.match(last[-1]) and _UNSPACED.match(following)) or last[1:].endswith("—"):
            return last
        if not last.endswith(("-", "‐")) or len(last) == 1:
            return last if "://" in last and last.endswith("/") and tag else last + " "
        head, tail = _LAST_WORD.search(last[-41:]), _WORDS.match(following)
        if not (head and tail) or (tail[0][0].isupper() and not head[0].isupper()):
            return last
        start, end, known = head[0].lower(), tail[0].lower(), self._vocabulary
        if start + end in known:
            return last[:-1]
        are_words = min(len(start), len(end)) > 3 and start in known and end in known
        is_compound = f"{start}-{end}" in known or "-" in last[:-1] or "-" in end
        return last if is_compound or are_words or tag == "code" else last[:-1]
