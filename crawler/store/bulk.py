"""Reading many bodies at once, with few large reads in place of many small ones."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from crawler.compat import zstd
from crawler.core.visit import Location
from crawler.store import bodies, packs
from crawler.store.database import Database

_IN_MEMORY = 16 << 20
_LARGE = 1 << 20
# Reading over a gap this small is cheaper than another read.
_GAP = 16 << 10


def read_many(db: Database, locations: Sequence[Location]) -> Iterator[Iterator[bytes]]:
    """Each body in pieces, in the order asked for. A damaged one raises when it is read."""
    for group in _groups(locations):
        records = _load(db, [location for location in group if location.length < _LARGE])
        for location in group:
            yield _decode(db, location, records.get(location.sha256))


def _groups(locations: Sequence[Location]) -> Iterator[Sequence[Location]]:
    start = size = 0
    for end, location in enumerate(locations, 1):
        size += min(location.length, _LARGE)
        if size >= _IN_MEMORY or end == len(locations):
            yield locations[start:end]
            start, size = end, 0


def _load(db: Database, locations: list[Location]) -> dict[str, bytes]:
    records = {}
    locations.sort(key=lambda at: (at.pack, at.offset))
    for pack, group in groupby(locations, lambda at: at.pack):
        # What can't be had here is read by itself, which follows a move and names a fault.
        with suppress(OSError), (db.layout.packs / pack).open("rb", buffering=0) as file:
            for run in _neighbours(list(group)):
                start = run[0].offset
                span = os.pread(file.fileno(), run[-1].offset + run[-1].length - start, start)
                for at in run:
                    records[at.sha256] = span[at.offset - start : at.offset - start + at.length]
    return records


def _neighbours(locations: list[Location]) -> Iterator[list[Location]]:
    run = locations[:1]
    for at in locations[1:]:
        if at.offset - run[-1].offset - run[-1].length > _GAP:
            yield run
            run = []
        run.append(at)
    yield run


def _decode(db: Database, location: Location, record: bytes | None) -> Iterator[bytes]:
    if record is None:
        yield from bodies.read(db, location)
        return
    try:
        yield from packs.read_record(io.BytesIO(record), location)
    except (zstd.ZstdError, EOFError) as error:
        raise packs.DamagedBodyError(location, "can't be decompressed") from error
