"""Where credentials may go, and what is masked for their sake."""

import base64
from itertools import pairwise

import pytest

from crawler import Source
from crawler.model import cookies, domains
from tests.support import tls
from tests.support.dns import name_server  # noqa: F401
from tests.support.members import cookie_file, stored_bytes
from tests.support.site import Reply, html, redirect

KEY = {"X-Key": "very-secret-key"}


def export(job, *domains):
    return cookie_file(job, *((d, "TRUE", "/", "FALSE", "0", "sid", f"of-{d}") for d in domains))


def sent(site, name="cookie"):
    return {request.headers.get(name) for request in site.log}


@pytest.fixture
def named(serve, dns):
    def start(name, *routes, **options):
        dns.answers[name] = "127.0.0.1"
        return serve(*routes, name=name, **{"default": "x"} | options)

    return start


def leading_to(site, other, way):
    """The words of a command whose crawl of `site` comes to a page of `other`."""
    there, home = other.url("/private"), site.url("/")
    sitemap = f"<urlset><url><loc>{there}</loc></url></urlset>"
    feed = f"<rss><channel><item><link>{there}</link></item></channel></rss>"
    routes, words = {
        "image": ({"/": html(f"<img src={there}>")}, [home, "--follow", "--external=assets"]),
        "link": ({"/": html(f"<a href={there}>a</a>")}, [home, "--follow", "--external=check"]),
        "check": ({"/": html(f"<a href={there}#part>a</a>")}, [home]),
        "redirect": ({"/": redirect(there)}, [home]),
        "robots": ({"/robots.txt": redirect(there)}, [home]),
        "sitemap": ({"/map.xml": sitemap}, ["--sitemap", site.url("/map.xml")]),
        "feed": ({"/": feed}, ["--feed", home]),
    }[way]
    site.routes |= routes
    return ["check" if way == "check" else "sync", *words]


WAYS = ["image", "link", "check", "redirect", "robots", "sitemap", "feed"]


@pytest.mark.parametrize("way", WAYS)
def test_no_credential_goes_to_a_site_that_was_not_named(job, named, way):
    site, other = named("blog.test"), named("notblog.test")
    (job.folder / "crawler.toml").write_text(
        "[[host]]\nmatch = '*blog.test'\nheaders = { X-Key = 'k', Accept-Language = 'en' }"
    )
    file = export(job, "blog.test", "notblog.test")
    done = job.cli(*leading_to(site, other, way), "--cookies", file, "--header=X-Token: t")
    assert done.code == 0
    assert other.hits("/private")
    for name, value in {"cookie": "sid=of-blog.test", "x-key": "k", "x-token": "t"}.items():
        assert (sent(site, name), sent(other, name)) == ({value}, {None})
    said = done.text + done.stderr
    assert (f"Withheld the cookies of {file} from {other.origin}" in said) == (way != "robots")


def test_cookies_go_to_all_of_a_named_site_and_never_to_a_public_suffix(job, named):
    files, stranger = named("files.me.github.io"), named("you.github.io")
    page = html(f"<img src={files.url('/a')}><img src={stranger.url('/a')}>")
    site = named("me.github.io", {"/": page})
    file = export(job, ".me.github.io", ".github.io", ".io", "you.github.io")
    job.cli("sync", site.url("/"), "--follow", "--external=assets", "--cookies", file)
    assert sent(site) == sent(files) == {"sid=of-.me.github.io"}
    assert sent(stranger) == {None}


def test_a_list_names_a_site_for_a_browsers_cookies_only_if_it_has_one_origin(job, named):
    a, b, c = named("a.test"), named("b.test"), named("c.test")
    option = f"--cookies={export(job, 'a.test', 'b.test', 'c.test')}"
    done = job.cli("sync", job.list([a.url("/1"), b.url("/1")]), option, "--json")
    assert sent(a) == sent(b) == {None}
    assert f"from {a.origin}, {b.origin}, " in done.json["withheld"][0]
    job.cli("sync", job.list([c.url("/1")], "own.txt"), option)
    job.list([c.url("/2"), a.url("/2")], "own.txt")  # and a new row does not log it out
    job.cli("sync", option)
    assert (c.targets, sent(c), sent(a)) == (["/1", "/2"], {"sid=of-c.test"}, {None})


def test_a_piped_list_with_one_origin_names_its_site(job, named):
    site = named("a.test")
    job.cli("sync", "-", "--cookies", export(job, "a.test"), input=site.url("/\n").encode())
    assert sent(site) == {"sid=of-a.test"}


def test_a_host_table_gives_credentials_to_its_hosts_and_a_wide_one_to_those_listed(job, named):
    a, b, images = named("a.test"), named("b.test"), named("cdn.images.test")
    a.routes["/"] = html(f"<img src={images.url('/a')}>")
    file = str(export(job, "images.test"))
    job.settings["host"] = [
        {"match": "*", "headers": KEY},
        {"match": "*.images.test", "cookies": file},
    ]
    listed = str(job.list([a.url("/"), b.url("/")]))
    summary = job.crawler.sync(Source(list=listed, follow=True, external="assets"))
    assert sent(a, "x-key") == sent(b, "x-key") == {"very-secret-key"}
    assert (sent(images, "x-key"), sent(images)) == ({None}, {"sid=of-images.test"})
    assert f'[[host]] "*" from {images.origin}' in summary.withheld[0]


def test_a_look_at_the_session_takes_no_cookie_to_another_site(job, named):
    other = named("b.test")
    site = named("a.test", {"/1": ["good", redirect(other.url("/private"))], "/2": 403})
    job.settings["politeness.per_host"] = 1
    job.cli("sync", job.list(site.urls()), "--cookies", export(job, "a.test", "b.test"))
    assert (other.hits("/private") > 0, sent(other)) == (True, {None})


def test_a_header_for_an_https_site_does_not_follow_a_link_to_http(job, serve, monkeypatch):
    site, proxy = serve(tls=tls.trusted_by(job)), serve(default="x")
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)  # one port can't speak both
    plain = site.url("/plain").replace("https:", "http:")
    site.routes["/"] = html(f"<a href={plain}>a</a>")
    job.settings["host"] = [{"match": "127.0.0.1", "headers": KEY}]
    summary = job.crawler.sync(Source(url=site.url("/"), follow=True))
    assert proxy.hits(plain)
    assert (sent(site, "x-key"), sent(proxy, "x-key")) == ({"very-secret-key"}, {None})
    assert plain.removesuffix("/plain") in summary.withheld[0]


@pytest.mark.parametrize("name", ["localhost", "app.localhost", "127.0.0.1", "a.test"])
def test_a_secure_cookie_goes_over_http_only_to_this_machine(job, named, name):
    site = named(name, {"/": redirect("/in", **{"Set-Cookie": "s=1; Secure"})})
    job.crawler.sync(site.url("/"))
    assert site.requests[1].headers.get("cookie") == (None if name == "a.test" else "s=1")


@pytest.mark.parametrize(
    ("host", "domain", "is_taken"),
    [
        ("www.shop.co.uk", "shop.co.uk", True),
        ("www.shop.co.uk", "co.uk", False),
        ("me.github.io", ".github.io", False),
        ("mine.s3.amazonaws.com", "amazonaws.com", False),
        ("10.0.0.1", "0.0.1", False),
    ],
)
def test_a_server_sets_no_cookie_beyond_its_own_site(host, domain, is_taken):
    assert bool(cookies.parse(f"https://{host}/", f"a=1; Domain={domain}", 0)) == is_taken


def test_which_patterns_a_strangers_host_can_match():
    wide = [
        "*",
        "*example.com",
        "example.*",
        "*.co.uk",
        "*.github.io",
        "10.0.0.*",
        "*:8000",
        "a.co?",
    ]
    narrow = [
        "example.com",
        "*.example.com",
        "db[12].example.com:*",
        "localhost",
        "[::1]:80",
        "::1",
    ]
    assert list(filter(domains.spans_sites, wide + narrow)) == wide


@pytest.mark.parametrize("kind", ["header", "cookie"])
def test_a_link_header_leads_on_although_it_holds_a_credentials_value(job, serve, kind):
    pages = ["/items", *(f"/acme-industries/items?page={n}" for n in (2, 3))]
    site = serve({pages[2]: "[3]"})
    for page, following in pairwise(pages):
        site.routes[page] = Reply(f"['{page}']", headers={"Link": f'<{following}>; rel="next"'})
    file = cookie_file(job, ("127.0.0.1", "FALSE", "/", "FALSE", "0", "org", "acme-industries"))
    option = "--header=X-Org: acme-industries" if kind == "header" else f"--cookies={file}"
    job.cli("sync", site.url("/items"), "--follow", "--include=/", option)
    assert site.targets == pages
    job.cli("sync", "--reread", option)
    assert [row.delisted for row in job.crawler.urls()] == [False] * 3


def test_headers_that_are_read_again_stay_whole_and_others_are_masked(job, serve):
    whole = {
        "Content-Disposition": "attachment; filename=acme-industries.csv",
        "Content-Type": "application/json",
        "ETag": '"acme-industries"',
        "Referrer-Policy": "same-origin",
        "X-Robots-Tag": "noimageindex",
    }
    login = base64.b64encode(b"me:hunter2secret").decode()
    echoes = {"X-Org": "acme-industries", "X-Sid": "very-secret-key", "X-Login": login}
    site = serve({"/a": Reply("1", headers=whole | echoes)})
    values = ["acme-industries", "application/json", "same-origin", "noimageindex"]
    headers = {f"X-{n}": value for n, value in enumerate(values)}
    headers["Cookie"] = "sid=very-secret-key; b=2"
    job.settings["host"] = [{"match": "127.0.0.1", "headers": headers}]
    job.settings["out"] = str(job.folder / "out")
    job.sync([site.url("/a").replace("://", "://me:hunter2secret@")])
    stored = dict(job.crawler.page(site.url("/a")).headers)
    assert stored == {"Content-Length": "1"} | whole | dict.fromkeys(echoes, "***")
    assert list((job.folder / "out").rglob("acme-industries.csv"))
    assert b"very-secret" not in stored_bytes(job)
