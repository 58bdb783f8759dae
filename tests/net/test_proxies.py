"""Proxies from the environment."""

import asyncio
import base64
import socket
from contextlib import closing, suppress

import pytest

from crawler import UsageError
from tests.support import tls
from tests.support.dns import NameServer
from tests.support.site import Reply, in_server_thread
from tests.support.verdicts import blamed, echo, logged, pages, start_sync, summary_of, tally

PASSWORD = "s3cret@word"
TOKEN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


class Proxy:
    """Relays plain requests and CONNECT tunnels to ports on loopback."""

    def __init__(self, context=None):
        self.lines = []
        self.refusal = None
        self._server = in_server_thread(
            asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=context)
        )
        port = self._server.sockets[0].getsockname()[1]
        scheme = "https" if context else "http"
        self.url = f"{scheme}://me:{PASSWORD.replace('@', '%40')}@127.0.0.1:{port}"

    def close(self):
        self._server.get_loop().call_soon_threadsafe(self._server.close)

    async def _serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            method, target, _ = head.split(" ", 2)
            self.lines.append(f"{method} {target}")
            if refusal := self.refusal if f"Basic {TOKEN}" in head else 407:
                writer.write(Reply(status=refusal, headers={"Connection": "close"}).encode())
            else:
                await self._relay(method, target, reader, writer)
        writer.close()

    async def _relay(self, method, target, reader, writer):
        authority, _, path = target.removeprefix("http://").partition("/")
        answers, requests = await asyncio.open_connection("127.0.0.1", authority.split(":")[1])
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pump(reader, requests), _pump(answers, writer))
        else:
            requests.write(f"GET /{path} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
            requests.write_eof()
            await _pump(answers, writer)
            requests.close()


async def _pump(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.fixture
def proxy(monkeypatch):
    proxy = Proxy()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("https_proxy", proxy.url)
    yield proxy
    proxy.close()


@pytest.fixture(params=["http", "https"])
def site(request, job, serve):
    if request.param == "http":
        return serve(default=echo)
    return serve(default=echo, tls=tls.trusted_by(job))


@pytest.mark.parametrize("direct", ["127.0.0.2", "example.test, 127.0.0.2/31"])
def test_requests_go_through_the_proxy_but_for_no_proxy(
    job, serve, proxy, site, monkeypatch, direct
):
    near = serve(default=echo, address="127.0.0.2")
    monkeypatch.setenv("NO_PROXY", direct)

    assert job.sync([site.url("/a"), near.url("/b")]).fetched == 2

    is_plain = site.origin.startswith("http:")
    assert (
        f"GET {site.url('/a')}" if is_plain else f"CONNECT 127.0.0.1:{site.port}"
    ) in proxy.lines
    assert "127.0.0.2" not in str(proxy.lines)
    assert TOKEN not in str(site.log + near.log)


def test_a_407_is_the_proxys_fault_and_the_password_is_nowhere(job, proxy, site):
    proxy.refusal = 407
    process = start_sync(job, pages(site, 10), "--set=log.level=debug")
    assert "407" in logged(job, "network.down")[0]["detail"]
    proxy.refusal = None

    assert summary_of(process)["fetched"] == 10
    assert {row.event.kind for row in job.crawler.events()} == {"fetched"}
    for path in filter(lambda path: path.is_file(), job.folder.rglob("*")):
        assert b"s3cret" not in path.read_bytes()
        assert TOKEN.encode() not in path.read_bytes()


def test_a_407_in_the_middle_of_a_run_blames_no_url(job, serve, proxy):
    def expire(request):
        proxy.refusal = 407
        return echo

    site = serve({"/5": [expire, echo]}, default=echo)
    process = start_sync(job, pages(site, 60))
    logged(job, "network.down")
    proxy.refusal = None

    assert summary_of(process)["fetched"] == 60
    assert not blamed(job)


def test_a_proxy_that_is_down_is_our_outage(job, serve, site, monkeypatch):
    closed = serve()
    closed.down()
    monkeypatch.setenv("ALL_PROXY", closed.origin)
    job.settings["network.patience"] = "100ms"

    summary = job.sync(pages(site, 3))

    assert (summary.result, summary.pending) == ("network_down", 3)
    assert "can't reach the proxy" in summary.notes[0]


def test_a_host_that_the_proxy_cannot_reach_is_the_hosts_fault(job, proxy, site):
    proxy.refusal = 502
    assert job.sync(pages(site, 3)).result == "finished"
    assert ("new", None) not in tally(job)
    assert not blamed(job)


@pytest.mark.parametrize("url", ["ftp://me:s3cret@127.0.0.1:1", "http://me:s3cret@127.0.0.1:x"])
def test_an_unusable_proxy_is_refused_without_its_password(job, serve, monkeypatch, url):
    monkeypatch.setenv("HTTP_PROXY", url)
    with pytest.raises(UsageError, match="proxy") as refusal:
        job.sync(pages(serve(), 1))
    assert "s3cret" not in str(refusal.value)


class Socks(Proxy):
    """Speaks SOCKS 5 with a password (RFC 1928, 1929), and SOCKS 4 and 4a. Every name is 127.0.0.1."""

    password = PASSWORD

    async def _serve(self, reader, writer):
        read, write = reader.readexactly, writer.write
        with suppress(OSError, asyncio.IncompleteReadError):
            if (await read(1))[0] == 4:
                _, port, address = await read(1), await read(2), await read(4)
                await reader.readuntil(b"\0")
                name = (await reader.readuntil(b"\0"))[:-1] if not address[0] else None
                reply = bytes([0, 0x5B if self.refusal else 0x5A]) + bytes(6)
            else:
                await read((await read(1))[0])
                write(b"\5\2")
                await read((await read(2))[1])
                if await read((await read(1))[0]) != self.password.encode():
                    write(b"\1\1")
                    raise ConnectionAbortedError
                write(b"\1\0")
                is_name = (await read(4))[3] == 3
                address = await read((await read(1))[0] if is_name else 4)
                name, port = address if is_name else None, await read(2)
                reply = bytes([5, 5 if self.refusal else 0, 0, 1]) + bytes(6)
            self.lines.append(name.decode() if name else socket.inet_ntoa(address))
            write(b"" if self.refusal == "silent" else reply)
            if not self.refusal:
                answers, requests = await asyncio.open_connection("127.0.0.1", int.from_bytes(port))
                await asyncio.gather(_pump(reader, requests), _pump(answers, writer))
        writer.close()

    def use(self, monkeypatch, scheme="socks5"):
        monkeypatch.setenv("ALL_PROXY", self.url.replace("http", scheme, 1))


@pytest.fixture
def socks():
    proxy = Socks()
    yield proxy
    proxy.close()


@pytest.mark.parametrize("scheme", ["socks4", "socks4a", "socks5", "SOCKS5H"])
def test_requests_go_through_a_socks_proxy(job, socks, site, monkeypatch, scheme):
    socks.use(monkeypatch, scheme)
    assert job.sync([site.url("/a"), site.url("/b")]).fetched == 2
    assert (set(socks.lines), sorted(site.targets)) == ({"127.0.0.1"}, ["/a", "/b"])
    assert "proxy-authorization" not in site.log[0].headers


@pytest.mark.parametrize(
    ("scheme", "asked"), [("socks5", "127.0.0.3"), ("socks5h", "a.test"), ("socks4a", "a.test")]
)
def test_the_scheme_says_who_resolves_and_the_guard_holds(
    job, serve, socks, monkeypatch, scheme, asked
):
    socks.use(monkeypatch, scheme)
    port = serve(default=echo).port
    with closing(NameServer()) as names:
        names.answers = {"a.test": "127.0.0.3", "b.test": "127.0.1.1"}
        job.settings["network.nameservers"] = [names.address]
        summary = job.sync([f"http://{name}.test:{port}/" for name in "ab"])
    assert (summary.fetched, summary.disallowed, set(socks.lines)) == (1, 1, {asked})


def test_a_socks_proxy_that_turns_us_away_blames_no_url(job, serve, socks, monkeypatch):
    site = serve(default=echo)
    job.settings["network.patience"] = "100ms"
    monkeypatch.setenv("ALL_PROXY", socks.url.replace("http", "socks5").replace("word", "wrong"))
    summary = job.sync(pages(site, 3))
    assert (summary.result, summary.pending) == ("network_down", 3)
    assert "authentication failure" in summary.notes[0]
    socks.use(monkeypatch)
    socks.refusal = 5
    assert job.sync().result == "finished"
    assert (tally(job), blamed(job)) == ({("failed", "connection"): 3}, set())


@pytest.mark.parametrize("scheme", ["socks4", "socks5"])
def test_a_socks_proxy_that_closes_with_no_reply_blames_the_host(
    job, serve, socks, monkeypatch, scheme
):
    socks.use(monkeypatch, scheme)
    socks.refusal, job.settings["network.patience"] = "silent", "100ms"
    assert job.sync(pages(site := serve(default=echo), 3)).result == "finished"
    assert [host["host"] for host in job.crawler.status().paused_hosts] == [site.origin]


def test_a_socks_password_need_not_be_ascii(job, serve, socks, monkeypatch):
    socks.password = "pässwört"
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:pässwört@{socks.url.rpartition('@')[2]}")
    assert job.sync(pages(serve(default=echo), 1)).fetched == 1
