"""Finding one URL and its story, and events as users see them."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crawler.errors import NotFoundError, UsageError
from crawler.model import text, urls
from crawler.model.events import SUCCESSES, Discounted, Doubted, Event, Observation
from crawler.model.requests import mark_of
from crawler.model.secrets import mask_secrets
from crawler.model.summary import LeftOut
from crawler.schedule.plan import Policy
from crawler.store.db import codec, hashes, histories
from crawler.store.db.database import Database, to_json
from crawler.store.query import links, stored_sources
from crawler.store.query.records import UrlRecord, chains, entry_sql, id_ranges
from crawler.store.query.url_rows import UrlRow, UrlRows

_HEADER = re.compile(r"([^:]*+): (.*)\r\n")
_MOST_ALIKE = 1000  # redirects to addresses that begin with the one that is looked for
_LOGIN = re.compile(r"(?<=//)[^/\s?#]*@")


class Known(Struct, array_like=True, gc=False):
    """A URL, and what its host has to say about when it is asked for."""

    entry: UrlRecord
    probe_at: float | None
    not_before: float


_KNOWN = f"""SELECT format('[%s,%s,%s]', {entry_sql(histories.WITHOUT_VALIDATORS)},
    json_quote(probe_at), not_before) AS item FROM urls CROSS JOIN hosts ON hosts.id = urls.host"""


def known_pages(db: Database, where: str, values: dict[str, Any]) -> Iterator[list[Known]]:
    sql = f"{_KNOWN} WHERE urls.id BETWEEN :first AND :last AND {where} ORDER BY urls.id"
    for first, last in id_ranges(db):
        yield db.decoded(Known, sql, values | {"first": first, "last": last})


class NotAskedError(NotFoundError):
    def __init__(self, url: str, left_out: LeftOut, found_on: str) -> None:
        super().__init__(f"{url} was not asked for: {left_out.why}. To fetch it:  {links.TAKE_ALL}")
        self.url, self.left_out, self.found_on = url, left_out, found_on


def find(db: Database, url: str) -> UrlRecord:
    """The URL itself; or else the one without its tracking parameters, or one that leads to it."""
    try:
        address = urls.parse(url)[0]
        spellings = [address + (urls.route_of(url) or mark_of(url)), address]
    except urls.InvalidUrlError as error:
        raise UsageError(f"{mask_secrets(url)} is not a URL: {error}") from None
    sql = f"{_KNOWN} WHERE urls.url = ?"
    for name in _stand_ins(db, spellings):
        if found := db.decoded(Known, sql, (name,)):
            return found[0].entry
    raise NotFoundError(f"the store does not know {mask_secrets(url)}")


def _stand_ins(db: Database, spellings: list[str]) -> Iterator[str]:
    """The best first. The last of them take a walk over all URLs."""
    yield from spellings
    plain = [way.removed_from(each) for each in spellings for way in stored_sources.trackings(db)]
    yield from plain
    addresses = list(dict.fromkeys([spellings[-1], *map(urls.without_route, plain)]))
    for address in addresses:
        if unasked := links.why_not_asked(db, address):
            raise NotAskedError(mask_secrets(address), *unasked)
    sql = """SELECT url FROM urls WHERE final_url IN (SELECT value FROM json_each(?))
        ORDER BY delisted, id LIMIT 1"""
    yield from (url for (url,) in db.execute(sql, (to_json(addresses),)))
    # Only the events know the steps on the way, and where a redirect ended badly.
    rest = f"""FROM urls CROSS JOIN events ON seq = coalesce({histories.field("seq")}, last_event)
        WHERE (final_url NOT NULL OR urls.body IS NULL OR state NOT IN {SUCCESSES})
        AND instr(details, CAST(? AS BLOB)) ORDER BY delisted, urls.id LIMIT {_MOST_ALIKE}"""
    for address in addresses:
        for (url,), event in codec.read(db, tuple[str], "urls.url", rest, (address,)):
            hops = event.redirects if isinstance(event, Observation) else ()
            if address in (getattr(event, "final_url", None), *(hop.url for hop in hops)):
                yield url


def url_with_id(db: Database, url_id: int) -> str:
    if (url := db.value("SELECT url FROM urls WHERE id = ?", (url_id,))) is None:
        raise NotFoundError(f"the store has no URL with the number {url_id}")
    return str(url)


def ids_of(db: Database, names: list[str]) -> list[tuple[int, str]]:
    sql = "SELECT urls.id, url FROM json_each(?) CROSS JOIN urls ON url = value"
    return db.execute(sql, (to_json(names),))


class EventRow(Struct, array_like=True, gc=False):
    seq: int
    url: str
    run: int
    event: Event

    def as_dict(self, *, headers: bool = True) -> dict[str, Any]:
        """The event's JSON form. What does not apply is absent."""
        event = self.event
        fields = msgspec.to_builtins(event)
        row: dict[str, Any] = {"seq": self.seq, "url": self.url, "run": self.run, **fields}
        row["at"] = text.timestamp(event.at)
        if not isinstance(event, Observation):
            if isinstance(event, Discounted | Doubted) and event.since:
                row["since"] = text.timestamp(event.since)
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


def story(db: Database, entry: UrlRecord, most: int = -1) -> list[EventRow]:
    events = chains(db, [entry.last_event], most)[entry.last_event]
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
    sources: list[str] = []  # those that hold it
    left_out: LeftOut | None = None


def explain(db: Database, url: str, policy: Policy, now: float, most: int = -1) -> Explanation:
    """With the latest `most` events, or all."""
    with db.snapshot():
        entry = find(db, url)
        why, values = entry.due(policy).explained(entry.history, policy), {"id": entry.id}
        (row,) = UrlRows(db, policy, now).where("urls.id = :id", values)
        sql = """SELECT json_quote(location) AS item FROM sources WHERE id IN (
            SELECT source FROM listings WHERE url = :id UNION SELECT source FROM reach WHERE url = :id)"""
        return Explanation(row, why, story(db, entry, most), db.decoded(str, sql, values))


def fingerprint(db: Database, seq: int) -> str:
    """Kept beside a position, it tells this store from another or from an older copy.

    It is of the event's JSON and not of its row, so it outlasts a change of format.
    """
    found = codec.read(db, tuple[int], "url", "FROM events WHERE seq = ?", (seq,))
    data = "".join(f"{url}{to_json(event)}" for (url,), event in found)
    return hashlib.sha256(data.encode()).hexdigest()[:16]
