"""Appending events, and keeping the index in step with them.

Invariant: a URL's row is `fold` of its events, placed in the queue under one policy. Whatever
changes either goes through `UrlUpdates`, inside the caller's transaction.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from crawler.model.events import Event, Observation, Outcome
from crawler.model.history import History, fold, looks_back, replay
from crawler.model.settings import NEVER
from crawler.schedule import plan
from crawler.schedule.plan import Due, Listing, Policy, Position, Queue
from crawler.schedule.retry import events_for_attempt
from crawler.schedule.scope import Role
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, to_json

PAGE = 2000
_PARKED = Queue.PARKED  # looking a member up is slow
HAS_LINKS = "EXISTS (SELECT 1 FROM reach)"

# What the sources say about the URL `urls.id`. Of a list being re-read, the newer rows count.
# SQLite answers the tests of whole tables once for each statement.
LISTING = f"""json_array(
    iif(EXISTS (SELECT 1 FROM sources WHERE revisit IS NOT NULL), (SELECT min(revisit) FROM sources
        WHERE id IN (SELECT source FROM listings WHERE url = urls.id
            UNION ALL SELECT source FROM reach WHERE url = urls.id))),
    (SELECT checksum FROM listings WHERE url = urls.id AND checksum IS NOT NULL
        ORDER BY source DESC, generation DESC LIMIT 1),
    iif({HAS_LINKS}, (SELECT max(role) FROM reach WHERE url = urls.id
        AND (role >= {Role.PAGE} OR NOT EXISTS (SELECT 1 FROM listings WHERE url = urls.id)))),
    iif({HAS_LINKS}, (SELECT min(options ->> 'every') FROM reach JOIN sources ON id = source
        WHERE url = urls.id AND role >= {Role.SITEMAP})))"""


def entry_sql(history: str) -> str:
    """SQL for the row `urls` as the JSON of a `UrlRecord`."""
    return f"""format('[%d,%s,%d,%d,%d,%d,%s,%s,%s,%s]', urls.id, json_quote(urls.url), urls.host,
        want, last_event, urls.body, {histories.POSITION}, {history}, {LISTING}, json_quote(login))"""


_LOAD = f"""SELECT {entry_sql(histories.HISTORY)} AS item
    FROM json_each(?) CROSS JOIN urls ON urls.id = value"""

# How a URL stands in this run: its state, its reason, and whether it is still due.
RunState = tuple[str, str | None, bool]
EventChain = list[tuple[int, int, Event]]  # one URL's (seq, run, event), oldest first


class UrlRecord(Struct, array_like=True, gc=False):
    id: int
    url: str
    host: int
    want: int
    last_event: int  # 0 without one
    body_id: int  # likewise
    position: Position  # as it is stored
    history: History
    listing: Listing
    login: str | None

    def due(self, policy: Policy) -> Due:
        return plan.due(self.history, self.listing, self.want, policy)


def chains(db: Database, last_events: list[int], most: int = -1) -> dict[int, EventChain]:
    """The events that lead up to each of these, `most` in all. Each names the one before it."""
    rest = """FROM (WITH RECURSIVE chain(last, link) AS (
            SELECT value, value FROM json_each(?)
            UNION ALL SELECT last, previous FROM chain CROSS JOIN events ON seq = link
            WHERE previous < link LIMIT ?
        ) SELECT * FROM chain) CROSS JOIN events ON seq = link ORDER BY seq"""
    stories: dict[int, EventChain] = {last: [] for last in last_events}
    values = to_json(last_events), most
    for (last, seq, run), event in codec.read(
        db, tuple[int, int, int], "last, seq, run", rest, values
    ):
        stories[last].append((seq, run, event))
    return stories


def chain(db: Database, last_event: int) -> EventChain:
    return chains(db, [last_event])[last_event]


def event_at(db: Database, seq: int) -> Event:
    return codec.at(db, [seq])[seq]


def load(db: Database, ids: Iterable[int]) -> dict[int, UrlRecord]:
    return {entry.id: entry for entry in db.decoded(UrlRecord, _LOAD, (to_json(sorted(set(ids))),))}


def id_pages(db: Database, condition: str = "true") -> Iterator[list[int]]:
    after = 0
    sql = f"SELECT id AS item FROM urls WHERE id > ? AND ({condition}) ORDER BY id LIMIT {PAGE}"
    while ids := db.decoded(int, sql, (after,)):
        yield ids
        after = max(ids)


class Recorder:
    """The writing connection, with the run and the policy that it writes under."""

    def __init__(self, db: Database, run: int, policy: Policy) -> None:
        self.db = db
        self.run = run
        self.policy = policy
        # No event makes a URL due this early, or a pass that takes what is due then might not end.
        self.pass_started_at = 0.0
        self.run_states: Counter[RunState] = Counter()

    def entries(self, ids: Iterable[int]) -> "UrlUpdates":
        return UrlUpdates(self, load(self.db, ids))

    def append(self, events: Sequence[tuple[int, Event]]) -> None:
        if not events:
            return
        entries = self.entries({url_id for url_id, _ in events})
        for url_id, event in events:
            entries.append(entries.by_id[url_id], event)
        entries.save()

    def replan(self, condition: str, now: float = NEVER) -> None:
        for ids in id_pages(self.db, f"last_event IS NOT NULL AND ({condition})"):
            self.reschedule(ids, now)

    def reschedule(self, ids: Iterable[int], now: float = NEVER) -> None:
        """What a wrong clock recorded as later than `now` is planned as if seen at `now`."""
        moved, count = [], self.db.deltas.count
        for entry in load(self.db, ids).values():
            history, position = entry.history, self.position(entry)
            if now < history.seen and now < position.time:
                position = min(Position.at(position.time - (history.seen - now)), entry.position)
            if position != entry.position:
                moved.append((entry.id, position.queue, histories.due_column(position)))
                count(entry.host, history.state, history.reason, entry.position, -1)
                count(entry.host, history.state, history.reason, position, 1)
        self.db.write_rows(
            "UPDATE urls SET (queue, due) = (column2, column3) FROM ({rows}) WHERE id = column1",
            moved,
        )

    def position(self, entry: UrlRecord) -> Position:
        position = plan.due(entry.history, entry.listing, entry.want, self.policy).position
        if 0 < position.time <= self.pass_started_at and entry.history.run == self.run:
            return Position.at(self.pass_started_at + 0.001)
        return position


class UrlUpdates:
    """Some URLs' rows, loaded to have events added to them."""

    def __init__(self, recorder: Recorder, by_id: dict[int, UrlRecord]) -> None:
        self.by_id = by_id
        self._recorder = recorder
        self._db = db = recorder.db
        self._seq: int = db.value("SELECT coalesce(max(seq), 0) FROM events")
        self._events: list[codec.Logged] = []
        self.changes: list[tuple[int, str | None, str | None, str | None, str | None]] = []
        db.hashes.ids |= {
            e.history.body.sha256: e.body_id for e in by_id.values() if e.history.body
        }
        self._count(-1)

    def observe(self, entry: UrlRecord, outcome: Outcome) -> list[Outcome]:
        is_parked = entry.position.queue is _PARKED
        events = events_for_attempt(
            entry.history, outcome, self._recorder.policy.retry, is_parked=is_parked
        )
        for event in events:
            self.append(entry, event)
        return events

    def append(self, entry: UrlRecord, event: Event) -> None:
        self._seq += 1
        run, previous = self._recorder.run, entry.last_event or None
        self._events.append(codec.Logged(self._seq, entry.id, previous, run, event, entry.host))
        if entry.want and isinstance(event, Observation) and not event.round_open:
            entry.want = 0
        self.apply(entry, self._seq, run, event)

    def apply(self, entry: UrlRecord, seq: int, run: int, event: Event) -> None:
        """Bring a row up to date with an event. `reindex` replays the log through this."""
        before, entry.last_event = entry.history.current, seq
        dom_before = entry.history.current_dom if entry.history.dom else None
        if looks_back(event):
            self._write_events()
            entry.history = replay(chain(self._db, seq))
        else:
            fold(entry.history, seq, run, event)
        after, dom = entry.history.current, entry.history.current_dom if entry.history.dom else None
        if after != before or dom != dom_before:
            self.changes.append((seq, after, before, dom, dom_before))

    def _write_events(self) -> None:
        codec.write(self._db, self._events)
        self._events.clear()

    def save(self) -> None:
        self._write_events()
        db, entries = self._db, self.by_id.values()
        bodies = [entry.history.body.sha256 if entry.history.body else None for entry in entries]
        db.hashes.include(bodies + [sha256 for row in self.changes for sha256 in row[1:] if sha256])
        ids, holders, rows = db.hashes.ids, db.deltas.holders, []
        db.write_rows(
            "INSERT OR FAIL INTO changes {rows}",
            [(seq, ids[a], ids[b], ids[c], ids[d]) for seq, a, b, c, d in self.changes],
        )
        for entry, sha256 in zip(entries, bodies, strict=True):
            entry.position, body_id = self._recorder.position(entry), ids[sha256]
            if (body_id or 0) != entry.body_id:
                holders[entry.body_id] -= 1
                entry.body_id = body_id or 0
                holders[entry.body_id] += 1
            columns = histories.columns(
                entry.history, entry.want, entry.position, entry.last_event, body_id
            )
            rows.append((entry.id, *columns))
        histories.save(db, rows)
        db.hashes.trim()
        self._count(1)

    def _count(self, sign: int) -> None:
        run, run_states, count = (
            self._recorder.run,
            self._recorder.run_states,
            self._db.deltas.count,
        )
        alike = Counter(
            [
                (e.host, e.history.state, e.history.reason, e.position, e.history.run == run)
                for e in self.by_id.values()
            ]
        )
        for (host, state, reason, position, is_of_this_run), urls in alike.items():
            count(host, state, reason, position, sign * urls)
            if is_of_this_run and position.queue != Queue.DELISTED:
                run_states[state, reason, position.queue < Queue.TIMED] += sign * urls
