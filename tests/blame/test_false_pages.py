"""A 200 that is not the file."""

import hashlib

import pytest

from crawler import NotFoundError, Selector, UsageError
from tests.support.site import Reply, html, redirect

PNG = {"Content-Type": "image/png"}
PAGE = "<!DOCTYPE html><html><body>Sorry</body></html>"


def picture(content):
    return Reply(b"\x89PNG" + content, headers=PNG)


def pictures(count):
    return {f"/{n}.png": picture(b"%d" % n) for n in range(count)}


def test_many_redirects_to_one_picture_are_placeholders_and_earlier_copies_survive(job, serve):
    site = serve(pictures(200) | {"/removed.png": picture(b"removed")})
    urls = site.urls(pictures(200))
    job.sync(urls[:100])
    for n in range(85, 115):
        site.routes[f"/{n}.png"] = redirect("/removed.png")

    summary = job.sync(urls, refresh=True)

    assert (summary.unavailable, summary.unchanged, summary.fetched) == (30, 85, 85)
    assert {job.row(url).reason for url in urls[85:115]} == {"placeholder"}
    assert [job.crawler.body(url) for url in urls[85:100]] == [
        b"\x89PNG%d" % n for n in range(85, 100)
    ]
    with pytest.raises(NotFoundError):
        job.crawler.body(urls[100])
    before = job.states()
    job.crawler.reindex()
    assert job.states() == before
    assert job.crawler.verify().problems == []


def test_a_few_aliases_and_moved_files_are_no_placeholders(job, serve):
    aliases = {f"/alias{n}.png": redirect("/logo.png") for n in range(3)}
    moved = {f"/v{n}/logo.png": redirect("/logo.png") for n in range(20)}
    sizes = {f"/thumb?w={n}": redirect("/logo.png") for n in range(20)}
    site = serve({"/logo.png": picture(b"logo")} | aliases | moved | sizes)
    assert job.sync(site.urls()).fetched == 44


def test_a_widely_shared_body_is_reported_and_can_be_marked_without_a_refetch(job, serve):
    same = {f"/same{n}.png": picture(b"same") for n in range(50)}
    site = serve(same | {"/a.png": picture(b"photo"), "/b.png": picture(b"photo")})
    sha256 = hashlib.sha256(b"\x89PNGsame").hexdigest()

    summary = job.sync(site.urls())

    assert summary.fetched == 52
    assert sha256 in summary.notes[0]
    assert [(b["sha256"], b["urls"]) for b in job.crawler.status().shared_bodies] == [(sha256, 50)]
    site.log.clear()
    assert job.cli("mark", "placeholder", "--sha256", sha256, "--json").json == {"marked": 50}
    assert site.log == []
    assert job.crawler.status().states["unavailable"] == 50
    assert job.crawler.status().shared_bodies == []
    assert job.row(site.url("/a.png")).state == "fetched"
    assert job.sync(refresh=True).unavailable == 50


def test_marking_needs_a_selector(job, serve):
    job.sync(serve({"/a": "a"}).urls())
    with pytest.raises(UsageError, match="which URLs"):
        job.crawler.mark(Selector(), "placeholder")


def test_html_in_place_of_a_file(job, serve):
    site = serve(
        {
            "/a.pdf": Reply(PAGE, headers={"Content-Type": "application/pdf"}),
            "/photo.jpg": html(PAGE + " "),
            "/b": Reply(b"%PDF-1.7", headers={"Content-Type": "application/octet-stream"}),
            "/wiki/File:x.png": html("<html>about x</html>"),
        }
    )
    job.sync(site.urls())
    assert list(job.states().values()) == [("rejected", "wrong_type")] * 2 + [("fetched", None)] * 2


def test_an_overruled_guess_keeps_the_body_and_stays_overruled(job, serve):
    site = serve({"/a.pdf": html(PAGE)})
    url = site.url("/a.pdf")
    job.sync([url])

    assert job.crawler.mark(Selector(reason=("wrong_type",)), None) == 1

    assert job.crawler.body(url) == PAGE.encode()
    assert job.kinds(url) == ["rejected", "corrected"]
    assert job.sync(force=True).unchanged == 1


@pytest.mark.parametrize("missing", [html("<html>home</html>"), redirect("/")])
def test_unknown_paths_that_give_the_home_page_are_soft_404s(job, serve, missing):
    real = {f"/page{n}": html(f"<html>page {n}</html>") for n in range(5)}
    site = serve({"/": html("<html>home</html>")} | real, default=missing)
    unknown = site.urls(f"/old/{n}" for n in range(6))

    summary = job.sync(unknown + site.urls())

    assert (summary.fetched, summary.unavailable) == (6, 6)
    assert {job.row(url).reason for url in unknown} == {"soft_404"}
    later = site.url("/old/later")
    job.crawler.sync(later)
    assert job.kinds(later) == ["unavailable"]


@pytest.mark.parametrize(("target", "state"), [("/new", "fetched"), ("/404.html", "unavailable")])
def test_good_pages_that_a_rule_sends_to_a_new_page_have_moved(job, serve, target, state):
    old = [f"/old/{n}" for n in range(6)]
    paths = [*old, target, "/a", "/b/c"]
    site = serve({path: html(f"<html>the page at {path}</html>") for path in paths})
    job.sync(site.urls())
    for path in old:
        del site.routes[path]
    site.default = redirect(target)

    job.sync(force=True)

    assert {job.row(url).state for url in site.urls(old)} == {state}


def test_identical_real_pages_are_no_soft_404s(job, serve):
    copies = {f"/copy{n}": html("<html>same</html>") for n in range(5)}
    site = serve(copies | {"/other": html("<html>other</html>")})
    assert job.sync(site.urls()).fetched == 6
    site.log.clear()
    job.sync()
    assert site.log == []


def test_an_app_that_gives_one_shell_for_every_path_is_left_alone(job, serve):
    site = serve(default=html("<html><div id=app></div></html>"))
    assert job.sync(site.urls(f"/route{n}" for n in range(6))).fetched == 6
    assert len(site.requests) == 6


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_checksum_columns(job, serve, algorithm):
    site = serve({f"/{n}": f"body {n}" if n % 7 else "tampered" + str(n) for n in range(14)})
    digests = [hashlib.new(algorithm, f"body {n}".encode()).hexdigest() for n in range(14)]
    lines = [f"url,{algorithm}", *map(",".join, zip(site.urls(), digests, strict=True))]

    summary = job.crawler.sync(job.list(lines, "list.csv"))

    assert (summary.fetched, summary.rejected, len(site.requests)) == (12, 2, 14)
    [event] = job.events(site.url("/7"))
    actual = hashlib.new(algorithm, b"tampered7").hexdigest()
    assert event.reason == "checksum_mismatch"
    assert digests[7] in event.detail
    assert actual in event.detail
    assert job.sync().skipped == 14

    job.list([line.replace(digests[7], actual) for line in lines], "list.csv")
    assert job.sync().fetched == 1
    assert job.crawler.body(site.url("/7")) == b"tampered7"
