"""Fetchers in child processes."""

import hashlib
import os
import resource
import signal
import ssl
from pathlib import Path

import pytest
import trustme

from tests.conftest import wait_for
from tests.support.processes import children, fetchers
from tests.support.site import Reply

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Trickle:
    """Answers slowly until told otherwise, so that the job outlasts whatever the test does."""

    def __init__(self):
        self.delay = 0.15

    def __call__(self, request):
        return Reply(request.target * 50, delay=self.delay)


def start_job(job, serve, processes, count=1500):
    trickle = Trickle()
    site = serve(default=trickle)
    urls = site.urls(f"/{n}" for n in range(count))
    job.settings |= {"fetch.processes": processes, "politeness.per_host": 12}
    process = job.start("sync", job.list(urls), "--json")
    return site, trickle, process


def wait_for_fetchers(job, site, count):
    wait_for(lambda: len(job.logs("fetcher.started")) >= count)
    seen = len(site.requests)
    wait_for(lambda: len(site.requests) > seen + 40, 60)


def assert_whole(job, site, count=1500):
    rows = list(job.crawler.urls())
    assert len(rows) == job.crawler.status().events == count
    for row in rows:
        body = row.url.removeprefix(site.origin) * 50
        assert row.sha256 == hashlib.sha256(body.encode()).hexdigest()
    assert job.crawler.verify().problems == []


def test_limits_are_exact_over_all_processes(job, serve):
    site, trickle, process = start_job(job, serve, 3)
    wait_for_fetchers(job, site, 3)
    trickle.delay = 0.01
    assert process.wait(60) == 0
    assert site.most_in_flight == 12
    assert len(site.requests) == 1500
    assert len(list((job.store / "packs").iterdir())) in (2, 3)  # the last to join may idle
    assert_whole(job, site)


def test_a_fetcher_that_dies_loses_no_url_and_is_replaced(job, serve):
    site, trickle, process = start_job(job, serve, 2)
    for round_ in (1, 2):
        wait_for_fetchers(job, site, round_ + 1)
        os.kill(fetchers(process)[0], signal.SIGKILL)
    wait_for(lambda: len(job.logs("fetcher.started")) == 4)
    trickle.delay = 0
    assert process.wait(60) == 0
    assert len(job.logs("fetcher.lost")) == 2
    assert_whole(job, site)


def test_fetchers_that_keep_dying_abort_the_run_and_blame_no_url(job, serve):
    _, _, process = start_job(job, serve, 2)

    def kill_fetchers():
        for pid in fetchers(process) if process.poll() is None else ():
            os.kill(pid, signal.SIGKILL)
        return process.poll() is not None

    wait_for(kill_fetchers)
    assert process.returncode == 1
    assert "fetchers keep getting lost" in job.logs("sync.aborted")[0]["error"]
    assert {row.state for row in job.crawler.urls()} <= {"new", "fetched"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_fetcher_outlives_its_parent(job, serve, number):
    site, trickle, process = start_job(job, serve, 3, count=600)
    wait_for(lambda: len(job.logs("fetcher.started")) == 3)
    pids = children(process.pid) + fetchers(process)
    process.send_signal(number)
    process.wait()
    wait_for(lambda: not any(map(is_running, pids)))
    trickle.delay = 0
    job.sync()
    assert_whole(job, site, 600)
    assert number == signal.SIGKILL or len(site.requests) == 600


def test_auto_adds_no_process_for_a_small_job(job, serve):
    site = serve(default="x")
    done = job.cli("sync", job.list(site.urls(f"/{n}" for n in range(150))))
    assert "fetcher.started" not in [line["event"] for line in done.logs]
    assert job.crawler.status().states["fetched"] == 150


def test_a_fetcher_gets_the_descriptors_that_its_concurrency_needs(job, serve):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 4096))

    site = serve(default=Reply("x", delay=2))
    process = job.start("sync", site.url("/"), "--set=fetch.concurrency=100", preexec_fn=limit)
    wait_for(lambda: site.requests)
    limits = [resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] for pid in fetchers(process)]
    assert min(limits) > 400


def test_a_rush_of_tls_connections_is_shared_with_a_second_process(job, serve):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(job.folder / "ca.pem")
    site = serve(default=Reply("x", delay=0.1), tls=context)
    job.settings |= {"politeness.per_host": 160, "fetch.ca_file": "ca.pem", "fetch.timeout": "60s"}

    done = job.cli("sync", "--json", job.list(site.urls(f"/{n}" for n in range(4000))))

    assert (done.json["fetched"], len(site.requests)) == (4000, 4000)
    assert "fetcher.started" in [line["event"] for line in done.logs]
    assert site.most_in_flight <= 160
    assert site.connections < 2 * 160
