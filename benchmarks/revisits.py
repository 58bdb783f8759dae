"""python -m benchmarks.revisits: a year of revisits on a fake clock, planned by the real code.

Each page changes at random moments, at a rate of its own. Freshness is the share of the time in
which the stored body is the live one, averaged over the pages.
"""

import math
import random
from dataclasses import dataclass

from crawler.model.events import Fetched, Unchanged
from crawler.model.history import History, fold
from crawler.model.settings import DAY, HOUR, Revisit, Settings
from crawler.schedule import plan

YEAR = 365 * DAY
PAGES = 1000
# The share of the pages, by the mean time between their changes. These mixes are assumptions.
MIXES = {
    "files": {DAY: 0.02, 30 * DAY: 0.08, YEAR: 0.2, math.inf: 0.7},
    "site": {HOUR: 0.05, DAY: 0.1, 7 * DAY: 0.15, 30 * DAY: 0.2, YEAR: 0.25, math.inf: 0.25},
    "news": {HOUR: 0.2, DAY: 0.3, 7 * DAY: 0.3, 30 * DAY: 0.2},
    "uniform": {30 * DAY: 1.0},
}
INTERVALS = (plan.LIST_REVISIT, plan.PAGE_REVISIT)


@dataclass
class Year:
    requests: float  # for each page
    freshness: float


@dataclass
class Comparison:
    adaptive: Year
    fixed: Year
    fixed_interval: float

    @property
    def saved(self) -> float:
        return 1 - self.adaptive.requests / self.fixed.requests


def simulate(mix: dict[float, float], revisit: Revisit, pages: int) -> Year:
    policy = plan.Policy.of(Settings(revisit=revisit), frozenset(), daemon=True)
    chance, requests, fresh = random.Random(1), 0, 0.0
    for between_changes, share in mix.items():
        for _ in range(round(share * pages)):
            history, now, version, changed = History(), DAY, 0, True
            while now < DAY + YEAR:
                requests, version = requests + 1, version + changed
                event = (Fetched if changed else Unchanged)(at=now, status=200, sha256=str(version))
                fold(history, requests, 1, event)
                due = min(plan.due(history, plan.Listing(), 0, policy).position.time, DAY + YEAR)
                next_change = now + between_changes * chance.expovariate(1)
                fresh += min(due, next_change) - now
                now, changed = due, next_change < due
    return Year(requests / pages, fresh / pages / YEAR)


def interval_for(mix: dict[float, float], freshness: float) -> float:
    """The fixed interval whose expected freshness this is."""

    def expected(interval: float) -> float:
        changes = {interval / gap: share for gap, share in mix.items()}
        return sum(share * (-math.expm1(-n) / n if n else 1) for n, share in changes.items())

    low, high = 1.0, YEAR
    while high / low > 1.0001:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if expected(middle) > freshness else (low, middle)
    return low


def compare(mix: dict[float, float], interval: float, pages: int) -> Comparison:
    adaptive = simulate(mix, Revisit(fetched=interval), pages)
    equal = interval_for(mix, adaptive.freshness)
    return Comparison(adaptive, simulate(mix, Revisit(fetched=equal, adaptive=False), pages), equal)


def main() -> None:
    print(
        "| Mix | Interval | Adaptive: requests, freshness | Fixed: interval, requests, freshness | Saved |"
    )
    print("|---|---|---|---|---|")
    for name, mix in MIXES.items():
        for interval in INTERVALS:
            result = compare(mix, interval, PAGES)
            adaptive, fixed = result.adaptive, result.fixed
            print(
                f"| {name} | {interval / DAY:g} d | {adaptive.requests:.1f}, {adaptive.freshness:.1%} "
                f"| {result.fixed_interval / DAY:.2f} d, {fixed.requests:.1f}, {fixed.freshness:.1%} "
                f"| {result.saved:.0%} |"
            )


if __name__ == "__main__":
    main()
