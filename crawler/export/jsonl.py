"""`export jsonl`: the objects that `urls --json` or `events --json` print."""

import time
from pathlib import Path

import msgspec

from crawler.export.output import Exported, Options, single_file
from crawler.store.query.scan import Scan


def export(scan: Scan, dest: Path, options: Options) -> Exported:
    encode, result = msgspec.json.Encoder().encode_lines, Exported(last_seq=scan.last)
    events = ([row.as_dict() for row in page] for page in scan.events())
    with single_file(scan.db, dest) as file:
        for page in events if options.events else scan.rows(options.policy, time.time()):
            file.write(encode(page))
            result.written += len(page)
    return result
