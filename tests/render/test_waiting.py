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
    """A way that slows the clock helps the others on its page. So each has its own in the shell,
    and three share one in full Chromium, where a page costs five times as much."""
    site, near, far = sites
    names, size = list(ways.WAYS), 1 if "shell" in browser else 3
    groups = [names[at : at + size] for at in range(0, len(names), size)]
    urls = {}
    for number, group in enumerate(groups + [[name] for name in ways.NAMED]):
        chosen = {name: EVERY_WAY[name] for name in group}
        site.routes[f"/{number}"] = ways.page(chosen, near, far, patience=5000)
        urls |= dict.fromkeys(group, site.url(f"/{number}"))
    job.settings |= {"render.browser": browser, "network.allow_private": ["127.0.0.0/24"]}
    summary = job.crawler.sync(Source(list=str(job.list(urls.values())), render="always"))

    def result(name):
        is_shown = f"<p>{name}</p>".encode() in job.crawler.body(urls[name], view="dom")
        return job.events(urls[name])[-1].detail or ("shown" if is_shown else "lost")

    expected = dict.fromkeys(names, "shown") | {n: words for n, (words, _) in ways.NAMED.items()}
    assert {name: result(name) for name in urls if expected[name] not in result(name)} == {}
    assert (summary.render_errors, summary.render_doubts) == (0, len(ways.NAMED))
