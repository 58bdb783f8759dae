import csv
import json
import time

import pyarrow.parquet
import pytest

from crawler import Selector, Source, UsageError
from crawler.isolation import pool
from tests.support.faulty import break_parser
from tests.support.manual import prose
from tests.support.processes import in_workers
from tests.support.site import Reply, html, redirect


def rows(job, *args, **options):
    result = job.crawler.export("jsonl", job.folder / "out.jsonl", *args, **options)
    return list(map(json.loads, (job.folder / "out.jsonl").read_text().splitlines())), result


def test_each_format_has_a_row_for_each_document_with_the_lists_columns(job, serve):
    head = "<html lang=de><title>=T</title><meta name=description content=D><link rel=canonical href=/c>"
    routes = {"/a": html(f"{head}<p>{prose(1)}"), "/b.png": b"\x89PNG\r\n\x1a\n"}
    routes["/map"] = Reply("<urlset/>", headers={"Content-Type": "application/xml"})
    site = serve(routes)
    listed = job.folder / "list.csv"
    listed.write_text("url,label,title\n" + "".join(f"{url},x,mine\n" for url in site.urls()))
    job.crawler.sync(listed)
    row = job.row(site.url("/a"))
    expected = {
        "url": row.url, "title": "=T", "content": prose(1) + "\n", "language": "de",
        "description": "D", "published": None, "canonical": site.url("/c"), "sha256": row.sha256,
        "fetched_at": row.last_good, "label": "x", "data_title": "mine",
    }  # fmt: skip

    assert job.cli("export", "jsonl", "-", "--as", "text").lines == [expected]
    (line,) = csv.DictReader(job.cli("export", "csv", "-", "--as", "text").text.splitlines(True))
    assert line == expected | {"published": "", "title": "'=T"}
    job.crawler.export("parquet", job.folder / "a.parquet", view="markdown", chunk=5000)
    (chunk,) = pyarrow.parquet.read_table(job.folder / "a.parquet").to_pylist()
    assert (chunk["content"], chunk["headings"], chunk["label"]) == (prose(1), [], "x")


def test_chunks_lead_to_their_places(job, synced):
    url = synced.url("/p1.html")
    chunks, _ = rows(job, Selector(url=url), view="markdown", chunk=500)
    assert [(chunk["anchor_url"], chunk["headings"]) for chunk in chunks] == [
        (f"{url}#s{n}", ["About /p1.html", f"Part {n}"]) for n in range(3)
    ]
    assert len({chunk["id"] for chunk in chunks}) == 3


def test_after_gives_only_the_documents_that_changed(job, synced):
    first, result = rows(job, view="markdown")
    assert {row["url"]: row["content"] for row in first} == {
        synced.url(path): synced.markdown(path) for path in synced.sections
    }
    synced.built, synced.sections["/p4.html"][0] = "2 June 2025", prose("edited")
    job.sync(refresh=True)
    later, _ = rows(job, after=result.last_seq, view="markdown")
    assert [row["url"] for row in later] == [synced.url("/p4.html")]


def test_a_redirect_is_its_target_even_if_each_answer_differs(job, serve):
    site = serve({"/the-new-page": lambda _: html(f"<p>{prose(time.time())}")})
    site.routes["/a"] = redirect("/the-new-page")
    job.sync(site.urls())
    assert [row["url"] for row in rows(job, view="text")[0]] == [site.url("/the-new-page")]
    only, _ = rows(job, Selector(url=site.url("/a")), view="text")
    assert [row["url"] for row in only] == [site.url("/a")]


def test_a_feed_has_no_row_whatever_its_type(job, serve):
    site = serve({"/a": html(f"<p>{prose(1)}")})
    feed = f"<rss><channel><title>News</title><item><link>{site.url('/a')}</link></item></channel></rss>"
    site.routes["/feed"] = Reply(feed, headers={"Content-Type": "text/plain"})
    job.crawler.sync(Source(feed=site.url("/feed")))
    assert [row["url"] for row in rows(job, view="text")[0]] == [site.url("/a")]


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "crashed"), ("hang", "took more than"), ("raise", "IndexError")]
)
def test_a_parsers_fault_costs_one_document(job, synced, monkeypatch, fault, cause):
    bad = synced.url("/p5.html")
    in_workers(monkeypatch, break_parser, "text", fault, job.folder, bad)
    monkeypatch.setattr(pool, "TIME_LIMIT", 1.0)
    found, result = rows(job, view="text")
    assert (len(found), list(result.unreadable_urls)) == (12, [bad])
    assert cause in result.unreadable_urls[bad]


def test_a_store_whose_cache_cannot_be_opened_gives_the_same_rows(job, synced):
    first, _ = rows(job, view="markdown")
    (job.store / "text.sqlite").write_bytes(b"not a database" * 100)
    assert rows(job, view="markdown")[0] == first


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("jsonl", {"chunk": 100}),
        ("jsonl", {"view": "text", "events": True}),
        ("jsonl", {"view": "pdf"}),
        ("files", {"view": "text", "chunk": 100}),
        ("warc", {"view": "text"}),
    ],
)
def test_options_that_do_not_go_together_are_refused(job, synced, format, options):
    with pytest.raises(UsageError):
        job.crawler.export(format, job.folder / "out", **options)
    assert not (job.folder / "out").exists()
