"""Whole crawls that render, against real servers and a real browser."""

import asyncio
import json
from itertools import pairwise

import pytest

from crawler import Items, Source
from crawler.check import check
from crawler.render.need import SAMPLES
from tests.conftest import wait_for
from tests.render.conftest import browser_processes, shell
from tests.support.members import Members, cookie_file, stored_bytes
from tests.support.running import start_running, stop
from tests.support.site import Reply, html, raw, redirect

pytestmark = pytest.mark.usefixtures("program")

SHELL = '<!doctype html><title>App</title><div id="app"></div><script src="/app.js?v={}"></script>'
SCRIPT = """fetch('/data' + location.pathname).then((r) => r.ok ? r.text() : 'Oops')
    .then((text) => { app.innerHTML = text })"""
WORDS = " ".join(f"word{n}" for n in range(60))


def app(serve, pages=6, frame=""):
    """Every path gives one shell, which loads its text from /data."""
    links = "".join(f'<a href="/p{n}">Page {n}</a> ' for n in range(pages))
    routes = {f"/data/p{n}": f"<h1>Page {n}</h1><p>Text of page {n}.</p>" for n in range(pages)}
    routes |= {"/data/": f"<h1>Home</h1><p>{links}</p>", "/robots.txt": 404}
    script = Reply(SCRIPT, headers={"Content-Type": "text/javascript"})
    site = serve(routes | {f"/app.js?v={v}": script for v in (1, 2)}, default=lambda _: site.shell)
    site.shell = html(frame + SHELL.format(1))
    return site


def follow(job, site, render="auto", **options):
    return job.crawler.sync(Source(url=site.url("/"), follow=True, render=render), **options)


def render(job, url):
    return job.crawler.sync(Source(url=url, render="always"))


def text(job, url):
    return job.crawler.body(url, view="text").decode()


@pytest.mark.parametrize("frame", ["", f"<nav>{WORDS}</nav>"], ids=["shell", "frame"])
def test_an_app_is_followed_by_its_dom_and_a_new_release_is_no_bad_spell(job, serve, frame):
    site = app(serve, 12, frame)
    summary = follow(job, site)
    assert (summary.fetched, summary.rendered, summary.needs_render) == (14, 13, 0)
    assert not [note for note in summary.notes if "same body" in note]
    assert set(job.states().values()) == {("fetched", None)}
    assert job.kinds(site.url("/p3")) == ["fetched", "rendered"]
    assert job.crawler.body(site.url("/p3")) == site.shell.body.encode()
    assert b"Text of page 3." in job.crawler.body(site.url("/p3"), view="dom")
    assert site.targets.count("/app.js?v=1") <= 3  # for the store, for all pages, as a witness
    assert [c.change for c in job.crawler.changes(view="text", cursor="c")] == ["added"] * 13

    site.shell = html(frame + SHELL.format(2) + "<!-- " + WORDS.upper() + " -->")
    again = follow(job, site, refresh=True)
    assert (again.rejected, again.rendered) == (0, 13)
    assert list(job.crawler.changes(view="text", cursor="c")) == []
    assert job.crawler.verify().problems == []


def test_turning_it_on_renders_the_stored_pages_and_off_keeps_them_until_a_revisit(job, serve):
    site = app(serve)
    first = job.cli("sync", job.list([site.url("/p1"), site.url("/p2")]), "--json")
    assert first.json["needs_render"] == 2
    assert "2 pages look empty" in job.cli("sync").text
    second = job.cli("sync", "--render", "--json", "--out=out", "--as=markdown").json
    assert (second["fetched"], second["rendered"], second["needs_render"]) == (0, 2, 0)
    assert site.targets.count("/p1") == 1
    assert "Text of page 1." in next(job.folder.glob("out/*/p1.md")).read_text()
    assert job.cli("sync", "--json").json["rendered"] == 0
    job.cli("sync", "--no-render")
    assert "Text of page 1." in text(job, site.url("/p1"))
    assert job.sync(refresh=True).needs_render == 2
    assert "Text" not in text(job, site.url("/p1"))


def test_a_revisit_renders_again_and_only_good_data_makes_a_change(job, serve):
    site = app(serve)
    url, items = site.url("/p1"), Items({"text": "p"})

    def after(data):
        site.routes["/data/p1"] = data
        summary = job.sync(refresh=True)
        changes = job.crawler.changes(view="text", cursor="c")
        return summary.render_errors, [change.content.split()[-1] for change in changes]

    render(job, url)
    assert after(site.routes["/data/p1"]) == (0, ["1."])
    assert after(site.routes["/data/p1"]) == (0, [])
    assert after(500) == after(404) == (1, [])
    assert job.events(url)[-1].failed == {site.url("/data/p1"): "404"}
    site.routes["/data/p1"] = "<p>It has all changed</p>"
    assert job.sync().rendered == 1
    assert [row["text"] for row in job.crawler.items(items)] == ["It has all changed"]
    assert [c.item["text"] for c in job.crawler.changes(items=items)][-1] == "It has all changed"
    assert len(list(job.crawler.changes())) == 1
    assert len(list(job.crawler.changes(view="dom"))) == 3

    job.settings["retention.versions"] = 1
    assert job.crawler.gc().bodies == 1
    job.crawler.reindex()
    assert job.crawler.page(url).css("p")[0].text == "It has all changed"
    for view, expected in (("raw", False), ("dom", True), ("offline", True)):
        job.crawler.export("files", job.folder / view, view=view)
        assert ("changed" in next(job.folder.glob(f"{view}/*/p1.html")).read_text()) == expected
    assert job.crawler.export("warc", job.folder / "warc").written == 5
    assert job.crawler.report(job.folder / "report.html")["ok"] == 1
    assert "rendered (data_failed)" in job.cli("explain", url).text


def test_pages_whose_scripts_add_nothing_are_only_sampled(job, serve):
    site = serve(default=lambda r: html(f"<p>{r.target} {WORDS}</p><script>let a = 1</script>"))
    urls = site.urls(f"/{n}" for n in range(30))
    summary = job.crawler.sync(Source(list=str(job.list(urls)), render="auto"))
    tried = [row.event.reason for row in job.crawler.events() if row.event.kind == "rendered"]
    assert (summary.rendered, tried) == (0, ["not_needed"] * 3)


def test_a_sample_that_may_lack_content_is_counted(job, serve):
    site = serve({"/": html(f"<p>{WORDS}</p><script>new EventSource('/news')</script>")})
    summary = job.crawler.sync(Source(url=site.url("/"), render="auto"))
    assert (summary.rendered, summary.render_doubts) == (0, 1)
    assert "event stream" in " ".join(summary.notes)


@pytest.mark.parametrize("mode", [None, "auto", "always"])
def test_a_streamed_page_has_one_text_with_and_without_a_browser(job, serve, mode):
    page = f"""<main><!--$?--><template id="B:0"></template>Loading…<!--/$--></main>
        <div hidden id="S:0"><h1>Bees</h1><p>{WORDS}</p></div>
        <script>const part = document.getElementById('S:0')
        document.querySelector('main').replaceChildren(...part.children); part.remove()</script>"""
    url = serve({"/": html(page)}, default=404).url("/")
    job.crawler.sync(Source(url=url, render=mode))
    assert text(job, url) == f"Bees\n\n{WORDS}\n"


def test_hash_routes_are_pages_only_when_rendering(job, serve):
    script = """show(location.hash.split('?')[0] + ' has some words'); app.innerHTML += `<h2 id=x>X</h2>
        <a href="#/a">a</a> <a href="#!/b/c">b</a> <a href="#/">home</a> <a href="#/a#top">a</a>
        <a href="${location.hash.split('?')[0]}?id=x">section</a>`"""
    site = serve({"/": html(shell(script, '<div id=app></div><a href="#/a"></a>'))}, default=404)
    assert follow(job, site, render=None).fetched == 1
    job.settings |= {"out": str(job.folder / "out"), "view": "text"}
    follow(job, site)
    routes = [url.removeprefix(site.url("/")) for url in job.states() if "#" in url]
    assert sorted(routes) == ["#!/b/c", "#/a"]
    assert text(job, site.url("/#!/b/c")).startswith("#!/b/c has")
    assert {"a.txt", "c.txt"} <= {path.name for path in job.folder.glob("out/**/*.txt")}
    assert not [target for target in site.targets if "#" in target]
    assert job.crawler.search('"b c has some"')[0].anchor_url == site.url("/#!/b/c")
    follow(job, site, render="never")
    assert job.row(site.url("/#/a")).delisted

    listed = str(job.list([site.url("/#/x"), site.url("/#/y")]))
    assert job.crawler.sync(listed).fetched == 0
    assert job.crawler.sync(Source(list=listed, render="auto")).fetched == 2


def test_a_handler_sees_only_the_dom(job, serve):
    site = app(serve)
    source = Source(
        url=site.url("/"), render="auto", handler=lambda page: page.css("h1")[0] and page.links[:2]
    )
    summary = job.crawler.sync(source)
    assert (summary.fetched, summary.handler_errors) == (3, 0)


def test_a_pages_requests_obey_the_rules_and_the_event_names_what_they_kept_out(job, serve):
    hidden = serve(default="secret", address="127.0.9.1")
    asked = ["/closed", "/large", hidden.url("/"), "http://127.0.0.1:9/", "/1", "/2", "/moved"]
    page = shell(f"for (const url of {json.dumps(asked)}) get(url).then(show, () => {{}})")
    routes = {"/robots.txt": "User-agent: *\nDisallow: /closed", "/": html(page)}
    site = serve(routes | {"/large": "x" * 20_000, "/moved": redirect("/3")}, default="open text")
    job.settings |= {"fetch.max_size": "10KB", "politeness.rate": 5, "render.timeout": "1s"}
    assert "kept out" in " ".join(render(job, site.url("/")).notes)
    assert job.events(site.url("/"))[-1].kept_out == {
        site.url("/closed"): "robots",
        site.url("/large"): "too_large",
        hidden.url("/"): "private_address",
    }
    assert text(job, site.url("/")).count("open text") == 3
    assert (hidden.log, "/closed" in site.targets) == ([], False)
    assert min(b.at - a.at for a, b in pairwise(site.log)) > 0.05


def test_a_hanging_request_and_a_throttled_one_still_give_the_text(job, serve):
    async def hang(request, writer):
        await asyncio.sleep(20)

    later = [Reply(status=429, headers={"Retry-After": "1"}), "the whole text"]
    page = html(shell("get('/hang'); get('/later').then(show)"))
    site = serve({"/": page, "/hang": hang, "/later": later})
    job.settings["render.timeout"] = "3s"
    assert render(job, site.url("/")).rendered == 1
    assert "the whole text" in text(job, site.url("/"))


def test_a_page_borrows_nothing_from_another_origin(job, serve):
    anyone = Reply("answer", headers={"Access-Control-Allow-Origin": "*"})
    named, keyed = serve(default=anyone, address="127.0.9.1"), serve(default=anyone)
    calls = f"get('{named.url('/x')}'); get('{keyed.url('/x')}'); get('/own'); "
    site = serve(
        {"/": html(shell(calls + "get('/post', {method: 'POST', body: 'a'})"))}, default="x"
    )
    job.settings["host"] = [
        {"match": each.origin.partition("://")[2], "headers": {"X-Key": "a long secret"}}
        for each in (site, keyed)
    ]
    job.crawler.sync(named.url("/"), Source(url=site.url("/"), render="always"))
    assert "/x" not in named.targets
    assert [r.headers.get("x-key") for r in keyed.log if r.target == "/x"] == [None]
    keys = {request.target: "x-key" in request.headers for request in site.requests}
    assert keys == {"/": True, "/own": True, "/post": False}
    job.settings["render.post_with_credentials"] = True
    job.sync(refresh=True)
    assert [r.body for r in site.log if r.method == "POST" and "x-key" in r.headers] == [b"a"]


def test_an_app_whose_data_needs_a_session_logs_in_again(job, serve):
    members = Members(serve, ending=401, lasts=3)
    page = html(shell("get(location.pathname.replace('app/', '')).then(show)"))
    members.site.routes |= {f"/app/p{n}": page for n in range(8)} | {"/robots.txt": 404}
    job.settings |= {"host": [members.rule()], "render.tabs": 1}
    urls = members.site.urls(f"/app/p{n}" for n in range(8))
    assert job.crawler.sync(Source(list=str(job.list(urls)), render="auto")).rendered == 8
    assert "Private /p7" in text(job, urls[7])


@pytest.mark.parametrize("mark", ["#HttpOnly_", ""])
def test_a_logged_in_app_reads_its_token_and_not_its_session(job, serve, mark):
    def api(request):
        sent = sorted(request.headers.get("cookie", "").split("; "))
        token = request.headers["x-token"]
        if sent != [f"XSRF-TOKEN={token}", "sid=the-secret"]:
            return 403
        renewed = "second" if token == "the-1st-long-token" else "the-3rd-long-token"
        return Reply(f"data for {token}", headers={"Set-Cookie": f"XSRF-TOKEN={renewed}; Path=/"})

    script = """const post = () => get('/api', {method: 'POST',
        headers: {'X-Token': document.cookie.split('=')[1]}}).then(show);
        post().then(post).then(() => show(document.cookie)).then(() => get('/gone?' + document.cookie))"""
    site = serve({"/": html(shell(script)), "/api": api}, default=404)
    start = ("FALSE", "/", "FALSE", "0")
    file = cookie_file(
        job,
        (f"{mark}127.0.0.1", *start, "sid", "the-secret"),
        ("127.0.0.1", *start, "XSRF-TOKEN", "the-1st-long-token"),
    )
    job.settings |= {"host": [{"match": "127.0.0.1", "cookies": str(file)}], "retry.attempts": 1}
    render(job, site.url("/"))
    assert {r.headers.get("cookie") for r in site.log if r.method == "POST"} == {None}
    job.settings["render.post_with_credentials"] = True
    job.sync(refresh=True)
    assert text(job, site.url("/")).split("\n\n") == [
        "data for the-1st-long-token",
        "data for second",
        "XSRF-TOKEN=***\n",
    ]
    assert b"the-secret" not in stored_bytes(job)
    assert job.events(site.url("/"))[-1].failed == {site.url("/gone?XSRF-TOKEN=***"): "404"}


def test_a_pages_requests_are_steered_by_whole_headers(job, serve):
    moved = Reply("/acme-industries/data", headers={"X-Next": "/acme-industries/data"})
    script = "fetch('/first').then((r) => get(r.headers.get('X-Next'))).then(show)"
    site = serve({"/": html(shell(script)), "/first": moved, "/acme-industries/data": "the data"})
    job.settings["host"] = [{"match": "127.0.0.1", "headers": {"X-Org": "acme-industries"}}]
    render(job, site.url("/"))
    assert "the data" in text(job, site.url("/"))


def test_a_script_leads_to_a_page_with_two_content_types(job, serve):
    types = "Content-Type: text/plain\r\nContent-Type: text/html\r\nConnection: close\r\n"
    there = raw(f"HTTP/1.1 200 OK\r\n{types}Content-Length: 12\r\n\r\n<p>there</p>".encode())
    site = serve({"/": html(shell("location = '/there'")), "/there": there})
    render(job, site.url("/"))
    assert "there" in text(job, site.url("/"))


def test_a_page_borrows_no_credential_of_another_site_under_a_wide_pattern(job, serve):
    other = serve(default="x", address="127.0.0.2")
    site = serve({"/": html(shell(f"get('{other.url('/private')}').finally(() => show('done'))"))})
    job.settings["host"] = [{"match": "*", "headers": {"X-Key": "k"}}]
    job.crawler.sync(Source(url=site.url("/"), render="auto"), other.url("/named"))
    keys = {request.target: request.headers.get("x-key") for request in other.requests}
    assert keys == {"/named": "k", "/private": None}


def test_data_that_needs_the_pages_own_cookie_gets_it(job, serve):
    page = html(shell("get('/data').then(show)"), headers={"Set-Cookie": "visitor=1"})
    site = serve(
        {"/": page, "/data": lambda r: "for visitors only" if "cookie" in r.headers else 403}
    )
    render(job, site.url("/"))
    assert "for visitors only" in text(job, site.url("/"))


def test_an_endless_loop_costs_its_page_two_tries_and_leaves_its_outcome(job, serve):
    site = app(serve)
    site.routes["/loop"] = html(shell("for (;;);"))
    job.settings |= {"render.timeout": "2s", "fetch.processes": 2}
    summary = job.crawler.sync(
        Source(list=str(job.list(site.urls(["/loop", "/p1"]))), render="auto")
    )
    assert (summary.fetched, summary.rendered, summary.render_errors) == (2, 1, 1)
    assert [event.reason for event in job.events(site.url("/loop"))] == [None, "timeout", "timeout"]


def test_a_kill_leaves_no_browser_and_loses_no_page(job, serve):
    site = app(serve)
    data, site.routes["/data/p1"] = site.routes["/data/p1"], Reply("late", delay=30)
    process = start_running(job, site.url("/p1"), "--render")
    wait_for(lambda: "/data/p1" in site.targets)
    browser = browser_processes(process.pid)
    process.kill()
    process.wait()
    wait_for(lambda: browser and not any(map(_is_alive, browser)))
    site.routes["/data/p1"] = data
    process = job.start("run")
    wait_for(lambda: job.kinds(site.url("/p1")) == ["fetched", "rendered"])
    stop(process)


def _is_alive(folder):
    try:
        return bool((folder / "cmdline").read_text())
    except OSError:
        return False


def test_without_a_browser_nothing_is_asked_for(job, serve):
    site = app(serve)
    done = job.cli("sync", site.url("/"), "--render", env={"PATH": "", "HOME": str(job.folder)})
    assert (done.code, "Install one" in done.stderr, site.log) == (2, True, [])


def test_a_check_finds_the_broken_links_of_an_app(job, serve):
    site = app(serve, 2)
    site.routes |= {
        "/data/p1": '<a href="/gone">Gone for good</a><a href="/p0#no">x</a>',
        "/gone": 404,
    }
    site.routes["/data/p1"] += "<style onload=\"new EventSource('/news')\"></style>"
    assert "--render" in " ".join(check(site.url("/"), settings=job.settings).notes)
    result = check(site.url("/"), render="auto", settings=job.settings)
    assert {(f.target, f.reason) for f in result.findings} == {
        (site.url("/gone"), "not_found"),
        (site.url("/p0#no"), "missing_anchor"),
    }
    assert "1 rendered page may lack content" in " ".join(result.notes)


def test_an_apps_own_page_keeps_what_its_routes_repeat(job, serve):
    names = [f"thing-{letter}" for letter in "abcdefghijkl"]
    items = "".join(
        f"<div><button aria-expanded=false><a href='#/{name}'>/{name}</a>"
        f"<div>Finds every {name} by its status</div></button><button>Copy this path</button></div>"
        for name in names
    )
    about = "<div class=info><h1>Pet API</h1><p>A sample server, <a href=/terms>as is</a>.</div>"
    script = f"app.innerHTML = `{about}<div class=list>{items}</div>`; show(location.hash)"
    site = serve({"/": html(shell(script)), "/broken": html(shell("throw 1"))})
    follow(job, site)
    shown = text(job, site.url("/"))
    assert [part for part in ("A sample server", "Finds every thing-l") if part not in shown] == []
    assert "Copy this path" not in shown
    assert "its scripts gave it no text" in " ".join(render(job, site.url("/broken")).notes)


def test_a_page_that_is_looked_at_and_not_rendered_is_parsed_once(job, serve, parses):
    def page(request):
        number = int(request.target[1:])
        script = "<script src=/none.js></script>"
        return html(f"<title>{number}</title>{script}{'word ' * 50}<a href={min(number + 1, 5)}>")

    site = serve({"/robots.txt": "", "/none.js": ""}, default=page)
    job.crawler.sync(Source(url=site.url("/0"), follow=True, render="auto"))
    after_samples = {title: count for title, count in parses().items() if int(title) >= SAMPLES}
    assert after_samples == {"3": 1, "4": 1, "5": 1}


def test_no_page_waits_for_the_browser_of_a_source_that_has_left_the_config(job, serve):
    site = serve({"/old": "plain", "/": html('<a href="/a">a</a>'), "/a": "a"})
    for path, option in (("/old", 'render = "auto"'), ("/", "follow = true")):
        source = f'[[source]]\nurl = "{site.url(path)}"\n{option}\n'
        (job.folder / "crawler.toml").write_text(source)
        assert job.cli("sync").code == 0
    assert site.targets == ["/old", "/", "/a"]
