"""Outages of our own blame no URL and no host."""

import os
import resource
import sys

import pytest

from crawler.blame.network import NetworkWatch
from crawler.model.events import Failed
from crawler.model.settings import Settings
from crawler.model.visit import Task, UnblamedFailure
from tests.conftest import wait_for
from tests.support.dns import NO_SUCH_NAME, SERVER_FAILURE, SILENCE, name_server  # noqa: F401
from tests.support.processes import fetchers
from tests.support.site import Reply, redirect, reset
from tests.support.verdicts import Gate, blamed, echo, logged, pages, start_sync, summary_of, tally


def named(site, names):
    return [f"http://{name}.test:{site.port}/{name}" for name in names]


def cut_off_mid_run(job, serve, hosts):
    gates = [Gate(after=5) for _ in range(hosts)]
    sites = [serve(default=gate) for gate in gates]
    process = start_sync(job, [url for site in sites for url in pages(site, 20)])
    wait_for(lambda: all(gate.waiting for gate in gates))
    for site in sites:
        site.down()
        site.default = echo
    return sites, process


def test_all_hosts_refusing_for_a_while_costs_no_budget(job, serve):
    job.settings |= {"retry.attempts": 1, "retry.quarantine_after": 1, "retry.max_wait": "1m"}
    sites, process = cut_off_mid_run(job, serve, 20)
    logged(job, "network.down")
    for site in sites:
        site.up()

    assert summary_of(process)["fetched"] == 400
    assert job.logs("network.up")
    assert not blamed(job)


def test_an_outage_that_outlasts_our_patience_exits_75_and_the_next_sync_goes_on(job, serve):
    job.settings |= {"network.patience": "300ms", "retry.max_wait": "1m"}
    sites, process = cut_off_mid_run(job, serve, 4)

    assert "No URL was blamed" in summary_of(process, 75)["notes"][0]
    assert not blamed(job)
    job.settings["network.patience"] = "1m"
    for site in sites:
        site.up()
    job.sync()
    assert tally(job) == {("fetched", None): 80}


def test_failures_just_before_an_outage_is_noticed_are_discounted(job, serve):
    job.settings |= {"retry.attempts": 1, "retry.quarantine_after": 1, "retry.max_wait": "1m"}
    gates = [Gate(after=1) for _ in range(4)]
    sites, first_hit = [serve(default=gate) for gate in gates], serve(default=reset)
    url = first_hit.url("/a")
    process = start_sync(job, [url, *(url for site in sites for url in pages(site, 20))])
    logged(job, "url.quarantined")
    for site in sites:
        site.down()
    first_hit.down()
    logged(job, "network.down")
    for site in [*sites, first_hit]:
        site.default = echo
        site.up()

    assert summary_of(process)["fetched"] == 81
    assert job.kinds(url) == ["failed", "quarantined", "discounted", "fetched"]
    assert job.crawler.verify().problems == []


def test_starting_with_a_silent_resolver_condemns_nothing(job, serve, dns):
    urls = named(serve(default=echo), "abcde")
    dns.silent = True
    job.settings |= {"network.patience": "200ms", "fetch.timeout": "300ms"}

    summary = job.sync(urls)

    assert (summary.result, summary.pending) == ("network_down", 5)
    assert list(job.crawler.events()) == []
    dns.silent = False
    job.settings["fetch.timeout"] = "5s"
    assert job.sync().fetched == 5


def test_a_resolver_that_comes_back_is_waited_for(job, serve, dns):
    dns.capacity = 0
    process = start_sync(job, named(serve(default=echo), "abcde"))
    assert logged(job, "network.down")[0]["reason"] == "dns"
    dns.capacity = 1000

    assert summary_of(process)["fetched"] == 5
    assert {row.event.kind for row in job.crawler.events()} == {"fetched"}


@pytest.mark.parametrize(
    ("fault", "hosts"), [("server failure", 1), ("server failure", 12), ("silence", 12)]
)
def test_a_resolvers_outage_is_one_outage_though_some_fetchers_know_some_addresses(
    job, serve, dns, fault, hosts
):
    def answer(request):
        if len(site.requests) == 1:
            dns.silent, dns.capacity = fault == "silence", 0
        return Reply("page", delay=0.02)

    site = serve(default=answer)
    job.settings |= {"fetch.processes": 3, "fetch.timeout": "1s", "retry.max_wait": "1m"}
    job.settings["politeness.robots"] = False
    listed = job.list([], "more.txt")
    job.start("run", listed)
    wait_for(lambda: len(job.logs("fetcher.started")) >= 2)
    first = named(site, ["host0"])
    job.list(first, "more.txt")
    wait_for(lambda: site.requests)
    urls = [
        f"{url}/{n}" for url in named(site, [f"host{n}" for n in range(hosts)]) for n in range(40)
    ]
    job.list(first + urls, "more.txt")
    logged(job, "network.down")
    asked = dns.asked.total()
    wait_for(
        lambda: (
            dns.asked.total() > asked + (30 if dns.silent else 500)
            or len(site.requests) > len(urls)
        )
    )
    dns.silent, dns.capacity = False, 1000

    wait_for(lambda: tally(job)["fetched", None] > len(urls))
    logged(job, "network.up")
    assert (len(job.logs("network.down")), len(job.logs("network.up"))) == (1, 1)
    assert not blamed(job)


def test_a_look_up_that_fails_after_the_outage_has_ended_starts_no_new_one():
    def failure(seconds):
        fault = Failed(at=0, reason="dns", blame="us", elapsed_ms=seconds * 1000)
        return UnblamedFailure(Task(1, "", ""), fault)

    watch = NetworkWatch(Settings(), {}, 0)
    watch.failed("http://a.test", failure(5), 10, worked=False)
    [witness] = watch.witnesses_to_ask(20, bool)
    watch.witness_replied(witness, 20, answered=True)
    watch.failed("http://b.test", failure(5), 22, worked=False)
    assert watch.down_since is None
    watch.failed("http://b.test", failure(5), 30, worked=False)
    assert watch.down_since == 30


@pytest.mark.parametrize("seconds", [3, 6])
def test_a_slow_name_is_waited_for_after_many_quick_ones(job, serve, dns, seconds):
    site = serve()
    dns.delays["slow.test"] = seconds
    [slow] = named(site, ["slow"])
    quick = named(site, [f"host{n}" for n in range(60)])
    site.default = lambda r: redirect(slow) if len(site.requests) == 60 else "a"
    job.settings |= {"retry.attempts": 1, "fetch.timeout": seconds + 3}

    done = job.cli("sync", job.list(quick))

    assert tally(job) == {("fetched", None): 60}
    assert site.targets[-1] == "/slow"
    assert "host.paused" not in done.stderr
    assert "network.down" not in done.stderr


def test_a_lost_query_is_sent_again_and_a_late_no_such_name_is_heard(job, serve, dns):
    dns.answers = {"lost.test": SILENCE, "gone.test": NO_SUCH_NAME}
    dns.delays["gone.test"] = 2.5
    lost, gone = urls = named(serve(default=echo), ["lost", "gone"])
    job.settings |= {"retry.attempts": 1, "retry.max_wait": "100ms", "fetch.timeout": "10s"}
    process = start_sync(job, urls)
    wait_for(lambda: dns.asked["lost.test"] >= 2)
    del dns.answers["lost.test"]

    summary_of(process)

    assert job.kinds(lost) == ["fetched"]
    assert job.events(gone)[-1].detail == "gone.test does not exist"


def test_a_proxy_whose_name_does_not_exist_is_one_outage(job, serve, dns, monkeypatch):
    dns.answers["proxy.test"] = NO_SUCH_NAME
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.test:9")
    job.settings["network.patience"] = "500ms"
    done = job.cli("sync", job.list(pages(serve(), 3)))
    events = [line["event"] for line in done.logs]
    assert (done.code, events.count("network.down"), events.count("network.up")) == (75, 1, 0)


@pytest.mark.parametrize("alive", [0, 2])
def test_a_list_of_mostly_dead_hosts_is_no_outage(job, serve, dns, alive):
    closed = serve()
    closed.down()
    dns.answers = {f"gone{n}.test": NO_SUCH_NAME for n in range(20)}
    urls = named(closed, [f"{kind}{n}" for kind in ("gone", "shut") for n in range(20)])

    done = job.cli("sync", job.list(urls + pages(serve(default=echo), alive)), "--fail-on=failed")

    assert done.code == 3
    assert "network.down" not in done.stderr
    assert (tally(job)["failed", "dns"], tally(job)["failed", "connection"]) == (20, 20)


def test_hosts_that_died_together_are_given_up_while_an_older_one_answers(job, serve):
    sites = [serve(default=echo) for _ in range(8)]
    job.sync([site.url("/0") for site in sites])
    for site in sites[1:]:
        site.down()
    job.settings["network.patience"] = "20s"

    summary = job.sync([site.url(path) for site in sites[1:4] for path in ("/0", "/1")])

    assert (summary.result, summary.failed) == ("finished", 3)


def test_a_witness_that_only_a_redirect_led_to_gets_no_credentials(job, serve):
    target, gate = serve(default=echo), Gate(after=1)
    site = serve({"/a": redirect(target.url("/a"))}, default=gate)
    rule = "[[host]]\nmatch = '127.0.0.1'\nheaders = { X-Api-Key = 'secret' }"
    (job.folder / "crawler.toml").write_text(rule)
    start_sync(job, [site.url("/a"), *pages(site, 3)])
    wait_for(lambda: gate.waiting and target.requests)
    site.down()

    wait_for(lambda: target.hits("/robots.txt") > 1)

    assert not any("x-api-key" in request.headers for request in target.log)


@pytest.mark.parametrize("processes", [1, 4])
def test_look_ups_are_bounded_shared_and_cached(job, serve, dns, monkeypatch, processes):
    monkeypatch.setattr("crawler.net.resolver._LOOKUPS_A_CHANNEL", 40)  # none fails at a change
    site, names = serve(default=echo), [f"host{n}" for n in range(300)]
    dns.capacity, dns.delay = 50, 0.005
    dns.answers = {f"{name}.test": NO_SUCH_NAME for name in names[::15]}
    job.settings |= {"politeness.robots": False, "fetch.processes": processes}

    job.sync([url + path for url in named(site, names) for path in "ab"])

    assert tally(job) == {("fetched", None): 560, ("failed", "dns"): 40}
    assert dns.most_in_flight <= 50
    asked = [dns.asked[f"{name}.test"] for name in names if f"{name}.test" not in dns.answers]
    # The queries in flight are sent again if this process, and so the server, stalls for a moment.
    assert sum(count > processes for count in asked) <= 22


def test_no_such_name_is_told_apart_from_no_answer(job, serve, dns):
    dns.answers = {"gone.test": NO_SUCH_NAME, "mute.test": SILENCE, "lame.test": SERVER_FAILURE}
    urls = named(serve(), ["gone", "mute", "lame"])
    job.settings |= {"retry.attempts": 1, "fetch.timeout": "750ms"}

    assert job.sync(urls).failed == 3

    gone, mute, lame = (job.events(url)[-1].detail for url in urls)
    assert gone == "gone.test does not exist"
    assert mute.startswith("no answer for mute.test")
    assert lame.startswith("no answer for lame.test")


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limits")
def test_running_out_of_descriptors_is_waited_out(job, serve):
    gate = Gate(after=5)
    site = serve(default=gate)
    process = start_sync(job, pages(site, 100))
    wait_for(lambda: gate.waiting and any(job.store.glob("packs/*")) and job.logs("sync.progress"))
    limits = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    pids = [process.pid, *fetchers(process)]
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    gate.open()
    assert os.strerror(24).lower() in logged(job, "network.down")[0]["detail"].lower()
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)

    assert summary_of(process)["fetched"] == 100
    assert not blamed(job)


def test_a_low_descriptor_limit_lowers_the_concurrency(job, serve, dns):
    urls = named(serve(default=echo), [f"host{n}" for n in range(150)])

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))

    assert summary_of(start_sync(job, urls, preexec_fn=limit))["fetched"] == 150
    assert job.logs("fetch.concurrency_lowered")
    assert not job.logs("network.down")


@pytest.mark.parametrize(
    ("size", "count", "message"),
    [(6 << 20, 2, "write a large body"), (100_000, 40, "write a pack"), (0, 4000, "can't use")],
    ids=["large body", "pack", "commit"],
)
def test_a_full_disk_stops_the_sync_and_blames_no_url(job, serve, size, count, message):
    site = serve(default=lambda request: request.target.encode().ljust(size))
    urls = pages(site, count)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500_000, 1500_000))

    done = job.cli("sync", job.list(urls), preexec_fn=limit)

    assert site.requests
    assert done.code == 1
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert {row.event.kind for row in job.crawler.events()} <= {"fetched"}
    job.sync()
    assert tally(job) == {("fetched", None): count}
    assert job.crawler.body(urls[0]) == b"/0".ljust(size)
    assert job.crawler.verify().problems == []
