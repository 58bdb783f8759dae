"""A store of an older format becomes one of today's format, whatever happens meanwhile."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from crawler import StoreBusyError, StoreError
from crawler.store.db import schema
from crawler.store.db.lock import write_lock
from crawler.store.migrations import progress
from crawler.store.query.private import is_private
from tests.scenarios.test_sites import follow, listed, page
from tests.store.test_format import contents
from tests.support.format_1 import as_format_1
from tests.support.paths import FIXTURES, ROOT
from tests.support.site import html
from tests.support.walls import Shop

OLD = FIXTURES / "format-1"
EXPECTED = json.loads((OLD / "contents.json").read_text())


@pytest.fixture
def old(job):
    shutil.copytree(OLD, job.store)


def connected(store):
    return closing(apsw.Connection(str(store / "store.sqlite")))


def format_of(store):
    with connected(store) as db:
        return db.pragma("user_version")


def tables(store):
    with connected(store) as db:
        sql = """SELECT item.type, item.name, c.name, c.type, c.dflt_value, c.pk
            FROM sqlite_schema AS item LEFT JOIN pragma_table_xinfo(item.name) AS c"""
        return set(db.execute(sql))


@pytest.mark.parametrize("number", [1, 2])
def test_a_migrated_store_has_the_tables_of_a_new_one(job, serve, number):
    shutil.copytree(FIXTURES / f"format-{number}", job.store)
    job.crawler.status()
    migrated, job.store = job.store, job.folder / "new"
    job.sync([serve({"/": "x"}).url("/")])
    assert format_of(migrated) == schema.FORMAT
    assert tables(migrated) == tables(job.store)


def test_a_cursor_that_the_last_release_wrote_goes_on(job, old):
    (job.store / "cursors/index").mkdir(parents=True)
    (job.store / "cursors/index/position").write_text("7 ee0a66b3a9da780c\n")
    seqs = [row.seq for row in job.crawler.events(cursor="index")]
    assert seqs == list(range(8, len(EXPECTED["events"]) + 1))


# Each child is killed before another statement of its migration, or in the midst of the last copy.
KILLS = """
import itertools, os, resource, shutil, signal, sys
from crawler import Crawler
from crawler.store.db.connection import Connection as Database

execute, copy_to = Database.execute, Database.copy_to

def die_at_statement(number):
    count = itertools.count()
    def fatal(*args):
        if next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(*args)
    Database.execute = fatal

def die_at_byte(size):
    def fatal(*args):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        return copy_to(*args)
    Database.copy_to = fatal

for arrange, step in ((die_at_statement, 3), (die_at_byte, 20_001)):
    for point in itertools.count(step, step):
        store = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{arrange.__name__}-{point}")
        if not os.fork():
            arrange(point)
            with Crawler.open(store).reading():
                os._exit(0)
        if not os.WIFSIGNALED(os.wait()[1]):
            break
"""


def test_a_kill_at_any_point_leaves_the_old_store_or_the_new(job):
    subprocess.run([sys.executable, "-c", KILLS, OLD, job.folder], check=True)
    stores = sorted(job.folder.glob("die_at_*"))
    assert len(stores) > 25
    assert {format_of(store) for store in job.folder.glob("die_at_st*")} == {1, schema.FORMAT}
    assert {format_of(store) for store in job.folder.glob("die_at_byte*")} == {1, schema.FORMAT}
    for job.store in stores:
        assert contents(job.crawler) == EXPECTED
        assert job.crawler.verify().problems == []
        assert not list(job.store.glob("*draft*"))


def test_a_kill_at_any_point_of_a_migration_in_place_loses_nothing(job):
    fixture = FIXTURES / "format-2"
    subprocess.run([sys.executable, "-c", KILLS, fixture, job.folder], check=True)
    stores = sorted(job.folder.glob("die_at_st*"))
    assert {format_of(store) for store in stores} == {2, schema.FORMAT}
    for job.store in stores:
        assert contents(job.crawler) == json.loads((fixture / "contents.json").read_text())
        assert job.crawler.verify().problems == []


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", "61dc1b5", "crawler"], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this is no clone with the last release in its history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("bodies", [True, False])
def test_a_site_that_the_last_release_followed_goes_on_with_no_request(
    job, serve, last_release, bodies
):
    routes = {"/": page("a", "b", "skipped", text="<img src=i.png><a rel=nofollow href=no></a>")}
    routes |= {"/a": page("deep", "b"), "/deep": page("deeper"), "/skipped": page("beyond")}
    site = serve(routes, default=lambda request: request.target)
    job.settings["fetch.bodies"] = bodies
    scope = ("--follow", "--max-depth=2", "--exclude=/skipped", "--external=check")
    assert job.cli("sync", site.url("/"), *scope, env=last_release).code == 0
    assert format_of(job.store) == 2
    before = job.cli("urls", "--json", env=last_release).lines

    assert job.cli("urls", "--json").lines == before
    site.log.clear()
    job.sync()
    assert site.targets == ["/"]
    assert [(row.url, row.found_on, row.delisted) for row in job.crawler.urls()] == [
        (row["url"], row["found_on"], False) for row in before
    ]

    follow(job, site.url("/"), max_depth=9)
    assert sorted(site.targets) == ["/", "/", "/beyond", "/deeper", "/skipped"]


@pytest.mark.parametrize("is_followed", [True, False])
def test_the_walls_that_the_last_release_took_are_asked_for_again(
    job, serve, last_release, is_followed
):
    site, tokens = serve(default=(shop := Shop())), random.Random(0)
    source = [site.url("/"), "--follow"] if is_followed else [job.list(site.urls(shop.titles))]
    job.cli("sync", *source, env=last_release)
    struck = [*shop.leaves[:30], "/s2/"]
    shop.texts |= {leaf: shop.language.text(99) for leaf in shop.leaves[30:40]}
    wall = "<html><title>Un instant…</title>{}</html>".format
    for _ in range(2):
        site.routes |= {
            p: html(wall(" ".join(str(tokens.random()) for _ in range(7)))) for p in struck
        }
        job.cli("sync", "--refresh", env=last_release)
    assert b"Un instant" in job.crawler.body(site.url(struck[0]))

    site.routes, site.log = {"/robots.txt": 404}, []
    job.sync()
    assert len(set(site.targets) - {*struck, "/"}) <= 2  # witnesses
    assert {row.url for row in job.crawler.urls() if not row.delisted} == set(
        site.urls(shop.titles)
    )
    assert all(job.crawler.body(site.url(path)).decode() == shop.page(path) for path in shop.titles)
    assert job.crawler.status().doubts == job.crawler.verify().problems == []


def test_a_page_that_a_kill_of_the_last_release_left_unread_is_read(job, serve, last_release):
    site = serve({"/": page("a"), "/a": page("b"), "/b": "b"})
    assert job.cli("sync", site.url("/"), "--follow", env=last_release).code == 0
    job.tamper("DELETE FROM page_links WHERE page = 2; INSERT INTO unread(page) VALUES (2)")
    job.sync()
    assert listed(job, site) == {"/", "/a", "/b"}


def test_a_reader_of_the_old_format_keeps_its_snapshot_and_stops_nothing(job, old):
    with connected(job.store) as reader:
        reader.execute("BEGIN")
        before = reader.execute("SELECT data FROM events").fetchall()
        assert contents(job.crawler) == EXPECTED
        assert reader.execute("SELECT data FROM events").fetchall() == before
    assert (format_of(job.store), job.crawler.verify().problems) == (schema.FORMAT, [])


def test_a_store_that_the_last_release_is_writing_is_read_and_left_alone(job, old):
    with write_lock(job.store / "lock"):
        assert job.crawler.status().events == len(EXPECTED["events"])
        with pytest.raises(StoreBusyError):
            job.crawler.reindex()
    assert format_of(job.store) == 1


def test_commands_that_start_together_all_succeed(job, old):
    processes = [job.start("events", "--json") for _ in range(3)]
    outputs = [process.communicate()[0].splitlines() for process in processes]
    assert [len(lines) for lines in outputs] == [len(EXPECTED["events"])] * 3
    assert format_of(job.store) == schema.FORMAT


def test_without_room_the_store_is_only_read_and_a_writer_says_what_it_takes(job, old, monkeypatch):
    with_free_space(job, monkeypatch, 0.01)
    assert job.crawler.status().events == len(EXPECTED["events"])
    with pytest.raises(StoreError, match=r"it takes \d+ MiB to migrate the store"):
        job.crawler.reindex()
    assert format_of(job.store) == 1


def with_free_space(job, monkeypatch, mebibytes):
    statvfs = os.statvfs

    def limited(folder):
        disk = list(statvfs(folder))
        disk[4] = int(mebibytes * 2**20) // disk[1] if folder == job.store else disk[4]
        return os.statvfs_result(disk)

    monkeypatch.setattr(os, "statvfs", limited)


def test_a_migration_needs_no_more_room_than_it_uses(job, old, monkeypatch):
    with_free_space(job, monkeypatch, 12)
    job.crawler.status()
    assert format_of(job.store) == schema.FORMAT


def test_a_refusal_comes_before_any_progress(job, old, monkeypatch, caplog):
    with_free_space(job, monkeypatch, 0.01)
    monkeypatch.setattr(progress, "REPORT_EVERY", 0)
    with caplog.at_level("INFO"), pytest.raises(StoreError, match="to migrate the store"):
        job.sync()
    assert "store.migrating" not in caplog.text


def test_a_damaged_history_is_no_obstacle_and_reindex_mends_it(job, old):
    with connected(job.store) as db:
        db.execute("UPDATE urls SET history = 'junk' WHERE id = 1")
    assert job.crawler.verify().problems
    job.crawler.reindex()
    assert contents(job.crawler) == EXPECTED


def test_the_space_is_given_back_and_the_progress_is_logged(job, serve):
    site = serve(default=lambda request: request.target)
    job.sync(site.urls(f"/{n}" for n in range(3000)))
    as_format_1(job.store)
    before = (job.store / "store.sqlite").stat().st_size
    script = "import sys; from crawler.cli.main import main; from crawler.store.migrations import progress;"
    script += "progress.REPORT_EVERY = 0; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", script, *job.command("status")[3:]]
    logs = [
        json.loads(line)
        for line in subprocess.run(command, capture_output=True).stderr.splitlines()
    ]
    percents = [line["percent"] for line in logs]
    assert {line["event"] for line in logs} == {"store.migrating"}
    assert (percents, percents[-1]) == (sorted(percents), 100)
    assert len(set(percents)) > 4
    assert sum(file.stat().st_size for file in job.store.glob("store.*")) < before * 0.6


def test_only_the_pages_from_before_a_migration_count_as_private(job, serve):
    old, new = serve(default="x").urls(["/old", "/new"])
    job.sync([old])
    as_format_1(job.store)
    job.sync([old, new])
    with job.crawler.reading() as db:
        assert (is_private(db, old), is_private(db, new)) == (True, False)
