"""Which bodies the store holds, and where."""

from collections.abc import Iterator, Mapping

from crawler.model.visit import Location
from crawler.store.bodies import packs
from crawler.store.db import hashes
from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase

_USABLE = "bodies JOIN packs ON packs.id = bodies.pack AND NOT packs.lost"


def is_held(body_id: str) -> str:
    """SQL for whether the body with this id can be read."""
    return f"EXISTS (SELECT 1 FROM {_USABLE} WHERE bodies.id = {body_id})"


def known(db: Database, wanted: list[str]) -> set[str]:
    sql = f"""SELECT json_quote(value) AS item FROM json_each(?)
        CROSS JOIN {_USABLE} WHERE {hashes.matches("unhex(value)")}"""
    return set(db.decoded(str, sql, (to_json(wanted),)))


def add_new(db: WritingDatabase, locations: list[Location]) -> list[str]:
    """Returns the hashes of those that the store lacked.

    Two fetchers may each have stored one body. The second copy is left for `gc`.
    """
    places = _places(db, locations)
    new = db.hashes.include(places, places)
    if len(new) < len(places):
        named = list(places.keys() - new)
        lacking = list(set(named) - known(db, named))
        _place(db, {sha256: places[sha256] for sha256 in lacking})
        new += lacking
    return new


def move(db: WritingDatabase, locations: list[Location]) -> None:
    _place(db, _places(db, locations))


def _places(db: WritingDatabase, locations: list[Location]) -> dict[str, hashes.Place]:
    ids = _pack_ids(db, locations)
    return {at.sha256: (ids[at.pack], at.offset, at.length) for at in locations}


def _place(db: WritingDatabase, places: Mapping[str, hashes.Place]) -> None:
    db.hashes.include(places)
    db.write_rows(
        """UPDATE bodies SET (pack, offset, length, expired) = (column2, column3, column4, false)
        FROM ({rows}) WHERE id = column1""",
        [(db.hashes.ids[sha256], *place) for sha256, place in places.items()],
    )


def expire(db: WritingDatabase, condition: str, values: Mapping[str, object]) -> int:
    """Let go of some bodies. Their hashes stay, as events name them."""
    return db.changed(
        f"""UPDATE bodies SET (pack, offset, length, expired) = (NULL, NULL, NULL, true)
        WHERE {condition}""",
        values,
    )


def _pack_ids(db: WritingDatabase, locations: list[Location]) -> dict[str, int]:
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


def locate(db: Database, wanted: list[str]) -> dict[str, Location]:
    found = db.decoded(
        Location,
        f"""SELECT json_array(value, name, offset, bodies.length) AS item FROM json_each(?)
        CROSS JOIN bodies ON {hashes.matches("unhex(value)")} CROSS JOIN packs ON packs.id = pack""",
        (to_json(wanted),),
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


def read_start(db: Database, location: Location, most: int) -> bytes:
    """Of a body that is larger than `most`, just enough to show that."""
    return packs.start_of(read(db, location), most + 1)


def trim_packs(db: WritingDatabase, ids: list[int]) -> None:
    """Let these packs end with their last body. What lay beyond it is then no longer missed."""
    if ids:
        db.execute(
            """UPDATE packs SET length = ends.at, lost = false FROM (
                SELECT pack, max(offset + length) AS at FROM bodies
                WHERE pack IN (SELECT value FROM json_each(:ids)) GROUP BY pack) AS ends
            WHERE id = pack;
            DELETE FROM packs
            WHERE id IN (SELECT value FROM json_each(:ids))
            AND id NOT IN (SELECT pack FROM bodies WHERE pack IS NOT NULL)""",
            {"ids": to_json(ids)},
        )


def lost_packs(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM packs WHERE lost"))
