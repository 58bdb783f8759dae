"""`export parquet`: typed columns, in row groups of a bounded size."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from crawler import extras
from crawler.export.names import as_text
from crawler.export.output import Exported, Options, single_file
from crawler.export.tables import ColumnKind, ExportTable, ListsChangedError, TableRows, table_of
from crawler.store.query.scan import Scan

_GROUP_BYTES = 32 << 20


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    extras.require("pyarrow.parquet", "parquet", "A Parquet export")
    result = Exported(last_seq=scan.last)
    with single_file(scan.db, dest) as file:
        table = table_of(scan, options, result)
        result.written, result.mixed_fields = _write(file, table), list(table.mixed)
    return result


def _fitted(kind: ColumnKind, value: Any) -> Any:
    """With JSON wherever the kind has text and the value has not."""
    if value is None:
        return None
    if isinstance(kind, dict):
        return {name: _fitted(kind[name], inner) for name, inner in value.items()}
    if isinstance(kind, list):
        return [_fitted(kind[0], inner) for inner in value]
    return as_text(value) if kind == "text" else value


def _write(file: BinaryIO, table: ExportTable) -> int:
    import pyarrow as arrow
    from pyarrow import parquet

    types = {
        "text": arrow.string(),
        "integer": arrow.int64(),
        "real": arrow.float64(),
        "boolean": arrow.bool_(),
        "time": arrow.timestamp("ms", "UTC"),
        "texts": arrow.list_(arrow.string()),
    }

    def type_of(kind: ColumnKind) -> Any:
        if isinstance(kind, dict):
            return arrow.struct([(name, type_of(inner)) for name, inner in kind.items()])
        return arrow.list_(type_of(kind[0])) if isinstance(kind, list) else types[kind]

    def column(kind: ColumnKind, values: Sequence[Any]) -> Any:
        if kind == "time":
            return arrow.array(values, arrow.string()).cast(type_of(kind))
        is_text = kind == "text" and not set(map(type, values)) <= {str, type(None)}
        if is_text or (table.mixed and not isinstance(kind, str)):
            values = [_fitted(kind, value) for value in values]
        try:
            return arrow.array(values, type_of(kind))
        except (arrow.ArrowInvalid, arrow.ArrowTypeError, OverflowError) as error:
            raise ListsChangedError from error

    schema = arrow.schema([(name, type_of(kind)) for name, kind in table.columns.items()])

    def batch(page: TableRows) -> Any:
        columns = list(map(column, table.columns.values(), zip(*page, strict=True)))
        return arrow.record_batch(columns, schema=schema) if page else None

    group, size, written = [], 0, 0
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for page in filter(None, table.converted(batch)):
            group.append(page)
            size, written = size + group[-1].nbytes, written + len(page)
            if size >= _GROUP_BYTES:
                writer.write_table(arrow.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(arrow.Table.from_batches(group))
    return written
