"""The status server."""

import asyncio
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace
from urllib.parse import quote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from crawler.model.settings import DAY, Serve, Settings
from crawler.observe import charts
from crawler.observe.logs import Log
from crawler.serve.server import is_our_host, serving
from crawler.serve.timeline import timeline
from tests.conftest import Job, wait_for
from tests.support.browser import tab  # noqa: F401
from tests.support.running import get, start_serving, stop
from tests.support.site import Reply, Site

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    job, down = Job(tmp_path_factory.mktemp("live")), Site()
    marked_up = Reply(b"a", headers={"Content-Type": f"text/plain{MARKUP}"})
    site = Site({"/a?token=hunter2": marked_up, "/b": b"b", "/gone": 410})
    down.down()
    listed = job.list([*site.urls(), down.url("/x")], f"{MARKUP}.txt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        process, job.port = start_serving(job, listed)
    job.site, job.down = site, down
    try:
        wait_for(lambda: (now := job.crawler.status()).paused_hosts and now.events >= 3)
        wait_for(lambda: job.crawler.status().states["fetched"] == 2 and site.hits("/gone"))
        yield job
        stop(process)
    finally:
        job.close()
        site.close()
        down.close()


def search(url):
    return f"/url?url={quote(url, safe='')}"


def test_metrics_count_outcomes_and_name_no_host(live):
    text = get(live.port, "/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["crawler_attempts_total", "fetched"] == samples["crawler_urls", "fetched"] == 2
    assert samples["crawler_paused_hosts",] == 1
    assert samples["crawler_stuck", "writer"] == 0
    assert "127.0.0.1" not in text


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_the_metrics(live):
    text = get(live.port, "/metrics").text
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.parametrize("path", ["/", "/metrics", "/healthz", "/url?url=x"])
def test_a_foreign_host_and_every_write_are_refused(live, path):
    assert get(live.port, path, Host=f"rebound.example:{live.port}").status == 403
    assert get(live.port, path, Host=f"localhost:{live.port}").status != 403
    assert get(live.port, path, "POST").status == 405


@pytest.mark.parametrize(
    ("name", "listening_on", "ours"),
    [
        ("::1", "127.0.0.1", True),
        ("192.0.2.7", "127.0.0.1", False),
        ("192.0.2.7", "0.0.0.0", True),
        ("crawl.example", "crawl.example", True),
        ("crawl.example", "0.0.0.0", False),
        ("localhost.example", "127.0.0.1", False),
        ("127.0.0.1.example", "::", False),
    ],
)
def test_which_hosts_are_ours(name, listening_on, ours):
    assert is_our_host(name, listening_on) == ours


def test_a_search_shows_the_history_without_secrets_or_says_why_not(live):
    found = get(live.port, search(f" {live.site.url('/a?token=hunter2')} "))
    assert (found.status, "token=***" in found.text, found.text.count("hunter2")) == (200, True, 1)
    assert f'value=" {live.site.url("/a?token=hunter2")} "' in found.text
    for query in ("/urls?state=x", "/urls?after=-1", "/url?id=x", "/url?url=%ff"):
        assert get(live.port, query).status == 400
    assert "default-src 'none'" in found.headers["Content-Security-Policy"]
    assert get(live.port, search(live.site.url("/unknown" + "/x" * 3000))).status == 404
    for text in ("", MARKUP, "http://[", "\x00"):
        refused = get(live.port, search(text))
        assert (refused.status, "<img" in refused.text) == (400, False)
    assert get(live.port, "/?span=week%00").status == 400


def test_a_malformed_request_leaves_the_log_as_json(live):
    with socket.create_connection(("127.0.0.1", live.port)) as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert get(live.port, "/healthz").text == "ok\n"
    assert [line for line in live.logs() if line["level"] == "error"] == []


def test_the_pages_in_a_browser(live, tab):  # noqa: F811
    tab.open(f"http://127.0.0.1:{live.port}/")
    assert tab.text("#urls") == "4"
    assert live.down.origin in tab.text("#paused")
    assert live.site.origin in tab.text("#worst")
    assert MARKUP in tab.text("#sources")
    assert tab.value("document.querySelectorAll('figure rect.fetched').length") > 0
    assert tab.value("document.querySelectorAll('[src], [href*=\"//\"]').length") == 0
    tab.value(f"document.forms[0].q.value = '{live.site.url('/a?token=hunter2')}'")
    tab.click("button")
    assert ("fetched" in tab.text("#history"), tab.value("document.images.length")) == (True, 0)
    assert tab.console == []  # a style or script that the policy blocked would be reported there


def test_a_port_in_use_exits_so_that_systemd_tries_again(job, serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"--set=serve.listen=127.0.0.1:{taken.getsockname()[1]}"
        done = job.cli("run", listen, serve().url("/"), timeout=30)
    assert (done.code, "serve.listen" in done.stderr) == (75, True)


async def test_healthz_fails_while_a_part_is_stuck_and_needs_no_store(tmp_path):
    lines, stuck = [], ["writer"]
    settings = Settings(store=str(tmp_path), serve=Serve(listen="127.0.0.1:0"))
    job = SimpleNamespace(settings=settings, stuck=lambda: stuck, out_error=None)
    async with serving(job, Log(lines.append)):
        port = int(lines[0].rpartition(":")[2].rstrip("}"))
        answer = await asyncio.to_thread(get, port, "/healthz")
        assert (answer.status, answer.text) == (503, "stuck: writer\n")
        stuck.clear()
        assert (await asyncio.to_thread(get, port, "/healthz")).status == 200


def test_the_timeline_covers_a_minute_or_months_and_samples_only_large_bars(
    job, serve, monkeypatch
):
    site, real = (
        serve(default=lambda request: 404 if int(request.target[1:]) % 4 else b""),
        time.time,
    )
    site.routes |= {f"/{n}": b"%d" % n for n in range(0, 1200, 4)}
    job.sync(site.urls(f"/{n}" for n in range(8)))
    with job.crawler.reading() as db:
        first = timeline(db, real(), None)
    assert (sum(first.series["fetched"]), sum(first.series["unavailable"])) == (2, 6)
    assert (first.step <= 2, first.sampled) == (True, False)
    monkeypatch.setattr(time, "time", lambda: real() + 90 * DAY)
    job.sync(site.urls(f"/{n}" for n in range(1200)))
    with job.crawler.reading() as db:
        months = timeline(db, time.time(), None)
    fetched = months.series["fetched"]
    assert (months.step, months.sampled, fetched[0]) == (2 * DAY, True, 2)
    assert sum(fetched[1:]) == pytest.approx(298, rel=0.2)


@given(st.lists(st.tuples(st.integers(0, 10**10), st.integers(0, 50)), max_size=20))
def test_every_bar_lies_inside_the_chart(bars):
    series = {"fetched": [bar[0] for bar in bars], MARKUP: [bar[1] for bar in bars]}
    figure = ElementTree.fromstring(charts.stacked_bars(series, 1e9, 60, MARKUP))
    blocks = figure.findall(".//rect")
    assert len(blocks) == sum(bool(value) for bar in bars for value in bar)
    assert all(0 <= float(block.get("y")) <= 205 for block in blocks)
    assert figure.find("svg").get("aria-label") == MARKUP
