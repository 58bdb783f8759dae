"""A URL's own fault, told apart from a host that is down, banning or throttling."""

import ssl
import threading
import time
from datetime import UTC, datetime
from email.utils import formatdate
from itertools import pairwise

import pytest
import trustme

from tests.conftest import wait_for
from tests.support.site import Reply, hang, redirect, reset
from tests.support.verdicts import blamed, echo, pages, tally

FETCHED = ("fetched", None)
DAY = 86400


def test_a_reset_is_retried_unasked_and_a_410_is_skipped_with_why_and_until(job, serve):
    site = serve({"/a": [reset, b"fine"], "/b": 410})
    job.settings["politeness.robots"] = False
    job.sync(site.urls())
    assert job.kinds(site.url("/a")) == ["failed", "fetched"]

    summary = job.sync()

    assert (summary.skipped, site.hits("/b")) == (2, 1)
    [gone] = [reason for reason in summary.skipped_reasons if reason.reason == "gone"]
    assert gone.until == job.row(site.url("/b")).next_due


def test_a_body_that_is_always_short_is_quarantined_and_retry_brings_it_back(job, serve):
    site = serve({"/a": Reply(b"whole body", cut=3)})
    url = site.url("/a")
    job.settings |= {"retry.cooldown": "0s", "retry.quarantine_after": 2}

    assert job.sync([url]).failed == 1
    assert job.sync().quarantined == 1
    assert (job.sync().skipped, site.hits("/a")) == (1, 6)
    site.routes["/a"] = b"whole body"

    assert job.crawler.retry().fetched == 1
    assert job.kinds(url) == ["failed"] * 6 + ["quarantined", "fetched"]
    assert job.row(url).failures == 0


def test_a_dead_host_with_many_urls_costs_a_few_probes(job, serve):
    dead, *healthy = sites = [serve(default=echo) for _ in range(4)]
    dead.routes["/robots.txt"] = dead.default = reset

    summary = job.sync(pages(dead, 6000) + [url for site in sites[1:] for url in pages(site, 20)])

    assert (summary.failed, summary.fetched, summary.pending) == (6000, 20 * len(healthy), 0)
    assert len(dead.log) == 4
    assert not blamed(job)


def test_a_dead_hosts_fault_shows_once_and_its_urls_return_with_it(job, serve):
    site = serve(default=echo)
    site.down()
    urls = pages(site, 5)

    summary = job.sync(urls)
    assert (summary.result, summary.failed) == ("finished", 5)
    assert f"{site.origin} is down (connection" in summary.notes[0]
    time.sleep(0.3)  # until the next probe is due
    job.sync()
    assert [job.kinds(url) for url in urls] == [["failed"]] * 5
    assert {job.row(url).failures for url in urls} == {0}

    site.up()
    wait_for(lambda: job.sync().fetched == 5)


def test_a_paused_host_is_remembered_and_gets_one_probe_at_a_time(job, serve):
    site = serve({"/robots.txt": Reply(status=503, delay=0.02)}, default=echo)
    job.settings |= {"retry.backoff": "1h", "retry.max_wait": "100ms"}

    assert job.sync(pages(site, 20)).deferred == 20
    probes = len(site.log)
    assert job.sync().skipped == 20

    assert tally(job) == {("deferred", "robots_unreachable"): 20}
    assert (len(site.log), site.most_in_flight, site.requests) == (probes, 1, [])


def test_an_expired_certificate_shows_on_its_urls_and_trips_fail_on(job, serve):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    dates = {
        "not_before": datetime(2020, 1, 1, tzinfo=UTC),
        "not_after": datetime(2021, 1, 1, tzinfo=UTC),
    }
    authority.issue_cert("127.0.0.1", **dates).configure_cert(context)
    authority.cert_pem.write_to_path(job.folder / "ca.pem")
    job.settings["fetch.ca_file"] = str(job.folder / "ca.pem")
    urls = pages(serve(default=echo, tls=context), 3)

    assert job.cli("sync", job.list(urls), "--fail-on", "failed").code == 3

    assert tally(job) == {("failed", "tls"): 3}
    assert "expired" in job.events(urls[0])[-1].detail


@pytest.mark.parametrize("total", [51, 52, 200])
def test_a_blanket_403_pauses_the_host_and_condemns_no_url(job, serve, total):
    refused = []

    def ban(request):
        # It lasts until the crawler has seen a URL fail that worked before.
        if len(site.requests) <= 50 or refused.count(True) >= 3:
            return echo
        refused.append("if-none-match" in request.headers)
        return 403

    site = serve(default=ban)
    job.settings["retry.max_wait"] = "1m"

    assert job.sync(pages(site, total)).fetched == total
    assert len(refused) < 40
    assert not blamed(job)


class Ban:
    """A route that refuses everything after 20 requests, until it has refused two probes."""

    def __init__(self, route, status=403):
        self.route, self.status, self.requests, self.probes = route, status, 0, 0

    def __call__(self, request):
        self.requests += 1
        if self.requests <= 20 or self.probes >= 2:
            return self.route
        self.probes += request.headers.get("if-none-match") == "*"
        return self.status


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("concurrency", [1, 256])
def test_a_ban_or_an_outage_behind_a_redirect_condemns_no_url(job, serve, status, concurrency):
    target = serve({"/robots.txt": 403}, default=Ban(echo, status))
    site = serve(default=lambda request: redirect(target.url(request.target)))
    job.settings |= {"retry.max_wait": "1m", "fetch.concurrency": concurrency}

    assert job.sync(pages(site, 40)).fetched == 40
    assert not blamed(job)


def test_a_ban_by_a_host_that_only_redirects_condemns_no_url(job, serve):
    target = serve(default=echo)
    site = serve(default=Ban(lambda request: redirect(target.url(request.target))))
    job.settings["retry.max_wait"] = "1m"

    assert job.sync(pages(site, 40)).fetched == 40
    assert not blamed(job)


def test_real_403s_behind_a_redirect_are_believed_and_a_signed_witness_is_signed_anew(job, serve):
    def route(request):
        return 403 if int(request.target[1:].partition("?")[0]) >= 10 else echo

    plain, signed = serve(default=route), serve(default=route)
    senders = [
        serve(default=lambda request: redirect(plain.url(request.target))),
        serve(default=lambda request: redirect(signed.url(f"{request.target}?sig=1"))),
    ]

    job.sync([url for site in senders for url in pages(site, 30)])

    assert tally(job) == {FETCHED: 20, ("unavailable", "forbidden"): 40}
    assert 30 < len(signed.requests) == len(senders[1].requests) < 40


def test_a_redirects_only_target_is_no_witness_for_itself(job, serve):
    target = serve({"/a": [b"fine", 500]})
    site = serve({"/a": redirect(target.url("/a"))})
    job.sync(site.urls())

    job.sync(refresh=True)

    assert job.row(site.url("/a")).failures == 1


def test_a_robots_file_that_a_ban_hid_is_read_again_after_it(job, serve):
    rules = "User-agent: *\nDisallow: /closed"
    site = serve({"/robots.txt": rules}, default=echo)
    job.settings |= {"retry.max_wait": "1m", "politeness.per_host": 1}
    job.sync([*pages(site, 40), site.url("/closed")])
    site.default = ban = Ban(echo)
    ban.requests = 20
    site.routes["/robots.txt"] = [403, rules]

    summary = job.sync(refresh=True)

    assert (summary.unchanged, summary.disallowed) == (40, 1)
    assert 200 not in [request.status for request in site.log if request.target == "/closed"]


@pytest.mark.parametrize("first", [0, 150, 300])
def test_a_long_run_of_real_403s_is_believed(job, serve, first):
    site = serve({f"/{n}": 403 for n in range(first, first + 200)}, default=echo)

    done = job.cli("sync", job.list(pages(site, 500)))

    assert tally(job) == {FETCHED: 300, ("unavailable", "forbidden"): 200}
    assert "host.paused" not in done.stderr
    assert len(site.log) < 530


@pytest.mark.parametrize("status", [403, 503])
def test_a_challenge_is_blocked_and_left_alone(job, serve, status):
    site = serve({"/a": Reply(status=status, headers={"cf-mitigated": "challenge"}), "/b": 410})
    job.sync(site.urls())
    assert tally(job) == {("unavailable", "blocked"): 1, ("unavailable", "gone"): 1}
    assert site.hits("/a") == 1


@pytest.mark.parametrize(
    ("header", "least"),
    [
        (lambda: "1", 1),
        (lambda: formatdate(time.time() + 1.5, usegmt=True), 0.4),
        (lambda: "soon", 0.2),
    ],
    ids=["seconds", "date", "junk"],
)
def test_no_request_goes_out_inside_a_retry_after(job, serve, header, least):
    site = serve(default=[lambda _: Reply(status=429, headers={"Retry-After": header()}), echo])
    other = serve(default=echo)
    job.settings |= {"politeness.per_host": 1, "retry.backoff": "200ms", "retry.max_wait": "1m"}

    assert job.sync(pages(site, 5) + pages(other, 5)).fetched == 10
    assert site.requests[1].at - site.requests[0].at >= least - 0.01


def test_a_wait_of_ten_years_is_a_day_and_outlasts_restarts_and_retries(job, serve):
    site = serve(default=Reply(status=429, headers={"Retry-After": 3650 * DAY}))
    other = serve(default=echo)
    job.settings["politeness.per_host"] = 1

    summary = job.sync(pages(site, 5) + pages(other, 5))
    job.sync(pages(site, 6), refresh=True)
    job.crawler.retry()

    assert (summary.deferred, summary.fetched, len(site.requests)) == (5, 5, 1)
    for url in pages(site, 6):
        due = datetime.fromisoformat(job.row(url).next_due).timestamp()
        assert due == pytest.approx(site.requests[0].at + DAY, abs=60)


def test_a_url_that_crashes_its_host_does_not_keep_the_rest_from_being_fetched(job, serve):
    crashes = []

    def restart():
        site.down()
        time.sleep(0.05)
        site.up()

    async def poison(request, writer):
        if not any(crash.is_alive() for crash in crashes):
            crashes.append(threading.Thread(target=restart))
            crashes[-1].start()
        await hang(request, writer)

    site = serve({"/poison": poison, "/to-poison": redirect("/poison")}, default=echo)
    job.settings["retry.max_wait"] = "2s"

    summary = job.sync(pages(site, 5) + site.urls() + pages(site, 60))
    for crash in crashes:
        crash.join()

    assert (summary.result, summary.fetched, summary.failed) == ("finished", 60, 2)


# One more is made if the healthy host has not yet shown that the network works.
@pytest.mark.parametrize(("backoff", "requests"), [("10ms", (2, 3)), ("300ms", (4, 5))])
def test_a_probe_that_hangs_stands_for_those_that_would_have_followed(
    job, serve, backoff, requests
):
    hanging, healthy = serve({"/robots.txt": hang}), serve(default=echo)
    job.settings |= {"fetch.timeout": "200ms", "retry.backoff": backoff, "retry.max_wait": "30s"}

    summary = job.sync(pages(hanging, 3) + pages(healthy, 3))

    assert (summary.fetched, summary.failed) == (3, 3)
    assert len(hanging.log) in requests


def test_hosts_that_hang_leave_workers_for_the_healthy(job, serve):
    hanging = [serve(default=hang) for _ in range(6)]
    healthy = serve(default=Reply(b"x", delay=0.002))
    job.settings |= {"fetch.concurrency": 16, "fetch.timeout": "10m"}
    job.settings["politeness.robots"] = False

    job.start("sync", job.list([url for site in [*hanging, healthy] for url in pages(site, 100)]))

    wait_for(lambda: len(healthy.requests) == 100)
    assert all(site.in_flight for site in hanging)


def test_per_host_holds_through_redirects_and_host_rules(job, serve):
    slow = Reply(b"x", delay=0.01)
    target, special = serve(default=slow), serve(default=slow, address="127.0.0.2")
    senders = [
        serve(default=lambda request: redirect(target.url(request.target))) for _ in range(3)
    ]
    job.settings |= {"politeness.per_host": 3}
    (job.folder / "crawler.toml").write_text('[[host]]\nmatch = "127.0.0.2"\nper_host = 1\n')

    job.cli(
        "sync", job.list([url for site in [*senders, target, special] for url in pages(site, 20)])
    )

    assert tally(job) == {FETCHED: 100}
    assert target.most_in_flight <= 3
    assert special.most_in_flight == 1


def test_a_host_rules_rate_holds_for_redirects_that_come_one_by_one(job, serve):
    target = serve(default=echo, address="127.0.0.2")
    senders = [serve({"/": redirect(target.url(f"/{n}"))}) for n in range(4)]
    job.settings |= {"fetch.concurrency": 1}
    (job.folder / "crawler.toml").write_text('[[host]]\nmatch = "127.0.0.2"\nrate = 5\n')

    job.cli("sync", job.list([site.url("/") for site in senders]))

    assert tally(job) == {FETCHED: 4}
    assert target.log[-1].at - target.log[0].at >= 3 / 5


def test_the_rate_holds_between_the_attempts_at_a_hosts_only_url(job, serve):
    site = serve({"/a": 500})
    job.settings |= {"politeness.rate": 2.5, "politeness.robots": False}
    job.sync(site.urls())
    assert [later.at - earlier.at > 0.15 for earlier, later in pairwise(site.log)] == [True] * 2
