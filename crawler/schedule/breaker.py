"""A host's circuit breaker: when to probe it, and when to stop waiting for it."""

from msgspec import Struct

from crawler.model.events import Outcome, is_spell
from crawler.model.settings import Retry
from crawler.schedule import retry as rounds

# While the outage may be our own, probes stay this close together so that its end is noticed.
_GAP_WHILE_UNSURE = 5.0


class Outage(Struct, omit_defaults=True):
    fault: Outcome
    began: float
    waiting_since: float
    probe_at: float = 0.0
    probed_at: float = 0.0
    probes: int = 0
    run: int = 0  # the last that probed
    given_up: bool = False
    inferred: bool = False  # from many URLs failing, not from one sure sign
    may_be_a_ban: bool = False  # so it is waited for, although the host has never worked

    @property
    def is_spell(self) -> bool:
        return is_spell(self.fault)

    @property
    def told_to_wait(self) -> bool:
        return self.fault.retry_at is not None


class HostRecord(Struct, omit_defaults=True):
    """What is remembered about a host between runs."""

    good_url: str | None = None
    worked_in: int = 0  # the last run in which it answered
    outage: Outage | None = None
    slowdown: float = 1.0
    good_via: str | None = None  # a listed URL that led here by a signed link, and worked
    first_worked: float = 0.0
    accepted: tuple[str, float] | None = None  # the reason of a spell that proved real, and when


class Breaker:
    __slots__ = ("_opened_at", "_record", "_relapse", "_retry", "_run", "closed_at")

    def __init__(self, record: HostRecord, retry: Retry, run: int) -> None:
        self._record = record
        self._retry = retry
        self._run = run
        self._opened_at = 0.0
        # A host that answers probes and nothing else keeps its count, or a pass might never end.
        self._relapse: Outage | None = None
        self.closed_at = 0.0

    def take_up(self, now: float) -> None:
        """Decide what a stored outage means for a host that has work again."""
        outage = self._record.outage
        if outage is None:
            return
        if outage.run != self._run or outage.given_up:  # else it only left the window for a moment
            outage.waiting_since = now
        if outage.told_to_wait and outage.probed_at <= now:  # else the clock was set back
            outage.given_up = outage.probe_at - now > self._retry.max_wait
        elif outage.probe_at <= now or outage.probed_at > now or outage.run != self._run:
            outage.given_up, outage.probe_at = False, now

    def hurry(self, asked_at: float, now: float) -> None:
        """Probe at once a host that was given up before the user asked, unless it said to wait."""
        outage = self._record.outage
        if outage and outage.given_up and not outage.told_to_wait and outage.probed_at < asked_at:
            outage.given_up, outage.probe_at, outage.waiting_since = False, now, now

    def trip(self, fault: Outcome, started: float, now: float, *, unsure: bool) -> Outage:
        """Open, or stay open, because a request that started at `started` met `fault`."""
        outage = self._record.outage
        if outage is not None and started < self._opened_at:
            # It left before the breaker opened, so it is no probe. It may still name a longer wait.
            if (fault.retry_at or 0) > outage.probe_at:
                outage.fault, outage.probe_at = fault, fault.retry_at or 0
            return outage
        outage = outage or self._relapse
        if outage is None:
            outage = Outage(fault, began=now, waiting_since=now)
        else:
            outage.probes += 1
        outage.fault, outage.probed_at, outage.run = fault, now, self._run
        outage.probe_at = fault.retry_at or now + self._gap(outage, now, unsure=unsure)
        self._record.outage, self._opened_at = outage, now
        return outage

    def _gap(self, outage: Outage, now: float, *, unsure: bool) -> float:
        retry = self._retry
        gap = rounds.growing(retry.backoff, outage.probes + 1, cap=max(retry.cooldown, 60))
        if unsure:
            return max(min(gap, max(retry.backoff, _GAP_WHILE_UNSURE)), 0.05)
        if self.is_exhausted(outage, now):
            return max(gap, 0.05)
        return max(min(gap, outage.waiting_since + retry.max_wait - now), 0.01)

    def is_exhausted(self, outage: Outage, now: float) -> bool:
        limit = outage.waiting_since + self._retry.max_wait
        if max(now, outage.fault.retry_at or 0) >= limit:
            return True
        has_worked = self._record.worked_in == self._run and not outage.is_spell
        patient = has_worked or outage.may_be_a_ban or outage.fault.reason == "throttled"
        return not patient and rounds.is_spent(outage.probes, self._retry.attempts)

    def give_up(self, outage: Outage) -> None:
        outage.given_up, outage.may_be_a_ban = True, False
        self._record.worked_in = 0

    def is_probe(self, started: float) -> bool:
        return self._record.outage is not None and started >= self._opened_at

    def close(self, now: float) -> None:
        self._relapse, self._record.outage, self.closed_at = self._record.outage, None, now

    def forget(self) -> None:
        self._relapse = None

    def start_over(self, now: float) -> None:
        """The fault was ours, so the host's probes count for nothing."""
        self._relapse = None
        outage = self._record.outage
        if outage is not None and not outage.told_to_wait and not outage.given_up:
            outage.probes, outage.waiting_since, outage.probe_at = 0, now, now
