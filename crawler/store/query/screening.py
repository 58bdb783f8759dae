"""Picking out the outcomes that must be held back before they are committed, with what the store
knows of each. Workers have compared the bodies by then.
"""

from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from crawler.blame.spells.groups import LONGEST_HOLD, HeldAnswer, Screened, as_held, is_start
from crawler.model import urls
from crawler.model.events import SPELL_STATUS_REASONS, SUCCESSES, Outcome, Rejected, recast
from crawler.model.history import History
from crawler.model.links import Reading, Role
from crawler.model.losses import GONE_AFTER, Loss, Weight
from crawler.store.db.database import Database
from crawler.store.query import doubts, links
from crawler.store.query.records import UrlRecord
from crawler.store.query.witnesses import task_of, was_good

_LINKS_KEPT = 20


class ScreeningContext(Struct):
    screens: Callable[[str], bool]  # whether an origin's 200s are looked at
    latest: dict[str, str | None] = {}  # the URL of each origin that worked last
    established: set[str] = set()  # the origins that worked before this pass
    holding: set[str] = set()  # they have answers held back
    alarmed: set[str] = set()  # and some of those may be a spell's
    has_known_pages: bool = False  # some URLs are followed, or have a body
    is_daemon: bool = False
    is_rendering: bool = False


class Examined(Struct):
    """What is known of the bodies of a batch, by URL id."""

    losses: dict[int, Loss] = {}
    twins: dict[int, int] = {}  # first answers, each with the earlier URL that said the same
    is_seldom_changed: set[int] = set()  # neither these nor their peers have ever changed
    readings: dict[int, Reading] = {}


def screen(
    db: Database,
    outcomes: list[tuple[UrlRecord, Outcome]],
    batch: Examined,
    watch: ScreeningContext,
) -> tuple[list[tuple[UrlRecord, Outcome]], dict[str, Screened]]:
    """The outcomes to record now, and what each host that has held answers is to be told."""
    held, known = dict[int, HeldAnswer](), doubts.KnownLosses(db)
    for place, (entry, outcome) in enumerate(outcomes):
        history, loss = entry.history, batch.losses.get(entry.id)
        if outcome.reason in SPELL_STATUS_REASONS:
            loss = _refusal(entry, outcome, watch)
        elif history.verdicts and outcome.sha256 in history.verdicts:
            continue  # the user has said what it is
        if loss is not None:
            held[entry.id] = _held_answer(db, entry, outcome, loss, batch, watch, known)
        elif (doubt := history.doubt) and doubt.is_believed and outcome.kind == "fetched":
            outcomes[place] = entry, replace(outcome, loss=doubt.loss, shared=doubt.is_shared)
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
        if origin in holding and outcome.kind in SUCCESSES and _is_witness(entry):
            screened[origin].append(_asked_at(outcome))
    return passed, screened


def _is_witness(entry: UrlRecord) -> bool:
    """A doubted body may be the wall."""
    doubt = entry.history.doubt
    return not (is_start(task_of(entry)) or (doubt and doubt.is_believed))


def _asked_at(outcome: Outcome) -> float:
    return outcome.at - ((outcome.elapsed_ms or 0) + 1) / 1000


def _refusal(entry: UrlRecord, outcome: Outcome, watch: ScreeningContext) -> Loss | None:
    history = entry.history
    is_routine = history.own_state[1] == outcome.reason
    if not history.present and (is_routine or urls.origin_of(entry.url) not in watch.established):
        return None
    # A second 404 removes a body, and a link that is new on a site is seldom broken.
    weight = Weight.LOSS if history.present or entry.listing.role else Weight.NOTHING
    return Loss.refusal(entry.url if was_good(history) else "", weight)


def _held_answer(
    db: Database,
    entry: UrlRecord,
    outcome: Outcome,
    loss: Loss,
    batch: Examined,
    watch: ScreeningContext,
    known: doubts.KnownLosses,
) -> HeldAnswer:
    history, doubt = entry.history, entry.history.doubt
    if loss.kind == "shell" and watch.is_rendering:
        loss = loss._replace(kind="other")  # such as a challenge; `--render` is no cure for it
    if (
        not loss.sketch.past
        and loss.kind != "refusal"
        and _is_lost_anyway(db, entry, outcome, loss, batch)
    ):
        loss = loss.with_past(entry.url)._replace(weight=Weight.LOSS)
    held = HeldAnswer(
        task_of(entry),
        _taken_alone(history, outcome, loss),
        loss,
        _asked_at(outcome),
        good_at=history.good_at or 0.0,
        attempts=history.attempt,
        wants_witness=loss.weight > Weight.NOTHING or entry.id in batch.is_seldom_changed,
        has_twin=entry.id in batch.twins,
    )
    if loss.kind == "refusal":
        return held
    held.sharers = known.sharers(entry, outcome, loss)
    held.ends_doubt = doubt is not None and doubt.is_believed
    if doubt and not doubt.is_believed and doubt.is_like(loss.sketch):
        held.doubt = doubt
        if outcome.at - doubt.since >= GONE_AFTER:
            held.is_host_mostly_well = not history.present or known.is_mostly_well(entry)
    if (found := batch.readings.get(entry.id)) and entry.listing.role == Role.START:
        held.new_links = links.pages_in(found)[:_LINKS_KEPT]
    if watch.is_daemon and held.wants_witness and loss.sketch.past:
        # Its host's other URLs fall due about as often as it does.
        held.waits_until = outcome.at + min(LONGEST_HOLD, 1.5 * (outcome.at - history.seen))
    return held


def _is_lost_anyway(
    db: Database, entry: UrlRecord, outcome: Outcome, loss: Loss, batch: Examined
) -> bool:
    """Of an answer without a body to hold it against."""
    if entry.listing.role is None:
        return loss.kind == "login" and outcome.final_url is not None
    found = batch.readings.get(entry.id)
    if not (found and entry.history.bodiless) or links.pages_in(found):
        return False
    row = links.stored(db, [entry.id]).get(entry.id)  # its links are all that is known of it
    return row is not None and bool(links.pages_in(links.as_reading(db, row)))


def _taken_alone(history: History, outcome: Outcome, loss: Loss) -> Outcome:
    """What the outcome is if no other URL has anything to do with it."""
    if outcome.kind not in SUCCESSES:
        return outcome
    if history.body is not None and outcome.status in (204, 205):
        return replace(as_held(outcome, loss, is_shared=False), loss=None)
    if loss.is_wrong_type:
        return recast(outcome, Rejected, reason="wrong_type", detail="an HTML page")
    return outcome
