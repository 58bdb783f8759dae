"""The status server's pages. Each is made from the store and a query, and comes with its status."""

import time
from collections.abc import Callable, Mapping

from crawler.errors import NotFoundError, UsageError
from crawler.model import text
from crawler.model.event_text import facts_about
from crawler.model.events import KINDS
from crawler.model.settings import DAY, HOUR, MINUTE
from crawler.model.summary import Progress
from crawler.model.urls import origin_of
from crawler.observe import charts, templating
from crawler.observe.timeline import timeline
from crawler.schedule.plan import Policy
from crawler.store.db.counting import BAD_STATES
from crawler.store.db.database import Database
from crawler.store.query import event_rows, url_rows
from crawler.store.query.links import MOST_REFERRERS
from crawler.store.query.selector import Selector
from crawler.store.query.status import status

Query = Mapping[str, str]
PageMaker = Callable[[Database, Policy, Query], tuple[int, str]]

_SPANS = {"5m": 5 * MINUTE, "hour": HOUR, "day": DAY, "month": 30 * DAY, "all": None}
_EVENTS_SHOWN, _URLS_SHOWN, _LISTED = 200, 100, 12


def _render(template: str, query: str = "", **values: object) -> str:
    return templating.render(template, query=query, now=text.timestamp(time.time()), **values)


def _number(query: Query, name: str) -> int:
    value = query.get(name, "0")
    if not value.isdecimal() or len(value) > 18:
        raise UsageError(f"{name} is a whole number")
    return int(value)


def overview(
    store: str, progress: Progress, stuck: list[str], db: Database, policy: Policy, query: Query
) -> tuple[int, str]:
    span, now = query.get("span", "all"), time.time()
    if span not in _SPANS:
        raise UsageError(f"span is one of {', '.join(_SPANS)}")
    past = timeline(db, now, _SPANS[span])
    return 200, _render(
        "status.html",
        store=store,
        progress=progress,
        stuck=stuck,
        status=status(db, policy, now),
        states=(*KINDS, "new"),
        bad_states=",".join(BAD_STATES),
        most_listed=_LISTED,
        spans=_SPANS,
        span=span,
        timeline=past,
        chart=charts.stacked_bars(past.series, past.start, past.step, "Outcomes over time"),
    )


def url(db: Database, policy: Policy, query: Query) -> tuple[int, str]:
    typed = query.get("url", "")
    try:
        name = event_rows.url_with_id(db, _number(query, "id")) if "id" in query else typed.strip()
        found = event_rows.explain(db, name, policy, time.time())
    except (NotFoundError, UsageError) as error:
        code = 404 if isinstance(error, NotFoundError) else 400
        return code, _render("url.html", typed, error=str(error))
    latest = reversed(found.events[-_EVENTS_SHOWN:])
    return 200, _render(
        "url.html",
        typed,
        error=None,
        row=found.row,
        why=found.why,
        sources=found.sources,
        host=origin_of(found.row.url),
        found_on=event_rows.ids_of(db, found.row.found_on),
        most_pages=MOST_REFERRERS,
        events=[(row.as_dict(), facts_about(row.event)) for row in latest],
        total=len(found.events),
    )


def urls(db: Database, policy: Policy, query: Query) -> tuple[int, str]:
    chosen = {name: query[name] for name in ("host", "state", "reason") if query.get(name)}
    selector = Selector(**{name: tuple(value.split(",")) for name, value in chosen.items()})  # type: ignore[arg-type]
    where, values = selector.for_urls()
    rest = f"urls.id > :after AND {where} ORDER BY urls.id LIMIT {_URLS_SHOWN + 1}"
    values["after"] = _number(query, "after")
    found = url_rows.UrlRows(db, policy, time.time()).where(rest, values)
    ids = [url_id for url_id, _ in event_rows.ids_of(db, [row.url for row in found])]
    rows = list(zip(ids, found, strict=True))[:_URLS_SHOWN]
    following = chosen | {"after": str(rows[-1][0])} if len(found) > len(rows) else None
    return 200, _render("urls.html", selector=selector, rows=rows, following=following)
