"""One walk from a source's starts, which makes its reach true as a whole.

It sets true depths, finds what no link leads to any longer, and gives the places under `max_pages`
to the nearest pages. The walk only reads, so the writer goes on meanwhile. It takes nothing on by
itself: a page with a link that is now wanted is linked again, by the code that took its first links.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, count, islice

from crawler.links.graph import Graph
from crawler.links.parents import Parents
from crawler.links.rereading import Rereading
from crawler.links.scope import role_of_seed
from crawler.links.trials import UnaskedLinks
from crawler.model.links import LinkGroups, Role, Unswept, Work
from crawler.store.db import link_codec
from crawler.store.db.database import Database, to_json
from crawler.store.query import links, observations
from crawler.store.query.records import PAGE
from crawler.store.write import requests, sources
from crawler.store.write.todo import NAMED

_PAGES_AT_ONCE, _SITEMAPS_AT_ONCE = 500, 8
_MASS_REMOVAL = 10  # pages
_PAGES = """SELECT depth, reach.root, links FROM json_each(?)
    LEFT JOIN reach ON url = value AND source = ? LEFT JOIN page_links ON page = value"""
_REACH = "SELECT json_array(url, role, depth, root) AS item FROM reach WHERE source = ?"
_IS_SEED = "EXISTS (SELECT 1 FROM listings WHERE url = reach.url AND source = reach.source)"

_Level = tuple["array[int]", list[str]]  # URL ids, and the root of each


class Sweep:
    def __init__(self, graph: Graph, source: int, cause: int) -> None:
        self.source, self.is_withheld = source, False
        self._graph, self._scope, self._cause = graph, graph.scopes[source], cause
        self._held, self._reached = bytearray(), bytearray()  # the role of each URL id
        # The highest role first, and then the least depth, so that a URL's first visit is final.
        self._levels = defaultdict[tuple[int, int], _Level](lambda: (array("q"), []))
        self._room = self._scope.source.max_pages or 1 << 62
        self._newcomers: dict[
            int | str, int
        ] = {}  # links to pages that are not held, with their page
        self._seats = 0  # that the newcomers have got
        self._wanting: dict[int, None] = {}  # the pages to link again, the nearest first
        self._crowded_out: set[int] = set()
        self._moved = defaultdict[tuple[int, str], "array[int]"](
            lambda: array("q")
        )  # by depth and root
        self._rerooted = array("q")
        self._keeping: list[tuple[int, list[int], int, int, str]] = []  # as `_follow` takes them
        self._to_forget: list[int] = []  # the pages that need not keep their lost links

    def walk(self, db: Database) -> Iterator[None]:
        """It yields now and then, so that it can be called off."""
        sql = "SELECT url, role AS byte FROM reach WHERE source = ?"
        self._held = links.by_url_id(db, sql, (self.source,))
        self._unasked = UnaskedLinks(db, self.source)
        self._parents = Parents(db, self.source)
        self._reached, after = bytearray(len(self._held)), 0
        while role_of_seed(self._scope.source) and (
            seeds := db.decoded(
                tuple[int, int, int, str],
                f"{_REACH} AND url > ? AND url < ? AND {_IS_SEED} ORDER BY url LIMIT {PAGE}",
                (self.source, after, len(self._held)),
            )
        ):
            for after, role, _, root in seeds:
                self._room -= role in (Role.PAGE, Role.START)
                self._visit(after, role, 0, root)
        yield from self._walk_levels(db)
        yield from self._walk_kept_links(db)

    def _walk_kept_links(self, db: Database) -> Iterator[None]:
        """A mass removal needs two readings."""
        is_agreed = observations.keeping_links(db, self.source)
        if waiting := {page for page in is_agreed if not is_agreed[page]}:
            before, least = bytes(self._reached), int(self._scope.entry_role)
            sql = f"""SELECT id AS item FROM urls WHERE id {NAMED} AND NOT delisted
                AND coalesce(reason, '') NOT IN ('not_found', 'gone')"""
            while self._keeping and self._cause != Unswept.SCOPE:
                page, kept, role, depth, root = self._keeping.pop()
                if page in waiting:
                    groups = LinkGroups(db.decoded(int, sql, (to_json(kept),)))
                    self._follow(page, groups, role, depth, root)
                    yield from self._walk_levels(db)
            saved = sum(a < least <= b for a, b in zip(before, self._reached, strict=False))
            self.is_withheld = saved >= _MASS_REMOVAL
        self._to_forget = [n for n in is_agreed if is_agreed[n] or not self.is_withheld]

    def _visit(self, url_id: int, role: int, depth: int, root: str) -> None:
        self._reached[url_id] = role
        if role > Role.CHECK:
            ids, roots = self._levels[-role, depth]
            ids.append(url_id)
            roots.append(root)

    def _walk_levels(self, db: Database) -> Iterator[None]:
        while self._levels:
            role, depth = key = min(self._levels)
            if -role <= Role.PAGE:
                self._seat_newcomers()
            ids, roots = self._levels.pop(key)
            step = _SITEMAPS_AT_ONCE if -role >= Role.SITEMAP else _PAGES_AT_ONCE
            for start in range(0, len(ids), step):
                some = ids[start : start + step].tolist()
                rows = db.execute(_PAGES, (to_json(some), self.source))
                self._grow(db)
                for url_id, root, row in zip(some, roots[start : start + step], rows, strict=True):
                    if row[:2] != (depth, root) and (-role >= Role.PAGE or row[1] != root):
                        self._moved[depth, root].append(url_id)
                        self._rerooted.extend([url_id] * (row[1] != root))
                    if row[2] and (groups := link_codec.unpack(row[2]).get(self.source)):
                        self._parents.note(url_id, groups)
                        self._follow(url_id, groups, -role, depth, root)
                        if groups.kept:
                            self._keeping.append((url_id, groups.kept, -role, depth, root))
                yield
        self._seat_newcomers()

    def _grow(self, db: Database) -> None:
        """For the URLs that the writer has added meanwhile."""
        more = bytes(db.last_id("urls") + 1 - len(self._held))
        self._held += more
        self._reached += more

    def _follow(self, page: int, groups: LinkGroups, role: int, depth: int, root: str) -> None:
        held, reached, waits = self._held, self._reached, self._unasked.waits
        for link in groups.not_text:
            if type(link) is str:
                waits(link)
        offers = self._scope.offers(groups, role, depth, self._graph.scopes.checks_links)
        for its_role, its_depth, named, only_held in offers:
            least, is_page = int(its_role), its_role == Role.PAGE
            for link in [n for n in named if type(n) is str or reached[n] < least]:
                if type(link) is str and waits(link):
                    continue
                if type(link) is str or held[link] < least:
                    if is_page and len(self._newcomers) < self._room:
                        self._newcomers.setdefault(link, page)
                    elif not (is_page or only_held):
                        self._wanting[page] = None
                elif reached[link] >= least or (only_held and held[link] != least):
                    continue
                elif is_page and self._room <= 0:
                    self._crowded_out.add(link)
                else:
                    self._room -= is_page
                    self._visit(link, least, its_depth, root)

    def _seat_newcomers(self) -> None:
        """After the pages of the same depth that are held already, so that none is swapped for nothing."""
        seated = list(islice(self._newcomers.values(), max(self._room, 0)))
        self._wanting |= dict.fromkeys(seated)
        self._seats += len(seated)
        self._room -= len(seated)
        self._newcomers.clear()

    def apply(self, rereading: Rereading, now: float) -> None:
        """In the writer's transaction. The source stays unswept until a sweep finds nothing to add."""
        graph, recorder, db = self._graph, self._graph.recorder, self._graph.recorder.db
        meanwhile, changes = graph.linked_meanwhile, graph.changes
        if meanwhile is None or not db.value("SELECT 1 FROM sources WHERE id = ?", (self.source,)):
            return
        for (depth, root), ids in self._moved.items():
            sql = f"UPDATE reach SET depth = ?, root = ? WHERE source = ? AND url {NAMED}"
            db.execute(sql, (depth, root, self.source, to_json(ids.tolist())))
        recorder.todo.add(Work.READ, self._rerooted)
        if (most := self._scope.source.max_pages) is not None:
            graph.limits.pages[self.source] = most - self._room - self._seats
        linked = list(meanwhile)
        graph.limits.waiting.discard(self.source)
        graph.limits.is_sweeping = True
        rereading.link_again(list(self._wanting), now)
        graph.limits.is_sweeping = False
        # A link that seems lost may lie on a page that is still to be fetched or read.
        is_unread = any(recorder.todo.next_due(work, 1) for work in recorder.todo.has_pages)
        graph.changes += bool(self._rerooted)
        graph.forget_kept_links(self._to_forget, self.source)
        if graph.changes != changes or (is_unread and self._cause == Unswept.SCOPE):
            return
        self._catch_up(db, linked)
        graph.trials.forget(self.source, self._unasked.unseen())
        # Or on one that a bad spell hides.
        is_hidden = (
            self._cause != Unswept.SCOPE
            and any(map(int.__lt__, self._reached, self._held))
            and observations.has_page_in_spell(db, self.source)
        )
        if not is_hidden:
            self._let_go(now)
        self.is_withheld |= is_hidden
        if not (self.is_withheld or linked):
            self._parents.settle(recorder, now)
        left = Unswept.LINKS if linked or self.is_withheld else Unswept.NOTHING
        db.execute("UPDATE sources SET unswept = ? WHERE id = ?", (left, self.source))
        db.set_meta(links.REFERRERS_ARE_STALE, True)

    def _catch_up(self, db: Database, linked: list[int]) -> None:
        """Whatever the pages lead to whose links have changed during the walk, stays for now."""
        self._grow(db)
        self._room = 1 << 62
        rows = db.decoded(
            tuple[int, int, int, str], f"{_REACH} AND url {NAMED}", (self.source, to_json(linked))
        )
        for url_id, role, depth, root in rows:
            self._visit(url_id, role, depth, root)
        for _ in self._walk_levels(db):
            pass

    def _let_go(self, now: float) -> None:
        """Of the URLs that were not reached, or only in a lower role."""
        recorder, reached = self._graph.recorder, self._reached
        db, lowered = recorder.db, map(int.__lt__, reached, self._held)
        lost = compress(count(), lowered) if reached != self._held else iter(())
        while ids := list(islice(lost, PAGE)):
            db.write_rows(
                f"""UPDATE reach SET role = column2 FROM ({{rows}})
                WHERE url = column1 AND source = {self.source:d}""",
                [(url_id, reached[url_id]) for url_id in ids],
            )
            db.execute(
                f"DELETE FROM reach WHERE source = ? AND url {NAMED} AND NOT role",
                (self.source, to_json(ids)),
            )
            requests.withdraw(db, self.source, ids)
            sources.review_listed(recorder, ids, now)
            recorder.todo.add(Work.READ, ids)
        sql = f"SELECT json_quote(url) AS item FROM urls WHERE id {NAMED}"
        crowded_out = [url_id for url_id in self._crowded_out if reached[url_id] < Role.PAGE]
        self._graph.limits.stop_at_limit(self.source, db.decoded(str, sql, (to_json(crowded_out),)))
        self._graph.limits.pages.pop(self.source, None)
