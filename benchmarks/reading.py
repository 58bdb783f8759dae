"""Times every command that reads a store, at two sizes: python -m benchmarks.reading

The stores are made by the crawler's own writer from made-up answers, with no network. A list of
500 hosts' URLs is fetched once, with bodies of 300 bytes; a tenth of it is checked four more times.
"""

import argparse
import hashlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import Usage, measure
from crawler.lists.rows import Row
from crawler.lists.stamps import stamp
from crawler.model import urls
from crawler.model.events import Failed, Fetched, Outcome, Unavailable, Unchanged
from crawler.model.settings import DAY, Settings, Source
from crawler.model.visit import OutcomeBatch
from crawler.schedule.decisions import Decisions
from crawler.store.bodies.packs import NewBody, PackWriter
from crawler.store.db.layout import Layout
from crawler.store.links.discovery import Discovery
from crawler.store.write import recording, session, sources
from crawler.store.write.recorder import Recorder
from crawler.store.write.screening import Watch

HOSTS, BATCH, PASSES = 500, 5000, 5
HEADERS = "Server: nginx\r\nContent-Type: text/html\r\nContent-Length: 300\r\n"


def url_of(number: int) -> str:
    return f"https://host{number % HOSTS}.example/pages/{number}.html"


def commands(size: int) -> dict[str, list[str]]:
    formats = ("files", "jsonl", "csv", "parquet", "webdataset", "warc")
    return {
        "status": ["status"],
        "explain": ["explain", url_of(size // 2)],
        "plan": ["plan"],
        **{name: [name, "--json"] for name in ("urls", "events", "changes")},
        "report": ["report", "out/report.html"],
        **{f"export {name}": ["export", name, f"out/{name}"] for name in formats},
        "export files, again": ["export", "files", "out/files"],
        "verify": ["verify"],
        "reindex": ["reindex"],
    }


def answer(number: int, turn: int, at: float) -> tuple[Outcome, NewBody | None]:
    luck = number * 7919 % 97
    if luck < 6 + 2 * turn:
        return Unavailable(at=at, reason="not_found", status=404), None
    if luck == 95:
        return Unavailable(at=at, reason="forbidden", status=403), None
    if luck == 96:
        return Failed(at=at, reason="server_error", status=500), None
    changes = luck % 5 == 0
    content = f"<p>Page {number}, version {turn * changes}</p>".encode().ljust(300)
    sha256 = hashlib.sha256(content).hexdigest()
    if turn and not changes:
        return Unchanged(at=at, status=304, sha256=sha256), None
    fetched = Fetched(
        at=at, status=200, sha256=sha256, size=300, content_type="text/html", headers=HEADERS
    )
    return fetched, NewBody(sha256, content, is_text=True)


def batches(numbers: range) -> Iterator[range]:
    return (numbers[start : start + BATCH] for start in range(0, len(numbers), BATCH))


def take_in(recorder: Recorder, path: Path, size: int, now: float) -> None:
    with path.open("w") as file:
        file.write("url,caption\n")
        file.writelines(f"{url_of(number)},Page {number}\n" for number in range(size))
    db = recorder.db
    with db.transaction():
        source = sources.remember(recorder, Source(list=str(path)))
        generation = sources.begin_read(db, source, stamp(str(path), None).signature)
    for numbers in batches(range(size)):
        rows = [Row(*urls.parse(url_of(n)), f'{{"caption":"Page {n}"}}') for n in numbers]
        with db.transaction():
            sources.add_rows(recorder, source, generation, numbers[0], rows, now)
    with db.transaction():
        sources.note_success(db, source, complete=True)


def build(folder: Path, size: int) -> None:
    layout, start = Layout(folder / "crawl-store"), time.time() - 7 * PASSES * DAY
    with session.writing(layout) as db, closing(PackWriter(layout.packs)) as packs:
        with db.transaction():
            run = session.begin_run(db, "sync", start)
            recorder = Recorder(db, run, session.current_policy(db, Settings()))
            session.adopt_policy(recorder, start)
        take_in(recorder, folder / "urls.csv", size, start)
        discovery = Discovery(recorder)
        for turn in range(PASSES):
            for numbers in batches(range(0, size, 10 if turn else 1)):
                at = start + 7 * turn * DAY + numbers[0] / size * DAY
                answers = {number + 1: answer(number, turn, at) for number in numbers}
                batch = OutcomeBatch(
                    outcomes=[(url_id, outcome) for url_id, (outcome, _) in answers.items()],
                    bodies=packs.write([body for _, body in answers.values() if body]),
                )
                with db.transaction():
                    recording.record(recorder, discovery, batch, Decisions(), Watch(), at)
        session.end_run(db, run, "finished", {})


def time_commands(folder: Path, size: int, only: list[str] | None) -> Iterator[tuple[str, Usage]]:
    quietly = ["sh", "-c", 'exec "$@" > /dev/null', "sh", sys.executable, "-m", "crawler"]
    for name, words in commands(size).items():
        if not only or name in only:
            usage = measure([*quietly, *words], folder, folder / "log")
            print(f"{size:,} URLs, {name}: {cell(usage)}", file=sys.stderr, flush=True)
            yield name, usage
    shutil.rmtree(folder / "out", ignore_errors=True)


def cell(usage: Usage) -> str:
    return f"{usage.wall:.2f} s, {usage.cpu:.2f} s CPU, {usage.peak_bytes >> 20} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--only", nargs="+", choices=commands(0), metavar="COMMAND")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the stores here, for reuse")
    args = parser.parse_args()
    results: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size in args.sizes:
            folder = (args.keep or Path(scratch)).absolute() / str(size)
            if not folder.exists():
                folder.mkdir(parents=True)
                build(folder, size)
            for name, usage in time_commands(folder, size, args.only):
                results.setdefault(name, []).append(cell(usage))
    print("| Command | " + " | ".join(f"{size:,} URLs" for size in args.sizes) + " |")
    print("|---" * (len(args.sizes) + 1) + "|")
    for name, cells in results.items():
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
