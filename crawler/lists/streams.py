"""A file or a pipe as chunks of uncompressed bytes, each handed on as soon as it arrives."""

import select
import sys
from collections.abc import Iterator
from io import BufferedIOBase, FileIO, RawIOBase
from itertools import chain
from typing import IO, Any, cast

CHUNK_BYTES = 128 << 10

_MAGIC_BYTES = 8
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # a frame; the skippable one of pzstd


def uncompressed(file: FileIO) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the content to tell its format by, and all of it."""
    head, chunks = _with_head(_read(file))
    if head.startswith(_GZIP):
        import gzip

        return _with_head(_unpack(gzip.GzipFile(fileobj=_as_file(chunks), mode="rb")))
    if head.startswith(_ZSTD):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return _with_head(_unpack(zstd.ZstdFile(_as_file(chunks))))
    return head, chunks


def _read(file: FileIO) -> Iterator[bytes]:
    while (chunk := file.read(CHUNK_BYTES)) != b"":
        if chunk is None:  # the parent process left the pipe non-blocking
            select.select([file], [], [])
        else:
            yield chunk


def _unpack(file: BufferedIOBase) -> Iterator[bytes]:
    with file:
        while chunk := file.read1(CHUNK_BYTES):
            yield chunk


def _with_head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _MAGIC_BYTES:
            break
    return head, chain([head], chunks)


def _as_file(chunks: Iterator[bytes]) -> IO[bytes]:
    return cast("IO[bytes]", _ChunkFile(chunks))


class _ChunkFile(RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = b""

    def readinto(self, buffer: Any) -> int:
        # GzipFile takes a short read of a member's first two bytes for damage.
        while len(self._left) < min(len(buffer), 2) and (chunk := next(self._chunks, b"")):
            self._left += chunk
        taken, self._left = self._left[: len(buffer)], self._left[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
