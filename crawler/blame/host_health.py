"""One host's state machine. It decides whose fault a failure is: the URL's, the host's or ours.

Invariants:
- `state` changes only by the table in host_state.py.
- The record has an outage while the host is paused, in a spell or given up.
- A request that left before the host was paused is no probe, but for a second try.
"""

from bisect import bisect
from itertools import accumulate

from msgspec.structs import replace

from crawler.blame.held_failures import HeldFailures
from crawler.blame.host_state import TRANSITIONS, HostRecord, Outage, Recovery, Signal, State
from crawler.model import text, urls
from crawler.model.events import Deferred, Failed, Outcome, Unavailable
from crawler.model.losses import DOUBTED_FOR
from crawler.model.summary import Notice
from crawler.model.visit import Report, Task, UnblamedFailure, Visit
from crawler.schedule import retry as rounds
from crawler.schedule.decisions import Effects, RunContext
from crawler.schedule.pace import Pace

# While the outage may be our own, probes stay this close together so that its end is noticed.
_GAP_WHILE_UNSURE = 5.0
_MOST_SPELLS = 3  # in one pass


class HostHealth:
    def __init__(self, origin: str, record: HostRecord, pace: Pace, context: RunContext) -> None:
        self.state = record.state
        self.record = record
        self.failures = HeldFailures()
        self.permanent_outcome: Outcome | None = None
        self.effects = Effects()
        self._origin = origin
        self._pace = pace
        self._run, self._network, self._retry = context.run, context.network, context.settings.retry
        self._timeout = context.settings.fetch.timeout
        self._paused_at = self._resumed_at = 0.0
        # A host that answers probes and nothing else keeps its count, or a pass might never end.
        self._last_outage: Outage | None = None
        self._spells = 0
        self._has_witness = False  # from this run, and other than a start page

    @property
    def has_worked(self) -> bool:
        """In this run."""
        return self.record.worked_in == self._run

    def _move(self, signal: Signal) -> bool:
        """Returns whether the state changed."""
        before, self.state = self.state, TRANSITIONS[self.state].get(signal, self.state)
        if self.record.outage is not None and self.state is not State.REFUSED:
            self.record.outage.given_up = self.state is State.GIVEN_UP
        return self.state is not before

    # Chances

    def restore_outage(self, now: float) -> None:
        """Decide what a stored outage means for a host that has work again."""
        outage = self.record.outage
        if outage is None:
            return
        if outage.run != self._run or outage.given_up:  # else it only left the window for a moment
            outage.waiting_since = now
        if outage.told_to_wait and outage.probed_at <= now:  # else the clock was set back
            is_far_off = outage.probe_at - now > self._retry.max_wait
            self._move(Signal.PATIENCE_SPENT if is_far_off else Signal.NEW_CHANCE)
        elif outage.probe_at <= now or outage.probed_at > now or outage.run != self._run:
            self._probe_now(outage, now)

    def probe_on_request(self, asked_at: float, now: float) -> None:
        """Probe at once a host that was given up before the user asked, unless it said to wait."""
        outage = self.record.outage
        if outage and outage.given_up and not outage.told_to_wait and outage.probed_at < asked_at:
            outage.waiting_since = now
            self._probe_now(outage, now)

    def _probe_now(self, outage: Outage, now: float) -> None:
        outage.probe_at = now
        self._move(Signal.NEW_CHANCE)
        if outage.is_spell:
            self._move(Signal.SPELL_FOUND)

    def start_over(self, now: float) -> None:
        """The fault was ours, so the host's probes count for nothing."""
        self._last_outage, outage = None, self.record.outage
        if outage is not None and not outage.told_to_wait and not outage.given_up:
            outage.probes, outage.waiting_since, outage.probe_at = 0, now, now

    def refuse(self, outcome: Outcome) -> None:
        self.permanent_outcome = outcome
        self._move(Signal.REFUSAL)

    # Answers

    def answered(self, visit: Visit, report: Report, now: float) -> None:
        if self._is_probe(visit):
            self._resume(Signal.PROBE_ANSWERED, now)
        if self.state is State.IN_SPELL:
            return  # that it answers is no news
        if visit.purpose == "witness":
            task, record = visit.tasks[0], self.record
            is_good = task.target == record.good_url or task.url == record.good_via
            self.blame_urls(self.failures.witness_answered(visit.started, good_url=is_good))
        elif visit.purpose == "pages":
            asked_at = visit.started + report.last_asked_after
            self.blame_urls(self.failures.answered(asked_at, report.answered))
            # A redirect settles nothing: it may lead to the same trouble any number of times.
            if report.answered > len(report.redirected):
                self._last_outage = None
                self._network.made_progress(now)
            elif any(urls.origin_of(task.target) != self._origin for task in report.redirected):
                self._last_outage = None  # but that is another host's trouble
            self._pace.widen(report.answered)
            self._remember(report, now)

    def _remember(self, report: Report, now: float) -> None:
        record = self.record
        before = record.worked_in, record.slowdown, bool(record.good_url), bool(record.good_via)
        if not (record.first_worked or record.good_url):
            record.first_worked = now
        record.worked_in, record.slowdown = self._run, min(record.slowdown, self._pace.slowdown)
        record.good_url = (
            report.good_url or record.good_url or report.good_start or self._redirecting_url(report)
        )
        record.good_via = report.good_via or record.good_via
        after = record.worked_in, record.slowdown, bool(record.good_url), bool(record.good_via)
        self.effects.needs_saving |= after != before or bool(report.good_url) > self._has_witness
        self._has_witness |= bool(report.good_url)

    def _redirecting_url(self, report: Report) -> str | None:
        """A host that only redirects has no better URL with which to show a ban."""
        for task in report.redirected:
            leaves = len(task.hops) == 1 and urls.origin_of(task.target) != self._origin
            if leaves and task.can_be_witness and task.id is not None:
                return task.url
        return None

    def count_as_probe(self, visit: Visit) -> None:
        """It left before the pause, but only because the request that caused that was hanging."""
        if (outage := self.record.outage) is not None:
            outage.waiting_since = min(outage.waiting_since, visit.started)
            visit.started = max(visit.started, self._paused_at)

    def _is_probe(self, visit: Visit) -> bool:
        return self.record.outage is not None and visit.started >= self._paused_at

    def body_arrives(self, began: float, now: float) -> None:
        """A probe's first bytes end a pause, unless it is just the bodies that break off."""
        outage = self.record.outage
        if outage and self.state is State.PAUSED and began >= self._paused_at:
            self._network.answered(self._origin, None, now)
            if outage.fault.status not in (200, 206):
                self._resume(Signal.PROBE_ANSWERED, now)
                self._resumed_at = self._paused_at  # so that this probe's own failure counts

    def _resume(self, signal: Signal, now: float) -> None:
        if self._move(signal):
            outage = self.record.outage
            if outage is not None and outage.fault.blame != "us":
                self.record.recovery = Recovery(now, now - outage.began, outage.fault.reason)
            self._last_outage, self.record.outage, self._resumed_at = outage, None, now
            self._announce_recovery()

    def silence_ended(self, since: float, now: float) -> None:
        """One that was too short for a pause. A pause counts from the start of its silence."""
        if self.record.outage is None:
            self.record.recovery = Recovery(now, now - since, "silent")
            self._announce_recovery()

    def _announce_recovery(self) -> None:
        self.effects.needs_saving = True
        self.effects.notices.append(Notice("host.resumed", {"host": self._origin}))

    # Failures

    def take_failure(self, visit: Visit, trouble: UnblamedFailure, now: float) -> bool:
        """Returns whether the URL was never asked for, so that there is nothing to record."""
        outcome, is_page = trouble.outcome, visit.purpose == "pages"
        if outcome.status is not None and outcome.blame != "us":
            self._network.answered(self._origin, None, now)
        if isinstance(outcome, Deferred) and outcome.reason == "throttled":
            if is_page:
                self._try_later(trouble.task, outcome)
            self._fail(visit, trouble, now)
        elif outcome.blame != "url" or visit.purpose == "robots":
            if visit.started >= self._resumed_at:
                self._fail(visit, trouble, now)
            return is_page
        elif is_page:
            self._hold(visit, trouble, now)
        else:
            self._fail(visit, trouble, now).inferred = True
        return False

    def _hold(self, visit: Visit, trouble: UnblamedFailure, now: float) -> None:
        """Keep back a failure that may be the URL's own."""
        record, failures, status = self.record, self.failures, trouble.outcome.status
        outage, is_probe = record.outage, self._is_probe(visit)
        if outage is not None and is_probe and not outage.inferred and status is not None:
            self._resume(Signal.PROBE_ANSWERED, now)
        elif outage is not None or visit.started < self._resumed_at:
            self._blame_host([trouble])
            if is_probe:
                self._fail(visit, trouble, now).inferred = True
            return
        if status == 503 and not trouble.task.retrying:
            self._pace.narrow(told=False)
        failures.add(trouble, now)
        if failures.need_a_good_url and not (record.good_url or record.good_via):
            if failures.need_witness(at_the_end=False):
                outage = self._fail(visit, trouble, now)
                outage.inferred, outage.may_be_a_ban = True, status is not None
        elif failures.are_too_many:
            self._fail(visit, trouble, now).inferred = True

    def _fail(self, visit: Visit, trouble: UnblamedFailure, now: float) -> Outage:
        record, network = self.record, self._network
        fault = self._as_host_fault(trouble.outcome)
        last_probed = record.outage.probed_at if record.outage else now
        if fault.status is None or fault.blame == "us":
            network.failed(self._origin, trouble, now, worked=record.worked_in > 0)
        else:
            network.dismiss(self._origin)
        is_sure = fault.blame != "us" and (
            fault.status is not None or network.is_known_to_work(last_probed)
        )
        return self._pause(Signal.FAULT, fault, visit.started, now, is_sure=is_sure)

    def _as_host_fault(self, outcome: Outcome) -> Outcome:
        """The outcome as it would show on any of the host's URLs."""
        kind, reason = type(outcome), outcome.reason
        if reason == "forbidden" and self.has_worked:
            kind, reason = Deferred, "throttled"  # a ban that our own requests brought on
        return kind(
            at=outcome.at,
            reason=reason,
            status=outcome.status,
            detail=outcome.detail,
            retry_at=outcome.retry_at,
            blame="us" if outcome.blame == "us" else "host",
        )

    def blame_urls(self, troubles: list[UnblamedFailure]) -> None:
        for trouble in troubles:
            self._last_outage = None
            self.effects.settled.append((trouble.task, trouble.outcome))

    def _blame_host(self, troubles: list[UnblamedFailure]) -> None:
        for trouble in troubles:
            outcome = trouble.outcome
            if isinstance(outcome, Unavailable):
                outcome = Deferred(at=outcome.at, reason="throttled", status=outcome.status)
            self._try_later(trouble.task, replace(outcome, blame="host", round_open=True))

    def _try_later(self, task: Task, outcome: Outcome) -> None:
        if task.is_signed and task.id is not None and isinstance(outcome, Deferred):
            # The signature will not outlast the pause, and the attempt at the URL goes on.
            self.effects.moved.append(replace(task.restarted(), restarts=task.restarts))
        else:
            self.effects.settled.append((task, outcome))

    def stop(self) -> None:
        """Settle what is held. A 403 may be the start of a ban, so its URL stays due instead."""
        self.blame_urls([t for t in self.failures.release() if isinstance(t.outcome, Failed)])

    # Bad spells

    def spell_found(self, answer: Outcome, now: float) -> None:
        fault = self._as_host_fault(answer)
        fault = replace(fault, loss=answer.loss)
        outage = self._pause(Signal.SPELL_FOUND, fault, now, now, is_sure=True)
        outage.inferred = True
        self._spells += 1
        if self._spells >= _MOST_SPELLS:
            self._give_up(outage)

    def spell_probed(self, outage: Outage, now: float, *, is_over: bool) -> None:
        reason = outage.fault.reason or ""
        if not is_over and now - outage.began >= DOUBTED_FOR and reason != "login_page":
            self.record.accepted, is_over = (reason, now), True
        if is_over:
            self._resume(Signal.SPELL_ENDED, now)
        else:
            self._pause(Signal.SPELL_FOUND, outage.fault, now, now, is_sure=True)

    # Pauses

    def _pause(
        self, signal: Signal, fault: Outcome, started: float, now: float, *, is_sure: bool
    ) -> Outage:
        """Pause, or stay paused, because a request that left at `started` met `fault`."""
        record, outage = self.record, self.record.outage
        is_new = outage is None
        if outage is None or started >= self._paused_at:
            outage = self._count_probe(outage or self._last_outage, fault, now, is_sure=is_sure)
            self._move(signal)
        elif (fault.retry_at or 0) > outage.probe_at:  # it is no probe, but names a longer wait
            outage.fault, outage.probe_at = fault, fault.retry_at or 0
            self._move(signal)
        self._blame_host(self.failures.reset())
        self.effects.needs_saving = True
        if is_new and fault.blame != "us":
            if (self.has_worked and not outage.is_spell) or fault.reason == "throttled":
                self._pace.narrow(told=True)
                record.slowdown = self._pace.slowdown
            self._announce("host.paused", outage)
        if is_sure and self._is_out_of_patience(outage, now):
            self._give_up(outage)
        return outage

    def _count_probe(
        self, outage: Outage | None, fault: Outcome, now: float, *, is_sure: bool
    ) -> Outage:
        if outage is None:
            outage = Outage(fault, began=now, waiting_since=now)
        else:
            outage.probes += 1
        outage.fault, outage.probed_at, outage.run = fault, now, self._run
        self.record.outage, self._paused_at, retry = outage, now, self._retry
        gap = rounds.backoff_after(retry.backoff, outage.probes + 1, cap=max(retry.cooldown, 60))
        if not is_sure:
            gap = max(min(gap, max(retry.backoff, _GAP_WHILE_UNSURE)), 0.05)
        elif self._is_out_of_patience(outage, now):
            gap = max(gap, 0.05)
        elif fault.reason == "timeout" and not outage.probes:
            gap = max(gap - self._timeout, 0.01)  # it has been waited for already
        else:
            gap = max(min(gap, outage.waiting_since + retry.max_wait - now), 0.01)
        outage.probe_at = fault.retry_at or now + gap
        return outage

    def _is_out_of_patience(self, outage: Outage, now: float) -> bool:
        if max(now, outage.fault.retry_at or 0) >= outage.waiting_since + self._retry.max_wait:
            return True
        may_pass = outage.may_be_a_ban or outage.fault.reason == "throttled"
        is_patient = may_pass or (self.has_worked and not outage.is_spell)
        return not is_patient and rounds.is_spent(self._probes_made(outage), self._retry.attempts)

    def _probes_made(self, outage: Outage) -> int:
        """A probe that hangs stands for all that would have followed it in that time."""
        made, retry = outage.probes, self._retry
        if made and outage.fault.reason == "timeout":
            gaps = (rounds.backoff_after(retry.backoff, n + 1) for n in range(retry.attempts))
            made = max(
                made, bisect(list(accumulate(gaps)), outage.probed_at - outage.waiting_since)
            )
        return made

    def _give_up(self, outage: Outage) -> None:
        if self._move(Signal.PATIENCE_SPENT):
            outage.may_be_a_ban, self.record.worked_in = False, 0
            self._network.dismiss(self._origin)
            self._announce("host.given_up", outage)

    def _announce(self, event: str, outage: Outage) -> None:
        fault = outage.fault
        fields = {"reason": fault.reason, "status": fault.status, "detail": fault.detail}
        until = text.timestamp(outage.probe_at)
        self.effects.notices.append(Notice(event, {"host": self._origin, **fields, "until": until}))
