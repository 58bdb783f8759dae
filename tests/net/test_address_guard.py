"""Listed URLs may not lead inside our own network. Only loopback is ever connected to."""

import pytest

from crawler.model.addresses import AddressGuard
from tests.support.site import redirect

INTERNAL = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1
    255.255.255.255 192.0.0.192 168.63.129.16 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1
    ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1::"""
PUBLIC = "93.184.215.14 172.32.0.1 2a00:1450::1 ::ffff:93.184.215.14 64:ff9b::93.184.215.14"


def test_only_public_addresses_pass():
    passed = list(filter(AddressGuard(()).permits, INTERNAL.split() + PUBLIC.split()))
    assert passed == PUBLIC.split()


def test_an_allowed_range_passes_in_each_wrapping():
    passed = list(filter(AddressGuard(("10.0.0.0/8",)).permits, INTERNAL.split()))
    assert passed == ["10.1.2.3", "::10.0.0.1"]


@pytest.fixture
def inside(serve):
    """A server in a part of loopback that the tests' settings don't allow."""
    return serve({"/a": "internal"}, address="127.0.1.1")


def test_no_spelling_or_redirect_reaches_a_refused_address_until_it_is_allowed(job, serve, inside):
    spellings = ["127.0.1.1", "0x7f.0.1.1", "2130706689", "127.257", "[::ffff:127.0.1.1]"]
    site = serve({"/out": redirect(inside.url("/a"))})
    listed = [f"http://{host}:{inside.port}/a" for host in spellings] + site.urls()
    job.sync(listed)
    assert set(job.states().values()) == {("disallowed", "private_address")}
    assert (job.sync().observed, inside.connections) == (0, 0)

    job.settings["network.allow_private"] = ["127.0.0.0/8"]
    job.sync()
    assert job.crawler.body(site.url("/out")) == job.crawler.body(listed[0]) == b"internal"


def test_a_name_is_judged_by_its_address(job, inside, monkeypatch):
    async def addresses(self, name):
        return ["127.0.1.1"]

    monkeypatch.setattr("crawler.net.resolver.Resolver.addresses", addresses)
    assert job.sync([f"http://public.test:{inside.port}/a"]).disallowed == 1
    assert inside.connections == 0


def test_a_name_with_several_private_addresses_is_refused_until_one_is_allowed(job, serve):
    site = serve({"/a": "a"}, name="localhost")
    job.settings["network.allow_private"] = []
    done = job.cli("sync", job.list(site.urls()))
    assert job.states() == {site.url("/a"): ("disallowed", "private_address")}
    assert "network.allow_private" in done.text
    assert site.connections == 0

    job.settings["network.allow_private"] = ["127.0.0.1/32"]
    assert job.sync().fetched == 1


def test_a_refused_address_beside_an_allowed_one_hides_no_fault(job, serve, inside, monkeypatch):
    async def addresses(self, name):
        return ["127.0.0.1", "127.0.1.1"] if name == "mixed.test" else ["127.0.1.1", "127.0.1.2"]

    monkeypatch.setattr("crawler.net.resolver.Resolver.addresses", addresses)
    closed = serve(name="mixed.test")
    closed.down()
    job.sync(urls := [closed.url("/a"), f"http://private.test:{inside.port}/a"])
    assert [job.row(url).reason for url in urls] == ["connection", "private_address"]


def test_robots_txt_cannot_redirect_inside(job, serve, inside):
    job.settings["retry.max_wait"] = "100ms"
    site = serve({"/robots.txt": redirect(inside.url("/a")), "/a": "a"})
    job.sync(site.urls())
    assert (job.row(site.url("/a")).reason, inside.connections) == ("robots_unreachable", 0)


def test_a_typed_url_opens_its_own_origin_and_no_other(job, serve, inside):
    typed = serve({"/a": "a", "/out": redirect(inside.url("/a"))}, address="127.0.1.1")
    summary = job.crawler.sync(*typed.urls())
    assert (summary.fetched, summary.disallowed, inside.connections) == (1, 1, 0)
