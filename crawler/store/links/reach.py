"""Keeping each source's reach true as a whole: after its scope changes, and after links vanish."""

from array import array
from itertools import islice

from crawler.content import reading
from crawler.model.links import Role
from crawler.model.settings import Source
from crawler.schedule.plan import fingerprint
from crawler.schedule.scope import role_of_seed, root_of
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.links import outlinks, referrers
from crawler.store.links.discovery import CHECKS_LINKS, Discovery, is_behind
from crawler.store.links.unread import ReadingRules
from crawler.store.query import documents, stored_sources
from crawler.store.query.records import PAGE
from crawler.store.query.stored_sources import StoredSource
from crawler.store.write import sources
from crawler.store.write.recorder import Recorder

_SEEDS = "SELECT DISTINCT url FROM listings WHERE source = :source"


# In `meta`: the rules that all documents are expanded under, and the last URL id that this has
# come to while it is under way.
_RULES, _REVIEWED = "link_rules", "links_reviewed"


def _to_prune(db: Database) -> list[int]:
    """A lost link may have moved to a page that a bad spell hides, so delisting waits for that page."""
    lost = db.decoded(int, "SELECT id AS item FROM sources WHERE lost_links")
    return [source for source in lost if not documents.has_page_in_spell(db, source)]


def is_untidy(db: Database) -> bool:
    return bool(
        db.value("SELECT 1 FROM sources WHERE scope IS NULL")
        or _to_prune(db)
        or is_behind(db)
        or referrers.any_is_short(db)
    )


def review_all(db: WritingDatabase) -> None:
    """Have the next crawl begin by holding every document's links against its last good body."""
    db.set_meta(_REVIEWED, 0)


def adopt_checking(db: WritingDatabase, *, checks_links: bool) -> None:
    """A link check also asks for `nofollow` links, which the crawls before it have passed over."""
    if checks_links and not db.meta(CHECKS_LINKS):
        review_all(db)
    db.set_meta(CHECKS_LINKS, checks_links)


def adopt_reading(db: WritingDatabase, rules: ReadingRules, *, reread: bool) -> None:
    """Pages that were read under other rules are read again; with `reread`, all that are stored."""
    if reread:
        db.execute("UPDATE page_links SET rules = NULL")
    if reread or rules != ReadingRules.stored_in(db):
        rules.save(db)
        review_all(db)


def rescope(recorder: Recorder, discovery: Discovery, now: float) -> bool:
    """Bring stored documents up to date with today's scopes, rules and events.

    Returns whether there is more to do, which is for another transaction.
    """
    db = recorder.db
    discovery.renders.review()
    for source in stored_sources.remembered(db):
        _apply_scope(recorder, discovery, source, now)
    if _review_some(recorder, discovery, now):
        return True
    discovery.catch_up(now)
    delist_unreached(recorder, discovery, now)
    return False


def _apply_scope(
    recorder: Recorder, discovery: Discovery, source: StoredSource, now: float
) -> None:
    db, role = recorder.db, role_of_seed(source.options)
    # `scope` is the options that its reach was worked out from, and `planted` the read of its list.
    applied = from_json(source.scope, Source) if source.scope else None
    read = f"{source.generation} {source.complete:d}"
    is_same_scope = applied == (source.options if role else None)
    is_same_read = read == db.value("SELECT planted FROM sources WHERE id = ?", (source.id,))
    if source.scope is not None and is_same_scope and is_same_read:
        return
    if not is_same_scope or (
        role and source.kind == "list" and _has_other_seeds(db, source.id, role)
    ):
        _rebuild(recorder, discovery, source, role, now)
    db.execute(
        "UPDATE sources SET scope = iif(?, options, ''), planted = ? WHERE id = ?",
        (role is not None, read, source.id),
    )


def _has_other_seeds(db: Database, source_id: int, role: Role) -> bool:
    return bool(
        db.value(
            """SELECT 1 FROM listings WHERE source = :source AND NOT EXISTS (SELECT 1 FROM reach
                WHERE url = listings.url AND source = :source
                AND (role > :role OR (role = :role AND depth = 0)))
            UNION ALL SELECT 1 FROM reach WHERE source = :source AND role = :role AND depth = 0
            AND NOT EXISTS (SELECT 1 FROM listings WHERE url = reach.url AND source = :source)
            LIMIT 1""",
            {"source": source_id, "role": int(role)},
        )
    )


def _review_some(recorder: Recorder, discovery: Discovery, now: float) -> bool:
    db, rules = recorder.db, fingerprint(reading.VERSION, recorder.policy.agent)
    if db.meta(_RULES) != rules:
        db.set_meta(_RULES, rules)
        review_all(db)
    if (after := db.meta(_REVIEWED)) is None:
        return False
    sql = "SELECT DISTINCT url AS item FROM reach WHERE url > ? ORDER BY url LIMIT ?"
    ids = db.decoded(int, sql, (after, outlinks.PAGES_AT_ONCE))
    discovery.expand(ids, now)
    db.set_meta(_REVIEWED, max(ids, default=None))
    return bool(ids)


def closed_starts(db: Database) -> list[tuple[str, str]]:
    """The start pages that forbid following any link, each with the header or tag that does."""
    closed = []
    for source in stored_sources.remembered(db):
        if role_of_seed(source.options) == Role.START and not source.options.ignore_nofollow:
            sql = f"SELECT url AS item FROM reach WHERE source = ? AND role = {Role.START}"
            for some in outlinks.in_portions(db, db.decoded(int, sql, (source.id,))):
                closed += [
                    (db.value("SELECT url FROM urls WHERE id = ?", (page,)), found.closed_by)
                    for page, found in outlinks.load(db, some).items()
                    if found.closed_by and found.nofollow
                ]
    return closed


def _rebuild(
    recorder: Recorder, discovery: Discovery, source: StoredSource, role: Role | None, now: float
) -> None:
    db, values = recorder.db, {"source": source.id}
    discovery.forget_sources()
    db.execute(
        """REPLACE INTO unreached SELECT url, role FROM reach WHERE source = :source;
        DELETE FROM reach WHERE source = :source; DELETE FROM stopped WHERE source = :source""",
        values,
    )
    seeds = _add_seeds(db, source, role) if role else []
    for start in range(0, len(seeds), PAGE):
        recorder.reschedule(seeds[start : start + PAGE])
    discovery.expand(seeds, now)
    db.execute("UPDATE sources SET lost_links = false WHERE id = :source", values)
    delist_unreached(recorder, discovery, now)


def _add_seeds(db: WritingDatabase, source: StoredSource, role: Role) -> list[int]:
    """Give the URLs that a source itself names their reach. Returns those that were observed."""
    observed, after = [], 0
    item_role = Role.PAGE if source.options.reads_pages else Role.ASSET
    while page := db.execute(
        f"""SELECT id, url, {documents.HAS_EVENTS} FROM urls WHERE id IN (
            {_SEEDS} AND url > :after ORDER BY url LIMIT {PAGE})""",
        {"source": source.id, "after": after},
    ):
        rows = []
        for url_id, url, is_observed in page:
            is_item = role == Role.FEED and url != source.location
            root = root_of(source.location if is_item else url)
            rows.append((url_id, source.id, int(item_role if is_item else role), 0, root))
            observed += [url_id] if is_observed else []
        db.write_rows("INSERT INTO reach {rows}", rows)
        after = max(row[0] for row in page)
    return observed


def prune(recorder: Recorder, discovery: Discovery, now: float) -> None:
    """Let go of the URLs that no chain of links leads to any longer."""
    db, due = recorder.db, _to_prune(recorder.db)
    for source in stored_sources.remembered(db) if due else ():
        if source.id not in due:
            continue
        held = outlinks.by_url_id(
            db, "SELECT url, role AS byte FROM reach WHERE source = ?", (source.id,)
        )
        linked = _linked_roles(db, source.id, held)
        if any(0 < role < before for role, before in zip(linked, held, strict=True)):
            # A link has turned `nofollow`, say. What lies beyond it has to be worked out anew.
            _rebuild(recorder, discovery, source, role_of_seed(source.options), now)
            continue
        lost = (url_id for url_id, role in enumerate(held) if role and not linked[url_id])
        while ids := list(islice(lost, PAGE)):
            db.execute(
                "DELETE FROM reach WHERE source = ? AND url IN (SELECT value FROM json_each(?))",
                (source.id, to_json(ids)),
            )
            sources.review_listed(recorder, ids, now)
        db.execute("UPDATE sources SET lost_links = false WHERE id = ?", (source.id,))
        discovery.forget_sources()


def _linked_roles(db: Database, source_id: int, held: bytearray) -> bytearray:
    """By URL id, the highest role up to the one `held` that links from the source's seeds give."""
    linked = outlinks.by_url_id(
        db,
        """SELECT url, role AS byte FROM reach WHERE source = ?
        AND EXISTS (SELECT 1 FROM listings WHERE url = reach.url AND source = reach.source)""",
        (source_id,),
    )
    waiting = array("q", (url_id for url_id, role in enumerate(linked) if role))
    while pages := waiting[-PAGE:].tolist():
        del waiting[-PAGE:]
        for _, targets in outlinks.targets_of(db, pages):
            for target, role in targets.items():
                if linked[target] < held[target] and linked[target] < role:
                    linked[target] = min(role, held[target])
                    if role >= held[target]:
                        waiting.append(target)
    return linked


def is_rescoping(db: Database) -> bool:
    """Whether a new scope has still to decide about some URLs, which waits for unread pages."""
    return bool(db.value("SELECT 1 FROM unreached LIMIT 1"))


def delist_unreached(recorder: Recorder, discovery: Discovery, now: float) -> None:
    """Delist what a new scope has left out, unless an unread page may yet lead there."""
    db, after = recorder.db, 0
    if not is_rescoping(db):
        return
    is_held = "EXISTS (SELECT 1 FROM reach WHERE url = unreached.url)"
    sql = f"""SELECT url AS item FROM unreached
        WHERE url > ? AND {is_held if discovery.unread.any_is_due() else "true"} LIMIT {PAGE}"""
    while ids := db.decoded(int, sql, (after,)):
        sources.review_listed(recorder, ids, now)
        db.execute(
            "DELETE FROM unreached WHERE url IN (SELECT value FROM json_each(?))", (to_json(ids),)
        )
        after = max(ids)
    outlinks.refill_referrers(db)


def tidy(recorder: Recorder, discovery: Discovery, now: float) -> None:
    while rescope(recorder, discovery, now):
        pass
    prune(recorder, discovery, now)
    outlinks.refill_referrers(recorder.db)
