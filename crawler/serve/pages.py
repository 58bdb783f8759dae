"""What the status server's pages show, read from the store. Each gives the values for its template."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

import apsw

from crawler.errors import NotFoundError, StoreError, UsageError
from crawler.export.url_listing import UrlListing
from crawler.model.event_text import facts_about
from crawler.model.events import KINDS
from crawler.model.settings import DAY, HOUR, MINUTE, Settings, TextView
from crawler.model.urls import looks_like_url, origin_of
from crawler.observe import charts
from crawler.schedule.plan import Policy
from crawler.search.index import SearchIndex
from crawler.serve.texts import VERSIONS_COMPARED
from crawler.serve.timeline import timeline
from crawler.store.db.counting import BAD_STATES
from crawler.store.db.database import Database
from crawler.store.query import changes, event_rows, requests, url_rows, versions
from crawler.store.query.links import MOST_REFERRERS
from crawler.store.query.private import is_private, private_origins
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.status import status

Query = Mapping[str, str]
Values = dict[str, Any]

_BARE_URL = re.compile(r"[\w-]+[.:][\w.:-]+(?:/\S*)?")
_SPANS = {"5m": 5 * MINUTE, "hour": HOUR, "day": DAY, "month": 30 * DAY, "all": None}
_EVENTS_SHOWN, _URLS_SHOWN, _CHANGES_SHOWN, _LISTED = 200, 100, 8, 12


def _number(query: Query, name: str) -> int:
    value = query.get(name, "0")
    if not value.isdecimal() or len(value) > 18:
        raise UsageError(f"{name} is a whole number")
    return int(value)


def overview(query: Query, db: Database, policy: Policy) -> Values:
    span, now = query.get("span", "all"), time.time()
    if span not in _SPANS:
        raise UsageError(f"span is one of {', '.join(_SPANS)}")
    past = timeline(db, now, _SPANS[span])
    return {
        "store": db.layout.root.name,
        "status": status(db, policy, now),
        "states": (*KINDS, "new"),
        "bad_states": ",".join(BAD_STATES),
        "most_listed": _LISTED,
        "spans": _SPANS,
        "span": span,
        "timeline": past,
        "chart": charts.stacked_bars(past.series, past.start, past.step, "Outcomes over time"),
    }


def contents(settings: Settings, db: Database, policy: Policy) -> Values:
    """The folder and the recent changes. Unlike the rest of the overview, this walks over all files."""
    listing, documents = UrlListing(Scan(db, Selector()), policy, settings), None
    folder = {"path": listing.folder, "view": None, "files": 0, "seq": 0}
    # A folder that is new, or can't be written, may have no index to read. Its writer says why.
    with suppress(StoreError, apsw.SQLError):
        if listing.has_paths:
            with listing.index() as index:
                written = "FROM files WHERE input != ''"
                folder |= {"view": index.meta("view"), "seq": index.meta("seq") or 0}
                folder["files"] = index.value(f"SELECT count(*) {written}")
                # Most new bodies differ only in a token, and a text folder knows which don't.
                if folder["view"] in get_args(TextView):
                    sql = f"SELECT version ->> 1 {written} ORDER BY 1 DESC LIMIT ?"
                    documents = [seq for (seq,) in index.execute(sql, (_CHANGES_SHOWN,)) if seq]
    return {
        "folder": folder | {"is_behind": folder["seq"] != db.last_id("events")},
        "changes": changes.latest(db, _CHANGES_SHOWN, documents),
        "has_documents": documents is not None,
    }


def url(query: Query, settings: Settings, db: Database, policy: Policy) -> Values:
    name = (
        event_rows.url_with_id(db, _number(query, "id")) if "id" in query else query.get("url", "")
    )
    found = event_rows.explain(db, name.strip(), policy, time.time(), _EVENTS_SHOWN)
    row, listing = found.row, UrlListing(Scan(db, Selector()), policy, settings)
    with suppress(StoreError):
        listing.add_to(found)
    bodies = versions.latest(db, row.url, VERSIONS_COMPARED)

    # Asked after all else was read, as a host is marked before its first request with credentials.
    def is_hidden(url: str) -> bool:
        return not settings.serve.show_private and is_private(db, url)

    if hides := is_hidden(row.url):
        row.path = None  # a server may have named the file
    if any(map(is_hidden, requests.pages_giving_data(db, row.url))):
        row.data = {}
    return {
        "row": row,
        "why": found.why,
        "sources": found.sources,
        "left_out": found.left_out,
        "folder": listing.folder,
        "is_private": hides,
        "versions": () if hides else bodies,
        "host": origin_of(row.url),
        "found_on": event_rows.ids_of(db, row.found_on),
        "most_pages": MOST_REFERRERS,
        "events": [(each.as_dict(), facts_about(each.event)) for each in reversed(found.events)],
        "has_more_events": len(found.events) == _EVENTS_SHOWN,
    }


def search(settings: Settings, db: Database, _policy: Policy) -> Values:
    private = settings.serve.show_private
    return {
        "indexed": SearchIndex(settings, private=private).share_built(db),
        "hides_some": not private and bool(private_origins(db)),
    }


def url_meant(typed: str, db: Database, _policy: Policy) -> str | None:
    """What is typed may be a URL, also without its scheme."""
    if looks_like_url(typed):
        return typed
    for url in (f"https://{typed}", f"http://{typed}") if _BARE_URL.fullmatch(typed) else ():
        with suppress(NotFoundError, UsageError):
            event_rows.find(db, url)
            return url
    return None


def urls(query: Query, db: Database, policy: Policy) -> Values:
    chosen = {name: query[name] for name in ("host", "state", "reason") if query.get(name)}
    selector = Selector(**{name: tuple(value.split(",")) for name, value in chosen.items()})  # type: ignore[arg-type]
    where, values = selector.for_urls()
    rest = f"urls.id > :after AND {where} ORDER BY urls.id LIMIT {_URLS_SHOWN + 1}"
    values["after"] = _number(query, "after")
    found = url_rows.UrlRows(db, policy, time.time()).where(rest, values)
    ids = [url_id for url_id, _ in event_rows.ids_of(db, [row.url for row in found])]
    rows = list(zip(ids, found, strict=True))[:_URLS_SHOWN]
    following = chosen | {"after": str(rows[-1][0])} if len(found) > len(rows) else None
    return {"selector": selector, "rows": rows, "following": following}
