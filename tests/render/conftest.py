"""A real browser, whose pages get their answers from a table in place of a server."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import pytest_asyncio

from crawler.errors import UsageError
from crawler.model.page_requests import PageResponse
from crawler.model.settings import Render
from crawler.render.browser import Browser
from crawler.render.browser_search import find_browsers
from crawler.render.exchange import Exchange
from crawler.render.sharing import SharedAnswers
from crawler.render.traffic import StoredPage, Traffic

HOME = "http://app.test"
TYPES = {"js": "text/javascript", "css": "text/css", "html": "text/html"}


@pytest.fixture(scope="session")
def program():
    try:
        return find_browsers(None)[0]
    except UsageError:
        pytest.skip("there is no Chromium; install the Debian package chromium-headless-shell")


def shell(script, body='<div id="app"></div>'):
    show = "const show = (text) => app.insertAdjacentHTML('beforeend', `<p>${text}</p>`);"
    get = "const get = (...args) => fetch(...args).then((r) => r.text());"
    return f"<!doctype html><title>App</title><body>{body}<script>{show}{get}{script}</script>"


def answer(body, media_type="text/plain", status=200, **headers):
    pairs = {"Content-Type": media_type} | {k.replace("_", "-"): v for k, v in headers.items()}
    return PageResponse(status, tuple(pairs.items()), body.encode())


@dataclass
class Slow:
    body: str
    queued: float = 0
    takes: float = 0


class Stage:
    """A route is text, a PageResponse, a Slow, or a function of the request."""

    def __init__(self, *programs, **settings):
        self.settings = Render(**{"tabs": 1} | settings)
        self.browser = Browser(list(programs), self.settings)

    async def render(self, html, routes=None, url=f"{HOME}/"):
        """Returns the text of the page's paragraphs."""
        self.routes, self.asked = routes or {}, []
        page = StoredPage(url, answer(html, "text/html"))
        self.traffic = Traffic(page, SharedAnswers(self.send), self.settings, lambda _: [])
        self.dom = await self.browser.render(self.traffic)
        seen = re.sub("(?s)<script.*?</script>", "", self.dom.html.decode())
        return re.findall("<p>(.*?)</p>", seen)

    @property
    def paths(self):
        return [request.url.removeprefix(HOME) for request in self.asked]

    def send(self, request):
        self.asked.append(request)
        started = asyncio.get_running_loop().create_future()
        return Exchange(started, asyncio.create_task(self._answer(request, started)))

    async def _answer(self, request, started):
        path = request.url.removeprefix(HOME).partition("?")[0]
        route = self.routes.get(path, PageResponse(404))
        route = route(request) if callable(route) else route
        route = Slow(route) if isinstance(route, str) else route
        await asyncio.sleep(getattr(route, "queued", 0))
        started.set_result(None)
        if isinstance(route, PageResponse):
            return route
        await asyncio.sleep(min(route.takes, request.time_limit))
        if route.takes > request.time_limit:
            return PageResponse(reason="timeout")
        return answer(route.body, TYPES.get(path.rpartition(".")[2], "text/plain"))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage(program):
    stage = Stage(program)
    yield stage
    await stage.browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def own_stage(program):
    stages = []

    def start(program=program, **settings):
        stages.append(Stage(program, **settings))
        return stages[-1]

    yield start
    for stage in stages:
        await stage.browser.close()


def browser_processes(ancestor=None):
    """The command lines of the browser processes that descend from ours, by their folder in /proc."""
    parents, found = {}, {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(path.name)] = int((path / "stat").read_text().rpartition(")")[2].split()[1])
            if "chrom" in (words := (path / "cmdline").read_text()):
                found[path] = words

    def descends(pid):
        return pid == (ancestor or os.getpid()) or (pid in parents and descends(parents[pid]))

    return {path: words for path, words in found.items() if descends(parents[int(path.name)])}
