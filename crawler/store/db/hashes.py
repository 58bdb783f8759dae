"""Each SHA-256 is kept once, in `bodies`. Other tables refer to it by its id."""

import math
from collections.abc import Iterable, Mapping
from itertools import count

from crawler.store.db.connection import Connection
from crawler.store.db.json_text import to_json

Place = tuple[int, int, int]  # pack, offset and length
_NOWHERE = (None, None, None)
_MOST_KEPT = 20_000


def matches(blob: str) -> str:
    """SQL for whether the row `bodies` has this hash. It is written so as to use the index."""
    return f"substr(bodies.sha256, 1, 5) = substr({blob}, 1, 5) AND bodies.sha256 = {blob}"


def id_of(blob: str) -> str:
    return f"(SELECT bodies.id FROM bodies WHERE {matches(blob)})"


def ids_in(json_array: str) -> str:
    """SQL for the ids of the hashes in a JSON array."""
    return f"""(SELECT bodies.id FROM json_each({json_array})
        CROSS JOIN bodies ON {matches("unhex(value)")})"""


def hex_of(body_id: str) -> str:
    """SQL for the hash with this id, or NULL."""
    return f"(SELECT lower(hex(bodies.sha256)) FROM bodies WHERE bodies.id = {body_id})"


class Hashes:
    """The ids that one transaction has met."""

    def __init__(self, db: Connection) -> None:
        self.ids: dict[str | None, int | None] = {None: None}
        self.first_new = math.inf  # the bodies from this id on were unknown before
        self._db = db

    def trim(self) -> None:
        """One transaction may go over every URL of the store."""
        if len(self.ids) > _MOST_KEPT:
            self.ids = {None: None}

    def include(self, hashes: Iterable[str | None], places: Mapping[str, Place] = {}) -> list[str]:
        """Have an id for each. Returns those new to the store, which get a row with their place."""
        db, ids = self._db, self.ids
        # In order, so that each statement touches few pages of the index.
        wanted = sorted({sha256 for sha256 in hashes if sha256 and sha256 not in ids})
        if not wanted:
            return []
        sql = f"""SELECT json_array(value, bodies.id) AS item
            FROM json_each(?) CROSS JOIN bodies ON {matches("unhex(value)")}
            UNION ALL SELECT json_array('', coalesce(max(id), 0)) FROM bodies"""
        ids.update(db.decoded(tuple[str, int], sql, (to_json(wanted),)))
        last = ids.pop("") or 0
        new = [sha256 for sha256 in wanted if sha256 not in ids]
        rows = [
            (body_id, bytes.fromhex(sha256)) + places.get(sha256, _NOWHERE)  # noqa: RUF005
            for body_id, sha256 in enumerate(new, last + 1)
        ]
        db.write_rows("INSERT INTO bodies(id, sha256, pack, offset, length) {rows}", rows)
        ids.update(zip(new, count(last + 1)))
        self.first_new = min(self.first_new, last + 1)
        return new
