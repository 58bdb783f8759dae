"""Reading many bodies at once, with few large reads in place of many small ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from crawler.model.visit import Location
from crawler.store.bodies import catalog, packs
from crawler.store.db.database import Database

_IN_MEMORY = 16 << 20
_LARGE = 1 << 20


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


def _decode(db: Database, location: Location, record: bytes | None) -> Iterator[bytes]:
    if record is None:
        return catalog.read(db, location)
    return packs.read_record(iter([record]), location)


def _load(db: Database, locations: list[Location]) -> dict[str, bytes]:
    records: dict[str, bytes] = {}
    locations.sort(key=lambda at: (at.pack, at.offset))
    for _, group in groupby(locations, lambda at: at.pack):
        # What can't be had here is read by itself, which follows a move and names a fault.
        with suppress(OSError):
            records |= packs.raw_records(db.layout.packs, list(group))
    return records
