"""Appending events, and keeping the index in step with them.

Invariant: a URL's row is `fold` of its events, placed in the queue under one policy. Whatever
changes either goes through `Entries`, inside the caller's transaction.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from crawler.model.events import Event, Observation, Outcome
from crawler.model.history import History, fold, looks_back, replay
from crawler.model.settings import NEVER
from crawler.schedule import plan
from crawler.schedule.plan import Listing, Policy
from crawler.schedule.retry import judge
from crawler.schedule.scope import Role
from crawler.store.db.database import Database, from_json, to_json

PAGE = 2000

# What the sources say about the URL `urls.id`. Of a list being re-read, the newer rows count.
LISTING = f"""json_array(
    (SELECT min(revisit) FROM sources WHERE id IN (SELECT source FROM listings WHERE url = urls.id
        UNION ALL SELECT source FROM reach WHERE url = urls.id)),
    (SELECT checksum FROM listings WHERE url = urls.id AND checksum IS NOT NULL
        ORDER BY source DESC, generation DESC LIMIT 1),
    (SELECT max(role) FROM reach WHERE url = urls.id
        AND (role >= {Role.PAGE} OR NOT EXISTS (SELECT 1 FROM listings WHERE url = urls.id))),
    (SELECT min(options ->> 'every') FROM reach JOIN sources ON id = source
        WHERE url = urls.id AND role >= {Role.SITEMAP}))"""

ENTRY = f"""format('[%d,%s,%d,%d,%s,%s,%s,%s]', urls.id, json_quote(urls.url), want, last_event,
    json_quote(due), coalesce(history, '["new"]'), {LISTING}, json_quote(login))"""

# How a URL stands in this run: its state, its reason, and whether it is still due.
Ending = tuple[str, str | None, bool]


class Entry(Struct, array_like=True, gc=False):
    id: int
    url: str
    want: int
    last_event: int
    due: float | None
    history: History
    listing: Listing
    login: str | None


def chain(db: Database, last_event: int | None) -> list[tuple[int, int, Event]]:
    """One URL's (seq, run, event), oldest first. Each event names the one before it."""
    rows = db.execute(
        """WITH RECURSIVE chain AS (
            SELECT * FROM events WHERE seq = ?
            UNION ALL SELECT events.* FROM chain JOIN events ON events.seq = chain.previous
            WHERE events.seq < chain.seq
        ) SELECT seq, run, data FROM chain ORDER BY seq""",
        (last_event,),
    )
    return [(seq, run, from_json(data, Event)) for seq, run, data in rows]


def event_at(db: Database, seq: int) -> Event:
    event: Event = from_json(db.value("SELECT data FROM events WHERE seq = ?", (seq,)), Event)
    return event


def load(db: Database, ids: Iterable[int]) -> dict[int, Entry]:
    sql = f"SELECT {ENTRY} AS item FROM urls WHERE id IN (SELECT value FROM json_each(?))"
    return {entry.id: entry for entry in db.decoded(Entry, sql, (to_json(list(ids)),))}


def id_pages(db: Database, condition: str = "true") -> Iterator[list[int]]:
    after = 0
    sql = f"SELECT id AS item FROM urls WHERE id > ? AND ({condition}) ORDER BY id LIMIT {PAGE}"
    while ids := db.decoded(int, sql, (after,)):
        yield ids
        after = max(ids)


class Ledger:
    """The writing connection, with the run and the policy that it writes under."""

    def __init__(self, db: Database, run: int, policy: Policy) -> None:
        self.db = db
        self.run = run
        self.policy = policy
        # No event makes a URL due this early, or a pass that takes what is due then might not end.
        self.floor = 0.0
        self.endings: Counter[Ending] = Counter()

    def entries(self, ids: Iterable[int]) -> "Entries":
        return Entries(self, load(self.db, ids))

    def append(self, events: Sequence[tuple[int, Event]]) -> None:
        if not events:
            return
        entries = self.entries({url_id for url_id, _ in events})
        for url_id, event in events:
            entries.append(entries.by_id[url_id], event)
        entries.save()

    def replan(self, condition: str, now: float = NEVER) -> None:
        for ids in id_pages(self.db, f"history IS NOT NULL AND ({condition})"):
            self.reschedule(ids, now)

    def reschedule(self, ids: Iterable[int], now: float = NEVER) -> None:
        """What a wrong clock recorded as later than `now` is planned as if seen at `now`."""
        moved = []
        for entry in load(self.db, ids).values():
            due = self.position(entry)
            if due is not None and now < entry.history.seen and now < due < plan.PARKED:
                due = min(due - (entry.history.seen - now), entry.due or due)
            if due != entry.due:
                moved.append((entry.id, due))
        self.db.write_rows("UPDATE urls SET due = column2 FROM ({rows}) WHERE id = column1", moved)

    def position(self, entry: Entry) -> float | None:
        due = plan.position(entry.history, entry.listing, entry.want, self.policy)
        if due is not None and plan.AT_ONCE < due <= self.floor and entry.history.run == self.run:
            return self.floor + 0.001
        return due


class Entries:
    """Some URLs' rows, loaded to have events added to them."""

    def __init__(self, ledger: Ledger, by_id: dict[int, Entry]) -> None:
        self.by_id = by_id
        self._ledger = ledger
        self._db = ledger.db
        self._seq: int = self._db.value("SELECT coalesce(max(seq), 0) FROM events")
        self._events: list[tuple[int, int, int | None, int, str]] = []
        self._changes: list[tuple[int, str, str | None, str | None]] = []
        self._count(-1)

    def observe(self, entry: Entry, outcome: Outcome) -> list[Outcome]:
        history = entry.history
        is_same_fault = history.state == outcome.kind and history.reason == outcome.reason
        if (
            entry.due == plan.PARKED
            and outcome.blame == "host"
            and is_same_fault
            and not outcome.round_open
        ):
            return []  # it shows this outage already
        events = judge(history, outcome, self._ledger.policy.retry)
        for event in events:
            self.append(entry, event)
        return events

    def append(self, entry: Entry, event: Event) -> None:
        self._seq += 1
        run = self._ledger.run
        self._events.append((self._seq, entry.id, entry.last_event or None, run, to_json(event)))
        if isinstance(event, Observation) and not event.round_open:
            entry.want = 0
        self.apply(entry, self._seq, run, event)

    def apply(self, entry: Entry, seq: int, run: int, event: Event) -> None:
        """Bring a row up to date with an event. `reindex` replays the log through this."""
        before, entry.last_event = entry.history.current, seq
        if looks_back(event):
            self._write_events()
            entry.history = replay(chain(self._db, seq))
        else:
            fold(entry.history, seq, run, event)
        after = entry.history.current
        if after != before:
            change = "removed" if after is None else "added" if before is None else "changed"
            self._changes.append((seq, change, after, before))

    def _write_events(self) -> None:
        self._db.write_rows("INSERT INTO events {rows}", self._events)
        self._events.clear()

    def save(self) -> None:
        self._write_events()
        self._db.write_rows(
            "INSERT INTO changes SELECT column1, column2, unhex(column3), unhex(column4) FROM ({rows})",
            self._changes,
        )
        rows = []
        for entry in self.by_id.values():
            entry.due = self._ledger.position(entry)
            rows.append(index_row(entry))
        self._db.write_rows(
            f"""UPDATE urls SET ({INDEX_COLUMNS}) =
            (column2, column3, column4, column5, column6, unhex(column7), column8, column9)
            FROM ({{rows}}) WHERE id = column1""",
            rows,
        )
        self._count(1)

    def _count(self, sign: int) -> None:
        run, endings = self._ledger.run, self._ledger.endings
        for entry in self.by_id.values():
            history = entry.history
            if history.run == run and not history.delisted:
                still_due = entry.due is not None and entry.due <= plan.AT_ONCE
                endings[history.state, history.reason, still_due] += sign


INDEX_COLUMNS = "want, due, state, reason, delisted, sha256, last_event, history"


def index_row(entry: Entry) -> tuple[object, ...]:
    history = entry.history
    return (
        entry.id,
        entry.want,
        entry.due,
        history.state,
        history.reason,
        history.delisted,
        history.body.sha256 if history.body else None,
        entry.last_event,
        to_json(history),
    )
