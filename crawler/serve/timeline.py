"""Outcomes over time, read from the events at a cost that does not grow with their number.

Events are numbered in the order of their times, near enough, so bisection finds where each bar
begins. A bar with many events is split among the kinds by a sample of them.
"""

import math
from bisect import bisect_left
from itertools import pairwise

from msgspec import Struct

from crawler.model.events import KINDS
from crawler.model.settings import MINUTE
from crawler.observe.charts import step_for
from crawler.store.db.codec import KIND_NAMES
from crawler.store.db.database import Database, to_json

_BARS = 72
_SAMPLE = 400
# Its multiples spread evenly, and fall in step with no pattern in a list.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Timeline(Struct):
    start: float
    step: float
    series: dict[str, list[int]]
    sampled: bool


def timeline(db: Database, now: float, span: float | None) -> Timeline:
    """Of the last `span` seconds, or of all the store's life."""

    def moment_of(seq: int) -> float:
        return float(db.value("SELECT at FROM events WHERE seq >= ? LIMIT 1", (seq,)))

    seqs = range(1, db.last_id("events") + 1)
    if span is None:
        span = max(now - moment_of(1) if seqs else 0, MINUTE)
    step = step_for(span, _BARS)
    steps = range(int((now - span) // step), int(now // step) + 1)
    edges = [0]
    for count in steps:
        edges.append(bisect_left(seqs, count * step, lo=edges[-1], key=moment_of))
    bars = [seqs[first:end] for first, end in pairwise([*edges[1:], len(seqs)])]
    counts = [_kinds(db, bar) for bar in bars]
    series = {kind: [bar.get(kind, 0) for bar in counts] for kind in KINDS}
    return Timeline(steps[0] * step, step, series, any(len(bar) > _SAMPLE for bar in bars))


def _kinds(db: Database, seqs: range) -> dict[str, int]:
    sample = list(seqs[:_SAMPLE])
    if len(seqs) > _SAMPLE:
        sample = [seqs[int(n * _GOLDEN_RATIO % 1 * len(seqs))] for n in range(_SAMPLE)]
    rows = db.execute(
        "SELECT kind, count(*) FROM json_each(?) CROSS JOIN events ON seq = value GROUP BY 1",
        (to_json(sample),),
    )
    return {KIND_NAMES[kind]: round(count * len(seqs) / len(sample)) for kind, count in rows}
