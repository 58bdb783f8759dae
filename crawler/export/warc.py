"""`export warc`: WARC 1.1, with a gzip member for each record."""

import hashlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from http.client import responses
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from crawler.export import shards
from crawler.export.output import Exported, Options
from crawler.model import text
from crawler.model.events import Hop, Observation
from crawler.model.settings import PRODUCT_TOKEN
from crawler.store.bodies import catalog
from crawler.store.query import captures, event_rows
from crawler.store.query.captures import Capture
from crawler.store.query.scan import Scan
from crawler.version import __version__

FILE_SIZE = 10**9
_FILE = "crawl-{:05d}.warc.gz"
_SMALL, _IN_MEMORY = 1 << 10, 8 << 20
_PROFILES = "http://netpreserve.org/warc/1.1/revisit/"
_EMPTY = hashlib.sha256().hexdigest()
# These describe the bytes on the wire, but bodies are stored whole and decoded.
_OF_THE_TRANSFER = frozenset(
    {"content-encoding", "content-length", "content-range", "transfer-encoding", "trailer"}
    | {"content-md5", "content-digest", "repr-digest", "digest"}
)


def export(scan: Scan, folder: Path, _options: Options) -> Exported:
    result = Exported(last_seq=scan.last)
    pending = _with_bodies(scan, result)
    with shards.writing(scan, folder, "warc") as output:
        for number, first in zip(count(output.next_number(_FILE)), pending):
            with output.create(name := _FILE.format(number)) as file:
                archive = _Archive(file, name, output.staging)
                for capture, pieces in chain([first], pending):
                    archive.add(capture, pieces)
                    result.written += 1 + len(capture.event.redirects)
                    if file.tell() >= FILE_SIZE:
                        break
    return result


def _with_bodies(scan: Scan, result: Exported) -> Iterator[tuple[Capture, Iterator[bytes]]]:
    for page in captures.pages(scan):
        held = catalog.known(scan.db, [capture.sha256 for capture in page if capture.original])
        contents = scan.read([capture.sha256 for capture in page if not capture.original])
        for capture in page:
            if capture.original is None:
                pieces = next(contents)
            else:
                pieces = iter(()) if capture.sha256 in held else None
            if pieces is None:
                result.missing += 1
            else:
                yield capture, pieces


def _date(event: Observation) -> str:
    return text.timestamp(event.at - (event.elapsed_ms or 0) / 1000)


def _fields(pairs: Iterable[tuple[str, object]]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in pairs])


def _head(status: int, headers: str | None, size: int) -> bytes:
    kept = [
        pair for pair in event_rows.header_pairs(headers) if pair[0].lower() not in _OF_THE_TRANSFER
    ]
    line = f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}"
    return f"{line}\r\n{_fields(kept)}Content-Length: {size}\r\n\r\n".encode("latin-1")


def _record_id() -> str:
    """A random UUID (RFC 9562, 5.4), in a fifth of the time that `uuid` takes."""
    digits = os.urandom(16).hex()
    return f"<urn:uuid:{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}>"


class _Archive:
    def __init__(self, file: BinaryIO, name: str, scratch: Path) -> None:
        self._file, self._scratch = file, scratch
        about = {
            "software": f"{PRODUCT_TOKEN}/{__version__}",
            "format": "WARC File Format 1.1",
            "description": "Bodies are decoded, and headers rewritten to agree. No cookies.",
        }
        fields = (
            f"WARC-Date: {text.timestamp(time.time())}\r\nWARC-Filename: {name}\r\n"
            "Content-Type: application/warc-fields\r\n"
        )
        self._record("warcinfo", fields, _fields(about.items()).encode())

    def add(self, capture: Capture, pieces: Iterator[bytes]) -> None:
        event, original = capture.event, capture.original
        size, date = event.size or 0, _date(event)
        for hop in event.redirects:
            self._redirect(hop, date)
        fields = _about_answer(event.final_url or capture.url, date, capture.sha256)
        head = _head(200 if event.status in (None, 206) else event.status or 0, event.headers, size)
        if original is None:
            self._record("response", fields, head, pieces, size)
            return
        # With no head of its own, a 304 replays as the original does.
        profile = "server-not-modified" if event.status == 304 else "identical-payload-digest"
        fields += (
            f"WARC-Refers-To-Target-URI: {original.final_url or capture.url}\r\n"
            f"WARC-Refers-To-Date: {_date(original)}\r\nWARC-Profile: {_PROFILES}{profile}\r\n"
        )
        self._record("revisit", fields, b"" if event.status == 304 else head)

    def _redirect(self, hop: Hop, date: str) -> None:
        fields = _about_answer(hop.url, date, _EMPTY)
        if "\ncontent-length: 0\r" not in f"\n{hop.headers.lower()}":
            fields += "WARC-Truncated: unspecified\r\n"  # a redirect's body is not stored
        self._record("response", fields, _head(hop.status, hop.headers, 0))

    def _record(
        self, kind: str, fields: str, head: bytes, body: Iterable[bytes] = (), size: int = 0
    ) -> None:
        """The block's digest comes before the block, so a large body waits in a file."""
        digest = hashlib.sha256(head)
        if size <= _IN_MEMORY:
            digest.update(content := b"".join(body))
            self._write(kind, fields, digest.hexdigest(), head, [content], size)
            return
        with TemporaryFile(dir=self._scratch) as copy:
            for piece in body:
                digest.update(piece)
                copy.write(piece)
            copy.seek(0)
            pieces = iter(partial(copy.read, _IN_MEMORY), b"")
            self._write(kind, fields, digest.hexdigest(), head, pieces, size)

    def _write(
        self, kind: str, fields: str, sha256: str, head: bytes, body: Iterable[bytes], size: int
    ) -> None:
        start = (
            f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {_record_id()}\r\n{fields}"
            f"WARC-Block-Digest: sha256:{sha256}\r\nContent-Length: {len(head) + size}\r\n\r\n"
        )
        # Setting up the usual 256 KiB of tables would cost more than packing a small record.
        window, tables = (11, 4) if size < _SMALL else (15, 8)
        member = zlib.compressobj(wbits=16 + window, memLevel=tables)
        self._file.write(member.compress(start.encode() + head))
        self._file.writelines(map(member.compress, body))
        self._file.write(member.compress(b"\r\n\r\n") + member.flush())


def _about_answer(url: str, date: str, sha256: str) -> str:
    return (
        f"WARC-Target-URI: {url}\r\nWARC-Date: {date}\r\nWARC-Payload-Digest: sha256:{sha256}\r\n"
        "Content-Type: application/http; msgtype=response\r\n"
    )
