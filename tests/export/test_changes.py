import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler import Selector, StoreBusyError, UsageError
from crawler.views.diff import diff_lines
from tests.support.paths import ROOT
from tests.support.site import html, reset, tagged

EXAMPLES = ROOT / "examples"


def changes(job, *args, **options):
    rows = job.crawler.changes(*args, **options)
    return sorted((row.change, row.url.rpartition("/")[2]) for row in rows)


def test_changes_holds_exactly_what_changed(job, serve):
    site = serve({f"/{n}": tagged(f"page {n}", '"1"') if n < 90 else f"{n}" for n in range(100)})
    job.sync(site.urls())
    seq = job.crawler.status().events
    site.routes |= {"/1": "one", "/2": "two", "/95": "more", "/x": "x", "/y": "y", "/3": 410}
    job.sync(site.urls(), refresh=True)
    assert changes(job, after=seq) == [
        *[("added", name) for name in "xy"],
        *[("changed", name) for name in ("1", "2", "95")],
        ("removed", "3"),
    ]
    [line] = job.cli("changes", "--json", "--after", seq, "--url", "*/3").lines
    assert (line["change"], line["sha256"], line["at"][-1]) == ("removed", None, "Z")


@pytest.mark.parametrize("trouble", ["down", "robots", 304, 403, 500, reset])
def test_trouble_removes_nothing(job, serve, trouble):
    site = serve({"/a": tagged("a", '"1"')})
    job.settings["retry.max_wait"] = "50ms"
    job.sync(site.urls())
    if trouble == "down":
        site.down()
    elif trouble == "robots":
        site.routes["/robots.txt"] = 503
        job.settings["fetch.user_agent"] = "another"  # so that robots.txt is read again
    else:
        site.routes["/a"] = trouble
    for _ in range(3):
        job.sync(refresh=True)
    assert job.row(site.url("/a")).state != "fetched"
    assert changes(job) == [("added", "a")]


def test_a_url_is_removed_by_two_404s_or_a_delisting_and_added_when_it_returns(job, serve):
    site = serve({"/a": [html("a"), 404, html("a"), 404, 404, html("a")], "/b": html("b")})
    a, b = site.urls()
    for listed in ([a, b], [a], [a, b], [a, b], [a, b], [a, b]):
        job.sync(listed, refresh=True)
    for url, body in ((a, b"a"), (b, b"b")):
        rows = list(job.crawler.changes(Selector(url=url)))
        assert [row.change for row in rows] == ["added", "removed", "added"]
        assert (rows[2].content_type, job.crawler.body(url, rows[2].seq)) == ("text/html", body)


def test_ignored_parts_make_no_change_and_no_diff(job, serve):
    page = "<p class=clock>{0}</p><p>Built at {0}</p><p>Price: {1}\x1b</p>".format
    site = serve({"/a": [html(page(100, 5)), html(page(101, 5)), html(page(102, 6))]})
    for _ in range(3):
        job.sync(site.urls(), refresh=True)
    assert len(changes(job)) == 3
    job.settings["changes.ignore_selectors"] = [".clock"]
    job.settings["changes.ignore_patterns"] = [r"Built at \d+"]
    lines = job.cli("changes", "--diff").text.splitlines()
    assert [line.split()[2] for line in lines[:2]] == ["added", "changed"]
    assert lines[2:] == ["@@ -1 +1 @@", r"-Price: 5\x1b", r"+Price: 6\x1b"]


@given(*[st.lists(st.sampled_from("abc"), max_size=8)] * 4)
def test_a_diff_turns_the_old_lines_into_the_new(head, before, after, tail):
    old, new = head + before + tail, head + after + tail
    result, done = [], 0
    for line in diff_lines(old, new):
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            result, done = result + old[done:start], start
            continue
        if line[0] != "+":
            assert old[done] == line[1:]
            done += 1
        if line[0] != "-":
            result.append(line[1:])
    assert result + old[done:] == new


def test_a_cursor_goes_on_at_the_event_where_its_consumer_failed(job, serve):
    site = serve({"/a": "a", "/b": "b", "/c": "c"})
    job.sync(site.urls())

    def consume():
        for row in job.crawler.events(cursor="mine"):
            if row.seq == 2:
                with pytest.raises(StoreBusyError):
                    next(job.crawler.events(cursor="mine"))
                assert job.sync(refresh=True).unchanged == 3
                raise ValueError("the consumer's own fault")

    with pytest.raises(ValueError, match="own fault"):
        consume()
    rest = job.cli("events", "--json", "--cursor", "mine").lines
    assert [line["seq"] for line in rest] == [2, 3, 4, 5, 6]
    assert list(job.crawler.events(cursor="mine")) == []
    assert len(changes(job, cursor="other")) == 3
    with pytest.raises(UsageError):
        next(job.crawler.events(cursor="../x"))


def test_following_gives_what_is_committed_later(job, serve):
    site = serve({"/a": ["1", "2"]})
    job.sync(site.urls())
    follower = job.start("changes", "--follow")
    assert b"added" in follower.stdout.readline()
    job.sync(refresh=True)
    assert b"changed" in follower.stdout.readline()


def test_a_follower_may_start_before_the_store_is_made(job, serve):
    url = serve({"/a": "a"}).url("/a")
    job.start("sync", url)
    assert next(job.crawler.changes(follow=True)).url == url


def test_the_examples_run(job, serve):
    site = serve({"/": html("<a href=b>apple</a>"), "/b": html("pear")})
    home, b = site.urls()

    def run(name, *args):
        command = [sys.executable, EXAMPLES / name, *args]
        return subprocess.check_output(command, cwd=job.folder, text=True).splitlines()

    assert run("in_asyncio.py", home) == [f"{home} text/html 19"]
    assert run("watch_site.py", home, "pear") == [f"added {home}", f"added {b}", f"found in {b}"]
    site.routes["/b"] = html("plum")
    assert run("watch_site.py", home, "pear") == [f"changed {b}"]
    listed = job.list(site.urls(["/absent"]))
    assert run("download.py", listed, "files")[-2:] == [
        f"not_found {home}absent",
        "2 files written",
    ]
    assert len(list(EXAMPLES.glob("*.py"))) == 3
