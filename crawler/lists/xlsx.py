"""Excel workbooks: every visible sheet that has a column of URLs."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import count
from typing import IO, Any

from crawler.errors import SourceError
from crawler.extras import require
from crawler.lists.columns import SAMPLE_ROWS, Cells, NoUrlColumnError
from crawler.lists.items import Item, excerpt, peek
from crawler.lists.table import Table

MAX_HELD_BYTES = 256 << 20
MAX_SHEET_ROWS = 1 << 20  # Excel's own limit

# They are about styles and extensions, which a list doesn't need.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


def read_xlsx(source: IO[bytes], file: str, column: str | None) -> Iterator[Item]:
    _check_archive(source)
    openpyxl = require("openpyxl", "xlsx", "reading xlsx", SourceError)
    book = openpyxl.load_workbook(source, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tables, refusals = [], []
        for sheet in sheets:
            name = f"{file}[{excerpt(sheet.title)}]" if len(sheets) > 1 else file
            sample, rows = _sampled(sheet)
            if not sample:
                continue
            try:
                tables.append((Table.from_sample(name, sample, column, exact=False), rows))
            except NoUrlColumnError as refusal:
                refusals.append(refusal)
            except SourceError as error:
                raise SourceError(f'in sheet "{excerpt(sheet.title)}", {error}') from None
        if refusals and not tables:
            raise refusals[0]
        for table, rows in tables:
            for number, cells in rows:
                if item := table.item(number, [*cells, *[None] * (len(table.header) - len(cells))]):
                    yield item


def _check_archive(source: IO[bytes]) -> None:
    with zipfile.ZipFile(source) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if not any(name.startswith("xl/") and name.endswith("workbook.xml") for name in sizes):
        raise SourceError("it is a zip archive but no xlsx workbook. Unpack it, or save it as CSV.")
    # Sheets are streamed, but the strings and styles that they share are held in memory.
    held = (size for name, size in sizes.items() if name.endswith(".xml") and "sheets/" not in name)
    if sum(held) > MAX_HELD_BYTES:
        raise SourceError(f"it holds over {MAX_HELD_BYTES >> 20} MiB of text. Save it as CSV.")


def _sampled(sheet: Any) -> tuple[list[tuple[int, Cells]], Iterator[tuple[int, Cells]]]:
    taken = count(1)
    return peek(_rows(sheet), lambda _: next(taken) == SAMPLE_ROWS)


def _rows(sheet: Any) -> Iterator[tuple[int, Cells]]:
    sheet.reset_dimensions()  # some writers state too small a size, which would hide rows
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_SHEET_ROWS:
            raise SourceError(f"a sheet has over {MAX_SHEET_ROWS:,} rows. Save it as CSV.")
        cells = [_cell(value) for value in values]
        while cells and cells[-1] is None:
            cells.pop()
        if cells:
            yield number, cells


def _cell(value: object) -> object:
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")  # the format's escape, which openpyxl leaves in
    if isinstance(value, datetime) and value.time() == time():
        return value.date()  # a workbook has no type for a date alone
    return value
