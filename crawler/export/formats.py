"""From a format's name to the code that writes it."""

import time
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict

from crawler.errors import UsageError
from crawler.export.images import Images
from crawler.export.output import Exported, check_file, whole_file
from crawler.schedule.plan import Policy
from crawler.store.query.scan import Scan

Format = Literal["files", "jsonl", "csv", "parquet", "webdataset", "warc"]
FORMATS: tuple[Format, ...] = get_args(Format)

_APPLIES_TO = {
    "events": ("jsonl", "csv", "parquet"),
    "name": ("files",),
    "caption": ("webdataset",),
    "shard_size": ("webdataset",),
    "images": ("webdataset",),
}


class Options(Struct):
    events: bool
    name: str | None
    caption: str | None
    shard_size: int | None
    images: Images | None


def export(kind: Format, scan: Scan, dest: Path, options: Options, policy: Policy) -> Exported:
    """Each format is imported only when it is asked for, to keep start-up short."""
    if kind not in FORMATS:
        raise UsageError(f"{kind!r} is not one of {', '.join(FORMATS)}")
    for option, value in asdict(options).items():
        if value is not None and value is not False and kind not in _APPLIES_TO[option]:
            raise UsageError(f"the {option} option is for {', '.join(_APPLIES_TO[option])} only")
    if kind == "files":
        from crawler.export import files

        return files.export(scan, dest, options.name)
    if kind == "webdataset":
        from crawler.export import webdataset

        return webdataset.export(scan, dest, options.caption, options.shard_size, options.images)
    if kind == "warc":
        from crawler.export import warc

        return warc.export(scan, dest)
    return Exported(last_seq=scan.last, written=_table(kind, scan, dest, options.events, policy))


def _table(kind: Format, scan: Scan, dest: Path, events: bool, policy: Policy) -> int:
    from crawler.export import csv, jsonl, parquet, tables

    check_file(scan.db, dest)
    rows = scan.rows(policy, time.time())
    with whole_file(dest) as file:
        if kind == "jsonl" and events:
            return jsonl.write(file, ([row.as_dict() for row in page] for page in scan.events()))
        if kind == "jsonl":
            return jsonl.write(file, rows)
        table = tables.of_events(scan) if events else tables.of_urls(scan, rows)
        return csv.write(file, table) if kind == "csv" else parquet.write(file, table)
