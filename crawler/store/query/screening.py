"""Picking out the outcomes that may come from a bad spell, before they are committed.

Workers have compared the bodies by then: of URLs that changed, and of new ones on a host under watch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from crawler.blame.spells import answers, groups
from crawler.blame.spells.answers import Answer, Comparison, Content
from crawler.blame.spells.groups import HeldAnswer, Screened, Witness
from crawler.blame.spells.held import MOST_WITNESSES
from crawler.errors import StoreError
from crawler.model import classify, urls
from crawler.model.events import (
    SPELL_STATUS_REASONS,
    SUCCESSES,
    Outcome,
    Rejected,
    recast,
)
from crawler.model.history import History
from crawler.model.links import Reading, Role
from crawler.model.visit import Task
from crawler.store.bodies import catalog, packs
from crawler.store.db import codec
from crawler.store.db.database import Database
from crawler.store.query import links
from crawler.store.query.records import UrlRecord, event_at, load

_SUDDEN_LOSS = 0.05
_SMALL_PAGE = 16 << 10
_NEAR_ROWS = 1000
_LINKS_TRIED = 3


class ScreeningContext(Struct):
    """The origins on which even a URL without a good body is looked at."""

    established: set[str] = set()  # they worked before this pass
    busy: set[str] = set()  # they have given several answers in this one
    holding: set[str] = set()  # they have answers held back
    alarmed: set[str] = set()  # and some of those may be a spell's
    held_bodies: set[str] = set()
    has_known_pages: bool = False  # some URLs are followed, or have a body


class Examined(Struct):
    """What is known of the bodies of a batch, by URL id."""

    samples: dict[int, bytes] = {}  # the starts of those that may stand in for the real ones
    comparisons: dict[int, Comparison] = {}
    readings: dict[int, Reading] = {}


def screen(
    db: Database,
    outcomes: list[tuple[UrlRecord, Outcome]],
    batch: Examined,
    watch: ScreeningContext,
) -> tuple[list[tuple[UrlRecord, Outcome]], dict[str, Screened]]:
    """The outcomes to record now, and what each host that has held answers is to be told."""
    held: dict[int, HeldAnswer] = {}
    new_pages: list[tuple[UrlRecord, Outcome]] = []
    for entry, outcome in outcomes:
        history = entry.history
        if outcome.kind in ("unchanged", "failed"):
            continue
        is_shell = outcome.looks_empty and entry.id not in batch.samples and not outcome.reason
        if is_shell and (history.good_at is None or history.looks_empty):
            continue  # all routes of an app give one shell, and a new release changes it
        if outcome.reason in SPELL_STATUS_REASONS:
            is_suspect = history.present or urls.origin_of(entry.url) in watch.established
        elif history.verdicts and outcome.sha256 in history.verdicts:
            continue  # the user has said what it is
        else:
            is_suspect = entry.id in batch.samples or bool(outcome.sha256 and history.good_at)
            if (
                not is_suspect
                and outcome.sha256
                and (outcome.size == 0 or answers.has_words(outcome))
            ):
                new_pages.append((entry, outcome))
        if is_suspect and (answer := _held_answer(db, entry, outcome, batch)):
            held[entry.id] = answer
    alarmed = watch.alarmed | {urls.origin_of(answer.task.url) for answer in held.values()}
    held |= _hold_new_pages(db, new_pages, batch, watch, alarmed)
    holding = watch.holding | {urls.origin_of(answer.task.url) for answer in held.values()}
    if not holding:
        return outcomes, {}
    passed, screened = [], defaultdict[str, Screened](list)
    for entry, outcome in sorted(outcomes, key=lambda pair: _asked_at(pair[1])):
        origin = urls.origin_of(entry.url)
        if entry.id in held:
            screened[origin].append(held[entry.id])
            continue
        passed.append((entry, outcome))
        if origin in holding and outcome.kind in SUCCESSES:
            screened[origin].append(_asked_at(outcome))
    return passed, screened


def _hold_new_pages(
    db: Database,
    pages: list[tuple[UrlRecord, Outcome]],
    batch: Examined,
    watch: ScreeningContext,
    alarmed: set[str],
) -> dict[int, HeldAnswer]:
    """Without an old body, a page is suspect only if others give it too.

    A host's latest small page waits for the next answer, since it may be the first of those.
    """
    held, counts = {}, Counter(outcome.sha256 for _, outcome in pages)
    latest = {urls.origin_of(entry.url): entry.id for entry, _ in pages}
    for entry, outcome in pages:
        origin, answer = urls.origin_of(entry.url), None
        is_established, is_followed = origin in watch.established, entry.listing.role is not None
        if origin in alarmed or (is_established and (is_followed or outcome.size == 0)):
            answer = _held_answer(db, entry, outcome, batch)
        elif (is_established or origin in watch.busy) and classify.is_html(outcome.content_type):
            is_shared = counts[outcome.sha256] > 1 or outcome.sha256 in watch.held_bodies
            if is_shared or (latest[origin] == entry.id and (outcome.size or 0) <= _SMALL_PAGE):
                unread = Answer(Content.of(entry.url, outcome, None), None)
                answer = HeldAnswer(_task(entry), outcome, unread, _asked_at(outcome))
        if answer is not None:
            held[entry.id] = answer
    return held


def _asked_at(outcome: Outcome) -> float:
    return outcome.at - ((outcome.elapsed_ms or 0) + 1) / 1000


def _was_good(history: History) -> bool:
    state, reason = history.own_state
    return (
        history.good_at is not None and reason not in SPELL_STATUS_REASONS and state != "disallowed"
    )


def _held_answer(
    db: Database, entry: UrlRecord, outcome: Outcome, batch: Examined
) -> HeldAnswer | None:
    history, role = entry.history, entry.listing.role
    if (compared := batch.comparisons.get(entry.id)) is None:
        is_missing = outcome.reason in SPELL_STATUS_REASONS
        before = (
            (None, None) if is_missing and not history.spell else earlier_answers(db, [entry])[0]
        )
        sample = Content.of(entry.url, outcome, batch.samples.get(entry.id))
        good, refused = (Content.of(entry.url, o, None) if o else None for o in before)
        compared = Comparison.of(sample, good, refused)
    answer, loss, was_good = compared.answer, compared.loss, _was_good(history)
    new, old = answer.new, answer.old
    found, new_links = batch.readings.get(entry.id), tuple[str, ...]()
    is_routine = new.kind == "missing" and history.own_state[1] in SPELL_STATUS_REASONS
    if new.kind == "missing":
        # A second 404 removes a body, and a link that is new on a site is seldom broken.
        is_suspect_alone = history.present or (role is not None and not is_routine)
    elif old is None:
        is_suspect_alone = new.kind in ("login", "notice")
    else:
        is_suspect_alone = (answer.stands_in and loss >= _SUDDEN_LOSS) or compared.is_gutted
        is_suspect_alone |= new.is_page and not old.is_page
    if found and found.note and old is not None and (role or 0) >= Role.START:
        is_suspect_alone = True  # it could be parsed before
    elif found and role == Role.START and not history.dom and _has_lost_links(db, entry, found):
        is_suspect_alone = True
        new_links = _links_to_try(entry, found) if new.kind == "other" else ()
    if old is not None and loss < _SUDDEN_LOSS and not is_suspect_alone:
        return None
    refused_since = history.spell.since if history.spell and compared.was_refused else None
    return HeldAnswer(
        task=_task(entry),
        outcome=_taken_alone(entry, outcome, answer),
        answer=answer,
        asked_at=_asked_at(outcome),
        was_good=was_good,
        good_at=history.good_at or 0.0,
        is_suspect_alone=is_suspect_alone or refused_since is not None,
        is_routine=is_routine,
        loss=loss if old is not None else 0.0,
        attempts=history.attempt,
        refused_since=refused_since,
        new_links=new_links,
    )


def _taken_alone(entry: UrlRecord, outcome: Outcome, answer: Answer) -> Outcome:
    """What the outcome is if no other URL has anything to do with it."""
    new, old = answer.new, answer.old
    if outcome.kind not in SUCCESSES or outcome.checksum is not None:
        return outcome
    if old is not None and outcome.status in (204, 205):
        return groups.as_rejected(outcome, new)
    if new.kind == "login" and old is None and entry.listing.role is None and outcome.final_url:
        return groups.as_rejected(outcome, new)
    if new.is_page and old is not None and old.is_file:
        return recast(outcome, Rejected, reason="wrong_type", detail="an HTML page")
    return outcome


def earlier_answers(db: Database, entries: list[UrlRecord]) -> list[tuple[Outcome | None, ...]]:
    """For each URL, the one that brought its last good body, and the last one if that was refused."""
    histories = [entry.history for entry in entries]
    seqs = [
        (h.body.seq if h.body else 0, h.seq if h.spell and not h.host_fault else 0)
        for h in histories
    ]
    events = codec.at(db, {seq for pair in seqs for seq in pair if seq})
    return [
        (
            good if isinstance(good := events.get(first), Outcome) else None,
            last
            if isinstance(last := events.get(second), Rejected) and last.status not in (204, 205)
            else None,
        )
        for first, second in seqs
    ]


def _pages(found: Reading) -> list[str]:
    return [link for source, groups in found.links.items() if source for link in groups.pages]


def _has_lost_links(db: Database, entry: UrlRecord, found: Reading) -> bool:
    row = links.stored(db, [entry.id]).get(entry.id)
    before = set(_pages(links.as_reading(db, row))) if row else set()
    return 2 * len(before.intersection(_pages(found))) < len(before)


def _links_to_try(entry: UrlRecord, found: Reading) -> tuple[str, ...]:
    """Some pages of its own host that the start page's sources would follow."""
    site = f"{urls.origin_of(entry.url)}/"
    return tuple([link for link in _pages(found) if link.startswith(site)][:_LINKS_TRIED])


def _content(db: Database, url: str, outcome: Outcome) -> Content:
    start = None
    if outcome.sha256 and answers.has_words(outcome):
        with suppress(StoreError):  # a body that can't be read is compared by its hash alone
            for location in catalog.locate(db, [outcome.sha256]).values():
                start = packs.start_of(catalog.read(db, location), answers.COMPARED_BYTES)
    return Content.of(url, outcome, start)


def _last_good(db: Database, entry: UrlRecord) -> Content | None:
    if entry.history.body is None:
        return None
    arrival = event_at(db, entry.history.body.seq)
    return _content(db, entry.url, arrival) if isinstance(arrival, Outcome) else None


def _task(entry: UrlRecord) -> Task:
    body, role = entry.history.body, entry.listing.role
    return Task(entry.id, entry.url, entry.url, body, login=entry.login, role=role)


_NEAR = f"""SELECT id AS item FROM (
    SELECT id, state FROM urls WHERE url >= :low AND url < :high AND NOT delisted
    ORDER BY url {{}} LIMIT {_NEAR_ROWS}) WHERE state != 'new'"""


def witnesses(db: Database, origin: str, latest: str | None, turn: int) -> list[Witness]:
    """Good URLs from all over a host: a start page, the latest to work, and others by `turn`."""
    span = {"low": f"{origin}/", "high": f"{origin}0"}
    ids = db.decoded(int, _NEAR.format("ASC"), span) + db.decoded(int, _NEAR.format("DESC"), span)
    ids += db.decoded(int, "SELECT id AS item FROM urls WHERE url = ?", (latest,))
    good = sorted(filter(_can_witness, load(db, ids).values()), key=lambda entry: entry.url)
    chosen = [entry for entry in good if (entry.listing.role or 0) >= Role.START][:1]
    chosen += [entry for entry in good if entry.url == latest]
    chosen += sorted(good, key=lambda entry: entry.id)[-1:]  # the newest are deleted last
    chosen += _spread(good, turn)
    distinct = list({entry.id: entry for entry in chosen}.values())[: 2 * MOST_WITNESSES]
    return [Witness(_task(entry), _last_good(db, entry)) for entry in distinct]


def _can_witness(entry: UrlRecord) -> bool:
    history = entry.history
    return _was_good(history) and (history.state in SUCCESSES or history.host_fault)


def _spread(entries: list[UrlRecord], turn: int) -> Iterable[UrlRecord]:
    if len(entries) <= 2 * MOST_WITNESSES:
        step = max(1, len(entries) // 3)
        return [entry for first in range(step) for entry in entries[first::step]]
    # Multiples of the golden ratio spread evenly, and fall in step with no pattern in a list.
    first = turn * MOST_WITNESSES
    shares = (n * 0.6180339887498949 % 1 for n in range(first, first + 4 * MOST_WITNESSES))
    return [entries[int(share * len(entries))] for share in shares]


def answer_in(db: Database, origin: str, fault: Outcome) -> Answer:
    """What a host gives in its spell."""
    return Answer(_content(db, f"{origin}/", fault), Content("other"))
