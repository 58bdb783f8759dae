"""Which bodies the store holds, and where."""

from collections.abc import Iterator, Mapping

from crawler.model.visit import Location
from crawler.store.bodies import packs
from crawler.store.db.database import Database, to_json

_USABLE = "bodies JOIN packs ON packs.id = bodies.pack AND NOT packs.lost"


def is_held(sha256: str) -> str:
    """SQL for whether the body with this hash, a blob, can be read."""
    return f"EXISTS (SELECT 1 FROM {_USABLE} WHERE bodies.sha256 = {sha256})"


def known(db: Database, hashes: list[str]) -> set[str]:
    sql = f"SELECT json_quote(value) AS item FROM json_each(?) WHERE {is_held('unhex(value)')}"
    return set(db.decoded(str, sql, (to_json(hashes),)))


def add_new(
    db: Database, locations: list[Location], first_urls: Mapping[str | None, int]
) -> list[Location]:
    """Two fetchers may each have stored one body. The second copy is left for `gc`."""
    ids = _pack_ids(db, locations)
    held = known(db, [location.sha256 for location in locations]) if locations else set()
    new = list({at.sha256: at for at in locations if at.sha256 not in held}.values())
    _insert(db, new, ids, first_urls)
    return new


def add(db: Database, locations: list[Location], first_urls: Mapping[str | None, int]) -> None:
    _insert(db, locations, _pack_ids(db, locations), first_urls)


def _pack_ids(db: Database, locations: list[Location]) -> dict[str, int]:
    # A pack is only appended to, so its last location ends it.
    ends = {at.pack: at.offset + at.length for at in locations}
    return {
        name: db.value(
            """INSERT INTO packs(name, length) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET length = max(length, excluded.length) RETURNING id""",
            (name, end),
        )
        for name, end in ends.items()
    }


def _insert(
    db: Database,
    locations: list[Location],
    ids: dict[str, int],
    first_urls: Mapping[str | None, int],
) -> None:
    db.write_rows(
        """INSERT INTO bodies {rows} ON CONFLICT DO UPDATE
        SET (pack, offset, length) = (excluded.pack, excluded.offset, excluded.length)""",
        [
            (
                bytes.fromhex(at.sha256),
                ids[at.pack],
                at.offset,
                at.length,
                first_urls.get(at.sha256),
            )
            for at in locations
        ],
    )


def locate(db: Database, hashes: list[str]) -> dict[str, Location]:
    found = db.decoded(
        Location,
        """SELECT json_array(value, name, offset, bodies.length) AS item FROM json_each(?)
        JOIN bodies ON sha256 = unhex(value) JOIN packs ON packs.id = pack""",
        (to_json(hashes),),
    )
    return {location.sha256: location for location in found}


def read(db: Database, location: Location) -> Iterator[bytes]:
    """A body in pieces, from wherever it lies by now: `gc` may have moved it."""
    pieces = packs.read_body(db.layout.packs, location)
    try:
        yield next(pieces)
    except packs.DamagedBodyError:
        moved = locate(db, [location.sha256]).get(location.sha256)
        if moved is None or moved == location:
            raise
        pieces = read(db, moved)
    yield from pieces
