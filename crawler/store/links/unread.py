"""Which documents are due to be read for their links.

Links are derived from a URL's last good body. Each stored result names that body and the rules that
it was read under, and the page is in `unread` from the commit that makes either differ until its new
links are committed. Only where no body is kept are the links primary data.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from crawler.content import reading
from crawler.errors import StoreError
from crawler.model.events import DOM_TYPE, SUCCESSES
from crawler.model.history import History
from crawler.model.links import Role
from crawler.model.visit import DocumentLinks, Location
from crawler.schedule.plan import RefetchKind
from crawler.store.bodies import catalog
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.links import outlinks
from crawler.store.links.renders import Renders
from crawler.store.query import documents, versions
from crawler.store.query.records import load
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.write import queue
from crawler.store.write.recorder import Recorder

_PAGES = f"""SELECT json_array(value, role, found IS NOT NULL, lower(hex(sha256)), rules) AS item
    FROM (SELECT value, (SELECT max(role) FROM reach WHERE url = value) AS role FROM json_each(?))
    LEFT JOIN page_links ON page = value WHERE role > {Role.CHECK}"""
_HOLDERS = f"""SELECT json_array(value, iif(role IN ({Role.PAGE}, {Role.START}), options ->> 'handler', NULL),
        options ->> 'follow' OR role NOT IN ({Role.PAGE}, {Role.START})) AS item
    FROM json_each(?) CROSS JOIN reach ON url = value CROSS JOIN sources ON sources.id = source
    WHERE role > {Role.CHECK}"""


class ReadingRules(Struct, frozen=True):
    """What the latest job has brought to the reading of pages."""

    handlers: dict[str, str] = {}  # each one's version, by its name
    avoids_logouts: bool = False

    @staticmethod
    def stored_in(db: Database) -> "ReadingRules":
        rules: ReadingRules = from_json(db.meta("reading_rules") or "{}", ReadingRules)
        return rules

    def save(self, db: WritingDatabase) -> None:
        db.set_meta("reading_rules", to_json(self))


class _Page(NamedTuple):
    id: int
    history: History
    context: reading.Context
    size: int
    read_from: tuple[str, str | None] | None  # the SHA-256 and the rules of its stored links


class UnreadPage(NamedTuple):
    id: int
    context: reading.Context
    body: Location
    size: int
    facts: versions.PageFacts | None  # if a handler reads it


def any_is_new(db: Database) -> bool:
    """Whether there is an unread page that no run has tried."""
    return bool(db.value("SELECT 1 FROM unread WHERE failed_in IS NULL LIMIT 1"))


class Unread:
    def __init__(self, recorder: Recorder, renders: Renders) -> None:
        self.news: list[tuple[str, str]] = []  # (URL, why it was not read whole), for the log
        self._recorder, self._renders = recorder, renders
        self._db = recorder.db
        self._rules = ReadingRules.stored_in(recorder.db)
        self._asked_again: set[int] = set()
        # It may be true when nothing is left, until `next_pages` has looked.
        self.has_pages = self.any_is_due()

    def any_is_due(self) -> bool:
        sql = "SELECT 1 FROM unread WHERE failed_in IS NOT ? LIMIT 1"
        return bool(self._db.value(sql, (self._recorder.run,))) or self._renders.any_is_due()

    def among(self, ids: list[int]) -> set[int]:
        sql = "SELECT page AS item FROM json_each(?) CROSS JOIN unread ON page = value"
        return self._renders.due_among(ids).union(self._db.decoded(int, sql, (to_json(ids),)))

    def outdate(self, ids: list[int]) -> None:
        """Have these pages read again from the same bodies."""
        if ids:
            sql = (
                "UPDATE page_links SET rules = NULL WHERE page IN (SELECT value FROM json_each(?))"
            )
            self._db.execute(sql, (to_json(ids),))
            self.compare(ids, {})

    def _add(self, ids: Collection[int]) -> None:
        self._db.write_rows("REPLACE INTO unread(page) {rows}", [(page,) for page in ids])
        self.has_pages |= bool(ids)

    def _remove(self, ids: Iterable[int]) -> None:
        sql = "DELETE FROM unread WHERE page IN (SELECT value FROM json_each(?))"
        self._db.execute(sql, (to_json(list(ids)),))

    def postpone(self, errors: Mapping[int, StoreError]) -> None:
        """Their bodies can't be had now. The next run tries again, and so does their next event."""
        rows = [(page, self._recorder.run) for page in errors]
        self._db.write_rows("REPLACE INTO unread {rows}", rows)
        self.news += [(e.url, f"not read: {errors[e.id]}") for e in load(self._db, errors).values()]

    def settle(self, read: Mapping[int, DocumentLinks]) -> dict[int, DocumentLinks | None]:
        """As `compare`, for what the readers bring. The events are written, so notes go beside them."""
        self._remove(read)
        settled = self.compare(list(read), read)
        notes = {url_id: found.note for url_id, found in settled.items() if found and found.note}
        for entry in load(self._db, notes).values():
            self.news.append((entry.url, notes[entry.id]))
            row = (_typed_by(entry.history), notes[entry.id])
            self._db.execute("INSERT OR IGNORE INTO notes VALUES (?, ?)", row)
        return settled

    def compare(
        self, ids: list[int], read: Mapping[int, DocumentLinks]
    ) -> dict[int, DocumentLinks | None]:
        """Hold these pages' links against their last good bodies, and add those that differ.

        Returns the pages whose links are settled anew: by what was `read` from that very body, or
        as None if the page can have none.
        """
        settled: dict[int, DocumentLinks | None] = {}
        due = []
        if awaited := self._renders.due_among(ids):
            ids = [url_id for url_id in ids if url_id not in awaited]
        for start in range(0, len(ids), outlinks.PAGES_AT_ONCE):
            for page in self._pages(ids[start : start + outlinks.PAGES_AT_ONCE]):
                found, history = read.get(page.id), page.history
                if history.bodiless:
                    if found is not None and found.sha256 is None and history.state == "fetched":
                        settled[page.id] = found
                    elif page.read_from is None or _is_outdated(*page.read_from):
                        self._ask_again(page)
                elif history.body is None or not page.context.is_readable:
                    if page.read_from is not None:
                        outlinks.forget_reading(self._db, page.id)
                        settled[page.id] = None
                else:
                    basis = ((history.dom or history.body).sha256, page.context.rules)
                    if found is not None and (found.sha256, found.rules) == basis:
                        settled[page.id] = found
                    elif basis != page.read_from:
                        due.append(page.id)
        self._add(due)
        return settled

    def next_pages(self, most: int, being_read: Collection[int]) -> list[UnreadPage]:
        """Up to `most` pages to read. Those that no longer need it leave the table."""
        db = self._db
        ids = db.decoded(
            int,
            """SELECT page AS item FROM unread WHERE failed_in IS NOT ?
            AND page NOT IN (SELECT value FROM json_each(?)) LIMIT ?""",
            (self._recorder.run, to_json(list(being_read)), most),
        )
        self.has_pages = len(ids) == most
        bodies = [
            (page, body)
            for page in self._pages(ids)
            if (body := page.history.dom or page.history.body)
            and page.context.is_readable
            and not page.history.bodiless
        ]
        locations = catalog.locate(db, [body.sha256 for _, body in bodies])
        handled = [page.context.url for page, _ in bodies if page.context.handlers]
        stored = Scan(db, Selector()).named(handled) if handled else []
        facts = {held.id: versions.facts_of(held) for held in stored}
        pages = [
            UnreadPage(page.id, page.context, locations[body.sha256], page.size, facts.get(page.id))
            for page, body in bodies
            if body.sha256 in locations
        ]
        self._remove(set(ids).difference(page.id for page in pages))
        return pages

    def _pages(self, ids: list[int]) -> list[_Page]:
        db, agent = self._db, self._recorder.policy.agent
        rows = db.decoded(tuple[int, int, int, str, str | None], _PAGES, (to_json(ids),))
        entries = load(db, [row[0] for row in rows])
        seqs = {url_id: _typed_by(entry.history) for url_id, entry in entries.items()}
        repeats = [e.history.seq for e in entries.values() if _is_answered_in_full(e.history)]
        answers = documents.observations(db, list({*seqs.values(), *repeats}))
        handlers, followed = self._handlers_of(ids) if self._rules.handlers else ({}, set(ids))
        pages = []
        for url_id, role, was_read, sha256, rules in rows:
            url, history = entries[url_id].url, entries[url_id].history
            answer, body = answers.get(seqs[url_id]), history.dom or history.body
            # A new `Link` header can come with the old body, and a 304 need not repeat it.
            if _is_answered_in_full(history):
                next_page = reading.next_page(answers[history.seq].headers)
            elif rules and body and body.sha256 == sha256:
                next_page = reading.next_page_in_rules(rules)
            else:
                next_page = reading.next_page(answer.headers) if answer else None
            context = reading.Context(
                role,
                url,
                body.final_url if body else None,
                DOM_TYPE if history.dom else answer.content_type if answer else None,
                history.opt_outs,
                agent,
                next_page,
                self._rules.avoids_logouts,
                tuple(sorted(handlers[url_id].items())) if url_id in handlers else (),
                url_id in followed,
            )
            size = history.dom.size if history.dom else (answer and answer.size) or 0
            pages.append(
                _Page(url_id, history, context, size, (sha256, rules) if was_read else None)
            )
        return pages

    def _handlers_of(self, ids: list[int]) -> tuple[dict[int, dict[str, str]], set[int]]:
        """Each page's handlers with their versions, and the pages whose own links are wanted."""
        known, handlers, followed = self._rules.handlers, dict[int, dict[str, str]](), set()
        for url_id, name, follows in self._db.decoded(
            tuple[int, str | None, int | None], _HOLDERS, (to_json(ids),)
        ):
            if name is not None and name in known:
                handlers.setdefault(url_id, {})[name] = known[name]
            if follows:
                followed.add(url_id)
        return handlers, followed

    def _ask_again(self, page: _Page) -> None:
        """It was fetched before anyone wanted its links, and only a new request can show them."""
        is_good = page.history.state == "fetched"
        if is_good and page.id not in self._asked_again and page.context.is_readable:
            self._asked_again.add(page.id)
            queue.ask_for(self._db, [page.id], RefetchKind.FORCE)


def _is_answered_in_full(history: History) -> bool:
    """Whether the latest answer was whole and good, so that its headers are the ones that count."""
    return history.state in SUCCESSES and history.status == 200


def _is_outdated(sha256: str, rules: str | None) -> bool:
    return bool(sha256) and rules is None


def _typed_by(history: History) -> int:
    """The event that brought the body gives the content type; without a body, the last answer."""
    return history.body.seq if history.body and not history.bodiless else history.seq
