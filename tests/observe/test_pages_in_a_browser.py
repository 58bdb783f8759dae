"""The status page and the report, as a person meets them."""

import asyncio
import re
import signal
import socket
from contextlib import suppress
from urllib.parse import quote

import pytest

from crawler import Selector, Source
from crawler.check import check
from crawler.errors import UsageError
from crawler.store.db.lock import write_lock
from tests.conftest import wait_for
from tests.support.browser import tab  # noqa: F401
from tests.support.running import get, start_running, start_serving, stop
from tests.support.site import Reply, html, in_server_thread, redirect

# Every cell with an address is wide enough to read, and nothing reaches past the right edge.
NARROWEST = """Math.min(...[...document.querySelectorAll('td.wide')]
    .filter((cell) => cell.checkVisibility()).map((cell) => cell.clientWidth))"""
RIGHTMOST = """Math.max(...[...document.querySelectorAll('td, dd, input, button, section')]
    .filter((each) => each.checkVisibility()).map((each) => each.getBoundingClientRect().right))"""
LONG = "/" + "".join(f"very-long-folder-name-{letter}/" for letter in "abcdefghi")


@pytest.fixture
def browser(tab):  # noqa: F811
    yield tab
    tab.open("about:blank")


def proxy_to(serve, port):
    async def relay(request, writer):
        with suppress(OSError):
            answer, upstream = await asyncio.open_connection("127.0.0.1", port)
            upstream.write(f"GET {request.target} HTTP/1.0\r\n\r\n".encode())
            writer.write(await answer.read())
            upstream.close()
            return
        writer.write(html("<h1>502 Bad Gateway</h1>", status=502).encode())

    return serve(default=relay)


@pytest.mark.parametrize("is_proxied", [False, True])
def test_the_page_outlasts_a_stop_and_goes_live_again(job, serve, browser, is_proxied):
    site = serve(default="x")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job.settings["serve.listen"] = f"127.0.0.1:{port}"
    process = start_running(job, job.list(site.urls(["/a"])))
    browser.open(
        f"http://127.0.0.1:{proxy_to(serve, port).port if is_proxied else port}/", width=390
    )
    wait_for(lambda: browser.text("#urls") == "1")
    browser.value("{ const box = document.querySelector('input'); box.focus(); box.value = 'ty' }")

    stop(process)
    wait_for(lambda: "stale since 20" in browser.text("#notice"))
    assert (browser.text("#urls"), "idle" in browser.text("#state")) == ("1", False)
    for place in (0, 10**4):
        browser.value(f"scrollTo(0, {place})")
        edges = browser.value("notice.getBoundingClientRect().toJSON()")
        assert 0 <= edges["top"] < edges["bottom"] <= 800

    job.list(site.urls(["/a", "/b"]))
    job.start("run")
    wait_for(lambda: browser.text("#urls") == "2")
    assert browser.text("#notice") == ""
    assert browser.value("document.activeElement.value") == "ty"


def test_selected_text_stays_and_the_page_says_so(job, serve, browser):
    site = serve({"/gone": 404}, default="x")
    _, port = start_serving(job, job.list(site.urls(["/a"])))
    browser.open(f"http://127.0.0.1:{port}/")
    wait_for(lambda: browser.text("#urls") == "1")
    browser.value("getSelection().selectAllChildren(document.querySelector('#urls'))")
    job.list(site.urls(["/a", "/gone"]))
    wait_for(lambda: "not_found" in browser.text("#reasons"))
    assert (browser.value("String(getSelection())").strip(), browser.text("#urls")) == ("1", "1")
    assert "selected text" in browser.text("#notice")
    browser.value("getSelection().removeAllRanges()")
    wait_for(lambda: browser.text("#urls") == "2")


def test_hosts_and_reasons_lead_to_urls_and_all_fits_a_phone(job, serve, browser):
    broken = f"{LONG}caf%C3%A9?token=hunter2"
    site = serve({"/": html(f"<a href='{broken}'>x</a>"), "/listed": [Reply(status=429), "x"]})
    rows = job.list(["url,label", f"{site.url('/listed')},a cat"], "urls.csv")
    job.crawler.sync(rows, Source(url=site.url("/"), follow=True))
    _, port = start_serving(job)
    browser.console.clear()
    browser.open(f"http://127.0.0.1:{port}/", width=390)
    assert "recovered at" in browser.text("#paused")
    for link in ("#reasons td a", "#list td a", None):
        assert browser.value(NARROWEST) > 250
        assert browser.value(RIGHTMOST) <= 390
        assert "hunter2" not in browser.value("document.documentElement.outerHTML")
        if link:
            browser.click(link)
    assert f"{LONG}café?token=***" in browser.text("#facts h2")
    assert site.url("/") == browser.text("#referrers a")
    browser.click("#facts a[href^=urls]")
    assert browser.text("#list").count(f"{site.origin}/") == 3
    browser.value(f"document.forms[0].q.value = '{site.url('/listed')}'")
    browser.click("button")
    assert "label a cat" in browser.text("#facts")
    assert browser.console == []


def test_the_report_shows_what_a_person_needs_to_mend_a_link(job, serve, browser):
    links = f"""<a href="{LONG}one">First <b>one</b></a> <a href="/moved">Old name</a>
        <a href="/s?author=smith&keyword=cats">x</a> <a href="/t?api_key=hunter2">x</a>
        <a href="/%E6%97%A5%E6%9C%AC">x</a> <a href="/renamed">x</a>"""
    pages = {f"/p{n}": html(f"<p>{'word ' * n}{links}") for n in range(25)}
    home = html("".join(f"<a href={path}>p</a>" for path in pages))
    moves = {"/moved": redirect("/nowhere"), "/renamed": redirect("/p1")}
    site = serve({"/": home} | pages | moves)
    job.crawler.sync(Source(url=site.url("/"), follow=True))
    job.crawler.report(report := job.folder / "report.html")

    browser.open(report.as_uri(), width=390)
    assert (browser.value(NARROWEST) > 250, browser.value(RIGHTMOST) <= 390) == (True, True)
    text, targets = browser.text("#broken"), browser.value("[...document.links].map((a) => a.href)")
    shown = (f"{LONG}one", "First one", f"redirects to {site.url('/nowhere')}", "and 23 more")
    assert [part for part in (*shown, "/日本", "?api_key=***") if part not in text] == []
    assert site.url("/s?author=smith&keyword=cats") in targets
    assert [url for url in targets if "***" in url or "hunter2" in url] == []
    assert f"redirects to {site.url('/p1')}" in browser.text("#ok")

    job.crawler.report(report, Selector(dead=True))
    browser.open(report.as_uri())
    assert "--dead: 0 of the store's 32" in browser.text("#selection")
    assert "No link" not in browser.text("#rot")


def test_the_report_of_a_check_has_its_totals_every_target_or_its_failure(job, browser):
    (docs := job.folder / "docs").mkdir()
    (docs / "many.md").write_text("[a](a.md) [b](b.md)\n\n" * 2600)
    (docs / "one.md").write_text("[c](c.md)")
    check(docs, store=job.store)
    report = job.folder / "report.html"
    assert job.crawler.report(report)["findings"] == 5201
    browser.open(report.as_uri(), width=390)
    assert "Broken\n5,201" in browser.text("#totals")
    assert [name for name in ("a.md", "b.md", "c.md") if name not in browser.text("#check")] == []
    assert ("No link" in browser.text("main"), browser.value(RIGHTMOST) <= 390) == (False, True)

    with pytest.raises(UsageError):
        check(docs, store=job.store, exclude="*.md")
    job.crawler.report(report)
    browser.open(report.as_uri())
    assert "No page could be read: every file is excluded" in browser.text("main")
    assert "5,201" not in browser.text("main")


def test_links_that_differ_in_their_query_keep_their_own_texts(job, serve, browser):
    links = "<a href='/x?id=1&utm_source=a'>One</a> <a href='/x?id=2&utm_source=a'>Two</a>"
    site = serve({"/": html(f"{links} <a href='/x?id=3'><b></b></a>")})
    job.crawler.sync(Source(url=site.url("/"), follow=True))
    job.crawler.report(report := job.folder / "report.html")
    browser.open(report.as_uri())
    rows = "[...document.querySelectorAll('#broken tr')].slice(1)"
    assert browser.value(f"{rows}.map((row) => row.querySelector('q')?.innerText)") == [
        "One",
        "Two",
        None,
    ]


def test_a_sync_says_at_least_then_what_stopped_it_and_that_it_finished(job, serve, browser):
    may_end = asyncio.Event()

    async def last(request, writer):
        await may_end.wait()
        writer.write(html("<p>The last", headers={"Connection": "close"}).encode())

    links = "".join(f"<a href=/{n}>page</a>" for n in range(9))
    site = serve({"/": html(links), "/1": last}, default=html("<p>A page"))
    down = [serve(address=f"127.0.0.{n}") for n in range(2, 17)]
    for each in down:
        each.down()
    job.settings |= {"serve.listen": "127.0.0.1:0", "politeness.rate": 50, "fetch.timeout": "30s"}
    job.sync([each.url("/") for each in down])
    process = job.start("sync", "--follow", "--max-pages=4", site.url("/"))
    port = wait_for(lambda: job.logs("serve.listening"))[0]["port"]
    wait_for(lambda: site.hits("/1"))
    browser.open(f"http://127.0.0.1:{port}/")
    assert "at least" in browser.text(".tiles")
    assert "links kept out by max_pages 6" in browser.text("#progress")
    assert "And 5 more paused." in browser.text("#paused")
    assert "crawler_paused_hosts 15.0" in get(port, "/metrics").text

    browser.value("Object.defineProperty(document, 'hidden', {value: true})")
    wait_for(lambda: browser.value("performance.getEntries().some((e) => /wait=end/.test(e.name))"))
    in_server_thread(_set(may_end))
    assert process.wait(30) == 0
    wait_for(lambda: "The sync finished" in browser.text("#notice"))
    assert ("finished" in browser.text("#state"), "fetched 4" in browser.text("#progress")) == (
        True,
        True,
    )
    assert "stopped by max_pages" in browser.text("#limit")
    assert "And 5 more." in job.cli("status").text
    assert "And 10 more hosts are paused" in process.stdout.read().decode()


async def _set(event):
    event.set()


def test_a_failing_folder_is_shown_everywhere_until_it_works(job, serve, browser):
    site, out = serve(default="x"), job.folder / "out"
    process, port = start_serving(job, job.list(site.urls(["/a"])), "--out", out)
    browser.open(f"http://127.0.0.1:{port}/")
    wait_for(lambda: "1 file · up to date" in browser.text("#folder"))
    assert (str(out) in browser.text("#folder"), "/a\tadded" in browser.text("#changes")) == (
        True,
        True,
    )

    out.rename(job.folder / "away")
    out.write_text("in the way")
    job.list(site.urls(["/a", "/b"]))
    wait_for(lambda: "the folder is failing" in browser.text("#state"))
    assert "not up to date: " in browser.text("#folder")
    assert get(port, "/healthz").status == 503
    assert "crawler_out_failing 1.0" in get(port, "/metrics").text
    assert str(out) in wait_for(lambda: job.crawler.status().out_error)

    out.unlink()
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: get(port, "/healthz").status == 200 and not job.crawler.status().out_error)


def article(price, token=0):
    harmful = "&lt;img src=/pixel&gt; &lt;script&gt;document.title=1&lt;/script&gt;"
    return html(
        f"""<title>Chair {harmful}</title><main data-token={token}><h1>Walnut chair</h1><img src=/pixel>
        <p>It is made by hand, and costs {price} euros today.<p>{harmful} {"long" * 200}</main>"""
    )


def test_a_page_is_found_and_shown_with_its_last_change_unless_it_is_private(job, serve, browser):
    data = [Reply(f"a,{n}\nb,2\n", headers={"Content-Type": "text/csv"}) for n in (1, 3)]
    site = serve({"/chair": [article(120), article(135), article(135, 1)], "/data": data})
    keyed = serve({"/mine": [article(7001), article(7002)]}, default=article(7003))
    site.routes |= {"/old": redirect("/new"), "/new": "x", "/in": redirect(keyed.url("/other"))}
    site.routes |= {"/lost": redirect("/step"), "/step": redirect("/nowhere")}
    job.settings["host"] = [{"match": f"127.0.0.1:{keyed.port}", "headers": {"X-Key": "hunter2"}}]
    job.settings |= {"out": str(job.folder / "out"), "view": "markdown"}
    private = [keyed.url("/mine"), site.url("/in")]
    job.sync([*site.urls(["/chair", "/data", "/old", "/lost"]), *private])
    job.sync(refresh=True)
    del job.settings["host"]
    job.sync(refresh=True, logged_out=True)
    process, port = start_serving(job)

    def look_up(url, section="#text"):
        browser.open(f"http://127.0.0.1:{port}/url?url={quote(url, safe='')}", width=390)
        return wait_for(lambda: "being read" not in browser.text("#text") and browser.text(section))

    browser.open(f"http://127.0.0.1:{port}/")
    assert browser.text("#changes").count("/chair\tchanged") == 1  # not for its new token
    browser.console.clear()
    assert "costs 135 euros" in look_up(site.url("/chair?utm_source=mail"))
    assert browser.text("#title").startswith("Chair <img src=/pixel> <script>")
    assert "chair.md" in browser.text("#facts")
    assert (browser.text("#change del mark"), browser.text("#change ins mark")) == ("120", "135")
    assert browser.value("document.querySelectorAll('main :is(img, script, [src])').length") == 0
    assert (browser.value(RIGHTMOST) <= 390, site.hits("/pixel"), browser.console) == (True, 0, [])
    assert "a,3\nb,2" in look_up(site.url("/data"))
    for typed, stored in {"/new": "/old", "/step": "/lost", "/nowhere?gclid=1": "/lost"}.items():
        assert look_up(site.url(typed), "#facts h2") == site.url(stored)

    def search(words):
        browser.value(f"document.forms[0].q.value = {words!r}")
        browser.click("button")
        return wait_for(lambda: browser.text("[data-settled], #facts h2"))

    assert search(site.url("/data").removeprefix("http://")) == site.url("/data")
    (index := job.store / "search" / "public").mkdir(parents=True)
    with write_lock(index / "lock"):  # as a long build would hold it
        browser.open(f"http://127.0.0.1:{port}/search?q=walnut", width=390)
        assert "index is being built" in browser.text("#found")
    wait_for(lambda: browser.text("article"))
    found = search('walnut "euros <b>')
    assert ("costs 135" in found, "<script>" in found, "costs 700" in found) == (True, True, False)
    assert (browser.text("article mark:last-of-type"), browser.value(RIGHTMOST) <= 390) == (
        "euros",
        True,
    )
    browser.click("article > a")
    assert browser.text("#facts h2") == site.url("/chair")
    assert "No document has these words" in search("7001")

    for url in private:
        assert "serve.show_private" in look_up(url)
        assert not re.search(
            "Chair|Walnut|costs", browser.value("document.documentElement.outerHTML")
        )
    (job.folder / "crawler.toml").write_text("[serve]\nshow_private = true")
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: job.logs("config.reloaded"))
    assert "costs 7001" in look_up(private[0], "#change")
    assert "costs 7002" in search("7002")
