"""Parts that workers read give what a plain loop gives."""

import os

import pytest

from crawler.store.db import parallel

pytestmark = pytest.mark.skipif(parallel.children() < 2, reason="needs two cores")


@pytest.fixture
def db(job, serve):
    job.sync(serve(default="x").urls(["/a", "/b"]))
    with job.crawler.reading() as db:
        yield db


def test_a_closure_reads_the_store_in_workers_and_its_results_keep_their_order(db):
    def work(part):
        return db.value("SELECT count(*) + ? FROM urls", (part,)), os.getpid()

    counts, pids = zip(*parallel.each_part(db, work, 20), strict=True)
    assert counts == tuple(range(2, 22))
    assert os.getpid() not in pids


def test_an_error_is_raised_as_itself_after_the_earlier_results(db):
    results = parallel.each_part(db, lambda part: 6 // (3 - part), 8)
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_part_that_kills_its_workers_is_still_done(db):
    ours = os.getpid()

    def work(part):
        return os._exit(1) if part == 4 and os.getpid() != ours else part

    assert list(parallel.each_part(db, work, 12)) == list(range(12))


def test_a_reader_that_stops_early_leaves_no_worker(db):
    results = parallel.each_part(db, lambda _: os.getpid(), 100)
    worker = next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
