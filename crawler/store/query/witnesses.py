"""Other good URLs of a host: the peers that show what is a body's own, and the witnesses to ask."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from crawler.content.losses import Body
from crawler.model import classify, urls
from crawler.model.events import SPELL_STATUS_REASONS, SUCCESSES, Event, Outcome
from crawler.model.history import History
from crawler.model.links import Role
from crawler.model.requests import has_key
from crawler.model.shapes import suffix_of
from crawler.model.visit import Location, Task
from crawler.store.bodies import catalog, packs
from crawler.store.db import codec
from crawler.store.db.database import Database, to_json
from crawler.store.query import links
from crawler.store.query.records import HAS_LINKS, UrlRecord, chains, load

_PEERS, _CANDIDATES, _NEAR_ROWS, _LINKS_TRIED = 5, 10, 200, 2
_NEAR = f"""SELECT json_array(id, url) AS item FROM (SELECT id, url, state FROM urls WHERE url {{}} :url
    AND url >= :low AND url < :high ORDER BY url {{}} LIMIT {_NEAR_ROWS}) WHERE state != 'new'"""


class StoredBody(NamedTuple):
    """Plain data, fit to send to a worker."""

    url: str
    outcome: Outcome
    place: Location | bytes

    def __hash__(self) -> int:
        return hash(self.url)

    def opened(self, folder: Path) -> Body:
        if isinstance(place := self.place, bytes):
            return Body(self.url, self.outcome, place)
        return Body(
            self.url, self.outcome, lambda n: packs.start_of(packs.read_body(folder, place), n)
        )


def was_good(history: History) -> bool:
    state, reason = history.own_state
    return (
        history.good_at is not None and reason not in SPELL_STATUS_REASONS and state != "disallowed"
    )


def task_of(entry: UrlRecord) -> Task:
    body, role = entry.history.body, entry.listing.role
    return Task(entry.id, entry.url, entry.url, body, login=entry.login, role=role)


def last_good(db: Database, entries: Iterable[UrlRecord]) -> dict[int, StoredBody]:
    """By URL id, those that the store holds."""
    seqs = [(entry, entry.history.body.seq) for entry in entries if entry.history.body]
    events = codec.at(db, [seq for _, seq in seqs])
    return _located(db, [(entry, events.get(seq)) for entry, seq in seqs])


def replaced(db: Database, entries: list[UrlRecord]) -> dict[int, StoredBody]:
    """Likewise, the first that each had before. The one just before may have been a wall too."""
    bodies = [(entry, entry.history.body.seq) for entry in entries if entry.history.body]
    stories = chains(db, [seq for _, seq in bodies])
    earlier = [(e, [o for *_, o in stories[seq][:-1] if o.kind == "fetched"]) for e, seq in bodies]
    return _located(db, [(entry, event) for entry, events in earlier for event in reversed(events)])


def _located(db: Database, events: list[tuple[UrlRecord, Event | None]]) -> dict[int, StoredBody]:
    answers = [(entry, e, e.sha256) for entry, e in events if isinstance(e, Outcome) and e.sha256]
    places = catalog.locate(db, [sha256 for *_, sha256 in answers])
    return {
        e.id: StoredBody(e.url, o, places[sha256]) for e, o, sha256 in answers if sha256 in places
    }


def near(db: Database, url: str, turn: int = 0) -> list[UrlRecord]:
    """Some good URLs of its host, from those before and after it. Its own suffix goes first."""
    origin, suffix = urls.origin_of(url), suffix_of(url)
    span = {"url": url, "low": f"{origin}/", "high": f"{origin}0"}
    rows = [
        row
        for side in (("<", "DESC"), (">=", "ASC"))
        for row in db.decoded(tuple[int, str], _NEAR.format(*side), span)
    ]
    # A hash falls in step with no pattern in a list. That of numbers is the same in each process.
    rows.sort(key=lambda row: (suffix_of(row[1]) != suffix, hash((turn, row[0]))))
    entries = load(db, chosen := [url_id for url_id, _ in rows[:_CANDIDATES]])
    return [entries[n] for n in chosen if _is_trusted(entries[n].history)]


def _is_trusted(history: History) -> bool:
    is_doubted = history.doubt is not None and history.doubt.is_believed
    is_good = history.own_state[0] in SUCCESSES or history.host_fault
    return was_good(history) and is_good and not (history.delisted or is_doubted)


def peers_among(bodies: Iterable[StoredBody], body: StoredBody) -> list[StoredBody]:
    kind = classify.media_type(body.outcome.content_type)
    others = {
        other.outcome.sha256: other
        for other in bodies
        if other.url != body.url and classify.media_type(other.outcome.content_type) == kind
    }
    return list(others.values())[:_PEERS]


def to_ask(
    db: Database, suspect: Task, new: list[str], latest: str | None, turn: int
) -> list[Task]:
    """The latest URL to work, what the start page links to, and others by `turn`.

    Those of the suspect's type come first, as files are often served by something else than pages.
    """
    origin = urls.origin_of(suspect.url)
    known = [e for url in (suspect.url, f"{origin}/", f"{origin}/~") for e in near(db, url, turn)]
    named = by_url(db, [latest or "", suspect.url])
    sql = f"""SELECT reach.url AS item FROM urls CROSS JOIN reach ON reach.url = id
        WHERE urls.url >= ?1 || '/' AND urls.url < ?1 || '0' AND role = {Role.START:d} LIMIT 1"""
    starts = load(db, db.decoded(int, sql, (origin,)) if db.value(f"SELECT {HAS_LINKS}") else [])
    for row in links.stored(db, list(starts)).values():
        new = new or links.pages_in(links.as_reading(db, row))[::-1]
    new = [url for url in new if url.startswith(f"{origin}/") and url != suspect.url]
    linked = by_url(db, new[: 4 * _LINKS_TRIED])
    tasks = (
        [task_of(named[latest])] if latest in named and _is_trusted(named[latest].history) else []
    )
    tasks += [
        task_of(linked[url]) if url in linked else Task(None, url, url, login=suspect.login)
        for url in new[: 4 * _LINKS_TRIED]
        if url not in linked or not linked[url].last_event or _is_trusted(linked[url].history)
    ][:_LINKS_TRIED]
    tasks += map(task_of, known)
    types = {
        body.url: classify.media_type(body.outcome.content_type)
        for body in last_good(db, [*named.values(), *linked.values(), *known]).values()
    }
    # A request with a key would be sent with an old token.
    chosen = {t.url: t for t in (*tasks, *map(task_of, starts.values())) if not has_key(t.url)}
    wanted = types.get(suspect.url, "text/html")
    return sorted(chosen.values(), key=lambda task: types.get(task.url, wanted) != wanted)


def by_url(db: Database, wanted: list[str]) -> dict[str, UrlRecord]:
    sql = "SELECT urls.id AS item FROM json_each(?) CROSS JOIN urls ON url = value"
    return {
        entry.url: entry for entry in load(db, db.decoded(int, sql, (to_json(wanted),))).values()
    }
