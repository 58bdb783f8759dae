"""`crawler report`: link health as one HTML page, whose size grows only with a check's bad targets."""

import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from msgspec.structs import astuple

from crawler.export.output import single_file
from crawler.model import text
from crawler.model.findings import CheckResult
from crawler.observe import charts, templating
from crawler.store.query import health, link_checks, totals
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.views import link_texts

_BARS = 90
_PLACES_SHOWN = 5000  # of a check's findings, shared among their targets
_MOST_PLACES = 100
_PAGES_A_URL = 3  # that are shown at once, and with the link's text


def write(scan: Scan, dest: Path) -> dict[str, int]:
    """Returns how many URLs are in each class of health, and a check's number of `findings`."""
    # Selectors choose among URLs, and a finding may be about a file or an anchor.
    latest = link_checks.latest(scan.db) if scan.selector == Selector() else None
    checked_at, check = latest or (0, None)
    with single_file(scan.db, dest) as file:
        found = health.survey(scan, lambda span: charts.step_for(span, _BARS))
        file.write(_page(scan, found, check, checked_at).encode())
    return found.counts | (
        {"findings": len(check.findings)} if isinstance(check, CheckResult) else {}
    )


def _page(
    scan: Scan, found: health.Health, check: CheckResult | str | None, checked_at: float
) -> str:
    trend, findings = found.trend, check.findings if isinstance(check, CheckResult) else []
    targets = [list(group) for _, group in groupby(findings, lambda f: (f.verdict, f.subject))]
    return templating.render(
        "report.html",
        health=found,
        check=check,
        checked_at=text.timestamp(checked_at),
        targets=targets,
        skipped=sum(astuple(check.skipped)) if isinstance(check, CheckResult) else 0,
        places_a_target=max(min(_PLACES_SHOWN // (len(targets) or 1), _MOST_PLACES), _PAGES_A_URL),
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
