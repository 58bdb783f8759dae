"""Turning what documents link to into URLs of the store, in the transaction of their own events.

`reach` says which source holds each followed URL, in what role, how deep, and under which folder.
`links` holds the links that are in scope. Expanding a document brings both up to date with its
outlinks, and goes on to each URL whose reach that improves.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from crawler.content import reading
from crawler.model import urls
from crawler.model.events import Relisted
from crawler.model.visit import Found
from crawler.schedule.scope import Role, Scope
from crawler.store.db.database import Database, to_json
from crawler.store.links import outlinks, scopes
from crawler.store.links.link_limits import LinkLimits
from crawler.store.query import documents, views
from crawler.store.write import queue, sources
from crawler.store.write.ledger import Ledger, load


class _Reach(Struct, array_like=True, gc=False):
    source: int
    role: int
    depth: int
    root: str


class _Document(Struct, array_like=True, gc=False):
    id: int
    url: str
    login: str | None
    has_answered: int
    final_url: str | None
    reaches: list[_Reach]
    targets: list[int]


class _Target(Struct, array_like=True, gc=False):
    url: str
    id: int
    delisted: int
    is_observed: int
    reaches: list[_Reach]


def _reaches(url_id: str) -> str:
    return f"""(SELECT json_group_array(json_array(source, role, depth, root))
        FROM reach WHERE reach.url = {url_id})"""


_DOCUMENTS = f"""SELECT format('[%d,%s,%s]', value, {_reaches("value")},
    (SELECT json_group_array(target) FROM links WHERE page = value)) AS item FROM json_each(?)"""

_TARGETS = f"""SELECT format('[%s,%d,%d,%d,%s]', json_quote(url), urls.id, delisted,
    {documents.HAS_EVENTS}, {_reaches("urls.id")}) AS item
    FROM json_each(?) CROSS JOIN urls ON url = value"""

_ROLES = f"""SELECT json_array(url, role) AS item FROM json_each(?) CROSS JOIN reach ON url = value
    WHERE role > {Role.CHECK}"""

_CAUGHT_UP = "links_seq"  # in `meta`: the last event that links were brought up to date with
CHECKS_LINKS = "checks_links"  # in `meta`: whether the latest crawl is a link check
_EVENTS_AT_ONCE = 10_000

Child = tuple[str, Role, int]


def is_behind(db: Database) -> bool:
    return bool((db.meta(_CAUGHT_UP) or 0) < views.last_seq(db))


class Discovery:
    """One for a whole run, as it keeps count of each source's pages."""

    def __init__(self, ledger: Ledger) -> None:
        self.limits = LinkLimits(ledger.db, ledger.run)
        self.reader = outlinks.Reader(ledger)
        self._ledger = ledger
        self._db = ledger.db
        self._scopes: dict[int, Scope] = {}
        self._checks_links = bool(ledger.db.meta(CHECKS_LINKS))

    def forget_sources(self) -> None:
        self._scopes.clear()
        self.limits.recount()

    def _scope(self, source_id: int) -> Scope:
        if source_id not in self._scopes:
            self._scopes = scopes.load(self._db)
        return self._scopes[source_id]

    def catch_up(self, now: float, at_hand: Mapping[int, Found] = {}) -> None:
        """Follow the events since the last call, whoever wrote them: any may change a last good body.

        `at_hand` is what fetchers have read already, by URL id.
        """
        db = self._db
        while (done := db.meta(_CAUGHT_UP) or 0) < (last := views.last_seq(db)):
            if db.value("SELECT 1 FROM reach LIMIT 1"):
                last = min(last, done + _EVENTS_AT_ONCE)
                held = db.decoded(
                    tuple[int, int], _ROLES, (to_json(documents.with_events(db, done, last)),)
                )
                changed = self.reader.update(list(dict(held)), at_hand)
                # A start page also leads to the sitemaps that today's robots.txt names.
                starts = [url_id for url_id, role in held if role == Role.START]
                self._spread(dict.fromkeys(starts) | changed, now)
            db.set_meta(_CAUGHT_UP, last)

    def expand(self, ids: list[int], now: float) -> None:
        self.reader.update(ids, {})
        self._spread(dict.fromkeys(ids), now)

    def _spread(self, level: dict[int, Found | None], now: float) -> None:
        """Expand documents whose outlinks are up to date. Those not given are loaded."""
        while level:
            improved: dict[int, Found | None] = {}
            for some in outlinks.in_portions(self._db, list(level)):
                improved |= dict.fromkeys(self._expand(some, level, now))
            self.reader.update(list(improved), {})
            level = improved

    def _expand(self, ids: list[int], given: dict[int, Found | None], now: float) -> list[int]:
        db = self._db
        loaded = outlinks.load(db, [url_id for url_id in ids if given[url_id] is None])
        offers: list[tuple[_Document, _Reach, list[Child]]] = []
        dates: dict[str, float] = {}
        entries = load(db, ids)
        for url_id, reaches, linked in db.decoded(
            tuple[int, list[_Reach], list[int]], _DOCUMENTS, (to_json(ids),)
        ):
            entry, history = entries[url_id], entries[url_id].history
            final_url = history.body.final_url if history.body else None
            document = _Document(
                url_id,
                entry.url,
                entry.login,
                history.good_at is not None,
                final_url,
                reaches,
                linked,
            )
            found = given[document.id] or loaded.get(document.id)
            for reach in document.reaches:
                offers.append((document, reach, self._children(document, reach, found)))
            dates |= found.modified if found else {}
        wanted = {url for _, _, children in offers for url, _, _ in children}
        targets = self._look_up(wanted)
        listed = {url for url, target in targets.items() if not target.delisted}
        grants: dict[tuple[str, int], _Reach] = {}
        for document, reach, children in offers:
            children[:] = self._admit(document, reach, children, targets, listed, grants)
            _improve(grants, targets, reach, children)
        self.limits.let_in(grants)
        targets |= self._add({url for url, _ in grants} - targets.keys(), grants)
        db.write_rows(
            "REPLACE INTO reach {rows}",
            [
                (targets[url].id, r.source, r.role, r.depth, r.root)
                for (url, _), r in grants.items()
            ],
        )
        self._link(offers, targets)
        improved = [targets[url] for url, _ in grants if targets[url].is_observed]
        relisted = {target.id for target in improved if target.delisted}
        self._ledger.append([(url_id, Relisted(at=now)) for url_id in relisted])
        if improved:
            self._ledger.reschedule({target.id for target in improved})
        queue.note_dates(
            self._ledger, [(targets[url].id, at) for url, at in dates.items() if url in targets]
        )
        return [target.id for target in improved]

    def _children(self, document: _Document, reach: _Reach, found: Found | None) -> list[Child]:
        if not document.has_answered:
            return []
        found = found or Found("page", final_url=document.final_url)
        scope, url = self._scope(reach.source), found.final_url or document.url
        children = []
        if reach.role == Role.START:
            self._follow_start(document, reach, found)
            if scope.source.max_depth is None:
                children = [(at, Role.SITEMAP, 0) for at in self._sitemaps(document, reach, url)]
        children += scope.children(found, reach.role, reach.depth, reach.root, url)
        if found.nofollow:
            links = scope.unfollowed(found, reach.role, reach.depth, reach.root, url)
            if links and not (self._checks_links or scope.source.external == "check"):
                # What a link check took on stays, or checks and plain syncs would undo each other.
                held = set(self._linked_as(Role.CHECK, document, reach))
                links = [link for link in links if link in held]
            children += [(link, Role.CHECK, reach.depth + 1) for link in links]
        return children

    def _sitemaps(self, start: _Document, reach: _Reach, url: str) -> list[str]:
        """Those that robots.txt names. It may be unread, or a stand-in: then those that still answer."""
        named = reading.declared_sitemaps(
            documents.robots_rules(self._db, urls.origin_of(url)), url
        )
        if named:
            return named
        before = load(self._db, self._linked_as(Role.SITEMAP, start, reach).values())
        return [entry.url for entry in before.values() if entry.history.present]

    def _linked_as(self, role: Role, document: _Document, reach: _Reach) -> dict[str, int]:
        """What the document linked to so far that has this role, or had it before a new scope."""
        if not document.targets:
            return {}
        return dict(
            self._db.decoded(
                tuple[str, int],
                f"""SELECT json_array(url, id) AS item FROM links CROSS JOIN urls ON id = target
            WHERE page = ? AND {role} IN (SELECT role FROM doubtful WHERE url = target
                UNION ALL SELECT role FROM reach WHERE url = target AND source = ?)""",
                (document.id, reach.source),
            )
        )

    def _follow_start(self, document: _Document, reach: _Reach, found: Found) -> None:
        """Only a start URL's answer shows which folder it stands for."""
        scope = self._scope(reach.source)
        root = scopes.folder_of_start(self._db, reach.source, scope, document.url, found)
        if reach.root == root:
            return
        reach.root = root
        self._db.execute(
            "UPDATE reach SET root = ? WHERE url = ? AND source = ?",
            (reach.root, document.id, reach.source),
        )
        if document.targets:
            self._db.execute("UPDATE sources SET scope = NULL WHERE id = ?", (reach.source,))

    def _look_up(self, wanted: Iterable[str]) -> dict[str, _Target]:
        return {t.url: t for t in self._db.decoded(_Target, _TARGETS, (to_json(list(wanted)),))}

    def _admit(
        self,
        document: _Document,
        reach: _Reach,
        children: list[Child],
        targets: dict[str, _Target],
        listed: set[str],
        grants: dict[tuple[str, int], _Reach],
    ) -> list[Child]:
        """The children that no trap rule and no limit stops."""
        source, options = reach.source, self._scope(reach.source).source
        refused: set[str] = set()
        unlisted = list(dict.fromkeys(url for url, _, _ in children if url not in listed))
        is_index = any(held.role >= Role.SITEMAP for held in document.reaches)
        if unlisted and options.traps and not is_index:
            # A link that is only checked leads nowhere, and one that comes back was paid for.
            new = {url for url, role, _ in children if url not in targets and role != Role.CHECK}
            refused = self.limits.trapped(source, document.url, reach.depth, unlisted, new)
        if options.max_pages is not None:
            pages = []
            for url in dict.fromkeys(url for url, role, _ in children if role == Role.PAGE):
                held = grants.get((url, source)) or _held(targets.get(url), source)
                if url not in refused and (held is None or held.role < Role.PAGE):
                    pages.append(url)
            refused.update(self.limits.over_limit(source, pages, options.max_pages))
        listed.update(url for url in unlisted if url not in refused)
        return [child for child in children if child[0] not in refused] if refused else children

    def _add(self, new: set[str], grants: dict[tuple[str, int], _Reach]) -> dict[str, _Target]:
        if not new:
            return {}
        in_order = list(dict.fromkeys(url for url, _ in grants if url in new))
        self._db.write_rows(
            "INSERT INTO incoming(url, origin) {rows}",
            [(url, urls.origin_of(url)) for url in in_order],
        )
        sources.add_urls(self._db)
        self._db.execute("DELETE FROM incoming")
        return self._look_up(in_order)

    def _link(
        self, offers: list[tuple[_Document, _Reach, list[Child]]], targets: dict[str, _Target]
    ) -> None:
        db = self._db
        now_linked: dict[int, set[int]] = defaultdict(set)
        for document, reach, children in offers:
            ids = [targets[url].id for url, _, _ in children]
            now_linked[document.id].update(ids)
            if reach.role == Role.FEED:  # an item that scrolls off its feed stays listed
                rows = [(url_id, reach.source) for url_id in ids]
                db.write_rows(
                    "INSERT OR IGNORE INTO listings SELECT *, 0, 0, NULL, NULL FROM ({rows})", rows
                )
            if document.login is not None:
                db.execute(
                    """UPDATE urls SET login = ? WHERE id IN (SELECT value FROM json_each(?))
                    AND host = (SELECT host FROM urls WHERE id = ?)""",
                    (document.login, to_json(ids), document.id),
                )
        added, lost = [], []
        for document in {document.id: document for document, _, _ in offers}.values():
            linked = now_linked[document.id] - {document.id}
            added += [
                (document.id, target) for target in sorted(linked.difference(document.targets))
            ]
            lost += [(document.id, target) for target in document.targets if target not in linked]
        db.write_rows("INSERT INTO links {rows}", added)
        db.write_rows("DELETE FROM links WHERE (page, target) IN ({rows})", lost)
        db.write_rows(
            """UPDATE sources SET lost_links = true
            WHERE id IN (SELECT source FROM reach WHERE url IN ({rows}))""",
            [(target,) for _, target in lost],
        )


def _held(target: _Target | None, source: int) -> _Reach | None:
    for reach in target.reaches if target else ():
        if reach.source == source:
            return reach
    return None


def _improve(
    grants: dict[tuple[str, int], _Reach],
    targets: dict[str, _Target],
    parent: _Reach,
    children: list[Child],
) -> None:
    """A higher role wins, and then a smaller depth."""
    source = parent.source
    for url, role, depth in children:
        held = grants.get((url, source)) or _held(targets.get(url), source)
        if held is None or role > held.role or (role == held.role and depth < held.depth):
            grants[url, source] = _Reach(source, role, depth, parent.root)
