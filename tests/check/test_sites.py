import mimetypes
import time

import pytest

from crawler import Crawler, UsageError
from crawler.check import requests
from crawler.model.events import Failed, Fetched
from crawler.model.settings import DAY
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from tests.check.conftest import checked, links_to, verdicts
from tests.support.dns import NO_SUCH_NAME, SERVER_FAILURE, NameServer
from tests.support.site import Reply, html, redirect

CLOSED = "User-agent: *\nDisallow: /"


async def test_any_failure_of_the_site_itself_is_broken_also_inside_an_event_loop(serve):
    start = "<meta name=robots content=nofollow><link rel=canonical href=/none>"
    start += links_to("a#here", "a#typo", "moved#here", "moved#no", "error", "private", "/beyond#x")
    site = serve(
        {
            "/robots.txt": CLOSED,
            "/docs/": html(start + links_to("index.html", "instal.html", "install.html")),
            "/docs/a": html("<p id=here>\n<a rel=nofollow href=deep>Deep</a><img src=/i.png>"),
            "/docs/install.html": html("Install"),
            "/docs/moved": redirect("/docs/a"),
            "/docs/error": 500,
            "/docs/private": 403,
            "/beyond": html(links_to("/not-read")),
        }
    )
    site.routes["/docs/index.html"] = site.routes["/docs/"]
    result = checked(site.url("/docs/"), offline=True)
    assert verdicts(result, site.origin) == {
        **dict.fromkeys(["/docs/a#typo", "/docs/moved#no", "/beyond#x"], "broken missing_anchor"),
        **dict.fromkeys(["/docs/deep", "/i.png", "/docs/instal.html"], "broken not_found"),
        "/docs/error": "broken server_error",
        "/docs/private": "broken forbidden",
    }
    assert (result.pages, len(result.findings)) == (3, 8)
    deep, typo = (f for f in result.findings if f.target.endswith(("deep", "instal.html")))
    assert (deep.page, deep.line, deep.text) == (site.url("/docs/a"), 2, "Deep")
    assert typo.suggestion == site.url("/docs/install.html")


def test_another_sites_bad_day_is_unsure(serve, write):
    other = serve(
        {
            "/robots.txt": "User-agent: *\nDisallow: /closed",
            "/page": html("<p id=here><p id=user-content-readme><a href=/not-read>"),
            "/film.mp4": Reply(bytes(100_000)),
            "/gone": 410,
            "/error": 500,
            "/private": 403,
        }
    )
    busy = serve(default=Reply(status=429, headers={"Retry-After": 3600}))
    down, guarded = serve(), serve(address="127.0.1.1")
    down.down()
    paths = ["/page#here", "/page#readme", "/page#no", "/film.mp4#t", "/gone", "/none", "/error"]
    urls = [
        *other.urls([*paths, "/private", "/closed"]),
        *(s.url("/") for s in (busy, down, guarded)),
    ]
    write({"a.html": links_to(*urls)})
    assert not checked(".", offline=True).findings
    assert not other.log
    result = checked(".", store="store")
    assert verdicts(result, other.origin) == {
        "/gone": "broken gone",
        "/none": "broken not_found",
        "/page#no": "unsure missing_anchor",
        "/error": "unsure server_error",
        "/private": "unsure forbidden",
        busy.url("/"): "unsure throttled",
        down.url("/"): "unsure connection",
        "/closed": "unchecked robots",
        guarded.url("/"): "unchecked private_address",
    }
    assert [len(result.failures(strict=strict)) for strict in (False, True)] == [2, 7]
    assert not guarded.log
    assert [row.url for row in Crawler.open("store").urls() if row.sha256] == [other.url("/page")]


def test_a_redirect_is_judged_by_the_site_that_it_leads_to(serve):
    other, down = serve({"/page": html(links_to("/not-read")), "/error": 500}), serve()
    down.down()
    routes = {path: redirect(other.url(path)) for path in ("/page", "/error", "/none")}
    routes["/down"] = redirect(down.url("/"))
    site = serve(routes | {"/": html(links_to(*routes, "/page#x"))})
    assert verdicts(checked(site.url("/")), site.origin) == {
        "/none": "broken not_found",
        "/error": "unsure server_error",
        "/down": "unsure connection",
        "/page#x": "unsure missing_anchor",
    }


def test_names(serve):
    dns = NameServer()
    dns.answers = {"none.test": NO_SUCH_NAME, "sick.test": SERVER_FAILURE}
    page = html(links_to("http://none.test/", "http://sick.test/"))
    site = serve({"/robots.txt": CLOSED, "/": page}, name="staging.test")
    result = checked(site.url("/"), settings={"network.nameservers": [dns.address]})
    dns.close()
    assert verdicts(result) == {
        "http://none.test/": "broken dns",
        "http://sick.test/": "unsure dns",
    }


def test_our_own_outage_fails_no_build(write):
    write({"a.md": "https://other.test/"})
    result = checked(".", settings={"network.patience": "100ms", "fetch.timeout": "300ms"})
    assert [f.verdict for f in result.findings] == ["unsure"]
    assert "Our own network" in result.notes[0]


def test_a_public_site_that_robots_txt_closes(serve, monkeypatch):
    monkeypatch.setattr(requests, "_is_private", lambda *_: False)
    site = serve({"/robots.txt": CLOSED, "/": html("Hello")})
    with pytest.raises(UsageError, match=r"politeness\.robots=false"):
        checked(site.url("/"))
    assert checked(site.url("/"), settings={"politeness.robots": False}).pages == 1


def test_a_site_without_a_page(serve):
    good, bad = serve({"/": html("Hello")}), serve()
    with pytest.raises(UsageError, match=r"no page could be read.*not_found"):
        checked(bad.url("/"))
    assert verdicts(checked(good.url("/"), bad.url("/"))) == {bad.url("/"): "broken not_found"}


def test_a_store_spares_good_outside_links_and_nothing_else(serve, job):
    other = serve({"/good": html("<p id=a>"), "/plain": html("Plain"), "/later": 404})
    outside = links_to(*other.urls(["/good#a", "/plain", "/later"]))
    site = serve({"/d/": html(outside + links_to("a#x", "/up")), "/d/a": html("A"), "/up": "Up"})

    def run(**options):
        other.log.clear()
        result = checked(site.url("/d/"), store=job.store, **options)
        return sorted(f.target.rpartition("/")[2] for f in result.findings), sorted(other.targets)

    assert run() == (["a#x", "later"], ["/good", "/later", "/plain"])
    job.crawler.report(job.folder / "r.html")
    report = (
        (job.folder / "r.html").read_text().partition('id="check"')[2].partition("</section")[0]
    )
    assert all(text in report for text in ("/d/a#x", "missing_anchor", "/later", "/d/:3"))
    site.routes |= {"/d/a": html("<p id=x>"), "/up": 404}
    other.routes["/later"] = "Now"
    assert run() == (["up"], ["/later"])
    assert run(offline=True) == (["up"], [])
    site.routes["/d/"] = html(outside + links_to(other.url("/plain#new")))
    assert run() == (["plain#new"], ["/plain"])
    due = job.row(other.url("/good")).next_due
    assert due > time.strftime("%FT%T", time.gmtime(time.time() + DAY - 60))
    assert job.crawler.verify().problem_count == 0


def test_a_link_that_is_confirmed_dead_is_broken(serve, job, write):
    other = serve({"/bad": 500, "/good": "Good"})
    write({"a.html": links_to(*other.urls())})
    assert [f.verdict for f in checked("a.html", store=job.store).findings] == ["unsure"]
    with (
        StoreLock(Layout(job.store)) as lock,
        job.crawler.changing(lock, "test") as recorder,
        recorder.db.transaction(),
    ):
        url_id = recorder.db.value("SELECT id FROM urls WHERE url LIKE '%/bad'")
        failures = [Failed(at=time.time() - days * DAY, reason="timeout") for days in (4, 2)]
        for event in (Fetched(at=time.time() - 5 * DAY), *failures):
            recorder.append([(url_id, event)])
    assert [f.verdict for f in checked("a.html", store=job.store).findings] == ["broken"]


def test_the_store_of_a_crawl_is_left_alone(serve, job):
    site = serve({"/": html("Hello")})
    job.sync(site.urls())
    with pytest.raises(UsageError, match="a folder of its own"):
        checked(site.url("/"), store=job.store)
    assert job.states() == {site.url("/"): ("fetched", None)}


def test_a_page_too_large_to_read_does_not_pass(serve):
    routes = dict.fromkeys(["/a.html", "/b"], html("x" * 5000)) | {"/c.pdf": Reply(bytes(5000))}
    site = serve(routes | {"/": html(links_to(*routes))})
    result = checked(site.url("/"), settings={"fetch.max_size": 1000})
    assert verdicts(result, site.origin) == {"/a.html": "broken unreadable"}
    assert result.notes == [
        f"If {site.url('/b')} is a page, it was not read: larger than fetch.max_size, 1000 bytes."
    ]


def test_nor_does_one_whose_body_has_left_the_store(serve, monkeypatch):
    site = serve({"/": html(links_to("a")), "/a": html(links_to("none"))})
    contents = requests.Fetching.contents
    monkeypatch.setattr(
        requests.Fetching,
        "contents",
        lambda store, wanted: contents(store, [w for w in wanted if w[1].name != site.url("/a")]),
    )
    assert verdicts(checked(site.url("/")), site.origin) == {"/a": "broken unreadable"}


def test_a_scripts_anchors_are_checked_whatever_type_python_gives_its_name(
    serve, write, monkeypatch
):
    monkeypatch.setitem(mimetypes.types_map, ".php", "application/x-httpd-php")  # as from 3.14 on
    other = serve({"/a.php": html("<p id=here>")})
    write({"a.html": links_to(other.url("/a.php#here"), other.url("/a.php#typo"))})
    assert verdicts(checked("a.html"), other.origin) == {"/a.php#typo": "unsure missing_anchor"}
