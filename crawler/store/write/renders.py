"""Which pages are due to be rendered, and committing what came of that.

A page is in `todo` from the commit of any good answer until its turn, since its data may have
changed where its body has not. Meanwhile its links and handlers wait.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct

from crawler.model.classify import is_html
from crawler.model.events import NOT_NEEDED, SUCCESSES, Rendered
from crawler.model.history import History
from crawler.model.links import Work
from crawler.model.settings import RenderMode
from crawler.model.visit import Location
from crawler.schedule.plan import Position
from crawler.store.bodies import catalog
from crawler.store.bodies.packs import NewBody, PackWriter
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import observations, versions
from crawler.store.query.records import UrlRecord, load
from crawler.store.write.recorder import Recorder

_RUNS = 3  # that try a page, before it waits for its next revisit
_SOURCES = """SELECT id, options ->> 'render', generation, complete FROM sources
    WHERE options ->> 'render' IN ('auto', 'always')"""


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


class RenderResult(NamedTuple):
    page: DuePage
    events: list[Rendered]  # none if it was passed over
    dom: bytes | None = None
    kind: KindRecord | None = None
    may_heal: bool = False  # so the next run tries it again


def kind_record(db: Database, name: str) -> KindRecord:
    rows = db.execute("SELECT * FROM page_kinds WHERE kind = ?", (name,))
    return KindRecord(*rows[0]) if rows else KindRecord(name)


def review(recorder: Recorder) -> None:
    """After a change of the sources, look at every stored page that they may now want."""
    db, rows = recorder.db, recorder.db.execute(_SOURCES)
    recorder.todo.review_sources()
    before = from_json(db.meta("render_sources") or "[]", list[tuple[int, str, int, int]])
    if before != rows:
        if [row[:2] for row in before] != [row[:2] for row in rows]:
            waiting = f"FROM todo WHERE task = {Work.RENDER:d}"
            recorder.todo.add_where(Work.READ, f"id IN (SELECT page {waiting} AND is_due)")
            db.execute(f"DELETE {waiting}")
        db.set_meta("render_sources", to_json(rows))
        recorder.todo.add_where(Work.RENDER, f"{histories.field('render_seq')} IS NOT last_event")


def drop_doms(recorder: Recorder, ids: Iterable[int], now: float) -> None:
    event = Rendered(at=now, reason=NOT_NEEDED, detail="no source renders it any longer")
    recorder.append([(url_id, event) for url_id in ids])


class Renders:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._db, self._todo = recorder, recorder.db, recorder.todo
        self._packs = PackWriter(recorder.db.layout.packs)

    def close_pack(self) -> None:
        self._packs.close()

    def next_pages(self, most: int, in_hand: Collection[int], now: float) -> list[DuePage]:
        """Up to `most` pages to render. Those that turn out to need nothing go on to be read."""
        db, ids = self._db, self._todo.next_pages(Work.RENDER, most, in_hand)
        modes_of: dict[int, RenderMode] = {row[0]: row[1] for row in db.execute(_SOURCES)}
        # One that is about to be fetched again comes back with that answer.
        cutoff = Position.at(self._recorder.pass_started_at)
        good = [e for e in load(db, ids).values() if _is_good(e.history) and e.position > cutoff]
        holders = versions.page_sources(db, [entry.url for entry in good])
        bodies = {entry.id: entry.history.body for entry in good if entry.history.body}
        answers = observations.at(db, [body.seq for body in bodies.values()])
        locations = catalog.locate(db, [body.sha256 for body in bodies.values()])
        seqs = [e.history.render_seq for e in good]
        seqs += [e.history.dom.seq for e in good if e.history.dom]
        earlier = {
            n: e for n, e in codec.at(db, filter(None, seqs)).items() if isinstance(e, Rendered)
        }
        pages, unwanted = [], []
        for entry in good:
            history, body = entry.history, bodies[entry.id]
            modes = {modes_of.get(source) for source in holders.get(entry.url, ())} - {None}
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
        drop_doms(self._recorder, unwanted, now)
        others = list(set(ids).difference(page.entry.id for page in pages))
        self._todo.remove(Work.RENDER, others)
        self._todo.add(Work.READ, others)
        return pages

    def save(self, results: list[RenderResult]) -> int:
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
            if now[page.entry.id].history.seq != page.entry.history.seq:
                continue
            if may_heal:
                self._todo.postpone(Work.RENDER, [page.entry.id], _RUNS)
            elif events and events[-1].reason != NOT_NEEDED:
                self._todo.remove(Work.RENDER, [page.entry.id])
            else:
                db.execute(
                    f"REPLACE INTO todo(task, page, is_due, kind) VALUES ({Work.RENDER:d}, ?, false, ?)",
                    (page.entry.id, kind.name if kind and not events else None),
                )
        for kind in {r.kind.name: r.kind for r in results if r.kind}.values():
            row = (kind.name, kind.samples, kind.has_gained, kind.skipped)
            db.execute("REPLACE INTO page_kinds VALUES (?, ?, ?, ?)", row)
            if kind.has_gained:
                db.execute("UPDATE todo SET is_due = true, kind = NULL WHERE kind = ?", row[:1])
        self._todo.has_pages[Work.RENDER] = True
        self._todo.add(Work.READ, [result.page.entry.id for result in results])
        return sum(location.length for location in locations)


def _is_good(history: History) -> bool:
    return history.state in SUCCESSES and history.current is not None


def _is_unfinished(last: Rendered, mode: RenderMode) -> bool:
    if last.reason == NOT_NEEDED:
        return mode == "always" or bool(last.failed) or last.elapsed_ms is None
    return last.reason is not None
