"""Signals, kills and closed pipes, on real processes."""

import asyncio
import os
import random
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from crawler import Selector, StoreError
from crawler.api import sync_job
from crawler.store.query import totals
from tests.conftest import wait_for
from tests.support.site import Reply, hang

FETCHED = Selector(state="fetched")


def slow_site(serve, delay):
    return serve(default=lambda request: Reply(request.target * 50, delay=delay))


def test_kills_at_random_moments_lose_nothing_committed_and_repeat_nothing_committed(job, serve):
    site, chance = slow_site(serve, 0.003), random.Random(1)
    listed = site.urls(f"/{n}" for n in range(2000))
    path = job.list(listed)
    committed, asked_until = [], []
    for _ in range(5):
        moment = len(site.log) + chance.randrange(1, 350)
        process = job.start("sync", path)
        wait_for(lambda: len(site.log) >= moment or process.poll() is not None)  # noqa: B023
        process.kill()
        process.wait()
        assert job.crawler.verify().problems == []
        committed.append(list(job.crawler.events()))
        asked_until.append(len(site.requests))

    assert job.sync().pending == 0
    events = list(job.crawler.events())
    assert Counter(row.url for row in events) == Counter(listed)
    for earlier, count in zip(committed, asked_until, strict=True):
        assert events[: len(earlier)] == earlier
        assert not {row.url for row in earlier} & set(site.urls(site.targets[count:]))
    assert all(job.crawler.body(site.url(f"/{n}")) == b"/%d" % n * 50 for n in range(0, 2000, 37))
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_every_answer_and_a_refresh_goes_on_where_it_stopped(
    job, serve, number, code
):
    site = slow_site(serve, 0)
    job.sync(site.urls(f"/{n}" for n in range(200)))
    site.default = lambda request: Reply(f"changed {request.target[1:]}", delay=0.2)
    process = job.start("sync", "--refresh")
    wait_for(lambda: len(site.requests) > 205)
    process.send_signal(number)
    output = process.communicate()[0].decode()
    assert process.returncode == code
    assert "Interrupted" in output
    last = job.logs()[-1]
    assert (last["event"], last["fetched"]) == ("sync.finished", len(site.requests) - 200)
    assert last["pending"] == 200 - last["fetched"] > 0

    site.default = lambda request: f"changed {request.target[1:]}"
    assert job.sync(refresh=True).fetched == last["pending"]
    assert set(Counter(site.targets).values()) == {2}
    assert job.sync(refresh=True).unchanged == 200


def test_a_second_interrupt_exits_at_once_and_a_second_writer_is_told_to_wait(job, serve):
    site = serve({"/a": "a", "/stuck": hang})
    job.settings["fetch.timeout"] = "60s"
    process = job.start("sync", job.list(site.urls()))
    wait_for(lambda: site.hits("/stuck") and job.crawler.count(FETCHED))
    second = job.cli("sync")
    assert (second.code, f"pid {process.pid}" in second.stderr) == (75, True)

    process.send_signal(signal.SIGINT)
    wait_for(lambda: job.logs("sync.stopping"))
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == (b"", 130)
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize("how", ["without a reader", "closed"])
def test_closed_output_changes_no_outcome(job, serve, how):
    site = serve({"/a": "a", "/b": 404})
    command = job.command("sync", job.list(site.urls()), "--fail-on", "unavailable")
    if how == "closed":
        command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=writer, cwd=job.folder)
    os.close(writer)
    assert (done.returncode, job.crawler.count(FETCHED)) == (3, 1)
    assert job.crawler.verify().problems == []


async def test_a_summary_that_fails_does_not_replace_an_interruption(job, serve, monkeypatch):
    def broken(*args):
        raise StoreError("disk I/O error")

    site = serve(default=lambda request: Reply(request.target, delay=0.05))
    application = job.crawler.application(
        sync_job([job.list(site.urls(f"/{n}" for n in range(900)))], refresh=False, force=False)
    )
    running = asyncio.create_task(application.run())
    await asyncio.to_thread(wait_for, lambda: site.requests)
    monkeypatch.setattr(totals, "down_hosts", broken)
    application.stop.set()

    summary = await running

    assert summary.result == "interrupted"
    assert summary.notes == ["This summary is incomplete: disk I/O error"]


def test_a_summary_that_can_not_be_written_is_an_error(job, serve):
    with Path("/dev/full").open("wb") as full:
        process = job.start("sync", serve({"/": "x"}).url("/"), "--json", stdout=full)
        assert process.wait() == 1
    assert "No space left" in (job.folder / "log").read_text()
