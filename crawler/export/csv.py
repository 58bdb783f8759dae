"""`export csv`: RFC 4180 in UTF-8, with no cell that a spreadsheet would run."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

from crawler.export.names import as_text
from crawler.export.output import Exported, Options
from crawler.export.tables import ExportTable, Kind, export_table
from crawler.store.query.scan import Scan

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


def _text(value: object) -> str:
    cell = as_text(value)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


# URLs and directives hold no space and start with a letter.
_CELLS: dict[Kind, Callable[[Any], str]] = {"texts": " ".join, "time": as_text, "strings": as_text}


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    return export_table(scan, dest, options, _write)


def _write(file: BinaryIO, table: ExportTable) -> int:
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
