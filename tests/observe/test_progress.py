"""What a crawl says about its speed, its time left and the hosts that it waits for."""

import asyncio
import gzip
import random
import re
import signal
import time

import pytest

from crawler.model.summary import Download
from crawler.observe.meter import Amounts, HostWork, Meter, time_left
from tests.conftest import wait_for
from tests.support.running import get, start_running, start_serving, stop
from tests.support.site import Reply, hang


def dripping(size, a_second):
    async def route(request, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
        for _ in range(size * 10 // a_second):
            writer.write(bytes(a_second // 10))
            await writer.drain()
            await asyncio.sleep(0.1)

    return route


def test_a_rate_is_of_the_last_ten_seconds():
    meter = Meter(0, Amounts())
    rates = [meter.rates(t, Amounts(100 * min(t, 5) + 2 * t)).urls for t in range(1, 31)]
    assert (rates[0], rates[9], rates[-1]) == (102, 52, 2)


@pytest.mark.parametrize(
    ("rate", "pending", "downloads", "hosts", "seconds"),
    [
        (21, 1100, [], [HostWork("http://a", 800, 0.05), HostWork("http://b", 300, 1.0)], 300),
        (10, 1000, [], [HostWork("http://a", 50, 0.05)], 100),
        # A tenth of four files in a second, and eight more to come.
        (0.4, 12, [Download("http://a/", 1, 10, 0, 1.0)] * 4, [], 29),
        (50, 1, [Download("http://a/", 600, 1000, 500, 10.0)], [], 40),  # it was resumed
        (0, 1, [Download("http://a/", 600, None, 0, 10.0)], [], None),
    ],
)
def test_the_slowest_part_decides_the_time_left(rate, pending, downloads, hosts, seconds):
    assert time_left(Amounts(rate), pending, 0, downloads, hosts) == pytest.approx(seconds)


@pytest.mark.parametrize("processes", [1, 4])
def test_large_downloads_show_their_bytes_as_they_arrive(job, serve, processes):
    site = serve(default=dripping(10**8, 10**5))
    job.settings["fetch.processes"] = processes
    _, port = start_serving(job, job.list(site.urls([f"/{n}?token=hunter2" for n in range(12)])))
    line = wait_for(lambda: [n for n in job.logs("sync.progress") if n.get("downloads")])[0]
    assert (line["fetched"], line["bytes_per_s"] > 0, line["eta_s"] > 900) == (0, True, True)
    assert {download["total"] for download in line["downloads"]} == {10**8}
    page = get(port, "/").text
    assert re.search(r"KiB/s.*of 95\.4 MiB", page, re.DOTALL)
    assert "hunter2" not in page + str(line)
    assert job.logs("host.silent") == []


def slowly(body, **headers):
    async def route(request, writer):
        writer.write(Reply(body, headers=headers, cut=0).encode())
        for start in range(0, len(body), 1000):
            writer.write(body[start : start + 1000])
            await asyncio.sleep(0.1)

    return route


def test_the_time_left_goes_by_the_wire_or_is_not_known(job, serve):
    packed = gzip.compress(random.Random(0).randbytes(10**6).hex().encode())
    site = serve({"/gzip": slowly(packed, **{"Content-Encoding": "gzip"})})
    site.routes["/endless"] = slowly(bytes(10**6), **{"Content-Length": None})
    job.settings["politeness.rate"] = 20
    _, port = start_serving(job, job.list([site.url("/gzip")]))
    assert re.search(r"about (\dm|\d\d+s) to go", wait_for(lambda: page_with(port, "of 1.1 MiB")))
    job.list(site.urls(["/gzip", "/endless"]))
    assert "at least" in wait_for(lambda: page_with(port, "/endless"))
    assert time_left(Amounts(), 12, 0, [], [HostWork("http://a", 12, 0.05)], waited=1) is None


def page_with(port, words):
    time.sleep(0.2)
    return words in (page := get(port, "/").text) and page


def test_hosts_recover_after_the_true_time_and_at_the_first_bytes(job, serve):
    late = serve(default=Reply("x", delay=6.5))
    hung = serve(default="x", address="127.0.0.2")
    hung.routes["/robots.txt"] = lambda _: hang if time.time() < hung.log[0].at + 7.5 else 404
    large = serve({"/a": [429, dripping(10**8, 10**4)]}, address="127.0.0.3")
    job.settings |= {"fetch.timeout": "7s", "retry.max_wait": "60s", "retry.attempts": 30}
    job.start("sync", job.list([each.url("/a") for each in (late, hung, large)]))
    wait_for(lambda: len(job.logs("host.resumed")) == 3)
    found = wait_for(lambda: len(hosts := job.crawler.status().recovered_hosts) == 3 and hosts)
    lasted = {host["host"]: (host["reason"], host["lasted_s"]) for host in found}
    assert lasted[late.origin] >= ("silent", 6.5)
    assert lasted[hung.origin] >= ("timeout", 7.5)
    assert lasted[large.origin][0] == "throttled"
    assert (job.crawler.status().paused_hosts, job.row(large.url("/a")).sha256) == ([], None)


def test_urls_that_waited_for_their_host_are_due_wherever_they_are_counted(job, serve):
    back, down = (serve(default=Reply("x", delay=60), address=f"127.0.0.{n}") for n in (1, 2))
    back.down(), down.down()
    job.settings["retry.max_wait"] = "50ms"
    job.sync(back.urls(f"/{n}" for n in range(30)) + down.urls(["/a", "/b"]))
    job.tamper("UPDATE hosts SET probe_at = probe_at + 999, due = due + 999")
    assert job.crawler.status().due == job.cli("plan", "--json").json["due"] == 0
    job.tamper("UPDATE hosts SET probe_at = 1, due = 1 WHERE origin = ?", (back.origin,))
    assert job.crawler.status().due == job.cli("plan", "--json").json["due"] == 30
    job.settings["retry.cooldown"] = "2h"
    assert job.crawler.status().due == job.cli("plan", "--json").json["due"] == 30
    back.up()
    _, port = start_serving(job)
    wait_for(lambda: back.requests)
    wait_for(lambda: "crawler_due_urls 30.0" in get(port, "/metrics").text)
    assert 'id="due">30<' in get(port, "/").text


def test_a_slow_host_with_more_urls_than_memory_holds_decides(job, serve):
    quick, slow = serve(default="x"), serve(default="x", address="127.0.0.2")
    job.settings["politeness.rate"] = 20
    (job.folder / "crawler.toml").write_text('[[host]]\nmatch = "127.0.0.2"\nrate = 1')
    paths = [f"/{n}" for n in range(9000)]
    job.start("sync", job.list(quick.urls(paths[:800]) + slow.urls(paths)))
    wait_for(lambda: [n for n in job.logs("sync.progress") if 8900 < n.get("eta_s", 0) < 9100])


def test_a_host_that_hangs_is_shown_long_before_its_timeout(job, serve):
    site = serve({"/robots.txt": hang})
    job.settings["fetch.timeout"] = "90s"
    _, port = start_serving(job, job.list([site.url("/a")]))
    (line,) = wait_for(lambda: job.logs("host.silent"))
    assert (line["host"], 5 <= line["waited_s"] < 30) == (site.origin, True)
    page = get(port, "/").text
    assert (f"No answer yet from {site.origin}" in page, "Nothing." in page) == (True, False)


def test_a_first_request_that_hangs_is_overtaken_by_a_second(job, serve):
    site = serve({"/robots.txt": [hang, 404]}, default="x")
    job.settings["fetch.timeout"] = "3s"
    assert job.sync(site.urls(["/a", "/b"])).fetched == 2
    assert (site.most_in_flight > 1, site.hits("/robots.txt")) == (True, 2)
    assert job.crawler.status().paused_hosts == job.crawler.status().recovered_hosts == []


def test_a_reload_keeps_the_clock_and_a_typo_does_not_hide_the_status(job, serve):
    site = serve({"/a": ["one", "two"]})
    config = job.folder / "crawler.toml"
    config.write_text('store = "store"\n[revisit]\nfetched = "1s"\n')
    process = start_running(job, job.list(site.urls()))
    assert wait_for(lambda: job.logs("url.changed"))[0]["url"] == site.url("/a")
    for mistake in ('[revisit]\nfetchd = "1s"', "[revisit\n"):
        config.write_text(f'store = "store"\n{mistake}')
        done = job.cli("status", "--json")
        assert (done.code, done.json["runs"][0]["result"]) == (0, "running")
        assert "crawler.toml" in done.stderr
    config.write_text("")
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: job.logs("config.reloaded"))
    stop(process)
    assert job.logs("sync.finished")[0]["elapsed_s"] >= 1
    assert len(job.logs("url.changed")) == 1
