"""Bodies, in append-only files of self-describing records.

Invariants:
- A record is a header and then the body, as it is or as one zstd frame.
- A pack has one writer. A record is synced before any event names it.
- Bytes past a pack's committed length, and packs that were never committed, are leftovers.
"""

import hashlib
import os
import secrets
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from msgspec import Struct

from crawler.compat import zstd
from crawler.errors import StoreError
from crawler.model.visit import Location
from crawler.store.bodies import pack_storage
from crawler.store.db.disk import disk_errors, require_space, sync_file, sync_folder

# Magic, codec, SHA-256 of the body, its size, and the size of what follows.
HEADER = struct.Struct("<4sB32sQQ")
MAGIC = b"CRB1"
PLAIN, ZSTD = 0, 1
OWN_PACK_FROM = 4 << 20

_PACK_SIZE = 1 << 30
_CHUNK = 1 << 20
_LEVEL = 1
# Reading over a gap this small is cheaper than another read, or another request.
_NEAR_GAP, _FAR_GAP = 16 << 10, 1 << 20
_LONGEST_READ = 12 << 20


class NewBody(Struct, gc=False):
    sha256: str
    content: bytes | Path  # a path is a spool file: a pack of this one record, not yet synced
    is_text: bool


def _new_name() -> str:
    return f"{int(time.time()):08x}-{secrets.token_hex(6)}.pack"


class PackWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._compressor = zstd.ZstdCompressor(_LEVEL)
        self._descriptor: int | None = None
        self._name = ""
        self._length = 0
        self._failed = False

    @contextmanager
    def _durably(self) -> Iterator[None]:
        """After one failure every call fails: a second sync could report lost bytes as safe."""
        if self._failed:
            raise StoreError("can't write bodies after an earlier write failed")
        self._failed = True
        with disk_errors("write a pack"):
            yield
            if self._descriptor is not None:
                sync_file(self._descriptor)
            if self._length >= _PACK_SIZE:
                self.close()
        self._failed = False

    def write(self, bodies: list[NewBody]) -> list[Location]:
        with self._durably():
            locations, small = [], []
            for body in bodies:
                if isinstance(body.content, bytes):
                    small.append(self._record(body, body.content))
                elif body.content.stat().st_size >= OWN_PACK_FROM:
                    locations.append(self._adopt(body, body.content))
                else:
                    content = body.content.read_bytes()[HEADER.size :]
                    locations += self._append([self._record(body, content)])
                    body.content.unlink()
            return locations + self._append(small)

    def copy(self, records: dict[str, bytes]) -> list[Location]:
        """Write records of another pack again, byte for byte."""
        with self._durably():
            return self._append([(sha256, b"", record) for sha256, record in records.items()])

    def _record(self, body: NewBody, content: bytes) -> tuple[str, bytes, bytes]:
        codec, stored = PLAIN, content
        if body.is_text:
            packed = self._compressor.compress(content, zstd.ZstdCompressor.FLUSH_FRAME)
            if len(packed) < len(content):
                codec, stored = ZSTD, packed
        digest = bytes.fromhex(body.sha256)
        return body.sha256, HEADER.pack(MAGIC, codec, digest, len(content), len(stored)), stored

    def _append(self, records: list[tuple[str, bytes, bytes]]) -> list[Location]:
        if not records:
            return []
        if self._descriptor is None:
            self._name, self._length = _new_name(), 0
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._descriptor = os.open(self._folder / self._name, flags, 0o666)
            sync_folder(self._folder)
        buffers: list[bytes] = []
        locations, start = [], self._length
        for sha256, header, stored in records:
            buffers += (header, stored)
            length = len(header) + len(stored)
            locations.append(Location(sha256, self._name, self._length, length))
            self._length += length
        require_space(self._folder, self._length - start)
        _write_all(self._descriptor, buffers)
        return locations

    def _adopt(self, body: NewBody, spool: Path) -> Location:
        path = self._folder / _new_name()
        if body.is_text:
            _compress_record(spool, path)
            spool.unlink()
        else:
            spool.rename(path)
        with path.open("rb") as file:
            sync_file(file.fileno())
        sync_folder(self._folder)
        return Location(body.sha256, path.name, 0, path.stat().st_size)

    def close(self) -> None:
        descriptor, self._descriptor, self._length = self._descriptor, None, 0
        if descriptor is not None:
            os.close(descriptor)


def _write_all(descriptor: int, buffers: list[bytes]) -> None:
    most = os.sysconf("SC_IOV_MAX")
    for start in range(0, len(buffers), most):
        group = buffers[start : start + most]
        written = os.writev(descriptor, group)
        rest = b"".join(group)[written:] if written < sum(map(len, group)) else b""
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def _compress_record(source: Path, target: Path) -> None:
    with source.open("rb") as plain, target.open("xb") as packed:
        _, _, digest, size, _ = HEADER.unpack(plain.read(HEADER.size))
        packed.seek(HEADER.size)
        compressor = zstd.ZstdCompressor(_LEVEL)
        while chunk := plain.read(_CHUNK):
            packed.write(compressor.compress(chunk))
        packed.write(compressor.flush())
        stored = packed.tell() - HEADER.size
        packed.seek(0)
        packed.write(HEADER.pack(MAGIC, ZSTD, digest, size, stored))


class DamagedBodyError(StoreError):
    def __init__(self, location: Location, what: str) -> None:
        super().__init__(
            f"the body {location.sha256} in pack {location.pack} {what}; "
            "`crawler verify --repair` has it fetched again"
        )


def read_body(folder: Path, location: Location) -> Iterator[bytes]:
    """A body in pieces. If it does not match its hash, an error takes the last piece's place."""
    return read_record(
        pack_storage.read(folder, location.pack, location.offset, location.length), location
    )


def raw_records(folder: Path, locations: list[Location]) -> dict[str, bytes]:
    """Records of one pack, given in their order there. Neighbours are read together."""
    gap = _FAR_GAP if pack_storage.is_outside(locations[0].pack) else _NEAR_GAP
    runs = [locations[:1]]
    for at in locations[1:]:
        first, last = runs[-1][0], runs[-1][-1]
        if at.offset - last.offset - last.length > gap or at.offset - first.offset > _LONGEST_READ:
            runs.append([])
        runs[-1].append(at)
    records = {}
    for run in runs:
        start, end = run[0].offset, run[-1].offset + run[-1].length
        span = b"".join(pack_storage.read(folder, run[0].pack, start, end - start))
        for at in run:
            records[at.sha256] = span[at.offset - start : at.offset - start + at.length]
    return records


def whole_records(folder: Path, locations: list[Location]) -> dict[str, bytes]:
    """As `raw_records`, but a pack that is missing or cut short is an error."""
    with disk_errors("read a pack"):
        try:
            records = raw_records(folder, locations)
        except FileNotFoundError:
            records = {}
    for location in locations:
        if len(records.get(location.sha256, b"")) < location.length:
            raise DamagedBodyError(location, "is cut off")
    return records


def read_record(chunks: Iterator[bytes], location: Location) -> Iterator[bytes]:
    try:
        first = next(chunks, b"")
        if len(first) < HEADER.size:
            raise DamagedBodyError(location, "is cut off")
        magic, codec, digest, size, stored = HEADER.unpack_from(first)
        expected = (MAGIC, location.sha256, location.length - HEADER.size)
        if (magic, digest.hex(), stored) != expected or codec not in (PLAIN, ZSTD):
            raise DamagedBodyError(location, "has a broken header")
        hasher, last = hashlib.sha256(), b""
        chunks = chain([first[HEADER.size :]], chunks)
        for piece in _decompressed(chunks) if codec == ZSTD else chunks:
            if last:
                yield last
            hasher.update(last := piece)
            size -= len(piece)
    except OSError as error:
        raise DamagedBodyError(location, f"can't be read: {error.strerror}") from error
    except (zstd.ZstdError, EOFError) as error:
        raise DamagedBodyError(location, "can't be decompressed") from error
    if size or hasher.digest() != digest:
        raise DamagedBodyError(location, "does not match its hash")
    yield last


def _decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = zstd.ZstdDecompressor()
    for chunk in chunks:
        yield decompressor.decompress(chunk, _CHUNK)
        while not decompressor.needs_input and not decompressor.eof:
            yield decompressor.decompress(b"", _CHUNK)


def start_of(pieces: Iterable[bytes], size: int) -> bytes:
    """A body's first `size` bytes. The rest is not read."""
    kept = []
    for piece in pieces:
        kept.append(piece[:size])
        if (size := size - len(piece)) <= 0:
            break
    return b"".join(kept)
