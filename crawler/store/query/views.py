"""URLs and events as users see them. Each is read in short pages, so no reader holds up a writer."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crawler.errors import NotFoundError, UsageError
from crawler.model import text, urls
from crawler.model.events import Discounted, Event, Observation
from crawler.model.history import History
from crawler.schedule import plan
from crawler.schedule.plan import Policy
from crawler.store.db import codec, hashes, histories
from crawler.store.db.database import Database, to_json
from crawler.store.write.recorder import PAGE, UrlRecord, chain, entry_sql

# Of each source, the rows of its latest read that held the URL.
ROWS = """(SELECT '[' || group_concat(data) || ']' FROM listings AS row
    WHERE row.url = urls.id AND generation = (
        SELECT max(generation) FROM listings WHERE listings.url = urls.id AND source = row.source))"""
_FOUND_ON = """(SELECT json_group_array(url) FROM (
    SELECT page.url FROM found_on CROSS JOIN urls AS page ON page.id = found_on.page
    WHERE target = urls.id AND NOT page.delisted LIMIT 20))"""
_SCAN = 20_000
_HEADER = re.compile(r"([^:]*): (.*)\r\n")
_LOGIN = re.compile(r"(?<=//)[^/\s?#]*@")


class UrlRow(Struct, kw_only=True):
    url: str
    state: str
    reason: str | None
    status: int | None
    sha256: str | None  # of the last good body
    final_url: str | None
    last_seen: str | None
    last_good: str | None
    first_bad: str | None
    next_due: str | None
    failures: int
    dead: bool
    delisted: bool
    opt_outs: tuple[str, ...]
    data: dict[str, Any]  # the other columns of the first row that lists it
    rows: list[dict[str, Any]]  # those of every such row
    found_on: list[str]  # up to 20 of the pages that link to it


class Known(Struct, array_like=True, gc=False):
    """All that the index holds about a URL."""

    entry: UrlRecord
    probe_at: float | None
    not_before: float
    probed_at: float | None
    rows: list[dict[str, Any]] | None
    found_on: list[str]

    def due(self, policy: Policy, now: float) -> float | None:
        return self.entry.due(policy).moment(now, self.probe_at, self.not_before)

    def row(self, policy: Policy, now: float) -> UrlRow:
        history: History = self.entry.history
        seen = text.optional_timestamp(history.seen)
        is_good = history.good_at == history.seen
        return UrlRow(
            url=self.entry.url,
            state=history.state,
            reason=history.reason,
            status=history.status,
            sha256=history.body.sha256 if history.body else None,
            final_url=history.body.final_url if history.body else None,
            last_seen=seen,
            last_good=seen if is_good else text.optional_timestamp(history.good_at),
            first_bad=text.optional_timestamp(history.first_bad),
            next_due=text.optional_timestamp(self.due(policy, now)),
            failures=history.failures,
            dead=plan.is_dead(history, self.entry.position.queue, self.probed_at),
            delisted=history.delisted,
            opt_outs=history.opt_outs,
            data=self.rows[0] if self.rows else {},
            rows=self.rows or [],
            found_on=self.found_on,
        )


def _known(*, rows: str, found_on: str) -> str:
    return f"""SELECT format('[%s,%s,%s,%s,%s,%s]', {entry_sql(histories.WITHOUT_VALIDATORS)},
        json_quote(probe_at), not_before, json_quote(probed_at), coalesce({rows}, 'null'),
        {found_on}) AS item
        FROM urls CROSS JOIN hosts ON hosts.id = urls.host"""


KNOWN = _known(rows=ROWS, found_on=_FOUND_ON)
_FOR_PLANNING = _known(rows="NULL", found_on="'[]'")


def known_pages(db: Database, where: str, values: dict[str, Any]) -> Iterator[list[Known]]:
    """With only what `Known.due` needs."""
    sql = f"""{_FOR_PLANNING} WHERE urls.id > :after AND urls.id <= :after + {_SCAN} AND {where}
        ORDER BY urls.id LIMIT {PAGE}"""
    after, last = 0, db.value("SELECT coalesce(max(id), 0) FROM urls")
    while after < last:
        page = db.decoded(Known, sql, values | {"after": after})
        after = page[-1].entry.id if len(page) == PAGE else after + _SCAN
        if page:
            yield page


def find(db: Database, url: str) -> Known:
    try:
        address = urls.parse(url)[0]
        sql = f"{KNOWN} WHERE urls.url IN (?, ?) ORDER BY urls.url DESC"
        found = db.decoded(Known, sql, (address + urls.route_of(url), address))
    except urls.InvalidUrlError as error:
        raise UsageError(f"{urls.mask_secrets(url)} is not a URL: {error}") from None
    if not found:
        raise NotFoundError(f"the store does not know {urls.mask_secrets(url)}")
    return found[0]


class EventRow(Struct, array_like=True, gc=False):
    seq: int
    url: str
    run: int
    event: Event

    def as_dict(self, *, headers: bool = True) -> dict[str, Any]:
        """The event's JSON form. What does not apply is absent."""
        event = self.event
        row: dict[str, Any] = {"seq": self.seq, "url": self.url, "run": self.run}
        row |= msgspec.to_builtins(event)
        row["at"] = text.timestamp(event.at)
        if isinstance(event, Discounted):
            row["since"] = text.timestamp(event.since)
        if not isinstance(event, Observation):
            return row
        if event.retry_at is not None:
            row["retry_at"] = text.timestamp(event.retry_at)
        row["attempt"] = event.attempt
        if event.status is not None and event.final_url is None:
            row["final_url"] = self.url
        if "redirects" in row:
            row["redirects"] = [
                {"url": url, "status": status} for url, status, _ in row["redirects"]
            ]
        if (sent := row.pop("headers", None)) is not None and headers:
            row["headers"] = header_pairs(sent)
        return row


def header_pairs(headers: str | None) -> list[tuple[str, str]]:
    """Stored headers as names and values, without the login that a Location may hold."""
    if headers and "@" in headers:
        headers = _LOGIN.sub("", headers)
    return _HEADER.findall(headers or "")


def last_seq(db: Database) -> int:
    return int(db.value("SELECT coalesce(max(seq), 0) FROM events"))


def story(db: Database, entry: UrlRecord) -> list[EventRow]:
    events = chain(db, entry.last_event)
    return with_notes(db, [EventRow(seq, entry.url, run, event) for seq, run, event in events])


def with_notes(db: Database, rows: list[EventRow]) -> list[EventRow]:
    """Links are read after the commit, so what went wrong with them is stored beside the event."""
    sql = "SELECT seq, note FROM notes WHERE seq BETWEEN ? AND ?"
    if notes := rows and dict(db.execute(sql, (rows[0].seq, rows[-1].seq))):
        for row in rows:
            if row.seq in notes:
                row.event = replace(row.event, note=notes[row.seq])
    return rows


def body_at(db: Database, entry: UrlRecord, seq: int, *, rendered: bool) -> str | None:
    """The body that an event of this URL brought back, as a relisting can, or else names."""
    named = f"iif(kind = {codec.CODES['rendered']}, events.body, {'dom' if rendered else 'NULL'})"
    sha256: str | None = db.value(
        f"""SELECT {hashes.hex_of(f"coalesce({named}, changes.body, events.body)")}
        FROM events LEFT JOIN changes USING (seq) WHERE seq = ? AND url = ?""",
        (min(seq, 1 << 62), entry.id),
    )
    return sha256


class Explanation(Struct):
    row: UrlRow
    why: str
    events: list[EventRow]


def explain(db: Database, url: str, policy: Policy, now: float) -> Explanation:
    with db.snapshot():
        known = find(db, url)
        entry = known.entry
        why = entry.due(policy).explained(entry.history, policy)
        return Explanation(known.row(policy, now), why, story(db, entry))


def fingerprint(db: Database, seq: int) -> str:
    """Kept beside a position, it tells this store from another or from an older copy.

    It is of the event's JSON and not of its row, so it outlasts a change of format.
    """
    found = codec.read(db, tuple[int], "url", "FROM events WHERE seq = ?", (seq,))
    data = "".join(f"{url}{to_json(event)}" for (url,), event in found)
    return hashlib.sha256(data.encode()).hexdigest()[:16]
