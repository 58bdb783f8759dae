"""A large body that is cut goes on where it stopped, and never joins two files."""

import asyncio
import random

import pytest

from crawler.store.bodies.packs import MAGIC
from tests.conftest import wait_for
from tests.support.site import Reply, redirect

FILE, OTHER = (random.Random(seed).randbytes(500_000) for seed in (1, 2))
CUT = 200_000
TAG = {"ETag": '"1"'}


def part(first, body=FILE, headers=TAG, cut=None):
    span = {"Content-Range": f"bytes {first}-{len(body) - 1}/{len(body)}"}
    return Reply(body[first:], 206, headers | span, cut=cut)


def ranged(body=FILE, headers=TAG, cut=None):
    def route(request):
        if "range" not in request.headers:
            return Reply(body, headers=headers, cut=cut)
        return part(int(request.headers["range"][6:-1]), body, headers, cut)

    return route


def ranges(site):
    return [request.headers.get("range") for request in site.requests]


def test_each_attempt_asks_only_for_the_rest(job, serve):
    first = Reply(
        FILE, headers=TAG | {"Content-Type": "video/mp4", "Last-Modified": "then"}, cut=CUT
    )
    site = serve({"/big": [first, ranged(headers={}, cut=CUT), ranged()]})
    assert job.sync(site.urls()).fetched == 1
    assert job.crawler.body(site.url("/big")) == FILE
    assert ranges(site) == [None, "bytes=200000-", "bytes=400000-"]
    assert site.requests[1].headers["if-range"] == '"1"'
    assert list(job.store.glob("spool/*")) == []
    # A 206 may leave out the headers that describe the file.
    event = job.events(site.url("/big"))[-1]
    assert (event.status, event.content_type, event.last_modified) == (200, "video/mp4", "then")


@pytest.mark.parametrize(
    ("answer", "current"),
    [
        (part(CUT - 7), FILE),
        (part(CUT + 7), FILE),
        (Reply(FILE, headers=TAG), FILE),
        (Reply(OTHER, headers={"ETag": '"2"'}), OTHER),
        (part(CUT, OTHER, {"ETag": '"2"'}), OTHER),
        (part(CUT, OTHER + b"more"), OTHER + b"more"),
        (Reply(status=416, headers={"Content-Range": "bytes */5"}), b"small"),
        (Reply(FILE[CUT:], 206, TAG), FILE),
    ],
    ids=["early", "late", "full", "changed", "changed-206", "longer", "416", "no-content-range"],
)
def test_an_answer_that_does_not_fit_never_spoils_the_file(job, serve, answer, current):
    site = serve({"/big": [ranged(cut=CUT), answer, ranged(current)]})
    job.sync(site.urls())
    assert ranges(site)[1] == "bytes=200000-"
    assert job.crawler.body(site.url("/big")) == current
    assert list(job.store.glob("spool/*")) == []


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"1"'}])
def test_without_a_strong_validator_it_starts_again(job, serve, headers):
    site = serve({"/big": [ranged(headers=headers, cut=CUT), ranged(OTHER, headers)]})
    job.sync(site.urls())
    assert (ranges(site), job.crawler.body(site.url("/big"))) == ([None, None], OTHER)


def test_an_archive_that_is_labelled_as_an_encoding_resumes(job, serve):
    site = serve({"/a.tgz": ranged(headers=TAG | {"Content-Encoding": "gzip"}, cut=300_000)})
    job.sync(site.urls())
    assert (ranges(site), job.crawler.body(site.url("/a.tgz"))) == ([None, "bytes=300000-"], FILE)


def test_a_newly_signed_url_resumes_but_another_file_with_the_same_tag_does_not(job, serve):
    site = serve(
        {"/signed": [redirect("/f?sig=1"), redirect("/f?sig=2")], "/f?sig=1": ranged(cut=CUT)}
        | {"/f?sig=2": ranged(), "/v1": ranged(cut=CUT), "/v2": ranged(OTHER)}
        | {"/latest": [redirect("/v1"), redirect("/v2")]}
    )
    listed = site.urls(["/signed", "/latest"])
    job.sync(listed)
    assert [job.crawler.body(url) for url in listed] == [FILE, OTHER]
    assert [request.target for request in site.log if "range" in request.headers] == ["/f?sig=2"]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_download_goes_on_after_a_kill_unless_its_part_is_damaged(job, serve, damaged):
    large = FILE * 12

    async def stall(request, writer):
        writer.write(Reply(large, headers=TAG, cut=3 << 20).encode())
        await asyncio.sleep(100)

    site = serve({"/big": [stall, ranged(large)]})
    job.settings["fetch.timeout"] = "60s"
    process = job.start("sync", job.list(site.urls()))
    # A block counts only once the header, which is written after it, says so.
    [spool] = wait_for(
        lambda: [p for p in job.store.glob("spool/*.part") if p.read_bytes().startswith(MAGIC)]
    )
    process.kill()
    process.wait()
    if damaged:
        with spool.open("r+b") as file:
            file.seek(1000)
            file.write(b"damage")

    assert job.sync().fetched == 1
    assert job.crawler.body(site.url("/big")) == large
    assert (ranges(site)[1] is None) == damaged
    assert job.crawler.verify().problems == []
