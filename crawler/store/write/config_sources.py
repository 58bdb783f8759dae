"""Which sources each config file held when it was last read, so that a deleted one can leave."""

from collections.abc import Iterable

from msgspec import Struct

from crawler.model.settings import Source
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import stored_sources
from crawler.store.query.stored_sources import StoredSource

_KEY = "config_sources"


class ConfigFile(Struct, frozen=True):
    path: str
    sources: tuple[Source, ...]


def _held(db: Database) -> dict[str, list[int]]:
    held: dict[str, list[int]] = from_json(db.meta(_KEY) or "{}", dict[str, list[int]])
    return held


def _stored(db: Database, named: Iterable[Source]) -> list[int]:
    keys = set(map(stored_sources.identify, named))
    return [
        known.id for known in stored_sources.remembered(db) if (known.kind, known.location) in keys
    ]


def deleted(db: Database, file: ConfigFile | None, named: Iterable[Source]) -> list[StoredSource]:
    """Those that the file held, and that are not `named` now or held by another config file."""
    if file is None:
        return []
    held = _held(db)
    gone = set(held.pop(file.path, ())).difference(_stored(db, named), *held.values())
    return [known for known in stored_sources.remembered(db) if known.id in gone]


def remember(db: WritingDatabase, file: ConfigFile | None) -> None:
    if file is not None:
        db.set_meta(_KEY, to_json(_held(db) | {file.path: _stored(db, file.sources)}))
