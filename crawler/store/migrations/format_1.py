"""Reading format 1, in which events and histories are JSON text, into today's format."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from crawler.errors import StoreError
from crawler.model.events import SUCCESSES, Event
from crawler.model.history import History
from crawler.schedule import plan
from crawler.schedule.plan import Position, Queue, RefetchKind
from crawler.store.db import codec, counting, histories, schema
from crawler.store.db.database import Database
from crawler.store.db.json_text import from_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.migrations import links
from crawler.store.query import last_run

_CONVERTED = ("hosts", "urls", "events", "changes", "bodies", "expired")
_DERIVED = ("tally", "copies", "shared")
_HOST_COLUMNS = "id, origin, record, robots, not_before, probe_at, probed_at"
_SAVED_AN_EVENT = 300  # bytes; about half of what is usual
# Format 1 has these in place of a due time.
_QUEUES = {1: Queue.RETRY, 2: Queue.IN_ROUND, 3: Queue.NEW, 4: Queue.AT_ONCE, 1e15: Queue.PARKED}
# Its history is an array of these.
_HISTORY_FIELDS = """state reason status seen seq run good_at body present checks changes watched streak
    first_bad strikes last_strike attempt misses opened failures failed_at retry_at host_fault bodiless
    delisted checksum access opt_outs verdicts"""
_TYPES = {field.name: field for field in msgspec.structs.fields(History)}
_History: Any = msgspec.defstruct(
    "History",
    [(name, _TYPES[name].type, _TYPES[name].default) for name in _HISTORY_FIELDS.split()],
    array_like=True,
)

# It may hold a short copy of a body that came over TLS and ended with its connection.
_MAY_BE_SHORT = """(SELECT headers NOT LIKE '%' || char(10) || 'content-length:%'
        AND headers NOT LIKE '%' || char(10) || 'transfer-encoding:%chunked%'
    FROM (SELECT char(10) || (data ->> 'headers') AS headers FROM events
        WHERE seq = iif(json_valid(history), history ->> 7 ->> 0)
        AND coalesce(data ->> 'final_url', urls.url) GLOB 'https:*'))"""

# It does not say which source gave a login, so those lists are read again to find out.
_CLAIM_LOGINS = """INSERT OR IGNORE INTO logins SELECT urls.id, source, listings.generation, login
    FROM urls CROSS JOIN listings ON listings.url = urls.id JOIN sources ON sources.id = source
    WHERE login IS NOT NULL AND (kind = 'list' OR location = urls.url);
    UPDATE sources SET signature = NULL WHERE id IN (SELECT source FROM logins)"""


def size_after(old: Database) -> int:
    """A generous estimate."""
    size = last_run.index_bytes(old)
    return max(size * 5 // 4 - _SAVED_AN_EVENT * old.last_id("events"), size // 2)


def convert(old: Database, new: WritingDatabase) -> Iterator[float]:
    new.execute(f"{schema.URL_TABLES} BEGIN")
    total, done = 2 * old.last_id("events") + 2 * old.last_id("urls") + 1, 0
    for rows in chain(_copy(old, new), _bodies(old, new), _events(old, new), _urls(old, new)):
        new.forget_changes()
        done += rows
        yield min(done / total, 0.99)
    counting.recount(new)
    new.execute(_CLAIM_LOGINS)
    yield from (0.99 for _ in links.from_format_1(new))
    new.execute("COMMIT")
    if new.value(
        "SELECT freelist_count * 10 > page_count FROM pragma_freelist_count, pragma_page_count"
    ):
        new.execute("VACUUM")


def _copy(old: Database, new: WritingDatabase) -> Iterator[int]:
    """The tables that stay as they are, or that the links' own step changes."""
    kept = old.execute(
        f"""SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL
        AND tbl_name NOT IN {_CONVERTED + _DERIVED} AND name NOT GLOB 'sqlite_*' ORDER BY type DESC"""
    )
    for kind, name, definition in kept:
        new.execute(definition)
        for rows in old.pages(f'SELECT * FROM "{name}"') if kind == "table" else ():
            new.write_rows(f'INSERT INTO "{name}" {{rows}}', rows)
            yield 0
    new.execute("DELETE FROM sqlite_sequence")  # no id of a dropped source or pack comes again
    new.write_rows(
        "INSERT INTO sqlite_sequence {rows}", old.execute("SELECT * FROM sqlite_sequence")
    )
    new.execute(
        """ALTER TABLE guesses RENAME TO suspicions; DROP INDEX guesses_open;
        CREATE INDEX suspicions_open ON suspicions(id) WHERE confirmed IS NULL;
        UPDATE meta SET key = 'pack_storage' WHERE key = 'shelf'"""
    )
    for rows in old.pages(f"SELECT {_HOST_COLUMNS} FROM hosts"):
        new.write_rows(f"INSERT INTO hosts({_HOST_COLUMNS}) {{rows}}", rows)
        yield 0


def _bodies(old: Database, new: WritingDatabase) -> Iterator[int]:
    """In the order of the packs, so that their ids lie near those of their events."""
    held = "SELECT sha256, pack, offset, length, false FROM bodies ORDER BY pack, offset"
    expired = """SELECT sha256, NULL, NULL, NULL, true FROM expired
        WHERE sha256 NOT IN (SELECT sha256 FROM bodies)"""
    for rows in chain(old.pages(held), old.pages(expired)):
        new.write_rows("INSERT INTO bodies(sha256, pack, offset, length, expired) {rows}", rows)
        yield len(rows) // 4


def _events(old: Database, new: WritingDatabase) -> Iterator[int]:
    sql = """SELECT seq, url, previous, run, data, (SELECT host FROM urls WHERE id = events.url)
        FROM events ORDER BY seq"""
    for rows in old.pages(sql):
        logged = [
            codec.Logged(seq, url, previous, run, from_json(data, Event), host)
            for seq, url, previous, run, data, host in rows
        ]
        codec.write(new, logged)
        changes = old.execute(
            """SELECT seq, nullif(lower(hex(sha256)), ''), nullif(lower(hex(before)), '')
            FROM changes WHERE seq BETWEEN ? AND ?""",
            (rows[0][0], rows[-1][0]),
        )
        new.hashes.include(sha256 for change in changes for sha256 in change[1:])
        ids = new.hashes.ids
        new.write_rows(
            "INSERT INTO changes(seq, body, before) {rows}",
            [(seq, ids[after], ids[before]) for seq, after, before in changes],
        )
        yield 2 * len(rows)


def _urls(old: Database, new: WritingDatabase) -> Iterator[int]:
    sql = f"""SELECT id, url, host, login, modified, want, due, last_event, history, {_MAY_BE_SHORT}
        FROM urls ORDER BY id"""
    for rows in old.pages(sql):
        read = [_history(row[8]) for row in rows]
        new.hashes.include(history.body.sha256 for history in read if history.body)
        converted, distrusted = [], []
        for (*own, want, due, last_event, _, may_be_short), history in zip(rows, read, strict=True):
            position = _position(due, history)
            if may_be_short:
                distrusted.append((own[0], history.good_at or 0))
                if history.state in SUCCESSES:
                    want = RefetchKind.FORCE
                    position = position if history.delisted else plan.requested(want)
            body_id = new.hashes.ids[history.body.sha256 if history.body else None]
            converted.append(
                (*own, *histories.columns(history, want, position, last_event, body_id))
            )
        new.write_rows("INSERT INTO urls {rows}", converted)
        new.write_rows("INSERT INTO distrusted {rows}", distrusted)
        yield 7 * len(rows) // 4


def _history(text: str | None) -> History:
    """A damaged one is left for `verify` to find and `reindex` to rebuild."""
    if text is not None:
        with suppress(StoreError):
            return History(**msgspec.structs.asdict(from_json(text, _History)))
    return History()


def _position(due: float | None, history: History) -> Position:
    if due is None:
        return Position(Queue.DELISTED if history.delisted else Queue.NEVER)
    return Position(_QUEUES[due]) if due in _QUEUES else Position.at(due)
