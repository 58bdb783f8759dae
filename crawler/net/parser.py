"""One HTTP/1.1 response, from bytes to a head and the pieces of its body (RFC 9112). No I/O.

It forgives what curl and browsers forgive, which aiohttp's parser can't be made to do. After any
such mistake it is unsure where the next response would begin, so the connection is not used again.
"""

import re
from collections.abc import Callable

from multidict import CIMultiDict

from crawler.net.decoding import CODINGS
from crawler.net.errors import FetchError, UnansweredError
from crawler.net.response import Head

MAX_HEADER_SIZE = 64 * 1024
MAX_HEADERS = 256
MAX_CHUNK_LINE = 1 << 20

_NAME = r"[-!#$%&'*+.^_`|~0-9A-Za-z]++"
_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/(\d(?:\.\d)?) +(\d{3})(?!\S).*\n", re.ASCII)
_REGULAR_FIELD = re.compile(rf"^({_NAME}): (?![ \t])([^\r\n\0]*+)(?<![ \t])\r\n", re.MULTILINE)
_FIELD = re.compile(rf"({_NAME})([ \t]*):(.*)")
_FOLD = re.compile(r"\r?\n[ \t]+")
_UNSAFE = re.compile(r"[\r\0]")
_LENGTH = re.compile(r"0*([0-9]{1,30})")
_CHUNK_SIZE = re.compile(rb"[ \t]*0*([0-9a-fA-F]{1,16})[ \t]*(;.*|\r?)\n")


def _malformed(detail: str) -> FetchError:
    return FetchError("protocol", detail)


def _items(headers: CIMultiDict[str], name: str) -> list[str]:
    return [item.strip(" \t") for item in ",".join(headers.getall(name)).lower().split(",")]


class Parser:
    __slots__ = (
        "_left",
        "_lines",
        "_partial",
        "_step",
        "head",
        "is_chunked",
        "is_done",
        "keeps_alive",
        "pieces",
    )

    def __init__(self) -> None:
        self.head: Head | None = None
        self.pieces: list[bytes] = []  # of the body; whoever takes them empties the list
        self.is_chunked = self.is_done = False
        self.keeps_alive = True
        # Each step reads on from an offset, and returns the offset that it reached.
        self._step: Callable[[Parser, bytes, int], int] = Parser._read_head
        self._partial = bytearray()  # a head or a line whose end is still to come
        self._left = self._lines = 0

    def feed(self, data: bytes) -> None:
        at, size = 0, len(data)
        while at < size:
            if self.is_done:
                self.keeps_alive = False
                return
            at = self._step(self, data, at)

    @property
    def ends_by_close(self) -> bool:
        return self._step is Parser._read_until_close

    def feed_end(self) -> None:
        """The connection has ended. Raises FetchError if the response can't end here."""
        if self.head is None:
            raise UnansweredError("connection", "closed without an answer")
        if not (self.is_done or self.ends_by_close or self._step is Parser._read_trailer):
            raise FetchError("truncated", "the connection ended before the body did")
        self.is_done = True

    def _read_head(self, data: bytes, at: int) -> int:
        partial = self._partial
        if not partial:
            if data[at] in b"\r\n":
                self.keeps_alive = False
                return len(data) - len(data[at:].lstrip(b"\r\n"))
            if end := _HEAD_END.search(data, at):
                self._begin(data[at : end.start() + 1].decode("latin-1"))
                return end.end()
        known = len(partial)
        partial += data[at:]
        if end := _HEAD_END.search(partial, max(known - 2, 0)):
            self._partial, self._lines = bytearray(), 0
            self._begin(partial[: end.start() + 1].decode("latin-1"))
            return at + end.end() - known
        if not b"HTTP/".startswith(partial[:5]):
            raise _not_http(partial[:40].decode("latin-1"))
        self._lines += data.count(b"\n", at)
        _check_limits(self._lines - 1, len(partial) - partial.rfind(b"\n") - 2)
        return len(data)

    def _begin(self, text: str) -> None:
        status = _STATUS_LINE.match(text)
        if status is None:
            raise _not_http(text)
        code, text = int(status[2]), text[status.end() :]
        if 100 <= code < 200 and code != 101:
            return  # the real answer follows
        lines = text.count("\n")
        if lines > MAX_HEADERS or len(text) > MAX_HEADER_SIZE:
            _check_limits(lines, max(map(len, text.split("\n"))) - 1)
        fields = _REGULAR_FIELD.findall(text)
        if len(fields) != lines:
            fields = self._irregular_fields(text)
            text = "".join(f"{name}: {value}\r\n" for name, value in fields)
        headers = CIMultiDict(fields)
        head = Head(code, headers, text)
        if status[1] != "1.1" or headers.get("connection", "keep-alive") != "keep-alive":
            options = _items(headers, "connection") if "connection" in headers else []
            if "close" in options or (status[1] != "1.1" and "keep-alive" not in options):
                self.keeps_alive = False
        self._frame(head)
        self.head = head

    def _irregular_fields(self, text: str) -> list[tuple[str, str]]:
        """Folds, CR and NUL become blanks (RFC 9110, 5.5). A line that is no field is dropped."""
        fields = []
        for line in _FOLD.sub(" ", text).split("\n")[:-1]:
            field = _FIELD.match(_UNSAFE.sub(" ", line))
            if field is None or field[2]:
                self.keeps_alive = False
            if field is not None:
                fields.append((field[1], field[3].strip(" \t")))
        return fields

    def _frame(self, head: Head) -> None:
        """Find out how the body ends (RFC 9112, 6.3)."""
        if "transfer-encoding" in head.headers:
            names = _items(head.headers, "transfer-encoding")
            if "compress" in names or "x-compress" in names:
                raise _malformed("the transfer coding compress is not supported")
            self.is_chunked = "chunked" in names
            head.transfer_codings = ",".join(name for name in names if name in CODINGS)
            has_length = "content-length" in head.headers
            if has_length or names[-1] != "chunked" or names.count("chunked") > 1:
                self.keeps_alive = False
        is_coded = self.is_chunked or head.transfer_codings
        length = None if is_coded else self._stated_length(head.headers)
        if head.code in (101, 204, 304):
            # A 304 may describe the body that it stands for. The others should announce none.
            if head.code == 101 or (head.code == 204 and (length or self.is_chunked)):
                self.keeps_alive = False
            head.length, self.is_done = 0, True
        elif self.is_chunked:
            self._step = Parser._read_chunk_size
        elif length is None:
            self._step, self.keeps_alive = Parser._read_until_close, False
        else:
            head.length = self._left = length
            self._step, self.is_done = Parser._read_counted, not length

    def _stated_length(self, headers: CIMultiDict[str]) -> int | None:
        values = headers.getall("content-length", None)
        if values is None:
            return None
        if len(values) == 1 and values[0].isdecimal() and len(values[0]) < 20:
            return int(values[0])
        self.keeps_alive = False
        items = _items(headers, "content-length")
        lengths = {found and int(found[1]) for found in map(_LENGTH.fullmatch, items)}
        if len(lengths) > 1 or None in lengths:
            raise _malformed(f"Content-Length is not one number: {', '.join(values)[:60]!a}")
        return lengths.pop()

    def _read_until_close(self, data: bytes, at: int) -> int:
        self.pieces.append(data[at:])
        return len(data)

    def _read_counted(self, data: bytes, at: int) -> int:
        """Read on in a body of a stated length, or in one chunk."""
        piece = data[at : at + self._left]
        self.pieces.append(piece)
        self._left -= len(piece)
        if not self._left:
            if self.is_chunked:
                self._step = Parser._read_chunk_end
            else:
                self.is_done = True
        return at + len(piece)

    def _line(self, data: bytes, at: int) -> tuple[bytes | None, int]:
        """The next line of a chunked body's framing, with its end, once it is all there."""
        end = data.find(b"\n", at) + 1
        if end and not self._partial:
            return data[at:end], end
        self._partial += data[at : end or None]
        if len(self._partial) > MAX_CHUNK_LINE:
            raise _malformed(f"a line between chunks is longer than {MAX_CHUNK_LINE} bytes")
        if not end:
            return None, len(data)
        line, self._partial = bytes(self._partial), bytearray()
        return line, end

    def _read_chunk_size(self, data: bytes, at: int) -> int:
        line, at = self._line(data, at)
        if line is not None:
            found = _CHUNK_SIZE.fullmatch(line)
            if found is None:
                raise _malformed(f"not the size of a chunk: {line[:40]!r}")
            if found[2] != b"\r":
                self.keeps_alive = False
            self._left = int(found[1], 16)
            self._step = Parser._read_counted if self._left else Parser._read_trailer
        return at

    def _read_chunk_end(self, data: bytes, at: int) -> int:
        line, at = self._line(data, at)
        if line in (b"\r\n", b"\n"):
            self._step = Parser._read_chunk_size
        elif line is not None:
            raise _malformed("a chunk is longer than its stated size")
        return at

    def _read_trailer(self, data: bytes, at: int) -> int:
        line, at = self._line(data, at)
        if line in (b"\r\n", b"\n"):
            self.is_done = True
        elif line is not None:
            self._lines += 1
            _check_limits(self._lines, len(line) - 2)
            if not _FIELD.match(line.decode("latin-1")):  # stray bytes in place of the blank line
                self.is_done, self.keeps_alive = True, False
        return at


def _check_limits(headers: int, longest: int) -> None:
    if headers > MAX_HEADERS:
        raise _malformed(f"more than {MAX_HEADERS} headers")
    if longest > MAX_HEADER_SIZE:
        raise _malformed(f"a header is longer than {MAX_HEADER_SIZE} bytes")


def _not_http(start: str) -> FetchError:
    return UnansweredError("protocol", f"the answer is not HTTP: {start[:40]!a}")
