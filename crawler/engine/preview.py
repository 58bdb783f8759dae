"""What a sync would do, worked out without a request or a change to the store.

If a source has changed, a temporary copy of the index takes it in, by the code that a sync uses.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from crawler.engine.job import ResolvedJob, reading_rules
from crawler.links import scopes
from crawler.lists import stamps
from crawler.model.settings import Settings
from crawler.model.summary import Reason
from crawler.schedule.plan import Policy, Position
from crawler.store.db.database import Database
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import event_rows, last_run, stored_sources, totals
from crawler.store.query.stored_sources import STDIN, StoredSource
from crawler.store.query.totals import StateAndReason
from crawler.store.write import config_sources, queue, runs, sources, todo
from crawler.store.write.recorder import Recorder


class Preview(Struct, kw_only=True):
    due: int = 0
    new: int = 0  # of those due
    skipped: int = 0
    invalid: int = 0
    due_reasons: list[Reason] = []
    skipped_reasons: list[Reason] = []
    source_errors: dict[str, str] = {}


def preview(
    db: Database,
    job: ResolvedJob,
    policy: Policy,
    now: float,
    each_due: Callable[[str], None] | None,
    settings: Settings,
) -> Preview:
    if not _changes_sources(db, job, policy):
        return _count(db, job.asked.request, policy, now, each_due)
    from crawler.engine.reading import sweeper  # it brings asyncio, which is slow to import

    with closing(WritingDatabase.temporary_copy(db)) as copy:
        with copy.transaction():
            recorder = Recorder(copy, runs.begin_run(copy, "plan", now), policy)
            runs.adopt_policy(recorder, now)
            runs.adopt_part(copy, settings.cluster.part)
            sources.give_another_chance(copy)
            scopes.adopt_job(recorder, checks_links=job.asked.checks_links, reread=job.asked.reread)
            for source in job.sources:
                sources.take_on(recorder, source, now)
            intake = sweeper.take_in_all(recorder, job, settings)
        result = _count(copy, job.asked.request, policy, now, each_due)
    return replace(result, invalid=intake.invalid, source_errors=intake.errors)


def _count(
    db: Database,
    request: queue.RefetchRequest | None,
    policy: Policy,
    now: float,
    each_due: Callable[[str], None] | None,
) -> Preview:
    if each_due is None and request is None and _is_as_planned(db, policy):
        counted = totals.totals(db, Position.at(now))
        return _counted(+counted.due, counted.known - counted.due, counted.next_due)
    each_due = each_due or (lambda url: None)
    due: Counter[StateAndReason] = Counter()
    skipped: Counter[StateAndReason] = Counter()
    until: dict[StateAndReason, Position] = {}
    asked, values = "false", dict[str, object]()
    if request is not None:
        asked, values = request.condition(queue.resumes_from(db, request, now))
    for is_asked in (True, False):
        where = f"NOT delisted AND coalesce({asked}, false) = {is_asked:d}"
        for page in event_rows.known_pages(db, where, values):
            for known in page:
                group = known.entry.history.state, known.entry.history.reason
                planned = known.entry.due(policy)
                moment = planned.moment(now, known.probe_at, known.not_before)
                first = None if moment is None else Position.at(moment)
                if is_asked or (first and min(first, planned.position) <= Position.at(now)):
                    due[group] += 1
                    each_due(known.entry.url)
                    continue
                skipped[group] += 1
                if first is not None:
                    until[group] = min(first, until.get(group, first))
    return _counted(due, skipped, until)


def _is_as_planned(db: Database, policy: Policy) -> bool:
    """Whether the stored due times stand: no setting has changed, and no host waits for a probe."""
    return last_run.stored_policy(db) == policy and totals.next_probe(db) is None


def _counted(
    due: Counter[StateAndReason],
    skipped: Counter[StateAndReason],
    until: dict[StateAndReason, Position],
) -> Preview:
    return Preview(
        due=due.total(),
        new=due["new", None],
        skipped=skipped.total(),
        due_reasons=totals.reasons(due, {}, None),
        skipped_reasons=totals.reasons(skipped, until, None),
    )


def _is_unread(source: StoredSource) -> bool:
    if source.kind != "list" or source.location == STDIN:
        return False
    stamp = stamps.stamp(source.location, source.options.column)
    return not source.complete or stamp.signature != source.signature


def _changes_sources(db: Database, job: ResolvedJob, policy: Policy) -> bool:
    stored = stored_sources.remembered(db)
    is_new = not {known.options for known in stored}.issuperset(map(sources.as_stored, job.sources))
    return bool(
        is_new
        or job.pipes
        or job.asked.reread
        or config_sources.deleted(db, job.asked.config, job.sources)
        or any(map(_is_unread, stored))
        or scopes.has_news(db, reading_rules(job, db, policy))
        or todo.any_is_untried(db)
    )
