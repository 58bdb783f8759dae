"""How a pass stands, or how it ended. Each listed URL is counted once."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from crawler.core.events import KINDS
from crawler.store.ledger import Ending
from crawler.store.totals import Group, Reason, Totals, reasons

Result = Literal["finished", "interrupted", "network_down", "aborted"]


class Summary(Struct, kw_only=True):
    fetched: int = 0
    unchanged: int = 0
    unavailable: int = 0
    deferred: int = 0
    failed: int = 0
    rejected: int = 0
    disallowed: int = 0
    quarantined: int = 0
    skipped: int = 0
    pending: int = 0
    invalid: int = 0
    result: Result = "finished"
    run: int = 0
    elapsed_s: float = 0.0
    bytes_stored: int = 0
    reasons: list[Reason] = []  # of the URLs observed in this pass
    skipped_reasons: list[Reason] = []
    notes: list[str] = []
    source_errors: dict[str, str] = {}

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in (*KINDS, "skipped", "pending", "invalid")}

    @property
    def observed(self) -> int:
        return sum(getattr(self, kind) for kind in KINDS)


def summarise(
    endings: Counter[Ending], totals: Totals, before: Totals, next_probe: float | None
) -> Summary:
    """`before` is from the start of the pass, when due times were only those of skipped URLs."""
    observed: Counter[Group] = Counter()
    pending = totals.due.copy()
    for (state, reason, still_due), count in endings.items():
        observed[state, reason] += count
        if still_due:
            pending[state, reason] -= count
    observed, pending = +observed, +pending
    skipped = totals.known - observed - pending
    summary = Summary(skipped=skipped.total(), pending=pending.total())
    for (state, _), count in observed.items():
        setattr(summary, state, getattr(summary, state) + count)
    summary.reasons = reasons(observed, totals.next_due, next_probe)
    summary.skipped_reasons = reasons(skipped, totals.next_due | before.next_due, next_probe)
    return summary
