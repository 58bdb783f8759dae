"""`export webdataset`: tar shards in img2dataset's layout, with a sample for each list row."""

import codecs
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, count, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple

import msgspec

from crawler import extras
from crawler.content.documents import decode
from crawler.errors import UsageError
from crawler.export import images, names, shards
from crawler.export.output import Exported, Options
from crawler.model.classify import is_text
from crawler.store.db.disk import disk_errors
from crawler.store.query.scan import BodyEvent, Scan

SHARD_SIZE = 10_000
_SHARD = "{:05d}.tar"
_CAPTIONS = ("caption", "text", "txt", "alt", "alt_text")
# As in img2dataset, an image is `jpg` whatever its format: loaders ask for that key, and their
# decoders go by the content.
_IMAGES = (".jpg", ".png", ".gif", ".webp", ".avif", ".bmp", ".tif", ".tiff")
_BLANK = tarfile.TarInfo().tobuf(tarfile.GNU_FORMAT)
_REST = _BLANK[156:]  # what follows the checksum, which itself counts as eight blanks
_SUM_OF_REST = sum(b" " * 8 + _REST)
_BLOCK, _PADDING = tarfile.BLOCKSIZE, bytes(tarfile.BLOCKSIZE)
_OCTAL_END = 8**11
_PLAIN = re.compile(rb"[\t-\r -~]*")  # the same in any charset
_TEXT_IN_MEMORY = 16 << 20


class _ListedBody(NamedTuple):
    url: str
    arrival: BodyEvent
    data: dict[str, Any]


class _Sample(NamedTuple):
    row: _ListedBody
    ending: str
    size: int
    pieces: Iterable[bytes]
    facts: dict[str, Any]


def export(scan: Scan, folder: Path, options: Options) -> Exported:
    shard_size = SHARD_SIZE if options.shard_size is None else options.shard_size
    step = options.images
    if not 1 <= shard_size <= 10**9:
        raise UsageError("a shard holds from 1 to a billion samples")
    if step is not None:
        extras.require("PIL.Image", "images", "The image step")
    caption, result = _caption_column(scan, options.caption), Exported(last_seq=scan.last)
    bodies = _bodies(scan, result)
    samples = _as_stored(bodies) if step is None else _through(step, bodies, result)
    digits = len(str(shard_size - 1))
    with shards.writing(scan, folder, "webdataset") as output:
        for number, first in zip(count(output.next_number(_SHARD)), samples):
            with output.create(_SHARD.format(number)) as file:
                for index, sample in enumerate(chain([first], islice(samples, shard_size - 1))):
                    _write(file, f"{number:05d}{index:0{digits}d}", sample, caption)
                file.write(2 * _PADDING)
            with output.create(f"{number:05d}_stats.json") as file:
                file.write(msgspec.json.encode({"count": index + 1, "successes": index + 1}))
            result.written += index + 1
    return result


def _caption_column(scan: Scan, asked: str | None) -> str | None:
    columns = scan.list_columns()
    if asked is None:
        return next(
            (name for usual in _CAPTIONS for name in columns if name.lower() == usual), None
        )
    if asked not in columns:
        raise UsageError(
            f"no list has a column {asked!r}; they have {', '.join(columns) or 'none'}"
        )
    return asked


def _bodies(scan: Scan, result: Exported) -> Iterator[tuple[_ListedBody, Iterator[bytes]]]:
    for held, arrival, pieces in scan.new_bodies(each_row=True, on_all_cores=True):
        if pieces is None:
            result.missing += 1
        else:
            yield _ListedBody(held.url, arrival, held.rows[0] if held.rows else {}), pieces


def _as_stored(bodies: Iterable[tuple[_ListedBody, Iterator[bytes]]]) -> Iterator[_Sample]:
    for row, pieces in bodies:
        start = next(pieces, b"")
        # The URL has no say: loaders unpickle a member that is named .pkl or .pth.
        ending = names.extension("", row.arrival.content_type, start)
        if ending in (".txt", ".json"):
            ending = f".body{ending}"
        ending = ".jpg" if ending in _IMAGES else ending
        sample = _Sample(row, ending, row.arrival.size, chain([start], pieces), {})
        is_plain = len(start) == sample.size and _PLAIN.fullmatch(start)
        if is_plain or not is_text(row.arrival.content_type):
            yield sample
        else:
            with SpooledTemporaryFile(_TEXT_IN_MEMORY) as file:
                yield _in_utf_8(sample, start, file)


def _in_utf_8(sample: _Sample, start: bytes, file: IO[bytes]) -> _Sample:
    """Loaders take text for UTF-8, whatever its server said. A tar needs its size beforehand."""
    codec = decode(start[:4096], sample.row.arrival.content_type)[0]
    with disk_errors("convert a large text"):
        for number, text in enumerate(codecs.iterdecode(sample.pieces, codec, "replace")):
            file.write((text if number else text.removeprefix("\ufeff")).encode())
        size = file.tell()
        file.seek(0)
    facts = {} if codecs.lookup(codec).name == "utf-8" else {"original_charset": codec}
    return sample._replace(size=size, pieces=iter(partial(file.read, 1 << 20), b""), facts=facts)


def _through(
    step: images.Images, bodies: Iterable[tuple[_ListedBody, Iterator[bytes]]], result: Exported
) -> Iterator[_Sample]:
    whole = (
        (row, b"".join(pieces) if row.arrival.size <= images.LARGEST_FILE else b"")
        for row, pieces in bodies
    )
    for row, original, picture in images.process(step, whole):
        if picture is None:
            result.undecodable += 1
            continue
        content = picture.content or original
        sides = ("width", "height", "original_width", "original_height")
        facts = dict(zip(sides, picture.size + picture.original_size, strict=True))
        yield _Sample(row, f".{step.encoded_as or 'jpg'}", len(content), [content], facts)


def _write(file: BinaryIO, key: str, sample: _Sample, caption: str | None) -> None:
    url, arrival, data = sample.row
    about: dict[str, Any] = {
        "url": url,
        "key": key,
        "status": "success",
        "error_message": None,
        "sha256": arrival.sha256,
        "content_type": arrival.content_type,
        **sample.facts,
    }
    if caption is not None:
        about["caption"] = names.as_text(data.get(caption))
    for name, value in data.items():
        while about.setdefault(name, value) != value:
            name = f"data_{name}"
    at, size = int(arrival.at), sample.size
    file.write(tar_header(key + sample.ending, size, at))
    file.writelines(sample.pieces)
    rest = _PADDING[: -size % _BLOCK] + _member(f"{key}.json", msgspec.json.encode(about), at)
    file.write(
        rest if caption is None else rest + _member(f"{key}.txt", about["caption"].encode(), at)
    )


def _member(name: str, content: bytes, at: int) -> bytes:
    """TarFile wants a file to copy from, and remembers every member."""
    return tar_header(name, len(content), at) + content + _PADDING[: -len(content) % _BLOCK]


def tar_header(name: str, size: int, time: int) -> bytes:
    """`TarInfo.tobuf` takes half of an export's time, so its header of an empty file is filled in."""
    if not (size < _OCTAL_END and 0 <= time < _OCTAL_END and len(encoded := name.encode()) <= 100):
        member = tarfile.TarInfo(name)
        member.size, member.mtime = size, time
        return member.tobuf(tarfile.GNU_FORMAT)
    start = encoded.ljust(100, b"\0") + _owner_size_and_time(size, time)
    # The low half of Adler-32 is one more than the sum of so few bytes.
    return start + _ending(zlib.adler32(start) & 0xFFFF)


@lru_cache(maxsize=4096)
def _owner_size_and_time(size: int, time: int) -> bytes:
    return b"%b%011o\0%011o\0" % (_BLANK[100:124], size, time)


@cache
def _ending(adler: int) -> bytes:
    return b"%06o\0 %b" % (adler - 1 + _SUM_OF_REST, _REST)
