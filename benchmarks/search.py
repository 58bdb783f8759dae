"""How well `crawler search` answers questions on Python's manual, and how long it takes in a large store.

python -m benchmarks.search [--pages N]
"""

import argparse
import random
import resource
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.corpora import PYTHON_DOCS
from benchmarks.documents import OURS, Files, run_in, serving
from crawler import Crawler

QUESTIONS = Path(__file__).with_name("questions.tsv")
FIRST_SET = 30
RARE, RARE_EVERY = "quokka", 101
_WORDS = [f"w{number}" for number in range(30_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def places(crawler: Crawler, origin: str) -> dict[str, int | None]:
    """For each question, the place of the first passage from a right page, if it is among five."""
    result = {}
    for line in QUESTIONS.read_text().splitlines():
        if not line.startswith("#"):
            question, pages = line.split("\t")
            found = [
                each.url.removeprefix(f"{origin}/") for each in crawler.search(question, limit=5)
            ]
            right = (n for n, path in enumerate(found, 1) if path in pages.split())
            result[question] = next(right, None)
    return result


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """The seconds that a command took, and its CPU time."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    run_in(folder, *OURS, *arguments)
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def show(name: str, *runs: tuple[float, float]) -> None:
    seconds, cpu = map(median, zip(*runs, strict=True))
    print(f"{name:<32}{seconds:8.3f} s, CPU {cpu:.3f} s", flush=True)


def show_build(folder: Path) -> None:
    show("the first search", timed(folder, "search", RARE))
    size = sum(file.stat().st_size for file in folder.glob("crawl-store/search/*/*"))
    print(f"its index has {size / 2**20:.0f} MiB")


def quality() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=PYTHON_DOCS))
    with serving(server) as (origin, folder):
        run_in(folder, *OURS, "sync", f"{origin}/", "--follow", "--take", "text")
        show_build(folder)
        found = list(places(Crawler.open(folder / "crawl-store"), origin).items())
    for part in filter(None, (found[:FIRST_SET], found[FIRST_SET:])):
        missed = [question for question, place in part if place is None]
        first = sum(place == 1 for _, place in part)
        print(f"{len(part) - len(missed)} of {len(part)} in five, {first} first. Missed: {missed}")


class Pages(BaseHTTPRequestHandler):
    """Each has 200 words, whose frequencies follow Zipf's law."""

    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_GET(self) -> None:
        body, status = b"", 304 if self.headers["If-None-Match"] else 200
        if not self.path[1:].isdecimal():
            status = 404
        elif status == 200:
            words = random.Random(self.path).choices(_WORDS, cum_weights=_ZIPF, k=200)
            words += [RARE] * (int(self.path[1:]) % RARE_EVERY == 0)
            body = f"<title>Page {self.path[1:]}</title><main><p>{' '.join(words)}.</main>".encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)


def speed(pages: int) -> None:
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Pages)) as (origin, folder):
        (folder / "urls.txt").write_text("".join(f"{origin}/{n}\n" for n in range(pages)))
        local = ["--set=network.allow_private=127.0.0.1/32", "--set=politeness.rate=0"]
        run_in(folder, *OURS, "sync", "urls.txt", *local)
        show_build(folder)
        commands = ["status"], ["search", RARE], ["search", "w0"]
        rounds = [[timed(folder, *command) for command in commands] for _ in range(9)]
        for command, runs in zip(commands, zip(*rounds, strict=True), strict=True):
            show(" ".join(command), *runs)
        run_in(folder, *OURS, "sync", "--refresh", *local)
        show("search after a 304 for each", timed(folder, "search", RARE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=100_000, help="in the large store")
    count = parser.parse_args().pages
    quality()
    speed(count)
