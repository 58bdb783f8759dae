"""Times every command that reads a store: python -m benchmarks.reading [SIZE...]

The store is that of a list on 200 hosts, whose bodies are a few bytes long. Each URL has a folder of its own.
"""

import shutil
import sys

from benchmarks import clients, report
from benchmarks.measure import Usage
from benchmarks.scale import echoing, heading, require_fetched, row, timed

FORMATS = ("files", "jsonl", "csv", "parquet", "webdataset", "warc")
COMMANDS = {
    "status": ["status"],
    **{name: [name, "--json"] for name in ("urls", "events", "changes")},
    "report": ["report", "out/report.html"],
    **{f"export {name}": ["export", name, f"out/{name}"] for name in FORMATS},
    "verify": ["verify"],
    "reindex": ["reindex"],
}


def usages(size: int) -> list[Usage]:
    found = []
    with echoing(size, 200) as job:
        timed(job, clients.crawler(job))
        require_fetched(job, size)
        for words in COMMANDS.values():
            quietly = ["sh", "-c", 'exec "$@" > /dev/null', "sh"]
            found.append(timed(job, [*quietly, clients.CRAWLER, *words, "--store", "store"]))
            shutil.rmtree(job.home / "out", ignore_errors=True)
    return found


if __name__ == "__main__":
    sizes = list(map(int, sys.argv[1:])) or [10_000, 100_000]
    print(report.hardware().splitlines()[0])
    columns = list(map(usages, sizes))
    heading("Command", *(f"{size:,} URLs" for size in sizes), "Memory")
    for name, *found in zip(COMMANDS, *columns, strict=True):
        peak = max(usage.peak_bytes for usage in found)
        row(f"`{name}`", *(f"{usage.wall:.2f} s" for usage in found), f"{peak / 1e6:.0f} MB")
