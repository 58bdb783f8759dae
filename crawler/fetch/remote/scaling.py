"""`processes = "auto"`: start fetcher processes when, and only when, they pay."""

import time
from collections.abc import Callable

from crawler.fetch.remote.placement import Member
from crawler.isolation.cores import cores

# With this many others to do the fetching, this process is better spent on the producer and writer.
ENOUGH_OTHERS = 3
_MEASURED_OVER = 0.1
_BUSY = 0.75
# A process takes up to a quarter second of one core to start.
_WORTH_STARTING = 1.0
_FEWEST_URLS, _LONG_JOB = 200, 3000
_VISITS_EACH, _MANY_WAITING = 8, 32
_LEAST_RATE = 100


def others_for(processes: int) -> int:
    """How many child processes make `processes` fetchers."""
    return processes if processes > ENOUGH_OTHERS else processes - 1


class Scaler:
    """Its methods return how many processes to start."""

    def __init__(self, concurrency: int, backlog: Callable[[], float]) -> None:
        self._most = min(cores(), max(1, concurrency // _VISITS_EACH))
        self._backlog = backlog
        self._since = time.monotonic()
        self._next_count = 0.0
        self._outcomes = 0
        self._own_cpu = time.process_time()
        self._cpu: dict[Member, float] = {}

    def after_many_visits(self, fetchers: int) -> int:
        """So many at once would hold up the measuring itself, for seconds."""
        now = time.monotonic()
        if not fetchers == 1 < self._most or now < self._next_count:
            return 0
        self._next_count = now + _MEASURED_OVER  # counting walks over every host
        return int(self._backlog() >= _LONG_JOB)

    def after_batch(self, outcomes: int, members: list[Member], starting: int) -> int:
        now = time.monotonic()
        self._outcomes += outcomes
        span = now - self._since
        if span < _MEASURED_OVER or len(members) + starting >= self._most:
            return 0
        before = self._cpu or {members[0]: self._own_cpu}
        used = [member.cpu - before.get(member, member.cpu) for member in members]
        fetching = used[1:] if len(used) > ENOUGH_OTHERS else used
        rate = self._outcomes / span
        self._since, self._outcomes = now, 0
        self._cpu = {member: member.cpu for member in members}
        # Intake keeps a core busy too, also in a job that politeness holds to a trickle.
        is_flowing = rate >= _LEAST_RATE or sum(m.visits for m in members) >= _MANY_WAITING
        if not is_flowing or starting or sum(fetching) < _BUSY * span * len(fetching):
            return 0
        is_long = self._backlog() >= max(_FEWEST_URLS, _WORTH_STARTING * rate)
        return min(len(members), self._most - len(members)) if is_long else 0
