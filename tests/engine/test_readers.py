"""A parser that raises, is slow, hangs or crashes harms only its own page."""

import signal
import sys

import pytest

from crawler import Source
from crawler.isolation import pool
from tests.conftest import Job, wait_for
from tests.scenarios.test_sites import follow, listed, page
from tests.support.faulty import break_parser
from tests.support.paths import ROOT
from tests.support.processes import has_ended, in_workers

OTHERS = {"/", "/bad", "/0", "/1", "/2", "/3"}


@pytest.fixture
def site(serve):
    chain = {f"/{n}": page(n + 1) for n in range(3)} | {"/3": page()}
    return serve({"/": page("bad", "0"), "/bad": page("beyond"), "/beyond": "end"} | chain)


def tries(job):
    path = job.folder / "tries"
    return list(map(int, path.read_text().split())) if path.exists() else []


def start_with_faulty_parser(job, site, how, monkeypatch):
    """Returns once every other page is committed and followed, and the parser is at work."""
    program = f"""from pathlib import Path
import runpy, sys
sys.path.append({str(ROOT)!r})
from tests.support.faulty import break_parser
break_parser("links", {how!r}, Path({str(job.folder)!r}))
runpy.run_module("crawler", run_name="__main__")"""
    monkeypatch.setattr(
        job, "command", lambda *args: [sys.executable, "-c", program, *Job.command(job, *args)[3:]]
    )
    process = job.start("sync", site.url("/"), "--follow")
    monkeypatch.undo()
    wait_for(lambda: tries(job) and "/3" in site.targets)
    wait_for(lambda: job.row(site.url("/3")).state == "fetched")
    assert (process.poll(), listed(job, site)) == (None, OTHERS)
    return process


@pytest.mark.parametrize("bodies", [True, False])
@pytest.mark.parametrize(
    ("how", "why"),
    [("raise", "IndexError"), ("crash", "it crashed"), ("hang", "it took more than 1 s")],
)
def test_a_parser_that_fails_leaves_a_note_and_is_tried_again_at_its_next_revisit(
    job, site, monkeypatch, how, why, bodies
):
    in_workers(monkeypatch, break_parser, "links", how, job.folder)
    monkeypatch.setattr(pool, "TIME_LIMIT", 1)
    job.settings["fetch.bodies"] = bodies

    summary = follow(job, site.url("/"))

    assert (summary.fetched, listed(job, site)) == (6, OTHERS)
    assert f"{site.url('/bad')} is not parsed: {why}" in summary.notes[0]
    noted = [row for row in job.crawler.events() if row.event.note]
    assert [(row.url, row.event.kind) for row in noted] == [(site.url("/bad"), "fetched")]
    before = tries(job)
    job.crawler.reindex()
    job.sync()
    assert tries(job) == before
    assert site.url("/bad") in job.cli("status").text.partition("could not be read whole (1)")[2]

    monkeypatch.undo()
    job.sync(refresh=True)
    assert listed(job, site) == {*OTHERS, "/beyond"}
    assert job.crawler.status().unread_pages == {"pages": 0, "examples": []}


@pytest.mark.parametrize("bodies", [True, False])
def test_a_slow_parser_holds_up_only_its_page_and_the_pass_waits_for_it(
    job, site, monkeypatch, bodies
):
    job.settings["fetch.bodies"] = bodies
    process = start_with_faulty_parser(job, site, "slow", monkeypatch)
    assert job.row(site.url("/bad")).state == "new"

    (job.folder / "go on").touch()

    assert process.wait() == 0
    assert job.row(site.url("/beyond")).state == "fetched"


@pytest.mark.parametrize("bodies", [True, False])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_stuck_parser_too_and_its_page_stays_due(
    job, site, monkeypatch, number, bodies
):
    job.settings["fetch.bodies"] = bodies
    process = start_with_faulty_parser(job, site, "hang", monkeypatch)

    process.send_signal(number)

    process.wait(pool.TIME_LIMIT / 2)
    wait_for(lambda: all(map(has_ended, tries(job))), pool.TIME_LIMIT / 2)
    site.log.clear()
    assert job.cli("plan", "--json").json["due"] == 2  # the start, and `/bad`
    job.sync()
    assert sorted(site.targets) == ["/", "/bad", "/beyond"]


def test_a_body_that_can_not_be_had_is_read_by_a_later_run(job, site):
    job.sync(site.urls(["/bad"]))
    (pack,) = (job.store / "packs").iterdir()
    whole = pack.read_bytes()
    pack.write_bytes(bytes(len(whole)))

    summary = job.crawler.sync(Source(url=site.url("/"), follow=True))
    assert f"{site.url('/bad')} is not read: the body" in summary.notes[0]

    pack.write_bytes(whole)
    job.sync()
    assert listed(job, site) == {*OTHERS, "/beyond"}


@pytest.mark.parametrize("how", ["raise", "crash", "hang", "eat"])
def test_a_page_that_fails_among_many_costs_the_others_nothing(job, serve, monkeypatch, how):
    names = [*map(str, range(100)), "bad", *map(str, range(100, 200))]
    routes = {f"/{name}": page(f"beyond-{name}") for name in names}
    site = serve({"/": page(*names)} | routes, default=lambda request: request.target)
    in_workers(monkeypatch, break_parser, "links", how, job.folder)
    monkeypatch.setattr(pool, "TIME_LIMIT", 2)
    assert follow(job, site.url("/")).fetched == 1 + 201 + 200
    assert [row.url for row in job.crawler.events() if row.event.note] == [site.url("/bad")]
