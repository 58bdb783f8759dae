"""A store of each released format opens whole. `python -m tests.store.test_format` adds today's."""

import json
import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest

from crawler import Selector
from crawler.store.db.schema import FORMAT
from tests.conftest import Job
from tests.support.paths import FIXTURES
from tests.support.site import Reply, Site, html, redirect, tagged

# The first depends on the day. The others follow from the events, and 0.1.0 did not show them.
PASSING = ("next_due", "size", "content_type", "path")


def contents(crawler):
    events = [row.as_dict() for row in crawler.events()]
    rows = [msgspec.structs.asdict(row) for row in crawler.urls()]
    whole = {
        "urls": [{key: row[key] for key in row if key not in PASSING} for row in rows],
        "events": events,
        "changes": list(crawler.changes()),
        "bodies": {
            event["seq"]: crawler.body(event["url"], event["seq"]).decode("latin-1")
            for event in events
            if event["kind"] == "fetched"
        },
    }
    return json.loads(msgspec.json.encode(whole))


@pytest.mark.parametrize("number", sorted(path.name[-1] for path in FIXTURES.glob("format-*")))
def test_a_store_of_a_released_format_opens_whole_and_takes_more(job, serve, number):
    shutil.copytree(FIXTURES / f"format-{number}", job.store)
    expected = json.loads((job.store / "contents.json").read_text())
    assert len({event["kind"] for event in expected["events"]}) >= 10

    assert contents(job.crawler) == expected
    assert job.crawler.verify().problems == []
    job.crawler.reindex()
    assert contents(job.crawler) == expected

    for source in job.crawler.status().sources:  # their server is long gone
        job.crawler.drop(source["location"])
    assert job.sync([serve({"/new": "new"}).url("/new")]).fetched == 1
    assert job.crawler.verify().problems == []


def make(job, site):
    text = {"Content-Type": "text/plain"}
    site.routes |= {
        "/robots.txt": "User-agent: *\nDisallow: /closed",
        "/": [
            html('<a href="/old">old</a> <a href="/moved">x</a>'),
            html('<a href="/moved">x</a>'),
        ],
        "/old": html("old"),
        "/moved": redirect("/tagged"),
        "/tagged": tagged(b"\x00\xff", '"1"'),
        "/text": [Reply("first " * 99, headers=text), Reply("second " * 99, headers=text)],
        "/stand-in": "no such picture",
        "/page.pdf": html("<!doctype html><html>not a PDF</html>"),
        "/broken": 500,
        "/later": [Reply(status=202), "ready"],
        "/ftp": redirect("ftp://files.test/"),
    }
    paths = ["/text", "/stand-in", "/page.pdf", "/broken", "/later", "/ftp", "/closed", "/missing"]
    rows = "".join(f"{site.url(path)},caption {n} é\n" for n, path in enumerate(paths))
    job.cli("sync", "-", input=f"url,caption\n{rows}".encode())
    job.cli("sync", site.url("/"), "--follow")
    job.sync(refresh=True)
    job.crawler.mark(Selector(url="*/stand-in"), "placeholder")
    target = FIXTURES / f"format-{FORMAT}"
    whole = contents(job.crawler)
    job.crawler.backup(target)
    (target / "contents.json").write_text(json.dumps(whole, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Job(Path(folder)), Site())
