"""Reclaiming space: dropping the bodies that retention lets go, and rewriting the packs they were in.

The work comes as short steps, each one transaction, so that a running crawl can go on between them.
A kill at any point leaves only a pack that no commit names, which the next start removes.
"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec import Struct

from crawler.model.settings import Settings
from crawler.model.visit import Location
from crawler.store.bodies import catalog, pack_storage
from crawler.store.bodies.packs import OWN_PACK_FROM, DamagedBodyError, PackWriter, whole_records
from crawler.store.db import codec, hashes
from crawler.store.db.database import Database, to_json
from crawler.store.db.disk import disk_errors
from crawler.store.db.writing import WritingDatabase
from crawler.store.write import sources

_EVENTS_AT_ONCE = _BODIES_AT_ONCE = 20_000
_BYTES_AT_ONCE = 32 << 20
# Each run and each collection starts a pack, so small ones are merged when there are this many.
_MOST_SMALL_PACKS = 16

_SCRATCH = """
CREATE TEMP TABLE IF NOT EXISTS versions(url, body, good, seq, PRIMARY KEY(url, body)) WITHOUT ROWID;
CREATE TEMP TABLE IF NOT EXISTS kept(body INTEGER PRIMARY KEY);
CREATE TEMP TABLE IF NOT EXISTS placed(pack, offset, length, sha256, PRIMARY KEY(pack, offset)) WITHOUT ROWID;
DELETE FROM versions; DELETE FROM kept; DELETE FROM placed"""


class RetentionRule(Struct, frozen=True):
    versions: int | None
    grace: float

    @classmethod
    def of(cls, settings: Settings) -> "RetentionRule":
        return cls(settings.retention.kept, settings.cluster.grace)


class Reclaimed(Struct):
    bodies: int = 0
    bytes: int = 0
    lost_packs: int = 0  # missing or cut short, and left for a repair


class GarbageCollection:
    """Run each step of `drop_expired`, then of `compact`, in a transaction of its own."""

    def __init__(self, db: WritingDatabase, retention_rule: RetentionRule) -> None:
        self.reclaimed = Reclaimed()
        self._db = db
        self._retention_rule = retention_rule
        self._versions = retention_rule.versions or 1 << 62
        self._seen = 0
        self.spared: list[str] = []  # bodies whose events the crawl still holds back

    def drop_expired(self) -> Iterator[None]:
        db = self._db
        db.execute(_SCRATCH)
        while self._seen < (newest := db.last_id("events")):
            until = min(self._seen + _EVENTS_AT_ONCE, newest)
            # A body that may yet prove a stand-in must not push out the real one. DOMs count apart.
            db.execute(
                f"""REPLACE INTO versions SELECT url, body, iif(kind = {codec.CODES["rendered"]}, 'dom',
                    reason IS NULL AND NOT {codec.names_field("loss")}
                    AND body NOT IN (SELECT bodies.id FROM suspicions
                    CROSS JOIN bodies ON {hashes.matches("suspicions.sha256")}
                    WHERE confirmed IS NULL)), seq
                FROM events WHERE seq > ? AND seq <= ? AND body IS NOT NULL
                AND kind != {codec.CODES["corrected"]}""",
                (self._seen, until),
            )
            self._seen = until
            if until == newest:
                break
            yield
        for first, last in sources.id_ranges(db):
            db.execute(
                """INSERT OR IGNORE INTO kept SELECT body FROM (
                    SELECT body, row_number() OVER (PARTITION BY url, good ORDER BY seq DESC) AS age
                    FROM versions WHERE url BETWEEN :first AND :last) WHERE age <= :versions
                UNION ALL SELECT body FROM urls WHERE id BETWEEN :first AND :last AND body NOT NULL""",
                {"first": first, "last": last, "versions": self._versions},
            )
            yield
        done = 0
        while done < db.last_id("bodies"):
            self._sweep({"low": done, "high": (done := done + _BODIES_AT_ONCE)})
            yield

    def _sweep(self, span: dict[str, int]) -> None:
        db, newest = self._db, self._db.last_id("events")
        # Whatever the crawl has named, or made a last good body again, since the marking, or holds back.
        db.execute(
            f"""INSERT OR IGNORE INTO kept SELECT body FROM (
                SELECT body FROM events WHERE seq > :seen
                UNION ALL SELECT body FROM urls WHERE id IN (SELECT url FROM events WHERE seq > :seen)
                UNION ALL SELECT * FROM {hashes.ids_in(":spared")}
            ) WHERE body IS NOT NULL""",
            {"seen": self._seen, "spared": to_json(self.spared)},
        )
        self._seen = newest
        held = "id > :low AND id <= :high AND pack IS NOT NULL"
        self.reclaimed.bodies += catalog.expire(db, f"{held} AND id NOT IN kept", span)
        db.execute(
            f"INSERT INTO placed SELECT pack, offset, length, sha256 FROM bodies WHERE {held}", span
        )

    def compact(self, last_pack: int, least_waste: float) -> Iterator[None]:
        """`last_pack` is the newest that nobody has written to since before `drop_expired`."""
        db, storage = self._db, self._db.meta("pack_storage")
        # The emptiest go first, to make room on a full disk for copying the rest.
        wasteful = db.execute(
            """SELECT id, name, length, (SELECT total(length) FROM placed WHERE pack = id) AS used
            FROM packs WHERE id <= :last AND NOT lost
            AND (NOT instr(name, '://') OR instr(name, '/' || :own || '/'))
            AND (length - used > length * :waste
                OR length < :small AND (SELECT count(*) FROM packs WHERE length < :small) > :most)
            ORDER BY used""",
            {
                "last": last_pack,
                "own": db.meta("id"),
                "waste": least_waste,
                "small": 0 if storage else OWN_PACK_FROM,  # an uploaded pack can't be added to
                "most": _MOST_SMALL_PACKS,
            },
        )
        with closing(PackWriter(db.layout.spool if storage else db.layout.packs)) as writer:
            for pack_id, name, length, used in wasteful:
                try:
                    for locations in self._records(pack_id, name):
                        copies = writer.copy(whole_records(db.layout.packs, locations))
                        if storage:
                            writer.close()
                            _upload(db, storage, copies)
                        catalog.move(db, copies)
                        yield
                except DamagedBodyError:
                    db.execute("UPDATE packs SET lost = true WHERE id = ?", (pack_id,))
                    self.reclaimed.lost_packs += 1
                    continue
                db.execute("DELETE FROM packs WHERE id = ?", (pack_id,))
                yield
                with disk_errors("remove a pack"), suppress(FileNotFoundError):
                    place, file = pack_storage.find(db.layout.packs, name)
                    place.delete(file)
                self.reclaimed.bytes += length - int(used)
        if storage:
            self._remove_orphans(storage)

    def _remove_orphans(self, url: str) -> None:
        """A pack that no commit names may be on its way to one, so it goes only when it is old."""
        storage, old = pack_storage.storage_at(url), time.time() - self._retention_rule.grace
        with disk_errors("remove orphaned packs"):
            for name, modified in storage.list():
                is_named = self._db.value("SELECT 1 FROM packs WHERE name = ?", (f"{url}/{name}",))
                if modified <= old and not is_named:
                    storage.delete(name)

    def _records(self, pack_id: int, name: str) -> Iterator[list[Location]]:
        start = 0
        while start is not None:
            rows = self._db.execute(
                """SELECT lower(hex(sha256)), offset, length FROM placed
                WHERE pack = :pack AND offset >= :start AND offset < :start + :most""",
                {"pack": pack_id, "start": start, "most": _BYTES_AT_ONCE},
            )
            if rows:
                yield [Location(sha256, name, offset, length) for sha256, offset, length in rows]
            start = self._db.value(
                "SELECT min(offset) FROM placed WHERE pack = ? AND offset >= ?",
                (pack_id, start + _BYTES_AT_ONCE),
            )


def _upload(db: Database, storage: str, copies: list[Location]) -> None:
    staged = db.layout.spool / copies[0].pack
    with disk_errors("upload a pack"):
        pack_storage.storage_at(storage).put(staged.name, staged)
        staged.unlink()
    for location in copies:
        location.pack = f"{storage}/{staged.name}"


def collect(db: WritingDatabase, retention_rule: RetentionRule) -> Reclaimed:
    """All of it at once, for a store that nothing else writes."""
    work = GarbageCollection(db, retention_rule)
    for steps in (work.drop_expired(), work.compact(db.last_id("packs"), least_waste=0)):
        done = False
        while not done:
            with db.transaction():
                done = is_done(steps)
    return work.reclaimed


def is_done(steps: Iterator[None]) -> bool:
    """Take one step."""
    return next(steps, True) is True
