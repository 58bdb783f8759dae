"""What the latest run has left in force: its policy, its folder, and the store's size."""

import os

import msgspec

from crawler.model.settings import Settings
from crawler.schedule.plan import Policy
from crawler.store.db.database import Database
from crawler.store.db.lock import is_locked
from crawler.store.query import stored_sources

OUT_ERROR = "out_error"  # in `meta`


def remembered_out(db: Database) -> str | None:
    """It holds only where the store lay then, since a copy in a snapshot has the same inode."""
    is_in_place = db.meta("out_for") == os.fsencode(db.layout.root.resolve())
    return db.meta("out") if is_in_place else None


def is_daemon_running(db: Database) -> bool:
    """Whether `run` has the store, as far as one can tell without taking its lock."""
    last = db.execute("SELECT command, result FROM runs ORDER BY id DESC LIMIT 1")
    return last == [("run", None)] and is_locked(db.layout.lock)


def index_bytes(db: Database) -> int:
    return int(db.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))


def pack_bytes(db: Database) -> int:
    return int(db.value("SELECT total(length) FROM packs"))


def size(db: Database) -> int:
    return index_bytes(db) + pack_bytes(db)


def was_daemon(db: Database) -> bool:
    """Whether the URLs were last planned by `run`."""
    policy = stored_policy(db)
    return policy is not None and policy.daemon


def current_policy(db: Database, settings: Settings) -> Policy:
    """What the next pass with these settings would plan under."""
    return Policy.of(settings, stored_sources.trusted_origins(db), daemon=was_daemon(db))


def stored_policy(db: Database) -> Policy | None:
    packed = db.meta("policy")
    return None if packed is None else msgspec.msgpack.decode(packed, type=Policy)


def outdated(db: Database, policy: Policy) -> str | None:
    """SQL for the rows of `urls` whose stored position may not be the one under this policy."""
    before = stored_policy(db)
    if before == policy:
        return None
    only_access = before is not None and policy.differs_only_in_access(before)
    return "urls.state = 'disallowed'" if only_access else "true"
