"""The beginning and end of a run: clear what a crash left, and bring the plan up to date."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from crawler.errors import UsageError
from crawler.model.settings import DAY, HOUR
from crawler.store.bodies import catalog, pack_storage
from crawler.store.db.database import to_json
from crawler.store.db.disk import disk_errors
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.last_run import (
    outdated,
    size,
    stored_policy,
)
from crawler.store.write import queue
from crawler.store.write.recorder import Recorder

_RESUMABLE_FOR = 7 * DAY


def recover(db: WritingDatabase) -> int:
    """Remove all that no commit names. Returns how many packs are missing or cut short."""
    with disk_errors("read the store"):
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(db.layout.packs)}
        spooled = [*db.layout.spool.iterdir(), *db.layout.inbox.iterdir()]
    own_packs = "SELECT id, name, length FROM packs WHERE NOT instr(name, '://')"
    # A pack counts as lost only while a body lies in what is gone of it.
    short = [pack for pack, name, length in db.execute(own_packs) if sizes.get(name, -1) < length]
    catalog.trim_packs(db, short)
    lost = []
    for pack_id, name, length in db.execute(own_packs):
        size = sizes.pop(name, -1)
        if size < length:
            lost.append(pack_id)
        elif size > length:
            with suppress(OSError):  # a leftover that stays does no harm
                os.truncate(db.layout.packs / name, length)
    leftovers = [db.layout.packs / name for name in sizes if name.endswith(".pack")]
    for path in leftovers + [path for path in spooled if not _is_resumable(path)]:
        with suppress(OSError):
            path.unlink()
    db.execute(
        """UPDATE packs SET lost = NOT lost WHERE lost != (id IN (SELECT value FROM json_each(?)));
        UPDATE runs SET result = 'killed' WHERE result IS NULL""",
        (to_json(lost),),
    )
    _notice_copy(db)
    return len(lost)


def _notice_copy(db: WritingDatabase) -> None:
    """A copy of a store gives up the original's id, or each would collect the other's packs."""
    inode = str(db.layout.database.stat().st_ino)
    if db.meta("inode") != inode:
        forget_original(db)
        db.set_meta("inode", inode)


def forget_original(db: WritingDatabase) -> None:
    """Give up all that two stores can't share."""
    db.execute("DELETE FROM meta WHERE key IN ('id', 'pack_storage', 'out', 'out_for')")


def remember_out(db: WritingDatabase, folder: str | None) -> None:
    db.set_meta("out", folder)
    db.set_meta("out_for", os.fsencode(db.layout.root.resolve()))


def _is_resumable(path: Path) -> bool:
    try:
        age = time.time() - path.with_suffix(".part").stat().st_mtime
    except OSError:
        return False
    return age < _RESUMABLE_FOR and path.with_suffix(".json").exists()


def correct_for_clock(recorder: Recorder, now: float) -> None:
    """If the clock has been set back, no wait is left longer than it was meant to be."""
    db = recorder.db
    newest = db.value("SELECT at FROM events ORDER BY seq DESC LIMIT 1")
    if newest is not None and newest > now + 1:
        recorder.replan(f"seen > {now}", now)
        queue.update_hosts(
            db,
            "not_before = min(not_before, :now), probe_at = min(probe_at, :now)",
            "probed_at > :now OR not_before > :now",
            {"now": now},
        )


def begin_run(db: WritingDatabase, command: str, now: float) -> int:
    run: int = db.value(
        "INSERT INTO runs(command, started) VALUES (?, ?) RETURNING id", (command, now)
    )
    return run


def end_run(db: WritingDatabase, run: int, result: str, counts: dict[str, int]) -> None:
    """If this fails, the next start calls the run killed."""
    now = time.time()
    with db.transaction():
        db.execute(
            "UPDATE runs SET ended = ?, result = ?, counts = ? WHERE id = ?",
            (now, result, to_json(counts), run),
        )
        note_size(db, now)


def note_size(db: WritingDatabase, now: float) -> None:
    db.execute("REPLACE INTO sizes VALUES (?, ?)", (int(now // HOUR), size(db)))


def adopt_part(db: WritingDatabase, part: str | None) -> None:
    stored = db.meta("part")
    if part in (None, stored):
        return
    if stored is not None or db.value("SELECT 1 FROM urls LIMIT 1"):
        held = f"part {stored}" if stored else "all parts"
        raise UsageError(f"{db.layout.root} holds {held}; part {part} needs a store of its own")
    db.set_meta("part", part)


def adopt_storage(db: WritingDatabase, place: str | None) -> None:
    """Packs go under the store's own id, so stores that share a place never touch each other's."""
    if place is not None and db.meta("id") is None:
        db.set_meta("id", secrets.token_hex(8))
    db.set_meta(
        "pack_storage", place and pack_storage.prepare(place, db.meta("id"), db.layout.lock)
    )


def adopt_policy(recorder: Recorder, now: float) -> bool:
    """Re-plan known URLs if the policy is not the one they were planned under."""
    before, policy = stored_policy(recorder.db), recorder.policy
    if (condition := outdated(recorder.db, policy)) is None:
        return False
    recorder.replan(condition, now)
    if before is not None and before.agent != policy.agent:
        recorder.db.execute("UPDATE hosts SET robots = NULL")  # it holds only that agent's rules
    recorder.db.set_meta("policy", msgspec.msgpack.encode(policy))
    return before is not None
