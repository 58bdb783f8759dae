import asyncio
import hashlib
import time

import pytest

from crawler import Source
from crawler.fetch.remote.ray_actors import RayCluster, RayFetcher
from crawler.fetch.remote.transport import FetcherLostError
from crawler.model.visit import Visit
from tests.cluster import nodes
from tests.conftest import wait_for
from tests.fetch import test_transports
from tests.render.conftest import program  # noqa: F401
from tests.render.test_crawls import app
from tests.support.members import Members
from tests.support.site import Reply


class TestLocalRay(test_transports.TransportContract):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _cluster(cls):
        cluster = RayCluster("local")
        asyncio.run(cluster.join())  # a loop's worker threads end with it, and Ray must not
        yield
        asyncio.run(cluster.leave())

    @pytest.fixture
    def start(self):
        return RayFetcher.start

    async def test_a_frame_that_fails_loses_the_fetcher_and_leaves_no_call_waiting(self, fetcher):
        unreadable = Visit("http://127.0.0.1", "no such purpose", [], 0.0)
        with pytest.raises(FetcherLostError, match="no such purpose"):
            await asyncio.wait_for(fetcher.visit(unreadable), 20)

    def test_a_whole_sync(self, job, serve):
        site = serve(default=lambda request: request.target)
        job.settings |= {"cluster.address": "local", "cluster.fetchers": 1}
        assert job.sync(site.urls(f"/{n}" for n in range(50))).fetched == 50
        assert job.crawler.body(site.url("/7")) == b"/7"

    def test_fetchers_share_one_session(self, job, serve):
        members = Members(serve, pages=300)
        job.settings |= {
            "cluster.address": "local",
            "cluster.fetchers": 2,
            "host": [members.rule()],
        }
        assert job.crawler.sync(Source(url=members.url("/"), follow=True)).fetched == 301
        assert members.attempts == 1

    def test_a_page_is_rendered_here_from_what_the_fetchers_bring(self, job, serve, s3, program):  # noqa: F811
        site = app(serve)
        job.settings |= {"cluster.address": "local", "cluster.packs": s3.new_place()}
        job.settings["cluster.fetchers"] = 1
        summary = job.crawler.sync(Source(url=site.url("/"), follow=True, render="auto"))
        assert (summary.rendered, summary.render_errors) == (7, 0)
        assert b"Text of page 3." in job.crawler.body(site.url("/p3"), view="text")


@pytest.fixture
def cluster(s3):
    machines = [nodes.head(), nodes.Node(1), nodes.Node(2)]
    yield machines[1:]
    for machine in machines:
        machine.kill()


@pytest.mark.timeout(240)
def test_a_job_survives_a_broken_a_killed_and_a_cut_off_node(job, serve, s3, cluster):
    first, second = cluster
    nodes.ip("address add 10.77.0.2/24 dev cluster")
    second.lose_route("10.77.0.2")  # it still reaches the head
    sites = [
        serve(default=lambda r: Reply(r.target * 20, delay=0.002), address="10.77.0.2")
        for _ in range(25)
    ]
    urls = [site.url(f"/{site.port}/{n}") for n in range(2000) for site in sites]
    job.settings |= {
        "cluster.address": nodes.ADDRESS,
        "cluster.fetchers": 2,
        "cluster.packs": s3.new_place(),
        "network.allow_private": ["10.77.0.0/24"],
        "retry.max_wait": "2m",
        "retry.backoff": "200ms",
    }

    def served():
        return sum(len(site.log) for site in sites)

    process = job.start("sync", job.list(urls), "--json")
    wait_for(lambda: job.logs("node.cut_off"), 90)
    assert job.logs("node.cut_off")[0]["node"].startswith(second.address)
    nodes.ip(f"-n {second.name} route delete 10.77.0.2")
    wait_for(lambda: served() > 10_000, 90)
    assert max(site.most_in_flight for site in sites) == 4
    first.kill()
    wait_for(lambda: served() > 12_000, 90)
    for site in sites:  # until here, the dead node's last requests may have been counted
        site.most_in_flight = 0
    wait_for(lambda: served() > 25_000, 90)
    second.cut_off()
    time.sleep(7)  # longer than fetch.timeout
    second.reconnect()

    assert process.wait(180) == 0
    assert job.logs("fetcher.lost")
    rows = list(job.crawler.urls())
    assert len(rows) == 50_000
    for row in rows:
        target = row.url[row.url.index("/", 8) :]
        assert (row.state, row.failures) == ("fetched", 0)
        assert row.sha256 == hashlib.sha256(target.encode() * 20).hexdigest()
    assert [row.event.kind for row in job.crawler.events()] == ["fetched"] * 50_000
    assert max(site.most_in_flight for site in sites) <= 4
    assert job.crawler.verify().problems == []
