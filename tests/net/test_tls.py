"""Which TLS servers are fetched from, and when a body that ends with its connection is whole."""

import asyncio
import datetime
import gzip
import hashlib
import itertools
import random
import ssl

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.net.test_proxies import Proxy
from tests.support import tls
from tests.support.format_1 import as_format_1
from tests.support.site import Reply, raw, tagged, without_close_notify

OK = b"HTTP/1.1 200 OK\r\n"
UNFRAMED = OK + b'ETag: "1"\r\n\r\n'
PAGE = OK + b"Content-Type: text/html\r\n\r\n"


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def history(job, url):
    return [event.reason or event.kind for event in job.events(url)]


@pytest.fixture
def secure(job, serve):
    return lambda *args, **options: serve(*args, tls=tls.trusted_by(job), **options)


@pytest.fixture(params=["direct", "tunnel", "secure tunnel"])
def _each_route(request, monkeypatch):
    proxy = Proxy(tls.server_context() if request.param == "secure tunnel" else None)
    if request.param != "direct":
        monkeypatch.setenv("https_proxy", proxy.url)
    yield
    proxy.close()
    assert bool(proxy.lines) == (request.param != "direct")


@pytest.fixture(params=["uvloop", "asyncio"])
def sync(request, job):
    if request.param == "uvloop":
        return job.sync
    return lambda urls: asyncio.run(job.crawler.sync_async(job.list(urls)))


@pytest.mark.usefixtures("_each_route")
def test_large_bodies_are_whole_at_once_when_the_server_closes_after_each(job, secure, sync):
    body = random.Random(1).randbytes(6_000_000)
    answers = [
        OK + b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body),
        OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body),
        UNFRAMED + body,
    ]
    site = secure({f"/{n}": raw(answers[n % 3]) for n in range(9)})
    sync(site.urls())
    events = [(row.event.kind, row.event.sha256) for row in job.crawler.events()]
    assert events == [("fetched", sha256(body))] * 9


@pytest.mark.usefixtures("_each_route")
def test_without_close_notify_a_body_takes_two_attempts_that_agree(job, secure, sync):
    def cut(*bodies):
        return [without_close_notify(UNFRAMED + body) for body in bodies]

    large = random.Random(1).randbytes(5 << 20)
    site = secure(
        {
            "/steady": cut(b"whole"),
            "/large": cut(large),
            "/empty": cut(b""),
            "/cut-once": cut(b"wh", b"whole"),
            "/mended": [*cut(b"wh"), raw(UNFRAMED + b"whole")],
            "/always-cut": cut(b"w", b"wh", b"who", b"whol"),
            "/counted": without_close_notify(Reply("whole").encode()),
            "/packed": without_close_notify(
                OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"whole")
            ),
            "/packed-nothing": [
                without_close_notify(OK + b"Content-Encoding: gzip\r\n\r\n"),
                "whole",
            ],
        }
    )
    sync(site.urls())
    assert {url.removeprefix(site.origin): history(job, url) for url in site.urls()} == {
        "/steady": ["truncated", "fetched"],
        "/large": ["truncated", "fetched"],
        "/empty": ["truncated", "fetched"],
        "/cut-once": ["truncated", "truncated", "fetched"],
        "/mended": ["truncated", "fetched"],
        "/always-cut": ["truncated"] * 3,
        "/counted": ["fetched"],
        "/packed": ["fetched"],
        "/packed-nothing": ["truncated", "fetched"],
    }
    stored = {job.crawler.body(row.url) for row in job.crawler.urls() if row.state == "fetched"}
    assert stored == {b"whole", large, b""}
    assert job.crawler.verify().problems == []
    assert list(job.store.glob("spool/*")) == []


def test_the_stored_body_or_a_checksum_confirms_a_body_at_once(job, secure):
    site = secure(default=without_close_notify(OK + b"\r\nwhole"))
    known, by_sha256, by_md5 = site.urls(["/known", "/sha256", "/md5"])
    rows = ["url,sha256,md5", f"{known},,", f"{by_sha256},{sha256(b'whole')},"]
    rows.append(f"{by_md5},,{hashlib.md5(b'whole').hexdigest()}")
    job.crawler.sync(job.list(rows, "urls.csv"))
    job.sync(refresh=True)
    assert history(job, known) == ["truncated", "fetched", "unchanged"]
    assert history(job, by_sha256) == history(job, by_md5) == ["fetched", "unchanged"]


@pytest.mark.parametrize("kind", ["steady", "made anew", "cut once", "always cut"])
def test_robots_txt_without_close_notify_is_read_whole_or_not_at_all(job, secure, kind):
    rules, count = b"User-agent: *\nDisallow: /closed\n", itertools.count()
    content = {
        "steady": lambda n: rules,
        "made anew": lambda n: b"# request %d\n%s" % (n, rules),
        "cut once": lambda n: rules if n else rules[:14],
        "always cut": lambda n: rules[: 5 + n % 2],
    }[kind]
    job.settings["retry.max_wait"] = "1s"
    site = secure(
        {"/robots.txt": lambda _: without_close_notify(UNFRAMED + content(next(count)))},
        default="page",
    )
    job.sync(site.urls(["/open", "/closed"]))
    assert site.targets == ([] if kind == "always cut" else ["/open"])


def test_a_page_that_is_read_and_not_kept_gives_its_links_once_it_is_confirmed(job, secure):
    start = [PAGE + b"<a href=/wrong>", PAGE + b"<a href=/a>a</a>"]
    site = secure({"/": [*map(without_close_notify, start)], "/a": without_close_notify(PAGE)})
    job.settings["fetch.bodies"] = False
    assert job.cli("sync", site.url("/"), "--follow").code == 0
    assert job.states() == dict.fromkeys(site.urls(), ("fetched", None))


def test_a_server_with_only_rsa_key_exchange_is_fetched_and_verified(job, serve):
    tls.trusted_by(job)
    sites = []
    for name, ciphers in [
        ("127.0.0.1", "AES128-GCM-SHA256"),
        ("127.0.0.1", "AES256-SHA"),
        ("127.0.0.1", "ECDHE-RSA-AES128-SHA"),
        ("other.test", "AES128-GCM-SHA256"),
    ]:
        context = tls.server_context(tls.AUTHORITY.issue_cert(name, key_type=trustme.KeyType.RSA))
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
        sites.append(serve({"/a": "a"}, tls=context))
    job.sync([site.url("/a") for site in sites])
    assert [job.row(site.url("/a")).reason for site in sites] == [None, None, None, "tls"]


def without_key_identifiers(leaf, authority):
    """As many home-made certificates are. RFC 5280 wants them, and so does Python 3.13."""
    old = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    names = old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    new = (
        x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1, now - day, now + day)
        .add_extension(names, critical=False)
        .sign(
            serialization.load_pem_private_key(authority.private_key_pem.bytes(), None),
            hashes.SHA256(),
        )
    )
    pem = new.public_bytes(serialization.Encoding.PEM)
    return trustme.LeafCert(leaf.private_key_pem.bytes(), pem, [])


def test_the_same_certificates_pass_on_every_python(job, serve):
    intermediate = trustme.CA().create_child_ca()
    tls.trusted_by(job, intermediate)
    leaf = intermediate.issue_cert("127.0.0.1")
    expired = intermediate.issue_cert("127.0.0.1", not_after=datetime.datetime(2020, 1, 1))
    certificates = [leaf, without_key_identifiers(leaf, intermediate), expired, tls.CERTIFICATE]
    urls = [serve(default="a", tls=tls.server_context(one)).url("/a") for one in certificates]
    job.sync(urls)
    assert [job.row(url).reason for url in urls] == [None, None, "tls", "tls"]


@pytest.mark.parametrize("options", [{}, {"refresh": True}], ids=["plain", "refresh"])
def test_short_copies_in_a_format_1_store_heal_at_the_first_sync(job, serve, secure, options):
    chunked = OK + b'ETag: "1"\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n'
    site = secure(
        {
            "/short": raw(UNFRAMED + b"wh"),
            "/whole": raw(UNFRAMED + b"whole"),
            "/counted": tagged("whole", '"1"'),
            "/chunked": raw(chunked),
        }
    )
    plain = serve({"/plain": raw(UNFRAMED + b"whole")})
    urls = site.urls() + plain.urls()
    job.sync(urls)
    for server in (site, plain):
        server.routes, server.default = {"/robots.txt": 404}, tagged("whole", '"1"')
    job.sync(refresh=True)  # the ETag keeps the short copy
    assert job.crawler.body(site.url("/short")) == b"wh"
    as_format_1(job.store)
    site.log.clear()

    job.sync(**options)
    job.sync()
    job.sync(refresh=True)

    assert {job.crawler.body(url) for url in urls} == {b"whole"}
    bare = [request.target for request in site.requests if request.status == 200]
    assert sorted(bare) == ["/short", "/whole"]
    assert [request.status for request in plain.requests].count(200) == 0
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize("is_named", [True, False])
def test_the_command_trusts_the_authorities_in_ssl_cert_file(job, serve, monkeypatch, is_named):
    site = serve({"/a": "a"}, tls=tls.trusted_by(job))
    authorities = job.settings.pop("fetch.ca_file")
    if is_named:
        monkeypatch.setenv("SSL_CERT_FILE", authorities)
    job.cli("sync", job.list(site.urls()))
    assert bool(site.requests) == is_named
