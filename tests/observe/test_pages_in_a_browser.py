"""The status page and the report, as a person meets them."""

import asyncio
import socket
from contextlib import suppress

import pytest

from crawler import Selector, Source
from tests.conftest import wait_for
from tests.support.browser import tab  # noqa: F401
from tests.support.running import start_running, start_serving, stop
from tests.support.site import Reply, html, redirect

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
    browser.open(f"http://127.0.0.1:{proxy_to(serve, port).port if is_proxied else port}/")
    wait_for(lambda: browser.text("#urls") == "1")
    browser.value("{ const box = document.querySelector('input'); box.focus(); box.value = 'ty' }")

    stop(process)
    wait_for(lambda: "stale since 20" in browser.text("#notice"))
    assert (browser.text("#urls"), "idle" in browser.text("#state")) == ("1", False)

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
    assert f"Found on\n{site.url('/')}" in browser.text("#facts")
    browser.click("#facts a[href^=urls]")
    assert browser.text("#list").count(f"{site.origin}/") == 3
    browser.value(f"document.forms[0].url.value = '{site.url('/listed')}'")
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
