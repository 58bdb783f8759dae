"""What one commit of a running crawl writes."""

from typing import NamedTuple

from crawler.blame.spells.groups import Screened
from crawler.model.events import NETWORK_REASONS, Discounted, Outcome
from crawler.model.visit import OutcomeBatch
from crawler.schedule.decisions import Decisions
from crawler.store.bodies import catalog
from crawler.store.db.database import to_json
from crawler.store.links.discovery import Discovery
from crawler.store.query.records import load
from crawler.store.write import corrections, queue, screening
from crawler.store.write.recorder import Recorder, UrlUpdates

# An outage is noticed within a few seconds, or one timeout, so its failures are among these.
_RECENT_EVENTS = 50_000
_AT_ONCE = 1024  # URLs, so that their rows stay in the processor's cache


class Recorded(NamedTuple):
    observations: list[tuple[str, Outcome]]  # each with its URL
    changed: list[tuple[str, Outcome]]  # those that replaced a good body
    listed_files: list[tuple[str, Outcome]]  # the bodies that a list's URLs gave
    screened: dict[str, Screened]


def record(
    recorder: Recorder,
    discovery: Discovery,
    batch: OutcomeBatch,
    decisions: Decisions,
    watch: screening.ScreeningContext,
    now: float,
) -> Recorded:
    db = recorder.db
    queue.save_hosts(db, decisions.hosts)
    every = batch.outcomes + decisions.outcomes
    first_urls = {outcome.sha256: url_id for url_id, outcome in reversed(every)}
    new = catalog.add_new(db, batch.bodies)
    firsts = {first_urls.get(sha256) for sha256 in new}
    confirmed = corrections.ConfirmedSuspicions(
        db, {o.sha256 for url_id, o in every if url_id not in firsts}
    )
    known = load(db, (url_id for url_id, _ in every))

    judged, settled = (
        confirmed.read([(known[url_id], outcome) for url_id, outcome in outcomes])
        for outcomes in (batch.outcomes, decisions.outcomes)
    )
    passed, screened = screening.screen(db, judged, batch, watch)
    passed = passed + settled
    recorded = Recorded([], [], [], screened)
    repeats: list[tuple[int, Outcome]] = []
    for start in range(0, len(passed), _AT_ONCE):
        some = passed[start : start + _AT_ONCE]
        entries = UrlUpdates(recorder, {entry.id: entry for entry, _ in some})
        for entry, outcome in some:
            before = entry.history.body
            for event in entries.observe(entry, outcome):
                recorded.observations.append((entry.url, event))
            if outcome.kind == "fetched":
                if before and (body := entry.history.body) and body.sha256 != before.sha256:
                    recorded.changed.append((entry.url, outcome))
                if entry.listing.role is None:
                    recorded.listed_files.append((entry.url, outcome))
                if outcome.sha256 and entry.id not in firsts:
                    repeats.append((entry.id, outcome))
        entries.save()
    corrections.review(recorder, repeats, now)
    for suspicion, outcome in decisions.made_up_answers:
        corrections.answer(recorder, suspicion, outcome, now)
    if decisions.outage_since is not None:
        _discount(recorder, decisions.outage_since, now)
    discovery.catch_up(now, batch.found | decisions.found)
    return recorded


def _discount(recorder: Recorder, since: float, now: float) -> None:
    blamed = recorder.db.decoded(
        int,
        f"""SELECT events.url AS item FROM events JOIN urls ON urls.id = events.url
        WHERE seq > (SELECT max(seq) FROM events) - {_RECENT_EVENTS} AND events.run = ? AND at >= ?
        AND events.reason IN (SELECT value FROM json_each(?))
        AND state IN ('failed', 'quarantined') GROUP BY events.url""",
        (recorder.run, since, to_json(NETWORK_REASONS)),
    )
    recorder.append([(url_id, Discounted(at=now, since=since)) for url_id in blamed])
