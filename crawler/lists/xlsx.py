"""Excel workbooks: every visible sheet that has a column of URLs."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import IO, Any

from crawler.errors import SourceError
from crawler.extras import require
from crawler.lists.columns import Cells, NoUrlColumnError
from crawler.lists.entries import ListEntry, excerpt, peek
from crawler.lists.open_list import SAMPLE_ROWS, OpenList
from crawler.lists.table import Table

MAX_HELD_BYTES = 256 << 20
MAX_SHEET_ROWS = 1 << 20  # Excel's own limit

# They are about styles and extensions, which a list doesn't need.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


def is_zip(file: OpenList) -> bool:
    return file.head.startswith(b"PK\x03\x04")


def read(file: OpenList) -> Iterator[ListEntry]:
    with file.seekable() as source:
        _check_archive(source)
        openpyxl = require("openpyxl", "xlsx", "reading xlsx", SourceError)
        book = openpyxl.load_workbook(source, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            for table, rows in _tables(book, file):
                for number, cells in filter(None, rows):
                    padding = [None] * (len(table.header) - len(cells))
                    if item := table.item(number, [*cells, *padding]):
                        yield item


def _tables(book: Any, file: OpenList) -> list[tuple[Table, Iterator[tuple[int, Cells] | None]]]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables, refusals = [], []
    for sheet in sheets:
        name = f"{file.name}[{excerpt(sheet.title)}]" if len(sheets) > 1 else file.name
        sample, rows = peek(_rows(sheet), SAMPLE_ROWS)
        try:
            if sample:
                tables.append((Table.from_sample(name, sample, file.column, exact=False), rows))
        except NoUrlColumnError as refusal:
            refusals.append(refusal)
        except SourceError as error:
            raise SourceError(f'in sheet "{excerpt(sheet.title)}", {error}') from None
    if refusals and not tables:
        raise refusals[0]
    return tables


def _check_archive(source: IO[bytes]) -> None:
    import zipfile  # it would slow the start of every sync

    with zipfile.ZipFile(source) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if not any(name.startswith("xl/") and name.endswith("workbook.xml") for name in sizes):
        raise SourceError("it is a zip archive but no xlsx workbook. Unpack it, or save it as CSV.")
    # Sheets are streamed, but the strings and styles that they share are held in memory.
    held = (size for name, size in sizes.items() if name.endswith(".xml") and "sheets/" not in name)
    if sum(held) > MAX_HELD_BYTES:
        raise SourceError(f"it holds over {MAX_HELD_BYTES >> 20} MiB of text. Save it as CSV.")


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
