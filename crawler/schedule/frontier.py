"""The window of work in memory: which host may start a visit now.

Tasks and reports go in. Visits, decisions and notices come out, each taken by one caller.

Invariants:
- A URL is held from its loading until its event is committed, and is never loaded twice meanwhile.
- A visit is handed out only when it may start at once.
- The numbers of hosts and of held URLs are bounded; everything else waits in the store.
"""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec.structs import replace

from crawler.blame.spells.groups import Screened
from crawler.model import urls
from crawler.model.events import Deferred, Disallowed, Outcome
from crawler.model.summary import Notice
from crawler.model.visit import LOGGED_OUT, Report, Task, Visit, WitnessAnswer
from crawler.schedule import held_review
from crawler.schedule.decisions import Decisions, RunContext, StoredHost
from crawler.schedule.host import Host
from crawler.schedule.network_probes import NetworkProbes
from crawler.schedule.pace import Pace
from crawler.schedule.ready_hosts import ReadyHosts

_WINDOW = 8192
_LARGEST_SHARE = 4096
_PAYS_FOR_A_CONNECTION = 24  # URLs; a handshake for fewer costs more than it saves
# While other hosts wait outside the window, one leaves it after this many URLs or this long a wait.
_STAY, _LONGEST_IDLE = 512, 5.0
_KEPT_FOR_PAGES = 5.0  # after a rendered page's request, since the next page will ask too


class Frontier:
    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.hosts: dict[str, Host] = {}
        self.to_review: set[Host] = set()
        self.stopped: set[str] = set()  # origins without a session, whose URLs stay due
        self.in_flight = 0
        self.has_waiting_hosts = False  # hosts with due URLs wait outside the window
        self.wants_more = True
        self.latest_wake = 0.0  # of the hosts that left the window to wait out their pace
        self._concurrency = context.settings.fetch.concurrency
        self.most_hosts = max(2048, 4 * self._concurrency)
        self._most_held = max(_WINDOW, 8 * self._concurrency)
        self._longest_wait = context.settings.retry.max_wait
        self._owners: dict[int, Host] = {}
        self._made_up: dict[int, Host] = {}  # by the id of a suspected soft 404
        self._ready = ReadyHosts()
        self._busy: set[Host] = set()
        self._slow_visits: set[int] = set()
        self._probes = NetworkProbes(context.network, self.hosts)
        self._resting: dict[str, float] = {}  # when hosts that left the window may next be asked
        self._asked_again_at = 0.0
        self._decisions = Decisions()
        self._notices: list[Notice] = []
        self._page_news: list[tuple[Task, WitnessAnswer | None]] = []
        self._unsaved: set[Host] = set()
        self._saving: set[Host] = set()

    # The producer's side

    @property
    def share(self) -> int:
        """How many URLs one host may have waiting."""
        return max(4, min(_LARGEST_SHARE, self._most_held // max(1, len(self.hosts))))

    def host(self, origin: str) -> Host:
        host = self.hosts.get(origin)
        if host is None:
            other_scheme = self._other_scheme(origin)
            pace = other_scheme.pace if other_scheme else self._new_pace(origin)
            pace.next_start = max(pace.next_start, self._resting.get(urls.authority_of(origin), 0))
            host = self.hosts[origin] = Host(origin, pace, self.context)
        return host

    def _new_pace(self, origin: str) -> Pace:
        settings = self.context.settings
        rate = settings.rate_for(origin, is_named=origin in self.context.named_origins)
        return Pace(settings.politeness_for(origin).per_host, rate)

    def _other_scheme(self, origin: str) -> Host | None:
        return self.hosts.get(f"http{origin[5:]}" if origin[4] == "s" else f"https{origin[4:]}")

    def load(self, stored: StoredHost, now: float) -> None:
        host = self.hosts[stored.origin]
        host.load(stored, now)
        host.reconsider(self._asked_again_at, now)
        self._update(host, now)

    def hosts_to_fill(self) -> list[Host]:
        """The hosts to load URLs for, as far as the window has room."""
        share = self.share
        wanting = [
            host
            for host in self.hosts.values()
            if host.loaded and len(host.queue) <= share // 2 and self._expects_more(host)
        ]
        if len(self._owners) + len(wanting) * share <= 2 * self._most_held:
            return wanting
        # A few hosts may hold the whole window, waiting. That must not starve those with nothing.
        wanting.sort(key=lambda host: len(host.loaded_ids))
        room = max(0, 2 * self._most_held - len(self._owners)) // share
        return wanting[:room] + [host for host in wanting[room:] if not host.loaded_ids]

    def _expects_more(self, host: Host) -> bool:
        must_leave = self.has_waiting_hosts and host.served >= _STAY
        return host.more and not must_leave and host.origin not in self.stopped

    def add(self, host: Host, tasks: Iterable[Task], now: float) -> None:
        for task in tasks:
            host.loaded_ids.add(url_id := task.url_id)
            self._owners[url_id] = host
            if task.role or task.body:
                host.has_known_pages = True
            if 0 < task.not_before - now <= self._longest_wait + 1:  # more is a clock set back
                self._ready.delay(host, task)
            else:
                host.queue.append(task)
        self._update(host, now)

    def ask_made_up(self, suspicion: int, url: str, now: float) -> None:
        """Ask for a URL that can't exist, to see whether it gives a suspected soft 404."""
        if suspicion not in self._made_up:
            host = self._made_up[suspicion] = self.host(urls.origin_of(url))
            self._move(Task(None, url, url, witness_for=host.origin, suspicion=suspicion), now)

    def ask_for_page(self, task: Task, now: float) -> None:
        """Make a request of a page that is being rendered. `take_page_news` tells how it goes."""
        self._move(task, now)
        host = self.hosts[urls.origin_of(task.target)]
        host.page_asked_at = now
        self._update(host, now)

    def unload_queued(self) -> None:
        """Return the waiting URLs to the store, whose order for them has changed."""
        for host in self.hosts.values():
            self._empty_queue(host, more=True)

    def give_back(self, report: Report) -> Report:
        """Return its unreached URLs to the store, with what their hosts have waiting. All stay due."""
        ids = [task.id for task in report.unreached if task.id]
        for host in self.owners(ids):
            self._empty_queue(host, more=True)
        self.release(ids)
        self.wants_more = True
        return replace(report, unreached=[task for task in report.unreached if not task.id])

    def _empty_queue(self, host: Host, *, more: bool) -> None:
        self.release(task.url_id for task in host.queue)
        host.queue, host.more = deque(), more

    def ask_again(self, now: float) -> None:
        """The store resets the selected URLs' hosts, but not those in here or behind a redirect."""
        self._asked_again_at = now
        for host in self.hosts.values():
            host.reconsider(now, now)
            self._schedule(host, now)

    def review(self, now: float) -> None:
        for host in list(self.to_review):
            held_review.review(host, now, expects_more=self._expects_more(host))
            self._update(host, now)
        if self.in_flight * 2 < self._concurrency:  # a host that hangs may now have a second try
            for host in self._busy:
                self._schedule(host, now)

    def evict(self, now: float, *, is_reading: bool = False) -> None:
        """Drop the hosts that have nothing to do soon and nothing left to store."""
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        staying = self._saving.union(self._made_up.values())
        for host in list(self.hosts.values()):
            wait, pace = host.pace.next_start - now, host.pace
            if wait > self._longest_wait or (self.has_waiting_hosts and wait > _LONGEST_IDLE):
                self._leave_to_the_store(host, now)
            if not host.idle or not host.loaded or host in staying or host in self._unsaved:
                continue
            if is_reading and now - host.page_asked_at < _KEPT_FOR_PAGES:
                continue
            if not self._expects_more(host) and (
                wait <= 0 or pace.crawl_delay or not self.in_flight
            ):
                del self.hosts[host.origin]
                self._ready.forget(host)
                self.to_review.discard(host)
                _set_signed_link_target(host, None)
                if wait > 0 and not pace.crawl_delay:  # the store remembers a Crawl-delay
                    self._resting[urls.authority_of(host.origin)] = pace.next_start
                if wait <= self._longest_wait:
                    self.latest_wake = max(self.latest_wake, pace.next_start)

    def _leave_to_the_store(self, host: Host, now: float) -> None:
        """Give a host's URLs back to the store, which knows when its Crawl-delay ends."""
        wakes = host.pace.next_start
        is_awaited = host.priority_queue and wakes - now <= self._longest_wait
        if not host.pace.crawl_delay or host.in_flight or is_awaited:
            return
        self._empty_queue(host, more=False)
        # A redirect within the host is seen through, or its URL would never get past it.
        for task in [task for task in host.priority_queue if task.id not in host.loaded_ids]:
            host.priority_queue.remove(task)
            wait = Deferred(at=now, reason="throttled", blame="host", retry_at=wakes)
            self._settle(task, wait, now)
        self._update(host, now)

    # The writer's side

    def take_decisions(self) -> Decisions:
        """The hosts in them stay in the window until `committed`."""
        decisions, self._decisions = self._decisions, Decisions()
        self._saving, self._unsaved = self._unsaved, set()
        decisions.hosts = [host.snapshot() for host in self._saving]
        decisions.outage_since = self.context.network.take_outage()
        return decisions

    def committed(self, decisions: Decisions, screened: dict[str, Screened], now: float) -> None:
        """`screened` is what that commit held back."""
        self._saving = set()
        self.release(url_id for url_id, _ in decisions.outcomes)
        for suspicion, _ in decisions.made_up_answers:
            del self._made_up[suspicion]
        for origin, items in screened.items():
            if host := self.hosts.get(origin):
                held_review.add_screened(host, items, now)
                self._update(host, now)

    def release(self, ids: Iterable[int]) -> None:
        for url_id in ids:
            self._owners.pop(url_id).loaded_ids.discard(url_id)

    def owners(self, ids: Iterable[int]) -> set[Host]:
        return set(map(self._owners.__getitem__, ids))

    def held_bodies(self) -> list[str]:
        """The bodies that are stored, and that an event is yet to name."""
        held = [outcome for host in self.to_review for outcome in host.held_answers.outcomes()]
        held += [outcome for _, outcome in self._decisions.outcomes]
        return [outcome.sha256 for outcome in held if outcome.sha256]

    def stop(self, now: float) -> None:
        for host in list(self.hosts.values()):
            host.stop()
            self._update(host, now)
        self.context.network.stop()

    # The workers' side

    def take(self, now: float) -> Visit | None:
        """A visit that may start now, if there is one and a worker is free for it."""
        for woken in self._ready.woken(now):
            self._schedule(woken, now)
        if self.context.network.check_at is not None:
            self._probes.prepare(self._resting, now)
            self._watch_network(now)
        while self.in_flight < self._concurrency:
            if self._probes.to_start:
                visit: Visit | None = self._probes.to_start.pop()
            elif host := self._ready.pop(
                may_be_slow=len(self._slow_visits) * 2 < self._concurrency
            ):
                visit = self._visit_of(host, now)
            else:
                break
            if visit is not None:
                self.in_flight += 1
                return visit
        return None

    def take_turn(self, origin: str, now: float) -> float:
        """When a request may start that is made from within a visit, such as a login."""
        pace = self.host(origin).pace
        start = max(now, pace.next_start)
        pace.next_start = start + pace.gap
        return start

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def take_page_news(self) -> list[tuple[Task, WitnessAnswer | None]]:
        """The pages' requests that have their answer; or with None, that have got their turn."""
        news, self._page_news = self._page_news, []
        return news

    def _visit_of(self, host: Host, now: float) -> Visit | None:
        wake = self._wake_at(host, now)
        workers = -(-self._concurrency // (len(self._ready) + 1))
        visit = host.take(now, workers) if wake is not None and wake <= now else None
        if visit is not None:
            self._busy.add(host)
            if host.page_asked_at:  # a robots.txt that hangs must use up the pages' time too
                begun = host.priority_queue if visit.purpose == "robots" else visit.tasks
                self._page_news += [(task, None) for task in begun if task.request]
            if host.slow:
                self._slow_visits.add(id(visit))
        if host.more and len(host.queue) <= self.share // 2:
            self.wants_more = True
        self._update(host, now)
        return visit

    def _wake_at(self, host: Host, now: float) -> float | None:
        return host.wake_at(now) if not host.in_flight or self._earns_another(host) else None

    def _earns_another(self, host: Host) -> bool:
        """Whether a host that has a worker may have one more, and so one more connection."""
        if not host.health.has_worked and self.in_flight * 2 >= self._concurrency:
            return False  # workers are scarce, and it may be a host that hangs
        if host.in_flight < host.most_in_flight:
            return True  # it has a connection to spare
        if host.priority_queue and host.priority_queue[0].request:
            return True  # the request before it may be one that hangs
        waiting = (
            len(host.queue)
            + len(host.priority_queue)
            + sum(len(s.queue) for s in host.signed_link_sources)
        )
        if host.served >= _PAYS_FOR_A_CONNECTION and waiting < _PAYS_FOR_A_CONNECTION // 2:
            return False
        is_below_its_share = host.in_flight * len(self._busy) < self._concurrency
        return is_below_its_share or host.served >= host.in_flight * _PAYS_FOR_A_CONNECTION

    def _schedule(self, host: Host, now: float) -> None:
        if (wake := self._wake_at(host, now)) is not None:
            self._ready.add(host, wake, now)

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.in_flight -= 1
        if id(visit) in self._probes.under_way:
            host = self._probes.finish(visit, report, now)
        else:
            self._slow_visits.discard(id(visit))
            host = self.hosts[visit.origin]
            host.finish(visit, report, now)
            for task in report.redirected:
                self._move(task, now)
            for answer in report.witness_answers:
                self._pass_witness_answer(answer, now)
        if host is not None:
            if not host.in_flight:
                self._busy.discard(host)
            self._update(host, now)
            self._ready.keep_connection_busy(host)
        if other_scheme := self._other_scheme(visit.origin):
            self._schedule(other_scheme, now)
        self._watch_network(now)

    # What hosts have decided

    def _update(self, host: Host, now: float) -> None:
        """Follow up on whatever a call to the host has changed."""
        if host.page_asked_at:
            host.fail_page_requests(now)
        if effects := host.take_effects():
            self._notices += effects.notices
            if effects.needs_saving:
                self._unsaved.add(host)
            for task, outcome in effects.settled:
                self._settle(task, outcome, now)
            for task in effects.moved:
                self._move(task, now)
        if host.needs_review:
            self.to_review.add(host)
            self.wants_more |= host.held_answers.needs_the_store
        else:
            self.to_review.discard(host)
        for affected in (host, *host.signed_link_sources):
            self._schedule(affected, now)

    def _settle(self, task: Task, outcome: Outcome, now: float) -> None:
        if outcome.reason == LOGGED_OUT:
            self.stopped.add(origin := urls.origin_of(task.target))
            if task.id is not None and self._owners[task.id].origin == origin:
                self.release([task.id])
                return
            outcome = Deferred(at=now, reason="not_ready", detail=f"not logged in to {origin}")
        if task.id is None:
            self._pass_witness_answer(WitnessAnswer(task, outcome), now)
            return
        if isinstance(outcome, Disallowed):
            outcome = replace(outcome, access=self.context.access)
        if task.hops and not outcome.redirects:
            outcome = replace(outcome, redirects=task.hops, final_url=task.target)
        self._decisions.outcomes.append((task.id, outcome))

    def _pass_witness_answer(self, answer: WitnessAnswer, now: float) -> None:
        if answer.task.request is not None:
            self._page_news.append((answer.task, answer))
        elif answer.task.suspicion is not None:
            self._decisions.made_up_answers.append((answer.task.suspicion, answer.outcome))
        elif host := self.hosts.get(answer.task.witness_for or ""):
            host.take_witness_answer(answer)
            self._update(host, now)

    def _move(self, task: Task, now: float) -> None:
        target = self.host(urls.origin_of(task.target))
        if not target.loaded and task.suspicion is None:
            target.more = False
        self.wants_more |= not target.loaded
        task.queued_at = now
        target.put(task)
        if task.id is not None and task.is_signed and self._owners[task.id] is not target:
            _set_signed_link_target(self._owners[task.id], target)
        self._schedule(target, now)

    def _watch_network(self, now: float) -> None:
        network = self.context.network
        if (change := network.take_change(now)) is None:
            return
        self._notices.append(change)
        for host in self.hosts.values() if network.down_since is None else ():
            host.health.start_over(now)
            self._schedule(host, now)

    # How things stand

    @property
    def next_timer(self) -> float | None:
        timers = (self._ready.next_timer, self.context.network.check_at)
        return min((at for at in timers if at is not None), default=None)

    @property
    def busy(self) -> bool:
        return bool(self._owners or self.in_flight)

    def body_arrives(self, origin: str, began: float, now: float) -> None:
        if (host := self.hosts.get(origin)) and host.in_flight:
            host.body_arrives(began, now)
            self._update(host, now)

    def silent_hosts(self, before: float) -> dict[str, float]:
        """Since when each has answered nothing, if that was before then. They note their recovery."""
        silent = {}
        for host in self._busy:
            if host.awaited_since and host.awaited_since <= before:
                silent[host.origin] = host.silent_since = host.silent_since or host.awaited_since
        return silent

    def limit(self, now: float) -> str | None:
        """The setting, or circumstance, that keeps most hosts from going faster."""
        if self.context.network.down_since is not None:
            return "network down"
        if self.in_flight >= self._concurrency:
            return "fetch.concurrency"
        limits = Counter(
            "paused hosts" if host.health.record.outage else host.pace.limit(now)
            for host in self.hosts.values()
            if host.queue or host.priority_queue
        )
        if limits:
            return limits.most_common(1)[0][0]
        return "retry.backoff" if not self.in_flight and self._owners else None


def _set_signed_link_target(host: Host, target: Host | None) -> None:
    """A host that hands out signed links is asked no faster than their target can follow."""
    if host.signed_link_target is not None:
        host.signed_link_target.signed_link_sources.discard(host)
    host.signed_link_target = target
    if target is not None:
        target.signed_link_sources.add(host)
