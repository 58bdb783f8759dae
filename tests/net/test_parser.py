"""Responses with the slips that servers make, whatever the pieces that they arrive in."""

import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.net.errors import FetchError
from crawler.net.parser import Parser
from tests.support.site import Reply, raw

OK = b"HTTP/1.1 200 OK\r\n"
COUNTED = OK + b"Content-Length: 4\r\n\r\nbody"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"1\r\nb\r\n3\r\nody\r\n0\r\n\r\n"

REGULAR = {
    "length": COUNTED,
    "chunks": CHUNKED + CHUNKS,
    "trailer": CHUNKED + b"004\r\nbody\r\n0\r\nA: b\r\n\r\n",
    "hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + COUNTED,
    "blanks": b"HTTP/1.1 200\r\nA:b\r\nC:\r\nContent-Length:  4 \r\n\r\nbody",
    "old": b"HTTP/1.0 200 OK\nConnection: Keep-Alive\nContent-Length: 4\n\nbody",
}
SLIPS = {
    "stray-line": COUNTED + b"\r\n",
    "stray-text": COUNTED + b"<!-- 0.01 s -->",
    "stray-response": COUNTED + OK + b"Content-Length: 5\r\n\r\nwrong",
    "stray-after-chunks": CHUNKED + CHUNKS + b"0\r\n\r\n",
    "leading-line": b"\r\n" + COUNTED,
    "length-twice": OK + b"Content-Length: 4\r\nContent-Length: 04\r\n\r\nbody",
    "length-list": OK + b"Content-Length: 4, 4\r\n\r\nbody",
    "length-beside-chunks": OK + b"Content-Length: 2\r\n" + CHUNKED[len(OK) :] + CHUNKS,
    "chunked-twice": OK + b"Transfer-Encoding: Chunked\r\n" + CHUNKED[len(OK) :] + CHUNKS,
    "identity": OK + b"Transfer-Encoding: identity\r\n" + COUNTED[len(OK) :],
    "blank-before-colon": OK + b"X-A : b\r\nContent-Length\t: 4\r\n\r\nbody",
    "no-colon": OK + b"Warning from PHP\r\n" + COUNTED[len(OK) :],
    "long-extension": CHUNKED + b"4;a=" + b"x" * 100_000 + b"\r\nbody\r\n0\r\n\r\n",
}


def parse(data, step):
    parser = Parser()
    for at in range(0, len(data), step):
        parser.feed(data[at : at + step])
    return parser


@pytest.mark.parametrize("step", [1, 2, 3, 7, 40, 1 << 20])
@pytest.mark.parametrize("name", [*REGULAR, *SLIPS])
def test_the_body_is_found_and_only_a_regular_response_keeps_its_connection(name, step):
    parser = parse((REGULAR | SLIPS)[name], step)
    assert (parser.head.code, b"".join(parser.pieces), parser.is_done) == (200, b"body", True)
    assert parser.keeps_alive == (name in REGULAR)


@pytest.mark.parametrize("name", REGULAR)
def test_a_cut_response_never_gives_a_short_body(name):
    for size in range(len(REGULAR[name])):
        parser = parse(REGULAR[name][:size], 5)
        with suppress(FetchError):
            parser.feed_end()
        assert not parser.is_done or b"".join(parser.pieces) == b"body"


@pytest.mark.parametrize("step", [1000, 1 << 22])
@pytest.mark.parametrize(
    "data",
    [
        *(
            OK + b"Content-Length: " + value + b"\r\n\r\nbody"
            for value in (b"4, 3", b"4\r\nContent-Length : 3", b"-4", b"\xb2", b"", b"9" * 5000)
        ),
        OK + b"Transfer-Encoding: compress, chunked\r\n\r\n" + CHUNKS,
        OK + b"A: " + b"x" * 70_000,
        OK + b"A: b\r\n" * 300,
        CHUNKED + b"2\r\nbody\r\n0\r\n\r\n",
        CHUNKED + b"0x4\r\nbody\r\n0\r\n\r\n",
        CHUNKED + b"4;" + b"x" * (2 << 20),
        CHUNKED + b"0\r\n" + b"A: b\r\n" * 300,
        b"<html>",
    ],
)
def test_a_response_whose_end_is_in_doubt_is_refused(data, step):
    with pytest.raises(FetchError) as error:
        parse(data, step)
    assert error.value.reason == "protocol"


@given(st.sampled_from(list(REGULAR.values())), st.integers(0, 70), st.binary(max_size=4))
def test_damage_is_read_the_same_in_any_pieces_and_leaves_headers_on_their_lines(data, at, junk):
    def outcome(step):
        try:
            parser = parse(data[:at] + junk + data[at + 1 :], step)
        except FetchError:
            return None
        if parser.head is not None:
            assert not set("\r\n\0") & set(parser.head.text.replace("\r\n", ""))
        return parser.head and (parser.head, b"".join(parser.pieces), parser.is_done)

    assert outcome(1) == outcome(1000)


def kept_open(data):
    """The server would go on, so only the client can end the connection."""

    async def route(request, writer):
        writer.write(data)
        await writer.wait_closed()

    return route


def test_each_slip_is_fetched_at_once_on_a_connection_of_its_own(job, serve):
    job.settings |= {"politeness.per_host": 1, "politeness.robots": False}
    site = serve({f"/{name}": kept_open(data) for name, data in SLIPS.items()})
    job.sync(site.urls())
    assert [row.event.kind for row in job.crawler.events()] == ["fetched"] * len(SLIPS)
    assert {job.crawler.body(url) for url in site.urls()} == {b"body"}
    assert site.connections == len(SLIPS)


def test_stray_bytes_that_arrive_after_the_next_request_cost_it_nothing(job, serve):
    job.settings |= {"politeness.per_host": 1, "politeness.robots": False}
    late = raw(b"stray" + Reply("wrong").encode())
    site = serve(default=["body", late, "body"])
    job.sync(urls := site.urls(["/a", "/b"]))
    assert [row.event.kind for row in job.crawler.events()] == ["fetched"] * 2
    assert {job.crawler.body(url) for url in urls} == {b"body"}


def test_transfer_codings_are_undone_also_for_an_archive(job, serve):
    def chunked(headers, data):
        return raw(OK + headers + b"\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

    packed, coded = gzip.compress(b"body"), b"Transfer-Encoding: gzip, chunked"
    site = serve(
        {
            "/a": chunked(coded, packed),
            "/both": chunked(b"Content-Encoding: gzip\r\n" + coded, gzip.compress(packed)),
            "/closed": raw(OK + b"Transfer-Encoding: gzip\r\n\r\n" + packed),
            "/a.gz": chunked(b"Content-Encoding: gzip\r\n" + coded, gzip.compress(packed)),
            "/cut": chunked(coded, packed[:-3]),
        }
    )
    job.sync(site.urls())
    assert [job.crawler.body(url) for url in site.urls()[:4]] == [b"body"] * 3 + [packed]
    assert job.row(site.url("/cut")).reason == "truncated"
