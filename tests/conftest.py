import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import apsw
import pytest
from hypothesis import settings

from crawler import Crawler
from tests.support.faulty import note_parses
from tests.support.processes import in_workers
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Short waits, no rate limit, and a resolver address on loopback that nothing listens on.
QUICK = {
    "network.allow_private": ["127.0.0.0/24", "::1/128"],
    "network.nameservers": ["127.0.0.1:9"],
    "politeness.rate": 0,
    "retry.backoff": "10ms",
    "retry.max_wait": "3s",
    "fetch.timeout": "5s",
}


def pytest_make_parametrize_id(val, argname):
    """Bytes make unreadable names, and gzip's differ from one worker to the next."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    sites = []

    def start(*args, **options):
        sites.append(Site(*args, **options))
        return sites[-1]

    yield start
    for site in sites:
        site.close()


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@dataclass
class Finished:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def logs(self):
        return [json.loads(line) for line in self.stderr.splitlines()]


class Job:
    """A store in a scratch folder, reached through the Python API or through real processes."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "store"
        self.settings = dict(QUICK)
        self._processes = []

    @property
    def crawler(self):
        return Crawler.open(self.store, settings=self.settings)

    def list(self, urls, name="urls.txt"):
        path = self.folder / name
        path.write_text("".join(f"{url}\n" for url in urls))
        return path

    def sync(self, urls=None, **options):
        """Write `urls` as the list, if given, and sync."""
        return self.crawler.sync(*([] if urls is None else [self.list(urls)]), **options)

    def tamper(self, sql, values=None):
        """Change the index behind the crawler's back."""
        with closing(apsw.Connection(str(self.store / "store.sqlite"))) as db:
            db.execute(sql, values).fetchall()

    def row(self, url):
        return self.crawler.explain(url).row

    def states(self):
        return {row.url: (row.state, row.reason) for row in self.crawler.urls()}

    def events(self, url):
        return [row.event for row in self.crawler.explain(url).events]

    def kinds(self, url):
        return [event.kind for event in self.events(url)]

    def command(self, *args):
        overrides = [f"--set={key}={json.dumps(value)}" for key, value in self.settings.items()]
        return [
            sys.executable,
            "-m",
            "crawler",
            f"--store={self.store}",
            *overrides,
            *map(str, args),
        ]

    def cli(self, *args, **options):
        done = subprocess.run(self.command(*args), capture_output=True, cwd=self.folder, **options)
        return Finished(done.returncode, done.stdout, done.stderr.decode())

    def start(self, *args, **options):
        """A process in the background. Its logs go to a file; see `logs`."""
        with (self.folder / "log").open("ab") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log, "cwd": self.folder} | options
            self._processes.append(subprocess.Popen(self.command(*args), **options))
        return self._processes[-1]

    def logs(self, event=None):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        return [line for line in map(json.loads, lines) if event in (None, line["event"])]

    def close(self):
        for process in self._processes:
            with process:
                process.kill()


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.close()


@pytest.fixture
def parses(tmp_path, monkeypatch):
    """Gives how often workers have parsed each title's page since it was last called."""
    in_workers(monkeypatch, note_parses, file := tmp_path / "parses")

    def since_last_time():
        titles = Counter(file.read_text().split())
        file.unlink()
        return titles

    return since_last_time
