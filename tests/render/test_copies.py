"""Offline copies of rendered sites, opened from disk in plain Chromium."""

import asyncio

import pytest

from crawler import Source, UsageError
from tests.render.conftest import shell
from tests.render.plain import plain_tab
from tests.render.ways import PNG, script, typed
from tests.support.site import html

SPRITE = """<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" onload="document.title = 'ran'">
<style>rect, p {{ stroke: red }}</style><linearGradient id="g"><stop stop-color="lime"/></linearGradient>
<symbol id="leaf"><rect width="{}" height="5" fill="url(#g)" onclick="document.title = 'ran'"/>
<script>document.title = 'ran'</script></symbol><symbol id="unused"><rect/></symbol></svg>"""
# It routes by hash, and leaves an error where it can't fetch.
APP = """fetch('/text' + (location.hash.slice(1).split('?')[0] || '/')).then((r) => r.text()).then((text) => {
    app.innerHTML = `<h1>${text}</h1><img src=/a.png><p id=part class="inserted adopted linked">x</p>
        <x-y>given</x-y><b>outside</b><input><input type=checkbox><input type=password>
        <textarea></textarea><select><option>a<option>b</select>
        <a href="#/">home</a><a href="#/guide?id=part">guide</a>`;
    document.head.appendChild(document.createElement('style')).sheet
        .insertRule(`.inserted { color: rgb(1, 0, 0); content: "</style>";
            margin: var(--m, 6px); margin-top: 0 }`);
    document.styleSheets[0].insertRule('.linked { top: 3px }');
    const adopted = new CSSStyleSheet();
    adopted.replaceSync('.adopted { left: 2px; padding: var(--p, 7px); padding-top: 0 }');
    document.adoptedStyleSheets = [adopted];
    app.querySelector('x-y').attachShadow({mode: 'open'}).innerHTML =
        `<style>:host { left: 4px } b { left: 5px } .s { left: 8px }</style><b>inside</b>
        <link rel=stylesheet href=/in/b.css><slot class=s></slot>`;
    const href = URL.createObjectURL(new Blob(['p { right: 9px }'], {type: 'text/css'}));
    document.head.append(Object.assign(document.createElement('link'), {rel: 'stylesheet', href}));
    for (const field of app.querySelectorAll('input, textarea, select'))
        field.value = 'b', field.checked = true;
}, () => (app.textContent = 'Application error'))"""
STYLES = """[['p', 'color'], ['p', 'left'], ['p', 'top'], ['x-y', 'left'],
    ['x-y b', 'left'], ['#app > b', 'left'], ['p', 'marginLeft'], ['p', 'paddingLeft'], ['.s', 'left'],
    ['p', 'right'], ['x-y b', 'top'], ['#app > b', 'top'], ['x-y b', 'backgroundImage']]
    .map(([selector, name]) => getComputedStyle(document.querySelector(selector))[name])"""
FIELDS = """[...document.querySelectorAll('input, textarea, select')].map((it) => it.checked || it.value)"""
WORDS = "Words that the server sends, and that no script adds to. " * 5


def copy_of(job, site, *options):
    done = job.cli("sync", site.url("/"), "--follow", "--out=copy", "--as=offline", *options)
    assert done.code == 0, done.stderr
    return job.folder / "copy" / site.origin.partition("//")[2].replace(":", "_")


async def test_a_rendered_copy_shows_its_pages_and_its_links_work(job, serve, program, tmp_path):
    body = """<link rel=stylesheet href=/a.css><div id=app></div><a href=/static>static</a>
        <h2 id=leaf>Leaf</h2><svg><use href="all.svg#leaf"/></svg><script src=/app.js></script>"""
    routes = {
        "/": html(shell("window.$docsify = {}", body)),
        "/static": html(f"<p>{WORDS}</p><script src=/static.js></script>"),
        "/static.js": script(
            "if (location.protocol == 'file:') document.body.textContent = 'error'"
        ),
        "/app.js": script(APP),
        "/a.css": typed("h1 { margin: 0 }", "text/css"),
        "/in/b.css": typed("b { top: 10px; background: url(b.png) }", "text/css"),
        "/in/b.png": typed(PNG, "image/png"),
        "/a.png": typed(PNG, "image/png"),
        "/all.svg": typed(SPRITE.format(7), "image/svg+xml"),
        "/text/": "The home page",
        "/text/guide": "The guide",
    }
    copy = await asyncio.to_thread(copy_of, job, serve(routes), "--render")
    async with plain_tab(program, tmp_path / "profile") as tab:

        async def follow(label, name):
            await tab.value(f"[...document.links].find((a) => a.text == '{label}').click()")
            arrived = f"location.href.endsWith('/{name}') && document.readyState == 'complete'"
            assert await tab.until(arrived), await tab.value("location.href")
            return await tab.value("document.querySelector('h1, p').textContent")

        await tab.open((copy / "index.html").as_uri())
        assert await follow("guide", "guide.html#part") == "The guide"
        assert await tab.value(STYLES) == [
            *("rgb(1, 0, 0)", "2px", "3px", "4px", "5px", "auto", "6px", "7px", "8px", "9px"),
            *("10px", "auto", f'url("{copy.as_uri()}/in/b.png")'),
        ]
        assert await tab.value(FIELDS) == ["b", True, "", "b", "b"]
        assert await tab.value("document.images[0].naturalWidth") == 3
        assert await tab.value("document.querySelector('use').getBBox().width") == 7
        assert await follow("home", "index.html") == "The home page"
        assert await follow("static", "static.html") == WORDS
        await tab.open((copy / "all.svg").as_uri())
        assert await tab.value("document.title + document.querySelectorAll('rect').length") == "2"


def test_a_page_holds_only_what_it_draws_of_an_svg_file_and_follows_its_changes(job, serve):
    site = serve({"/": html("<svg><use xlink:href=all.svg#leaf /><use href=none.svg#a /></svg>")})
    for width in (7, 8):
        site.routes["/all.svg"] = typed(SPRITE.format(width), "image/svg+xml")
        page = (copy_of(job, site, "--refresh") / "index.html").read_text()
        assert f'width="{width}"' in page
    assert [part for part in ("<stop", site.url("/none.svg#a")) if part not in page] == []
    assert [part for part in ("ran", "unused", "<style>rect") if part in page] == []


def test_a_folder_remembers_whether_its_scripts_run(job, serve):
    site = serve(
        {"/": html("<!-- a --><!doctype html><script>1</script>a<noscript><img alt=a></noscript>")}
    )
    page = copy_of(job, site) / "index.html"
    assert page.read_text() == site.routes["/"].body
    for options in (["--scripts=off"], []):
        copy_of(job, site, *options)
        assert page.read_text() == (
            "<!-- a --><!doctype html>"
            """<meta http-equiv="Content-Security-Policy" content="script-src 'none'">"""
            "<script>1</script>a<img alt=a>"
        )
    job.crawler.export("files", page.parents[1], scripts="keep")
    assert page.read_text() == site.routes["/"].body
    job.settings |= {"out": str(page.parents[1]), "scripts": "off"}
    job.sync()
    assert "script-src" in page.read_text()
    assert job.cli("export", "files", "raw", "--scripts=off").code == 2
    with pytest.raises(UsageError, match="keep or off"):
        job.crawler.export("files", page.parents[1], scripts="no")


@pytest.mark.usefixtures("program")
def test_a_picture_that_a_script_fills_in_is_a_reason_to_render_a_copy(job, serve):
    page = f"<p>{WORDS}</p><img id=i><script>i.src = '/a.png'</script>"
    site = serve({"/": html(page), "/a.png": typed(PNG, "image/png")})
    job.settings |= {"out": str(job.folder / "copy"), "view": "offline", "scripts": "keep"}
    job.crawler.sync(Source(url=site.url("/"), follow=True, render="auto"))
    copied = next(job.folder.glob("copy/*/index.html")).read_text()
    assert ('src="a.png"' in copied, "script-src" in copied) == (True, False)
