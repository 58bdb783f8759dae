"""One origin's queue, and what its next visit is."""

from collections import deque

from msgspec.structs import replace

from crawler.core import robots, urls
from crawler.core.blame import Judge
from crawler.core.breaker import HostRecord, Outage
from crawler.core.events import Disallowed, Outcome, Quarantined
from crawler.core.pace import Pace
from crawler.core.retry import jitter
from crawler.core.surroundings import Surroundings
from crawler.core.suspects import LONGEST_HOLD
from crawler.core.visit import Purpose, Report, RobotsFile, Task, Trouble, Visit

_SLOW_REQUEST = 5.0


class Host:
    def __init__(self, origin: str, pace: Pace, world: Surroundings) -> None:
        self.origin = origin
        self.pace = pace
        self.queue: deque[Task] = deque()
        self.held: set[int] = set()  # its own URLs, from loading until their commit
        self.more = True  # whether the store may hold more due URLs for it
        self.loaded = False
        self.in_flight = self.most_in_flight = 0
        self.served = 0
        self.slow = False
        self.turn_began = 0  # what `served` was then
        self.record = HostRecord()
        self.robots: RobotsFile | None = None
        self._world = world
        self._obeys_robots = world.settings.politeness_for(origin).robots
        self._rules: robots.Rules | None = None
        self._refusal: Outcome | None = None
        self._asking_witness = False
        self._judge = Judge(origin, self.record, pace, world)

    def load(
        self, record: HostRecord, robots_file: RobotsFile | None, not_before: float, now: float
    ) -> None:
        self.record, self.loaded = record, True
        self._judge = Judge(self.origin, record, self.pace, self._world)
        self._judge.breaker.take_up(now)
        self.pace.slowdown = max(self.pace.slowdown, record.slowdown)
        if robots_file is not None and self._obeys_robots:
            self._obey(robots_file)
            self.pace.next_start = max(self.pace.next_start, not_before)
        self.reconsider(now)
        hostname = urls.hostname_of(self.origin)
        if not urls.is_possible_hostname(hostname):
            detail = f"{hostname} has an empty or overlong part"
            self._refusal = Quarantined(at=now, reason="invalid_host", detail=detail)

    def reconsider(self, now: float) -> None:
        """Someone who asks again wants today's robots.txt, and no waiting for the next probe."""
        asked_at = self._world.asked_again_at
        self._judge.breaker.hurry(asked_at, now)
        # Under a Crawl-delay the file would take the turn of the URL that was asked for.
        if self.robots is not None and self.robots.at < asked_at and not self.pace.crawl_delay:
            self.robots = None

    @property
    def given_up(self) -> bool:
        return self.record.outage is not None and self.record.outage.given_up

    @property
    def idle(self) -> bool:
        return not (self.held or self.queue or self.in_flight or self._judge.suspects)

    # What to do next

    def wake_at(self, now: float) -> float | None:
        """When `take` has something to do, or None if that waits for a report or for more URLs."""
        if not self.loaded:
            return None
        if not self.queue:
            suspects = self._judge.suspects
            if not suspects or self._asking_witness:
                return None
            held_until = suspects.last_at + (LONGEST_HOLD if self.in_flight or self.more else 0)
            if self._needs_witness(at_the_end=True) and self._witness():
                return self.pace.opens_at(held_until)
            return held_until
        if self._refusal or self.given_up:
            return now
        outage = self.record.outage
        if self.in_flight and (outage is not None or self._needs_robots(now)):
            return None
        return self.pace.opens_at(outage.probe_at if outage else 0.0)

    def may_be_asked(self, now: float) -> bool:
        """Whether a request from outside its queue would keep within its limits."""
        outage = self.record.outage
        if outage is not None and (self.in_flight or outage.told_to_wait):
            return False
        return self.pace.opens_at(now) == now

    def take(self, now: float) -> Visit | None:
        """The next visit. URLs that need no request are settled on the way."""
        outage = self.record.outage
        if self._refusal or self.given_up:
            self._settle_queue(now)
            return None
        suspects = self._judge.suspects
        if suspects and not self._asking_witness:
            witness = self._witness()
            if witness and self._needs_witness(at_the_end=not self.queue):
                self._asking_witness = True
                return self._visit("probe", [self._errand(witness)], now)
            if not self.queue or suspects.need_witness(at_the_end=False):
                self._judge.convict(suspects.release())
        if not self.queue:
            return None
        if self._needs_robots(now):
            return self._visit("robots", [self._errand(f"{self.origin}/robots.txt")], now)
        if outage is not None:
            return self._probe(outage, now)
        tasks = self._allowed_tasks(self.pace.visit_length(len(self.queue)), now)
        return self._visit("pages", tasks, now) if tasks else None

    def _errand(self, target: str) -> Task:
        """A request of our own. Where only redirects lead, it gets no header that they would not."""
        if self.held:
            return Task(0, target, target)
        cause = self.queue[0] if self.queue else self._judge.suspects.last_task
        return Task(0, cause.url, target)

    def _needs_witness(self, *, at_the_end: bool) -> bool:
        suspects = self._judge.suspects
        task = suspects.last_task
        # Redirects arrive one by one, so their failures might never add up to several.
        if at_the_end and task.hops and self.record.good_url not in (None, task.target):
            return True
        return suspects.need_witness(at_the_end=at_the_end)

    def _needs_robots(self, now: float) -> bool:
        if not self._obeys_robots:
            return False
        return self.robots is None or not 0 <= now - self.robots.at + 60 < robots.LIFETIME

    def _probe(self, outage: Outage, now: float) -> Visit | None:
        witness = self._witness()
        if outage.inferred and witness and outage.probes % 2 == 0:
            return self._visit("probe", [self._errand(witness)], now)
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
                self._world.settle(task, Disallowed(at=now, reason="robots", retry_at=expiry))
        return tasks

    def _visit(self, purpose: Purpose, tasks: list[Task], now: float) -> Visit:
        self.enter(len(tasks), now)
        return Visit(self.origin, purpose, tasks, now)

    def enter(self, requests: int, now: float) -> None:
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self.served += requests
        self.pace.start(requests, now)
        if self.pace.crawl_delay:
            self._world.unsaved.add(self)

    def _settle_queue(self, now: float) -> None:
        outage = self.record.outage
        self._judge.convict(self._judge.suspects.release())
        while self.queue:
            task = self.queue.popleft()
            if self._refusal is not None:
                self._world.settle(task, replace(self._refusal, at=now))
            elif outage is not None:
                own = urls.origin_of(task.url) == self.origin
                retry_at = None if own else outage.probe_at
                self._world.settle(task, replace(outage.fault, at=now, retry_at=retry_at))

    # What a visit found

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.leave()
        trouble, judge = report.trouble, self._judge
        self.slow = now - visit.started > _SLOW_REQUEST * (report.answered + 1) or (
            trouble is not None and trouble.outcome.reason == "timeout"
        )
        self.queue.extendleft(reversed(report.unreached))
        if report.robots is not None:
            self._obey(report.robots)
            self._world.unsaved.add(self)
        if report.answered:
            was_paused = self.record.outage is not None
            judge.answered(visit, report, now)
            if was_paused and self.record.outage is None and report.robots is None:
                self._doubt_robots()
            witness = f"{self.origin}/robots.txt" if self._obeys_robots else self.record.good_url
            self._world.network.answered(self.origin, None if self.record.outage else witness, now)
        if trouble is not None:
            self._troubled(visit, trouble, now)
        if visit.purpose == "probe":
            self._asking_witness = False
        if judge.record_changed:
            judge.record_changed = False
            self._world.unsaved.add(self)

    def leave(self) -> None:
        self.in_flight -= 1
        self.pace.in_flight -= 1

    def _obey(self, robots_file: RobotsFile) -> None:
        self.robots, self._rules = robots_file, robots.Rules(robots_file.rules)
        self.pace.crawl_delay = self._rules.crawl_delay

    def _doubt_robots(self) -> None:
        """A 403 for robots.txt may have been part of the ban that has just ended."""
        if self.robots is not None and self.robots.status == 403:
            self.robots = None

    def _troubled(self, visit: Visit, trouble: Trouble, now: float) -> None:
        if isinstance(trouble.outcome, Disallowed):
            self._refusal, is_unasked = trouble.outcome, visit.purpose == "pages"
            self._world.network.got_through(self.origin, now)
        else:
            is_unasked = self._judge.troubled(visit, trouble, now)
        if is_unasked:
            self.queue.appendleft(trouble.task)

    def start_over(self, now: float) -> None:
        self._judge.breaker.start_over(now)

    def stop(self) -> None:
        self._judge.stop()
