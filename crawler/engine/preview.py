"""What a sync would do, worked out without a request or a change to the store."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from crawler.core import plan, urls
from crawler.core.plan import Policy
from crawler.core.settings import Source
from crawler.core.summary import Reason
from crawler.engine.job import Job
from crawler.errors import SourceError
from crawler.sources import lists, stamps
from crawler.sources.rows import Batch, Row
from crawler.store import queue, session, sources, totals, views
from crawler.store.database import Database
from crawler.store.totals import Group

# Temporary tables live outside the store, and on disk.
_SCRATCH = """CREATE TEMP TABLE named(url TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE reread(source INTEGER PRIMARY KEY)"""
_STAYS_LISTED = """(urls.url IN named OR EXISTS (SELECT 1 FROM reach WHERE url = urls.id) OR EXISTS (
    SELECT 1 FROM listings WHERE listings.url = urls.id AND source NOT IN reread))"""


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
    job: Job,
    policy: Policy,
    now: float,
    each_due: Callable[[str], None] | None,
    part: str | None,
) -> Preview:
    result = Preview()
    db.execute(_SCRATCH)
    _read_sources(db, job, result, part or db.meta("part"))
    if each_due is None and job.request is None and _is_as_planned(db, policy):
        counted = totals.totals(db, now)
        return _counted(result, +counted.due, counted.known - counted.due, counted.next_due)
    each_due = each_due or (lambda url: None)
    due: Counter[Group] = Counter()
    skipped: Counter[Group] = Counter()
    until: dict[Group, float] = {}
    asked, values = "false", dict[str, object]()
    if job.request is not None:
        asked, values = job.request.condition(queue.resumes_from(db, job.request, now))
    for is_asked in (True, False):
        where = f"{_STAYS_LISTED} AND coalesce({asked}, false) = {is_asked:d}"
        for page in views.known_pages(db, where, values):
            for known in page:
                history = known.entry.history
                history.delisted = False
                group, moment = (history.state, history.reason), known.due(policy, now)
                if is_asked or (moment is not None and _is_in_pass(known, moment, now, policy)):
                    due[group] += 1
                    each_due(known.entry.url)
                    continue
                skipped[group] += 1
                if moment is not None:
                    until[group] = min(moment, until.get(group, moment))
    for url in _unknown_urls(db):
        due["new", None] += 1
        each_due(url)
    return _counted(result, due, skipped, until)


def _is_as_planned(db: Database, policy: Policy) -> bool:
    """Whether the stored due times stand: no source has changed, and no setting."""
    has_read = db.value("SELECT EXISTS (SELECT 1 FROM named) OR EXISTS (SELECT 1 FROM reread)")
    return not has_read and session.stored_policy(db) == policy and totals.next_probe(db) is None


def _counted(
    result: Preview, due: Counter[Group], skipped: Counter[Group], until: dict[Group, float]
) -> Preview:
    result.due, result.new, result.skipped = due.total(), due["new", None], skipped.total()
    result.due_reasons = totals.reasons(due, {}, None)
    result.skipped_reasons = totals.reasons(skipped, until, None)
    return result


def _is_in_pass(known: views.Known, moment: float, now: float, policy: Policy) -> bool:
    entry = known.entry
    place = plan.position(entry.history, entry.listing, entry.want, policy)
    return moment <= now or (place is not None and place <= now)


def _read_sources(db: Database, job: Job, result: Preview, part: str | None) -> None:
    stored = {(known.kind, known.location): known for known in sources.remembered(db)}
    every = {key: known.options for key, known in stored.items() if key[1] != sources.STDIN}
    every |= {sources.identify(source): source for source in job.sources}
    for source in (*every.values(), *job.pipes):
        known = None if source in job.pipes else stored.get(sources.identify(source))
        if known and known.complete and known.signature == _signature(source):
            continue
        good, invalid_before = 0, result.invalid
        try:
            for batch in _batches(source):
                db.write_rows(
                    "INSERT OR IGNORE INTO named {rows}",
                    [(r.url,) for r in sources.own_rows(batch.rows, part)],
                )
                good, result.invalid = good + len(batch.rows), result.invalid + len(batch.bad)
        except SourceError as error:
            result.source_errors[source.location] = str(error)
            continue
        if known is not None and source.list and (good or result.invalid == invalid_before):
            db.execute("INSERT INTO reread VALUES (?)", (known.id,))


def _signature(source: Source) -> str:
    return stamps.stamp(source.location, source.column).signature


def _batches(source: Source) -> Iterator[Batch]:
    if source.list is None:
        yield Batch([Row(*urls.parse(sources.identify(source)[1]))], [])
    elif source.list == sources.STDIN:
        yield from lists.read_stdin(source.column)
    else:
        for file in (
            [Path(source.list)] if stamps.is_pipe(source.list) else lists.expand(source.list)
        ):
            yield from lists.read_list(file, source.column)


def _unknown_urls(db: Database) -> Iterator[str]:
    after = ""
    sql = """SELECT json_quote(url) AS item FROM named WHERE url > ?
        AND NOT EXISTS (SELECT 1 FROM urls WHERE urls.url = named.url) ORDER BY url LIMIT 5000"""
    while page := db.decoded(str, sql, (after,)):
        yield from page
        after = page[-1]
