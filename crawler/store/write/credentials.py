"""Which origins were asked with credentials, and by which options. Never their values."""

from collections.abc import Iterator

from crawler.model.settings import HIDDEN_VALUE, HostRule
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.private import HAS_CREDENTIALS, WAS_PRIVATE
from crawler.store.write.link_checks import OWN_SOURCES
from crawler.store.write.recorder import Recorder

_ALL = f"key GLOB '{HAS_CREDENTIALS}*'"
# The list in a link check's store is not the user's: it holds the links that were found.
_USERS_LISTS = f"""SELECT id FROM sources WHERE kind = 'list'
    AND NOT EXISTS (SELECT 1 FROM meta WHERE key = '{OWN_SOURCES}')"""


def remember(recorder: Recorder, origin: str, rules: list[HostRule]) -> None:
    options = []
    for rule in rules:
        options += ["--cookies", rule.cookies] if rule.cookies else []
        for name, _ in rule.headers if rule.is_for_one_origin else ():
            options += ["--header", f"{name}: {HIDDEN_VALUE}"]
    recorder.db.set_meta(HAS_CREDENTIALS + origin, to_json(options))


def remembered(db: Database) -> Iterator[tuple[str, list[str]]]:
    """Each origin, with the options that gave it credentials. There are none for a config's."""
    for key, options in db.execute(f"SELECT key, value FROM meta WHERE {_ALL}"):
        yield key.removeprefix(HAS_CREDENTIALS), from_json(options, list[str])


def were_given(db: Database, origin: str) -> bool:
    return db.meta(HAS_CREDENTIALS + origin) is not None


def is_listed(db: Database, origin: str) -> bool:
    return bool(
        db.value(
            f"""SELECT 1 FROM urls CROSS JOIN listings ON listings.url = urls.id
            WHERE urls.url >= :at || '/' AND urls.url < :at || '0' AND +source IN ({_USERS_LISTS})
            LIMIT 1""",
            {"at": origin},
        )
    )


def sole_origins_of_lists(db: Database) -> Iterator[str]:
    for (source,) in db.execute(_USERS_LISTS):
        found = db.execute(
            """SELECT origin FROM hosts WHERE id IN (SELECT DISTINCT host
            FROM listings CROSS JOIN urls ON urls.id = listings.url WHERE source = ? LIMIT 2)""",
            (source,),
        )
        if len(found) == 1:
            yield found[0][0]


def forget(db: WritingDatabase) -> None:
    """The bodies that were fetched with them stay private."""
    for origin, _ in list(remembered(db)):
        mark_private(db, origin)
    db.execute(f"DELETE FROM meta WHERE {_ALL}")


def mark_private(db: WritingDatabase, origin: str) -> None:
    db.set_meta(WAS_PRIVATE + origin, 1)


def source_at(db: Database, origin: str, besides: list[int]) -> str | None:
    """A source that holds a URL of this host, over http or https."""
    location: str | None = db.value(
        """SELECT location FROM urls CROSS JOIN sources ON sources.id IN (
            SELECT source FROM listings WHERE url = urls.id
            UNION ALL SELECT source FROM reach WHERE url = urls.id)
        WHERE (urls.url >= 'http' || :at || '/' AND urls.url < 'http' || :at || '0'
            OR urls.url >= 'https' || :at || '/' AND urls.url < 'https' || :at || '0')
        AND sources.id NOT IN (SELECT value FROM json_each(:besides)) LIMIT 1""",
        {"at": origin[origin.index(":") :], "besides": to_json(besides)},
    )
    return location
