"""Who is to blame for what a visit to one origin reports: the URL, the host, or we ourselves."""

from msgspec.structs import replace

from crawler.model import urls
from crawler.model.events import Deferred, Failed, Outcome, Unavailable
from crawler.model.visit import Report, Task, Trouble, Visit
from crawler.schedule.breaker import Breaker, HostRecord, Outage
from crawler.schedule.pace import Pace
from crawler.schedule.surroundings import Surroundings
from crawler.schedule.suspects import Suspects


class Judge:
    def __init__(self, origin: str, record: HostRecord, pace: Pace, world: Surroundings) -> None:
        self.breaker = Breaker(record, world.settings.retry, world.run)
        self.suspects = Suspects()
        self.record_changed = False
        self._origin = origin
        self._record = record
        self._pace = pace
        self._world = world

    def answered(self, visit: Visit, report: Report, now: float) -> None:
        world, record, pace = self._world, self._record, self._pace
        if record.outage is not None and record.outage.is_spell:
            return  # that it answers is no news
        if self.breaker.is_probe(visit.started):
            self.resume(now)
        if visit.purpose == "probe":
            is_good_url = visit.tasks[0].url in (record.good_url, record.good_via) or (
                visit.tasks[0].target == record.good_url
            )
            self.convict(self.suspects.witness_answered(visit.started, good_url=is_good_url))
        elif visit.purpose == "pages":
            asked_at = visit.started + report.last_asked_after
            self.convict(self.suspects.answered(asked_at, report.answered))
            # A redirect settles nothing: it may lead to the same trouble any number of times.
            if report.answered > len(report.redirected):
                self.breaker.forget()
                world.network.made_headway(now)
            elif any(urls.origin_of(task.target) != self._origin for task in report.redirected):
                self.breaker.forget()  # but that is another host's trouble
            pace.widen(report.answered)
            good_url = report.good_url or record.good_url or self._signpost(report)
            first_good = good_url is not None and record.good_url is None
            if record.worked_in != world.run or first_good or record.slowdown > pace.slowdown:
                self.record_changed = True
            if not (record.first_worked or record.good_url):
                record.first_worked = now
            record.worked_in, record.slowdown = world.run, pace.slowdown
            record.good_url = good_url
            self.record_changed |= report.good_via is not None and record.good_via is None
            record.good_via = report.good_via or record.good_via

    def _signpost(self, report: Report) -> str | None:
        """A URL that led elsewhere. A host that only redirects has no better one to show a ban."""
        for task in report.redirected:
            leaves = len(task.hops) == 1 and urls.origin_of(task.target) != self._origin
            if leaves and not task.login and task.id > 0:
                return task.url
        return None

    def troubled(self, visit: Visit, trouble: Trouble, now: float) -> bool:
        """Returns whether the URL was never asked for, so that there is nothing to record."""
        outcome, is_page = trouble.outcome, visit.purpose == "pages"
        if outcome.status is not None and outcome.blame != "us":
            self._world.network.answered(self._origin, None, now)
        if isinstance(outcome, Deferred) and outcome.reason == "throttled":
            if is_page:
                self._try_later(trouble.task, outcome)
            self._pause(visit, trouble, now)
        elif outcome.blame != "url" or visit.purpose == "robots":
            if visit.started >= self.breaker.closed_at:
                self._pause(visit, trouble, now)
            return is_page
        elif is_page:
            self._suspect(visit, trouble, now)
        else:
            self._pause(visit, trouble, now).inferred = True
        return False

    def _suspect(self, visit: Visit, trouble: Trouble, now: float) -> None:
        outage, status = self._record.outage, trouble.outcome.status
        is_probe = self.breaker.is_probe(visit.started)
        if outage is not None and is_probe and not outage.inferred and status is not None:
            self.resume(now)
        elif outage is not None or visit.started < self.breaker.closed_at:
            self._acquit([trouble])
            if is_probe:
                self._pause(visit, trouble, now).inferred = True
            return
        if status == 503 and not trouble.task.retrying:
            self._pace.narrow(told=False)
        self.suspects.add(trouble, now)
        has_no_witness = not (self._record.good_url or self._record.good_via)
        if has_no_witness and self.suspects.are_beyond_robots:
            if self.suspects.need_witness(at_the_end=False):
                outage = self._pause(visit, trouble, now)
                outage.inferred, outage.may_be_a_ban = True, status is not None
        elif self.suspects.overwhelming:
            self._pause(visit, trouble, now).inferred = True

    def note_spell(self, fault: Outcome, now: float) -> None:
        """A spell has been found, or a probe has found it still there."""
        outage = self._pause_for(self._as_host_fault(fault), now, now, is_sure=True)
        outage.fault = replace(outage.fault, sha256=fault.sha256, content_type=fault.content_type)
        outage.inferred = True

    def _pause(self, visit: Visit, trouble: Trouble, now: float) -> Outage:
        world, record = self._world, self._record
        fault = self._as_host_fault(trouble.outcome)
        last_probed = record.outage.probed_at if record.outage else now
        if fault.status is None or fault.blame == "us":
            world.network.failed(self._origin, trouble, now, worked=record.worked_in > 0)
        else:
            world.network.dismiss(self._origin)
        is_sure = fault.blame != "us" and (
            fault.status is not None or world.network.is_vouched_for(last_probed)
        )
        return self._pause_for(fault, visit.started, now, is_sure=is_sure)

    def _pause_for(self, fault: Outcome, started: float, now: float, *, is_sure: bool) -> Outage:
        world, record, before = self._world, self._record, self._record.outage
        outage = self.breaker.trip(fault, started, now, unsure=not is_sure)
        self._acquit(self.suspects.acquit())
        self.record_changed = True
        if before is None and fault.blame != "us":
            has_worked = record.worked_in == world.run and not outage.is_spell
            if has_worked or fault.reason == "throttled":
                self._pace.narrow(told=True)
                record.slowdown = self._pace.slowdown
            self._announce("host.paused", outage)
        if is_sure and not outage.given_up and self.breaker.is_exhausted(outage, now):
            self.breaker.give_up(outage)
            world.network.dismiss(self._origin)
            self._announce("host.given_up", outage)
        return outage

    def resume(self, now: float) -> None:
        self.breaker.close(now)
        self.record_changed = True
        self._world.notices.append(("host.resumed", {"host": self._origin}))

    def _announce(self, name: str, outage: Outage) -> None:
        fault = outage.fault
        fields = {"host": self._origin, "reason": fault.reason, "status": fault.status}
        self._world.notices.append(
            (name, fields | {"detail": fault.detail, "until": outage.probe_at})
        )

    def _as_host_fault(self, outcome: Outcome) -> Outcome:
        """The outcome as it would show on any of the host's URLs."""
        kind, reason = type(outcome), outcome.reason
        if reason == "forbidden" and self._record.worked_in == self._world.run:
            kind, reason = Deferred, "throttled"  # a ban that our own requests brought on
        return kind(
            at=outcome.at,
            reason=reason,
            status=outcome.status,
            detail=outcome.detail,
            retry_at=outcome.retry_at,
            blame="us" if outcome.blame == "us" else "host",
        )

    def convict(self, troubles: list[Trouble]) -> None:
        for trouble in troubles:
            self.breaker.forget()
            self._world.settle(trouble.task, trouble.outcome)

    def _acquit(self, troubles: list[Trouble]) -> None:
        for trouble in troubles:
            outcome = trouble.outcome
            if isinstance(outcome, Unavailable):
                outcome = Deferred(at=outcome.at, reason="throttled", status=outcome.status)
            self._try_later(trouble.task, replace(outcome, blame="host", round_open=True))

    def _try_later(self, task: Task, outcome: Outcome) -> None:
        if task.is_signed and task.witness_for is None and isinstance(outcome, Deferred):
            # The signature will not outlast the pause, and the attempt at the URL goes on.
            self._world.moved.append(replace(task.restarted(), restarts=task.restarts))
        else:
            self._world.settle(task, outcome)

    def stop(self) -> None:
        """Settle the suspects. A 403 may be the start of a ban, so its URL stays due instead."""
        self.convict([t for t in self.suspects.release() if isinstance(t.outcome, Failed)])
