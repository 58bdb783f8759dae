"""One origin's queues, and what its next visit is."""

from collections import deque

from msgspec.structs import replace

from crawler.model import urls
from crawler.model.events import Disallowed, Outcome, Quarantined
from crawler.model.settings import DAY
from crawler.model.visit import Purpose, Report, RobotsFile, Task, Testimony, Trouble, Visit
from crawler.schedule import robots, spells
from crawler.schedule.blame import Judge
from crawler.schedule.breaker import HostRecord, Outage
from crawler.schedule.pace import Pace
from crawler.schedule.retry import jitter
from crawler.schedule.robots_cache import RobotsCache
from crawler.schedule.spells import Doubt, Doubts
from crawler.schedule.surroundings import Surroundings
from crawler.schedule.suspects import LONGEST_HOLD

_SLOW_REQUEST = 5.0
# A hop that has waited this long may have expired. A signed one may start again this often.
_LONG_WAIT, _MOST_RESTARTS = 1.0, 8
_HOLD_FOR_MORE_HOPS = 10.0
_MOST_CLOSED = 1024
_MOST_SPELLS = 3  # in one pass
_ACCEPTED_FOR = 7 * DAY


class Host:
    def __init__(self, origin: str, pace: Pace, world: Surroundings) -> None:
        self.origin = origin
        self.pace = pace
        self.queue: deque[Task] = deque()  # its own URLs
        self.hops: deque[Task] = deque()  # redirects and witnesses, which go first
        self.held: set[int] = set()  # its own URLs, from loading until their commit
        self.more = True  # whether the store may hold more due URLs for it
        self.loaded = False
        self.in_flight = self.most_in_flight = 0
        self.served = 0
        self.slow = False
        self.turn_began = 0  # what `served` was then
        self.record = HostRecord()
        self.robots = RobotsCache(is_obeyed=world.settings.politeness_for(origin).robots)
        self.doubts = Doubts(origin)
        self.signs_for: Host | None = None  # where its latest signed link led
        self.signers: set[Host] = set()
        self._world = world
        self._closed: list[Task] = []  # by rules that are in doubt
        self._refusal: Outcome | None = None
        self._asking_witness = False
        self._spells = 0
        self._judge = Judge(origin, self.record, pace, world)

    def load(
        self, record: HostRecord, robots_file: RobotsFile | None, not_before: float, now: float
    ) -> None:
        self.record, self.loaded = record, True
        self._judge = Judge(self.origin, record, self.pace, self._world)
        self._judge.breaker.take_up(now)
        self.doubts.wants_witnesses = self.spell is not None
        self.pace.slowdown = max(self.pace.slowdown, record.slowdown)
        if robots_file is not None and self.robots.is_obeyed:
            self.robots.load(robots_file)
            self.pace.crawl_delay = self.robots.crawl_delay
            self.pace.next_start = max(self.pace.next_start, not_before)
        self.reconsider(now)
        hostname = urls.hostname_of(self.origin)
        if not urls.is_possible_hostname(hostname):
            detail = f"{hostname} has an empty or overlong part"
            self._refusal = Quarantined(at=now, reason="invalid_host", detail=detail)

    def reconsider(self, now: float) -> None:
        """Someone who asks again wants today's robots.txt, and no waiting for the next probe."""
        asked_at, file = self._world.asked_again_at, self.robots.file
        self._judge.breaker.hurry(asked_at, now)
        # Under a Crawl-delay the file would take the turn of the URL that was asked for.
        if file is not None and file.at < asked_at and not self.pace.crawl_delay:
            self.robots.expire()

    @property
    def given_up(self) -> bool:
        return self.record.outage is not None and self.record.outage.given_up

    @property
    def spell(self) -> Outage | None:
        outage = self.record.outage
        return outage if outage is not None and outage.is_spell else None

    @property
    def has_doubts(self) -> bool:
        return bool(self.doubts) or self.doubts.wants_witnesses or self.robots.is_doubted

    @property
    def idle(self) -> bool:
        is_asking = self._asking_witness or self.doubts.is_probing
        has_work = self.held or self.queue or self.hops or self.in_flight or self._judge.suspects
        return not (has_work or is_asking)

    def put_first(self, task: Task) -> None:
        (self.hops if task.hops or task.witness_for else self.queue).appendleft(task)

    def put(self, task: Task) -> None:
        """Take a redirect, a witness, or a URL that starts again."""
        if task.witness_for or not task.hops:
            self.put_first(task)
        elif not task.restarts:
            self.hops.append(task)
        else:
            ahead = sum(bool(t.witness_for) or t.restarts >= task.restarts for t in self.hops)
            self.hops.insert(ahead, task)

    # What to do next

    def wake_at(self, now: float) -> float | None:
        """When `take` has something to do, or None if that waits for a report or for more URLs."""
        if not self.loaded:
            return None
        if not (self.queue or self.hops):
            return self._wake_for_suspects()
        if self._refusal or self.given_up:
            return now
        outage = self.record.outage
        if self.in_flight and (outage is not None or self.robots.is_due(now)):
            return None
        if outage is None:
            target = self.signs_for
            is_ahead = target is not None and len(target.hops) >= target.pace.slots
            return None if is_ahead and not self.hops else self.pace.opens_at(0.0)
        if self._asking_witness or outage.is_spell:
            if self.hops and self.hops[0].witness_for:
                return self.pace.opens_at(0.0)
            if self._asking_witness or self.doubts.is_probing or self.doubts.wants_witnesses:
                return None
        return self.pace.opens_at(outage.probe_at)

    def _wake_for_suspects(self) -> float | None:
        suspects = self._judge.suspects
        if not suspects or self._asking_witness:
            return None
        held_until = suspects.last_at + (LONGEST_HOLD if self.in_flight or self.more else 0)
        if any(signer.queue or signer.in_flight for signer in self.signers):
            held_until = suspects.last_at + _HOLD_FOR_MORE_HOPS
        if self._needs_witness(at_the_end=True) and self._witness():
            return self.pace.opens_at(held_until)
        return held_until

    def may_be_asked(self, now: float) -> bool:
        """Whether a request from outside its queue would keep within its limits."""
        outage = self.record.outage
        if outage is not None and (self.in_flight or outage.told_to_wait):
            return False
        return self.pace.opens_at(now) == now

    def take(self, now: float) -> Visit | None:
        """The next visit. URLs that need no request are settled on the way."""
        outage, waiting = self.record.outage, self.hops or self.queue
        if self._refusal or self.given_up:
            self._settle_all(now)
            return None
        suspects = self._judge.suspects
        if suspects and not self._asking_witness:
            witness = self._witness()
            if witness and self._needs_witness(at_the_end=not waiting):
                return self._ask(witness, now)
            if not waiting or suspects.need_witness(at_the_end=False):
                self._judge.convict(suspects.release())
        if not waiting:
            return None
        if self.robots.is_due(now):
            return self._visit("robots", [self._errand(f"{self.origin}/robots.txt")], now)
        if waiting[0].witness_for == self.origin and self._is_replayed(waiting[0]):
            return self._visit("probe", [waiting.popleft()], now)
        if outage is not None:
            return self._probe(outage, now)
        most = 1 if waiting[0].is_signed else self.pace.visit_length(len(waiting))
        return self._pages(waiting, most, now)

    def _errand(self, target: str) -> Task:
        """A request of our own. Where only redirects lead, it gets no header that they would not."""
        if self.held:
            return Task(0, target, target)
        waiting = self.hops or self.queue
        return Task(0, (waiting[0] if waiting else self._judge.suspects.last_task).url, target)

    def _needs_witness(self, *, at_the_end: bool) -> bool:
        suspects, record = self._judge.suspects, self.record
        task = suspects.last_task
        # Redirects arrive one by one, so their failures might never add up to several.
        has_other = record.good_via is not None or record.good_url not in (None, task.target)
        if at_the_end and task.hops and has_other:
            return True
        return suspects.need_witness(at_the_end=at_the_end)

    def _probe(self, outage: Outage, now: float) -> Visit | None:
        waiting = self.hops or self.queue
        if outage.is_spell:
            if not waiting[0].witness_for:
                self.put(self.doubts.probe(self._any(waiting, outage), outage.probes))
            return self._pages(self.hops, 1, now)
        witness = self._witness()
        if outage.inferred and witness and outage.probes % 2 == 0:
            return self._ask(witness, now)
        if outage.inferred and not self.hops:
            # The head of the queue may be a run of URLs that really are broken.
            self.queue.rotate(int(len(self.queue) * 5 * jitter(outage.probes)))
        return self._pages(waiting, 1, now)

    def _any(self, waiting: deque[Task], outage: Outage) -> Task:
        task = waiting[int(len(waiting) * 5 * jitter(outage.probes)) % len(waiting)]
        return task.restarted()

    def _witness(self) -> str | None:
        record, file, suspects = self.record, self.robots.file, self._judge.suspects
        if record.good_url is not None and self.robots.allows(record.good_url):
            return record.good_url
        if record.good_via is not None:
            return record.good_via
        if suspects:
            is_of_no_use = suspects.are_beyond_robots
        else:
            outage = record.outage
            is_of_no_use = outage is not None and outage.fault.reason in ("timeout", "forbidden")
        if file is not None and file.status != 403 and not is_of_no_use:
            return f"{self.origin}/robots.txt"
        return None

    def _ask(self, witness: str, now: float) -> Visit | None:
        self._asking_witness = True
        if witness != self.record.good_via:
            return self._visit("probe", [self._errand(witness)], now)
        # Only its own host can sign it anew. It comes back here as a hop.
        self._world.moved.append(Task(0, witness, witness, witness_for=self.origin))
        return None

    def _is_replayed(self, task: Task) -> bool:
        return urls.origin_of(task.url) != self.origin

    def _pages(self, waiting: deque[Task], most: int, now: float) -> Visit | None:
        tasks: list[Task] = []
        while waiting and len(tasks) < most:
            task = waiting.popleft()
            if task.hops and not task.witness_for:
                may_restart = task.restarts < (_MOST_RESTARTS if task.is_signed else 1)
                task.has_waited = may_restart and now - task.queued_at > _LONG_WAIT
            if self.robots.file is None or self.robots.allows(task.target):
                tasks.append(task)
            elif self.robots.is_doubted and not task.witness_for:
                self._closed.append(task)
            else:
                expiry = self.robots.file.at + robots.LIFETIME
                self._world.settle(task, Disallowed(at=now, reason="robots", retry_at=expiry))
        return self._visit("pages", tasks, now) if tasks else None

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

    def _settle_all(self, now: float) -> None:
        outage = self.record.outage
        self._judge.convict(self._judge.suspects.release())
        self._record(self.doubts.blame_host())
        tasks = [*self.hops, *self.queue, *self._closed]
        self.hops, self.queue, self._closed = deque(), deque(), []
        for task in tasks:
            if self._refusal is not None:
                self._world.settle(task, replace(self._refusal, at=now))
            elif outage is not None:
                retry_at = outage.probe_at if self._is_replayed(task) else None
                unasked = {"sha256": None, "content_type": None}
                self._world.settle(
                    task, replace(outage.fault, at=now, retry_at=retry_at, **unasked)
                )

    # What a visit found

    def finish(self, visit: Visit, report: Report, now: float) -> None:
        self.leave()
        trouble, judge = report.trouble, self._judge
        self.slow = now - visit.started > _SLOW_REQUEST * (report.answered + 1) or (
            trouble is not None and trouble.outcome.reason == "timeout"
        )
        for task in reversed(report.unreached):
            self.put_first(task)
        if report.robots is not None:
            self.robots.renew(report.robots, in_spell=self.spell is not None)
            self.pace.crawl_delay = self.robots.crawl_delay
            self._world.unsaved.add(self)
        if report.answered:
            was_paused = self.record.outage is not None
            judge.answered(visit, report, now)
            if was_paused and self.record.outage is None:
                self._after_pause(has_read_robots=report.robots is not None)
            robots_url = f"{self.origin}/robots.txt"
            witness = robots_url if self.robots.is_obeyed else self.record.good_url
            self._world.network.answered(self.origin, None if self.record.outage else witness, now)
        if trouble is not None:
            self._troubled(visit, trouble, now)
        if visit.purpose == "probe":
            self._asking_witness = False
        self._save_record()

    def _save_record(self) -> None:
        if self._judge.record_changed:
            self._judge.record_changed = False
            self._world.unsaved.add(self)

    def leave(self) -> None:
        self.in_flight -= 1
        self.pace.in_flight -= 1

    def _after_pause(self, *, has_read_robots: bool) -> None:
        for task in self.hops:
            task.restarts = 0
        # A 403 for robots.txt may have been part of the ban that has just ended.
        if not has_read_robots and self.robots.file is not None and self.robots.file.status == 403:
            self.robots.expire()

    def _troubled(self, visit: Visit, trouble: Trouble, now: float) -> None:
        if isinstance(trouble.outcome, Disallowed):
            self._refusal, is_unasked = trouble.outcome, visit.purpose == "pages"
            self._world.network.got_through(self.origin, now)
        else:
            is_unasked = self._judge.troubled(visit, trouble, now)
        if is_unasked:
            self.put_first(trouble.task)

    # Bad spells

    def note(self, sightings: list[Doubt | float], now: float) -> None:
        """Take what a commit has held back, and the times at which the host was well."""
        reason, accepted_at = self.record.accepted or (None, 0.0)
        for sighting in sightings:
            if not isinstance(sighting, Doubt):
                self.doubts.note_well(sighting)
                if self.robots.file and sighting > self.robots.file.at and not self.spell:
                    self._reread_robots()
            elif (
                spells.refusal(sighting.outcome, sighting.answer.new).reason == reason
                and sighting.good_at < accepted_at < now < accepted_at + _ACCEPTED_FOR
            ):
                self._record([(sighting, sighting.outcome)])
            else:
                self.doubts.add(sighting)

    def hear(self, testimony: Testimony) -> None:
        if not self._is_replayed(testimony.task):
            self.doubts.hear(testimony.task, testimony.outcome, testimony.start)
            return
        self._asking_witness = False
        if not self.given_up:
            self.record.good_via = None  # it no longer leads here

    def review(self, now: float, *, expects_more: bool, longest_hold: float) -> None:
        """Act on what is known about the answers that are held back."""
        own_closed = sum(task.id in self.held for task in self._closed)
        at_the_end = not expects_more and len(self.held) <= len(self.doubts) + own_closed
        if self.spell is not None:
            self._record(self.doubts.blame_host())
        verdicts = self.doubts.review(at_the_end=at_the_end, held_since=now - longest_hold)
        self._record(verdicts.outcomes)
        for task in verdicts.requests:
            self.put(task)
        if verdicts.spell is not None:
            self._begin_spell(verdicts.spell, now)
        elif verdicts.is_over is not None and (spell := self.spell):
            self._probed(spell, now, is_over=verdicts.is_over)
        elif verdicts.has_passed and self.robots.file and not self.robots.file.rules:
            self.robots.expire()  # it may have been read in that spell
        is_waiting = bool(self._closed) and (at_the_end or len(self._closed) >= _MOST_CLOSED)
        if is_waiting and not self.doubts and self.spell is None:
            self._reread_robots()
        self._save_record()

    def _reread_robots(self) -> None:
        if self.robots.is_doubted:
            self.robots.expire()
            self._world.unsaved.add(self)
        closed, self._closed = self._closed, []
        for task in reversed(closed):
            self.put_first(task)

    def _begin_spell(self, fault: Outcome, now: float) -> None:
        self._record(self.doubts.blame_host())
        self._judge.note_spell(fault, now)
        self._spells += 1
        if self._spells >= _MOST_SPELLS and self.record.outage is not None:
            self._judge.breaker.give_up(self.record.outage)
        if self.robots.file is not None and self.robots.is_doubted:
            self.robots.load(replace(self.robots.file, is_doubted=False))
        self._reread_robots()

    def _probed(self, spell: Outage, now: float, *, is_over: bool) -> None:
        reason = spell.fault.reason or ""
        if not is_over and (now - spell.began < spells.ACCEPTED_AFTER or reason == "login_page"):
            self._judge.note_spell(replace(spell.fault, at=now), now)
            return
        if not is_over:
            self.record.accepted = reason, now
        self._judge.resume(now)
        self.robots.expire()

    def _record(self, outcomes: list[tuple[Doubt, Outcome]]) -> None:
        for doubt, outcome in outcomes:
            self._world.settle(doubt.task, outcome)
            if doubt.found is not None:
                self._world.found[doubt.task.id] = doubt.found

    def start_over(self, now: float) -> None:
        self._judge.breaker.start_over(now)

    def stop(self) -> None:
        self._judge.stop()
        self._record(self.doubts.stop())
