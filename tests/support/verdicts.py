"""What the tests of blame share."""

import asyncio
import json
from collections import Counter

from tests.conftest import wait_for
from tests.support.site import Reply


def echo(request):
    return Reply(request.target)


def pages(site, count):
    return site.urls(f"/{n}" for n in range(count))


def tally(job):
    return Counter(job.states().values())


def blamed(job):
    """The URLs that an event holds against, and that no later one cleared."""
    urls = set()
    for row in job.crawler.events():
        if row.event.kind == "discounted":
            urls.discard(row.url)
        elif row.event.kind not in ("fetched", "unchanged") and row.event.blame == "url":
            urls.add(row.url)
    return urls


def start_sync(job, urls, *args, **options):
    return job.start("sync", "--json", job.list(urls), *args, **options)


def logged(job, event):
    return wait_for(lambda: job.logs(event))


def summary_of(process, code=0):
    output, _ = process.communicate(timeout=60)
    assert process.returncode == code
    return json.loads(output)


class Gate:
    """A route that answers its first requests, and keeps the rest waiting until it is opened."""

    def __init__(self, after):
        self.left, self.waiting = after, 0

    def __call__(self, request):
        self.left -= 1
        return echo if self.left >= 0 else self._wait

    async def _wait(self, request, writer):
        self.waiting += 1
        while self.left < 0:
            await asyncio.sleep(0.01)
        writer.write(Reply(request.target, headers={"Connection": "close"}).encode())

    def open(self):
        self.left = float("inf")
