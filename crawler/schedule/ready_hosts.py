"""Which host gets the next free worker, and when the others are to be looked at again."""

import heapq
from collections import OrderedDict
from collections.abc import Iterator
from itertools import count

from crawler.model.visit import Task
from crawler.schedule.host import Host

# A host keeps its place, and so its connections, for this many URLs before others get a turn.
_TURN = 64


class ReadyHosts:
    def __init__(self) -> None:
        # Each host takes one visit and goes to the back, so workers spread evenly.
        self._quick: OrderedDict[Host, None] = OrderedDict()
        self._slow: OrderedDict[Host, None] = OrderedDict()
        self._timers: list[tuple[float, int, Host, Task | None]] = []
        self._timer_of: dict[Host, float] = {}
        self._order = count()

    def __len__(self) -> int:
        return len(self._quick)

    @property
    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def add(self, host: Host, at: float, now: float) -> None:
        if host in self._quick or host in self._slow:
            return
        if at <= now:
            (self._slow if host.slow else self._quick)[host] = None
        elif self._timer_of.get(host, float("inf")) > at:
            self._timer_of[host] = at
            heapq.heappush(self._timers, (at, next(self._order), host, None))

    def delay(self, host: Host, task: Task) -> None:
        """Keep a task out of its host's queue until its backoff has ended."""
        heapq.heappush(self._timers, (task.not_before, next(self._order), host, task))

    def forget(self, host: Host) -> None:
        self._timer_of.pop(host, None)

    def woken(self, now: float) -> Iterator[Host]:
        while self._timers and self._timers[0][0] <= now:
            at, _, host, task = heapq.heappop(self._timers)
            if task is not None:
                host.queue.appendleft(task)
            elif self._timer_of.get(host) == at:
                del self._timer_of[host]
            yield host

    def pop(self, *, may_be_slow: bool) -> Host | None:
        ready = self._slow if self._slow and may_be_slow else self._quick
        return ready.popitem(last=False)[0] if ready else None

    def keep_connection_busy(self, host: Host) -> None:
        """Give a host its worker back, unless its turn is over and the next host has no more."""
        if host not in self._quick:
            return
        if host.served >= host.turn_began + _TURN:
            host.turn_began = host.served
            if next(iter(self._quick)).in_flight <= host.in_flight:
                self._quick.move_to_end(host)
                return
        self._quick.move_to_end(host, last=False)
