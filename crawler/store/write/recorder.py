"""Appending events, and keeping the index in step with them.

Invariant: a URL's row is `fold` of its events, placed in the queue under one policy. Whatever
changes either goes through `UrlUpdates`, inside the caller's transaction.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from crawler.model.events import Event, Observation, Outcome
from crawler.model.history import looks_back
from crawler.model.links import Work
from crawler.model.settings import NEVER
from crawler.schedule import plan
from crawler.schedule.plan import Policy, Position, Queue, RefetchKind
from crawler.schedule.retry import events_for_attempt
from crawler.store.db import codec, histories
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.records import (
    BodyChange,
    UrlRecord,
    id_pages,
    load,
)
from crawler.store.write.todo import Todo

_BRING_BACK = ("corrected", "doubted", "relisted")
_PARKED = Queue.PARKED  # looking a member up is slow


# How a URL stands in this run: its state, its reason, and whether it is still due.
RunState = tuple[str, str | None, bool]


class Recorder:
    """The writing connection, with the run and the policy that it writes under."""

    def __init__(self, db: WritingDatabase, run: int, policy: Policy) -> None:
        self.db = db
        self.run = run
        self.policy = policy
        # No event makes a URL due this early, or a pass that takes what is due then might not end.
        self.pass_started_at = 0.0
        self.run_states: Counter[RunState] = Counter()
        self.todo = Todo(db, run)

    def entries(self, ids: Iterable[int]) -> "UrlUpdates":
        return UrlUpdates(self, load(self.db, ids))

    def append(self, events: Sequence[tuple[int, Event]]) -> None:
        if not events:
            return
        entries = self.entries({url_id for url_id, _ in events})
        for url_id, event in events:
            entries.append(entries.by_id[url_id], event)
        entries.save()
        # These may put another body in place of the one that was read and rendered.
        self.todo.add(Work.READ, [n for n, e in events if e.kind in (*_BRING_BACK, "rendered")])
        self.todo.add(Work.RENDER, [n for n, e in events if e.kind in _BRING_BACK])

    def ask_again(self, ids: Iterable[int], want: RefetchKind) -> None:
        """Make URLs due that this run may have counted already."""
        entries = self.entries(ids)
        for entry in entries.by_id.values():
            entry.want = entry.want if entry.history.delisted else entry.want or want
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
        self._seq = db.last_id("events")
        self._events: list[codec.Logged] = []
        self.changes: list[BodyChange] = []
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
        if looks_back(event):
            self._write_events()
        if change := entry.take(self._db, seq, run, event):
            self.changes.append(change)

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
