"""Nothing writes a store without its lock."""

import asyncio
import threading

import apsw
import pytest

from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from tests.conftest import wait_for
from tests.support.site import html


def test_a_reader_can_not_commit_and_a_writer_needs_the_lock_to_its_end(job, serve):
    job.sync([serve({"/": "x"}).url("/")])
    with job.crawler.reading() as db, pytest.raises(apsw.ConstraintError):
        db.execute("DELETE FROM urls")
    lock = StoreLock(Layout(job.store))
    with pytest.raises(RuntimeError, match="without its lock"), opening.writing(lock):
        pass
    assert job.crawler.status().urls == 1


def test_a_second_link_check_of_one_store_is_turned_away_and_harms_nothing(job, serve):
    go_on = threading.Event()

    async def held_up(request, writer):
        while not go_on.is_set():
            await asyncio.sleep(0.01)
        writer.write(html("end").encode())

    site = serve(
        {"/": html("<a href=a>a</a><a href=slow>b</a>"), "/a": html("a"), "/slow": held_up}
    )
    job.settings["fetch.timeout"] = "60s"
    first = job.start("check", site.url("/"))
    wait_for(lambda: site.hits("/slow"))

    second = job.cli("check", site.url("/"))
    go_on.set()

    assert (second.code, first.wait()) == (75, 0)
    assert job.crawler.verify().problems == []
