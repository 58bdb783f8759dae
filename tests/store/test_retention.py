"""Retention, `gc` and backups."""

import asyncio
import itertools
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

from crawler import Crawler
from crawler.engine.inbox import RetryUrls
from crawler.errors import NotFoundError, StoreError, UsageError
from crawler.model.settings import DAY
from crawler.schedule.plan import RefetchKind
from crawler.store import opening
from crawler.store.admin import backup as backups
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from crawler.store.query.selector import Selector
from crawler.store.write.queue import RefetchRequest
from tests.conftest import wait_for
from tests.support.running import start_running, stop
from tests.support.site import Reply

# Runs the crawler, and kills it just before its Nth commit or removal of a file.
KILLED_AT = """
import os, pathlib, runpy, sys
from crawler.store.db.database import Database
left = int(sys.argv.pop(1))
def fatal(function, counts):
    def call(self, *args, **options):
        global left
        left -= counts(*args)
        if not left:
            os.kill(os.getpid(), 9)
        return function(self, *args, **options)
    return call
Database.execute = fatal(Database.execute, lambda sql, *_: sql.endswith("COMMIT"))
pathlib.Path.unlink = fatal(pathlib.Path.unlink, lambda *_: 1)
runpy.run_module("crawler", run_name="__main__")
"""


def version(number):
    return random.Random(number).randbytes(2000)


def ever_changing():
    numbers = itertools.count(1000)
    return lambda request: version(next(numbers))


def held(job, url):
    """The bodies of the URL's events that can still be read."""
    bodies = []
    for row in job.crawler.explain(url).events:
        try:
            bodies.append(job.crawler.body(url, row.seq))
        except NotFoundError:
            continue
    return bodies


def packs(job):
    return list((job.store / "packs").iterdir())


def sync_times(job, urls, times):
    for _ in range(times):
        job.sync(urls, refresh=True)


def back_up(job, name="copy"):
    with job.crawler.reading() as db:
        return backups.backup(db, job.folder / name), Crawler.open(job.folder / name)


def test_gc_keeps_everything_by_default_and_the_newest_versions_when_told(job, serve):
    site = serve({"/a": [version(n) for n in (1, 2, 3, 4)]})
    (url,) = site.urls()
    sync_times(job, [url], 4)
    assert job.crawler.gc().bodies == 0
    job.settings["retention.versions"] = 2
    before = sum(pack.stat().st_size for pack in packs(job))
    freed = job.cli("gc", "--json").json
    assert freed == {"bodies": 2, "bytes": before - sum(p.stat().st_size for p in packs(job))}
    assert held(job, url) == [version(3), version(4)]
    assert job.kinds(url) == ["fetched"] * 4
    assert job.crawler.verify().problems == []


def test_gc_never_drops_a_last_good_body(job, serve):
    site = serve(
        {
            "/gone": [version(1), 410],
            "/delisted": version(2),
            "/returns": [version(3), version(4), version(3)],
            "/stand-in": [version(5), version(6)],
            "/moves-on": [version(1), version(7)],
        }
    )
    sync_times(job, site.urls(), 3)
    job.sync([url for url in site.urls() if "delisted" not in url])
    job.crawler.mark(Selector(url=("*/stand-in",)), "placeholder")
    job.settings["retention.versions"] = 1
    assert job.crawler.gc().bodies == 1
    assert [job.crawler.body(url) for url in site.urls()] == [version(n) for n in (1, 2, 3, 5, 7)]
    assert job.crawler.verify().problems == []


def test_a_body_under_suspicion_does_not_push_out_the_one_before(job, serve):
    site = serve({"/a": [version(1), version(2)]})
    sync_times(job, site.urls(), 2)
    with StoreLock(Layout(job.store)) as lock, opening.writing(lock) as db:
        db.execute(
            "INSERT INTO suspicions(sha256, scope, reason) SELECT sha256, '', 'placeholder' "
            "FROM urls JOIN bodies ON bodies.id = body"
        )
    job.settings["retention.versions"] = 1
    assert job.crawler.gc().bodies == 0


def test_a_body_that_comes_back_after_it_was_dropped_is_stored_again(job, serve):
    site = serve({"/a": [version(1), version(2), version(1)]})
    job.settings["retention.versions"] = 1
    for _ in range(3):
        job.sync(site.urls(), refresh=True)
        job.crawler.gc()
    assert job.crawler.body(site.url("/a")) == version(1)
    assert job.crawler.verify().problems == []


def test_many_small_packs_are_merged(job, serve):
    site = serve({"/a": [version(n) for n in range(20)]})
    sync_times(job, site.urls(), 20)
    job.crawler.gc()
    assert len(packs(job)) == 1
    assert held(job, site.url("/a")) == [version(n) for n in range(20)]


def test_gc_killed_at_any_step_loses_nothing_and_the_next_one_finishes(job, serve):
    site = serve({"/same": version(1), "/edited": [version(2), version(3)]})
    sync_times(job, site.urls(), 2)
    job.settings["retention.versions"] = 1
    original = job.store
    for step in itertools.count(1):
        job.store = original
        back_up(job, f"store-{step}")
        job.store = job.folder / f"store-{step}"
        command = [sys.executable, "-c", KILLED_AT, str(step), *job.command("gc")[3:]]
        code = subprocess.run(command, capture_output=True).returncode
        assert job.crawler.verify().problems == []
        job.crawler.gc()
        assert [held(job, url)[-1] for url in site.urls()] == [version(1), version(3)]
        assert sum(pack.stat().st_size for pack in packs(job)) < 3 * 2000
        if code != -signal.SIGKILL:
            break
    assert (code, step > 5) == (0, True)


def test_run_applies_retention_by_itself_and_survives_a_kill(job, serve):
    site = serve({f"/{n}": ever_changing() for n in range(5)} | {"/same": version(1)})
    job.settings |= {"retention.versions": 1, "revisit.fetched": "200ms"}
    process = start_running(job, job.list(site.urls()))
    wait_for(lambda: any(line["bodies"] and line["bytes"] for line in job.logs("store.collected")))
    process.kill()
    process.wait()
    assert job.crawler.verify().problems == []
    assert all(len(job.crawler.body(url)) == 2000 for url in site.urls())
    assert len(held(job, site.url("/0"))) < len(job.events(site.url("/0")))


def test_a_body_whose_event_is_held_back_outlasts_a_collection(job, serve):
    release = threading.Event()

    async def slow(request, writer):
        await asyncio.to_thread(release.wait, 20)
        writer.write(Reply(b"late").encode())

    # A sudden new body is held back while other URLs of its host may yet give the same.
    site = serve({"/a": [version(1), version(2)], "/slow": [b"early", slow]})
    job.settings |= {"retention.versions": 1, "fetch.timeout": "30s"}
    job.sync(site.urls())
    job.crawler.execute(RetryUrls(RefetchRequest(RefetchKind.FORCE, Selector())))
    size = sum(pack.stat().st_size for pack in (job.store / "packs").iterdir())
    start_running(job)
    wait_for(lambda: sum(pack.stat().st_size for pack in (job.store / "packs").iterdir()) > size)

    job.crawler.gc()
    assert job.kinds(site.url("/a")) == ["fetched"]
    release.set()

    wait_for(lambda: len(job.kinds(site.url("/a"))) == 2)
    assert job.crawler.body(site.url("/a")) == version(2)


def test_status_shows_the_size_and_the_growth(job, serve, monkeypatch):
    site = serve({"/a": [b"small", random.Random(1).randbytes(4_000_000)]})
    job.sync(site.urls())
    assert job.crawler.status().bytes_a_day is None
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 2 * DAY)
    job.sync(refresh=True)
    status = job.crawler.status()
    assert status.bytes == pytest.approx(4_000_000, rel=0.1)
    assert status.bytes_a_day == pytest.approx(2_000_000, rel=0.05)


def test_backups_made_beside_a_run_that_collects_are_sound_stores(job, serve):
    site = serve({f"/{n}": ever_changing() for n in range(20)})
    job.settings |= {"retention.versions": 1, "revisit.fetched": "50ms"}
    process = start_running(job, job.list(site.urls()))
    wait_for(lambda: job.crawler.status().states["new"] == 0 and site.hits("/19"))
    for turn in range(3):
        collector = job.start("gc", stderr=subprocess.DEVNULL)
        for count in itertools.count():
            made, copy = back_up(job, f"copy-{turn}-{count}")
            findings = copy.verify()
            assert (findings.problems, findings.events) == ([], made.events)
            if collector.poll() is not None:
                break
        assert collector.returncode == 0
    stop(process)
    job.store = copy.settings.store
    assert job.sync(refresh=True).observed == 20


def test_a_backup_starts_over_when_gc_removes_a_pack_of_its_snapshot(job, serve, monkeypatch):
    site = serve({"/same": version(1), "/edited": [version(2), version(3)]})
    sync_times(job, site.urls(), 2)
    job.settings["retention.versions"] = 1
    copy_packs, calls = backups._copy_packs, itertools.count()

    def interrupted(*args):
        call = next(calls)
        if call == 1:
            assert job.crawler.gc().bytes
        return copy_packs(*args) if call else set()

    monkeypatch.setattr(backups, "_copy_packs", interrupted)
    _, copy = back_up(job)
    assert next(calls) == 3
    assert copy.verify().problems == []
    assert [copy.body(url) for url in site.urls()] == [version(1), version(3)]


def test_a_backup_holds_nothing_that_was_committed_after_its_snapshot(job, serve, monkeypatch):
    site = serve({"/a": [version(1), version(2)]})
    job.sync(site.urls())
    copy_database = backups._copy_database

    def after_a_sync(*args):
        job.sync(refresh=True)
        copy_database(*args)

    monkeypatch.setattr(backups, "_copy_database", after_a_sync)
    _, copy = back_up(job)
    assert (copy.verify().problems, copy.body(site.url("/a"))) == ([], version(1))


def test_a_backup_overwrites_nothing_and_leaves_nothing_when_it_fails(job, serve):
    job.sync([serve({"/a": b"a"}).url("/a")])
    for name in ("urls.txt", "store", "store/inside", "."):
        with pytest.raises(UsageError, match=r"in use|inside the store"):
            back_up(job, name)
    packs(job)[0].unlink()
    with pytest.raises(StoreError, match="is missing"):
        back_up(job)
    assert list((job.folder / "copy").iterdir()) == []
