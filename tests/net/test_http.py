"""Requests, responses and redirects, as servers really make them."""

import asyncio
import base64
import gzip
import os
import ssl

import brotli
import pytest
import trustme

from crawler import Selector, Source, UsageError
from crawler.compat import zstd
from crawler.model import classify, urls
from crawler.net import body as bodies
from tests.support import tls
from tests.support.site import Reply, hang, html, raw, redirect, reset, tagged

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
TEXT = b"".join(b"line %d\n" % n for n in range(2000))
DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


def encoded(body, coding):
    return Reply(body, headers={"Content-Encoding": coding})


def outcomes(job, site):
    job.settings["retry.attempts"] = 1
    job.sync(site.urls())
    return {url.removeprefix(site.origin): state for url, state in job.states().items()}


def test_each_status_has_its_kind_and_reason(job, serve):
    expected = {
        "/202": ("deferred", "not_ready"),
        "/203": ("fetched", None),
        "/206": ("failed", "protocol"),
        "/302": ("failed", "protocol"),
        "/304": ("failed", "protocol"),
        "/400": ("unavailable", "client_error"),
        "/401": ("unavailable", "unauthorized"),
        "/403": ("unavailable", "forbidden"),
        "/404": ("unavailable", "not_found"),
        "/410": ("unavailable", "gone"),
        "/451": ("unavailable", "legal"),
        "/500": ("failed", "server_error"),
    }
    assert outcomes(job, serve({path: int(path[1:]) for path in expected})) == expected


@pytest.mark.parametrize("status", [403, 503])
def test_a_challenge_is_blocked_and_not_asked_again(job, serve, status):
    challenge = Reply("Just a moment", status, {"cf-mitigated": "challenge"})
    site = serve({"/fine": "fine", "/a": challenge})
    job.sync(site.urls())
    assert job.states()[site.url("/a")] == ("unavailable", "blocked")
    assert site.hits("/a") == 1


def test_validators_are_sent_back_byte_for_byte_and_a_304_may_renew_them(job, serve):
    first = Reply("one", headers={"ETag": '"caf\xe9"', "Last-Modified": DATE, "X-Odd": "\xff\x9b"})
    site = serve({"/a": [first, Reply(status=304, headers={"ETag": '"new"'}), 304, "one"]})
    job.sync(site.urls())
    job.sync(refresh=True)
    job.sync(refresh=True)
    job.sync(force=True)
    sent = [
        (r.headers.get("if-none-match"), r.headers.get("if-modified-since")) for r in site.requests
    ]
    assert sent == [(None, None), ('"caf\xe9"', DATE), ('"new"', DATE), (None, None)]
    assert job.kinds(site.url("/a")) == ["fetched", "unchanged", "unchanged", "unchanged"]
    assert "X-Odd: \xff\x9b\r\n" in job.events(site.url("/a"))[0].headers
    assert site.log[0].headers["user-agent"].startswith("ledger-crawler/")


@pytest.mark.parametrize("etag", [b'"a\rX-Added: 1"', b'"a\r\n X-Added: 1"', b'"a\0b"'])
def test_a_validator_never_breaks_the_next_request(job, serve, etag):
    site = serve({"/a": [raw(OK + b"ETag: " + etag + b"\r\nContent-Length: 1\r\n\r\na"), "a"]})
    job.sync(site.urls())
    job.sync(refresh=True)
    assert job.crawler.body(site.url("/a")) == b"a"
    assert all(value.isprintable() for value in site.requests[-1].headers.values())
    assert "x-added" not in site.requests[-1].headers


@pytest.mark.parametrize(
    "cut",
    [
        Reply(TEXT, headers={"ETag": '"2"'}, cut=100),
        raw(CHUNKED + b"10\r\nhalf"),
        raw(CHUNKED + b"4\r\nhalf\r\n"),
        encoded(gzip.compress(TEXT)[:-20], "gzip"),
        raw(OK + b"Content-Encoding: br\r\n\r\n" + brotli.compress(TEXT)[:-20]),
    ],
    ids=["length", "mid-chunk", "no-last-chunk", "gzip", "brotli"],
)
def test_a_cut_body_leaves_the_old_copy_and_its_validators(job, serve, cut):
    site = serve({"/a": tagged("old", '"1"')})
    job.sync(site.urls())
    site.routes["/a"] = cut
    job.sync(refresh=True)
    assert job.states() == {site.url("/a"): ("failed", "truncated")}
    assert job.crawler.body(site.url("/a")) == b"old"
    site.routes["/a"] = tagged("old", '"1"')
    assert job.crawler.retry().unchanged == 1
    assert site.requests[-1].status == 304


def test_bodies_are_stored_decoded_however_they_are_framed(job, serve):
    site = serve(
        {
            "/gzip": encoded(gzip.compress(TEXT), "gzip"),
            "/br": encoded(brotli.compress(TEXT), "br"),
            "/zstd": encoded(zstd.compress(TEXT), "zstd"),
            "/mislabelled": encoded(TEXT, "UTF-8"),
            "/chunked": raw(CHUNKED + b"%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(TEXT), TEXT)),
            "/closed": raw(b"HTTP/1.0 200 OK\nA: b\n\n" + TEXT),
            "/hints": raw(b"HTTP/1.1 103 Early Hints\r\n\r\n" + Reply(TEXT).encode()),
            "/long-header": Reply(TEXT, headers={"Content-Security-Policy": "x" * 12_000}),
        }
    )
    job.sync(site.urls())
    assert {url: job.crawler.body(url) for url in site.urls()} == dict.fromkeys(site.urls(), TEXT)


def test_an_archive_that_is_labelled_as_an_encoding_is_kept_packed(job, serve):
    archive = gzip.compress(TEXT)
    site = serve(
        {
            "/a.tar.gz": encoded(archive, "gzip"),
            "/B.TGZ?v=1": encoded(archive, "x-gzip"),
            "/c.tar.gz": redirect("/blob"),
            "/blob": encoded(archive, "gzip"),
            "/d.tar.gz": encoded(brotli.compress(archive), "br"),
        }
    )
    listed = site.urls(["/a.tar.gz", "/B.TGZ?v=1", "/c.tar.gz", "/d.tar.gz"])
    job.sync(listed)
    assert [job.crawler.body(url) for url in listed] == [archive] * 4
    assert {request.headers["accept-encoding"] for request in site.requests} == {"identity"}


@pytest.mark.parametrize(
    "answer",
    [
        Reply("a", headers={"X-Long": "x" * 70_000}),
        Reply("a", headers={f"X-{n}": "x" for n in range(300)}),
        raw(b"SSH-2.0-server\r\n\r\n"),
        raw(OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        encoded(b"this is no gzip stream", "gzip"),
    ],
    ids=["long-header", "many-headers", "not-http", "two-lengths", "bad-gzip"],
)
def test_what_is_not_http_is_a_protocol_failure_and_no_400(job, serve, answer):
    site = serve({"/a": answer})
    assert outcomes(job, site) == {"/a": ("failed", "protocol")}
    assert job.row(site.url("/a")).status in (None, 200)


def test_only_so_many_header_bytes_are_stored(job, serve):
    site = serve({"/a": Reply("a", headers={f"X-{n}": "x" * 50_000 for n in range(20)})})
    job.sync(site.urls())
    lines = job.events(site.url("/a"))[0].headers.split("\r\n")
    assert [line.partition(":")[0] for line in lines] == ["Content-Length", "X-0", "X-1", ""]


def stream(head, piece, pause=0):
    async def route(request, writer):
        writer.write(head)
        for _ in range(20_000):
            await asyncio.sleep(pause)
            writer.write(piece)
            await writer.drain()

    return route


def test_bodies_past_the_size_limit_are_rejected_and_leave_nothing(job, serve):
    job.settings["fetch.max_size"] = "5MiB"
    site = serve(
        {
            "/endless": stream(OK + b'ETag: "1"\r\n\r\n', bytes(1 << 16)),
            "/announced": stream(OK + b"Content-Length: 9000000\r\n\r\n", b"a", 1),
            "/bomb": encoded(gzip.compress(bytes(20 << 20)), "gzip"),
        }
    )
    assert set(outcomes(job, site).values()) == {("rejected", "too_large")}
    assert [*job.store.glob("spool/*"), *job.store.glob("packs/*")] == []


@pytest.mark.parametrize(
    ("answer", "settings", "reason"),
    [
        (hang, {"fetch.timeout": "300ms"}, "timeout"),
        (stream(OK, b"A: b\r\n", 0.05), {"fetch.timeout": "300ms"}, "timeout"),
        (stream(OK + b"\r\n", b"a", 0.05), {"fetch.timeout": "500ms"}, "timeout"),
        (stream(OK + b"\r\n", bytes(999), 0.05), {"fetch.deadline": "300ms"}, "timeout"),
        (stream(CHUNKED + b"1\r\na\r\n", b"zz\r\n", 0.05), {}, "protocol"),
        (reset, {}, "connection"),
    ],
    ids=["silence", "dripping-head", "dripping-body", "deadline", "bad-chunk", "reset"],
)
def test_a_stalling_answer_ends(job, serve, monkeypatch, answer, settings, reason):
    monkeypatch.setattr(bodies, "_SHORTEST_DRIP_WINDOW", 0)
    job.settings |= settings | {"politeness.robots": False}
    assert outcomes(job, serve({"/a": answer})) == {"/a": ("failed", reason)}


def test_targets_are_sent_byte_for_byte(job, serve):
    exact = "/a%27b%2Fc%3a%7E?sig=a%2Fb%3A%7e+c&x"
    site = serve(
        {exact: "exact", "/bare?": "bare", "/caf%E9": "latin", "/caf%C3%A9%20x": "utf-8"}
        | {
            "/1": redirect(exact + "#part"),
            "/2": redirect("caf\xe9"),
            "/3": redirect("caf\xc3\xa9 x"),
        }
    )
    listed = site.urls([exact, "/bare?", "/1", "/2", "/3", "/café%20x"])
    job.sync(listed)
    found = [job.crawler.body(url) for url in listed]
    assert found == [b"exact", b"bare", b"exact", b"latin", b"utf-8", b"utf-8"]


def test_a_stable_url_is_asked_for_again_and_its_signature_is_not_logged(job, serve):
    signed = [redirect(f"/file?X-Amz-Signature=secret{n}") for n in range(2)]
    site = serve({"/stable": signed}, default=[Reply("a", headers={"ETag": '"1"'}), 404])
    job.settings["log.level"] = "debug"
    logs = job.cli("sync", site.url("/stable")).stderr + job.cli("sync", "--refresh").stderr
    assert site.targets[::2] == ["/stable", "/stable"]
    assert "if-none-match" not in site.requests[2].headers
    assert "url.unavailable" in logs
    assert "secret" not in logs


def test_a_redirected_url_is_revalidated_at_its_target(job, serve):
    site = serve({"/a": redirect("/b", 301), "/b": tagged("b", '"1"')})
    job.sync([site.url("/a")])
    assert job.sync(refresh=True).unchanged == 1
    assert [request.status for request in site.requests] == [301, 200, 301, 304]
    assert job.row(site.url("/a")).final_url == site.url("/b")


def test_cookies_live_for_one_chain_and_are_not_stored(job, serve):
    other = serve({"/sso": lambda request: redirect(site.url("/a"))}, address="127.0.0.2")
    limits = redirect(other.url("/sso"), **{"Set-Cookie": "pass=x/y=; Path=/"})
    site = serve({"/a": lambda r: "inside" if r.headers.get("cookie") == "pass=x/y=" else limits})
    job.sync(site.urls())
    job.sync(refresh=True)
    assert job.crawler.body(site.url("/a")) == b"inside"
    assert ["cookie" in request.headers for request in site.requests] == [False, True] * 2
    assert not any("cookie" in request.headers for request in other.log)
    assert "x/y" not in repr(job.events(site.url("/a")))


def test_cookies_go_back_as_they_came_and_only_where_they_belong(job, serve):
    pairs = ['a="x y"', 'b="x\\073"', 'c={"k":1,"l":[2]}', "d[0]=caf\xe9", "path=1", "e="]
    lines = [f"{pair}; Priority=High; Path=/; SameSite=Lax" for pair in pairs]
    lines += ["f=1; Foo; Path=/other", "h=1", "h=; Max-Age=0", "i=1; Domain=a.test"]
    site = serve(
        {"/a": redirect("/b", **{"Set-Cookie": "\r\nSet-Cookie: ".join(lines)}), "/b": "b"}
    )
    job.sync([site.url("/a")])
    assert sorted(site.requests[1].headers["cookie"].split("; ")) == sorted(pairs)


def test_a_300_is_followed_if_it_names_a_choice(job, serve):
    site = serve({"/a": redirect("/b", 300), "/b": "b", "/none": 300})
    assert outcomes(job, site)["/none"] == ("failed", "protocol")
    assert job.crawler.body(site.url("/a")) == b"b"


def test_pages_are_asked_for_as_html_and_other_urls_as_they_are(job, serve):
    site = serve({"/": html("<a href=/page>a</a><img src=/image>")}, default="a")
    assert job.cli("sync", site.url("/"), "--follow").code == 0
    job.sync([site.url("/listed")])
    first = {r.target: r.headers["accept"].partition(",")[0] for r in site.requests}
    assert first == {"/": "text/html", "/page": "text/html", "/image": "*/*", "/listed": "*/*"}


def test_a_referer_tells_another_origin_no_more_than_a_browsers_would(job, serve):
    context = tls.trusted_by(job)
    site, other, plain = serve(default="a", tls=context), serve(default="a", tls=context), serve()
    site.routes |= {
        "/moved": redirect("/near"),
        "/out": redirect(other.url("/far")),
        "/round": redirect(other.url("/back")),
        "/down": redirect(plain.url("/plain")),
        "/shy": redirect(other.url("/untold"), **{"Referrer-Policy": "no-referrer"}),
    }
    other.routes["/back"] = redirect(site.url("/home"))
    plain.routes["/plain"] = redirect(site.url("/up"))
    images = "".join(f"<img src={url}>" for url in [*site.urls(), site.url("/own")])
    site.routes["/?key=1"] = html(images)
    start = site.url("/?key=1")

    assert job.cli("sync", start.replace("://", "://me:secret@"), "--follow").code == 0

    sent = {r.target: r.headers.get("referer") for r in site.log + other.log + plain.log}
    assert sent == (
        dict.fromkeys(["/own", "/moved", "/near", "/out", "/round", "/down", "/shy"], start)
        | dict.fromkeys(["/far", "/back", "/home"], site.url("/"))
        | dict.fromkeys(["/?key=1", "/robots.txt", "/plain", "/up", "/untold"])
    )


@pytest.mark.parametrize("year", [1994, 2094])
def test_a_retry_after_date_is_counted_from_the_servers_own_clock(job, serve, year):
    dates = {
        "Date": f"Sun, 06 Nov {year} 08:00:00 GMT",
        "Retry-After": f"Sun, 06 Nov {year} 08:10:00 GMT",
    }
    site = serve({"/a": Reply(status=429, headers=dates)})
    job.sync(site.urls())
    event = job.events(site.url("/a"))[0]
    assert event.retry_at - event.at == pytest.approx(600)


def test_chains_that_lead_nowhere(job, serve):
    site = serve(
        {
            "/loop": redirect("/loop"),
            "/ftp": redirect("ftp://a.test/"),
            "/bad": redirect("http://["),
        }
        | {"/long": redirect("/x")},
        default=lambda request: redirect(request.target + "x"),
    )
    assert outcomes(job, site) == {
        "/loop": ("failed", "redirect_loop"),
        "/long": ("failed", "redirect_loop"),
        "/ftp": ("quarantined", "unsupported_scheme"),
        "/bad": ("failed", "protocol"),
    }
    assert (site.hits("/loop"), max(map(len, site.targets))) == (2, len("/") + 20)


def test_credentials_and_headers_stay_with_their_origin_and_out_of_all_output(job, serve):
    other = serve({"/b": "b"})
    site = serve({"/a": redirect("/a2"), "/a2": redirect(other.url("/b")), "/bad": 500})
    (job.folder / "crawler.toml").write_text(
        "log.level = 'debug'\n[[host]]\nmatch = '127.0.0.1'\n"
        "headers = { X-Api-Key = '${KEY}', Cookie = 'id=${KEY}' }"
    )
    a, bad = (url.replace("://", "://me:hunter%402@") for url in site.urls(["/a", "/bad"]))
    listed = job.list([a, "ftp://me:hunter2@a.test/"])
    commands = [["sync", listed, bad], ["events", "--json"], ["urls", "--json"], ["status"]]
    runs = [job.cli(*command, env=os.environ | {"KEY": "hunter3"}) for command in commands]

    basic = "Basic " + base64.b64encode(b"me:hunter@2").decode()
    names = ("authorization", "x-api-key", "cookie")
    sent = [[r.headers.get(name) for name in names] for r in site.requests if "/a" in r.target]
    assert sent == [[basic, "hunter3", "id=hunter3"]] * 2
    assert [request.target for request in other.log] == ["/robots.txt", "/b"]
    assert {request.headers.get(name) for request in other.log for name in names} == {None}
    assert site.log[0].headers["x-api-key"] == "hunter3"  # its own robots.txt may need the key
    for run in runs:
        assert run.code == 0
        assert "hunter" not in run.text + run.stderr
        assert basic not in run.text + run.stderr


@pytest.fixture
def secure(serve, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def start(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return serve({"/a": TEXT}, tls=context)

    return start


def test_tls_is_verified_and_ca_file_adds_an_authority(job, secure):
    site, impostor = secure("127.0.0.1"), secure("other.test")
    job.sync(site.urls() + impostor.urls())
    assert set(job.states().values()) == {("failed", "tls")}

    job.settings["fetch.ca_file"] = str(job.folder / "ca.pem")
    job.crawler.retry()
    assert job.crawler.body(site.url("/a")) == TEXT
    assert (job.row(impostor.url("/a")).reason, impostor.log) == ("tls", [])

    job.settings["fetch.ca_file"] = str(job.folder / "urls.txt")
    with pytest.raises(UsageError, match="ca_file"):
        job.sync()


def test_an_ipv6_literal_is_fetched_and_selected(job, serve):
    try:
        site = serve({"/a": "a"}, address="::1")
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    assert job.sync(site.urls()).fetched == 1
    assert site.requests[0].headers["host"] == f"[::1]:{site.port}"
    for host in ("::1", "[::1]", f"[::1]:{site.port}"):
        assert job.crawler.count(Selector(host=host)) == 1


def test_an_international_name_is_asked_for_in_ascii(job, serve, monkeypatch):
    async def addresses(self, name):
        return {"xn--fa-hia.test": ["127.0.0.1"]}[name]

    monkeypatch.setattr("crawler.net.resolver.Resolver.addresses", addresses)
    site = serve({"/a": "a"}, name="Faß.test")
    assert job.sync(site.urls()).fetched == 1
    assert site.requests[0].headers["host"] == f"xn--fa-hia.test:{site.port}"
    assert job.row(site.url("/a")).url == urls.parse(site.url("/a"))[0]
    assert job.crawler.count(Selector(host="faß.*", url=site.url("/a"))) == 1


def test_without_bodies_urls_are_only_checked_until_bodies_are_wanted(job, serve):
    site = serve({"/a": tagged(TEXT, '"1"'), "/endless": stream(OK + b"\r\n", b"a", 1), "/b": 404})
    job.settings["fetch.bodies"] = False
    summary = job.sync(site.urls())
    assert (summary.fetched, summary.unavailable, summary.bytes_stored) == (2, 1, 0)
    assert job.sync().skipped == 3

    site.routes["/endless"] = "short"
    job.settings["fetch.bodies"] = True
    summary = job.sync()
    assert (summary.fetched, summary.skipped) == (2, 1)
    assert job.crawler.body(site.url("/a")) == TEXT


def test_opt_outs_are_recorded_outlast_a_304_and_select(job, serve):
    tags = {"/all": "NoAI, noindex", "/us": "ledger-crawler: noimageai", "/other": "otherbot: noai"}
    site = serve(
        {
            path: [Reply("a", headers={"X-Robots-Tag": tag, "ETag": '"1"'}), 304]
            for path, tag in tags.items()
        }
    )
    job.sync(site.urls())
    assert job.sync(refresh=True).unchanged == 3
    opted_out = {row.url: row.opt_outs for row in job.crawler.urls(Selector(opted_out=True))}
    assert opted_out == {site.url("/all"): ("noai", "noindex"), site.url("/us"): ("noimageai",)}
    assert [row.url for row in job.crawler.urls(Selector(opted_out=False))] == [site.url("/other")]


@pytest.mark.parametrize(
    ("value", "wait"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:50:37 GMT", 60),
        ("Sunday, 06-Nov-94 08:50:37 GMT", 60),
        ("Sun Nov  6 08:50:37 1994", 60),
        ("9" * 400, 86400),
        *[
            (junk, None)
            for junk in (DATE, "", "-5", "soon", "\xb2", "Sun, 99 Nov 1994 08:50:37 GMT")
        ],
    ],
)
def test_retry_after_in_each_form(value, wait):
    now = 784111777
    assert classify.retry_at(value, now) == (wait and now + wait)


@pytest.mark.parametrize(
    ("markup", "headers"),
    [
        ('<meta name="referrer" content="no-referrer">', {}),
        ('<img referrerpolicy="same-origin">', {}),
        ("<a rel=noreferrer>", {}),
        ("", {"Referrer-Policy": "same-origin"}),
    ],
)
def test_a_page_that_hides_its_address_is_named_to_no_other_origin(job, serve, markup, headers):
    other = serve(default="image")
    page = f'{markup}<img src="/own"><img src="/away"><img src="{other.url("/direct")}">'
    site = serve({"/": html(page, headers=headers), "/own": "x", "/away": redirect(other.url("/"))})
    job.crawler.sync(Source(url=site.url("/"), follow=True, external="assets"))
    assert [request.headers.get("referer") for request in other.requests] == [None, None]
    assert {request.headers["referer"] for request in site.requests[1:]} == {site.url("/")}


def test_chunks_count_beside_lengths_that_differ_and_the_last_content_type_counts(job, serve):
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n"
    types = b"Content-Type: text/plain\r\nContent-Type: text/html\r\nContent-Type: */*\r\n"
    site = serve({"/": raw(head + types + b"\r\n2\r\nhi\r\n0\r\n\r\n")})
    job.sync([url := site.url("/")])
    assert (job.crawler.body(url), job.row(url).content_type) == (b"hi", "text/html")


def test_content_types_that_a_proxy_has_joined_are_read_as_several(job, serve):
    read_as = {
        "text/plain, text/html": "text/html",
        "text/html; charset=gbk, text/html": "text/html; charset=gbk",
        "text/html; charset=gbk, text/html; charset=utf-8": "text/html; charset=utf-8",
        "text/plain; charset=gbk, text/html,": "text/html",
        'video/mp4; codecs="avc1, a/b"': 'video/mp4; codecs="avc1, a/b"',
    }
    replies = [Reply(body=b"hi", headers={"Content-Type": sent}) for sent in read_as]
    site = serve({f"/{n}": reply for n, reply in enumerate(replies)})
    job.sync(site.urls())
    assert [job.row(url).content_type for url in site.urls()] == list(read_as.values())
