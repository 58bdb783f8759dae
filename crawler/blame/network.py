"""Whether an outage is our own.

It is when the error is local, or when several hosts that worked fail together and the witnesses,
other hosts that worked, don't answer either. While it is, or may be, no host is given up.

An outage ends when a host that it cut off is reached, unless it is the resolver's. Some fetcher may
still know that host's address, so then the resolver itself is the witness.
"""

from collections.abc import Callable

from crawler.model.events import Outcome
from crawler.model.settings import Settings
from crawler.model.summary import Notice
from crawler.model.visit import UnblamedFailure

RESOLVER = "dns://resolver"  # its origin and URL as a witness, which no real URL can have
SEVERAL = 3
WITNESSES_KEPT = 16
_GAP_WHILE_DOWN = 2.0
# Failures this long before the last answer may already have been caused by the outage.
_OUTAGE_MARGIN = 1.0
# Hosts that keep failing together, with no URL done in between, share a server that a URL crashes.
_MOST_FRUITLESS_OUTAGES = 3


class NetworkWatch:
    def __init__(self, settings: Settings, witnesses: dict[str, str], now: float) -> None:
        self._timeout = settings.fetch.timeout
        self._announced_at: float | None = None  # of the outage under way
        self._outage_since: float | None = None
        self._delay = max(min(settings.retry.backoff, 1.0), 0.05)
        self._gap = min(_GAP_WHILE_DOWN, self._delay * 2)
        self._witnesses = witnesses  # origin: a URL to ask it for, latest last
        self._failing: set[str] = set()  # hosts that worked, and failed since the last answer
        self._cut_off: set[str] = set()  # hosts cut off by a local error
        self._no_route = False
        self._asked: set[str] = set()
        self._checked = False
        self._fruitless_outages = 0
        self._stuck_since = now
        self._up_since = float("-inf")
        self._has_news = False  # a host was reached after the resolver was last asked
        self.check_at: float | None = None
        self.last_answer = now
        self.down_since: float | None = None
        self.cause: Outcome | None = None

    @property
    def unsure(self) -> bool:
        """Whether a host's silence might still turn out to be our fault."""
        checking = self.check_at is not None or bool(self._asked)
        return self.down_since is not None or (checking and not self._checked)

    def answered(self, origin: str, witness_url: str | None, now: float) -> None:
        self.last_answer = now
        if witness_url is not None and origin not in self._witnesses:
            self._witnesses[origin] = witness_url
            if len(self._witnesses) > WITNESSES_KEPT:
                del self._witnesses[next(iter(self._witnesses))]
        if self.cause is None:
            return
        self._failing.clear()
        if self._waits_for_resolver:
            self.got_through(origin, now)
            return
        self._no_route, self._checked, self.check_at = False, False, None
        if origin in self._cut_off or not self._cut_off:
            self._come_up(now)

    def made_progress(self, now: float) -> None:
        """Note that a URL is done. Unlike answers to probes, that can't go on for ever."""
        self._fruitless_outages, self._stuck_since = 0, now

    def got_through(self, origin: str, now: float) -> None:
        """Note that no local error stood in the way to a host, whatever else did."""
        if origin not in self._cut_off:
            return
        if self._waits_for_resolver:
            self._cut_off.remove(origin)
            self._has_news = True
            self.check_at = None if RESOLVER in self._asked else now
        else:
            self._come_up(now)

    @property
    def _waits_for_resolver(self) -> bool:
        return self.cause is not None and (self.cause.reason, self.cause.blame) == ("dns", "us")

    def _come_up(self, now: float) -> None:
        if self.down_since is not None:
            self._up_since = now
        self._cut_off.clear()
        self.down_since = self.cause = None

    def _go_down(self, now: float) -> None:
        if self.down_since is None:
            if not self._fruitless_outages:
                self._stuck_since = now
            self._fruitless_outages += 1
            self.down_since = now

    def failed(self, origin: str, trouble: UnblamedFailure, now: float, *, worked: bool) -> None:
        """Note that a host could not be reached at all."""
        fault = trouble.outcome
        if fault.blame == "us":
            # A look-up that began during the last outage may take long to fail. It is no new one.
            began = now - (fault.elapsed_ms or 0) / 1000
            if self.down_since is None and began < self._up_since:
                return
            self._cut_off.add(origin)
            self.cause = fault
            self._go_down(now)
            if self._waits_for_resolver and self.check_at is None and RESOLVER not in self._asked:
                self.check_at = now + self._gap
            return
        self.got_through(origin, now)
        if self._waits_for_resolver:
            return
        if not (worked or trouble.no_route or fault.reason == "timeout"):
            return  # a refusal or "no such name" shows that the network carries answers
        if worked:
            self._failing.add(origin)
        self._no_route = self._no_route or trouble.no_route
        if not self._cut_off:
            self.cause = fault
        if self.check_at is None and not self._asked:
            self.check_at = now + self._delay

    def is_known_to_work(self, since: float) -> bool:
        """Whether the network is known to have worked after `since`, as far as anyone can tell."""
        return self.down_since is None and (self.last_answer > since or not self.unsure)

    def dismiss(self, origin: str) -> None:
        """Stop using a host as a witness: it is down, or asked to be left alone."""
        self._witnesses.pop(origin, None)

    def witnesses_to_ask(self, now: float, is_free: Callable[[str], bool]) -> dict[str, str]:
        if self.check_at is None or now < self.check_at:
            return {}
        self.check_at = None
        if self._waits_for_resolver:
            self._asked, self._has_news = {RESOLVER}, False
            return {RESOLVER: RESOLVER}
        latest_first = list(filter(is_free, reversed(self._witnesses)))
        if self.down_since is None:
            latest_first = [origin for origin in latest_first if origin not in self._failing]
        chosen = {origin: self._witnesses[origin] for origin in latest_first[:SEVERAL]}
        self._asked = set(chosen)
        self._conclude(now)
        return chosen

    def witness_replied(self, origin: str, now: float, *, answered: bool) -> None:
        self._asked.discard(origin)
        if origin == RESOLVER:
            self._resolver_replied(now, answered=answered)
            return
        if answered:
            self.answered(origin, None, now)
            return
        if origin in self._witnesses:  # it may be down itself, so the others get their turn
            self._witnesses = {origin: self._witnesses.pop(origin)} | self._witnesses
        if self.cause is not None and not self._waits_for_resolver:
            self._failing.add(origin)
            self._conclude(now)

    def _resolver_replied(self, now: float, *, answered: bool) -> None:
        if not self._waits_for_resolver:
            return
        if answered:
            self._failing.clear()
            self._no_route, self._checked, self.check_at = False, False, None
            self._come_up(now)
        else:
            self.check_at = now if self._has_news else now + self._gap

    def _conclude(self, now: float) -> None:
        if self._asked:
            return
        self._checked = True
        is_credible = (
            self.down_since is not None or self._fruitless_outages < _MOST_FRUITLESS_OUTAGES
        )
        if self._no_route or (len(self._failing) >= SEVERAL and is_credible):
            self._go_down(now)
            self.check_at = now + self._gap

    def gives_up_at(self, patience: float) -> float | None:
        return None if self.down_since is None else self._stuck_since + patience

    def take_change(self, now: float) -> Notice | None:
        """The news that an outage has begun or ended, once."""
        if (self.down_since is None) == (self._announced_at is None):
            return None
        if self.down_since is None or self.cause is None:
            self.stop()
            return Notice("network.up", {})
        self._announced_at = now
        self._discount_since(self.last_answer - _OUTAGE_MARGIN)
        return Notice("network.down", {"reason": self.cause.reason, "detail": self.cause.detail})

    def stop(self) -> None:
        """Requests that left during the outage may have failed since it was noticed."""
        if self._announced_at is not None:
            self._discount_since(self._announced_at - self._timeout)
            self._announced_at = None

    def _discount_since(self, moment: float) -> None:
        self._outage_since = min(moment, self._outage_since or moment)

    def take_outage(self) -> float | None:
        """The time from which recorded failures are to be put down to our own outage."""
        since, self._outage_since = self._outage_since, None
        return since
