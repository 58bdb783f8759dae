"""`crawler run` as a real process: revisits, signals, live control, the clock and the logs."""

import json
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest

from crawler.model.settings import DAY
from crawler.store.query.selector import Selector
from tests.conftest import wait_for
from tests.support.running import WallClock, start_running, state_of, stop
from tests.support.site import hang, redirect, tagged


def test_urls_are_revisited_as_they_fall_due_and_missing_ones_at_growing_intervals(job, serve):
    site = serve({"/same": tagged(b"same", '"1"'), "/edited": [b"one", b"two"], "/missing": 404})
    job.settings |= {
        "revisit.fetched": "200ms",
        "revisit.unavailable": "100ms",
        "revisit.adaptive": False,
    }
    process = start_running(job, job.list(site.urls()))
    wait_for(lambda: min(map(site.hits, ("/missing", "/same", "/edited"))) >= 4)
    stop(process)
    assert job.kinds(site.url("/edited"))[:3] == ["fetched", "fetched", "unchanged"]
    same = job.events(site.url("/same"))
    assert [event.status for event in same[:3]] == [200, 304, 304]
    assert all(b.at - a.at >= 0.18 for a, b in pairwise(same))
    missing = job.events(site.url("/missing"))
    for index, least in enumerate((0.09, 0.18, 0.36)):
        assert missing[index + 1].at - missing[index].at >= least


def test_urls_never_tried_go_first_but_revisits_get_their_turn(job, serve):
    site = serve(default=b"body")
    old = site.urls(f"/old/{n}" for n in range(10))
    new = site.urls(f"/new/{n}" for n in range(20_000))
    job.sync(old)
    site.log.clear()
    job.settings["revisit.fetched"] = "1ms"
    process = start_running(job, job.list(old + new))
    wait_for(lambda: site.hits("/old/9"))
    stop(process)
    assert 100 < site.targets.index("/old/0") < 5000


def test_sighup_applies_a_good_config_and_keeps_the_old_one_over_a_bad_one(job, serve):
    site = serve({"/a": b"a", "/b": b"b", "/c": b"c"})
    config, listed = job.folder / "crawler.toml", job.list(site.urls(["/a"]))
    config.write_text('[fetch]\nuser_agent = "first"\n')
    process = start_running(job, listed)
    wait_for(lambda: site.hits("/a"))
    for count, bad in enumerate((b"[fetch\n", b"[fetch]\nconcurency = 2\n", b"\xff\x00"), 1):
        config.write_bytes(bad)
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(job.logs("config.rejected")) == count)  # noqa: B023
    job.list(site.urls(["/a", "/b"]))
    wait_for(lambda: site.hits("/b"))
    config.write_text(f'[fetch]\nuser_agent = "second"\n[[source]]\nurl = "{site.url("/c")}"\n')
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: site.hits("/c"))
    stop(process)
    agents = [(request.target, request.headers["user-agent"]) for request in site.requests]
    assert agents == [("/a", "first"), ("/b", "first"), ("/c", "second")]
    assert len(job.logs("config.reloaded")) == 1


def test_sigterm_keeps_what_was_observed_and_blames_no_url_that_it_cuts_off(job, serve):
    site = serve({"/quick": b"body", "/stuck": hang})
    job.settings["fetch.timeout"] = "90s"
    process = start_running(job, job.list(site.urls()))
    wait_for(lambda: site.hits("/stuck") and site.hits("/quick"))
    stop(process)
    assert [state for state, _ in job.states().values()] == ["fetched", "new"]
    assert job.logs()[-1]["result"] == "interrupted"


def test_every_reading_command_and_order_works_beside_a_run(job, serve):
    site = serve({"/a": b"body", "/late": [404, b"here"]})
    a, late = site.urls()
    process = start_running(job, job.list([a, late]))
    follower = job.start("events", "--follow", "--json", stderr=subprocess.DEVNULL)

    def followed():
        event = json.loads(follower.stdout.readline())
        return event["url"], event["kind"]

    assert {followed(), followed()} == {(a, "fetched"), (late, "unavailable")}
    assert job.cli("status", "--json").json["urls"] == 2
    assert job.cli("cat", a).stdout == b"body"
    for command in (["urls"], ["events"], ["explain", a], ["plan"], ["verify"]):
        assert job.cli(*command).code == 0
    assert job.cli("sync").code == 75
    handed = job.cli("retry", "--json").json
    assert (handed["result"], handed["pending"], handed["fetched"]) == ("handed_over", 1, 0)
    assert followed() == (late, "fetched")
    assert job.crawler.mark(Selector(url=(a,)), "placeholder") == 1
    assert followed() == (a, "corrected")
    assert job.states()[a] == ("unavailable", "placeholder")
    stop(process)
    assert not list((job.store / "inbox").iterdir())


def test_a_retry_beside_a_run_probes_the_host_that_a_redirect_leads_to(job, serve):
    target = serve({"/a": b"body"})
    target.down()
    url = serve({"/a": redirect(target.url("/a"))}).url("/a")
    job.settings |= {"retry.backoff": "1h", "retry.max_wait": "100ms"}
    process = start_running(job, job.list([url]))
    wait_for(lambda: state_of(job, url) == "failed")
    target.up()

    assert job.cli("retry").code == 0

    wait_for(lambda: state_of(job, url) == "fetched")
    stop(process)


def test_an_order_that_cannot_be_read_is_refused_and_stops_nothing(job, serve):
    process = start_running(job, serve({"/": b"a"}).url("/"))
    (job.folder / "draft").write_text('{"type": "from_a_later_version"}')
    (job.folder / "draft").rename(job.store / "inbox" / "1.order")
    wait_for((job.store / "inbox" / "1.reply").exists)
    assert "can't read this command" in (job.store / "inbox" / "1.reply").read_text()
    stop(process)


def test_a_clock_set_forward_makes_urls_due_and_one_set_back_delays_nothing(job, serve):
    site, clock = serve({"/a": b"a"}), WallClock(job)
    url = site.url("/a")
    process = start_running(job, url)
    wait_for(lambda: state_of(job, url) == "fetched")
    clock.shift(400 * DAY)
    wait_for(lambda: state_of(job, url) == "unchanged")
    clock.shift(0)
    wait_for(lambda: len(job.logs("clock.jumped")) == 2)
    job.crawler.gc()  # answered only once the engine is up again
    clock.shift(70 * DAY)  # past the longest adaptive interval, but long before day 400
    wait_for(lambda: len(job.events(url)) == 3)
    stop(process)
    assert [round(line["seconds"] / DAY) for line in job.logs("clock.jumped")] == [400, -400, 70]
    assert job.crawler.verify().problems == []


def test_a_log_pipe_that_nobody_reads_holds_up_neither_the_crawl_nor_its_end(job, serve):
    site = serve(default=b"body")
    job.settings["log.level"] = "debug"
    job.sync([])
    process = job.start(
        "run", job.list(site.urls(f"/{n}" for n in range(700))), stderr=subprocess.PIPE
    )
    wait_for(lambda: job.crawler.status().states["fetched"] == 700)
    stop(process)


def test_a_flood_of_bad_urls_is_counted_in_the_log_and_not_listed(job, serve):
    site = serve(default=404)
    process = start_running(job, job.list(site.urls(f"/{n}" for n in range(1500))))
    began = time.monotonic()
    wait_for(lambda: job.crawler.status().states["unavailable"] == 1500)
    stop(process)
    listed = len(job.logs("url.unavailable"))
    assert listed <= 510 + 5 * (time.monotonic() - began)
    counted = sum(line["lines"]["url.unavailable"] for line in job.logs("log.suppressed"))
    assert listed + counted == 1500


@pytest.fixture
def on_day(job, monkeypatch):
    """Run one refreshing pass as if on a later day."""
    real = time.time

    def run(day, urls=None):
        monkeypatch.setattr(time, "time", lambda: real() + day * DAY)
        job.sync(urls, refresh=True)
        return time.strftime("%Y-%m-%d", time.gmtime(time.time()))

    return run


def dead(job):
    return [row.url for row in job.crawler.urls(Selector(dead=True))]


def test_a_link_is_dead_only_after_several_observations_over_days(job, serve, on_day):
    site = serve({"/a": [b"a", 404, b"a"], "/b": [b"b", 404], "/private": [b"p", 403]})
    last_good, first_bad = on_day(0, site.urls()), on_day(7)
    on_day(14)
    assert dead(job) == []
    on_day(21)
    (row,) = job.cli("urls", "--dead", "--json").lines
    assert (row["url"], row["dead"]) == (site.url("/b"), True)
    assert (row["last_good"][:10], row["first_bad"][:10]) == (last_good, first_bad)
    assert job.crawler.body(site.url("/b")) == b"b"
    site.routes["/b"] = b"back"
    on_day(22)
    assert dead(job) == []
    assert job.row(site.url("/b")).first_bad is None


def test_many_observations_on_one_day_confirm_nothing(job, serve, on_day):
    site = serve({"/gone": 404})
    for _ in range(4):
        on_day(0, site.urls())
    assert (site.hits("/gone"), dead(job)) == (4, [])


def test_the_urls_of_a_host_whose_probes_fail_for_days_are_dead(job, serve, on_day):
    site, healthy = serve({f"/{n}": b"x%d" % n for n in range(20)}), serve({"/": b"fine"})
    job.settings["retry.max_wait"] = "200ms"
    on_day(0, site.urls() + healthy.urls())
    site.down()
    on_day(1)
    on_day(2)
    assert dead(job) == []
    on_day(5)
    assert dead(job) == site.urls()
    site.up()
    on_day(6)
    assert dead(job) == []


def test_a_probe_of_a_host_that_stays_down_does_not_record_all_its_urls_again(job, serve):
    site, healthy = serve(default=b"x"), serve({"/": b"fine"})
    site.down()
    job.settings |= {"retry.max_wait": "100ms", "revisit.fetched": "100ms"}
    process = start_running(job, job.list(healthy.urls() + site.urls(f"/{n}" for n in range(200))))

    def probed_at():
        with job.crawler.reading() as db:
            return db.value("SELECT max(probed_at) FROM hosts")

    wait_for(lambda: job.crawler.status().states["failed"] == 200)
    for _ in range(3):
        last = probed_at()
        wait_for(lambda: probed_at() != last)  # noqa: B023
    assert len(list(job.crawler.events(Selector(state=("failed",))))) < 300
    site.up()
    wait_for(lambda: job.crawler.status().states["failed"] == 0)
    stop(process)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_reload_while_it_is_starting_does_not_end_it(job, serve):
    site = serve({"/a": b"a"})
    process = job.start("run", site.url("/a"))
    wait_for(lambda: "msgspec" in Path(f"/proc/{process.pid}/maps").read_text())  # an early import
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: process.poll() is not None or site.hits("/a"))
    stop(process)
    assert len(job.logs("config.reloaded")) == 1
