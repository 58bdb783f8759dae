"""How the crawler's costs grow with a job: `python -m benchmarks.scale [PART...]`."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import apsw

from benchmarks import BenchmarkError, clients, corpora, report, tools
from benchmarks.measure import Command, Usage, measure
from benchmarks.workloads import WORKLOADS, Job, Workload, staged
from crawler import Crawler
from crawler.model import urls
from crawler.model.settings import USUAL_RATE


@contextmanager
def echoing(count: int, hosts: int, *overrides: str) -> Iterator[Job]:
    workload = Workload(
        "", lambda www, _: corpora.echoes(www, count, hosts), (), concurrency=128, per_host=128
    )
    with staged(workload, 1, list(overrides)) as job:
        yield job


def timed(job: Job, command: Command) -> Usage:
    log = job.home / "log"
    try:
        return measure(command, job.home, log)
    except BenchmarkError as error:
        raise BenchmarkError(f"{error}:\n{log.read_text()[-3000:]}") from None


def require_fetched(job: Job, count: int) -> Crawler:
    crawler = Crawler.open(job.home / "store")
    if (fetched := crawler.status().states["fetched"]) != count:
        raise BenchmarkError(f"{fetched:,} of {count:,} URLs were fetched")
    return crawler


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def growth(largest: int) -> None:
    idle_columns = "Idle `sync`", "With `--out`"
    heading("URLs", "Hosts", "Wall", "CPU", "Memory", "First answer", *idle_columns)
    sizes = [(count, hosts) for count in (largest // 10, largest) for hosts in (1, count // 20)]
    for count, hosts in [(100, 1), *sorted(sizes, key=lambda size: size[1] > 1)]:
        with echoing(count, hosts) as job:
            command = clients.crawler(job)
            usage = timed(job, command)
            crawler = require_fetched(job, count)
            first = next(iter(crawler.events())).event.at - usage.started
            idle = min(timed(job, command).wall for _ in range(3))
            with_out = [*command, "--out", "files"]
            idle_out = min(timed(job, with_out).wall for _ in range(3)) if hosts == 1 else None
            row(
                *(f"{count:,}", f"{hosts:,}", f"{usage.wall:.1f} s", f"{usage.cpu:.1f} s"),
                *(f"{usage.peak_bytes / 1e6:.0f} MB", f"{first:.2f} s", f"{idle:.2f} s"),
                f"{idle_out:.2f} s" if idle_out else "",
            )


def plain_loop(source: Path, database: Path) -> float:
    """The seconds that it takes just to normalise URLs and insert them under a unique index."""
    began = time.perf_counter()
    db = apsw.Connection(str(database))
    db.execute(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -24000;
        CREATE TABLE urls(id INTEGER PRIMARY KEY, url TEXT UNIQUE, origin TEXT)"""
    ).fetchall()
    with source.open() as file:
        while lines := file.readlines(1 << 20):
            with db:
                rows = (urls.parse(line.strip())[:2] for line in lines)
                db.executemany("INSERT OR IGNORE INTO urls(url, origin) VALUES (?, ?)", rows)
    db.close()
    return time.perf_counter() - began


def until_read(job: Job, command: Command) -> tuple[float, int]:
    """The seconds from `sync.started` to `source.read`, and the peak memory by then."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=job.home, **pipes) as process:
        seen = {}
        for line in process.stderr:
            seen[json.loads(line)["event"]] = time.perf_counter()
            if "source.read" in seen:
                break
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.terminate()
        process.communicate()
    return seen["source.read"] - seen["sync.started"], int(
        status.split("VmHWM:")[1].split()[0]
    ) << 10


def intake(largest: int) -> None:
    heading("URLs", "Plain loop", "Intake", "Ratio", "Memory", "`plan`, new list", "`plan`, stored")
    for count in (largest // 10, largest):
        # At this rate, next to nothing is fetched meanwhile.
        with echoing(200, 200, "politeness.rate=0.001") as job:
            command, origins = clients.crawler(job), list(map(urls.origin_of, job.urls()))
            scatter, source = random.Random(0).getrandbits, job.write_list()
            with source.open("w") as file:
                lines = (f"{origins[n % 200]}/echo/{scatter(48):012x}/{n}\n" for n in range(count))
                file.writelines(lines)
            plain = plain_loop(source, job.home / "plain.db")
            planning = [command[0], "plan", *command[2:]]
            unread = timed(job, planning)
            ours, peak = until_read(job, command)
            stored = timed(job, planning)
            row(
                *(f"{count:,}", f"{plain:.1f} s", f"{ours:.1f} s", f"{plain / ours:.2f}"),
                f"{max(peak, unread.peak_bytes, stored.peak_bytes) / 1e6:.0f} MB",
                *(f"{unread.wall:.1f} s", f"{stored.wall:.2f} s"),
            )


def ceiling(largest: int) -> None:
    heading("Part", "URLs a second", "Ratio")
    count = largest // 5
    rates = {}
    for title in ("list", "web"):
        with staged(WORKLOADS[title], 1, []) as job:
            rates[f"one fetcher alone, on `{title}`"] = apart(job, "fetcher")
    with echoing(count, 200) as job:
        most = rates["producer and writer alone"] = apart(job, "engine")
        require_fetched(job, count)
    for part, rate in rates.items():
        row(part, f"{rate:,.0f}", f"{most / rate:.1f}")


def apart(job: Job, part: str) -> float:
    _, _, source, *options = clients.crawler(job)
    settings = [str(word) for word in options if "=" in str(word)]
    program: Command = [sys.executable, "-m", "benchmarks.apart"]
    return float(tools.output_of(*program, part, source, job.home / "store", *settings))


def index(largest: int) -> None:
    """Files with URLs of 60 characters and nginx's default headers, fetched and then refreshed."""
    heading("Bytes for a fetched URL", "For a 304")
    count = largest // 50

    def files(www: Path, _scale: float) -> corpora.Corpus:
        www.mkdir()
        corpus, chance = corpora.Corpus(), random.Random(0)
        for host in islice(cycle(corpora.ADDRESSES), count):
            name = chance.randbytes(20).hex()[: 60 - len(f"http://{host}:12345/.jpg")]
            corpus.add_file(www, host, f"{name}.jpg", 300)
        return corpus

    with staged(Workload("", files, (), concurrency=128), 1, []) as job:
        sizes = []
        for flags in ((), ("--refresh",)):
            timed(job, clients.crawler(job, *flags))
            sizes.append((job.home / "store/store.sqlite").stat().st_size / count)
        row(f"{sizes[0]:,.0f}", f"{sizes[1] - sizes[0]:.0f}")


def politeness(largest: int) -> None:
    heading("Hosts", "URLs each", "Least that the rate allows", "Wall", "Ratio")
    rate = USUAL_RATE
    for hosts, each in ((50, 400), (200, 400)):
        with echoing(hosts * each, hosts, f"politeness.rate={rate}") as job:
            job = replace(job, workload=replace(job.workload, concurrency=256, per_host=4))
            wall = timed(job, clients.crawler(job)).wall
            require_fetched(job, hosts * each)
            least = each / rate  # robots.txt takes the first turn
            row(hosts, each, f"{least:.1f} s", f"{wall:.1f} s", f"{wall / least:.2f}")


def interfaces(largest: int) -> None:
    heading("URLs of `list`", "Command line", "`Crawler.sync`", "`sync_async` on asyncio's loop")
    opening = (
        "import asyncio, json, sys; from crawler import Crawler; "
        "pairs = (word.split('=', 1) for word in sys.argv[2:] if '=' in word); "
        "crawler = Crawler.open('store', settings={k: json.loads(v) for k, v in pairs}); "
    )
    for scale in (0.005, 1):
        with staged(WORKLOADS["list"], scale, []) as job:
            command, walls = clients.crawler(job), []
            calls = ("crawler.sync(sys.argv[1])", "asyncio.run(crawler.sync_async(sys.argv[1]))")
            programs = [[sys.executable, "-c", opening + call, *command[2:]] for call in calls]
            for program in (command, *programs):
                runs = []
                for _ in range(3):
                    runs.append(timed(job, program).wall)
                    require_fetched(job, len(job.corpus.digests))
                    shutil.rmtree(job.home / "store")
                walls.append(f"{sorted(runs)[1]:.2f} s")
            row(f"{len(job.corpus.targets):,}", *walls)


def ray(largest: int) -> None:
    if not os.environ.get("CRAWLER_SANDBOX"):
        raise SystemExit("Ray probes outside addresses, so run this with `make bench-cluster`")
    heading("Fetchers", "Start and stop", "URLs a second", "CPU for each URL")
    ways = {
        "in the crawler's process": ["fetch.processes=1"],
        "two child processes": ["fetch.processes=2"],
        "four child processes": ["fetch.processes=4"],
        "one Ray actor": ["cluster.address=local", "cluster.fetchers=1"],
        "four Ray actors": ["cluster.address=local", "cluster.fetchers=4"],
    }
    count = largest // 10
    for way, overrides in ways.items():
        walls, cpus = [], []
        for size in (200, count + 200):
            with echoing(size, 200, *overrides) as job:
                command, before = clients.crawler(job), machine_cpu()
                walls.append(timed(job, command).wall)
                cpus.append(machine_cpu() - before)
                require_fetched(job, size)
        rate, cpu = count / (walls[1] - walls[0]), (cpus[1] - cpus[0]) / count
        row(way, f"{walls[0]:.1f} s", f"{rate:,.0f}", f"{cpu * 1e6:.0f} µs")


def machine_cpu() -> float:
    """Seconds that all cores have worked. Nobody waits for Ray's processes, so none counts theirs."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


PARTS = {part.__name__: part for part in (growth, intake, index, ceiling, politeness, interfaces)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--urls", type=int, default=1_000_000, help="the size of the largest job")
    arguments = parser.parse_args()
    known = PARTS | {"ray": ray}
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part is called {unknown.pop()!r}")
    print(report.hardware().splitlines()[0])
    for name in arguments.parts or PARTS:
        known[name](arguments.urls)
