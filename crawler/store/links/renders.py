"""Which pages are due to be rendered, and committing what came of that.

A page is in `renders` from the commit of any good answer until its turn, since its data may have
changed where its body has not. Meanwhile its links and handlers wait.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct

from crawler.model.classify import is_html
from crawler.model.events import NOT_NEEDED, SUCCESSES, Rendered
from crawler.model.history import History
from crawler.model.settings import RenderMode
from crawler.model.visit import Location
from crawler.schedule.plan import Position
from crawler.store.bodies import catalog
from crawler.store.bodies.packs import NewBody, PackWriter
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, to_json
from crawler.store.query import documents, versions
from crawler.store.query.records import UrlRecord, load
from crawler.store.write.recorder import Recorder

_RUNS = 3  # that try a page, before it waits for its next revisit
_SOURCES = """SELECT id, options ->> 'render', generation, complete FROM sources
    WHERE options ->> 'render' IN ('auto', 'always')"""
_HAS_DOM = f"{histories.field('dom')} IS NOT NULL"
_IS_GOOD = f"state IN {SUCCESSES} AND body IS NOT NULL AND NOT delisted"
_NAMED = "IN (SELECT value FROM json_each(?))"


class KindRecord(Struct, array_like=True):
    """What is known about the pages of one kind."""

    name: str
    samples: int = 0
    has_gained: int = False
    skipped: int = 0  # since the last sample


class DuePage(NamedTuple):
    entry: UrlRecord
    mode: RenderMode
    body: Location
    content_type: str | None
    headers: str | None
    last: Rendered | None  # the latest attempt
    known_failures: tuple[str, ...]  # the requests that failed for its stored DOM


class Result(NamedTuple):
    page: DuePage
    events: list[Rendered]  # none if it was passed over
    dom: bytes | None = None
    kind: KindRecord | None = None
    may_heal: bool = False  # so the next run tries it again


def kind_record(db: Database, name: str) -> KindRecord:
    rows = db.execute("SELECT * FROM page_kinds WHERE kind = ?", (name,))
    return KindRecord(*rows[0]) if rows else KindRecord(name)


class Renders:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._db = recorder, recorder.db
        self._modes: dict[int, RenderMode] = {row[0]: row[1] for row in self._db.execute(_SOURCES)}
        self._packs = PackWriter(recorder.db.layout.packs)
        self.is_in_use = self._db.meta("render_modes") is not None
        # It may be true when nothing is left, until `next_pages` has looked.
        self.has_pages = self.any_is_due()

    def close_pack(self) -> None:
        self._packs.close()

    def any_is_due(self) -> bool:
        sql = "SELECT 1 FROM renders WHERE is_due AND failed_in IS NOT ? LIMIT 1"
        return bool(self._db.value(sql, (self._recorder.run,)))

    def due_among(self, ids: list[int]) -> set[int]:
        if not self._modes:
            return set()
        sql = (
            f"SELECT page AS item FROM renders WHERE is_due AND failed_in IS NULL AND page {_NAMED}"
        )
        return set(self._db.decoded(int, sql, (to_json(ids),)))

    def review(self) -> None:
        """After a change of the sources, look at every stored page that they may now want."""
        db, rows = self._db, self._db.execute(_SOURCES)
        self._modes = {row[0]: row[1] for row in rows}
        if not (rows or self.is_in_use) or db.meta("render_sources") == to_json(rows):
            return
        if db.meta("render_modes") != to_json(self._modes):
            db.execute("DELETE FROM renders")
        db.set_meta("render_modes", to_json(self._modes))
        db.set_meta("render_sources", to_json(rows))
        self.is_in_use = True
        self._add("OR IGNORE", f"{histories.field('render_seq')} IS NOT last_event", ())

    def take_in(self, ids: list[int]) -> None:
        """These URLs have a new source, which may render."""
        self._add("OR IGNORE", f"id {_NAMED}", (to_json(ids),))

    def follow_events(self, after: int, last: int, now: float) -> None:
        """A DOM that no source asks for any longer goes with the page's next answer."""
        kinds = tuple(codec.CODES[kind] for kind in (*SUCCESSES, "corrected", "relisted"))
        answered = f"id IN (SELECT url FROM events WHERE seq > ? AND seq <= ? AND kind IN {kinds})"
        self._add("OR REPLACE", answered, (after, last))
        if not self._modes:
            sql = f"SELECT id AS item FROM urls WHERE {answered} AND {_HAS_DOM}"
            self._drop_doms(self._db.decoded(int, sql, (after, last)), now)

    def _add(self, conflict: str, condition: str, values: tuple[object, ...]) -> None:
        if self._modes:
            sql = f"INSERT {conflict} INTO renders(page) SELECT id FROM urls WHERE {_IS_GOOD} AND {condition}"
            self.has_pages |= bool(self._db.changed(sql, values))

    def _drop_doms(self, ids: Iterable[int], now: float) -> None:
        event = Rendered(at=now, reason=NOT_NEEDED, detail="no source renders it any longer")
        self._recorder.append([(url_id, event) for url_id in ids])

    def next_pages(
        self, most: int, in_hand: Collection[int], now: float
    ) -> tuple[list[DuePage], list[int]]:
        """Up to `most` pages to render, and the URLs that turned out to need nothing."""
        db = self._db
        ids = db.decoded(
            int,
            f"""SELECT page AS item FROM renders INDEXED BY renders_due
            WHERE is_due AND failed_in IS NOT ? AND page NOT {_NAMED} LIMIT ?""",
            (self._recorder.run, to_json(list(in_hand)), most),
        )
        self.has_pages = len(ids) == most
        # One that is about to be fetched again comes back with that answer.
        cutoff = Position.at(self._recorder.pass_started_at)
        good = [e for e in load(db, ids).values() if _is_good(e.history) and e.position > cutoff]
        holders = versions.page_sources(db, [entry.url for entry in good])
        bodies = {entry.id: entry.history.body for entry in good if entry.history.body}
        answers = documents.observations(db, [body.seq for body in bodies.values()])
        locations = catalog.locate(db, [body.sha256 for body in bodies.values()])
        seqs = [e.history.render_seq for e in good]
        seqs += [e.history.dom.seq for e in good if e.history.dom]
        earlier = {
            n: e for n, e in codec.at(db, filter(None, seqs)).items() if isinstance(e, Rendered)
        }
        pages, unwanted = [], []
        for entry in good:
            history, body = entry.history, bodies[entry.id]
            modes = {self._modes.get(source) for source in holders.get(entry.url, ())} - {None}
            answer, last = answers[body.seq], earlier.get(history.render_seq)
            is_current = history.render_seq > history.seq
            if not modes or not is_html(answer.content_type) or body.sha256 not in locations:
                unwanted += [entry.id] if history.dom and not is_current else []
                continue
            mode: RenderMode = "always" if "always" in modes else "auto"
            if is_current and last and not _is_unfinished(last, mode):
                continue
            stored = history.dom and earlier[history.dom.seq]
            known = (
                *(stored.failed if stored else ()),
                *(last.failed if last and last.sha256 else ()),
            )
            pages.append(
                DuePage(
                    entry,
                    mode,
                    locations[body.sha256],
                    answer.content_type,
                    answer.headers,
                    last,
                    known,
                )
            )
        self._drop_doms(unwanted, now)
        others = list(set(ids).difference(page.entry.id for page in pages))
        db.execute(f"DELETE FROM renders WHERE page {_NAMED}", (to_json(others),))
        return pages, others

    def save(self, results: list[Result]) -> int:
        """Returns the bytes stored.

        A page that has answered again meanwhile stays due. If it has changed, its DOM is of no use.
        """
        db, now = self._db, load(self._db, [result.page.entry.id for result in results])
        results = [r for r in results if now[r.page.entry.id].history.current == r.page.body.sha256]
        doms = {r.events[-1].sha256 or "": r.dom for r in results if r.dom is not None}
        known = catalog.known(db, list(doms))
        new = [NewBody(sha256, dom, True) for sha256, dom in doms.items() if sha256 not in known]
        locations = self._packs.write(new) if new else []
        catalog.add_new(db, locations)
        self._recorder.append([(r.page.entry.id, event) for r in results for event in r.events])
        for page, events, _, kind, may_heal in results:
            values = {"page": page.entry.id, "run": self._recorder.run, "kind": kind and kind.name}
            if now[page.entry.id].history.seq != page.entry.history.seq:
                continue
            if may_heal:
                db.execute(
                    f"""UPDATE renders SET failed_in = :run, runs = runs + 1, is_due = runs + 1 < {_RUNS}
                    WHERE page = :page""",
                    values,
                )
            elif events and events[-1].reason != NOT_NEEDED:
                db.execute("DELETE FROM renders WHERE page = :page", values)
            else:
                db.execute(
                    "REPLACE INTO renders(page, is_due, kind) VALUES (:page, false, :kind)",
                    values | {"kind": None if events else values["kind"]},
                )
        for kind in {r.kind.name: r.kind for r in results if r.kind}.values():
            row = (kind.name, kind.samples, kind.has_gained, kind.skipped)
            db.execute("REPLACE INTO page_kinds VALUES (?, ?, ?, ?)", row)
            if kind.has_gained:
                db.execute("UPDATE renders SET is_due = true, kind = NULL WHERE kind = ?", row[:1])
        self.has_pages = True
        return sum(location.length for location in locations)


def _is_good(history: History) -> bool:
    return history.state in SUCCESSES and history.current is not None


def _is_unfinished(last: Rendered, mode: RenderMode) -> bool:
    if last.reason == NOT_NEEDED:
        return mode == "always" or bool(last.failed) or last.elapsed_ms is None
    return last.reason is not None
