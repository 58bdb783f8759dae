"""Tell a list's format from its first bytes and its name, and hand it to that reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from itertools import chain
from typing import IO

from crawler.errors import SourceError
from crawler.lists.columns import SAMPLE_ROWS
from crawler.lists.delimited import find_dialect, one_column, read_delimited
from crawler.lists.items import Item, trim
from crawler.lists.json_array import read_json_array
from crawler.lists.json_lines import read_json_lines
from crawler.lists.lines import (
    MAX_LINE_LENGTH,
    SPREADSHEET,
    UNICODE,
    Block,
    Lines,
    decode,
    read_lines,
)
from crawler.lists.plain import read_plain
from crawler.lists.streams import uncompressed

_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook. Save it as plain xlsx or CSV.",
    b"\xfd7zXZ\x00": "compressed with xz. Unpack it, or use gzip or zstd.",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip or zstd.",
    b"{\\rtf": "rich text. Save it as plain text.",
}
_SUFFIX = re.compile(r"\.(\w+?)(?:\.(?:gz|zstd?))?$")
_JSON_START = re.compile(r'\{\s*(?:["}]|$)|\[\s*(?:["{[\]]|null|$)')
_URL = re.compile(r"https?:\\?/", re.IGNORECASE)
_NUL = re.compile(r"\x00|\\x00")  # as it is, and as a bad line shows it
_SAMPLE_BYTES = 2 * MAX_LINE_LENGTH


def read_items(file: FileIO, name: str, column: str | None) -> Iterator[Item]:
    head, chunks = uncompressed(file)
    suffix = match[1] if (match := _SUFFIX.search(name.lower())) else ""
    if head.startswith(_PARQUET):
        from crawler.lists.parquet import read_parquet as read
    elif head.startswith(_ZIP):
        from crawler.lists.xlsx import read_xlsx as read
    else:
        _refuse_unsupported(head, suffix)
        yield from _read_text(chunks, name, suffix, column)
        return
    with _seekable(file, head, chunks) as source:
        yield from read(source, name, column)


def _refuse_unsupported(head: bytes, suffix: str) -> None:
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise SourceError(f"it is {what}")
    if head[257:262] == b"ustar":
        raise SourceError("it is a tar archive. Unpack it and name the folder.")
    # Taken for an empty list, a file that is still being written would delist its URLs.
    if suffix in ("parquet", "xlsx") and b"http" not in head:
        raise SourceError(f"it is empty or not in the {suffix} format. Save or copy it again.")


@contextmanager
def _seekable(file: FileIO, head: bytes, chunks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """Parquet and xlsx are read from their end, so a pipe or an unpacked file goes to disk."""
    if file.seekable():
        position = file.tell()
        file.seek(0)
        if file.read(4) == head[:4]:
            yield file
            return
        file.seek(position)
    import tempfile

    with tempfile.TemporaryFile() as copy:
        copy.writelines(chunks)
        copy.flush()
        yield copy


def _read_text(
    chunks: Iterator[bytes], file: str, suffix: str, column: str | None
) -> Iterator[Item]:
    sample, chunks = _sample(chunks, file)
    texts = (trim(text) for block in sample for text in _texts(block))
    lines = [text for text in texts if text and not text.startswith("#")]
    if any(map(_NUL.search, lines)) and not any(map(_URL.search, lines)):
        raise SourceError("it is not a list in a known format or encoding. Save it as UTF-8.")
    if lines and (suffix in ("jsonl", "ndjson") or _JSON_START.match(lines[0])):
        if lines[0].startswith("["):
            return read_json_array(decode(chunks, UNICODE), file, column)
        return read_json_lines(read_lines(chunks, UNICODE, file), lines, file, column)
    is_table = suffix in ("csv", "tsv")
    dialect = find_dialect(sample, column, is_table=is_table or column is not None)
    is_quoted = 2 * sum(line.startswith('"http') for line in lines) >= len(lines)
    if dialect is None and lines and (is_table or is_quoted):
        dialect = one_column(sample, column)
    if dialect is None:
        return read_plain(read_lines(chunks, UNICODE, file), file, column)
    return read_delimited(read_lines(chunks, SPREADSHEET, file), sample, dialect, file, column)


def _texts(block: Block) -> list[str]:
    if isinstance(block, Lines):
        return block.texts
    return [block.text] if block else []


def _sample(chunks: Iterator[bytes], file: str) -> tuple[list[Block], Iterator[bytes]]:
    """The first lines, and all the bytes again. Once a URL is in, it doesn't wait for more."""
    taken: list[bytes] = []

    def recorded() -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            taken.append(chunk)
            yield chunk
            if (size := size + len(chunk)) > _SAMPLE_BYTES:
                return

    sample: list[Block] = []
    room, has_url = SAMPLE_ROWS, False
    for block in read_lines(recorded(), SPREADSHEET, file):
        if (block is None and has_url) or room <= 0:
            break
        if isinstance(block, Lines):
            texts = []
            for text in block.texts:
                texts.append(text)
                content = text.lstrip()
                if content and content[0] != "#":
                    has_url = has_url or bool(_URL.search(text))
                    room -= 1
                    if room == 0:
                        break
            sample.append(Lines(block.first, texts))
        elif block is not None:
            sample.append(block)
            room -= 1
    return sample, chain(taken, chunks)
