"""Holding bodies against the ones that they would replace. Workers do it, but for witnesses'."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from crawler.content import losses
from crawler.errors import StoreError
from crawler.model import classify, urls
from crawler.model.events import SPELL_STATUS_REASONS
from crawler.model.losses import Loss, Weight
from crawler.model.visit import WitnessAnswer
from crawler.store.db.database import Database
from crawler.store.query import witnesses
from crawler.store.query.records import UrlRecord
from crawler.store.query.witnesses import StoredBody


class Case(NamedTuple):
    new: StoredBody
    old: StoredBody | None
    peers: list[StoredBody]
    is_seldom_changed: bool = False  # a binary file, where neither it nor its peers ever changed


def cases(
    db: Database, answers: list[tuple[UrlRecord, StoredBody]], latest: dict[str, str | None]
) -> dict[int, Case]:
    """By URL id. `latest` is the URL of each origin that worked last."""
    old, found = witnesses.last_good(db, [entry for entry, _ in answers]), {}
    by_origin = defaultdict[str, list[tuple[UrlRecord, StoredBody]]](list)
    for entry, new in answers:
        by_origin[urls.origin_of(entry.url)].append((entry, new))
    for origin, some in by_origin.items():
        others = witnesses.near(db, some[0][0].url)
        bodies = witnesses.last_good(db, others).values()
        others += witnesses.by_url(db, [latest.get(origin) or ""]).values()
        is_still = not any(entry.history.changes for entry in others)
        for entry, new in some:
            peers = witnesses.peers_among(bodies, old.get(entry.id, new))
            is_seldom = is_still and entry.id in old and not entry.history.changes
            is_seldom &= not classify.is_text(new.outcome.content_type or "text/")
            found[entry.id] = Case(new, old.get(entry.id), peers, is_seldom)
    return found


_opened = lru_cache(maxsize=8)(StoredBody.opened)  # one host's answers have the same peers


def compare(folder: Path, case: Case) -> Loss | None:
    peers = [_opened(peer, folder) for peer in case.peers]
    try:
        return losses.judge(case.new.opened(folder), case.old and case.old.opened(folder), peers)
    except StoreError:  # a body is damaged, or `gc` has just moved it
        if case.peers or case.old:
            return compare(folder, Case(case.new, case.old if case.peers else None, []))
        return None


def loss_of_witness(db: Database, answer: WitnessAnswer) -> Loss | None:
    """This call blocks."""
    task, outcome = answer.task, answer.outcome
    entry = witnesses.by_url(db, [task.url]).get(task.url)
    has_worked = entry is not None and witnesses.was_good(entry.history)
    if outcome.reason in SPELL_STATUS_REASONS:
        return Loss.refusal(task.url if has_worked else "", Weight.LOSS)
    if outcome.kind != "fetched":
        return None
    case = Case(new := StoredBody(task.url, outcome, answer.start or b""), None, [])
    if entry is not None:
        case = cases(db, [(entry, new)], {})[entry.id]
    loss = compare(db.layout.packs, case)
    return loss.with_past(task.url) if loss and has_worked and case.old is None else loss
