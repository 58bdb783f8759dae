"""Times every command that reads a store, beside the last release: python -m benchmarks.reading

The last release's own benchmark makes the store, from made-up answers and with no network. A list of
500 hosts' URLs is fetched once, with bodies of 300 bytes; a tenth of it is checked four more times.
Today's code reads a migrated copy.
"""

import argparse
import shutil
from pathlib import Path

from benchmarks import SCRATCH, report, tools
from benchmarks.clients import CRAWLER
from benchmarks.measure import Usage, measure

FORMATS = ("files", "jsonl", "csv", "parquet", "webdataset", "warc")
COMMANDS = {
    "status": ["status"],
    "plan": ["plan"],
    **{name: [name, "--json"] for name in ("urls", "events", "changes")},
    "report": ["report", "out/report.html"],
    **{f"export {name}": ["export", name, f"out/{name}"] for name in FORMATS},
    "verify": ["verify"],
    "reindex": ["reindex"],
}
BUILD = "import pathlib, sys; from benchmarks import reading; reading.build(pathlib.Path.cwd(), {})"


def timed(program: Path, words: list[str], folder: Path) -> Usage:
    usage = measure(
        ["sh", "-c", 'exec "$@" > /dev/null', "sh", program, *words], folder, folder / "log"
    )
    shutil.rmtree(folder / "out", ignore_errors=True)
    return usage


def stores(size: int) -> tuple[Path, Path]:
    """The folders of the released store and of today's. They are kept for the next time."""
    old, new = SCRATCH / f"reading-{size}/released", SCRATCH / f"reading-{size}/today"
    if not new.exists():
        shutil.rmtree(old, ignore_errors=True)
        old.mkdir(parents=True)
        archive = 'git -C "$0" archive "$1" benchmarks | tar -x -C "$2"'
        tools.output_of("sh", "-c", archive, SCRATCH.parent, tools.FIRST_RELEASE, old)
        measure(
            [tools.released_bin(tools.FIRST_RELEASE) / "python", "-c", BUILD.format(size)],
            old,
            old / "log",
        )
        shutil.copytree(old / "crawl-store", new / "crawl-store")
        print(f"\nMigrating {size:,} URLs: {timed(CRAWLER, ['status'], new).wall:.1f} s")
    return old, new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS, metavar="COMMAND")
    parser.add_argument("--runs", type=int, default=1, help="the fastest counts")
    args = parser.parse_args()
    print(report.hardware())
    for size in args.sizes:
        sides = list(
            zip(
                (tools.released_bin(tools.FIRST_RELEASE) / "crawler", CRAWLER),
                stores(size),
                strict=True,
            )
        )
        print(f"\n| {size:,} URLs | 0.1.0 | Today | Ratio | Memory |\n|---|--:|--:|--:|--:|")
        for name in args.only:
            runs = [[timed(p, COMMANDS[name], at) for p, at in sides] for _ in range(args.runs)]
            old, new = (min(each, key=lambda usage: usage.wall) for each in zip(*runs, strict=True))
            cells = f"{old.wall:.2f} s | {new.wall:.2f} s | {old.wall / new.wall:.1f}"
            print(f"| `{name}` | {cells} | {new.peak_bytes / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
