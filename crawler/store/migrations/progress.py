"""Where a migration says how far it has come."""

import time
from collections.abc import Callable
from contextvars import ContextVar

from crawler.store.db.json_text import to_json

REPORT_EVERY = 2.0


def _to_logging(**fields: object) -> None:
    import logging  # which is slow to import

    logging.getLogger("crawler").info(to_json({"event": "store.migrating", **fields}))


# Any opening of a store may migrate it, so a program says once where progress is to be logged.
progress_log: ContextVar[Callable[..., None]] = ContextVar("progress_log", default=_to_logging)


class MigrationProgress:
    """A migration that is over in a moment is not mentioned."""

    def __init__(self, store: str, version: int, **more: str) -> None:
        self._fields = {"store": store, "format": version, **more}
        self._next = time.monotonic() + REPORT_EVERY / 2
        self._has_spoken = False

    def __call__(self, share: float) -> None:
        if time.monotonic() >= self._next or (share == 1 and self._has_spoken):
            self._next, self._has_spoken = time.monotonic() + REPORT_EVERY, True
            progress_log.get()(**self._fields, percent=int(100 * share))
