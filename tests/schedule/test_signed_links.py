"""Listed URLs that redirect to links which expire, on another host."""

import time
from collections import Counter

import pytest

from tests.support.site import Reply, hang, redirect


class Cdn:
    def __init__(self, serve, lifetime, delay=0.0):
        self.lifetime, self.delay, self.ban, self.closed = lifetime, delay, None, set()
        self.site = serve(default=self._answer)
        self.signer = serve(default=self._sign)

    def _sign(self, request):
        return redirect(self.site.url(f"{request.target}?until={time.time() + self.lifetime}"))

    def _answer(self, request):
        path, _, until = request.target.partition("?until=")
        if self.ban is not None and (status := self.ban()):
            return status
        if time.time() > float(until) or path in self.closed:
            return 403
        return Reply(path, delay=self.delay)

    def urls(self, count):
        return self.signer.urls(f"/{n}" for n in range(count))


def test_the_first_host_is_asked_no_faster_than_the_second_follows(job, serve):
    cdn = Cdn(serve, lifetime=1.0, delay=0.1)
    assert job.sync(cdn.urls(100)).fetched == 100
    assert len(list(job.crawler.events())) == 100
    assert len(cdn.signer.requests) < 110


def test_a_link_that_expires_while_it_waits_starts_again_at_the_listed_url(job, serve):
    cdn = Cdn(serve, lifetime=1.1, delay=1.3)
    job.settings["politeness.per_host"] = 2
    assert job.sync(cdn.urls(6)).fetched == 6
    assert 403 in {request.status for request in cdn.site.requests}
    assert len(list(job.crawler.events())) == 6


@pytest.mark.parametrize("status", [429, 403])
@pytest.mark.parametrize("begins", [0, 20])
def test_a_ban_that_spares_robots_txt_pauses_the_cdn(job, serve, status, begins):
    cdn, ends = Cdn(serve, lifetime=1.2), []
    job.settings |= {"retry.max_wait": "30s", "retry.backoff": "100ms"}
    cdn.closed = {f"/{n}" for n in range(73, 80)}

    def ban():
        if len(cdn.site.requests) > begins:
            ends.append(time.time() + 2)
            return status if time.time() < ends[0] else None
        return None

    cdn.ban = ban
    summary = job.sync(cdn.urls(80))
    assert (summary.fetched, summary.unavailable) == (73, 7)
    assert set(Counter(row.url for row in job.crawler.events()).values()) == {1}
    assert sum(request.status == status for request in cdn.site.requests) < 60


def test_a_host_that_hangs_on_all_but_robots_txt_is_given_up_after_a_few(job, serve):
    site = serve(default=hang)
    job.settings["fetch.timeout"] = "200ms"
    assert job.sync(site.urls(f"/{n}" for n in range(100))).failed == 100
    assert len(site.requests) <= 16
    assert job.events(site.url("/99"))[-1].blame == "host"

    site.default = lambda request: request.target
    assert job.crawler.retry().fetched == 100
