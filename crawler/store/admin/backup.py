"""A consistent copy of a store, made without its lock, while a crawl or `gc` goes on.

Packs only grow, so most of their bytes are copied beforehand. Then, in one snapshot, come the rest
and the database. If `gc` removes a pack of that snapshot first, a newer snapshot is taken. The
copy is verified before it counts as a store, so damage is never passed on as a good backup.
"""

import shutil
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct

from crawler.errors import StoreError, UsageError
from crawler.model.text import counted
from crawler.store.admin import maintenance
from crawler.store.bodies import pack_storage
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors, sync_file, sync_folder
from crawler.store.db.layout import Layout
from crawler.store.db.writing import WritingDatabase
from crawler.store.write import runs

_PROBLEMS_NAMED = 3
_PACKS = "SELECT name, length FROM packs WHERE NOT lost"


class Backup(Struct):
    events: int
    bytes: int


def backup(db: Database, destination: Path) -> Backup:
    """Make `destination`, a new or empty folder, a store. Its database appears last."""
    with disk_errors("make the backup"), db.errors():
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise UsageError(f"{destination} is in use; name a new or empty folder")
        if destination.resolve().is_relative_to(db.layout.root.resolve()):
            raise UsageError(f"{destination} is inside the store; name a folder outside it")
        copy = Layout(destination)
        copy.create()
        try:
            _copy_packs(db.layout, copy, dict(db.execute(_PACKS)))
            events = _copy_snapshot(db, copy)
        except BaseException:
            for made in destination.iterdir():
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            raise
        files = [copy.database, *copy.packs.iterdir()]
        return Backup(events, sum(file.stat().st_size for file in files))


def _copy_snapshot(db: Database, copy: Layout) -> int:
    path = copy.database.with_suffix(".draft")
    path.touch(db.layout.database.stat().st_mode & 0o777 | 0o600)  # it may hold passwords
    with closing(WritingDatabase(copy, str(path))) as draft:
        _copy_all(db, draft)
        findings = maintenance.verify(draft)
    if findings.problem_count:
        raise StoreError(
            f"no backup was made, as the store is damaged ({counted(findings.problem_count, 'problem')}"
            f"; `crawler verify` lists them): {'; '.join(findings.problems[:_PROBLEMS_NAMED])}"
        )
    path.rename(copy.database)
    sync_folder(copy.root)
    return findings.events


def _copy_all(db: Database, draft: WritingDatabase) -> None:
    copy, gone = draft.layout, set[str]()
    while True:
        with db.snapshot():
            lengths: dict[str, int] = dict(db.execute(_PACKS))
            if lost := gone & lengths.keys():  # so it was not gc that removed them
                raise StoreError(
                    f"the pack {min(lost)} is missing or cut short; run `crawler verify --repair`"
                )
            if not (gone := _copy_packs(db.layout, copy, lengths)):
                wanted = set(map(_own_name, lengths))
                for pack in copy.packs.iterdir():
                    if pack.name not in wanted:
                        pack.unlink()
                sync_folder(copy.packs)
                _copy_database(db, draft)
                return


def _own_name(pack: str) -> str:
    """A backup holds every pack itself, also those that the store keeps elsewhere."""
    return pack.rpartition("/")[2]


def _copy_packs(store: Layout, copy: Layout, lengths: dict[str, int]) -> set[str]:
    """Bring each copy up to its length. Returns the packs that are gone or too short."""
    gone = set()
    for name, length in lengths.items():
        target = copy.packs / _own_name(name)
        done = target.stat().st_size if target.exists() else 0
        if done >= length:
            continue
        with suppress(FileNotFoundError), target.open("ab") as file:
            for chunk in pack_storage.read(store.packs, name, done, length - done):
                done += file.write(chunk)
            file.flush()
            sync_file(file.fileno())
        if done < length:
            gone.add(name)
    return gone


def _copy_database(db: Database, draft: WritingDatabase) -> None:
    db.copy_to(draft)
    draft.execute("BEGIN")
    for (name,) in draft.execute("SELECT name FROM packs WHERE instr(name, '://')"):
        draft.execute("UPDATE packs SET name = ? WHERE name = ?", (_own_name(name), name))
    runs.forget_original(draft)
    # The draft is renamed without its log, so a full disk must show here.
    draft.execute("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)")
