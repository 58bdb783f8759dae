"""The sources that a store remembers, and the URLs that each holds.

Each read of a list writes a new generation of listings. Only a complete read removes the old one,
so a list that is cut short, or caught half-written, delists nothing.
"""

import shlex
from collections import Counter
from itertools import count

import msgspec

from crawler.errors import SourceError, UsageError
from crawler.lists.rows import Row
from crawler.model import urls
from crawler.model.events import Delisted, Relisted
from crawler.model.settings import Source, handler_name
from crawler.schedule import parts
from crawler.schedule.plan import Position, Queue
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import records
from crawler.store.query.links import REFERRERS_ARE_STALE
from crawler.store.query.stored_sources import StoredSource, identify
from crawler.store.write import url_logins
from crawler.store.write.recorder import Recorder

_URLS_AT_ONCE = 50_000
_LONGEST_REVISIT = 1e18  # JSON has no infinity


def take_on(recorder: Recorder, source: Source, now: float) -> None:
    """Remember a source. One that is a URL lists that URL."""
    source_id = remember(recorder, source)
    if source.list is None:
        _, origin, login = urls.parse(source.location)
        url = identify(source)[1]
        is_replaced = url_logins.retire_other(recorder.db, source_id, url, login)
        add_rows(recorder, source_id, 0, 0, [Row(url, origin, login)], now)
        if is_replaced:
            url_logins.withdraw_unlisted(recorder.db)


def give_another_chance(db: WritingDatabase) -> None:
    """Have each source that failed read once more, as if its file had changed."""
    db.execute("UPDATE sources SET signature = NULL WHERE failures")


def as_stored(source: Source) -> Source:
    kind, location = identify(source)
    return msgspec.structs.replace(
        source,
        revisit=source.revisit and min(source.revisit, _LONGEST_REVISIT),
        every=min(source.every, _LONGEST_REVISIT),
        external=source.external or "ignore",
        render=source.render if source.renders else None,
        handler=handler_name(source.handler) if source.handler else None,
        **{kind: location},
    )


def remember(recorder: Recorder, source: Source) -> int:
    db, stored = recorder.db, as_stored(source)
    kind, location = identify(source)
    revisit, options = stored.revisit, to_json(stored)
    before = db.execute(
        "SELECT revisit FROM sources WHERE kind = ? AND location = ?", (kind, location)
    )
    # Whether a list renders decides on its hash routes, so it is then read again.
    source_id: int = db.value(
        """INSERT INTO sources(kind, location, options, revisit) VALUES (?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET options = excluded.options, revisit = excluded.revisit,
            signature = iif((options ->> 'render') IS (excluded.options ->> 'render'), signature, NULL)
        RETURNING id""",
        (kind, location, options, revisit),
    )
    if before and before[0][0] != revisit:
        recorder.replan(
            f"EXISTS (SELECT 1 FROM listings WHERE url = urls.id AND source = {source_id})"
        )
    return source_id


def begin_read(db: WritingDatabase, source_id: int, signature: str | None) -> int:
    generation: int = db.value(
        """UPDATE sources SET generation = generation + 1, signature = ?, complete = false
        WHERE id = ? RETURNING generation""",
        (signature, source_id),
    )
    return generation


def add_urls(db: WritingDatabase) -> int:
    """Give every URL in `incoming` a row, in their order. Returns the last id before those."""
    db.execute("INSERT OR IGNORE INTO hosts(origin) SELECT DISTINCT origin FROM incoming")
    last = db.last_id("urls")
    db.execute(
        """INSERT OR IGNORE INTO urls(url, host)
        SELECT url, hosts.id FROM incoming CROSS JOIN hosts USING (origin) ORDER BY incoming.rowid"""
    )
    added = db.decoded(int, "SELECT host AS item FROM urls WHERE id > ?", (last,))
    for host, number in Counter(added).items():
        db.deltas.count(host, "new", None, Position(Queue.NEW), number)
    return last


def add_new_urls(db: WritingDatabase, new: list[str]) -> dict[str, int]:
    """Give these URLs, none of which is known, a row each. Returns their ids."""
    db.write_rows("INSERT INTO incoming(url, origin) {rows}", [(u, urls.origin_of(u)) for u in new])
    first = add_urls(db) + 1
    db.execute("DELETE FROM incoming")
    return dict(zip(new, count(first)))


def own_rows(rows: list[Row], part: str | None) -> list[Row]:
    return rows if part is None else [row for row in rows if parts.belongs(row.origin, part)]


def add_rows(
    recorder: Recorder, source_id: int, generation: int, position: int, rows: list[Row], now: float
) -> None:
    db = recorder.db
    rows = own_rows(rows, db.meta("part"))
    if not rows:
        return
    db.write_rows("INSERT INTO incoming {rows}", list(map(msgspec.structs.astuple, rows)))
    last = add_urls(db)
    # New URLs have got their ids in order. Looking them up is dear once the index is large.
    all_are_new = db.value("SELECT max(id) FROM urls") == last + len(rows)
    url_id = (
        f"{last:d} + rowid" if all_are_new else "(SELECT id FROM urls WHERE url = incoming.url)"
    )
    db.execute(
        f"INSERT OR IGNORE INTO listings SELECT {url_id}, ?, ?, ? + rowid, data, checksum FROM incoming",
        (source_id, generation, position),
    )
    if any(row.login for row in rows):
        url_logins.claim(db, source_id, generation)
    if not all_are_new:
        _review_known(recorder, source_id, now)
    db.execute("DELETE FROM incoming")


def _review_known(recorder: Recorder, source_id: int, now: float) -> None:
    """Known URLs may have been delisted, or may now have a checksum or an interval of their own."""
    known = recorder.db.decoded(
        tuple[int, int],
        """SELECT DISTINCT json_array(id, delisted) AS item FROM incoming CROSS JOIN urls USING (url)
        WHERE last_event IS NOT NULL AND (delisted OR checksum IS NOT NULL
            OR (SELECT revisit FROM sources WHERE id = ?) IS NOT NULL)""",
        (source_id,),
    )
    recorder.append([(url_id, Relisted(at=now)) for url_id, delisted in known if delisted])
    recorder.reschedule(url_id for url_id, delisted in known if not delisted)


def id_ranges(db: Database) -> list[tuple[int, int]]:
    return records.id_ranges(db, _URLS_AT_ONCE)


_OLD = "url BETWEEN :first AND :last AND source = :source AND generation < :generation"
_NOT_RENEWED = """NOT EXISTS (SELECT 1 FROM listings AS new
    WHERE new.url = listings.url AND new.source = :source AND new.generation = :generation)"""


def has_dropped_urls(db: Database, source_id: int, generation: int) -> bool:
    values = {"first": 0, "last": 1 << 62, "source": source_id, "generation": generation}
    return bool(db.value(f"SELECT 1 FROM listings WHERE {_OLD} AND {_NOT_RENEWED} LIMIT 1", values))


def retire(
    recorder: Recorder,
    source_id: int,
    generation: int,
    ids: tuple[int, int],
    now: float,
    *,
    drop: bool,
) -> int:
    """Remove older generations in a range of URL ids. With `drop`, also of URLs not read again.

    Returns how many URLs that delists.
    """
    db = recorder.db
    values = {"first": ids[0], "last": ids[1], "source": source_id, "generation": generation}
    if not drop:
        db.execute(f"DELETE FROM listings WHERE {_OLD} AND NOT {_NOT_RENEWED}", values)
        return 0
    affected = db.decoded(
        int,
        f"""SELECT DISTINCT url AS item FROM listings
        WHERE {_OLD} AND (checksum IS NOT NULL OR {_NOT_RENEWED})""",
        values,
    )
    db.execute(f"DELETE FROM listings WHERE {_OLD}", values)
    return review_listed(recorder, affected, now)


def review_listed(recorder: Recorder, ids: list[int], now: float) -> int:
    """Re-plan URLs that lost a listing, and delist those that have none left."""
    orphans = recorder.db.decoded(
        int,
        """SELECT id AS item FROM urls WHERE id IN (SELECT value FROM json_each(?)) AND NOT delisted
        AND NOT EXISTS (SELECT 1 FROM listings WHERE listings.url = urls.id)
        AND NOT EXISTS (SELECT 1 FROM reach WHERE reach.url = urls.id)""",
        (to_json(ids),),
    )
    recorder.append([(url_id, Delisted(at=now)) for url_id in orphans])
    recorder.reschedule(set(ids).difference(orphans))
    return len(orphans)


def drop(recorder: Recorder, location: str, now: float) -> int:
    """Forget a source. Returns how many URLs that delists."""
    db = recorder.db
    ids = [row[0] for row in db.execute("SELECT id FROM sources WHERE location = ?", (location,))]
    if not ids:
        raise UsageError(f"the store has no source {location}; `crawler status` lists its sources")
    return sum(forget(recorder, source_id, now) for source_id in ids)


def forget(recorder: Recorder, source_id: int, now: float) -> int:
    db = recorder.db
    db.execute(
        """DELETE FROM sources WHERE id = :source; DELETE FROM traps WHERE source = :source;
        DELETE FROM meta WHERE key = :files""",
        {"source": source_id, "files": _files_key(source_id)},
    )
    delisted = 0
    for span in id_ranges(db):
        reached = db.execute(
            "DELETE FROM reach WHERE url BETWEEN ? AND ? AND source = ? RETURNING url",
            (*span, source_id),
        )
        delisted += retire(recorder, source_id, 1 << 62, span, now, drop=True)
        delisted += review_listed(recorder, [url_id for (url_id,) in reached], now)
    db.set_meta(REFERRERS_ARE_STALE, True)
    url_logins.withdraw_unlisted(db)
    recorder.replan("NOT delisted")  # the source may have had an interval of its own
    return delisted


def _files_key(source_id: int) -> str:
    return f"files_with_urls {source_id}"


def require_urls(db: WritingDatabase, source: StoredSource, has_urls: dict[str, bool]) -> None:
    """A file that has lost all its URLs is a failed export or an error page, and delists nothing.

    `has_urls` has each file of the list that was just read.
    """
    location, key = source.location, _files_key(source.id)
    if not any(has_urls.values()) and db.value(
        "SELECT 1 FROM listings WHERE source = ? LIMIT 1", (source.id,)
    ):
        raise SourceError(
            f"{location}: it holds no URL any longer, so nothing was delisted. "
            f"If that is meant: crawler drop {shlex.quote(location)}"
        )
    for file in from_json(db.meta(key) or "[]", list[str]):
        if not has_urls.get(file, True):
            raise SourceError(
                f"{file}: it holds no URL any longer, so nothing was delisted. If that is meant, "
                f"delete the file, or forget the whole list: crawler drop {shlex.quote(location)}"
            )
    db.set_meta(key, to_json([file for file in has_urls if has_urls[file]]))


def note_success(db: WritingDatabase, source_id: int, *, complete: bool) -> None:
    db.execute(
        "UPDATE sources SET complete = ?, failures = 0, quarantined = false, error = NULL WHERE id = ?",
        (complete, source_id),
    )


def note_failure(
    db: WritingDatabase, source_id: int, signature: str, error: str, quarantine_after: int
) -> bool:
    """Count a failed read, and say whether the source is now quarantined."""
    return bool(
        db.value(
            """UPDATE sources SET failures = failures + 1, quarantined = failures + 1 >= ?, error = ?,
            signature = ?, complete = false WHERE id = ? RETURNING quarantined""",
            (quarantine_after, error, signature, source_id),
        )
    )
