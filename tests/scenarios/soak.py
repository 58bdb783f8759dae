"""python -m tests.scenarios.soak [MINUTES]: `crawler run` on a changing, faulty site must not grow.

Linux only, because it reads /proc. Exits with 1 if a check fails.
"""

import json
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.conftest import Job
from tests.support.running import get, start_serving
from tests.support.site import Reply, Site, hang, redirect, reset, tagged

HOSTS, PAGES_EACH, REVISIT = 4, 80, "10s"
MIB = 1 << 20
# How much the last third may exceed the middle third. The first third is the warm-up.
ALLOWED_GROWTH = {"memory_mib": 3, "descriptors": 8, "wal_mib": 2, "packs_mib": 2, "pack_files": 10}
FAULTS = [
    500,
    503,
    404,
    reset,
    hang,
    redirect("/moved"),
    Reply(status=429, headers={"Retry-After": "1"}),
    Reply(b"x" * 5000, cut=100),
    Reply(b"not gzip", headers={"Content-Encoding": "gzip"}),
]


def changing_site(chance):
    def route(request):
        if request.target == "/moved":
            return b"moved"
        if request.target.startswith("/old/"):
            return Reply(headers={"X-Padding": "x" * 6000}, status=404)
        if chance.random() < 0.05:
            return chance.choice(FAULTS)
        page = request.target.removeprefix("/page/")
        if not page.isdecimal():
            return 404
        number = int(page)
        version = int(time.time() // (5, 30, 300, 1e9)[number % 4])
        body = random.Random(f"{request.headers['host']}{number}/{version}").randbytes(4000)
        return tagged(body, f'"{version}"') if number % 3 else body

    return Site(default=route)


def write_list(job, sites, turn):
    """Each turn delists two pages of each host, and adds two that are new or come back."""
    pages = [(2 * turn + n) % (PAGES_EACH + 20) for n in range(PAGES_EACH)]
    return job.list(site.url(f"/page/{page}") for page in pages for site in sites)


def family(pid):
    """The crawler with its fetchers and workers."""
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def measure(pid, store):
    packs, memory, descriptors = [], 0, 0
    for pack in (store / "packs").iterdir():
        with suppress(FileNotFoundError):
            packs.append(pack.stat().st_size)
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            memory += process.memory_full_info().pss  # which counts a shared page once
            descriptors += process.num_fds()
    return {
        "memory_mib": memory / MIB,
        "descriptors": descriptors,
        "wal_mib": (store / "store.sqlite-wal").stat().st_size / MIB,
        "packs_mib": sum(packs) / MIB,
        "pack_files": len(packs),
    }


def cpu_seconds(pid):
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def disturb(job, sites, port, second):
    for site in sites:
        site.log.clear()
    if second % 30 == 0:
        write_list(job, sites, second // 30)
    if second % 120 == 40:
        sites[0].down()
    if second % 120 == 60:
        sites[0].up()
    if second % 15 == 0:
        for path in ("/", "/metrics", "/healthz"):
            assert get(port, path).status == 200, path


def soak(job, sites, seconds):
    job.settings |= {
        "revisit.fetched": REVISIT,
        "revisit.unavailable": "10s",
        "retry.backoff": "200ms",
        "retry.cooldown": "10s",
        "fetch.timeout": "2s",
        "retention.versions": 2,
    }
    # A past longer than SQLite's page cache, whose filling would otherwise look like a leak.
    job.sync(sites[1].url(f"/old/{n}") for n in range(5000))
    process, port = start_serving(job, write_list(job, sites, 0))
    samples, began = [], time.monotonic()
    for second in range(1, seconds + 1):
        time.sleep(max(0, began + second - time.monotonic()))
        disturb(job, sites, port, second)
        samples.append(measure(process.pid, job.store))
        if second % 60 == 0:
            print(f"{second // 60:>3} min", {k: round(v, 1) for k, v in samples[-1].items()})
    print(f"CPU: {cpu_seconds(process.pid) / seconds:.1%} of a core")
    process.send_signal(signal.SIGTERM)
    return samples, process.wait(30)


def faults_in(job, samples, code):
    third = len(samples) // 3
    for name, allowed in ALLOWED_GROWTH.items():
        middle, last = (
            statistics.median(sample[name] for sample in part)
            for part in (samples[third:-third], samples[-third:])
        )
        print(f"{name:<12} median {middle:.1f} in the middle third, {last:.1f} in the last")
        if last > middle + allowed:
            yield f"{name} grew by more than {allowed}"
    kinds = Counter(row.event.kind for row in job.crawler.events(after=10_000))
    print("Events:", json.dumps(kinds))
    if code != 0:
        yield f"the exit code was {code}"
    if not (kinds["fetched"] and kinds["failed"] and job.logs("store.collected")):
        yield "the run did not fetch, fail and collect"
    if job.cli("verify").code != 0:
        yield "verify found damage"
    yield from (f"logged {line}" for line in job.logs() if line["level"] == "error")


def main(minutes="20"):
    sys.stdout.reconfigure(line_buffering=True)
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        job, sites = Job(Path(folder)), [changing_site(chance) for _ in range(HOSTS)]
        stack.callback(job.close)
        faults = list(faults_in(job, *soak(job, sites, round(float(minutes) * 60))))
    print(*(f"FAILED: {fault}" for fault in faults), "" if faults else "Flat.", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
