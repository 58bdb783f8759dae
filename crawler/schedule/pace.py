"""How many requests a host may have in flight, and how soon the next may start."""

LONGEST_VISIT = 32
# A paced visit holds only the requests that may start within this long, so no worker sleeps.
_VISIT_SPAN = 0.05
# Where no rate is set, narrowing starts from this gap between requests.
_UNLIMITED_GAP = 0.005
_MOST_SLOWDOWN = 100.0
_MOST_SLOWDOWN_FOR_ERRORS = 4.0


class Pace:
    """Shared by the http and https origins of one host."""

    __slots__ = ("_gap", "_per_host", "crawl_delay", "in_flight", "next_start", "slowdown")

    def __init__(self, per_host: int, rate: float) -> None:
        self._per_host = per_host
        self._gap = 1 / rate if rate else 0.0
        self.crawl_delay = 0.0
        self.slowdown = 1.0
        self.in_flight = 0
        self.next_start = 0.0

    @property
    def slots(self) -> int:
        return 1 if self.crawl_delay else max(1, round(self._per_host / self.slowdown))

    @property
    def gap(self) -> float:
        if self.slowdown > 1:
            return max((self._gap or _UNLIMITED_GAP) * self.slowdown, self.crawl_delay)
        return max(self._gap, self.crawl_delay)

    def opens_at(self, earliest: float) -> float | None:
        """When a request may start, or None if that waits for one to end."""
        return max(earliest, self.next_start) if self.in_flight < self.slots else None

    def visit_length(self, waiting: int, workers: int) -> int:
        """How many of `waiting` URLs the next visit takes, leaving a share for each other slot.

        Visits get shorter as the URLs run out, so all end together. Slots beyond the `workers`
        that the host can count on would stay empty.
        """
        share = -(-waiting // min(self.slots, max(workers, self.in_flight + 1)))
        gap = self.gap
        return max(1, min(LONGEST_VISIT, share, int(_VISIT_SPAN / gap) if gap else share))

    def start(self, requests: int, now: float) -> None:
        self.in_flight += 1
        gap = self.gap
        # Forgive a late timer, or the rate would sag; a site's own Crawl-delay gets no such slack.
        slack = 0.0 if self.crawl_delay else gap / 2
        late = now - self.next_start
        self.next_start = (self.next_start if 0 <= late <= slack else now) + gap * requests

    def narrow(self, *, told: bool) -> None:
        """Slow down sharply when the server asks for it, and gently when it only stumbles."""
        if told:
            self.slowdown = min(self.slowdown * 2, _MOST_SLOWDOWN)
        elif self.slowdown < _MOST_SLOWDOWN_FOR_ERRORS:
            self.slowdown *= 1.25

    def keep_to_one(self) -> None:
        self._per_host = 1

    def widen(self, answers: int) -> None:
        if self.slowdown > 1:
            per_answer = 0.97 * 0.5 ** (self.gap / 5)
            self.slowdown = max(1.0, self.slowdown * per_answer**answers)

    def limit(self, now: float) -> str | None:
        """What keeps the next request from starting."""
        if self.crawl_delay:
            return "robots.txt Crawl-delay"
        if self.slowdown > 1:
            return "throttling hosts"
        if self.in_flight >= self.slots:
            return "politeness.per_host"
        return "politeness.rate" if self.gap and self.next_start > now - self.gap else None
