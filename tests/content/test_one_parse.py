"""Each job parses a page once, whatever it reads from it."""

import pytest

from crawler import Items, Source
from tests.check.conftest import checked, links_to
from tests.support.site import html

HANDLERS = """def parse(page):
    for link in page.css("a"):
        link.decompose()
    yield {"title": page.title, "links": len(page.links), "text": page.text, "left": page.css("a")}
    yield from ["/a", "/out"]

def other(page):
    return [link.attr("href") for link in page.css("a")]
"""
ONCE = {"start": 1, "a": 1, "b": 1}


@pytest.fixture
def site(serve):
    def page(name, *more):
        links = links_to("/", "/a", "/b#top", *more)
        return html(f"<title>{name}</title><template></template><main>{links}</main>")

    return serve({"/": page("start"), "/a": page("a"), "/b": page("b", "/#typo")})


def test_a_crawl_with_credentials(job, site, parses):
    site.routes["/a"] = html("<title>a</title><a href=/out>Sign out</a>")
    job.settings["host"] = [
        {"match": site.origin.removeprefix("http://"), "headers": {"Authorization": "x"}}
    ]
    job.crawler.sync(Source(url=site.url("/"), follow=True))
    assert parses() == ONCE
    assert "/out" not in site.targets


def test_two_handlers_and_the_crawls_own_links(job, site, parses):
    (file := job.folder / "h.py").write_text(HANDLERS)
    sources = [
        Source(url=site.url("/"), follow=True, handler=f"{file}:parse"),
        Source(url=site.url("/a"), handler=f"{file}:other"),
    ]
    summary = job.crawler.sync(*sources)
    assert (summary.fetched, summary.handler_errors) == (3, 0)
    parses()
    job.crawler.sync(*sources, reread=True)
    assert parses() == ONCE


def test_what_a_handler_removes_stays_in_the_links_and_the_text(job, site):
    (file := job.folder / "h.py").write_text(HANDLERS)
    job.sync([site.url("/")])
    (item,) = job.crawler.items(Items(handler=f"{file}:parse"))
    assert {key: item[key] for key in ("title", "links", "text", "left")} == {
        "title": "start",
        "links": 2,
        "text": "link link link\n",
        "left": [],
    }


@pytest.mark.parametrize("offline", [False, True])
def test_a_check_parses_again_only_for_the_line_of_a_finding(site, parses, offline):
    (finding,) = checked(site.url("/"), offline=offline).findings
    assert (finding.page, finding.line) == (site.url("/b"), 4)
    assert parses() == ONCE | {"b": 2}
