"""Bytes as numbered lines of text, a chunk's worth at a time."""

import codecs
import re
from collections.abc import Iterator
from io import IncrementalNewlineDecoder
from itertools import chain
from typing import NamedTuple, TypeAlias

from crawler.lists.items import bad_line
from crawler.lists.rows import BadLine

MAX_LINE_LENGTH = 1 << 20

UNICODE = ("utf-8", "utf-8-sig", "utf-16")
SPREADSHEET = (*UNICODE, "cp1252")

# No decoder produces a lone surrogate, so one can mark the bytes that were not text.
UNDECODED = "\udcff"
NOT_TEXT = "it holds a byte that is not text; save the file as UTF-8"
codecs.register_error("crawler.mark", lambda error: (UNDECODED, error.end))

_NOT_ASCII = re.compile(rb"(?s).?[\x80-\xff][^\r\n]{0,1000}(?P<end>.)?")


class Lines(NamedTuple):
    first: int  # the number of the first
    texts: list[str]


Block: TypeAlias = Lines | BadLine | None  # None: the next read may block


def read_lines(chunks: Iterator[bytes], encodings: tuple[str, ...], file: str) -> Iterator[Block]:
    newlines = IncrementalNewlineDecoder(None, translate=True)
    number, unfinished = 1, ""
    for text in chain(decode(chunks, encodings), [None]):
        if text is None:
            text = newlines.decode("", final=True) or ("\n" if unfinished else "")
        else:
            text = newlines.decode(text)
        text = unfinished + text
        lines = text.split("\n")
        unfinished = lines.pop()[: MAX_LINE_LENGTH + 1]
        if len(text) > MAX_LINE_LENGTH or UNDECODED in text:
            yield from _without_unreadable(Lines(number, lines), file)
        elif lines:
            yield Lines(number, lines)
        number += len(lines)
        yield None


def _without_unreadable(lines: Lines, file: str) -> Iterator[Block]:
    start = 0
    for index, text in enumerate(lines.texts):
        if len(text) > MAX_LINE_LENGTH:
            why = f"it is longer than {MAX_LINE_LENGTH:,} characters"
        elif UNDECODED in text:
            why = NOT_TEXT
        else:
            continue
        yield Lines(lines.first + start, lines.texts[start:index])
        yield bad_line(file, lines.first + index, why, text.replace(UNDECODED, "\ufffd"))
        start = index + 1
    yield Lines(lines.first + start, lines.texts[start:])


def decode(chunks: Iterator[bytes], encodings: tuple[str, ...]) -> Iterator[str]:
    """ASCII says nothing about an encoding, so the library sees the first line that isn't."""
    previous = b""
    for chunk in chunks:
        if not chunk.isascii():
            break
        previous = chunk[-1:]
        yield chunk.decode()
    else:
        return
    while (line := _NOT_ASCII.search(previous + chunk)) and not line["end"]:
        if not (more := next(chunks, b"")):
            break
        chunk += more
    assert line

    import chardet

    sample = line[0] if line["end"] else line[0] + b"\n"  # or a last é passes for cut UTF-8
    guess = chardet.detect(sample, include_encodings=encodings, no_match_encoding="utf-8")
    decoder = codecs.getincrementaldecoder(guess["encoding"] or "utf-8")("crawler.mark")
    yield from map(decoder.decode, chain([chunk], chunks))
    yield decoder.decode(b"", final=True)
