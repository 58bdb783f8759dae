"""`processes = "auto"`: start fetcher processes when, and only when, they pay."""

import time
from collections.abc import Callable

from crawler.fetch.remote.placement import Member
from crawler.isolation.cores import cores

_MEASURED_OVER = 0.1
_BUSY = 0.75
# A program's first process takes a quarter second of one core to start.
_WORTH_STARTING = 1.0
_FEWEST_URLS, _LONG_JOB = 200, 3000
_VISITS_EACH, _MANY_WAITING = 8, 32
_LEAST_RATE = 100


class Scaler:
    """Its methods are told of those that fetch, and return how many should."""

    def __init__(self, concurrency: int, backlog: Callable[[], float]) -> None:
        self._most = min(cores(), max(1, concurrency // _VISITS_EACH))
        self._backlog = backlog
        self._since = time.monotonic()
        self._next_count = 0.0
        self._outcomes = 0
        self._cpu: dict[Member, float] = {}

    def after_many_visits(self) -> int:
        """So many at once would hold up the measuring itself, for seconds."""
        now = time.monotonic()
        if self._most == 1 or now < self._next_count:
            return 1
        self._next_count = now + _MEASURED_OVER  # counting walks over every host
        return 2 if self._backlog() >= _LONG_JOB else 1

    def after_batch(self, outcomes: int, members: list[Member]) -> int:
        now = time.monotonic()
        self._outcomes += outcomes
        span = now - self._since
        if span < _MEASURED_OVER or len(members) >= self._most:
            return len(members)
        used = sum(member.cpu - self._cpu.get(member, member.began_at) for member in members)
        rate = self._outcomes / span
        self._since, self._outcomes = now, 0
        self._cpu = {member: member.cpu for member in members}
        # Intake keeps a core busy too, also in a job that politeness holds to a trickle.
        is_flowing = rate >= _LEAST_RATE or sum(m.visits for m in members) >= _MANY_WAITING
        if not is_flowing or used < _BUSY * span * len(members):
            return len(members)
        is_long = self._backlog() >= max(_FEWEST_URLS, _WORTH_STARTING * rate)
        return min(2 * len(members), self._most) if is_long else len(members)
