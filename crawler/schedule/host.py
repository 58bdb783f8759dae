"""One origin's queues, and what its next visit is."""

from collections import deque

from msgspec.structs import replace

from crawler.blame.held_failures import LONGEST_HOLD
from crawler.blame.host_health import HostHealth
from crawler.blame.host_state import HostRecord, Outage, State
from crawler.blame.spells.groups import HeldAnswer
from crawler.blame.spells.held import HeldAnswers
from crawler.model import urls
from crawler.model.classify import names_login
from crawler.model.events import Disallowed, Outcome, Quarantined, Rejected
from crawler.model.visit import Purpose, Report, Task, Visit, WitnessAnswer
from crawler.schedule.decisions import Effects, RunContext, StoredHost
from crawler.schedule.pace import Pace
from crawler.schedule.retry import jitter
from crawler.schedule.robots_cache import SHORTEST_LIFETIME, RobotsCache

_SLOW_REQUEST = 5.0
_LATEST_WEIGHT = 0.2
_SECOND_TRY_AFTER = 0.25  # of the timeout
# A hop that has waited this long may have expired. A signed one may start again this often.
_LONG_WAIT, _MOST_RESTARTS = 1.0, 8
_HOLD_FOR_MORE_HOPS = 10.0


class Host:
    def __init__(self, origin: str, pace: Pace, context: RunContext) -> None:
        self.origin = origin
        self.pace = pace
        self.health = HostHealth(origin, HostRecord(), pace, context)
        self.robots = RobotsCache(origin, is_obeyed=context.settings.politeness_for(origin).robots)
        self.has_known_pages = False  # some of its URLs are followed, or have a body
        self.slow_to_read = 0  # answers that the others need not wait for
        self.held_answers = HeldAnswers(origin)
        self.queue: deque[Task] = deque()  # its own URLs
        self.priority_queue: deque[Task] = deque()  # redirects and witnesses, which go first
        self.loaded_ids: set[int] = set()  # its own URLs, from loading until their commit
        self.more = True  # whether the store may hold more due URLs for it
        self.loaded = False
        self.in_flight = self.most_in_flight = 0
        self.served = 0
        self.slow = False
        self.latency = 0.0  # seconds that a request has taken, lately
        self.awaited_since: float | None = None  # while requests are out, and none is answered
        self.silent_since: float | None = None  # once that has lasted long enough to be shown
        self.turn_began = 0  # what `served` was then
        self.signed_link_target: Host | None = None  # where its latest signed link led
        self.signed_link_sources: set[Host] = set()
        self.page_asked_at = 0.0  # when a page that is being rendered last needed it
        self.context = context
        self.robots_blocked: list[Task] = []  # by robots.txt rules that are in doubt
        self._asking_witness = False
        self._second_try: Visit | None = None

    def load(self, stored: StoredHost, now: float) -> None:
        record, self.loaded = stored.record or HostRecord(), True
        self.health = HostHealth(self.origin, record, self.pace, self.context)
        self.health.restore_outage(now)
        self.held_answers.wants_witnesses = record.outage is not None and record.outage.is_spell
        self.pace.slowdown = max(self.pace.slowdown, record.slowdown)
        if stored.robots is not None and self.robots.is_obeyed:
            self.robots.load(stored.robots)
            if self.robots.expiry <= now:
                self.robots.expire()
            self.pace.crawl_delay = self.robots.crawl_delay
            self.pace.next_start = max(self.pace.next_start, stored.not_before)
        if not urls.is_possible_hostname(hostname := urls.hostname_of(self.origin)):
            detail = f"{hostname} has an empty or overlong part"
            self.health.refuse(Quarantined(at=now, reason="invalid_host", detail=detail))

    def snapshot(self) -> StoredHost:
        """A copy for the writing thread. An outage of our own is nothing to remember about a host."""
        record, outage = self.health.record, self.health.record.outage
        outage = replace(outage) if outage and outage.fault.blame != "us" else None
        not_before = self.pace.next_start if self.pace.crawl_delay else 0.0
        return StoredHost(self.origin, replace(record, outage=outage), self.robots.file, not_before)

    def take_effects(self) -> Effects | None:
        if not self.health.effects:
            return None
        effects, self.health.effects = self.health.effects, Effects()
        return effects

    def reconsider(self, asked_at: float, now: float) -> None:
        """Someone who asks again wants today's robots.txt, and no waiting for the next probe."""
        self.health.probe_on_request(asked_at, now)
        # Under a Crawl-delay the file would take the turn of the URL that was asked for.
        if self.robots.file and self.robots.file.at < asked_at and not self.pace.crawl_delay:
            self.robots.expire()

    @property
    def needs_review(self) -> bool:
        answers = self.held_answers
        return bool(answers) or answers.needs_the_store or self.robots.is_doubted

    @property
    def runs_short(self) -> bool:
        return len(self.loaded_ids) - len(self.held_answers) <= 2 * self.pace.slots

    @property
    def seconds_each(self) -> float:
        """For one of its URLs, if it gets all the workers that it may have."""
        return max(self.pace.gap, self.latency / self.pace.slots)

    @property
    def idle(self) -> bool:
        is_asking = self._asking_witness or self.held_answers.is_probing
        has_work = (
            self.loaded_ids
            or self.queue
            or self.priority_queue
            or self.in_flight
            or self.health.failures
        )
        return not (has_work or is_asking)

    def put(self, task: Task) -> None:
        """Take a redirect, a witness, a rendered page's request, or a URL that starts again."""
        if task.request is not None:
            self.priority_queue.append(task)
        elif task.id is None or not task.hops:
            self.put_first(task)
        elif not task.restarts:
            self.priority_queue.append(task)
        else:
            place = sum(
                hop.id is None or hop.restarts >= task.restarts for hop in self.priority_queue
            )
            self.priority_queue.insert(place, task)

    def put_first(self, task: Task) -> None:
        (self.priority_queue if task.hops or task.id is None else self.queue).appendleft(task)

    def fail_page_requests(self, now: float) -> None:
        """No page waits for a host that is down and has not worked, such as a tracker's."""
        outage = self.health.record.outage
        if outage is None or outage.probe_at <= now or self.health.has_worked:
            return
        if outage.fault.reason != "throttled":
            waiting = self.priority_queue
            self.health.effects.settled += [
                (task, outage.fault) for task in waiting if task.request
            ]
            self.priority_queue = deque(task for task in waiting if not task.request)

    # What to do next

    def wake_at(self, now: float) -> float | None:
        """When `take` has something to do, or None if that waits for a report or for more URLs."""
        state, outage = self.health.state, self.health.record.outage
        if not self.loaded:
            return None
        if not (self.queue or self.priority_queue):
            return self._wake_for_failures()
        if state in (State.REFUSED, State.GIVEN_UP):
            return now
        if self.in_flight and (outage is not None or self.robots.is_due(now)):
            return self._second_try_at()
        if outage is None:
            target = self.signed_link_target
            is_ahead = target is not None and len(target.priority_queue) >= target.pace.slots
            return None if is_ahead and not self.priority_queue else self.pace.opens_at(0.0)
        if self._asking_witness or state is State.IN_SPELL:
            if self.priority_queue and self.priority_queue[0].id is None:
                return self.pace.opens_at(0.0)
            answers = self.held_answers
            if self._asking_witness or answers.is_probing or answers.wants_witnesses:
                return None
        return self.pace.opens_at(outage.probe_at)

    def _second_try_at(self) -> float | None:
        """A host that has never answered gets its second try while the first still hangs."""
        health = self.health
        if self.in_flight > 1 or health.record.outage or health.has_worked or self.robots.file:
            return None
        patience = self.context.settings.fetch.timeout * _SECOND_TRY_AFTER
        return self.awaited_since and self.pace.opens_at(self.awaited_since + patience)

    def _wake_for_failures(self) -> float | None:
        failures = self.health.failures
        if not failures or self._asking_witness:
            return None
        held_until = failures.last_at + (LONGEST_HOLD if self.in_flight or self.more else 0)
        if any(source.queue or source.in_flight for source in self.signed_link_sources):
            held_until = failures.last_at + _HOLD_FOR_MORE_HOPS
        if self._needs_witness(at_the_end=True) and self._witness():
            return self.pace.opens_at(held_until)
        return held_until

    def may_be_asked(self, now: float) -> bool:
        """Whether a request from outside its queue would keep within its limits."""
        outage = self.health.record.outage
        if outage is not None and (self.in_flight or outage.told_to_wait):
            return False
        return self.pace.opens_at(now) == now

    def take(self, now: float, workers: int) -> Visit | None:
        """The next visit. URLs that need no request are settled on the way."""
        health, waiting = self.health, self.priority_queue or self.queue
        if health.state in (State.REFUSED, State.GIVEN_UP):
            self._settle_all(now)
            return None
        if health.failures and not self._asking_witness:
            witness = self._witness()
            if witness and self._needs_witness(at_the_end=not waiting):
                return self._ask(witness, now)
            if not waiting or health.failures.need_witness(at_the_end=False):
                health.blame_urls(health.failures.release())
        if not waiting:
            return None
        if self.robots.is_due(now):
            visit = self._visit("robots", [self._own_request(f"{self.origin}/robots.txt")], now)
            self._second_try = visit if self.in_flight > 1 else None
            return visit
        if waiting[0].witness_for == self.origin and self._is_listed_elsewhere(waiting[0]):
            return self._visit("witness", [waiting.popleft()], now)
        if health.record.outage is not None:
            return self._probe(health.record.outage, waiting, now)
        is_alone = waiting[0].is_signed or waiting[0].request
        most = 1 if is_alone else self.pace.visit_length(len(waiting), workers)
        return self._pages(waiting, most, now)

    def _own_request(self, target: str) -> Task:
        """Where only redirects lead, it gets no header that they would not."""
        if self.loaded_ids:
            return Task(None, target, target)
        waiting = self.priority_queue or self.queue
        return Task(None, (waiting[0] if waiting else self.health.failures.last_task).url, target)

    def _is_listed_elsewhere(self, task: Task) -> bool:
        return urls.origin_of(task.url) != self.origin

    def _needs_witness(self, *, at_the_end: bool) -> bool:
        failures, record = self.health.failures, self.health.record
        task = failures.last_task
        # Redirects arrive one by one, so their failures might never add up to several.
        has_other = record.good_via is not None or record.good_url not in (None, task.target)
        if at_the_end and task.hops and has_other:
            return True
        return failures.need_witness(at_the_end=at_the_end)

    def _witness(self) -> str | None:
        record, file, failures = self.health.record, self.robots.file, self.health.failures
        if record.good_url is not None and self.robots.allows(record.good_url):
            return record.good_url
        if record.good_via is not None:
            return record.good_via
        fault = record.outage.fault.reason if record.outage else None
        needs_more = failures.need_a_good_url if failures else fault in ("timeout", "forbidden")
        is_usable = file is not None and file.status != 403 and not needs_more
        return f"{self.origin}/robots.txt" if is_usable else None

    def _ask(self, witness: str, now: float) -> Visit | None:
        self._asking_witness = True
        if witness != self.health.record.good_via:
            return self._visit("witness", [self._own_request(witness)], now)
        # Only its own host can sign it anew. It comes back here as a hop.
        self.health.effects.moved.append(Task(None, witness, witness, witness_for=self.origin))
        return None

    def _probe(self, outage: Outage, waiting: deque[Task], now: float) -> Visit | None:
        witness = self._witness()
        if outage.inferred and not outage.is_spell and witness and outage.probes % 2 == 0:
            return self._ask(witness, now)
        if outage.inferred and not self.priority_queue:
            # The head of the queue may be a run of URLs that really are broken.
            self.queue.rotate(int(len(self.queue) * 5 * jitter(outage.probes)))
        if outage.is_spell and waiting[0].id is not None:
            self.put(self.held_answers.probe(waiting[0].restarted(), outage.fault, outage.probes))
        return self._pages(self.priority_queue or self.queue, 1, now)

    def _pages(self, waiting: deque[Task], most: int, now: float) -> Visit | None:
        tasks: list[Task] = []
        while waiting and len(tasks) < most and not (tasks and waiting[0].request):
            task = waiting.popleft()
            if task.hops and task.id is not None:
                may_restart = task.restarts < (_MOST_RESTARTS if task.is_signed else 1)
                task.has_waited = may_restart and now - task.queued_at > _LONG_WAIT
            if self.robots.file is None or self.robots.allows(task.target):
                tasks.append(task)
            elif self.robots.is_doubted and task.id is not None:
                self.robots_blocked.append(task)
            else:
                self.health.effects.settled.append((task, self._closed_by_robots(task, now)))
        return self._visit("pages", tasks, now) if tasks else None

    def _closed_by_robots(self, task: Task, now: float) -> Outcome:
        asked, reached = (names_login(urls.path_of(url)) for url in (task.url, task.target))
        if task.body and reached and not asked:
            return Rejected(at=now, reason="login_page", detail="a redirect to a login page")
        if (
            task.body
            and not task.body.final_url
            and any(h.status in (302, 303, 307) for h in task.hops)
        ):
            return Rejected(at=now, reason="error_page", detail="a redirect that robots.txt closes")
        soonest = now + SHORTEST_LIFETIME if self.context.is_daemon else 0.0
        return Disallowed(at=now, reason="robots", retry_at=max(self.robots.expiry, soonest))

    def _visit(self, purpose: Purpose, tasks: list[Task], now: float) -> Visit:
        self.enter(len(tasks), now)
        return Visit(self.origin, purpose, tasks, now)

    def enter(self, requests: int, now: float) -> None:
        self.in_flight += 1
        self.awaited_since = self.awaited_since or now
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self.served += requests
        self.pace.start(requests, now)
        self.health.effects.needs_saving |= self.pace.crawl_delay > 0

    def leave(self, report: Report, now: float) -> None:
        self.in_flight -= 1
        self.pace.in_flight -= 1
        if report.answered or report.trouble is None or report.trouble.outcome.reason != "timeout":
            self.awaited_since = now if self.in_flight else None

    def _settle_all(self, now: float) -> None:
        health, outage = self.health, self.health.record.outage
        health.blame_urls(health.failures.release())
        self.settle_held(self.held_answers.blame_host())
        for task in (*self.priority_queue, *self.queue, *self.robots_blocked):
            if health.permanent_outcome is not None:
                health.effects.settled.append((task, replace(health.permanent_outcome, at=now)))
            elif outage is not None:
                retry_at = outage.probe_at if self._is_listed_elsewhere(task) else None
                fault = replace(outage.fault, loss=None)
                health.effects.settled.append((task, replace(fault, at=now, retry_at=retry_at)))
        self.priority_queue, self.queue, self.robots_blocked = deque(), deque(), []

    # What a visit found

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.leave(report, now)
        trouble, health, network = report.trouble, self.health, self.context.network
        if visit.purpose == "robots" and self.robots.file and self.robots.file.at > visit.started:
            trouble = None  # the other of two tries has been answered
        if visit is self._second_try and (trouble is None or trouble.outcome.reason == "timeout"):
            health.count_as_probe(visit)
        if report.answered and visit.purpose == "pages":
            each = (now - visit.started) / report.answered
            self.latency += (each - self.latency) * (_LATEST_WEIGHT if self.latency else 1)
        self.slow = now - visit.started > _SLOW_REQUEST * (report.answered + 1) or (
            trouble is not None and trouble.outcome.reason == "timeout"
        )
        for task in reversed(report.unreached):
            self.put_first(task)
        health.effects.settled += report.settled
        if report.robots is not None:
            self.robots.renew(report.robots, in_spell=health.state is State.IN_SPELL)
            self.pace.crawl_delay, health.effects.needs_saving = self.robots.crawl_delay, True
        if report.answered:
            if self.silent_since and (trouble is None or trouble.outcome.reason != "timeout"):
                self._end_silence(now)
            was_paused = health.state is State.PAUSED
            health.answered(visit, report, now)
            if was_paused and health.state is State.WORKING:
                self._after_pause(has_read_robots=report.robots is not None)
            robots_url = f"{self.origin}/robots.txt"
            witness = robots_url if self.robots.is_obeyed else health.record.good_url
            network.answered(self.origin, None if health.record.outage else witness, now)
        if trouble is not None and isinstance(trouble.outcome, Disallowed):
            health.refuse(trouble.outcome)
            network.got_through(self.origin, now)
            if visit.purpose == "pages":
                self.put_first(trouble.task)
        elif trouble is not None and health.take_failure(visit, trouble, now):
            if trouble.task.request is None:
                self.put_first(trouble.task)
            else:  # the page's time is running, so it starts again as a whole
                health.effects.settled.append((trouble.task, trouble.outcome))
        if visit.purpose == "witness":
            self._asking_witness = False
        if (outage := health.record.outage) is not None:
            outage.began = min(outage.began, self.silent_since or self.awaited_since or now)
            self.silent_since = None

    def body_arrives(self, began: float, now: float) -> None:
        """A long download is an answer from its first bytes, well before its report."""
        was_paused = self.health.state is State.PAUSED
        self.awaited_since = self.awaited_since and max(self.awaited_since, now)
        self._end_silence(now)
        self.health.body_arrives(began, now)
        if was_paused and self.health.state is State.WORKING:
            self._after_pause(has_read_robots=False)

    def _end_silence(self, now: float) -> None:
        since, self.silent_since = self.silent_since, None
        if since is not None:
            self.health.silence_ended(since, now)

    def _after_pause(self, *, has_read_robots: bool) -> None:
        for task in self.priority_queue:
            task.restarts = 0
        # A 403 for robots.txt may have been part of the ban that has just ended.
        if not has_read_robots and self.robots.file is not None and self.robots.file.status == 403:
            self.robots.expire()

    def take_witness_answer(self, answer: WitnessAnswer) -> None:
        if not self._is_listed_elsewhere(answer.task):
            self.held_answers.unjudged.append(answer)
            return
        self._asking_witness = False
        if self.health.state is not State.GIVEN_UP:
            self.health.record.good_via = None  # it no longer leads here

    def stop(self) -> None:
        self.health.stop()
        self.settle_held(self.held_answers.stop())

    def settle_held(self, outcomes: list[tuple[HeldAnswer, Outcome]]) -> None:
        self.health.effects.settled += [(held.task, outcome) for held, outcome in outcomes]
