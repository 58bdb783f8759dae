"""The policy under which the stored positions were planned."""

import msgspec

from crawler.schedule.plan import Policy
from crawler.store.db.database import Database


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
