"""`processes = "auto"`: start fetcher processes when, and only when, they pay."""

import os
import time
from collections.abc import Callable

from crawler.fetch.remote.placement import Member
from crawler.fetch.remote.pool import ENOUGH_OTHERS, Pool

_MEASURED_OVER = 0.1
_BUSY = 0.75
# A process takes about half a second of one core to start.
_WORTH_STARTING = 2.0
_FEWEST_URLS, _LONG_JOB = 200, 3000
_VISITS_EACH = 16
_LEAST_RATE = 100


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
        self._next_count = 0.0
        self._outcomes = 0
        self._cpu: dict[Member, float] = {pool.members[0]: time.process_time()}

    def note_rush(self) -> None:
        """So many handshakes at once would hold up the measuring itself, for seconds."""
        pool, now = self._pool, time.monotonic()
        if len(pool.members) + pool.starting == 1 < self._most and now >= self._next_count:
            self._next_count = now + _MEASURED_OVER  # counting walks over every host
            if self._backlog() >= _LONG_JOB:
                pool.grow(1)

    def note_harvest(self, outcomes: int) -> None:
        pool, now = self._pool, time.monotonic()
        self._outcomes += outcomes
        span = now - self._since
        if span < _MEASURED_OVER or len(pool.members) + pool.starting >= self._most:
            return
        used = [member.cpu - self._cpu.get(member, member.cpu) for member in pool.members]
        fetching = used[1:] if len(used) > ENOUGH_OTHERS else used
        # Intake keeps a core busy too, also in a job that politeness holds to a trickle.
        is_flowing = (
            self._outcomes >= _LEAST_RATE * span
            or sum(member.visits for member in pool.members) >= 2 * _VISITS_EACH
        )
        if is_flowing and not pool.starting and sum(fetching) >= _BUSY * span * len(fetching):
            backlog = self._backlog()
            if backlog >= max(_FEWEST_URLS, _WORTH_STARTING * self._outcomes / span):
                pool.grow(min(len(pool.members), self._most - len(pool.members)))
        self._since, self._outcomes = now, 0
        self._cpu = {member: member.cpu for member in pool.members}
