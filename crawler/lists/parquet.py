"""Parquet files. A bad row is named by its number, counted from 1."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from crawler.errors import SourceError
from crawler.extras import require
from crawler.lists.columns import Cells
from crawler.lists.entries import ListEntry, bad_line
from crawler.lists.open_list import SAMPLE_ROWS, OpenList
from crawler.lists.table import Table

_STEP_ROWS = 1024
_STEP_BYTES = 4 << 20


def is_parquet(file: OpenList) -> bool:
    return file.head.startswith(b"PAR1")


def read(file: OpenList) -> Iterator[ListEntry]:
    parquet = require("pyarrow.parquet", "parquet", "reading Parquet", SourceError)
    with file.seekable() as source:
        # By default Arrow holds a whole row group's bytes in memory.
        reader = parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        yield from _items(reader, file.name, file.column)


def _items(reader: Any, file: str, column: str | None) -> Iterator[ListEntry]:
    steps = _steps(reader)
    first = next(steps, None)
    if first is None:
        return
    sample = [_bytes_as_text(cells) for cells in first[:SAMPLE_ROWS] if cells]
    table = Table(file, reader.schema_arrow.names, sample, column)
    at = table.url_column
    for number, cells in enumerate(chain(first, chain.from_iterable(steps)), 1):
        if cells is None:
            yield bad_line(file, number, "it holds text that is not UTF-8", "")
            continue
        if isinstance(cells[at], bytes):  # some writers don't mark their strings as such
            cells = [*cells[:at], *_bytes_as_text([cells[at]]), *cells[at + 1 :]]
        yield table.item(number, cells) or bad_line(file, number, "it has no URL", "")


def _bytes_as_text(cells: Cells) -> Cells:
    return [
        cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else cell for cell in cells
    ]


def _steps(reader: Any) -> Iterator[list[Cells | None]]:
    for index in range(reader.num_row_groups):
        group = reader.metadata.row_group(index)
        rows = _STEP_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = max(1, min(rows, _STEP_ROWS))
        for batch in reader.iter_batches(size, row_groups=[index], use_threads=False):
            yield _rows(batch)


def _rows(batch: Any) -> list[Cells | None]:
    try:
        columns = [_values(array) for array in batch.columns]
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [None]
        return [cells for index in range(len(batch)) for cells in _rows(batch.slice(index, 1))]
    return list(zip(*columns, strict=True))


def _values(array: Any) -> Any:
    plain = _without_times(array.type)
    return (array if plain == array.type else array.cast(plain)).to_pylist()


def _without_times(kind: Any) -> Any:
    """Python's types hold neither nanoseconds nor the year 10000, so Arrow writes times out."""
    import pyarrow as arrow

    types = arrow.types
    if types.is_temporal(kind):
        return arrow.string()
    if types.is_struct(kind):
        return arrow.struct([field.with_type(_without_times(field.type)) for field in kind])
    if types.is_map(kind):
        return arrow.map_(_without_times(kind.key_type), _without_times(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner = _without_times(kind.value_type)
        return kind if inner == kind.value_type else arrow.large_list(inner)
    return kind
