"""Content codings, whatever the pieces that they arrive in."""

import gzip
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.compat import zstd
from crawler.net.decoding import decoder_for
from crawler.net.errors import FetchError

ENCODERS = {
    "gzip": gzip.compress,
    "x-gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}
CODINGS = st.lists(st.sampled_from(list(ENCODERS)), min_size=1, max_size=3)
BODIES = st.builds(bytes.__mul__, st.binary(max_size=60), st.sampled_from([1, 50, 2**15]))


def encode(codings, body):
    for coding in codings:
        body = ENCODERS[coding](body)
    return body


def decode(header, data, step=1 << 16):
    decoder = decoder_for(header)
    pieces = [
        piece for at in range(0, len(data), step) for piece in decoder.feed(data[at : at + step])
    ]
    decoder.finish()
    return b"".join(pieces)


@given(CODINGS, BODIES, st.integers(1, 5000))
def test_a_whole_stream_gives_its_body(codings, body, step):
    assert decode(", ".join(codings), encode(codings, body), step) == body


@given(CODINGS, BODIES, st.data())
def test_a_cut_stream_is_never_taken_for_whole(codings, body, data):
    encoded = encode(codings, body)
    cut = data.draw(st.integers(1, max(1, len(encoded) - 1)))
    if cut < len(encoded):
        with pytest.raises(FetchError) as error:
            decode(",".join(codings), encoded[:cut])
        assert error.value.reason == "truncated"


@given(st.sampled_from(list(ENCODERS)), st.binary(max_size=40), st.integers(1, 9))
def test_junk_after_a_stream_never_changes_the_body(coding, junk, step):
    try:
        outcome = decode(coding, encode([coding], b"body") + b"\n" + junk, step)
    except FetchError:
        outcome = None
    assert outcome == (None if coding in ("br", "zstd") else b"body")


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_streams_may_follow_one_another(coding):
    assert decode(coding, encode([coding], b"one") + encode([coding], b"two"), 3) == b"onetwo"


@pytest.mark.parametrize("coding", list(ENCODERS))
def test_a_bomb_comes_out_in_small_steps(coding):
    sizes = [len(piece) for piece in decoder_for(coding).feed(encode([coding], bytes(16 << 20)))]
    assert sum(sizes) == 16 << 20
    assert max(sizes) <= 2 << 20


def test_a_stream_of_nothing_but_padding_is_refused():
    padded = gzip.compress(b"body") + bytes(20 << 20)
    for header, data in [("gzip", padded), ("gzip, zstd", zstd.compress(padded))]:
        with pytest.raises(FetchError, match="without content"):
            decode(header, data)


def test_what_is_no_coding_is_ignored_and_too_many_are_refused():
    assert decoder_for("identity, UTF-8") is None
    with pytest.raises(FetchError, match="more than 3"):
        decoder_for("gzip,gzip,gzip,gzip")
