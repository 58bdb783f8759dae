"""One origin's queue: what its next visit is, and who is to blame for what a visit reports."""

from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from crawler.core import robots, urls
from crawler.core.breaker import Breaker, HostRecord, Outage
from crawler.core.events import Deferred, Disallowed, Failed, Outcome, Quarantined, Unavailable
from crawler.core.network import NetworkWatch
from crawler.core.pace import Pace
from crawler.core.retry import jitter
from crawler.core.settings import Settings
from crawler.core.suspects import LONGEST_HOLD, Suspects
from crawler.core.visit import Purpose, Report, RobotsFile, Task, Trouble, Visit

_SLOW_REQUEST = 5.0


@dataclass
class Surroundings:
    """What all hosts share, and where they leave their results."""

    settings: Settings
    run: int
    access: str
    network: NetworkWatch
    settled: list[tuple[int, Outcome]] = field(default_factory=list)
    notices: list[tuple[str, dict[str, object]]] = field(default_factory=list)
    unsaved: set["Host"] = field(default_factory=set)


class Host:
    def __init__(self, origin: str, pace: Pace, world: Surroundings) -> None:
        self.origin = origin
        self.pace = pace
        self.queue: deque[Task] = deque()
        self.held: set[int] = set()  # its own URLs, from loading until their commit
        self.more = True  # whether the store may hold more due URLs for it
        self.loaded = False
        self.in_flight = 0
        self.served = 0
        self.slow = False
        self.warm = False  # in the middle of its turn
        self.record = HostRecord()
        self.robots: RobotsFile | None = None
        self._world = world
        self._obeys_robots = world.settings.politeness_for(origin).robots
        self._rules: robots.Rules | None = None
        self._refusal: Outcome | None = None
        self._suspects = Suspects()
        self._asking_witness = False
        self.breaker = Breaker(self.record, world.settings.retry, world.run)

    def load(
        self, record: HostRecord, robots_file: RobotsFile | None, not_before: float, now: float
    ) -> None:
        self.record, self.loaded = record, True
        self.breaker = Breaker(record, self._world.settings.retry, self._world.run)
        self.breaker.take_up(now)
        self.pace.slowdown = max(self.pace.slowdown, record.slowdown)
        if robots_file is not None and self._obeys_robots:
            self._obey(robots_file)
            self.pace.next_start = max(self.pace.next_start, not_before)
        hostname = urls.hostname_of(self.origin)
        if not urls.is_possible_hostname(hostname):
            detail = f"{hostname} has an empty or overlong part"
            self._refusal = Quarantined(at=now, reason="invalid_host", detail=detail)

    @property
    def given_up(self) -> bool:
        return self.record.outage is not None and self.record.outage.given_up

    @property
    def idle(self) -> bool:
        return not (self.held or self.queue or self.in_flight or self._suspects)

    # What to do next

    def wake_at(self, now: float) -> float | None:
        """When `take` has something to do, or None if that waits for a report or for more URLs."""
        if not self.loaded:
            return None
        if not self.queue:
            if not self._suspects or self._asking_witness:
                return None
            return self._suspects.last_at + (LONGEST_HOLD if self.in_flight or self.more else 0)
        if self._refusal or self.given_up:
            return now
        outage = self.record.outage
        if outage is not None or self._needs_robots(now):
            if self.in_flight:
                return None
            if outage is not None:
                return max(outage.probe_at, self.pace.next_start)
        return self.pace.next_start if self.pace.in_flight < self.pace.slots else None

    def take(self, now: float) -> Visit | None:
        """The next visit. URLs that need no request are settled on the way."""
        outage = self.record.outage
        if self._refusal or self.given_up:
            self._settle_queue(now)
            return None
        if self._suspects and not self._asking_witness:
            witness = self._witness()
            if witness and self._suspects.need_witness(at_the_end=not self.queue):
                self._asking_witness = True
                return self._visit("probe", [Task(0, witness, witness)], now)
            if not self.queue or self._suspects.need_witness(at_the_end=False):
                self._convict(self._suspects.release())
        if not self.queue:
            return None
        if self._needs_robots(now):
            url = f"{self.origin}/robots.txt"
            return self._visit("robots", [Task(0, url, url)], now)
        if outage is not None:
            return self._probe(outage, now)
        tasks = self._allowed_tasks(self.pace.visit_length(len(self.queue)), now)
        return self._visit("pages", tasks, now) if tasks else None

    def _needs_robots(self, now: float) -> bool:
        if not self._obeys_robots:
            return False
        return self.robots is None or not 0 <= now - self.robots.at + 60 < robots.LIFETIME

    def _probe(self, outage: Outage, now: float) -> Visit | None:
        witness = self._witness()
        if outage.inferred and witness and outage.probes % 2 == 0:
            return self._visit("probe", [Task(0, witness, witness)], now)
        if outage.inferred:
            # The head of the queue may be a run of URLs that really are broken.
            self.queue.rotate(int(len(self.queue) * 5 * jitter(outage.probes)))
        tasks = self._allowed_tasks(1, now)
        return self._visit("pages", tasks, now) if tasks else None

    def _witness(self) -> str | None:
        good_url = self.record.good_url
        if good_url is not None and (self._rules is None or self._rules.allows(good_url)):
            return good_url
        if self.robots is not None and self.robots.status != 403:
            return f"{self.origin}/robots.txt"
        return None

    def _allowed_tasks(self, most: int, now: float) -> list[Task]:
        tasks: list[Task] = []
        while self.queue and len(tasks) < most:
            task = self.queue.popleft()
            if self._rules is None or self.robots is None or self._rules.allows(task.target):
                tasks.append(task)
            else:
                expiry = self.robots.at + robots.LIFETIME
                self.settle(task, Disallowed(at=now, reason="robots", retry_at=expiry))
        return tasks

    def _visit(self, purpose: Purpose, tasks: list[Task], now: float) -> Visit:
        self.in_flight += 1
        self.served += len(tasks)
        self.pace.start(len(tasks), now)
        if self.pace.crawl_delay:
            self._world.unsaved.add(self)
        return Visit(self.origin, purpose, tasks, now)

    def _settle_queue(self, now: float) -> None:
        outage = self.record.outage
        while self.queue:
            task = self.queue.popleft()
            if self._refusal is not None:
                self.settle(task, replace(self._refusal, at=now))
            elif outage is not None:
                own = urls.origin_of(task.url) == self.origin
                retry_at = None if own else outage.probe_at
                self.settle(task, replace(outage.fault, at=now, retry_at=retry_at))

    def settle(self, task: Task, outcome: Outcome) -> None:
        if isinstance(outcome, Disallowed):
            outcome = replace(outcome, access=self._world.access)
        if task.hops and not outcome.redirects:
            outcome = replace(outcome, redirects=task.hops, final_url=task.target)
        self._world.settled.append((task.id, outcome))

    # What a visit found

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.in_flight -= 1
        self.pace.in_flight -= 1
        self.slow = now - visit.started > _SLOW_REQUEST * (report.answered + 1)
        self.queue.extendleft(reversed(report.unreached))
        if report.robots is not None:
            self._obey(report.robots)
            self._world.unsaved.add(self)
        if report.answered:
            self._answered(visit, report, now)
        if report.trouble is not None:
            self._troubled(visit, report.trouble, now)
        if visit.purpose == "probe":
            self._asking_witness = False

    def _obey(self, robots_file: RobotsFile) -> None:
        self.robots, self._rules = robots_file, robots.Rules(robots_file.rules)
        self.pace.crawl_delay = self._rules.crawl_delay

    def _answered(self, visit: Visit, report: Report, now: float) -> None:
        world, record = self._world, self.record
        if self.breaker.is_probe(visit.started):
            self._resume(now)
        if visit.purpose == "probe":
            is_good_url = visit.tasks[0].url == record.good_url
            self._convict(self._suspects.witness_answered(visit.started, good_url=is_good_url))
        elif visit.purpose == "pages":
            self._convict(self._suspects.answered(visit.started + report.last_asked_after))
            self.breaker.forget()
            self.pace.widen(report.answered)
            first_good = report.good_url is not None and record.good_url is None
            if record.worked_in != world.run or first_good or record.slowdown > self.pace.slowdown:
                world.unsaved.add(self)
            record.worked_in, record.slowdown = world.run, self.pace.slowdown
            record.good_url = report.good_url or record.good_url
        witness = f"{self.origin}/robots.txt" if self._obeys_robots else record.good_url
        world.network.answered(self.origin, None if record.outage else witness, now)

    def _resume(self, now: float) -> None:
        self.breaker.close(now)
        self._world.unsaved.add(self)
        self._world.notices.append(("host.resumed", {"host": self.origin}))

    def _troubled(self, visit: Visit, trouble: Trouble, now: float) -> None:
        outcome, is_page = trouble.outcome, visit.purpose == "pages"
        if outcome.status is not None and outcome.blame != "us":
            self._world.network.answered(self.origin, None, now)
        if isinstance(outcome, Disallowed):
            self._refusal = outcome
            if is_page:
                self.queue.appendleft(trouble.task)
        elif isinstance(outcome, Deferred) and outcome.reason == "throttled":
            if is_page:
                self.settle(trouble.task, outcome)
            self._pause(visit, trouble, now)
        elif outcome.blame != "url" or visit.purpose == "robots":
            # No request for the URL was sent, so there is nothing to record about it.
            if is_page:
                self.queue.appendleft(trouble.task)
            if visit.started >= self.breaker.closed_at:
                self._pause(visit, trouble, now)
        elif is_page:
            self._suspect(visit, trouble, now)
        else:
            self._pause(visit, trouble, now).inferred = True

    def _suspect(self, visit: Visit, trouble: Trouble, now: float) -> None:
        outage, status = self.record.outage, trouble.outcome.status
        is_probe = self.breaker.is_probe(visit.started)
        if outage is not None and is_probe and not outage.inferred and status is not None:
            self._resume(now)
        elif outage is not None or visit.started < self.breaker.closed_at:
            self._acquit([trouble])
            if is_probe:
                self._pause(visit, trouble, now).inferred = True
            return
        if status == 503 and not trouble.task.retrying:
            self.pace.narrow(told=False)
        self._suspects.add(trouble, now)
        if self._suspects.overwhelming:
            self._pause(visit, trouble, now).inferred = True

    def _pause(self, visit: Visit, trouble: Trouble, now: float) -> Outage:
        world, record, before = self._world, self.record, self.record.outage
        fault = self._as_host_fault(trouble.outcome)
        last_probed = before.probed_at if before else now
        if fault.status is None or fault.blame == "us":
            worked = record.worked_in > 0
            world.network.failed(self.origin, trouble, now, worked=worked)
        else:
            world.network.dismiss(self.origin)
        is_sure = fault.blame != "us" and (
            fault.status is not None or world.network.is_vouched_for(last_probed)
        )
        outage = self.breaker.trip(fault, visit.started, now, unsure=not is_sure)
        self._acquit(self._suspects.acquit())
        world.unsaved.add(self)
        if before is None and fault.blame != "us":
            if record.worked_in == world.run or fault.reason == "throttled":
                self.pace.narrow(told=True)
                record.slowdown = self.pace.slowdown
            self._announce("host.paused", outage)
        if is_sure and not outage.given_up and self.breaker.is_exhausted(outage, now):
            self.breaker.give_up(outage)
            world.network.dismiss(self.origin)
            self._announce("host.given_up", outage)
        return outage

    def _announce(self, name: str, outage: Outage) -> None:
        fault = outage.fault
        fields = {"host": self.origin, "reason": fault.reason, "status": fault.status}
        self._world.notices.append(
            (name, fields | {"detail": fault.detail, "until": outage.probe_at})
        )

    def _as_host_fault(self, outcome: Outcome) -> Outcome:
        """The outcome as it would show on any of the host's URLs."""
        kind, reason = type(outcome), outcome.reason
        if reason == "forbidden" and self.record.worked_in == self._world.run:
            kind, reason = Deferred, "throttled"  # a ban that our own requests brought on
        return kind(
            at=outcome.at,
            reason=reason,
            status=outcome.status,
            detail=outcome.detail,
            retry_at=outcome.retry_at,
            blame="us" if outcome.blame == "us" else "host",
        )

    def _convict(self, troubles: list[Trouble]) -> None:
        for trouble in troubles:
            self.breaker.forget()
            self.settle(trouble.task, trouble.outcome)

    def _acquit(self, troubles: list[Trouble]) -> None:
        for trouble in troubles:
            outcome = trouble.outcome
            if isinstance(outcome, Unavailable):
                outcome = Deferred(at=outcome.at, reason="throttled", status=outcome.status)
            self.settle(trouble.task, replace(outcome, blame="host", round_open=True))

    def stop(self) -> None:
        """Settle the suspects. 403s that a witness should have judged stay due instead."""
        undecided = self._suspects.need_witness(at_the_end=True)
        held = self._suspects.release()
        self._convict([t for t in held if not undecided or isinstance(t.outcome, Failed)])
