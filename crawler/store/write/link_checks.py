"""The sources of a link check's store: the sites that it names, and one list of all other links."""

from collections.abc import Mapping
from itertools import islice

from crawler.errors import UsageError
from crawler.lists.rows import Row
from crawler.model import urls
from crawler.model.events import SUCCESSES
from crawler.model.findings import CheckResult
from crawler.model.links import Role
from crawler.model.settings import DAY, Source
from crawler.schedule.plan import RefetchKind
from crawler.schedule.retry import JITTER
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import stored_sources
from crawler.store.query.link_checks import LATEST
from crawler.store.query.records import PAGE
from crawler.store.write import queue, sources
from crawler.store.write.recorder import Recorder

OWN_SOURCES = "check_sources"  # in `meta`
# Like standard input, it is no file that could be read again. Jitter can't cut the day short.
_LIST = Source(list=stored_sources.STDIN, revisit=DAY / (1 - JITTER))
_LIST_ID = f"(SELECT id FROM sources WHERE location = '{stored_sources.STDIN}')"
_WITH_BODY = f"EXISTS (SELECT 1 FROM listings WHERE url = urls.id AND source = {_LIST_ID})"
_IN_LIST = f"""({_WITH_BODY}
    OR EXISTS (SELECT 1 FROM reach WHERE url = urls.id AND source = {_LIST_ID}))"""
_NAMED = "SELECT urls.id FROM json_each(:urls) CROSS JOIN urls ON url = value"


def begin(recorder: Recorder, sites: list[str], now: float) -> None:
    """Forget the sites of earlier checks. A crawl's store is refused, as that would undo its work."""
    db, wanted = recorder.db, [*sites, stored_sources.STDIN]
    own = from_json(db.meta(OWN_SOURCES) or "[]", list[str])
    for source in stored_sources.remembered(db):
        if source.location not in own:
            raise UsageError(
                f"{db.layout.root} is the store of a crawl of {source.location}; "
                "give the check a folder of its own"
            )
        if source.location not in wanted:
            sources.forget(recorder, source.id, now)
    db.set_meta(OWN_SOURCES, to_json(wanted))
    save(db, "it was stopped, or is still under way", now)
    queue.end_request(db)  # what an interrupted check has seen may have changed since


def listed(db: Database) -> dict[str, bool]:
    """Each link of the list, and whether its body is wanted."""
    sql = f"SELECT json_array(url, {_WITH_BODY}) AS item FROM urls WHERE {_IN_LIST}"
    return {url: bool(wants_body) for url, wants_body in db.decoded(tuple[str, int], sql)}


def beyond_sites(db: Database, links: list[str]) -> list[str]:
    sql = f"""SELECT json_quote(value) AS item FROM json_each(?) WHERE NOT EXISTS (SELECT 1
        FROM urls CROSS JOIN reach ON reach.url = urls.id WHERE urls.url = value AND role > {Role.CHECK:d})"""
    return db.decoded(str, sql, (to_json(links),))


def replace_list(recorder: Recorder, links: Mapping[str, bool], now: float) -> None:
    """A link whose body is not wanted is held as a crawl holds one that it only checks: by reach."""
    db, source = recorder.db, sources.remember(recorder, _LIST)
    generation = sources.begin_read(db, source, None)
    before = [
        url for (url,) in db.execute("DELETE FROM reach WHERE source = ? RETURNING url", (source,))
    ]
    waiting = iter(links)
    while some := list(islice(waiting, PAGE)):
        rows = [Row(url, urls.origin_of(url), None) for url in some]
        sources.add_rows(recorder, source, generation, 0, rows, now)
        db.execute(
            f"""INSERT INTO reach SELECT id, :source, {Role.CHECK:d}, 0, '' FROM ({_NAMED});
            DELETE FROM listings WHERE source = :source AND url IN ({_NAMED})""",
            {"source": source, "urls": to_json([url for url in some if not links[url]])},
        )
    sources.review_listed(recorder, before, now)
    for span in sources.id_ranges(db):
        sources.retire(recorder, source, generation, span, now, drop=True)
    sources.note_success(db, source, complete=True)
    recorder.replan(_IN_LIST)


def ask_again(db: WritingDatabase, since: float, own_urls: list[str]) -> None:
    """Make due the links not seen `since` then, but for other sites' good ones."""
    where = f"""NOT delisted AND state != 'new' AND seen < :since AND {_IN_LIST}
        AND (state NOT IN {SUCCESSES} OR url IN (SELECT value FROM json_each(:own)))"""
    queue.enqueue(db, RefetchKind.FORCE, where, {"since": since, "own": to_json(own_urls)})


def save(db: WritingDatabase, result: CheckResult | str, now: float) -> None:
    db.set_meta(LATEST, to_json((now, result)))
