"""Each source's scope as the store has it: taking on a new one, and saying it to a person."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from crawler.links import reading
from crawler.links.reading import Holder, ReadingRules
from crawler.links.scope import Scope, role_of_seed, root_of
from crawler.model import urls
from crawler.model.links import LinkGroups, Role, Unswept, Work
from crawler.model.settings import HOUR
from crawler.schedule.plan import fingerprint
from crawler.store.db.database import Database, to_json
from crawler.store.query import requests, stored_sources
from crawler.store.query.records import PAGE, load
from crawler.store.query.stored_sources import StoredSource
from crawler.store.write import renders
from crawler.store.write.recorder import Recorder

Reach = tuple[int, int, int, str]  # a source, and a page's role, depth and root for it

# SQL for the JSON of the reaches in which the row `urls` is read.
REACHES = f"""(SELECT json_group_array(json_array(source, role, depth, root)) FROM reach
    WHERE reach.url = urls.id AND role > {Role.CHECK:d})"""
# In `meta`: what the latest crawl did.
CHECKS_LINKS, AVOIDS_LOGOUTS = "checks_links", "avoids_logouts"


class Scopes:
    def __init__(self, db: Database, rules: ReadingRules) -> None:
        self.rules = rules
        self.checks_links = bool(db.meta(CHECKS_LINKS))
        self._scopes: dict[int, Scope] = {}
        self._keys: dict[int, str] = {}
        self._holder = lru_cache(maxsize=256)(self._new_holder)  # one object is pickled once
        self.load(db)

    def __getitem__(self, source: int) -> Scope:
        return self._scopes[source]

    def load(self, db: Database) -> list[StoredSource]:
        stored = stored_sources.remembered(db)
        for source in stored:
            if (key := _key(source, self.rules)) != self._keys.get(source.id):
                is_literal = bool(source.has_literal_scope)
                self._scopes[source.id] = Scope(source.options, is_literal=is_literal)
                self._keys[source.id] = key
        return stored

    def _new_holder(self, source: int, role: int, root: str, key: str) -> Holder:
        return Holder(source, role, root, self[source], key)

    def holders(self, db: Database, reaches: Iterable[Reach], landed: str) -> tuple[Holder, ...]:
        holders = []
        for source, role, _, root in reaches:
            if role == Role.START:
                sql = "SELECT root FROM folders WHERE source = ? AND page = ?"
                root = db.value(sql, (source, self.place(source, landed))) or ""
            holders.append(self._holder(source, role, root, self._keys[source]))
        return tuple(holders)

    def place(self, source: int, landed: str) -> str:
        return urls.place_of(self[source].without_tracking(landed))

    def are_current(self, holders: tuple[Holder, ...], reaches: list[Reach]) -> bool:
        return len(holders) == len(reaches) and all(
            (h.source, h.role, h.key) == (source, role, self._keys[source])
            and (h.root == root or role == Role.START)
            for h, (source, role, _, root) in zip(holders, reaches, strict=True)
        )


def _key(source: StoredSource, rules: ReadingRules) -> str:
    if role_of_seed(source.options) is None:
        return ""
    options = replace(source.options, revisit=None, every=HOUR, column=None)
    version = rules.handlers.get(source.options.handler)
    return fingerprint(reading.VERSION, options, rules.agent, rules.avoids_logouts, version)


def has_news(db: Database, rules: ReadingRules) -> bool:
    """Whether links would change what is due, before any request."""
    return bool(db.value("SELECT 1 FROM sources WHERE unswept")) or any(
        (source.scope or "") != _key(source, rules) for source in stored_sources.remembered(db)
    )


def adopt_job(recorder: Recorder, *, checks_links: bool, reread: bool) -> None:
    db = recorder.db
    if checks_links and not db.meta(CHECKS_LINKS):  # it also asks for `nofollow` links
        db.execute(
            f"UPDATE sources SET unswept = max(unswept, {Unswept.LINKS:d}) WHERE scope != ''"
        )
    db.set_meta(CHECKS_LINKS, checks_links)
    if reread:
        db.execute("UPDATE sources SET scope = 'reread' WHERE scope != ''")


def adopt_sources(recorder: Recorder, scopes: Scopes) -> bool:
    """Take on new starts and scopes. Returns whether there were any.

    A new scope outdates the links of its source's pages. They are read again from the starts
    outwards, so that a page which it leaves out leads nowhere.
    """
    db, has_changed = recorder.db, False
    renders.review(recorder)
    if scopes.rules.handlers:
        db.set_meta(requests.HANDLER_VERSIONS, to_json(scopes.rules.handlers))
    for source in scopes.load(db):
        key, read = _key(source, scopes.rules), f"{source.generation} {source.complete:d}"
        if (source.scope, source.planted) == (key, read):
            continue
        if key:
            _plant(recorder, source, scopes[source.id], is_new_scope=source.scope != key)
        if source.scope and source.scope != key:
            sql = "UPDATE page_links SET key = NULL WHERE page IN (SELECT url FROM reach WHERE source = ?)"
            db.execute(sql, (source.id,))
            # A page that was never read has no links to outdate, but a new handler may want it.
            unread = """id IN (SELECT url FROM reach WHERE source = ?)
                AND id NOT IN (SELECT page FROM page_links)"""
            recorder.todo.add_where(Work.READ, unread, (source.id,))
            db.execute("DELETE FROM stopped WHERE source = ?", (source.id,))
            if not source.options.handler:
                db.execute("DELETE FROM requests WHERE source = ?", (source.id,))
            for table in () if source.options.takes_text else ("trials", "kinds"):
                db.execute(f"DELETE FROM {table} WHERE source = ?", (source.id,))
        db.execute(
            "UPDATE sources SET scope = ?, planted = ?, unswept = max(unswept, ?) WHERE id = ?",
            (key, read, Unswept.SCOPE if source.scope else Unswept.NOTHING, source.id),
        )
        has_changed |= bool(key or source.scope)
    return has_changed


def _plant(recorder: Recorder, source: StoredSource, scope: Scope, *, is_new_scope: bool) -> None:
    """Give the URLs that a source itself names their reach."""
    db, after, seed_role = recorder.db, 0, role_of_seed(source.options)
    assert seed_role is not None
    # A source that is a URL lists just that, which spares a look at all listings.
    own = (
        "true"
        if source.kind in ("list", "feed")
        else "url = (SELECT id FROM urls WHERE url = :location)"
    )
    while page := db.execute(
        f"""SELECT id, urls.url, last_event, role, depth FROM urls
        LEFT JOIN reach ON reach.url = id AND source = :source WHERE id IN (
            SELECT DISTINCT url FROM listings WHERE source = :source AND url > :after AND {own}
            ORDER BY url LIMIT {PAGE}) ORDER BY id""",
        {"source": source.id, "after": after, "location": source.location},
    ):
        rows, observed = [], []
        for url_id, url, last_event, *held in page:
            is_item = seed_role == Role.FEED and url != source.location
            if (
                is_item
                and not scope.applied(LinkGroups([url]), Role.FEED, root_of(url), None).pages
            ):
                # The sweep then lets it go.
                db.execute("DELETE FROM listings WHERE url = ? AND source = ?", (url_id, source.id))
                continue
            role = scope.entry_role if is_item else seed_role
            if held != [role, 0]:
                rows.append(
                    (url_id, source.id, int(role), 0, root_of(source.location if is_item else url))
                )
            if last_event and (is_new_scope or held != [role, 0]):
                observed.append(url_id)
        db.write_rows("REPLACE INTO reach {rows}", rows)
        recorder.reschedule(observed)
        recorder.todo.add(Work.READ, observed)
        after = page[-1][0]


def described(db: Database) -> list[str]:
    """A sentence for each source that follows links."""
    lines = []
    for source in stored_sources.remembered(db):
        options = source.options
        if not options.follow:
            continue
        if options.include:
            pages = f"pages that match {' or '.join(options.include)}"
        else:
            pages = f"pages under {_folder(db, source)}"
        if options.exclude:
            pages += f", without {' and '.join(options.exclude)}"
        if options.max_depth is not None:
            pages += f", to depth {options.max_depth}"
        lines.append(f"The scope of {source.location} is {pages}")
    return lines


def _folder(db: Database, source: StoredSource) -> str:
    if source.kind == "list":
        return "the folder of each listed URL"
    landed, root = source.location, root_of(source.location)
    sql = "SELECT id, root FROM urls CROSS JOIN reach ON reach.url = id WHERE urls.url = ? AND source = ?"
    if rows := db.execute(sql, (source.location, source.id)):
        url_id, root = rows[0]
        body = load(db, [url_id])[url_id].history.body
        landed = (body and body.final_url) or landed
    return f"{landed.partition(':')[0]}://{root}"
