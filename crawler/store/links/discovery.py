"""Turning what documents link to into URLs of the store.

`reach` says which source holds each followed URL, in what role, how deep, and under which folder.
Expanding a document brings that and its stored targets up to date with its links, and goes on to
each URL whose reach that improves.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import filterfalse

from crawler.content import reading
from crawler.model import urls
from crawler.model.events import Relisted
from crawler.model.links import Role
from crawler.model.visit import DocumentLinks
from crawler.schedule.scope import Links, Scope
from crawler.store.db.database import Database, to_json
from crawler.store.links import graph, outlinks, scopes
from crawler.store.links.graph import LinkingPage, PageChildren, Reach, Target
from crawler.store.links.link_limits import LinkLimits
from crawler.store.links.renders import Renders
from crawler.store.links.unread import Unread
from crawler.store.query import documents, event_rows
from crawler.store.query.records import load
from crawler.store.write import queue
from crawler.store.write.recorder import Recorder

_ROLES = f"""SELECT json_array(url, role) AS item FROM json_each(?) CROSS JOIN reach ON url = value
    WHERE role > {Role.CHECK}"""

_CAUGHT_UP = "links_seq"  # in `meta`: the last event that links were brought up to date with
CHECKS_LINKS = "checks_links"  # in `meta`: whether the latest crawl is a link check
_EVENTS_AT_ONCE = 10_000


Child = tuple[str, Role, int]  # a link, with its role and depth
_ReachUpdates = dict[tuple[str, int], Reach]  # by URL and source


def is_behind(db: Database) -> bool:
    return bool((db.meta(_CAUGHT_UP) or 0) < event_rows.last_seq(db))


class Discovery:
    """One for a whole run, as it keeps count of each source's pages."""

    def __init__(self, recorder: Recorder) -> None:
        self.limits = LinkLimits(recorder.db, recorder.run)
        self.renders = Renders(recorder)
        self.unread = Unread(recorder, self.renders)
        self._recorder = recorder
        self._db = recorder.db
        self._scopes: dict[int, Scope] = {}
        self._checks_links = bool(recorder.db.meta(CHECKS_LINKS))

    def forget_sources(self) -> None:
        self._scopes.clear()
        self.limits.recount()

    def _scope(self, source_id: int) -> Scope:
        if source_id not in self._scopes:
            self._scopes = scopes.load(self._db)
        return self._scopes[source_id]

    def catch_up(self, now: float, read: Mapping[int, DocumentLinks] = {}) -> None:
        """Follow the events since the last call, whoever wrote them: any may change a last good body.

        `read` is what was read before the commit, by URL id. Other changed pages become unread.
        """
        db = self._db
        while (done := db.meta(_CAUGHT_UP) or 0) < (last := event_rows.last_seq(db)):
            has_links = db.value("SELECT 1 FROM reach LIMIT 1")
            last = min(last, done + _EVENTS_AT_ONCE) if has_links else last
            if self.renders.is_in_use:
                self.renders.follow_events(done, last, now)
            if has_links:
                ids = to_json(documents.with_events(db, done, last))
                held = db.decoded(tuple[int, int], _ROLES, (ids,))
                changed = self.unread.compare(list(dict(held)), read)
                # A start page also leads to the sitemaps that today's robots.txt names.
                starts = [url_id for url_id, role in held if role == Role.START]
                self._propagate(dict.fromkeys(starts) | changed, set(), now)
            db.set_meta(_CAUGHT_UP, last)

    def take(self, read: Mapping[int, DocumentLinks], now: float) -> None:
        """Store and follow what was read from unread pages. One that has changed since stays unread."""
        self._propagate(self.unread.settle(read), set(), now)

    def expand(self, ids: list[int], now: float) -> None:
        """Follow these documents' stored links, under a scope that may take more of them."""
        self.unread.compare(ids, {})
        self._propagate(dict.fromkeys(ids), set(ids), now)

    def _propagate(
        self, level: dict[int, DocumentLinks | None], widened: set[int], now: float
    ) -> None:
        """Expand documents by the links given, or else by their stored ones.

        Of those in `widened`, links may be wanted that were not wanted before.
        """
        while level:
            improved: list[tuple[int, bool]] = []
            for some in outlinks.in_portions(self._db, list(level)):
                given = {url_id: found for url_id in some if (found := level[url_id])}
                expanded = graph.load_pages(self._db, self.unread, some, given)
                improved += self._expand(expanded, given.keys(), now)
                abridged = [d.entry.id for d in expanded if d.found and d.found.is_abridged]
                self.unread.outdate([url_id for url_id in abridged if url_id in widened])
            level = {url_id: None for url_id, _ in improved}
            widened = {url_id for url_id, is_wider in improved if is_wider}
            self.unread.compare(list(level), {})

    def _expand(
        self, expanded: list[LinkingPage], just_read: Container[int], now: float
    ) -> list[tuple[int, bool]]:
        """Returns the observed URLs whose reach improved, and whether more links may be wanted there."""
        offers = [(d, reach, self._children(d, reach)) for d in expanded for reach in d.reaches]
        linked = set[str]().union(*(group.urls for _, _, groups in offers for group in groups))
        targets = graph.look_up(self._db, linked)
        grants = self._grant(offers, targets)
        new = dict.fromkeys(url for url, _ in grants if url not in targets)
        targets |= graph.add(self._db, list(new))
        self._db.write_rows(
            "REPLACE INTO reach {rows}",
            [
                (targets[url].id, r.source, r.role, r.depth, r.root)
                for (url, _), r in grants.items()
            ],
        )
        ids = {url: target.id for url, target in targets.items()}
        graph.save(self._db, self._scope, offers, ids, just_read)
        improved = [(targets[url], r) for (url, _), r in grants.items() if targets[url].is_observed]
        relisted = {target.id for target, _ in improved if target.delisted}
        self._recorder.append([(url_id, Relisted(at=now)) for url_id in relisted])
        if improved:
            self._recorder.reschedule({target.id for target, _ in improved})
            self.renders.take_in([target.id for target, _ in improved])
        dates = {url: at for d in expanded if d.found for url, at in d.found.modified.items()}
        queue.note_dates(
            self._recorder, [(targets[url].id, at) for url, at in dates.items() if url in targets]
        )
        return [(target.id, self._is_wider(target, reach)) for target, reach in improved]

    def _grant(self, offers: list[PageChildren], targets: dict[str, Target]) -> _ReachUpdates:
        """The reaches that these links improve. The links that are stopped leave their offers."""
        listed = {url for url, target in targets.items() if not target.delisted}
        grants: _ReachUpdates = {}
        admitted = defaultdict[tuple[int, int, int], set[str]](set)  # so that a menu is judged once
        for document, reach, groups in offers:
            fresh = [
                (url, role, depth)
                for role, depth, links in groups
                for url in filterfalse(admitted[reach.source, role, depth].__contains__, links)
            ]
            if refused := self._refuse(document, reach, fresh, targets, listed, grants):
                fresh = [child for child in fresh if child[0] not in refused]
                groups[:] = [
                    g._replace(urls=[n for n in g.urls if n not in refused]) for g in groups
                ]
            _improve(grants, targets, reach, fresh)
            for url, role, depth in fresh:
                admitted[reach.source, role, depth].add(url)
        self.limits.let_in(grants)
        return grants

    def _is_wider(self, target: Target, reach: Reach) -> bool:
        before = _held(target, reach.source)
        if before is None or (before.role, before.root) != (reach.role, reach.root):
            return True
        most = self._scope(reach.source).source.max_depth
        return most is not None and reach.depth < most <= before.depth

    def _children(self, document: LinkingPage, reach: Reach) -> list[Links]:
        history = document.entry.history
        if history.good_at is None:
            return []
        final_url = history.body.final_url if history.body else None
        found = document.found or DocumentLinks("page", final_url=final_url)
        scope, url = self._scope(reach.source), found.final_url or document.entry.url
        children = []
        if reach.role == Role.START and scope.source.follow:
            self._follow_start(document, reach, found)
            if scope.source.max_depth is None:
                children = [Links(Role.SITEMAP, 0, self._sitemaps(document, reach, url))]
        children += scope.children(found, reach.role, reach.depth, reach.root, url)
        if found.nofollow and scope.source.follow:
            links = scope.unfollowed(found, reach.role, reach.depth, reach.root, url)
            if links and not (self._checks_links or scope.source.external == "check"):
                # What a link check took on stays, or checks and plain syncs would undo each other.
                held = set(self._linked_as(Role.CHECK, document, reach))
                links = [link for link in links if link in held]
            children.append(Links(Role.CHECK, reach.depth + 1, links))
        return children

    def _sitemaps(self, start: LinkingPage, reach: Reach, url: str) -> list[str]:
        """Those that robots.txt names. It may be unread, or a stand-in: then those that still answer."""
        named = reading.declared_sitemaps(
            documents.robots_rules(self._db, urls.origin_of(url)), url
        )
        if named:
            return named
        before = load(self._db, self._linked_as(Role.SITEMAP, start, reach).values())
        return [entry.url for entry in before.values() if entry.history.present]

    def _linked_as(self, role: Role, document: LinkingPage, reach: Reach) -> dict[str, int]:
        """What the document linked to so far that has this role, or had it before a new scope."""
        if not document.targets:
            return {}
        return dict(
            self._db.decoded(
                tuple[str, int],
                f"""SELECT json_array(url, urls.id) AS item
            FROM json_each(?) CROSS JOIN urls ON urls.id = value
            WHERE {role} IN (SELECT role FROM unreached WHERE url = value
                UNION ALL SELECT role FROM reach WHERE url = value AND source = ?)""",
                (to_json(list(document.targets)), reach.source),
            )
        )

    def _follow_start(self, document: LinkingPage, reach: Reach, found: DocumentLinks) -> None:
        """Only a start URL's answer shows which folder it stands for."""
        scope = self._scope(reach.source)
        root = scopes.folder_of_start(self._db, reach.source, scope, document.entry.url, found)
        if reach.root == root:
            return
        reach.root = root
        self._db.execute(
            "UPDATE reach SET root = ? WHERE url = ? AND source = ?",
            (reach.root, document.entry.id, reach.source),
        )
        if document.targets:
            self._db.execute("UPDATE sources SET scope = NULL WHERE id = ?", (reach.source,))

    def _refuse(
        self,
        document: LinkingPage,
        reach: Reach,
        children: list[Child],
        targets: dict[str, Target],
        listed: set[str],
        grants: _ReachUpdates,
    ) -> set[str]:
        """The children that a trap rule or a limit stops."""
        source, options = reach.source, self._scope(reach.source).source
        refused: set[str] = set()
        unlisted = list(dict.fromkeys(url for url, _, _ in children if url not in listed))
        is_index = any(held.role >= Role.SITEMAP for held in document.reaches)
        suspects = unlisted
        if document.found and document.found.yielded:  # a handler knows what it asks for
            meant = set(self._scope(source).yielded(document.found))
            suspects = [url for url in unlisted if url not in meant]
        if suspects and options.traps and not is_index:
            # A link that is only checked leads nowhere, and one that comes back was paid for.
            new = {url for url, role, _ in children if url not in targets and role != Role.CHECK}
            refused = self.limits.trapped(source, document.entry.url, reach.depth, suspects, new)
        if options.max_pages is not None:
            pages = []
            for url in dict.fromkeys(url for url, role, _ in children if role == Role.PAGE):
                held = grants.get((url, source)) or _held(targets.get(url), source)
                if url not in refused and (held is None or held.role < Role.PAGE):
                    pages.append(url)
            refused.update(self.limits.over_limit(source, pages, options.max_pages))
        listed.update(url for url in unlisted if url not in refused)
        return refused


def _held(target: Target | None, source: int) -> Reach | None:
    for reach in target.reaches if target else ():
        if reach.source == source:
            return reach
    return None


def _improve(
    grants: _ReachUpdates,
    targets: dict[str, Target],
    parent: Reach,
    children: list[Child],
) -> None:
    """A higher role wins, and then a smaller depth."""
    source = parent.source
    for url, role, depth in children:
        held = grants.get((url, source)) or _held(targets.get(url), source)
        if held is None or role > held.role or (role == held.role and depth < held.depth):
            grants[url, source] = Reach(source, role, depth, parent.root)
