"""Suspicions that a shared body is a placeholder or a soft 404, and corrections by users.

A soft 404 stays a suspicion until its host gives the same page for a path that we made up. That
request leaves no event.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from crawler.blame import false_pages
from crawler.model import classify
from crawler.model.events import MARKABLE, Corrected, Fetched, Outcome, with_verdict
from crawler.model.links import Work
from crawler.model.losses import LONG_AGO
from crawler.model.urls import origin_of
from crawler.store.db import hashes, histories
from crawler.store.db.database import Database, to_json
from crawler.store.query.records import PAGE, UrlRecord, event_at, load
from crawler.store.query.selector import Selector
from crawler.store.write import queue
from crawler.store.write.recorder import Recorder
from crawler.store.write.todo import NAMED

_SAMPLE = 200
_HOLDERS = f"SELECT id AS item FROM urls WHERE body = {hashes.id_of('unhex(:sha256)')}"


class Suspicion(Struct, array_like=True):
    sha256: str
    reason: str
    scope: str
    spared: str | None

    def covers(self, url: str, final_url: str | None, *, was_good: bool) -> bool:
        if self.reason == "soft_404" and was_good and false_pages.may_have_moved(final_url):
            return False
        return false_pages.applies(self.reason, self.scope, self.spared, url, final_url)


_SUSPICION = "json_array(lower(hex(sha256)), reason, scope, spared) AS item"


class ConfirmedSuspicions:
    """Those about some bodies."""

    def __init__(self, db: Database, bodies: set[str | None]) -> None:
        self._by_body: dict[str | None, list[Suspicion]] = defaultdict(list)
        sql = f"""SELECT {_SUSPICION} FROM suspicions
            WHERE confirmed AND sha256 IN (SELECT unhex(value) FROM json_each(?))"""
        for suspicion in db.decoded(Suspicion, sql, (to_json(bodies),)) if bodies else ():
            self._by_body[suspicion.sha256].append(suspicion)

    def read(
        self, answers: list[tuple[UrlRecord, Outcome]], screens: Callable[[str], bool]
    ) -> list[tuple[UrlRecord, Outcome]]:
        if not self._by_body:
            return answers
        return [(e, self._read(e, o) if screens(origin_of(e.url)) else o) for e, o in answers]

    def _read(self, entry: UrlRecord, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Fetched) and outcome.checksum is None:
            for suspicion in self._by_body.get(outcome.sha256, ()):
                if suspicion.covers(entry.url, outcome.final_url, was_good=entry.history.present):
                    return with_verdict(outcome, suspicion.reason)
        return outcome


def review(recorder: Recorder, repeats: list[tuple[int, Outcome]], now: float) -> None:
    """Look again at bodies that have just been fetched from one more URL."""
    db, pictures, pages = recorder.db, defaultdict(list), defaultdict(list)
    sql = f"""SELECT json_quote(value) AS item FROM json_each(?) WHERE EXISTS (SELECT 1 FROM urls
        WHERE body = {hashes.id_of("unhex(value)")} LIMIT 1 OFFSET {false_pages.SOFT_404_FROM - 1})"""
    shared = set(
        db.decoded(str, sql, (to_json({o.sha256 for _, o in repeats}),)) if repeats else ()
    )
    for url_id, outcome in [pair for pair in repeats if pair[1].sha256 in shared]:
        if outcome.final_url and classify.media_type(outcome.content_type).startswith("image/"):
            pictures[outcome.sha256].append(url_id)
        elif classify.is_html(outcome.content_type) and not outcome.looks_empty:
            pages[outcome.sha256].append(url_id)
    for sha256, ids in pictures.items():
        pairs = [
            (entry.url, entry.history.body.final_url)
            for entry in _sample(db, sha256, ids)
            if entry.history.body
        ]
        for place in false_pages.placeholder_landings(pairs):
            sql = """INSERT OR IGNORE INTO suspicions(sha256, scope, reason)
                VALUES (unhex(?), ?, 'placeholder')"""
            if db.changed(sql, (sha256, place)):
                _confirm(recorder, db.value("SELECT last_insert_rowid()"), None, now)
    for sha256, ids in pages.items():
        suspects = false_pages.soft_404_suspects(entry.url for entry in _sample(db, sha256, ids))
        db.write_rows(
            """INSERT OR IGNORE INTO suspicions(sha256, scope, reason, folder)
            SELECT unhex(column1), column2, 'soft_404', column3 FROM ({rows})""",
            [(sha256, origin, folder) for origin, folder in suspects.items()],
        )


def _sample(db: Database, sha256: str | None, newest: list[int]) -> list[UrlRecord]:
    ids = db.decoded(int, f"{_HOLDERS} LIMIT {_SAMPLE}", {"sha256": sha256})
    entries = load(db, ids + newest[:_SAMPLE]).values()
    return [entry for entry in entries if entry.history.current == sha256]


def questions(db: Database, run: int) -> dict[int, str]:
    """A made-up URL for each suspicion on a host that has other bodies too.

    A host that gives one page for everything is an app that draws its pages in the browser. So is
    one whose scripts make different pages of that body, which shows once they are rendered.
    """
    rows = db.execute(
        f"""SELECT suspicions.id, folder FROM suspicions JOIN hosts ON origin = scope
        WHERE confirmed IS NULL AND asked_in != ? AND good > (
            SELECT count(*) FROM urls WHERE +host = hosts.id
            AND body = {hashes.id_of("suspicions.sha256")})
        AND (SELECT count(DISTINCT {histories.field("dom[2]")}) < 2
                AND NOT total(id IN (SELECT page FROM todo WHERE task = {Work.RENDER:d} AND is_due))
            FROM urls WHERE body = {hashes.id_of("suspicions.sha256")})""",
        (run,),
    )
    return {suspicion: f"{folder}/{secrets.token_hex(8)}" for suspicion, folder in rows}


def answer(recorder: Recorder, suspicion: int, outcome: Outcome, now: float) -> None:
    db = recorder.db
    expected = db.value(
        "UPDATE suspicions SET asked_in = ? WHERE id = ? RETURNING lower(hex(sha256))",
        (recorder.run, suspicion),
    )
    if outcome.sha256 == expected:
        _confirm(recorder, suspicion, outcome.final_url, now)
    elif outcome.kind not in ("failed", "deferred") and outcome.blame == "url":
        db.execute("UPDATE suspicions SET confirmed = false WHERE id = ?", (suspicion,))


def _confirm(recorder: Recorder, suspicion_id: int, spared: str | None, now: float) -> None:
    db = recorder.db
    db.execute(
        "UPDATE suspicions SET confirmed = true, spared = ? WHERE id = ?", (spared, suspicion_id)
    )
    suspicion = db.decoded(
        Suspicion, f"SELECT {_SUSPICION} FROM suspicions WHERE id = ?", (suspicion_id,)
    )[0]
    ids = db.decoded(int, _HOLDERS, {"sha256": suspicion.sha256})
    for start in range(0, len(ids), PAGE):
        recorder.append(
            [
                (entry.id, Corrected(at=now, sha256=suspicion.sha256, reason=suspicion.reason))
                for entry in load(db, ids[start : start + PAGE]).values()
                if entry.history.body is not None
                and entry.history.checksum is None
                and suspicion.sha256 not in (entry.history.verdicts or ())
                and suspicion.covers(
                    entry.url, entry.history.body.final_url, was_good=entry.history.changes > 0
                )
            ]
        )


def mark(recorder: Recorder, selector: Selector, reason: str | None, now: float) -> int:
    """Record a user's word on the latest body of each selected URL. Returns how many had one."""
    db, count = recorder.db, 0
    where, values = selector.for_urls()
    ids = db.decoded(int, f"SELECT id AS item FROM urls WHERE {where}", values)
    for start in range(0, len(ids), PAGE):
        entries = load(db, ids[start : start + PAGE]).values()
        bodies = {entry.id: _body_in_question(db, entry, selector) for entry in entries}
        accepted = [e.id for e in entries if reason is None and e.history.spell is not None]
        queue.accept_spells(db, accepted, now)
        if reason is None:  # the next sweep then lets go of the links that these only keep
            sql = f"UPDATE page_links SET lost_at = {LONG_AGO} WHERE lost_at NOT NULL AND page {NAMED}"
            db.execute(sql, (to_json(list(bodies)),))
        recorder.append(
            [
                (url_id, Corrected(at=now, sha256=sha256, reason=reason, by="user"))
                for url_id, sha256 in bodies.items()
                if sha256
            ]
        )
        count += len({url_id for url_id in bodies if bodies[url_id]}.union(accepted))
    return count


def _body_in_question(db: Database, entry: UrlRecord, selector: Selector) -> str | None:
    history = entry.history
    if (history.reason in MARKABLE or history.spell is not None) and not selector.sha256:
        return getattr(event_at(db, history.seq), "sha256", None)
    return history.body.sha256 if history.body else None
