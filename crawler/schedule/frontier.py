"""The window of work in memory: which host may start a visit now.

Invariants:
- A URL is held from its loading until its event is committed, and is never loaded twice meanwhile.
- A visit is handed out only when it may start at once.
- The numbers of hosts and of held URLs are bounded; everything else waits in the store.
"""

import heapq
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from itertools import count

from crawler.model import urls
from crawler.model.events import Deferred
from crawler.model.settings import NEVER
from crawler.model.visit import Report, Task, Visit
from crawler.schedule.host import Host
from crawler.schedule.pace import Pace
from crawler.schedule.spells import Doubt
from crawler.schedule.surroundings import Surroundings

_WINDOW = 16_384
_LARGEST_SHARE = 4096
# A host keeps its place, and so its connections, for this many URLs before others get a turn.
_TURN = 64
_PAYS_FOR_A_CONNECTION = 24  # URLs; a handshake for fewer costs more than it saves
# While other hosts wait outside the window, one leaves it after this many URLs or this long a nap.
_STAY = 512
_LONGEST_NAP = 5.0


class Frontier:
    def __init__(self, world: Surroundings, *, longest_wait: float) -> None:
        self.world = world
        self.hosts: dict[str, Host] = {}
        self.in_flight = 0
        self.crowded = False
        self.wants_more = True
        self.latest_sleeper = 0.0
        self._concurrency = world.settings.fetch.concurrency
        self.most_hosts = max(2048, 4 * self._concurrency)
        self._most_held = max(_WINDOW, 8 * self._concurrency)
        self._longest_wait = longest_wait
        self.longest_hold = NEVER  # of a doubtful answer, while others may yet share it
        self._owners: dict[int, Host] = {}
        # Hosts that may start a visit. Each takes one and goes to the back, so workers spread evenly.
        self._ready: OrderedDict[Host, None] = OrderedDict()
        self._ready_but_slow: OrderedDict[Host, None] = OrderedDict()
        self.doubting: set[Host] = set()
        self._busy: set[Host] = set()
        self._slow_visits: set[int] = set()
        self._witness_visits: dict[int, Host | None] = {}
        self._to_start: list[Visit] = []
        self._resting: dict[str, float] = {}  # when hosts that left the window may next be asked
        self._timers: list[tuple[float, int, Host, Task | None]] = []
        self._timer_of: dict[Host, float] = {}
        self._order = count()
        self._network_was_down = False

    # The producer's side

    @property
    def share(self) -> int:
        """How many URLs one host may have waiting."""
        return max(4, min(_LARGEST_SHARE, self._most_held // max(1, len(self.hosts))))

    def host(self, origin: str) -> Host:
        host = self.hosts.get(origin)
        if host is None:
            twin = self._twin(origin)
            pace = twin.pace if twin else Pace(self.world.settings.politeness_for(origin))
            pace.next_start = max(pace.next_start, self._resting.get(urls.authority_of(origin), 0))
            host = self.hosts[origin] = Host(origin, pace, self.world)
        return host

    def _twin(self, origin: str) -> Host | None:
        return self.hosts.get(f"http{origin[5:]}" if origin[4] == "s" else f"https{origin[4:]}")

    def hungry(self) -> list[Host]:
        """The hosts to load URLs for, as far as the window has room."""
        share = self.share
        wanting = [
            host
            for host in self.hosts.values()
            if host.more
            and host.loaded
            and len(host.queue) <= share // 2
            and not self._has_overstayed(host)
        ]
        if len(self._owners) + len(wanting) * share <= 2 * self._most_held:
            return wanting
        # A few hosts may hold the whole window, waiting. That must not starve those with nothing.
        wanting.sort(key=lambda host: len(host.held))
        room = max(0, 2 * self._most_held - len(self._owners)) // share
        return wanting[:room] + [host for host in wanting[room:] if not host.held]

    def _has_overstayed(self, host: Host) -> bool:
        return self.crowded and host.served >= _STAY

    def add(self, host: Host, tasks: Iterable[Task], now: float) -> None:
        for task in tasks:
            host.held.add(task.id)
            self._owners[task.id] = host
            if 0 < task.not_before - now <= self._longest_wait + 1:  # more is a clock set back
                heapq.heappush(self._timers, (task.not_before, next(self._order), host, task))
            else:
                host.queue.append(task)
        self._note_doubts(host)
        self._schedule(host, now)

    def release(self, ids: Iterable[int]) -> None:
        for url_id in ids:
            self._owners.pop(url_id).held.discard(url_id)

    def owners(self, ids: Iterable[int]) -> set[Host]:
        return set(map(self._owners.__getitem__, ids))

    def holds(self, task_id: int) -> bool:
        return task_id in self._owners

    def give_back(self) -> None:
        """Return the waiting URLs to the store, whose order for them has changed."""
        for host in self.hosts.values():
            self.release(task.id for task in host.queue)
            host.queue, host.more = deque(), True

    def ask_again(self, now: float) -> None:
        """The store resets the selected URLs' hosts, but not those in here or behind a redirect."""
        self.world.asked_again_at = now
        for host in self.hosts.values():
            host.reconsider(now)
            self._schedule(host, now)

    def evict(self, now: float, saving: set[Host]) -> None:
        """Drop the hosts that have nothing to do soon and nothing left to store."""
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        for host in list(self.hosts.values()):
            nap = host.pace.next_start - now
            if nap > self._longest_wait or (self.crowded and nap > _LONGEST_NAP):
                self._send_to_sleep(host, now)
            if not host.idle or not host.loaded or host in saving or host in self.world.unsaved:
                continue
            if host.more and not self._has_overstayed(host):
                continue
            if nap <= 0 or host.pace.crawl_delay or not self.in_flight:
                del self.hosts[host.origin]
                self._timer_of.pop(host, None)
                self.doubting.discard(host)
                self._sign_for(host, None)
                if nap > 0 and not host.pace.crawl_delay:  # the store remembers a Crawl-delay
                    self._resting[urls.authority_of(host.origin)] = host.pace.next_start
                if nap <= self._longest_wait:
                    self.latest_sleeper = max(self.latest_sleeper, host.pace.next_start)

    def _send_to_sleep(self, host: Host, now: float) -> None:
        """Give a host's URLs back to the store, which knows when its Crawl-delay ends."""
        if not host.pace.crawl_delay or host.in_flight:
            return
        wakes = host.pace.next_start
        if wakes - now <= self._longest_wait and host.hops:
            return
        # A redirect within the host is seen through, or its URL would never get past it.
        for task in [task for task in host.hops if task.id not in host.held]:
            host.hops.remove(task)
            wait = Deferred(at=now, reason="throttled", blame="host", retry_at=wakes)
            self.world.settle(task, wait)
        self.release(task.id for task in host.queue)
        host.queue, host.more = deque(), False
        for signer in host.signers:
            self._schedule(signer, now)
        self._pass_on(now)

    def note(self, sightings: dict[str, list[Doubt | float]], now: float) -> None:
        """Take the outcomes that a commit has held back."""
        for origin, seen in sightings.items():
            if host := self.hosts.get(origin):
                host.note(seen, now)
                self.doubting.add(host)

    def review(self, now: float) -> None:
        for host in list(self.doubting):
            self._review(host, now)
        self._pass_on(now)

    def _review(self, host: Host, now: float) -> None:
        expects_more = host.more and not self._has_overstayed(host)
        host.review(now, expects_more=expects_more, longest_hold=self.longest_hold)
        self._note_doubts(host)
        self._schedule(host, now)

    def _note_doubts(self, host: Host) -> None:
        if host.has_doubts:
            self.doubting.add(host)
            self.wants_more |= host.doubts.wants_witnesses
        elif self.doubting:
            self.doubting.discard(host)

    # The workers' side

    def take(self, now: float) -> Visit | None:
        """A visit that may start now, if there is one and a worker is free for it."""
        while self._timers and self._timers[0][0] <= now:
            at, _, timed, task = heapq.heappop(self._timers)
            if task is not None:
                timed.queue.appendleft(task)
            elif self._timer_of.get(timed) == at:
                del self._timer_of[timed]
            self._schedule(timed, now)
        if self.world.network.check_at is not None:
            self._ask_witnesses(now)
        while self.in_flight < self._concurrency:
            if self._to_start:
                visit: Visit | None = self._to_start.pop()
            elif host := self._next_host():
                visit = self._visit_of(host, now)
            else:
                break
            if visit is not None:
                self.in_flight += 1
                return visit
        return None

    def _next_host(self) -> Host | None:
        is_slow_turn = self._ready_but_slow and len(self._slow_visits) * 2 < self._concurrency
        ready = self._ready_but_slow if is_slow_turn else self._ready
        return ready.popitem(last=False)[0] if ready else None

    def _visit_of(self, host: Host, now: float) -> Visit | None:
        wake = self._wake_at(host, now)
        visit = host.take(now) if wake is not None and wake <= now else None
        if visit is not None:
            self._busy.add(host)
            if host.slow:
                self._slow_visits.add(id(visit))
        if host.more and len(host.queue) <= self.share // 2:
            self.wants_more = True
        self._schedule(host, now)
        for signer in host.signers:
            self._schedule(signer, now)
        self._pass_on(now)
        return visit

    def _wake_at(self, host: Host, now: float) -> float | None:
        return host.wake_at(now) if not host.in_flight or self._earns_another(host) else None

    def _earns_another(self, host: Host) -> bool:
        """Whether a host that has a worker may have one more, and so one more connection."""
        if host.record.worked_in != self.world.run and self.in_flight * 2 >= self._concurrency:
            return False  # workers are scarce, and it may be a host that hangs
        if host.in_flight < host.most_in_flight:
            return True  # it has a connection to spare
        waiting = len(host.queue) + sum(len(signer.queue) for signer in host.signers)
        waiting += len(host.hops)
        if host.served >= _PAYS_FOR_A_CONNECTION and waiting < _PAYS_FOR_A_CONNECTION // 2:
            return False
        is_below_its_share = host.in_flight * len(self._busy) < self._concurrency
        return is_below_its_share or host.served >= host.in_flight * _PAYS_FOR_A_CONNECTION

    def _schedule(self, host: Host, now: float) -> None:
        wake = self._wake_at(host, now)
        if wake is None or host in self._ready or host in self._ready_but_slow:
            return
        if wake <= now:
            (self._ready_but_slow if host.slow else self._ready)[host] = None
        elif self._timer_of.get(host, float("inf")) > wake:
            self._timer_of[host] = wake
            heapq.heappush(self._timers, (wake, next(self._order), host, None))

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.in_flight -= 1
        if id(visit) in self._witness_visits:
            if host := self._witness_visits.pop(id(visit)):
                host.leave()
            trouble = report.trouble
            answered = trouble is None or (
                trouble.outcome.status is not None and trouble.outcome.blame != "us"
            )
            self.world.network.witness_replied(visit.origin, now, answered=answered)
        else:
            self._slow_visits.discard(id(visit))
            host = self.hosts[visit.origin]
            host.finish(visit, report, now)
            self.world.moved += report.redirected
            self.world.testimonies += report.testimonies
            self._pass_on(now)
            if report.robots is not None:
                self._note_doubts(host)
        if host is not None and not host.in_flight:
            self._busy.discard(host)
        for freed in (self.hosts.get(visit.origin), self._twin(visit.origin)):
            if freed is not None:
                self._schedule(freed, now)
        if host is not None and host in self._ready:
            self._keep_connection_busy(host)
        self._watch_network(now)

    def _keep_connection_busy(self, host: Host) -> None:
        """Give a host its worker back, unless its turn is over and the next host has no more."""
        if host.served >= host.turn_began + _TURN:
            host.turn_began = host.served
            if next(iter(self._ready)).in_flight <= host.in_flight:
                self._ready.move_to_end(host)
                return
        self._ready.move_to_end(host, last=False)

    def _pass_on(self, now: float) -> None:
        """Take redirects to their targets, and what witnesses said to the hosts that asked."""
        world = self.world
        while world.testimonies:
            testimony = world.testimonies.pop()
            if host := self.hosts.get(testimony.task.witness_for or ""):
                host.hear(testimony)
                self._review(host, now)
        moved, world.moved = world.moved, []
        for task in moved:
            target = self.host(urls.origin_of(task.target))
            if not target.loaded:
                target.more, self.wants_more = False, True
            task.queued_at = now
            target.put(task)
            owner = self._owners.get(task.id)
            if owner is not None and owner is not target and task.is_signed:
                self._sign_for(owner, target)
            self._schedule(target, now)

    @staticmethod
    def _sign_for(host: Host, target: Host | None) -> None:
        """A host that hands out signed links is asked no faster than their target can follow."""
        if host.signs_for is not None:
            host.signs_for.signers.discard(host)
        host.signs_for = target
        if target is not None:
            target.signers.add(host)

    def _ask_witnesses(self, now: float) -> None:
        def is_free(origin: str) -> bool:
            host = self.hosts.get(origin)
            return (
                host.may_be_asked(now) if host else urls.authority_of(origin) not in self._resting
            )

        for origin, url in self.world.network.witnesses_to_ask(now, is_free).items():
            # Only a redirect may have led to this origin, and a refusal is answer enough.
            visit = Visit(origin, "probe", [Task(0, url, url, anonymous=True)], now)
            host = self._witness_visits[id(visit)] = self.hosts.get(origin)
            if host is not None:
                host.enter(1, now)
            self._to_start.append(visit)
        self._watch_network(now)

    def _watch_network(self, now: float) -> None:
        network = self.world.network
        if (network.down_since is not None) == self._network_was_down:
            return
        self._network_was_down = not self._network_was_down
        if network.cause is not None and self._network_was_down:
            cause: dict[str, object] = {"reason": network.cause.reason}
            self.world.notices.append(("network.down", cause | {"detail": network.cause.detail}))
            return
        self.world.notices.append(("network.up", {}))
        for host in self.hosts.values():
            host.start_over(now)
            self._schedule(host, now)

    @property
    def next_timer(self) -> float | None:
        check_at = self.world.network.check_at
        if not self._timers:
            return check_at
        return self._timers[0][0] if check_at is None else min(self._timers[0][0], check_at)

    @property
    def busy(self) -> bool:
        return bool(self._owners or self.in_flight)

    def limit(self, now: float) -> str | None:
        """The setting, or circumstance, that keeps most hosts from going faster."""
        if self.world.network.down_since is not None:
            return "network down"
        if self.in_flight >= self._concurrency:
            return "fetch.concurrency"
        limits = Counter(
            _limit_of(host, now) for host in self.hosts.values() if host.queue or host.hops
        )
        if limits:
            return limits.most_common(1)[0][0]
        return "retry.backoff" if not self.in_flight and self._owners else None


def _limit_of(host: Host, now: float) -> str | None:
    pace = host.pace
    if host.record.outage is not None:
        return "paused hosts"
    if pace.crawl_delay:
        return "robots.txt Crawl-delay"
    if pace.slowdown > 1:
        return "throttling hosts"
    if pace.in_flight >= pace.slots:
        return "politeness.per_host"
    return "politeness.rate" if pace.gap and pace.next_start > now - pace.gap else None
