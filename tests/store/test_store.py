"""What a store keeps, what it refuses, and how it recovers."""

import fcntl
import os
import random
from contextlib import closing

import apsw
import pytest

from crawler import StoreBusyError, StoreError
from crawler.engine import inbox
from crawler.store.db import lock
from tests.support.site import Reply, html, tagged


def alter(job, sql):
    with closing(apsw.Connection(str(job.store / "store.sqlite"))) as connection:
        connection.execute(sql)


def packs(job):
    return {path: path.read_bytes() for path in job.store.glob("packs/*")}


def repair(job):
    return job.crawler.execute(inbox.Repair(job.crawler.verify().damaged_bodies)).count


def test_every_version_is_kept_and_no_failure_takes_the_last_away(job, serve):
    site = serve({"/a": ["one", "two", "one", "", "three", 404]})
    for _ in range(6):
        job.sync(site.urls(), refresh=True)
    url = site.url("/a")
    versions = [job.crawler.body(url, row.seq) for row in job.crawler.explain(url).events[:5]]
    assert versions == [b"one", b"two", b"one", b"", b"three"]
    assert (job.crawler.body(url), job.crawler.verify().bodies) == (b"three", 4)


def test_equal_bodies_are_stored_once_and_text_is_compressed(job, serve):
    noise = random.Random(1).randbytes(100_000)
    site = serve(
        {"/small": html("text " * 20_000), "/large": html("text " * 1_000_000)}, Reply(noise)
    )
    job.sync(site.urls(["/small", "/large", *map("/{}".format, range(20))]))
    job.crawler.sync(site.url("/one-more"))
    assert 100_000 < sum(map(len, packs(job).values())) < 105_000
    assert job.crawler.body(site.url("/large")) == b"text " * 1_000_000


def test_many_bodies_make_few_files(job, serve):
    site = serve(default=lambda request: request.target * 400)
    assert job.sync(site.urls(f"/{n}" for n in range(3000))).fetched == 3000
    assert sum(path.is_file() for path in job.store.rglob("*")) <= 6


@pytest.fixture
def site(job, serve):
    """Synced once."""
    site = serve({"/a": tagged("first body", '"1"'), "/b": tagged("second body", '"2"'), "/c": 500})
    job.sync(site.urls())
    return site


def test_a_newer_format_is_refused_and_left_alone(job, site):
    alter(job, "PRAGMA user_version = 999")
    before = packs(job)
    for action in (job.sync, job.crawler.status, job.crawler.reindex):
        with pytest.raises(StoreError, match="newer"):
            action()
    assert packs(job) == before


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_lost_database_never_costs_the_packs(job, site, content):
    before = packs(job)
    for path in job.store.glob("store.sqlite*"):
        path.unlink()
    if content is not None:
        (job.store / "store.sqlite").write_bytes(content)
    for _ in range(2):
        with pytest.raises(StoreError, match="damaged"):
            job.sync(site.urls())
    assert packs(job) == before


def damage_first_body(job):
    for path, content in packs(job).items():
        path.write_bytes(content.replace(b"first body", b"first b0dy"))


def test_a_damaged_body_is_found_never_served_and_fetched_again(job, site):
    damage_first_body(job)
    assert job.crawler.verify().damaged_bodies == [job.row(site.url("/a")).sha256]
    with pytest.raises(StoreError, match="does not match its hash"):
        next(job.crawler.stream(site.url("/a")))
    assert repair(job) == 1
    assert job.sync().observed == 1
    assert job.crawler.body(site.url("/a")) == b"first body"
    assert job.crawler.verify().problems == []


def test_a_repair_holds_even_if_the_server_no_longer_has_the_body(job, site):
    damage_first_body(job)
    repair(job)
    site.routes["/a"] = 410
    job.sync()
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 10)])
def test_no_validator_is_sent_for_a_body_that_is_lost(job, site, lose):
    for path in packs(job):
        lose(path)
    before = len(site.requests)
    job.sync(refresh=True)
    again = [request for request in site.requests[before:] if request.target == "/a"]
    assert "if-none-match" not in again[0].headers
    assert job.crawler.body(site.url("/a")) == b"first body"
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize(
    "damage",
    [
        "SELECT 1",
        "UPDATE urls SET state = 'failed'",
        "UPDATE urls SET seen = NULL, last_event = NULL",
        "UPDATE urls SET history = 'junk'",
        "DELETE FROM totals",
        "DELETE FROM changes",
        "UPDATE changes SET before = body",
        "UPDATE urls SET last_event = 1",
        "UPDATE urls SET last_event = (SELECT previous FROM events WHERE seq = last_event) WHERE id = 2",
        "UPDATE urls SET etag = 'x', checks = 7 WHERE id = 1",
    ],
)
def test_reindex_gives_the_same_rows_whatever_became_of_the_index(job, site, damage):
    job.sync(refresh=True)
    rows, changes = list(job.crawler.urls()), list(job.crawler.changes())
    alter(job, damage)
    assert bool(job.crawler.verify().problems) == (damage != "SELECT 1") or " changes" in damage
    job.crawler.reindex()
    assert list(job.crawler.changes()) == changes
    assert (list(job.crawler.urls()), job.crawler.verify().problems) == (rows, [])
    assert job.sync().skipped == 3


def test_events_cannot_be_changed_and_a_lost_one_is_noticed(job, site):
    for sql in ("UPDATE events SET run = 0", "DELETE FROM events"):
        with pytest.raises(apsw.ConstraintError, match="immutable"):
            alter(job, sql)
    alter(job, "DROP TRIGGER events_never_leave; DELETE FROM events WHERE seq = 1")
    assert "the log lacks 1 event" in job.crawler.verify().problems


def test_a_pass_with_nothing_to_fetch_clears_what_a_crash_left(job, site):
    before = packs(job)
    for path, content in before.items():
        path.write_bytes(content + b"half a record")
    for name in ("packs/uncommitted.pack", "spool/7.part", "spool/8.json", "spool/ab.whole"):
        (job.store / name).write_bytes(b"leftover")
    assert job.sync().skipped == 3
    assert (packs(job), list(job.store.glob("spool/*"))) == (before, [])


UNKNOWN_PIDS = [
    b"",
    b"\xff\0junk",
    b"-1 5",
    b"0 0",
    b"9" * 5000 + b" 1",
    b"1",
    b"%d 1" % os.getpid(),
]


def test_the_kernels_lock_decides_whatever_the_file_says(job, site):
    path = job.store / "lock"
    for content in UNKNOWN_PIDS:
        assert lock.holder(content) is None
        path.write_bytes(content)
        assert job.sync().skipped == 3
    with lock.write_lock(path):
        with pytest.raises(StoreBusyError, match=f"pid {os.getpid()}"):
            job.sync()
        path.write_bytes(b"-1 5")
        with pytest.raises(StoreBusyError, match="pid unknown"):
            job.crawler.reindex()
        assert len(job.states()) == 3


def test_a_look_at_the_lock_turns_no_writer_away(tmp_path, monkeypatch):
    with (tmp_path / "lock").open("w") as onlooker:
        fcntl.flock(onlooker, fcntl.LOCK_SH)
        monkeypatch.setattr(lock.time, "sleep", lambda _: onlooker.close())
        with lock.write_lock(tmp_path / "lock"):
            assert lock.is_locked(tmp_path / "lock")
