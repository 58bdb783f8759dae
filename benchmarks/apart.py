"""One half of the crawler without the other: `python -m benchmarks.apart PART LIST STORE SETTING...`.

Prints the URLs that it gets through in a second.
"""

import asyncio
import hashlib
import sys
import time
from collections import defaultdict
from pathlib import Path

import uvloop

from crawler import Crawler, config
from crawler.fetch import fetcher as fetcher_module
from crawler.fetch.config import FetcherConfig
from crawler.fetch.fetcher import Fetcher
from crawler.model import urls
from crawler.model.events import Fetched
from crawler.model.visit import Location, OutcomeBatch, Report, RobotsFile, Task, Visit
from crawler.schedule.pace import LONGEST_VISIT
from crawler.startup import tune_interpreter
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock

HEADERS = (
    "Server: nginx\r\nDate: Fri, 01 Jan 2027 10:00:00 GMT\r\nContent-Type: image/jpeg\r\n"
    "Content-Length: 16384\r\nLast-Modified: Fri, 01 Jan 2027 09:00:00 GMT\r\n"
    'Connection: keep-alive\r\nETag: "6b377b10-4000"\r\nAccept-Ranges: bytes\r\n'
)


class InstantFetcher:
    """Answers every visit at once, with events like those of real images."""

    node, silences = "local", 0

    def __init__(self, config: FetcherConfig) -> None:
        self._batch = OutcomeBatch()

    async def visit(self, visit: Visit) -> Report:
        await asyncio.sleep(0)
        now = time.time()
        if visit.purpose == "robots":
            return Report(answered=1, robots=RobotsFile(now, 404, ""))
        for task in visit.tasks:
            sha256 = hashlib.sha256(task.url.encode()).hexdigest()
            outcome = Fetched(
                at=now,
                status=200,
                elapsed_ms=100,
                sha256=sha256,
                size=16384,
                content_type="image/jpeg",
                headers=HEADERS,
                etag='"6b377b10-4000"',
                last_modified="Fri, 01 Jan 2027 09:00:00 GMT",
            )
            self._batch.outcomes.append((task.id, outcome))
            self._batch.bodies.append(Location(sha256, "unwritten.pack", task.id << 14, 16384))
        return Report(answered=len(visit.tasks), good_url=visit.tasks[0].url)

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        batch, self._batch = self._batch, OutcomeBatch()
        return batch

    def stop_asking(self, origin: str | None) -> None:
        pass

    async def close(self) -> None:
        pass


def engine_alone(crawler: Crawler, source: str) -> float:
    """Intake is part of it, as it is in a first pass."""
    fetcher_module.Fetcher = InstantFetcher
    summary = crawler.sync(source)
    return summary.fetched / summary.elapsed_s


async def fetcher_alone(crawler: Crawler, source: str) -> float:
    settings, by_origin = crawler.settings, defaultdict(list)
    listed = Path(source).read_text().split()
    for number, url in enumerate(listed, 1):
        by_origin[urls.origin_of(url)].append(Task(number, url, url))
    lanes = -(-settings.fetch.concurrency // len(by_origin))
    shares = [
        (origin, tasks[n::lanes]) for origin, tasks in by_origin.items() for n in range(lanes)
    ]

    async def work() -> None:
        while shares:
            origin, tasks = shares.pop()
            while tasks:
                report = await fetcher.visit(Visit(origin, "pages", tasks[:LONGEST_VISIT], 0))
                tasks = report.unreached + tasks[LONGEST_VISIT:]

    with StoreLock(Layout(Path(settings.store))) as lock, opening.writing(lock):
        fetcher = Fetcher(FetcherConfig(settings, frozenset(), 2 * settings.fetch.concurrency))
        began = time.perf_counter()
        workers = asyncio.gather(*(work() for _ in range(settings.fetch.concurrency)))
        while not workers.done():
            await asyncio.wait([workers], timeout=0.05)
            await fetcher.take_batch(False)
        await fetcher.take_batch(True)
        seconds = time.perf_counter() - began
        await workers
        await fetcher.close()
    return len(listed) / seconds


if __name__ == "__main__":
    part, source, store, *overrides = sys.argv[1:]
    pairs = map(config.parse_override, [*overrides, "fetch.processes=1"])
    crawler = Crawler.open(store, settings=pairs)
    tune_interpreter()
    print(
        engine_alone(crawler, source)
        if part == "engine"
        else uvloop.run(fetcher_alone(crawler, source))
    )
