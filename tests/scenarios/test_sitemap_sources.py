"""Sitemaps and feeds as sources."""

import gzip

from crawler import Source
from tests.conftest import wait_for
from tests.scenarios.test_sites import listed, page
from tests.support.site import html


def sitemap(site, dates):
    entries = "".join(
        f"<url><loc>{site.url(path)}</loc>{f'<lastmod>{date}</lastmod>' if date else ''}</url>"
        for path, date in dates.items()
    )
    return f"<urlset>{entries}</urlset>"


def index(site, *paths):
    entries = "".join(f"<sitemap><loc>{site.url(path)}</loc></sitemap>" for path in paths)
    return f"<sitemapindex>{entries}</sitemapindex>"


def feed(site, *names):
    items = "".join(
        f'<item><link>{site.url(name)}</link><enclosure url="{site.url(name)}.mp3"/></item>'
        for name in names
    )
    return f"<rss><channel>{items}</channel></rss>"


def echo(request):
    is_sound = request.target.endswith(".mp3")
    return request.target if is_sound else page("/unlisted", text=request.target)


def test_a_sites_sitemaps_are_found_through_robots_txt(job, serve):
    site = serve(default=echo)
    site.routes |= {
        "/robots.txt": f"Sitemap: {site.url('/index.xml')}",
        "/index.xml": index(site, "/1.xml.gz", "/2.txt", "/index.xml"),
        "/1.xml.gz": gzip.compress(sitemap(site, {"/a": None}).encode()),
        "/2.txt": site.url("/b"),
    }
    assert job.cli("sync", "--sitemap", site.origin).code == 0
    assert sorted(site.targets) == ["/1.xml.gz", "/2.txt", "/a", "/b", "/index.xml"]


def test_following_takes_only_the_entries_in_scope_from_a_sitemap_it_found(job, serve):
    site = serve({"/docs/": page()}, default=lambda request: html(request.target))
    site.routes["/robots.txt"] = "Sitemap: /map.xml"
    site.routes["/map.xml"] = sitemap(site, {"/docs/orphan": None, "/blog/x": None})
    job.crawler.sync(Source(url=site.url("/docs/"), follow=True))
    assert listed(job, site) == {"/docs/", "/map.xml", "/docs/orphan"}


def test_a_newer_lastmod_makes_a_url_due_and_a_dropped_entry_is_delisted(job, serve):
    site = serve(default=echo)
    site.routes["/map.xml"] = sitemap(site, dict.fromkeys(("/a", "/b", "/c"), "2020-01-01"))
    job.crawler.sync(Source(sitemap=site.url("/map.xml")))
    site.routes["/map.xml"] = sitemap(site, {"/a": "2020-01-01", "/b": "2020-02-01", "/d": None})
    site.log.clear()

    job.sync()

    assert sorted(site.targets) == ["/b", "/d", "/map.xml"]
    assert listed(job, site) == {"/map.xml", "/a", "/b", "/d"}
    site.log.clear()
    job.sync()
    assert site.targets == ["/map.xml"]


def test_a_sitemap_that_is_cut_broken_or_down_delists_nothing(job, serve):
    site = serve(default=echo)
    whole = site.routes["/map.xml"] = sitemap(site, dict.fromkeys(("/a", "/b", "/c")))
    job.crawler.sync(Source(sitemap=site.url("/map.xml")))
    for fault in (whole[: whole.index("/b")], html("<html>Back soon</html>"), 503, 404):
        site.routes["/map.xml"] = fault
        job.sync()
        assert listed(job, site) == {"/map.xml", "/a", "/b", "/c"}


def test_an_item_that_scrolls_off_its_feed_stays(job, serve):
    site = serve(default=echo)
    site.routes["/feed"] = feed(site, "/2", "/1")
    job.cli("sync", "--feed", site.url("/feed"))
    site.routes["/feed"] = feed(site, "/3", "/2")

    summary = job.sync()

    assert summary.fetched == 3
    assert listed(job, site) == {"/feed", *(f"/{n}{end}" for n in "123" for end in ("", ".mp3"))}
    job.crawler.sync(Source(feed=site.url("/feed"), every=60))
    assert len(listed(job, site)) == 7

    job.crawler.sync(Source(feed=site.url("/feed"), exclude=("*.mp3",)))
    assert listed(job, site) == {"/feed", "/1", "/2", "/3"}
    assert job.crawler.verify().problems == []


def test_run_reads_a_feed_again_every_so_often(job, serve):
    site = serve(default=echo)
    site.routes["/feed"] = [feed(site, "/1"), feed(site, "/2")]
    config = job.folder / "crawler.toml"
    config.write_text(f'[[source]]\nfeed = "{site.url("/feed")}"\nevery = "200ms"\n')
    job.start("run")
    wait_for(lambda: "/2.mp3" in site.targets)
    assert site.hits("/1") == 1
