"""`export warc`: WARC 1.1, with a gzip member for each record."""

import hashlib
from collections.abc import Iterator
from http.client import responses
from itertools import chain, count
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawler.export import shards
from crawler.export.output import Exported, Options
from crawler.model import text
from crawler.model.events import Hop, Observation
from crawler.model.settings import PRODUCT_TOKEN
from crawler.store.bodies import catalog
from crawler.store.query import captures, views
from crawler.store.query.captures import Capture
from crawler.store.query.scan import Scan
from crawler.version import __version__

FILE_SIZE = 10**9
_FILE = "crawl-{:05d}.warc.gz"
_IN_MEMORY = 8 << 20
_PROFILES = "http://netpreserve.org/warc/1.1/revisit/"
_EMPTY = hashlib.sha256().hexdigest()
# These describe the bytes on the wire, but bodies are stored whole and decoded.
_OF_THE_TRANSFER = frozenset(
    {"content-encoding", "content-length", "content-range", "transfer-encoding", "trailer"}
    | {"content-md5", "content-digest", "repr-digest", "digest"}
)


class _Head(StatusAndHeaders):  # type: ignore[misc]
    def to_ascii_bytes(self, filter_func: None = None) -> Any:
        """The bytes that were sent. warcio would escape those outside ASCII as if they were text."""
        return self.to_bytes(encoding="latin-1")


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


def _head(status: int, headers: str | None, size: int) -> _Head:
    kept = [pair for pair in views.header_pairs(headers) if pair[0].lower() not in _OF_THE_TRANSFER]
    line = f"{status} {responses.get(status, 'Unknown')}"
    return _Head(line, [*kept, ("Content-Length", str(size))], protocol="HTTP/1.1")


class _Archive:
    def __init__(self, file: BinaryIO, name: str, scratch: Path) -> None:
        self._writer, self._scratch = WARCWriter(file, gzip=True, warc_version="1.1"), scratch
        about = {
            "software": f"{PRODUCT_TOKEN}/{__version__}",
            "format": "WARC File Format 1.1",
            "description": "Bodies are decoded, and headers rewritten to agree. No cookies.",
        }
        self._writer.write_record(self._writer.create_warcinfo_record(name, about))

    def add(self, capture: Capture, pieces: Iterator[bytes]) -> None:
        event, original = capture.event, capture.original
        url, size = event.final_url or capture.url, event.size or 0
        fields = {"WARC-Date": _date(event), "WARC-Payload-Digest": f"sha256:{capture.sha256}"}
        for hop in event.redirects:
            self._redirect(hop, fields["WARC-Date"])
        head = _head(200 if event.status in (None, 206) else event.status or 0, event.headers, size)
        if original is None:
            # warcio reads a body twice: for the block's digest, and to write it.
            with SpooledTemporaryFile(_IN_MEMORY, dir=str(self._scratch)) as body:
                for piece in pieces:
                    body.write(piece)
                body.seek(0)
                self._record("response", url, fields, head, body, size)
            return
        fields["WARC-Refers-To-Target-URI"] = original.final_url or capture.url
        fields["WARC-Refers-To-Date"] = _date(original)
        if event.status == 304:
            # With no head of its own, it replays as the original does, and not as a 304.
            fields["WARC-Profile"] = _PROFILES + "server-not-modified"
            self._record("revisit", url, fields, None)
        else:
            fields["WARC-Profile"] = _PROFILES + "identical-payload-digest"
            self._record("revisit", url, fields, head)

    def _redirect(self, hop: Hop, date: str) -> None:
        fields = {"WARC-Date": date, "WARC-Payload-Digest": f"sha256:{_EMPTY}"}
        if "\ncontent-length: 0\r" not in f"\n{hop.headers.lower()}":
            fields["WARC-Truncated"] = "unspecified"  # a redirect's body is not stored
        self._record("response", hop.url, fields, _head(hop.status, hop.headers, 0))

    def _record(
        self,
        kind: str,
        url: str,
        fields: dict[str, str],
        head: _Head | None,
        body: IO[bytes] | None = None,
        size: int = 0,
    ) -> None:
        record = self._writer.create_warc_record(
            url, kind, body, size, warc_headers_dict=fields, http_headers=head
        )
        self._writer.write_record(record)
