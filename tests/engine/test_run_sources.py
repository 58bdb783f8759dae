"""How `crawler run` follows its lists."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import wait_for
from tests.support.running import WallClock, start_running, state_of, stop


@pytest.fixture(autouse=True)
def clock(job):
    """Ahead, so that no test waits out the seconds for which a list must stand unchanged."""
    clock = WallClock(job)
    clock.shift(60)
    return clock


def source(job):
    return job.crawler.status().sources[0]


def listed(job):
    return {row.url for row in job.crawler.urls() if not row.delisted}


def test_an_edited_list_is_read_again_and_a_delisted_url_keeps_its_past(job, serve):
    site = serve({"/a": b"a", "/b": b"b"})
    a, b = site.urls()
    process = start_running(job, job.list([a]))
    wait_for(lambda: state_of(job, a) == "fetched")
    job.list([b])
    wait_for(lambda: listed(job) == {b})
    assert job.crawler.body(a) == b"a"
    job.list([a, b])
    wait_for(lambda: listed(job) == {a, b})
    stop(process)
    assert job.kinds(a) == ["fetched", "delisted", "relisted"]
    assert site.targets == ["/a", "/b"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open")
def test_a_list_caught_half_written_costs_nothing_lasting(job, serve):
    site = serve({"/a": b"a", "/bb": b"b", "/c": b"c"})
    a, b, c = site.urls()
    path = job.list([a, b, c])
    process = start_running(job, path)
    wait_for(lambda: state_of(job, c) == "fetched")
    with path.open("w") as file:
        print(a, b[:-1], sep="\n", end="", file=file, flush=True)
        wait_for(lambda: len(job.logs("source.read")) >= 2)
        assert listed(job) >= {a, b, c}
        print("b", c, sep="\n", file=file)
    wait_for(lambda: listed(job) == {a, b, c})
    stop(process)
    assert [job.kinds(url) for url in (a, b, c)] == [["fetched"]] * 3


def test_a_passing_error_quarantines_after_several_failures_and_a_new_file_ends_that(job, serve):
    site = serve({"/a": b"a", "/b": b"b"})
    a, b = site.urls()
    job.settings |= {"retry.quarantine_after": 3, "revisit.fetched": "100ms"}
    path = job.list([a])
    process = start_running(job, path)
    wait_for(lambda: site.hits("/a"))
    path.unlink()
    wait_for(lambda: job.logs("source.quarantined"))
    assert len(job.logs("source.failed")) == source(job)["failures"] == 3
    assert "quarantined" in job.cli("status").text
    hits = site.hits("/a")
    wait_for(lambda: site.hits("/a") > hits)
    job.list([a, b])
    wait_for(lambda: site.hits("/b") and source(job)["state"] == "ok")
    assert source(job)["failures"] == 0
    stop(process)
    assert "delisted" not in job.kinds(a)


def test_a_permanent_error_quarantines_at_once_and_a_reload_tries_again(job, serve):
    site = serve({"/a": b"a"})
    paths = [job.list(site.urls(), name) for name in ("folder.txt", "loop.txt")]
    (job.folder / "sub").mkdir()
    paths.append(job.list(site.urls(), "sub/under_a_file.txt"))
    process = start_running(job, *paths)
    wait_for(lambda: len(job.logs("source.read")) == 3)
    process.send_signal(signal.SIGSTOP)  # or it might see a file missing, which is a passing error
    for path in paths:
        path.unlink()
    paths[0].mkdir()
    paths[1].symlink_to(paths[1])
    paths[2].parent.rmdir()
    paths[2].parent.touch()
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(job.logs("source.quarantined")) == 3)
    assert len(job.logs("source.failed")) == 3
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(job.logs("source.failed")) == 6)
    stop(process)
    assert listed(job) == set(site.urls())


def test_a_dropped_source_delists_what_only_it_held_and_stays_dropped_after_a_reload(job, serve):
    site = serve({"/only": b"a", "/both": b"b"})
    only, both = site.urls()
    dropped, kept = job.list([only, both], "dropped.txt"), job.list([both], "kept.txt")
    process = start_running(job, dropped, kept)
    wait_for(lambda: state_of(job, only) == "fetched")
    assert job.cli("drop", "dropped.txt", "--json").json == {"delisted": 1}
    again = job.cli("drop", "dropped.txt")
    assert (again.code, "has no source" in again.stderr) == (2, True)
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: job.logs("config.reloaded"))
    job.crawler.gc()  # answered only once the engine is up again
    stop(process)
    assert [source["location"] for source in job.crawler.status().sources] == [str(kept)]
    assert listed(job) == {both}
    assert job.crawler.body(only) == b"a"


def test_a_list_dropped_while_it_is_being_read_leaves_no_url_behind(job, serve):
    site = serve(default=404)
    job.settings["politeness.rate"] = 1
    path = job.list(site.urls(f"/{n}" for n in range(30_000)))
    process = start_running(job, path)
    assert job.crawler.drop(path) == 30_000
    stop(process)
    assert job.crawler.status().urls == 0


def test_an_order_that_waits_when_a_reload_comes_is_still_carried_out(job, serve, clock):
    site = serve({"/a": b"a", "/b": b"b"})
    job.sync(site.urls())
    clock.shift(2)  # the shortened list must now settle, which keeps the drop waiting
    path = job.list(site.urls(["/a"]))
    process = start_running(job, path)
    with ThreadPoolExecutor() as pool:
        dropping = pool.submit(job.crawler.drop, path)
        wait_for(lambda: dropping.done() or list((job.store / "inbox").glob("*.claimed")))
        process.send_signal(signal.SIGHUP)
        assert dropping.result(30) >= 1
    stop(process)
    assert listed(job) == set()
