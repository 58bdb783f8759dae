"""An open list, from a file or a pipe, as the bytes, text or numbered lines that a format needs."""

import codecs
import re
import select
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedIOBase, BufferedReader, FileIO, IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

from crawler.compat import zstd
from crawler.lists.entries import bad_line, trim
from crawler.lists.rows import BadLine

CHUNK_BYTES = 128 << 10
MAX_LINE_LENGTH = 1 << 20
SAMPLE_ROWS = 200

UNICODE = frozenset({"utf-8", "utf-8-sig", "utf-16le", "utf-16be"})
SPREADSHEET = UNICODE | {"windows-1252"}

# No decoder produces a lone surrogate, so one can mark the bytes that were not text.
UNDECODED = "\udcff"
NOT_TEXT = "it holds a byte that is not text; save the file as UTF-8"
codecs.register_error("crawler.mark", lambda error: (UNDECODED, error.end))

URL_START = re.compile(r"https?:\\?/", re.IGNORECASE)
_NOT_ASCII = re.compile(rb"(?s).?[\x80-\xff][^\r\n]*")
_SUFFIX = re.compile(r"\.(\w+?)(?:\.(?:gz|zstd?))?$")
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # a frame; the skippable one of pzstd

# A line's number and text. None says that the next read may block.
ListLine: TypeAlias = tuple[int, str] | BadLine | None


class _BlockingFile(FileIO):
    def readinto(self, buffer: Any) -> int:
        while (count := super().readinto(buffer)) is None:  # a parent left the pipe non-blocking
            select.select([self], [], [])
        return count


@contextmanager
def opened(source: Path | int, name: str, column: str | None) -> Iterator["OpenList"]:
    with BufferedReader(_BlockingFile(source, closefd=source != 0), CHUNK_BYTES) as file:
        stream: BufferedIOBase = file
        if file.peek().startswith(_GZIP):
            import gzip

            stream = gzip.GzipFile(fileobj=file)
        elif file.peek().startswith(_ZSTD):
            stream = zstd.ZstdFile(file)
        yield OpenList(stream, name, column)


class OpenList:
    """`head` and `sample` only look. Of `lines`, `text` and `seekable`, one may be called once."""

    def __init__(self, stream: BufferedIOBase, name: str, column: str | None) -> None:
        self.name, self.column = name, column
        self.suffix = found[1] if (found := _SUFFIX.search(name.lower())) else ""
        self._stream = stream
        self.head = self._read()
        self._sampled = [self.head]

    def _read(self) -> bytes:
        """What has arrived. It does not end inside a character of UTF-8."""
        chunk = self._stream.read1(CHUNK_BYTES)
        return chunk if chunk[-1:].isascii() else chunk + self._stream.readline(MAX_LINE_LENGTH)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """A pipe or a compressed file is copied to the disk first."""
        if isinstance(self._stream, BufferedReader) and self._stream.seekable():
            yield self._stream
            return
        import tempfile

        with tempfile.TemporaryFile() as copy:
            copy.write(self.head)
            shutil.copyfileobj(self._stream, copy)
            copy.flush()
            yield copy

    def text(self, encodings: frozenset[str] = UNICODE) -> Iterator[str]:
        return _decode(chain(self._sampled, iter(self._read, b"")), encodings)

    def lines(self, encodings: frozenset[str] = UNICODE) -> Iterator[ListLine]:
        return _split(self.text(encodings), self.name)

    @cached_property
    def sample(self) -> list[ListLine]:
        """The first lines. Once a URL has arrived, it does not wait for more."""
        sample: list[ListLine] = []
        rows, has_url = 0, False
        for line in _split(_decode(self._first_chunks(), SPREADSHEET), self.name):
            if rows == SAMPLE_ROWS or (line is None and has_url):
                break
            sample.append(line)
            rows += bool(text := _content(line))
            has_url = has_url or bool(URL_START.search(text))
        return sample

    @cached_property
    def first_texts(self) -> list[str]:
        """The lines of the sample that are neither blank nor comments."""
        return list(filter(None, map(_content, self.sample)))

    def _first_chunks(self) -> Iterator[bytes]:
        yield self.head
        while sum(map(len, self._sampled)) <= 2 * MAX_LINE_LENGTH and (chunk := self._read()):
            self._sampled.append(chunk)
            yield chunk


def _content(line: ListLine) -> str:
    text = trim(line[1] if isinstance(line, tuple) else line.text if line else "")
    return "" if text.startswith("#") else text


def _decode(chunks: Iterator[bytes], encodings: frozenset[str]) -> Iterator[str]:
    """ASCII says nothing about an encoding, so the library sees the first line that isn't."""
    for chunk in chunks:
        if not chunk.isascii() and (line := _NOT_ASCII.search(chunk)):
            from turbohtml.detect import Detection, detect

            encoding = detect(line[0], Detection(allowed=encodings)).encoding or "utf-8"
            texts = codecs.iterdecode(chain([chunk], chunks), encoding, "crawler.mark")
            yield next(texts, "").removeprefix("\ufeff")
            yield from texts
        else:
            yield chunk.decode()


def _split(texts: Iterator[str], file: str) -> Iterator[ListLine]:
    newlines = IncrementalNewlineDecoder(None, translate=True)
    first, unfinished = 1, ""
    for text in chain(texts, ["\n"]):
        text = unfinished + newlines.decode(text)
        *lines, unfinished = text.split("\n")
        unfinished = unfinished[: MAX_LINE_LENGTH + 1]
        if len(text) > MAX_LINE_LENGTH or UNDECODED in text:
            yield from (_checked(file, number, line) for number, line in enumerate(lines, first))
        else:
            yield from enumerate(lines, first)
        first += len(lines)
        yield None


def _checked(file: str, number: int, text: str) -> ListLine:
    if len(text) > MAX_LINE_LENGTH:
        return bad_line(file, number, f"it is longer than {MAX_LINE_LENGTH:,} characters", text)
    if UNDECODED in text:
        return bad_line(file, number, NOT_TEXT, text.replace(UNDECODED, "\ufffd"))
    return number, text
