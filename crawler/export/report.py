"""`crawler report`: link health as one HTML page, whose size does not grow with the store."""

import time
from collections import defaultdict
from pathlib import Path

from crawler.export.output import single_file
from crawler.model import text
from crawler.observe import charts, templating
from crawler.store.query import health, link_checks, totals
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.views import link_texts

_BARS = 90
_FINDINGS_SHOWN = 5000
_PAGES_A_URL = 3  # that are shown at once, and with the link's text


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
    return templating.render(
        "report.html",
        health=found,
        check=check,
        checked_at=text.timestamp(checked_at),
        most_findings=_FINDINGS_SHOWN,
        total=sum(found.counts.values()),
        selection=scan.selector.described(),
        all_urls=totals.listed(scan.db),
        pages_a_url=_PAGES_A_URL,
        texts=link_texts.find(scan.db, _shown_links(found)),
        troubles=health.TROUBLES,
        chart=charts.stacked_bars(
            trend.series, trend.start, trend.step, "Links in trouble over time", levels=True
        ),
        store=scan.db.layout.root.name,
        now=text.timestamp(time.time()),
    )


def _shown_links(found: health.Health) -> dict[str, set[str]]:
    targets = defaultdict[str, set[str]](set)
    for page, _, links in found.pages:
        targets[page].update(link.url for link in links)
    for link in (link for links in found.links.values() for link in links):
        for page in link.found_on[:_PAGES_A_URL]:
            targets[page].add(link.url)
    return targets
