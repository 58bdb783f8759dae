"""`crawler report`: link health as one HTML page, whose size does not grow with the store."""

import time
from pathlib import Path

from crawler.export.output import single_file
from crawler.model import text
from crawler.observe import charts, pages
from crawler.store.query import health, link_checks
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

_BARS = 90
_FINDINGS_SHOWN = 5000


def write(scan: Scan, dest: Path) -> dict[str, int]:
    """Returns how many URLs are in each class of health."""
    with single_file(scan.db, dest) as file:
        found = health.survey(scan, lambda span: charts.step_for(span, _BARS))
        file.write(_page(scan, found).encode())
    return found.counts


def _page(scan: Scan, found: health.Health) -> str:
    trend = found.trend
    # Selectors choose among URLs, and a finding may be about a file or an anchor.
    latest = link_checks.latest(scan.db) if scan.selector == Selector() else None
    checked_at, check = latest or (0, None)
    return pages.render(
        "report.html",
        health=found,
        check=check,
        checked_at=text.timestamp(checked_at),
        most_findings=_FINDINGS_SHOWN,
        total=sum(found.counts.values()),
        troubles=health.TROUBLES,
        chart=charts.stacked_bars(
            trend.series, trend.start, trend.step, "Links in trouble over time", levels=True
        ),
        store=scan.db.layout.root.name,
        now=text.timestamp(time.time()),
    )
