"""`export csv`: RFC 4180 in UTF-8, with no cell that a spreadsheet would run."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO

from crawler.export.names import as_text
from crawler.export.output import Exported, Options, single_file
from crawler.export.tables import ColumnKind, ExportTable, TableRows, table_of, write_pages
from crawler.store.query.scan import Scan

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
# In a column of which each cell follows a line break: a cell that may be a formula.
_MAY_HOLD_FORMULA = re.compile(r"\n[^\S\n]*[\t\x00=+\-@＝＋－＠]")


def _cell(value: object) -> str:
    cell = as_text(value)
    if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        cell = f"'{cell}"
    return '"{}"'.format(cell.replace('"', '""')) if _NEEDS_QUOTES.search(cell) else cell


def _cells(kind: ColumnKind, values: Sequence[Any]) -> Sequence[str]:
    """Most columns need no escape at all, and looking at a whole one costs little."""
    if kind == "texts":  # URLs and directives, which hold no space
        values = list(map(" ".join, values))
    types = set(map(type, values)) - {NoneType}
    if not types <= {str}:
        if len(types) > 1 or not types <= {int, bool}:
            return list(map(_cell, values))
        return list(map({value: _cell(value) for value in set(values)}.__getitem__, values))
    cells = [value or "" for value in values]
    column = "\n" + "\n".join(cells)
    is_plain = column.count("\n") == len(cells) and not any(sign in column for sign in ',"\r')
    return cells if is_plain and not _MAY_HOLD_FORMULA.search(column) else list(map(_cell, cells))


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    result = Exported(last_seq=scan.last)
    with single_file(scan.db, dest) as file:
        result.written = write(file, table_of(scan, options, result))
    return result


def write(file: BinaryIO, table: ExportTable) -> int:
    def encode(page: TableRows) -> tuple[int, bytes]:
        columns = map(_cells, table.columns.values(), zip(*page, strict=True))
        return len(page), _lines(zip(*columns, strict=True))

    file.write(_lines([map(_cell, table.columns)]))
    return write_pages(file, table.converted(encode))


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    return "\r\n".join([*map(",".join, rows), ""]).encode()
