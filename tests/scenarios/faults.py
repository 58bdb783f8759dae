"""A job under every fault at once: `python -m tests.scenarios.faults [--rounds N] [--seed N]`.

Each round adds URLs and starts a sync, which ends in a kill, a disk error or a power cut. All the
while the servers reset, stall, cut bodies short and go away. Half of them speak TLS, and end some
bodies by closing, with close_notify or without. The store is checked after each round.
"""

import argparse
import asyncio
import hashlib
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from itertools import cycle, product
from pathlib import Path

from tests.conftest import Job, wait_for
from tests.support import faulty_disk, tls
from tests.support.paths import ROOT
from tests.support.site import Reply, Site, raw, reset, without_close_notify

HOSTS, URLS_A_ROUND, FAULT_RATE = 4, 150, 0.06
# What ends a round. SQLite writes its main file only at a checkpoint, at the latest on closing.
ENDINGS = [*product(faulty_disk.STEPS, ("error", "cut")), ("kill", 1), ("kill", 2), ("outage", 1)]
_LATEST = {"pack-write": 3, "pack-sync": 3, "log-write": 150, "log-sync": 6, "db-write": 10}
_ROOT = str(ROOT)


def truth(target):
    """What a healthy server answers: a status or a body."""
    number = int(target[1:])
    if number % 20 == 7:
        return 404 if number % 40 == 7 else 403
    size = 5 << 20 if number % 600 == 31 else 200_000 if number % 25 == 3 else number % 3000
    return target.encode() + random.Random(number).randbytes(size)


def _is_secure(number):
    return number % HOSTS >= HOSTS // 2


def _ending(number):
    """How a healthy server ends this URL's body, if by closing. Without TLS a cut would not show."""
    if _is_secure(number):
        return {1: raw, 2: raw, 3: without_close_notify}.get(number % 7)
    return None


async def _stall(request, writer):
    await asyncio.sleep(3)


class Trial:
    def __init__(self, folder, seed):
        self.chance = random.Random(seed)
        self.injected = Counter()
        self.fault_rate = FAULT_RATE
        self.urls = []
        self.job = Job(folder)
        context = tls.trusted_by(self.job)
        self.sites = [
            Site(default=self._answer, tls=context if _is_secure(n) else None) for n in range(HOSTS)
        ]
        self.job.settings |= {"fetch.timeout": "400ms", "log.level": "debug"}
        self._seed, self._asked, self._events = seed, Counter(), []
        self._cuts = set()

    def _answer(self, request):
        self._asked[request.target] += 1
        chance = random.Random(f"{self._seed} {request.target} {self._asked[request.target]}")
        body = truth(request.target)
        reply = Reply(status=body) if isinstance(body, int) else self._part(request, body)
        ending = reply.body and _ending(int(request.target[1:]))
        if ending:
            reply.headers["Content-Length"] = None
        fault = None
        if chance.random() < self.fault_rate:
            fault = chance.choices(["reset", "stall", "truncation", "503"], [4, 1, 4, 2])[0]
        if fault is None or (fault == "truncation" and not reply.body):
            return ending(reply.encode()) if ending else reply
        if fault == "truncation":
            # Two cuts at one place would pass for the whole body, so no place is used twice.
            reply.cut = chance.randrange(len(reply.body))
            if (request.target, reply.cut) in self._cuts:
                return reset
            self._cuts.add((request.target, reply.cut))
            if ending:
                self.injected["TLS cut"] += 1
                return without_close_notify(reply.encode())
        self.injected[fault] += 1
        return {"reset": reset, "stall": _stall, "503": 503}.get(fault, reply)

    @staticmethod
    def _part(request, body):
        headers = {"ETag": '"1"'}
        if "range" not in request.headers:
            return Reply(body, headers=headers, delay=0.01)
        start = int(request.headers["range"].removeprefix("bytes=").rstrip("-"))
        headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return Reply(body[start:], 206, headers) if start < len(body) else Reply(status=416)

    def play(self, step, how):
        first = len(self.urls)
        self.urls += [
            self.sites[n % HOSTS].url(f"/{n}") for n in range(first, first + URLS_A_ROUND)
        ]
        source = self.job.list(self.urls[first:], f"{first}.txt")
        if step in faulty_disk.STEPS:
            self._on_a_faulty_disk(source, step, how)
        else:
            moment = self._asked.total() + self.chance.randrange(1, URLS_A_ROUND - 20)
            process = self.job.start("sync", source, f"--set=fetch.processes={how}")
            wait_for(lambda: self._asked.total() >= moment)
            self._outage() if step == "outage" else process.kill()
            assert process.wait(60) in (0, -9)
            self.injected[step] += 1
        self.check()

    def _on_a_faulty_disk(self, source, step, how):
        count = self.chance.randint(1, _LATEST.get(step, 1))
        command = self.job.command("sync", source, "--set=fetch.processes=1")
        command[2:3] = ["tests.support.faulty_disk", step, str(count), how]
        with (self.job.folder / "log").open("ab") as log:
            done = subprocess.run(
                command,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=self.job.folder,
                env=os.environ | {"PYTHONPATH": _ROOT},
                timeout=60,
            )
        mark = self.job.folder / faulty_disk.MARK
        if mark.exists():
            mark.unlink()
            self.injected[f"{step} {how}"] += 1
            # A checkpoint that fails loses nothing: the log still holds it all.
            allowed = [-9] if how == "cut" else [0, 1] if step.startswith("db") else [1]
            assert done.returncode in allowed, (step, how, done.returncode)

    def _outage(self):
        for site in self.sites:
            site.down()
        time.sleep(self.chance.uniform(0.2, 0.6))
        for site in self.sites:
            site.up()

    def check(self):
        crawler = self.job.crawler
        assert crawler.verify().problems == []
        events = list(crawler.events())
        assert events[: len(self._events)] == self._events, "a committed event was lost"
        for row in events[len(self._events) :]:
            expected, event = truth(row.url[row.url.rindex("/") :]), row.event
            if event.kind == "unavailable":
                assert event.status == expected, f"{row.url} is falsely unavailable"
            elif event.kind in ("fetched", "unchanged"):
                assert event.sha256 == hashlib.sha256(expected).hexdigest(), f"{row.url} is wrong"
        self._events = events
        log = (self.job.folder / "log").read_text()
        assert "Traceback" not in log
        saved = {row.url for row in events if row.event.kind == "fetched"}
        lines = (line for line in log.splitlines() if '"url.fetched"' in line)
        assert {line.split('"url":"')[1].split('"')[0] for line in lines} <= saved

    def finish(self):
        """One sync with the servers still faulty, and a retry once they are mended."""
        self.job.crawler.sync(*sorted(self.job.folder.glob("*.txt")))
        left = sum(state in ("failed", "deferred") for state, _ in self.job.states().values())
        self.fault_rate = 0
        self.job.crawler.retry()
        self.check()
        states = {url: state for url, (state, _) in self.job.states().items()}
        assert states == {
            url: "unavailable" if isinstance(truth(url[url.rindex("/") :]), int) else "fetched"
            for url in self.urls
        }
        return left

    def close(self):
        self.job.close()
        for site in self.sites:
            site.close()


def run(folder, seed, endings):
    """Returns the faults that were injected, and how many URLs needed the last retry."""
    trial = Trial(folder, seed)
    try:
        trial.job.sync([trial.sites[0].url("/0")])
        for step, how in endings:
            trial.play(step, how)
        return trial.injected, trial.finish()
    finally:
        trial.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10 * len(ENDINGS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [ending for ending, _ in zip(cycle(ENDINGS), range(options.rounds), strict=False)]
        injected, retried = run(Path(scratch), options.seed, rounds)
    for fault, times in sorted(injected.items()):
        print(f"{times:>7,}  {fault}")
    print(
        f"{options.rounds * URLS_A_ROUND:,} URLs: none lost, no wrong body, no false `unavailable`. "
        f"{retried:,} were left for the retry."
    )
