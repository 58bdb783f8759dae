"""Following links."""

import random
import re
import signal
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest

from crawler import Selector, Source, UsageError
from crawler.links import traps
from crawler.links.limits import LinkLimits
from crawler.store import opening
from crawler.store.db.layout import Layout
from tests.conftest import wait_for
from tests.support.dns import name_server  # noqa: F401
from tests.support.format_1 import as_format_1
from tests.support.site import Reply, html, redirect, tagged


def page(*links, text=""):
    return html(f"<html>{text}" + "".join(f'<a href="{link}">x</a>' for link in links))


def follow(job, url, **options):
    refresh = options.pop("refresh", False)
    return job.crawler.sync(Source(url=url, follow=True, **options), refresh=refresh)


def listed(job, site):
    return {r.url.removeprefix(site.origin) for r in job.crawler.urls() if not r.delisted}


def changes(job, after=0):
    with job.crawler.reading() as db:
        sql = "SELECT change, urls.url FROM changes JOIN events USING (seq) JOIN urls ON id = events.url"
        return sorted(db.execute(f"{sql} WHERE seq > ?", (after,)))


def test_pages_stay_under_the_start_folder_and_assets_come_from_the_whole_site(job, serve):
    other = serve(default="elsewhere")
    start = f'<link rel=stylesheet href="/s.css"><img src="{other.url("/i.png")}">'
    site = serve(
        {
            "/guide/": page("a?utm_source=x", "/blog/", other.url("/page"), text=start),
            "/guide/a": page("./", "b#top", text='<a rel=nofollow href="secret">'),
            "/guide/b": html('<a href="hidden">', headers={"X-Robots-Tag": "nofollow"}),
            "/s.css": Reply(
                "a { background: url(img/bg.png) }", headers={"Content-Type": "text/css"}
            ),
            "/img/bg.png": b"png",
        }
    )

    summary = job.cli("sync", site.url("/guide/"), "--follow", "--json").json

    assert sorted(site.targets) == sorted(site.routes.keys() - {"/robots.txt"})
    assert (summary["fetched"], summary["pending"], other.log) == (5, 0, [])
    assert job.row(site.url("/guide/b")).found_on == [site.url("/guide/a")]
    site.log.clear()
    assert job.sync().skipped == 4
    assert site.targets == ["/guide/"]


def test_the_scope_moves_with_a_start_url_that_redirects(job, serve):
    new = serve({"/v2/": page("a", "/old/x"), "/v2/a": page()})
    old = serve({"/old/": redirect(new.url("/v2/"), 301)})
    follow(job, old.url("/old/"))
    assert new.targets == ["/v2/", "/v2/a"]

    new.routes |= {"/v3/": page("b"), "/v3/b": page(text="b")}
    old.routes["/old/"] = redirect(new.url("/v3/"))
    job.sync()
    assert listed(job, new) == {old.url("/old/"), "/v3/b"}


@pytest.mark.parametrize(
    ("external", "asked", "kept"),
    [("ignore", [], []), ("assets", ["/i.png"], ["/i.png"]), ("check", ["/i.png", "/p"], [])],
)
def test_external(job, serve, external, asked, kept):
    other = serve({"/i.png": b"png", "/p": page("deeper")})
    site = serve({"/": page(other.url("/p"), text=f'<img src="{other.url("/i.png")}">')})
    follow(job, site.url("/"), external=external)
    assert sorted(other.targets) == asked
    rows = job.crawler.urls(Selector(host=(other.origin,)))
    assert [row.url for row in rows if row.sha256] == other.urls(kept)
    assert job.sync().fetched == 0


def chain(length):
    return {f"/{n}": page(str(n + 1), text=f'<img src="{n}.png">') for n in range(length)}


def test_a_changed_scope_applies_to_stored_pages_without_refetching_them(job, serve):
    site = serve(chain(5) | {"/5": page()}, default=lambda request: request.target)
    follow(job, site.url("/0"), max_depth=1)
    assert listed(job, site) == {"/0", "/1", "/0.png", "/1.png"}

    site.log.clear()
    follow(job, site.url("/0"), exclude=("*.png",))
    assert listed(job, site) == {f"/{n}" for n in range(6)}
    assert site.targets.count("/1") == 0

    site.log.clear()
    follow(job, site.url("/0"), include=("/1", "/2"))
    assert listed(job, site) == {"/0", "/1", "/2", "/0.png", "/1.png", "/2.png"}
    assert sorted(site.targets) == ["/0", "/2.png"]
    assert job.crawler.verify().problems == []


def test_following_can_be_turned_on_for_pages_that_a_list_fetched(job, serve):
    site = serve({"/": tagged('<a href="a">', '"1"'), "/a": page("b"), "/b": page()})
    job.sync(site.urls(["/", "/a"]))
    site.log.clear()
    follow(job, site.url("/"))
    assert sorted(site.targets) == ["/", "/b"]


def test_every_url_of_a_list_can_be_a_start(job, serve):
    site = serve({"/a/": page("1", "/c/"), "/b/": page("2"), "/a/1": "1", "/b/2": "2"})
    job.crawler.sync(Source(list=str(job.list(site.urls(["/a/", "/b/"]))), follow=True))
    assert listed(job, site) == {"/a/", "/b/", "/a/1", "/b/2"}
    job.sync(site.urls(["/a/"]))
    assert listed(job, site) == {"/a/", "/a/1"}


def test_the_page_limit_is_named(job, serve):
    site = serve({"/": page(*map(str, range(50)))}, default=lambda request: request.target)
    summary = follow(job, site.url("/"), max_pages=10)
    assert summary.fetched == 10
    assert "max_pages stopped 41 links" in summary.notes[0]
    assert "max_pages  41, such as" in job.cli("status").text
    assert follow(job, site.url("/"), max_pages=20).fetched == 10
    assert job.crawler.status().stopped_links[0]["links"] == 31


def test_scope_options_without_follow_are_refused(job):
    with pytest.raises(UsageError, match="follow"):
        job.crawler.sync(Source(url="http://127.0.0.1:9/", max_depth=2))


def test_a_link_that_was_fixed_stops_failing(job, serve):
    site = serve({"/": page("a"), "/a": page("typo"), "/right": page()})
    check = ("sync", site.url("/"), "--follow", "--fail-on", "unavailable,failed")
    assert job.cli(*check).code == 3
    assert site.url("/a") in job.cli("explain", site.url("/typo")).text

    site.routes["/a"] = page("right")

    assert job.cli(*check).code == 0
    assert job.row(site.url("/typo")).delisted


def test_pages_that_only_link_to_each_other_are_delisted_and_can_return(job, serve):
    site = serve({"/": page("a", "c"), "/a": page("b"), "/b": page("a"), "/c": page()})
    follow(job, site.url("/"))
    site.routes["/"] = page("c")
    job.sync()
    assert listed(job, site) == {"/", "/c"}

    site.routes["/"] = page("c", "b")
    site.log.clear()
    job.sync()
    assert listed(job, site) == {"/", "/a", "/b", "/c"}
    assert site.targets == ["/"]


def test_a_link_that_moves_between_pages_removes_nothing(job, serve):
    site = serve({"/": page("a", "x"), "/a": page(), "/x": page(text="x")})
    follow(job, site.url("/"))
    site.routes |= {"/": page("a"), "/a": page("x", text="now")}
    job.sync(refresh=True)
    assert "removed" not in dict(changes(job))


@pytest.mark.parametrize("fault", [500, 403, 404])
def test_a_page_that_fails_keeps_its_links(job, serve, fault):
    site = serve({"/": page("a"), "/a": page(text="a")})
    follow(job, site.url("/"))
    site.routes["/"] = fault
    job.sync()
    assert listed(job, site) == {"/", "/a"}


def test_changes_hold_exactly_what_changed(job, serve):
    def version(n, text, links=()):
        body = page(*links, text=f"{n} {text}").body
        return html(body) if n % 10 == 0 else tagged(body, f'"{text}"')

    site = serve({"/": page(*(f"p{n}" for n in range(99)))})
    site.routes |= {f"/p{n}": version(n, "old") for n in range(99)}
    follow(job, site.url("/"))
    cursor = job.crawler.status().events
    site.routes |= {f"/p{n}": version(n, "new", ["n1", "n2"]) for n in (1, 2, 10)}
    site.routes |= {"/n1": page(text="1"), "/n2": page(text="2"), "/p5": 410}

    job.sync(refresh=True)

    assert [(change, url.removeprefix(site.origin)) for change, url in changes(job, cursor)] == [
        *(("added", path) for path in ("/n1", "/n2")),
        *(("changed", path) for path in ("/p1", "/p10", "/p2")),
        ("removed", "/p5"),
    ]


def _traps(request):
    target = request.target
    if found := re.fullmatch(r"/cal/(\d+)/(\d+)", target):
        month = int(found[1]) * 12 + int(found[2]) - 1
        steps = (f"/cal/{m // 12}/{m % 12 + 1:02}" for m in (month - 1, month + 1))
        return page(*steps, text=target)
    if target.startswith("/loop/"):
        return page("more/", text=target)
    if target.startswith("/shop"):
        return page(*(f"?f={random.Random(target + n).random()}" for n in "abc"), text=target)
    return page(text=target)


def test_traps_are_stopped_and_named(job, serve):
    real = [f"/real{n}" for n in range(20)]
    site = serve({"/": page(*real, "/loop/", "/cal/2026/01", "/shop")}, default=_traps)

    summary = follow(job, site.url("/"))

    assert set(real) <= set(site.targets)
    assert len(site.requests) < 1300
    rules = {stop["rule"] for stop in job.crawler.status().stopped_links}
    assert rules == {"repeating_path", "calendar", "endless_parameters"}
    assert all(rule in " ".join(summary.notes) for rule in rules)


def test_a_long_archive_that_keeps_leading_to_articles_is_no_trap(job, serve):
    months = [f"/{2000 + n // 12}/{n % 12 + 1:02}/" for n in range(230)]
    routes = {
        now: page(then, "story") for now, then in zip(months, months[1:] + months[:1], strict=True)
    }
    site = serve({"/": page(months[0])} | routes, default=lambda request: request.target)
    assert follow(job, site.url("/")).fetched == 461


def test_a_page_that_can_not_be_parsed_is_fetched_with_a_note(job, serve):
    site = serve({"/": html("<" * 1_100_000)})
    summary = follow(job, site.url("/"))
    assert summary.fetched == 1
    assert job.events(site.url("/"))[0].note.startswith("not parsed")
    assert summary.notes[0].startswith(f"Links may be missing: {site.url('/')} is not parsed")


def test_a_page_large_enough_to_be_spooled_is_read_too(job, serve):
    site = serve({"/": page("a", text=" " * 5_000_000), "/a": page()})
    assert follow(job, site.url("/")).fetched == 2


def test_without_bodies_pages_are_still_read_and_turning_them_on_fetches_them(job, serve):
    site = serve({"/": page("a"), "/a": page("b"), "/b": page()})
    job.settings["fetch.bodies"] = False
    assert follow(job, site.url("/")).fetched == 3
    assert [row.sha256 for row in job.crawler.urls()] == [None] * 3
    job.settings["fetch.bodies"] = True
    assert job.sync().fetched == 3
    assert job.crawler.body(site.url("/b")) == b"<html>"


def test_a_start_urls_password_serves_its_own_site_only(job, serve):
    other = serve(default="x")
    site = serve({"/": page("a", other.url("/x")), "/a": page()})
    follow(job, site.url("/").replace("://", "://me:pw@"), external="check")
    assert [r.headers.get("authorization") for r in site.requests] == ["Basic bWU6cHc="] * 2
    assert "authorization" not in other.requests[0].headers


def test_a_killed_crawl_finds_every_page(job, serve):
    def tree(request):
        n = int(request.target[2:])
        return html(
            page(*(f"n{c}" for c in (2 * n, 2 * n + 1) if c < 400), text=n).body, delay=0.01
        )

    site = serve(default=tree)
    for seen in (40, 150, 300):
        process = job.start("sync", site.url("/n1"), "--follow")
        wait_for(lambda seen=seen: len(site.requests) >= seen)
        process.send_signal(signal.SIGKILL)
        process.wait()
    job.sync()
    assert job.crawler.status().states["fetched"] + job.crawler.status().states["unchanged"] == 399
    assert job.crawler.verify().problems == []


def test_dropping_a_source_delists_all_that_it_reached(job, serve):
    site = serve({"/": page("a"), "/a": page()})
    follow(job, site.url("/"))
    assert job.crawler.drop(site.url("/")) == 2
    assert job.crawler.body(site.url("/a")) == b"<html>"


def test_the_scope_stays_when_a_start_redirects_within_it(job, serve):
    site = serve(
        {"/docs/": redirect("intro/start/"), "/docs/intro/start/": page("/docs/api", "/x")}
    )
    summary = job.cli("sync", site.url("/docs/"), "--follow")
    assert listed(job, site) == {"/docs/", "/docs/api"}
    assert f"is pages under {site.url('/docs/')}\n" in summary.text


@pytest.mark.parametrize(
    ("first", "then", "folder", "pages"),
    [
        (["/guide/a", "/shop/b"], ["/guide/a", "/shop/b", "/shop/c"], "/guide/", {"/guide/a"}),
        (["/shop/b"], ["/guide/a", "/shop/b"], "/", {"/guide/a", "/shop/b"}),
    ],
)
def test_the_folder_of_a_start_without_a_slash_is_decided_once(
    job, serve, first, then, folder, pages
):
    site = serve({"/guide": page(*first)}, default=lambda request: request.target)
    scope = f"The scope of {site.url('/guide')} is pages under {site.url(folder)}"
    assert follow(job, site.url("/guide")).notes == [scope]

    site.routes["/guide"] = page(*then)
    assert job.sync().notes == [scope]
    follow(job, site.url("/guide"), max_depth=9)
    assert listed(job, site) == {"/guide", *pages}


def test_a_source_from_format_1_keeps_its_rule_for_the_folder(job, serve):
    site = serve({"/guide": 404}, default=lambda request: request.target)
    follow(job, site.url("/guide"))
    as_format_1(job.store)
    site.routes["/guide"] = page("/guide/a", "/shop/b")
    job.sync()
    follow(job, site.url("/guide"), max_depth=9)
    assert listed(job, site) == {"/guide", "/guide/a", "/shop/b"}


@pytest.mark.parametrize(("own", "twin"), [("a.test", "www.a.test"), ("www.a.test", "a.test")])
def test_a_www_twin_is_the_same_site(job, serve, dns, own, twin):
    dns.answers["www.a.test"] = "127.0.0.1"
    site = serve({"/d/a": page("b", text="<img src=/i.png>")}, default="x", name=own)
    site.routes["/d/"] = page(f"//{twin}:{site.port}/d/a", f"//{twin}:{site.port}/outside")
    follow(job, site.url("/d/"))
    assert sorted(site.targets) == ["/d/", "/d/a", "/d/b", "/i.png"]


def test_a_session_in_every_link_gives_each_page_once(job, serve):
    def route(request):
        return page(*(f"/{name};jsessionid={len(site.log)}" for name in ("", "a", "b")))

    site = serve(default=route)
    follow(job, site.url("/"))
    assert sorted(site.targets) == ["/", "/a", "/b"]


def test_a_meta_tag_is_for_the_name_in_our_user_agent(job, serve):
    site = serve({"/": page("a", text="<meta name=mybot content=nofollow>"), "/a": page()})
    job.settings["fetch.user_agent"] = "MyBot/1.0"
    assert follow(job, site.url("/")).fetched == 1
    del job.settings["fetch.user_agent"]
    assert job.sync().fetched == 1


NOFOLLOW = {
    "rel": html("<a rel=nofollow href=gone></a><a rel=nofollow href=good>"),
    "meta": page("gone", "good", text="<meta name=robots content=nofollow>"),
    "header": html(page("gone", "good").body, headers={"X-Robots-Tag": "none"}),
}


@pytest.mark.parametrize("how", NOFOLLOW)
def test_a_link_check_asks_for_nofollow_links_and_follows_them_no_further(job, serve, how):
    site = serve({"/": page("a"), "/a": NOFOLLOW[how], "/good": page("beyond")})
    sync = ("sync", site.url("/"), "--follow", "--out", "out")
    job.cli(*sync)
    assert site.targets == ["/", "/a"]
    files, before = sorted((job.folder / "out").rglob("*.html")), changes(job)

    assert job.cli(*sync, "--fail-on", "unavailable").code == 3
    assert job.row(site.url("/gone")).found_on == [site.url("/a")]

    site.routes["/a"] = replace(
        NOFOLLOW[how], body=NOFOLLOW[how].body + "<a rel=nofollow href=new>"
    )
    job.cli(*sync, "--refresh", "--exclude", "*.zip")
    assert listed(job, site) == {"/", "/a", "/gone", "/good"}
    assert sorted((job.folder / "out").rglob("*.html")) == files
    assert changes(job) == [*before, ("changed", site.url("/a"))]


def test_checking_external_links_includes_nofollow_ones(job, serve):
    other = serve()
    site = serve({"/": html(f'<a rel="ugc nofollow" href="{other.url("/gone")}">')})
    assert follow(job, site.url("/"), external="check").unavailable == 1


def test_nofollow_can_be_ignored(job, serve):
    site = serve({"/": NOFOLLOW["header"], "/good": page("beyond")})
    job.cli("sync", site.url("/"), "--follow")
    job.cli("sync", site.url("/"), "--follow", "--ignore-nofollow")
    assert listed(job, site) == {"/", "/gone", "/good", "/beyond"}


@pytest.mark.parametrize("bodies", [True, False])
def test_a_page_that_was_first_only_checked_is_followed_when_a_link_allows_it(job, serve, bodies):
    site = serve(
        {"/": page("slow", text="<a rel=nofollow href=a></a>"), "/a": page("b"), "/b": "b"}
    )
    site.routes["/slow"] = html(page("a").body, delay=0.3)
    job.settings["fetch.bodies"] = bodies
    follow(job, site.url("/"), external="check")
    assert job.states()[site.url("/b")] == ("fetched", None)


def finite(size, children=10, related=10):
    def links(n):
        near = random.Random(n).sample(range(size), related)
        below = range(children * n + 1, min(children * (n + 1) + 1, size))
        return [f"/p/{other}.html" for other in (*below, *near)]

    return links


def pages_let_in(links, folder):
    """How many pages `/p/N.html` the trap rules let a crawl reach, without a server."""
    with closing(opening.read(Layout(folder / "none"), missing_ok=True)) as db:
        limits, site, pages = LinkLimits(db, 1), "https://a.test", ["https://a.test/p/0.html"]
        depths = dict.fromkeys(pages, 0)
        for url in islice(pages, 60_000):
            named = [site + link for link in links(int(url[17:-5]))]
            if new := [link for link in dict.fromkeys(named) if link not in depths]:
                stopped = limits.trapped(1, url, depths[url], new, set(new))
                new = [link for link in new if link not in stopped]
                depths |= dict.fromkeys(new, depths[url] + 1)
                pages += new
    return len(pages)


@pytest.mark.parametrize(("children", "related"), [(10, 10), (3, 1)])
def test_a_finite_site_of_numbered_pages_is_no_trap(tmp_path, children, related):
    assert pages_let_in(finite(50_000, children, related), tmp_path) == 50_000


def test_an_endless_chain_that_widens_now_and_then_is_stopped(tmp_path):
    def links(n):
        return [f"/p/{n + step}.html" for step in ((1, 2, 3) if n % 6 == 0 else (1,))]

    assert pages_let_in(links, tmp_path) < 5000


def test_a_finite_site_is_fetched_whole_and_a_chain_beside_it_is_stopped(job, serve, monkeypatch):
    def route(request):
        n = int(re.search(r"(\d+)\.html", request.target)[1])
        if request.target.startswith("/p/"):
            return page(*finite(1500)(n), text=n)
        return page(f"{n + 1}.html", text=f"<a rel=nofollow href=/p/0.html?from={n}></a>")

    monkeypatch.setitem(traps.BUDGETS, "endless_chain", 10)
    site = serve({"/": page("p/0.html", "q/0.html")}, default=route)

    summary = follow(job, site.url("/"), external="check")

    assert sum(bool(re.fullmatch(r"/p/\d+.html", target)) for target in site.targets) == 1500
    example = site.url("/q/11.html")
    assert summary.notes[0] == f"The rule endless_chain stopped 1 link, such as {example}"
    stops = job.crawler.status().stopped_links
    assert stops == [{"rule": "endless_chain", "links": 1, "example": example}]


def test_a_followed_list_that_is_touched_expands_nothing_again(job, serve, monkeypatch):
    monkeypatch.setitem(traps.BUDGETS, "endless_chain", 5)
    site = serve({"/": page("0")}, default=lambda request: page(int(request.target[1:]) + 1))
    job.crawler.sync(Source(list=str(job.list([site.url("/")])), follow=True))
    stops, pages = job.crawler.status().stopped_links, listed(job, site)

    summary = job.sync([site.url("/")])
    assert (summary.fetched, job.crawler.status().stopped_links) == (0, stops)
    assert not any("stopped" in note for note in summary.notes)

    job.sync([site.url("/"), site.url("/0")])
    assert (listed(job, site), job.crawler.status().stopped_links) == (pages, stops)


def test_pages_that_come_back_use_no_budget_again(job, serve, monkeypatch):
    monkeypatch.setitem(traps.BUDGETS, "endless_chain", 5)
    site = serve(chain := {f"/{n}": page(n + 1) for n in range(5)} | {"/5": page()})
    for start in (page("0"), page(text="empty"), page("0")):
        site.routes["/"] = start
        follow(job, site.url("/"))
    assert listed(job, site) == {"/", *chain}
