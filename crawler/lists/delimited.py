"""CSV and TSV: find the separator, and split rows so that a stray quote costs one line."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crawler.lists.columns import find_header, has_url, is_url_name, usual_width
from crawler.lists.entries import ListEntry, bad_line, is_url
from crawler.lists.open_list import MAX_LINE_LENGTH, SPREADSHEET, ListLine, OpenList
from crawler.lists.rows import BadLine
from crawler.lists.table import Table

MAX_ROW_LINES = 1000

_SEPARATORS = "\t,;|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\t,;| ]*')  # Excel's way to declare it
_PARAMETER = re.compile(r"\w+=\S*")
_ENDS_A_URL = re.compile(r'[\s,;|"]')

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

_Record = tuple[int, list[str]]


class _Dialect(NamedTuple):
    separator: str
    spaced: bool = False  # a space follows each separator


def is_table(file: OpenList) -> bool:
    """A single column counts only in a file that is named as a table, or whose URLs are quoted."""
    texts = file.first_texts
    is_quoted = 2 * sum(text.startswith('"http') for text in texts) >= len(texts)
    return bool(texts and (file.suffix in ("csv", "tsv") or is_quoted or _find_dialect(file)))


def read(file: OpenList) -> Iterator[ListEntry]:
    dialect = _find_dialect(file)
    if dialect is None:
        # Under a header a comma belongs to the URL. With none, it may as well start a second cell.
        has_header = find_header(_sample_rows(file, _Dialect("\t")), file.column) is not None
        dialect = _Dialect("\t" if has_header else ",")
    sample = [record for record in _split(file.sample, dialect) if isinstance(record, tuple)]
    table = Table.from_sample(file.name, sample, file.column, exact=dialect.separator != "\t")
    item_of = table.item
    for record in _split(file.lines(SPREADSHEET), dialect, file.name, table):
        if not isinstance(record, tuple):
            yield record
        elif (item := item_of(*record)) is not None:
            yield item


def _sample_rows(file: OpenList, dialect: _Dialect) -> list[list[str]]:
    return [record[1] for record in _split(file.sample, dialect) if isinstance(record, tuple)]


def _find_dialect(file: OpenList) -> _Dialect | None:
    """The separator that fits the sample best, or None if the sample has only one column."""
    declared = _SEPARATOR_LINE.fullmatch(file.first_texts[0])
    expects_columns = bool(declared or file.column or file.suffix in ("csv", "tsv"))
    fits = {}
    for separator in declared[1] if declared else _SEPARATORS:
        if any(separator in line[1] for line in file.sample if isinstance(line, tuple)):
            rows = _sample_rows(file, dialect := _Dialect(separator))
            seconds = [cells[1] for cells in [*rows[:1], *filter(has_url, rows)] if any(cells[1:2])]
            if 2 * sum(cell.startswith(" ") for cell in seconds) > len(seconds):
                rows = _sample_rows(file, dialect := _Dialect(separator, spaced=True))
            if fit := _fit(rows, separator, file.column, expects_columns):
                fits[dialect] = fit
    return max(fits, key=fits.__getitem__, default=None)


def _fit(
    rows: list[list[str]], separator: str, column: str | None, expects_columns: bool
) -> tuple[float, ...] | None:
    """The signs that this is the separator, the strongest first. None if it makes no columns."""
    at = find_header(rows, column)
    header = [] if at is None else rows[at]
    is_named = any(is_url_name(cell, column) for cell in header)
    data = list(filter(has_url, rows))
    if not data:
        return (False,) if len(header) > 1 and (expects_columns or is_named) else None
    width = usual_width(data)
    usual = [cells for cells in data if len(cells) == width]
    with_urls = sum(any("://" in cell for cell in cells) for cells in rows)
    share = len(usual) / max(with_urls, len(data))
    header_agrees = len(header) > 1 and (is_named or (len(header) == width and share > 0.8))
    split = [cells for cells in data if len(cells) > 1]
    if not header_agrees and (
        is_named or 2 * len(split) <= with_urls or _is_text(split, separator, expects_columns)
    ):
        return None
    urls_are_whole = not any(_ENDS_A_URL.search(cell.strip()) for cell in usual[0] if is_url(cell))
    return True, header_agrees, share, separator == "\t", urls_are_whole


def _is_text(rows: list[list[str]], separator: str, expects_columns: bool) -> bool:
    """Whether these rows are only the lines of a text list, cut in pieces."""
    if separator == "\t":  # indentation and trailing comments are no columns
        return all(sum(cell.strip()[:1] not in ("", "#") for cell in cells) < 2 for cells in rows)
    seconds = [cells[1] for cells in rows if is_url(cells[0])]
    parts_of_urls = [cell for cell in seconds if not expects_columns or _PARAMETER.fullmatch(cell)]
    return 2 * len(parts_of_urls) >= len(rows)


def _split(
    lines: Iterable[ListLine], dialect: _Dialect, file: str = "", table: Table | None = None
) -> Iterator[_Record | BadLine | None]:
    separator, spaced = dialect
    lines = iter(lines)
    put_back: deque[ListLine] = deque()  # the lines after a stray quote
    taken: list[ListLine] = []  # the lines that the row in hand has after its first
    first, length = "", 0

    def unread() -> Iterator[ListLine]:
        while put_back:
            yield put_back.popleft()
        for line in lines:
            yield line
            while put_back:
                yield put_back.popleft()

    def feed() -> str:
        """The row's first line, and then one more each time that a quoted value goes on."""
        nonlocal length
        if not length:
            length = len(first) + 1
            if first[-1:] == " " and first.rstrip().endswith('"') and first.count('"') % 2 == 0:
                return first.rstrip()  # csv refuses blanks after a closing quote
            return first + "\n"
        line = next(filter(None, unread()), None)
        taken.append(line)
        if not isinstance(line, tuple) or _is_whole_row(line[1], first, dialect, table):
            raise csv.Error
        length += len(line[1])
        if length > MAX_LINE_LENGTH or len(taken) >= MAX_ROW_LINES:
            raise csv.Error
        return line[1] + "\n"

    reader = csv.reader(iter(feed, None), delimiter=separator, skipinitialspace=spaced, strict=True)
    for line in unread():
        if not isinstance(line, tuple):
            yield line
            continue
        number, first = line
        if number == 1 and _SEPARATOR_LINE.fullmatch(first):
            continue
        if '"' not in first and not spaced:
            yield number, first.split(separator)
            continue
        length = 0
        try:
            yield number, next(reader)
        except csv.Error:
            put_back.extendleft(reversed(taken))
            # Most programs write TSV with no quoting, so there a quote may be plain text.
            if separator == "\t" or first.startswith("# "):
                yield number, first.split(separator)
            else:
                why = "a quote in it is not closed, or has text right after it"
                yield bad_line(file, number, why, first)
        taken.clear()


def _is_whole_row(line: str, first: str, dialect: _Dialect, table: Table | None) -> bool:
    """Two stray quotes make valid CSV of the rows between them, which would then be lost."""
    cells = line.split(dialect.separator)
    if table is None:
        width = len(first.split(dialect.separator))
        at = next((index for index, cell in enumerate(cells) if is_url(cell)), width)
    else:
        width, at = table.width, table.url_column
    return (
        at < width <= len(cells)
        and is_url(cells[at])
        and not any('"' in cell for cell in cells[:at])
        # Prose that quotes a URL has a space after its comma.
        and (dialect.spaced or not any(cell.startswith(" ") for cell in cells[at : at + 2]))
    )
