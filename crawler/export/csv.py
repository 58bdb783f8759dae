"""`export csv`: RFC 4180 in UTF-8, with no cell that a spreadsheet would run."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from crawler.export.names import as_text
from crawler.export.tables import ExportTable, Kind

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


def _text(value: object) -> str:
    cell = as_text(value)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _words(values: list[str]) -> str:
    return " ".join(values)  # URLs and directives, which hold no space and start with a letter


_CELLS: dict[Kind, Callable[[Any], str]] = {"texts": _words, "time": as_text}


def write(file: BinaryIO, table: ExportTable) -> int:
    cells, written = [_CELLS.get(kind, _text) for kind in table.columns.values()], 0
    file.write(_encode([map(_text, table.columns)]))
    for page in filter(None, table.pages):
        columns = map(map, cells, zip(*page, strict=True))
        file.write(_encode(zip(*columns, strict=True)))
        written += len(page)
    return written


def _encode(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
