"""`export jsonl`: the objects that `urls --json` or `events --json` print, documents or items."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from crawler.export.output import Exported, Options, single_file
from crawler.export.tables import table_of
from crawler.store.query.scan import Scan


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    encode, result = msgspec.json.Encoder().encode_lines, Exported(last_seq=scan.last)
    pages: Iterator[Sequence[object]]
    if options.items is not None:
        from crawler.export.items import ItemRows

        pages = ItemRows(scan, options.settings, options.items, result).pages()
    elif options.is_text:
        table = table_of(scan, options, result)
        pages = ([dict(zip(table.columns, row, strict=True)) for row in p] for p in table.pages)
    elif options.events:
        pages = ([row.as_dict() for row in page] for page in scan.events())
    else:
        pages = scan.rows(options.policy, time.time())
    with single_file(scan.db, dest) as file:
        for page in pages:
            file.write(encode(page))
            result.written += len(page)
    return result
