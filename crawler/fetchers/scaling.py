"""`processes = "auto"`: start fetcher processes when, and only when, they pay."""

import os
import time
from collections.abc import Callable

from crawler.fetchers.pool import ENOUGH_OTHERS, Member, Pool

_MEASURED_OVER = 0.15
_BUSY = 0.75
# A process takes about half a second of one core to start.
_WORTH_STARTING = 2.0
_FEWEST_URLS = 200
_VISITS_EACH = 16


def others_for(processes: int) -> int:
    """How many child processes make `processes` fetchers."""
    return processes if processes > ENOUGH_OTHERS else processes - 1


def _cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


class Scaler:
    def __init__(self, pool: Pool, concurrency: int, backlog: Callable[[], float]) -> None:
        self._pool = pool
        self._most = min(_cores(), max(1, concurrency // _VISITS_EACH))
        self._backlog = backlog
        self._since = time.monotonic()
        self._outcomes = 0
        self._cpu: dict[Member, float] = {pool.members[0]: time.process_time()}

    def note_harvest(self, outcomes: int) -> None:
        pool, now = self._pool, time.monotonic()
        self._outcomes += outcomes
        span = now - self._since
        if span < _MEASURED_OVER or len(pool.members) + pool.starting >= self._most:
            return
        used = [member.cpu - self._cpu.get(member, member.cpu) for member in pool.members]
        fetching = used[1:] if len(used) > ENOUGH_OTHERS else used
        if not pool.starting and sum(fetching) >= _BUSY * span * len(fetching):
            backlog = self._backlog()
            if backlog >= max(_FEWEST_URLS, _WORTH_STARTING * self._outcomes / span):
                pool.grow(min(len(pool.members), self._most - len(pool.members)))
        self._since, self._outcomes = now, 0
        self._cpu = {member: member.cpu for member in pool.members}
