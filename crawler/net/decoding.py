"""Content codings, undone in bounded steps. Unlike aiohttp's, these notice a cut stream."""

import zlib
from collections.abc import Iterator
from typing import Any

import brotli

from crawler.compat import zstd
from crawler.net.errors import FetchError

_STEP = 1 << 20
_MOST_CODINGS = 3
# Input that decodes to nothing never reaches fetch.max_size, so it has a limit of its own.
_MOST_PADDING, _WORST_RATIO = 4 << 20, 8
CODINGS = ("gzip", "x-gzip", "deflate", "br", "zstd")


def decoder_for(content_encoding: str) -> "Decoder | None":
    """Servers put all sorts of things in this header. Like browsers, we skip what is no coding."""
    names = [name.strip() for name in content_encoding.lower().split(",")]
    codings = [name for name in names if name in CODINGS]
    if len(codings) > _MOST_CODINGS:
        raise FetchError("protocol", f"more than {_MOST_CODINGS} content codings")
    decoder = None
    for coding in codings:
        decoder = Decoder(coding, decoder)
    return decoder


class Decoder:
    def __init__(self, coding: str, inner: "Decoder | None") -> None:
        self._coding = coding
        self._inner = inner
        self._stream: Any = None
        self._ended = True
        self._in_trailer = False
        self._padding = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._padding += len(data)
        try:
            for piece in self._brotli(data) if self._coding == "br" else self._frames(data):
                self._padding -= _WORST_RATIO * len(piece)
                if self._inner is None:
                    yield piece
                elif piece:
                    yield from self._inner.feed(piece)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise FetchError("protocol", f"broken {self._coding} stream: {error}") from None
        if self._padding > _MOST_PADDING:
            raise FetchError("protocol", f"the {self._coding} stream goes on without content")

    @property
    def has_seen_end(self) -> bool:
        """Whether a stream has reached its own end mark, which no empty body has."""
        return self._stream is not None and self._ended

    def finish(self) -> None:
        if not self._ended:
            raise FetchError("truncated", f"the {self._coding} stream stops before its end")
        if self._inner is not None:
            self._inner.finish()

    def _brotli(self, data: bytes) -> Iterator[bytes]:
        self._stream = self._stream or brotli.Decompressor()
        while piece := self._stream.process(data, output_buffer_limit=_STEP):
            yield piece
            data = b""
        self._ended = self._stream.is_finished()

    def _frames(self, data: bytes) -> Iterator[bytes]:
        """gzip and zstd streams may follow one another."""
        while data and not self._in_trailer:
            if self._ended:
                if self._stream is not None and self._coding != "zstd" and data[0] != 0x1F:
                    self._in_trailer = True  # padding, or a stray newline, after a whole stream
                    return
                self._stream = self._new_stream(data)
            stream = self._stream
            while True:
                piece = stream.decompress(data, _STEP)
                yield piece
                data = getattr(stream, "unconsumed_tail", b"")
                if stream.eof or (len(piece) < _STEP and not data):
                    break
            self._ended = stream.eof
            data = stream.unused_data if stream.eof else b""

    def _new_stream(self, start: bytes) -> Any:
        if self._coding == "zstd":
            return zstd.ZstdDecompressor()
        if self._coding == "deflate" and start[0] & 0x0F != 8:
            return zlib.decompressobj(-zlib.MAX_WBITS)  # many servers leave the zlib wrapper out
        return zlib.decompressobj(32 + zlib.MAX_WBITS)
