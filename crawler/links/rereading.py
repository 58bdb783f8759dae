"""Pages that are read after their commit.

Links derive from a URL's last good body and today's rules. Most are read on that body's way to its
commit. This is for the rest: another body has come back, the rules are new, or a handler or the
browser has a say. Only where no body is kept are the links primary data.
"""

from collections.abc import Collection
from typing import NamedTuple

from crawler.content import readable
from crawler.errors import StoreError
from crawler.links import reading
from crawler.links.graph import Graph, ReadPage
from crawler.links.reading import Context
from crawler.links.scopes import REACHES, Reach
from crawler.model.events import DOM_TYPE, SUCCESSES
from crawler.model.history import History
from crawler.model.links import UNSCOPED, Reading, Work
from crawler.model.visit import Location
from crawler.schedule.plan import RefetchKind
from crawler.store.bodies import catalog
from crawler.store.db.database import to_json
from crawler.store.query import links, observations, versions
from crawler.store.query.links import StoredLinks
from crawler.store.query.records import UrlRecord, load
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.write import queue
from crawler.store.write.todo import NAMED


class UnreadPage(NamedTuple):
    context: Context
    body: Location
    size: int
    last_event: int
    note_seq: int  # the event that brought the body
    facts: versions.PageFacts | None = None  # if a handler reads it


Results = dict[int, tuple[UnreadPage, Reading | StoreError]]  # by URL id


class Rereading:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._db, self._todo = graph, graph.recorder.db, graph.recorder.todo
        self._asked_again: set[int] = set()

    def save(self, results: Results, now: float) -> None:
        """A page that has had another event meanwhile stays due."""
        db, read, failed = self._db, [], []
        sql = f"SELECT json_array(id, last_event) AS item FROM urls WHERE id {NAMED}"
        for url_id, last_event in db.decoded(tuple[int, int], sql, (to_json(list(results)),)):
            page, found = results[url_id]
            if last_event != page.last_event:
                self._todo.has_pages[Work.READ] = True
            elif isinstance(found, StoreError):
                failed.append(url_id)
                self._graph.unread.append((page.context.url, f"not read: {found}"))
            else:
                read.append(ReadPage(page.context, found))
                if found.note:
                    self._graph.unread.append((page.context.url, found.note))
                    db.execute(
                        "INSERT OR IGNORE INTO notes VALUES (?, ?)", (page.note_seq, found.note)
                    )
        self._todo.postpone(Work.READ, failed)
        self._todo.remove(Work.READ, [page.context.id for page in read])
        self._graph.link(read, now)

    def next_pages(self, most: int, in_hand: Collection[int], now: float) -> list[UnreadPage]:
        """Up to `most` pages to read. Those that need no body are linked at once."""
        db, pages = self._db, list[UnreadPage]()
        for ids in links.in_portions(db, self._todo.next_pages(Work.READ, most, in_hand)):
            waiting = self._todo.to_be_rendered(ids)  # they come back after that
            unread, read = self._sort_out([n for n in ids if n not in waiting])
            self._todo.remove(Work.READ, set(ids).difference(page.context.id for page in unread))
            self._graph.link(read, now)
            pages += unread
        return self._with_facts(pages)

    def to_handle(self, url_id: int) -> UnreadPage | None:
        """The page, if a handler reads it, although its links are known."""
        pages = self._with_facts(self._sort_out([url_id], anew=True)[0])
        return pages[0] if pages and pages[0].facts else None

    def _with_facts(self, pages: list[UnreadPage]) -> list[UnreadPage]:
        handled = [page.context.url for page in pages if page.context.handlers]
        stored = Scan(self._db, Selector()).named(handled) if handled else []
        facts = {held.id: versions.facts_of(held) for held in stored}
        return [page._replace(facts=facts.get(page.context.id)) for page in pages]

    def unread(self, ids: list[int]) -> dict[int, UnreadPage]:
        """Those that have to be read for their links, and for no handler."""
        pages = (p for some in links.in_portions(self._db, ids) for p in self._sort_out(some)[0])
        return {page.context.id: page for page in pages if not page.context.handlers}

    def link_again(self, ids: list[int], now: float) -> None:
        """Follow these pages' stored links, as their depths and the limits now allow."""
        for some in links.in_portions(self._db, ids):
            unread, read = self._sort_out(some)
            self._todo.add(Work.READ, [page.context.id for page in unread], anew=False)
            self._graph.link(read, now)

    def _sort_out(
        self, ids: list[int], *, anew: bool = False
    ) -> tuple[list[UnreadPage], list[ReadPage]]:
        db, unread, read = self._db, [], []
        rows, entries = links.stored(db, ids), load(db, ids)
        described = self._describe(entries, rows)
        locations = catalog.locate(db, [c.sha256 for c, _ in described if c.sha256])
        for context, size in described:
            row, entry = rows.get(context.id), entries[context.id]
            is_same_body = _is_from(row, context.sha256)
            if entry.history.good_at is None:
                found = Reading(key=context.key)
            elif not (context.has_links or context.handlers):
                found = reading.scoped(context, Reading())
            elif row and is_same_body and row.key == context.key and not anew:
                found = links.as_reading(db, row)
            elif context.sha256 in locations:
                seq = _typed_by(entry.history)
                unread.append(
                    UnreadPage(context, locations[context.sha256], size, entry.last_event, seq)
                )
                continue
            elif context.sha256 is not None:
                found = reading.scoped(
                    context, Reading(note="not read: the store has lost its body")
                )
            elif row and UNSCOPED in (found := links.as_reading(db, row)).links:
                found = reading.scoped(context, found)
            else:
                self._ask_again(entry)
                continue
            if row or entry.history.good_at is not None:
                read.append(ReadPage(context, found))
        return unread, read

    def _describe(
        self, entries: dict[int, UrlRecord], rows: dict[int, StoredLinks]
    ) -> list[tuple[Context, int]]:
        """Each page that a source reads, with the size of its body."""
        db, scopes, described = self._db, self._graph.scopes, []
        seqs = {seq for e in entries.values() for seq in (_typed_by(e.history), e.history.seq)}
        answers = observations.at(db, list(seqs))
        sql = f"SELECT format('[%d,%s]', urls.id, {REACHES}) AS item FROM urls WHERE id {NAMED}"
        for url_id, reaches in db.decoded(tuple[int, list[Reach]], sql, (to_json(list(entries)),)):
            if not reaches:
                continue
            url, history, row = entries[url_id].url, entries[url_id].history, rows.get(url_id)
            answer = answers.get(_typed_by(history))
            body = None if history.bodiless else history.dom or history.body
            sha256 = body.sha256 if body else None
            is_same_body = _is_from(row, sha256)
            # A new `Link` header can come with the old body, and a 304 need not repeat it.
            if history.state in SUCCESSES and history.status == 200:
                next_page = readable.next_page(answers[history.seq].headers)
            elif row and is_same_body:
                next_page = row.next_page
            else:
                next_page = readable.next_page(answer.headers) if answer else None
            final_url = body.final_url if body else answer.final_url if answer else None
            context = Context(
                url_id,
                url,
                sha256,
                final_url,
                DOM_TYPE if history.dom else answer.content_type if answer else None,
                history.opt_outs,
                next_page,
                max(reach[1] for reach in reaches),
                scopes.holders(db, reaches, final_url or url),
                scopes.rules,
                has_changed=bool(row and row.sha256) and not is_same_body,
            )
            described.append(
                (context, history.dom.size if history.dom else (answer and answer.size) or 0)
            )
        return described

    def _ask_again(self, entry: UrlRecord) -> None:
        """It was fetched before anyone wanted its links, and only a new request can show them."""
        if entry.history.state == "fetched" and entry.id not in self._asked_again:
            self._asked_again.add(entry.id)
            queue.ask_for(self._db, [entry.id], RefetchKind.FORCE)


def _is_from(row: StoredLinks | None, sha256: str | None) -> bool:
    return row is not None and (row.sha256 and row.sha256.hex()) == sha256


def _typed_by(history: History) -> int:
    """The event that brought the body gives the content type; without a body, the last answer."""
    return history.body.seq if history.body and not history.bodiless else history.seq
