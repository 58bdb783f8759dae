"""An item's identity, and keeping the first item of each."""

import hashlib
from typing import Any

import msgspec

from crawler.model.summary import ItemCounts
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database, to_json

ItemData = dict[str, Any]
Item = tuple[str | None, ItemData]  # with its key, as JSON

_encode = msgspec.json.Encoder(order="sorted").encode


def key_of(item: ItemData, field: str) -> str | None:
    if item.get(field) in (None, "", [], {}):
        return None
    return _encode({field: item[field]}).decode()


def digest(value: object) -> bytes:
    return hashlib.sha256(_encode(value)).digest()[:16]


class SeenKeys:
    """They are kept in a temporary file, so memory does not grow with an export."""

    def __init__(self, store: Database, counts: ItemCounts) -> None:
        self._db, self._counts = Connection(store.layout, ""), counts
        self._db.execute("CREATE TABLE seen(key PRIMARY KEY, digest, url) WITHOUT ROWID; BEGIN")

    def close(self) -> None:
        self._db.close()

    def unseen(self, url: str, items: list[Item]) -> list[ItemData]:
        """Those whose key has not come before, and those without one."""
        if not (keys := [key for key, _ in items if key]):
            return [data for _, data in items]
        sql = "SELECT seen.* FROM json_each(?) CROSS JOIN seen ON seen.key = value"
        seen = {key: (hashed, at) for key, hashed, at in self._db.execute(sql, (to_json(keys),))}
        kept, rows = [], []
        for key, data in items:
            if key is None:
                kept.append(data)
            elif key not in seen:
                seen[key] = digest(data), url
                kept.append(data)
                rows.append((key, *seen[key]))
            elif seen[key][0] == digest(data):
                self._counts.repeated += 1
            else:
                self._counts.add("conflicting", f"{key} on {seen[key][1]} and {url}")
        self._db.write_rows("INSERT INTO seen {rows}", rows)
        return kept
