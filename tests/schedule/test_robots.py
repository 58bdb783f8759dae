"""robots.txt: reading it, asking for it, and keeping to it."""

import ast
import re
import time

import pytest

from crawler.schedule import robots
from tests.support.paths import PUBLIC
from tests.support.site import Reply, redirect

SUITE = PUBLIC / "robots"
CLOSED = "User-agent: *\nDisallow: /\n"

# Where the suite expects what RFC 9309 does not.
DIFFERENCES = {
    # The RFC has no special rule for index.html.
    ("index-page", "foobot", "http://foo.com/allowed-slash/"),
    # It compares paths after normalising their escapes (2.2.2).
    ("non-ascii-paths", "FooBot", "http://foo.bar/foo/bar/ツ"),
    ("non-ascii-paths", "FooBot", "http://foo.bar/foo/bar/baz"),
    # A product token holds no space (2.2.1), so we go by the first word.
    ("user-agent-name", "Foo Bar", "http://foo.bar/x/y"),
}


def allows(content, path, agent=None):
    rules = robots.select_rules(
        content.encode(errors="surrogateescape"), robots.product_token(agent)
    )
    return robots.RobotsRules(rules).allows(f"http://a.test{path}")


def suite_cases(file):
    string = r'"(?:[^"\\\n]|\\.)*"'
    case = {}
    for key, value in re.findall(rf"(\w+):\s*((?:{string}\s*)+|[A-Z]+)", file.read_text("latin-1")):
        texts = [ast.literal_eval(text).encode("latin-1") for text in re.findall(string, value)]
        case[key] = b"".join(texts) if texts else value
        if key == "expected_outcome":
            agent, url = case["useragent"].decode(), case["testurl"].decode()
            yield case["robotstxt"], agent, url, value == "ALLOWED"


@pytest.mark.skipif(not SUITE.is_dir(), reason="needs the public test files")
def test_the_public_suite_passes_but_for_the_listed_differences():
    checked, differences = 0, set()
    for file in SUITE.glob("*.textproto"):
        for content, agent, url, expected in suite_cases(file):
            rules = robots.RobotsRules(robots.select_rules(content, robots.product_token(agent)))
            checked += 1
            if rules.allows(url) != expected:
                differences.add((file.stem, agent, url))
    assert checked == sum(
        f.read_bytes().count(b"expected_outcome") for f in SUITE.glob("*.textproto")
    )
    assert differences == DIFFERENCES


@pytest.mark.parametrize(
    ("content", "path", "agent", "expected"),
    [
        ("User-agent: ledger\nDisallow: /", "/a", None, True),
        (CLOSED + "User-agent: Ledger-Crawler/1.0\nAllow: /", "/a", None, True),
        (
            "User-agent: ledger-crawler\nCrawl-delay: 1\nUser-agent: b\nDisallow: /",
            "/a",
            None,
            False,
        ),
        ("User-agent: mybot\nDisallow: /", "/a", "Mozilla/5.0 (compatible; MyBot/2.0)", False),
        (CLOSED + "Allow: /a/index.html", "/a/", None, False),
        (CLOSED + "Allow: /a/index.html", "/a/index.html", None, True),
        (CLOSED + "Allow: /a/index.html\nAllow: /b/", "/b/", None, True),
        ("User-agent: *\nDisallow: /café", "/caf%C3%A9", None, False),
        ("User-agent: *\nDisallow: /admin/\nAllow: /*?p=", "/admin/x?p=1", None, False),
        ("User-agent: *\nAllow: /public/\nDisallow: /*?a&b", "/public/x?a&b", None, True),
        ("User-agent: *\nDisallow: /%61%62\nAllow: /abc", "/abc", None, True),
        ("User-agent: *\nDisallow: /caf%E9", "/caf%e9", None, False),
        ("User-agent: *\nDisallow: /caf%E9", "/caf%E8", None, True),
        ("User-agent: *\nDisallow: /caf\udce9", "/caf%E9", None, False),
        ("User-agent: *\nDisallow: /a%2fb", "/a/b", None, True),
        ("User-agent: *\nDisallow: /a%2A%24", "/a*$", None, False),
        ("User-agent: *\nDisallow: /a%2A", "/ab", None, True),
        ("User-agent: *\nDisallow: /*.pdf$", "/a.pdf.pdf", None, False),
        ("User-agent: *\nDisallow: /ab*b$", "/ab", None, True),
        ("User-agent: *\nDisallow: /" + "*a" * 200 + "b", "/" + "a" * 4000, None, True),
        ("User-agent: *\nDisallow:", "/a", None, True),
        ("<html>Disallow: /</html>", "/a", None, True),
    ],
)
def test_groups_and_paths(content, path, agent, expected):
    assert allows(content, path, agent) == expected


def test_a_rule_that_the_size_limit_cuts_is_dropped():
    start = "User-agent: *\nDisallow: /early\n#"
    content = start.ljust(robots.MAX_SIZE - len("\nDisallow: /")) + "\nDisallow: /late"
    assert [allows(content, path) for path in ("/early", "/late", "/a")] == [False, True, True]


@pytest.mark.parametrize(("text", "delay"), [("2.5", 2.5), ("soon", 0), ("-1", 0), ("1e12", 86400)])
def test_crawl_delay_is_a_number_of_seconds_up_to_a_day(text, delay):
    assert robots.RobotsRules(f"Crawl-delay: {text}").crawl_delay == delay


@pytest.mark.parametrize(
    ("lines", "delay"),
    [
        ("User-agent: *|Crawl-delay: 1|User-agent: slowbot|Crawl-delay: 300", 1),
        ("User-agent: slowbot|Crawl-delay: 300|User-agent: *|Crawl-delay: 1", 1),
        ("User-agent: *|Crawl-delay: 1|User-agent: slowbot|Disallow: /a|Crawl-delay: 300", 1),
        ("User-agent: ledger-crawler|Crawl-delay: 1|User-agent: *|Crawl-delay: 300", 1),
        ("User-agent: slowbot|Crawl-delay: 300|User-agent: *|Disallow: /a", 0),
        ("User-agent: *|User-agent: slowbot|Disallow: /a|Crawl-delay: 300", 300),
    ],
)
def test_a_crawl_delay_is_for_the_names_just_above_it(lines, delay):
    rules = robots.select_rules(lines.replace("|", "\n").encode(), robots.product_token(None))
    assert robots.RobotsRules(rules).crawl_delay == delay


def test_a_closed_site_is_not_asked_until_the_setting_changes(job, serve):
    site = serve({"/robots.txt": "\ufeff" + CLOSED, "/a": "a", "/b": "b"})
    assert job.sync(site.urls()).disallowed == 2
    assert set(job.states().values()) == {("disallowed", "robots")}
    assert job.sync().skipped == 2
    assert job.sync(force=True).disallowed == 2
    assert site.targets == []

    job.settings["host"] = [{"match": "127.0.0.1", "robots": False}]
    assert job.sync().fetched == 2


@pytest.mark.parametrize("status", [503, 500, 429])
def test_an_unreachable_file_puts_the_site_off_and_blames_no_url(job, serve, status):
    job.settings["retry.max_wait"] = "100ms"
    site = serve({"/robots.txt": status, "/a": "a"})
    assert job.sync(site.urls()).deferred == 1
    row = job.row(site.url("/a"))
    assert (row.reason, row.failures, row.first_bad) == ("robots_unreachable", 0, None)
    assert site.targets == []

    site.routes["/robots.txt"] = 404
    assert job.crawler.retry().fetched == 1


@pytest.mark.parametrize(
    "answer", [404, 401, 403, redirect("/robots.txt"), redirect("ftp://a.test/")]
)
def test_an_unavailable_file_allows_everything(job, serve, answer):
    site = serve({"/robots.txt": answer, "/a": "a"})
    assert job.sync(site.urls()).fetched == 1


def test_the_file_is_kept_across_runs_until_it_expires(job, serve, monkeypatch):
    site = serve({"/robots.txt": ["User-agent: *\nDisallow: /b", CLOSED]}, default="page")
    job.sync(site.urls(["/a"]))
    assert job.sync(site.urls(["/a", "/b", "/c"])).counts["disallowed"] == 1
    assert site.hits("/robots.txt") == 1

    fetched_at = job.events(site.url("/b"))[0].retry_at - robots.LIFETIME
    assert fetched_at == pytest.approx(site.log[0].at, abs=30)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + robots.LIFETIME)
    job.sync(site.urls(["/d"]))
    assert (site.hits("/robots.txt"), job.row(site.url("/d")).state) == (2, "disallowed")


def test_five_redirects_are_followed_and_the_rules_apply_to_the_first_host(job, serve):
    other = serve({f"/{n}": redirect(f"/{n + 1}") for n in range(4)} | {"/4": CLOSED, "/a": "a"})
    site = serve({"/robots.txt": redirect(other.url("/0")), "/a": "a"})
    job.sync([site.url("/a"), other.url("/a")])
    assert [job.row(s.url("/a")).state for s in (site, other)] == ["disallowed", "fetched"]


def test_the_target_of_a_redirect_is_held_to_its_own_hosts_rules(job, serve):
    other = serve({"/robots.txt": CLOSED, "/b": "b"})
    site = serve({"/a": redirect(other.url("/b"))})
    job.sync(site.urls())
    [event] = job.events(site.url("/a"))
    assert (event.kind, event.final_url, other.targets) == ("disallowed", other.url("/b"), [])


def test_a_retry_reads_the_file_of_a_redirects_target_again(job, serve):
    target = serve({"/robots.txt": [CLOSED, 404], "/a": b"body"})
    site = serve({"/a": redirect(target.url("/a"))})
    assert job.sync(site.urls()).disallowed == 1
    assert job.crawler.retry().fetched == 1


def test_crawl_delay_spaces_requests_and_allows_one_at_a_time(job, serve):
    site = serve({"/robots.txt": "User-agent: *\nCrawl-delay: 0.2"}, default=Reply("page"))
    assert job.sync(site.urls(f"/{n}" for n in range(4))).fetched == 4
    assert site.log[-1].at - site.log[0].at >= 0.6
    assert site.most_in_flight == 1


def test_a_long_crawl_delay_leaves_urls_pending_also_in_the_next_run(job, serve):
    slow = serve({"/robots.txt": "User-agent: *\nCrawl-delay: 3600"}, default="page")
    quick = serve({"/a": "a"})
    summary = job.sync(slow.urls(["/1", "/2", "/3"]) + quick.urls())
    assert (summary.fetched, summary.pending) == (2, 2)
    assert "Crawl-delay" in " ".join(summary.notes)
    assert job.sync().pending == 2
    assert len(slow.requests) == 1


def test_per_host_and_rate_are_kept_and_a_host_table_overrides_them(job, serve):
    sites = [serve(default=Reply("page", delay=0.02)) for _ in range(3)]
    job.settings["host"] = [
        {"match": f"127.0.0.1:{sites[1].port}", "per_host": 1},
        {"match": f"127.0.0.1:{sites[2].port}", "rate": 40},
    ]
    assert job.sync([site.url(f"/{n}") for site in sites for n in range(25)]).fetched == 75
    assert sites[0].most_in_flight <= 4
    assert sites[1].most_in_flight == 1
    assert sites[2].log[-1].at - sites[2].log[0].at >= 20 / 40
