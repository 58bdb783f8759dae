"""A page's links are those of its last good body, whatever happened in between."""

import pytest
from msgspec.structs import replace

from crawler import Selector
from crawler.fetch.outbox import Outbox
from crawler.links import reading
from crawler.model.events import with_verdict
from tests.conftest import wait_for
from tests.scenarios.test_sites import follow, listed, page
from tests.support.faulty import break_parser
from tests.support.format_1 import as_format_1
from tests.support.processes import in_workers, patch_workers
from tests.support.site import Reply, html, redirect, tagged

WHOLE = {"/", "/a/", "/a/1", "/a/2"}


@pytest.fixture
def site(serve):
    section = tagged('<a href="1"></a><a href="2">', '"a"')
    return serve({"/": page("a/"), "/a/": section, "/a/1": page("2"), "/a/2": page(text="2")})


def replace_section(job, site, stand_in):
    """Crawl the site, and then once more while its section is replaced. Returns the real route."""
    follow(job, site.url("/"))
    real, site.routes["/a/"] = site.routes["/a/"], stand_in
    job.sync(refresh=True, selector=Selector(url="*/a/"))
    assert listed(job, site) == {"/", "/a/"}
    site.log.clear()
    return real


def change_batches(monkeypatch, change):
    batch = Outbox.take_batch

    async def changed(self):
        return change(await batch(self))

    monkeypatch.setattr(Outbox, "take_batch", changed)


@pytest.mark.parametrize(
    "stand_in", [page(text="Sorry"), Reply("{}", headers={"Content-Type": "text/json"})]
)
def test_a_mark_brings_back_the_links_of_the_body_before_and_can_be_undone(job, site, stand_in):
    replace_section(job, site, stand_in)

    job.crawler.mark(Selector(url="*/a/"), "soft_404")
    job.sync()
    assert listed(job, site) == WHOLE

    job.crawler.mark(Selector(url="*/a/"), None)
    job.sync()
    assert listed(job, site) == {"/", "/a/"}
    assert site.targets == ["/", "/"]
    assert job.crawler.verify().problems == []


def test_a_running_crawler_follows_a_mark(job, site):
    replace_section(job, site, page(text="Sorry"))
    job.start("run")
    wait_for(job.crawler.is_running)

    job.crawler.mark(Selector(url="*/a/"), "soft_404")
    wait_for(lambda: listed(job, site) == WHOLE)
    job.crawler.mark(Selector(url="*/a/"), None)
    wait_for(lambda: listed(job, site) == {"/", "/a/"})


def test_a_page_whose_only_body_is_marked_has_no_links(job, site):
    follow(job, site.url("/"))
    job.crawler.mark(Selector(url="*/a/"), "soft_404")
    job.sync()
    assert listed(job, site) == {"/", "/a/"}


def test_the_same_bytes_from_another_place_link_to_other_pages(job, serve):
    site = serve({"/": page("now"), "/now": redirect("/1/"), "/1/": page("x"), "/2/": page("x")})
    follow(job, site.url("/"))
    site.routes["/now"] = redirect("/2/")
    job.sync(refresh=True)
    assert listed(job, site) == {"/", "/now", "/2/x"}


def test_a_nofollow_header_that_is_taken_away_opens_an_unchanged_page(job, serve):
    site = serve({"/": html('<a href="a">', headers={"X-Robots-Tag": "nofollow"}), "/a": page()})
    follow(job, site.url("/"))
    assert f"The X-Robots-Tag header of {site.url('/')} forbids" in job.sync().notes[0]

    site.routes["/"] = html('<a href="a">')
    summary = job.sync()

    assert (summary.unchanged, summary.fetched) == (1, 1)
    assert "forbids" not in " ".join(summary.notes)


def test_links_need_no_help_from_the_fetcher(job, site, monkeypatch):
    change_batches(monkeypatch, lambda batch: replace(batch, contents={}))
    assert follow(job, site.url("/")).fetched == 4


def test_the_links_of_a_rejected_body_are_not_taken(job, site, monkeypatch):
    def reject(batch):
        outcomes = [(at, with_verdict(outcome, "wrong_type")) for at, outcome in batch.outcomes]
        return replace(batch, outcomes=outcomes)

    follow(job, site.url("/"))
    site.routes["/"] = page("login")
    change_batches(monkeypatch, reject)
    assert job.sync().rejected == 1
    assert listed(job, site) == WHOLE


def test_a_parsers_fault_is_a_note_and_new_rules_read_the_page_again(job, site, monkeypatch):
    in_workers(monkeypatch, break_parser, "links", "raise", job.folder, "/a/")
    assert follow(job, site.url("/")).fetched == 2
    assert job.events(site.url("/a/"))[0].note.startswith("not parsed: IndexError")
    monkeypatch.setattr(reading, "VERSION", -1)
    patch_workers(monkeypatch, reading, "VERSION", -1)
    assert f"{site.url('/a/')} is not parsed" in job.sync().notes[0]

    monkeypatch.undo()
    site.log.clear()
    job.sync()
    assert sorted(site.targets) == ["/", "/a/1", "/a/2"]


def test_reindex_mends_links_that_came_from_another_body(job, site):
    follow(job, site.url("/"))
    job.tamper("DELETE FROM page_links; DELETE FROM referrers")
    job.crawler.reindex()
    job.sync()
    assert listed(job, site) == WHOLE
    assert job.row(site.url("/a/1")).found_on == [site.url("/a/")]


def test_a_format_1_store_that_lost_its_links_heals_at_the_first_sync(job, site):
    replace_section(job, site, page(text="Sorry"))
    job.crawler.mark(Selector(url="*/a/"), "soft_404")  # format 1 kept the stand-in's links
    as_format_1(job.store)

    job.sync()

    assert listed(job, site) == WHOLE
    assert site.targets == ["/"]
    assert job.crawler.verify().problems == []


def test_an_idle_sync_reads_no_page(job, site, monkeypatch):
    follow(job, site.url("/"))
    in_workers(monkeypatch, break_parser, "links", "raise", job.folder, "")
    assert job.sync().unchanged == 1
    assert not (job.folder / "tries").exists()


def test_a_stand_in_for_robots_txt_delists_no_sitemap(job, serve):
    site = serve({"/": page(), "/unlinked": page(text="u")})
    site.routes |= {"/robots.txt": "Sitemap: /map.txt", "/map.txt": site.url("/unlinked")}
    follow(job, site.url("/"))
    site.routes["/robots.txt"] = page(text="Back soon")
    job.sync(refresh=True)
    follow(job, site.url("/"), exclude="*.zip")
    assert listed(job, site) == {"/", "/map.txt", "/unlinked"}

    site.routes["/map.txt"] = 410
    job.sync()
    job.sync()
    assert listed(job, site) == {"/"}
