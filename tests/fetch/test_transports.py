"""One contract for every way of reaching a fetcher. tests/cluster runs it over Ray too."""

import asyncio
import hashlib
import shutil
import time

import pytest

from crawler import StoreError
from crawler.fetch.config import FetcherConfig
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.remote.process_fetcher import ProcessFetcher
from crawler.model.links import Role
from crawler.model.visit import Task, Visit
from crawler.store import opening
from crawler.store.bodies import packs
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from tests.support.site import Reply, html, redirect


def visit(site, paths, purpose="pages", **fields):
    tasks = [Task(n, url, url, **fields) for n, url in enumerate(site.urls(paths), 1)]
    return Visit(site.origin, purpose, tasks, time.time())


class TransportContract:
    """A subclass gives `start`, an async function from an assignment to a transport."""

    @pytest.fixture
    async def fetcher(self, job, start):
        with StoreLock(Layout(job.store)) as lock, opening.writing(lock):
            transport = await start(FetcherConfig(job.crawler.settings, frozenset(), most_idle=8))
            yield transport
            await transport.close()

    async def test_outcomes_come_once_and_only_with_their_durable_bodies(self, job, serve, fetcher):
        large = bytes(range(256)) * 20_000
        site = serve({"/a": b"small", "/b": large, "/c": 404, "/d": b"small"})

        report = await fetcher.visit(visit(site, ["/a", "/b", "/c", "/d"]))
        batch = await fetcher.take_batch(True)

        assert (report.answered, report.unreached, report.trouble) == (4, [], None)
        kinds = [(url_id, outcome.kind) for url_id, outcome in batch.outcomes]
        assert kinds == [(1, "fetched"), (2, "fetched"), (3, "unavailable"), (4, "fetched")]
        stored = {
            at.sha256: b"".join(packs.read_body(job.store / "packs", at)) for at in batch.bodies
        }
        assert stored == {hashlib.sha256(body).hexdigest(): body for body in (b"small", large)}
        assert (await fetcher.take_batch(True)).outcomes == []
        assert site.connections == 1

    async def test_a_knock_tells_whether_a_host_takes_connections(self, serve, fetcher):
        site = serve()
        knock = Visit(site.origin, "connect", [], 0.0)
        assert (await fetcher.visit(knock)).answered == 1
        site.down()
        assert (await fetcher.visit(knock)).answered == 0
        assert site.log == []

    async def test_trouble_ends_a_visit_and_redirects_come_back(self, serve, fetcher):
        site = serve(
            {"/a": redirect("/moved"), "/b": Reply(status=429, headers={"Retry-After": 60})}
        )

        report = await fetcher.visit(visit(site, ["/a", "/b", "/c"]))

        assert [task.target for task in report.redirected] == [site.url("/moved")]
        assert (report.trouble.task.id, report.trouble.outcome.reason) == (2, "throttled")
        assert [task.id for task in report.unreached] == [3]
        assert (await fetcher.take_batch(True)).outcomes == []

    async def test_robots_txt_is_read_by_the_fetcher_and_a_large_page_is_left_in_its_pack(
        self, serve, fetcher
    ):
        pages = {"/": html("<a href=next>"), "/large": html("<a href=next>" * 10_000)}
        site = serve({"/robots.txt": "User-agent: *\nDisallow: /x", **pages})

        report = await fetcher.visit(visit(site, ["/robots.txt"], "robots"))
        await fetcher.visit(visit(site, list(pages), role=Role.PAGE))
        assert (await fetcher.take_batch(True)).contents == {1: b"<a href=next>"}

        assert report.robots.rules == "Disallow: /x"

    async def test_a_held_visit_starts_no_more_requests(self, serve, fetcher):
        site = serve(default=Reply("x", delay=0.3))
        under_way = asyncio.create_task(fetcher.visit(visit(site, [f"/{n}" for n in range(6)])))
        while not site.requests:
            await asyncio.sleep(0.005)

        fetcher.stop_asking(site.origin)

        report = await under_way
        assert report.answered + len(report.unreached) == 6
        assert len(site.requests) == report.answered < 6

    async def test_the_address_guard_holds_there_too(self, serve, fetcher):
        site = serve({"/": "x"}, address="127.0.1.1")
        report = await fetcher.visit(visit(site, ["/"]))
        assert (report.trouble.outcome.reason, site.log) == ("private_address", [])

    async def test_a_failing_disk_is_a_store_error(self, job, serve, fetcher):
        shutil.rmtree(job.store / "packs")
        await fetcher.visit(visit(serve({"/": "x"}), ["/"]))
        with pytest.raises(StoreError, match="write a pack"):
            await fetcher.take_batch(True)


class TestInProcess(TransportContract):
    @pytest.fixture
    def start(self):
        async def start(config):
            return Fetcher(config)

        return start


class TestChildProcess(TransportContract):
    @pytest.fixture
    def start(self):
        return ProcessFetcher.start
