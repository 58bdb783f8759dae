"""A job that was not done does not pass, and says why."""

import pytest

from tests.scenarios.test_sitemap_sources import feed, sitemap
from tests.scenarios.test_sites import listed, page
from tests.support.site import html

CHECK = ("--fail-on", "unavailable,failed")


@pytest.mark.parametrize("robots", ["Disallow: /", "Allow: /$\nDisallow: /", 503])
def test_a_check_of_a_site_that_robots_txt_closes_fails(job, serve, robots):
    site = serve({"/": page("/a"), "/a": page()})
    site.routes["/robots.txt"] = robots if robots == 503 else f"User-agent: *\n{robots}"
    job.settings["retry.max_wait"] = "100ms"
    done = job.cli("sync", site.url("/"), "--follow", *CHECK)
    assert done.code == 3
    assert "robots.txt" in done.text
    assert "politeness.robots = false" in done.text
    site.routes["/robots.txt"] = "User-agent: *\nDisallow: /" if robots != 503 else 404
    assert job.cli("sync", "--set=politeness.robots=false", *CHECK).code == 0


@pytest.mark.parametrize("cause", ["X-Robots-Tag header", "robots meta tag"])
def test_a_check_of_a_site_that_nofollow_closes_fails(job, serve, cause):
    def closed(link):
        if "header" in cause:
            return html(f'<a href="{link}">a</a>', headers={"X-Robots-Tag": "noindex, nofollow"})
        return html(f'<meta name="robots" content="none"><a href="{link}">a</a>')

    site = serve({"/": closed("/a"), "/a": closed("/b"), "/b": closed("/")})
    done = job.cli("sync", site.url("/"), "--follow", *CHECK)
    assert (done.code, cause in done.text, "--ignore-nofollow" in done.text) == (3, True, True)
    assert job.cli("sync", site.url("/"), "--ignore-nofollow", *CHECK).code == 0
    assert site.hits("/b") == 1


def test_a_list_fails_a_check_only_if_all_of_it_is_closed(job, serve):
    site = serve({"/robots.txt": "User-agent: *\nDisallow: /no", "/no": "a", "/yes": "b"})
    assert job.cli("sync", job.list(site.urls()), *CHECK).code == 0
    assert job.cli("sync", job.list(site.urls(["/no"])), *CHECK).code == 3
    assert job.cli("sync").code == 0


@pytest.mark.parametrize("lines", [[], ["example.com/a", "example.com/b"], ["# nothing"]])
def test_a_check_of_a_list_without_a_url_fails_each_time(job, lines):
    for source in (job.list(lines), job.folder / "urls.txt"):
        done = job.cli("sync", source, *CHECK, "--json")
        assert done.code == 3
        assert "no line of it is a URL" in done.json["notes"][-1]


def test_a_check_of_standard_input_without_a_url_fails(job):
    assert job.cli("sync", "-", *CHECK, input=b"nothing\n").code == 3


@pytest.mark.parametrize("option", ["--sitemap", "--feed"])
@pytest.mark.parametrize("answer", [404, 403, 500, html("<html>Back soon</html>")], ids=repr)
def test_a_named_sitemap_or_feed_that_cant_be_read_is_an_error(job, serve, option, answer):
    site = serve({"/map": answer}, default="page")
    job.settings["retry.attempts"] = 1
    for _ in range(2):
        done = job.cli("sync", option, site.url("/map"))
        assert done.code == 2
        assert f"Could not read a source: {site.url('/map')} is" in done.text
    site.routes["/map"] = feed(site, "/a") if option == "--feed" else sitemap(site, {"/a": None})
    assert job.cli("sync", option, site.url("/map")).code == 0
    assert site.hits("/a") == 1


@pytest.mark.parametrize("robots", [404, "User-agent: *\nDisallow:", "Sitemap: /gone.xml"])
def test_a_named_root_that_leads_to_no_sitemap_is_an_error(job, serve, robots):
    assert job.cli("sync", "--sitemap", serve({"/robots.txt": robots}).origin).code == 2


def test_a_remembered_source_that_cant_be_read_fails_only_a_check(job, serve):
    path = job.list([serve({"/a": "a"}).url("/a")])
    job.cli("sync", path)
    path.unlink()
    assert [job.cli("sync").code, job.cli("sync", *CHECK).code] == [0, 2]


@pytest.mark.parametrize("rest", ["", "\n\n", "url\n", "[]", "<h1>502 Bad Gateway</h1>\n"])
def test_a_list_that_has_lost_all_its_urls_delists_nothing(job, serve, rest):
    site = serve(default=lambda request: request.target)
    path = job.list(site.urls(["/a", "/b"]))
    job.crawler.sync(path)
    path.write_text(rest)
    assert job.cli("plan", "--json").json["skipped"] == 2
    done = job.cli("sync", path)
    assert (done.code, f"crawler drop {path}" in done.text) == (2, True)
    assert "crawler drop" in job.sync().source_errors[str(path)]
    assert listed(job, site) == {"/a", "/b"}
    assert job.sync(site.urls(["/a"])).source_errors == {}
    assert listed(job, site) == {"/a"}


def test_an_emptied_file_of_a_folder_delists_nothing_until_it_is_deleted(job, serve):
    site = serve(default=lambda request: request.target)
    (job.folder / "parts").mkdir()
    for name, paths in {"a": ["/a"], "b": ["/b"], "always-empty": []}.items():
        job.list(site.urls(paths), f"parts/{name}")
    assert job.crawler.sync(job.folder / "parts").source_errors == {}
    emptied = job.list([], "parts/b")
    assert str(emptied) in str(job.sync().source_errors)
    assert listed(job, site) == {"/a", "/b"}
    emptied.unlink()
    job.sync()
    assert listed(job, site) == {"/a"}
