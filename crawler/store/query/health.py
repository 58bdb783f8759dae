"""How the links stand, now and over time. Memory is a few bytes for each URL."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from msgspec import Struct

from crawler.model import text
from crawler.model.events import SUCCESSES, Observation
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.histories import IS_DEAD
from crawler.store.query import url_rows
from crawler.store.query.links import count_links_to, targets_of
from crawler.store.query.scan import Scan

CLASSES = ("unchecked", "ok", "dead", "broken", "blocked", "flaky")
_UNCHECKED, _OK, _DEAD, _BROKEN, _BLOCKED, _FLAKY = range(len(CLASSES))
TROUBLES = CLASSES[_DEAD:]

_HOSTS_SHOWN = 50
_PAGES_SHOWN, _LINKS_A_PAGE = 100, 10
_URLS_SHOWN = 500
# The server, or a setting of ours, keeps us out. That says nothing about the link.
_KEPT_OUT = """'forbidden', 'unauthorized', 'legal', 'blocked', 'throttled', 'robots', 'private_address',
    'too_large', 'login_page'"""
_REDIRECTS = f"class = {_OK} AND has_moved"
_ANSWER = f"coalesce({histories.field('seq')}, urls.last_event)"


def _class_of(state: str) -> str:
    return f"""CASE WHEN {state} IN ('fetched', 'unchanged') THEN {_OK}
        WHEN {state} = 'new' THEN {_UNCHECKED}
        WHEN reason IN ({_KEPT_OUT}) THEN {_BLOCKED}
        WHEN {state} IN ('failed', 'deferred')
            OR reason IN ('budget_spent', 'error_page', 'empty_body', 'empty_shell') THEN {_FLAKY}
        ELSE {_BROKEN} END"""


class LinkHealth(Struct):
    url: str
    health: str
    reason: str | None
    status: int | None
    last_good: str | None
    first_bad: str | None
    final_url: str | None
    found_on: list[str]  # as many as the store keeps
    page_count: int


class Trend(Struct):
    """For each class of trouble, how many URLs were in it at the end of each step."""

    start: float
    step: float
    series: dict[str, list[int]]


class Health(Struct):
    counts: dict[str, int]
    trend: Trend
    reasons: list[tuple[str, str, int]]  # class, reason, URLs
    hosts: list[tuple[Any, ...]]  # origin, URLs, and those in each class of trouble
    host_count: int
    # A page, the number of its dead and broken links, and some of those.
    pages: list[tuple[str, int, list[LinkHealth]]]
    page_count: int
    links: dict[str, list[LinkHealth]]  # by class; of the working ones, those that redirect
    redirected: int


def survey(scan: Scan, step_for: Callable[[float], float]) -> Health:
    db = scan.db
    _classify(scan)
    totals = dict(db.execute("SELECT class, count(*) FROM health GROUP BY class"))
    reasons = db.execute(
        f"""SELECT class, reason, count(*) FROM health WHERE class >= {_DEAD}
        GROUP BY 1, 2 ORDER BY 1, 3 DESC"""
    )
    sums = ", ".join(f"sum(class = {number})" for number in range(_DEAD, len(CLASSES)))
    hosts = db.execute(
        f"""SELECT count(*) OVER (), (SELECT origin FROM hosts WHERE id = host), count(*), {sums}
        FROM health GROUP BY host HAVING max(class) >= {_DEAD}
        ORDER BY sum(class IN ({_DEAD}, {_BROKEN})) DESC, sum(class >= {_DEAD}) DESC, host
        LIMIT {_HOSTS_SHOWN}"""
    )
    shown = {name: f"class = {CLASSES.index(name)}" for name in TROUBLES} | {"ok": _REDIRECTS}
    firsts = (f"SELECT id FROM health WHERE {each} LIMIT {_URLS_SHOWN}" for each in shown.values())
    page_counts = count_links_to(
        db,
        f"SELECT id FROM health WHERE class IN ({_DEAD}, {_BROKEN})",
        [url_id for sql in firsts for (url_id,) in db.execute(sql)],
    )
    pages = db.execute(
        f"""SELECT count(*) OVER (), page, url, links FROM link_counts CROSS JOIN urls ON id = page
        WHERE NOT delisted ORDER BY links DESC, page LIMIT {_PAGES_SHOWN}"""
    )
    return Health(
        counts={name: totals.get(number, 0) for number, name in enumerate(CLASSES)},
        trend=_trend(scan, step_for),
        reasons=[(CLASSES[number], reason, count) for number, reason, count in reasons],
        hosts=[row[1:] for row in hosts],
        host_count=hosts[0][0] if hosts else 0,
        pages=[(url, n, _broken_on(db, page)) for _, page, url, n in pages],
        page_count=pages[0][0] if pages else 0,
        links={name: _links(db, each, _URLS_SHOWN, page_counts) for name, each in shown.items()},
        redirected=db.value(f"SELECT count(*) FROM health WHERE {_REDIRECTS}"),
    )


def _classify(scan: Scan) -> None:
    """Into a table of this connection's own, so that all figures are of the same moments."""
    db, (where, values) = scan.db, scan.selector.for_urls()
    db.execute(
        "CREATE TEMP TABLE health(id INTEGER PRIMARY KEY, host, class, reason, last_event, has_moved)"
    )
    sql = f"""INSERT INTO health SELECT id, host,
            CASE WHEN state NOT IN ('new', 'fetched', 'unchanged') AND {IS_DEAD} THEN {_DEAD}
            ELSE {_class_of("state")} END, reason, last_event,
            iif(body IS NULL, (SELECT {codec.names_field("final_url")} FROM events WHERE seq = {_ANSWER}),
                final_url IS NOT NULL)
        FROM urls WHERE id > :low AND id <= :high AND NOT delisted AND {where}"""
    for bounds in scan.spans(0, db.last_id("urls")):
        db.execute(sql, values | bounds)


def _broken_on(db: Database, page: int) -> list[LinkHealth]:
    targets = targets_of(db, page)
    condition = f"class IN ({_DEAD}, {_BROKEN}) AND health.id IN ({','.join(map(str, targets))})"
    return _links(db, condition, _LINKS_A_PAGE, {})


def _links(
    db: Database, condition: str, most: int, page_counts: dict[int, int]
) -> list[LinkHealth]:
    rows = db.execute(
        f"""SELECT {_ANSWER}, id, url, class, health.reason, status, {histories.GOOD_AT},
            {histories.field("first_bad")}, {url_rows.FOUND_ON}
        FROM health CROSS JOIN urls USING (id) WHERE {condition} ORDER BY health.id LIMIT {most}"""
    )
    answers, stamp, links = codec.at(db, {row[0] for row in rows}), text.optional_timestamp, []
    for seq, url_id, url, number, reason, status, good, bad, found_on in rows:
        final_url, pages = (
            getattr(answers.get(seq), "final_url", None),
            from_json(found_on, list[str]),
        )
        facts = url, CLASSES[number], reason, status, stamp(good), stamp(bad), final_url
        links.append(LinkHealth(*facts, pages, max(page_counts.get(url_id, 0), len(pages))))
    return links


# A link that is now confirmed dead counts as dead from the day it first failed.
_KIND = f"'{to_json(codec.KIND_NAMES)}' ->> kind"
_TURNS = f"""SELECT format('[%d,%s,%d,%s]', url, at, CASE
        WHEN seq = last_event THEN class
        WHEN name = 'discounted' THEN -1
        WHEN class = {_DEAD}
            AND at >= (SELECT {histories.field("first_bad")} FROM urls WHERE id = events.url)
            THEN {_DEAD}
        WHEN name = 'corrected' AND reason IS NULL THEN {_OK}
        ELSE {_class_of("name")} END,
        iif(seq = last_event OR name IN {SUCCESSES}, 'null', {codec.PACKED})) AS item
    FROM (SELECT events.*, last_event, class, {_KIND} AS name
        FROM events CROSS JOIN health ON health.id = events.url
        WHERE seq > :low AND seq <= :high AND seq <= last_event
            AND (class >= {_DEAD} OR seq < last_event OR previous IS NOT NULL)) AS events
    WHERE seq = last_event OR name NOT IN ('delisted', 'relisted', 'carried')
    ORDER BY seq"""


def _turns(db: Database, bounds: dict[str, int]) -> Iterator[tuple[int, float, int]]:
    """Left out: attempts that were followed at once by another, and what our own outages caused."""
    rows = db.decoded(tuple[int, float, int, codec.Packed | None], _TURNS, bounds)
    events = iter(codec.decode(db, [row[3] for row in rows if row[3]]))
    for url, at, number, packed in rows:
        event = next(events) if packed else None
        if not (isinstance(event, Observation) and (event.round_open or event.blame == "us")):
            yield url, at, number


def _trend(scan: Scan, step_for: Callable[[float], float]) -> Trend:
    db, last = scan.db, scan.db.value("SELECT coalesce(max(last_event), 0) FROM health")
    first_at, last_at = (
        db.value("SELECT at FROM events WHERE seq = ?", (seq,)) or 0 for seq in (1, last)
    )
    step = step_for(max(last_at - first_at, 1))
    start = first_at // step * step
    steps = max(int((last_at - start) // step), 0) + 1
    moves = [[0] * steps for _ in CLASSES]
    current = bytearray(db.last_id("health") + 1)
    settled = bytearray(current)  # the class before a run of failures, should that be our fault
    for bounds in scan.spans(0, last):
        for url, at, number in _turns(db, bounds):
            number = settled[url] if number < 0 else number
            index = min(max(int((at - start) // step), 0), steps - 1)
            moves[current[url]][index] -= 1
            moves[number][index] += 1
            current[url] = number
            if number != _FLAKY:
                settled[url] = number
    series = {name: list(accumulate(moves[CLASSES.index(name)])) for name in TROUBLES}
    return Trend(start, step, series)
