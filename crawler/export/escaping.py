"""Keeping what servers have said from steering a terminal."""

import codecs
import io
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
_encode_lines = msgspec.json.Encoder().encode_lines


def json_lines(values: Iterable[object]) -> bytes:
    """One value a line. JSON would leave the C1 controls as they are, and terminals obey them."""
    lines = _encode_lines(values)
    return _C1_CONTROL.sub(lambda c: b"\\u%04x" % c[1][0], lines) if b"\xc2" in lines else lines


class _Terminal(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        shown = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], self._decode(data))
        self._stream.write(shown.encode())
        return len(data)


def guarded(stream: BinaryIO) -> BinaryIO:
    """A terminal is shown control characters as escapes. A pipe or a file gets every byte as it is."""
    return _Terminal(stream) if stream.isatty() else stream  # type: ignore[return-value]
