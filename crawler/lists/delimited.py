"""CSV and TSV: find the separator, and split rows so that a stray quote costs one line."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crawler.lists.columns import find_header, has_url, is_url_name, usual_width
from crawler.lists.items import Item, bad_line, is_url
from crawler.lists.lines import MAX_LINE_LENGTH, Block, Lines
from crawler.lists.rows import BadLine
from crawler.lists.table import Table

MAX_ROW_LINES = 1000

_SEPARATORS = "\t,;|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\t,;| ]*')  # Excel's way to declare it
_PARAMETER = re.compile(r"\w+=\S*")
_ENDS_A_URL = re.compile(r'[\s,;|"]')

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

_Record = tuple[int, list[str]]


class Dialect(NamedTuple):
    separator: str
    spaced: bool = False  # a space follows each separator


class _Score(NamedTuple):
    """How well a separator fits, the weightiest sign first."""

    finds_urls: bool = False
    header_agrees: bool = False
    regular_share: float = 0.0  # of the rows with a URL, those of the usual width
    is_tab: bool = False
    urls_are_clean: bool = False


def find_dialect(sample: Sequence[Block], column: str | None, *, is_table: bool) -> Dialect | None:
    """How the sample splits into columns, or None if it has only one.

    Unless the caller knows that it `is_table`, a comma that could be a part of the URL is one.
    """
    lines = [text for block in sample if isinstance(block, Lines) for text in block.texts]
    declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    best, best_score = None, _Score()
    for separator in declared[1] if declared else _SEPARATORS:
        if not any(separator in line.strip() for line in lines):
            continue
        rows = [cells for _, cells in _sample_rows(sample, Dialect(separator))]
        data = [cells for cells in rows if has_url(cells)]
        seconds = [cells[1] for cells in rows[:1] + data if len(cells) > 1 and cells[1]]
        spaced = 2 * sum(cell.startswith(" ") for cell in seconds) > len(seconds)
        dialect = Dialect(separator, spaced)
        if dialect.spaced:
            rows = [cells for _, cells in _sample_rows(sample, dialect)]
        score = _score(rows, separator, column, is_table=is_table or bool(declared))
        if score and score > best_score:
            best, best_score = dialect, score
    return best


def one_column(sample: Sequence[Block], column: str | None) -> Dialect:
    """Under a header a comma belongs to the URL. With none, it may as well start a second cell."""
    rows = [cells for _, cells in _sample_rows(sample, Dialect("\t"))]
    return Dialect("," if find_header(rows, column) is None else "\t")


def _score(
    rows: list[list[str]], separator: str, column: str | None, *, is_table: bool
) -> _Score | None:
    at = find_header(rows, column)
    header = [] if at is None else rows[at]
    named = any(is_url_name(cell, column) for cell in header)
    data = [cells for cells in rows if has_url(cells)]
    if not data:
        is_header = len(header) > 1 and (is_table or named)
        return _Score(header_agrees=True) if is_header else None
    width = usual_width(data)
    usual = [cells for cells in data if len(cells) == width]
    with_urls = sum(any("://" in cell for cell in cells) for cells in rows)
    share = len(usual) / with_urls
    headed = len(header) > 1 and (named or (len(header) == width and share > 0.8))
    if not headed:
        split = [cells for cells in data if len(cells) > 1]
        if 2 * len(split) <= with_urls or (named and len(header) == 1):
            return None
        if separator == "\t":
            # Indentation and trailing comments are not columns.
            if not any(_values(cells) > 1 for cells in split):
                return None
        elif 2 * sum(_may_be_one_url(cells, is_table=is_table) for cells in split) >= len(split):
            return None
    clean = not any(_ENDS_A_URL.search(cell.strip()) for cell in usual[0] if is_url(cell))
    return _Score(True, headed, share, separator == "\t", clean)


def _may_be_one_url(cells: list[str], *, is_table: bool) -> bool:
    return is_url(cells[0]) and (not is_table or bool(_PARAMETER.fullmatch(cells[1])))


def _values(cells: list[str]) -> int:
    return sum(cell.strip()[:1] not in ("", "#") for cell in cells)


def read_delimited(
    blocks: Iterator[Block],
    sample: Sequence[Block],
    dialect: Dialect,
    file: str,
    column: str | None,
) -> Iterator[Item]:
    rows = _sample_rows(sample, dialect)
    table = Table.from_sample(file, rows, column, exact=dialect.separator != "\t")
    item_of = table.item
    for record in _Splitter(dialect, file, table).records(blocks):
        if not isinstance(record, tuple):
            yield record
        elif (item := item_of(*record)) is not None:
            yield item


def _sample_rows(sample: Sequence[Block], dialect: Dialect) -> list[_Record]:
    records = _Splitter(dialect, "", None).records(iter(sample))
    return [record for record in records if isinstance(record, tuple)]


class _OutOfLinesError(Exception):
    """A quoted value goes on past the lines that have arrived."""


class _Splitter:
    def __init__(self, dialect: Dialect, file: str, table: Table | None) -> None:
        self._separator, self._spaced = dialect
        self._file = file
        self._table = table
        self._lines: list[str] = []
        self._start = self._next = self._length = 0
        self._searched = 0  # the lines before this one are known to close no quote
        self._reader = csv.reader(
            iter(self._feed, None),
            delimiter=self._separator,
            skipinitialspace=self._spaced,
            strict=True,
        )

    def records(self, blocks: Iterator[Block]) -> Iterator[_Record | BadLine | None]:
        waiting = Lines(0, [])
        for block in blocks:
            if isinstance(block, Lines):
                if waiting.texts:
                    block = Lines(waiting.first, waiting.texts + block.texts)
                elif block.first == 1 and block.texts and _SEPARATOR_LINE.fullmatch(block.texts[0]):
                    block = Lines(2, block.texts[1:])
                yield from self._split(block, final=False)
                waiting = Lines(block.first + self._start, block.texts[self._start :])
                continue
            if block is not None:
                yield from self._split(waiting, final=True)
                waiting = Lines(0, [])
            yield block
        yield from self._split(waiting, final=True)

    def _split(self, block: Lines, *, final: bool) -> Iterator[_Record | BadLine]:
        """Leaves `_start` at the first line that waits for more."""
        first, lines = block
        self._lines = lines
        separator, spaced = self._separator, self._spaced
        resume = self._searched = 0
        for index, line in enumerate(lines):
            if index < resume:
                continue
            if '"' not in line and not spaced:
                yield first + index, line.split(separator)
                continue
            self._start = self._next = index
            self._length = 0
            try:
                cells = next(self._reader)
                resume = self._next
            except (csv.Error, _OutOfLinesError) as error:
                if isinstance(error, _OutOfLinesError) and not final:
                    return
                self._searched = max(self._searched, self._next - 1)
                cells = line.split(separator)
                # Most programs write TSV with no quoting, so there a quote may be plain text.
                if separator != "\t" and not line.startswith("# "):
                    why = "a quote in it is not closed, or has text right after it"
                    yield bad_line(self._file, first + index, why, line)
                    continue
            yield first + index, cells
        self._start = len(lines)

    def _feed(self) -> str:
        if self._next == len(self._lines):
            raise _OutOfLinesError
        line = self._lines[self._next]
        self._length += len(line)
        if self._next > self._start and (
            self._next < self._searched
            or self._length > MAX_LINE_LENGTH
            or self._next - self._start >= MAX_ROW_LINES
            or self._is_whole_row(line)
        ):
            raise csv.Error
        self._next += 1
        if line.endswith(" ") and line.rstrip(" ").endswith('"') and line.count('"') % 2 == 0:
            line = line.rstrip(" ")
        return line + "\n"

    def _is_whole_row(self, line: str) -> bool:
        """Two stray quotes make valid CSV of the rows between them, which would then be lost."""
        cells = line.split(self._separator)
        if self._table is None:
            width = len(self._lines[self._start].split(self._separator))
            at = next((index for index, cell in enumerate(cells) if is_url(cell)), width)
        else:
            width, at = self._table.width, self._table.url_column
        return (
            at < width <= len(cells)
            and is_url(cells[at])
            and not any('"' in cell for cell in cells[:at])
            # Prose that quotes a URL has a space after its comma.
            and (self._spaced or not any(cell.startswith(" ") for cell in cells[at : at + 2]))
        )
