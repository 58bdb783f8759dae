"""What plain Chromium shows after a few seconds is in the DOM too, or else the event says so."""

import shutil

import pytest

from crawler import Source
from tests.render import ways
from tests.render.plain import plain_tab

EVERY_WAY = ways.WAYS | {name: code for name, (_, code) in ways.NAMED.items()}


@pytest.fixture(params=["chromium-headless-shell", "chromium"])
def browser(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")


@pytest.fixture
def sites(serve):
    def route(request):
        return ways.ROUTES.get(request.target.partition("?")[0], 404)

    return [serve(default=route, address=f"127.0.0.{number}") for number in (1, 1, 2)]


async def test_plain_chromium_shows_every_way(browser, sites, tmp_path):
    site, near, far = sites
    site.routes["/"] = ways.page(EVERY_WAY, near, far, patience=60_000)
    shown = "[...document.querySelectorAll('p')].map((p) => p.textContent)"
    async with plain_tab(browser, tmp_path / "profile") as tab:
        await tab.open(site.url("/"))
        await tab.until(f"{shown}.length == {len(EVERY_WAY)}")
        assert not ", ".join(set(EVERY_WAY) - set(await tab.value(shown)))


def test_we_show_each_or_say_that_we_do_not(browser, sites, job):
    """Each way has its own page, since one that slows the clock would help the others."""
    site, near, far = sites
    urls = {name: site.url(f"/{number}") for number, name in enumerate(EVERY_WAY)}
    for number, (name, code) in enumerate(EVERY_WAY.items()):
        site.routes[f"/{number}"] = ways.page({name: code}, near, far, patience=5000)
    job.settings |= {"render.browser": browser, "network.allow_private": ["127.0.0.0/24"]}
    summary = job.crawler.sync(Source(list=str(job.list(urls.values())), render="always"))
    found = {
        name: job.events(url)[-1].detail
        or ("shown" if f"<p>{name}</p>".encode() in job.crawler.body(url, view="dom") else "lost")
        for name, url in urls.items()
    }
    expected = dict.fromkeys(ways.WAYS, "shown") | {
        n: words for n, (words, _) in ways.NAMED.items()
    }
    assert not "\n".join(f"{n}: {found[n]}" for n in urls if expected[n] not in found[n])
    assert (summary.rendered, summary.render_doubts) == (len(urls), len(ways.NAMED))
