"""Committing pages' links, and taking on the URLs that they lead to.

`reach` says which source holds each followed URL, in what role, how deep, and under which folder.
Here it only grows, so that fetching can go on at once. The sweep makes it true as a whole.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from crawler.content import sitemaps
from crawler.content.pagination import page_number
from crawler.links import kept, reading
from crawler.links.limits import LinkLimits
from crawler.links.offers import Offers, Target
from crawler.links.reading import Context, ReadingRules
from crawler.links.scopes import REACHES, Reach, Scopes, adopt_sources
from crawler.links.trials import Trials
from crawler.model import urls
from crawler.model.events import Relisted
from crawler.model.links import UNSCOPED, LinkGroups, Reading, Role, Unswept, Work
from crawler.store.db import link_codec
from crawler.store.db.database import to_json
from crawler.store.query import links, observations
from crawler.store.query.links import StoredLinks
from crawler.store.query.records import load
from crawler.store.write import queue, requests, sources
from crawler.store.write.recorder import Recorder
from crawler.store.write.todo import NAMED

HANDLER_FAILED = "not handled: its handler failed"

_PAGES = f"""SELECT format('[%d,%s,%s]', urls.id, json_quote(login), {REACHES}) AS item
    FROM json_each(?) CROSS JOIN urls ON urls.id = value"""
_TARGETS = """SELECT format('[%d,%d,%d,%d,%s]', key, urls.id, delisted, last_event NOT NULL,
    (SELECT json_group_object(source, role) FROM reach WHERE reach.url = urls.id)) AS item
    FROM json_each(?) CROSS JOIN urls ON url = value"""


class ReadPage(NamedTuple):
    context: Context
    found: Reading


class Graph:
    """One for a whole crawl. Its methods run in the writer's transactions."""

    def __init__(self, recorder: Recorder, rules: ReadingRules) -> None:
        self.recorder, self._db = recorder, recorder.db
        self.scopes = Scopes(recorder.db, rules)
        self.limits = LinkLimits(recorder.db, recorder.run)
        self.trials = Trials(recorder.db)
        self.unread: list[tuple[str, str]] = []  # (URL, why it was not read whole), for the log
        self.failed: set[int] = set()  # the pages that this pass could not read whole
        self.screens: Callable[[str], bool] = lambda origin: True
        self.changes = 0  # how often anything that a sweep goes by has changed
        # While a sweep is under way, the pages whose links have changed. None calls it off.
        self.linked_meanwhile: set[int] | None = None

    def adopt_sources(self) -> None:
        if adopt_sources(self.recorder, self.scopes):
            self.limits.pages.clear()
            self.changes, self.linked_meanwhile = self.changes + 1, None

    def can_link(self, context: Context) -> bool:
        """Whether a new body's links can be committed with it: no handler or browser has a say."""
        return not (context.handlers or self.recorder.todo.is_rendering)

    def link_new(self, pages: list[ReadPage], now: float) -> None:
        """As `link`, for new bodies. Most that have changed have the links that they had."""
        before = links.stored(self._db, [page.context.id for page in pages]) if pages else {}
        same, others = [], []
        for page in pages:
            (context, found), old = page, before.get(page.context.id)
            if (
                old
                and found.digest
                and (old.key, old.digest) == (found.key, found.digest)
                and not found.next_pages
            ):
                same.append(_row(context, found, old.links)._replace(lost_at=old.lost_at))
            else:
                others.append(page)
        self._db.write_rows("REPLACE INTO page_links {rows}", same)
        unlinked = {row.page for row in same}
        self._note_gists([page for page in pages if page.context.id in unlinked])
        self.link(others, now)

    def _note_gists(self, pages: list[ReadPage]) -> None:
        self.trials.yields.note([(c.id, c.url, found.gist) for c, found in pages if found.gist])

    def review_trials(self, source: int) -> bool:
        """One step. Returns whether there is more to do."""
        if self.trials.judge(source):
            return True
        if self.trials.let_in(source):
            self._note_change([], {source})
        return False

    def link(self, pages: list[ReadPage], now: float) -> None:
        """Store what was read from these pages' last good bodies, and follow it."""
        if not pages:
            return
        self._note_gists(pages)
        db, ids = self._db, [page.context.id for page in pages]
        rows = db.decoded(tuple[int, str | None, list[Reach]], _PAGES, (to_json(ids),))
        before, current, outdated = links.stored(db, ids), [], []
        for (context, found), (_, login, reaches) in zip(pages, rows, strict=True):
            old = before.get(context.id)
            if not self.scopes.are_current(context.holders, reaches):
                outdated.append(ReadPage(context, replace(found, key=None)))
            elif old or context.role >= Role.START or context.has_links or context.handlers:
                if found.note or found.has_failed_handler or context.role >= Role.START:
                    reaches = self._complete(context, found, old, reaches)
                current.append((context, found, login, reaches))
        named = set[str]().union(*[g for _, found, _, _ in current for g in found.links.values()])
        offers = Offers(self.scopes, self.limits, self.trials, self._look_up(list(named)))
        # The nearest pages first, as theirs are the last places under `max_pages`.
        for context, found, _, reaches in sorted(
            current, key=lambda page: page[3][0][2] * (page[0].role == Role.PAGE)
        ):
            for reach in reaches:
                offers.take(context, found, reach)
        url_ids = self._grant(offers, now)
        saved, changed = [], {grant.page for grant in offers.grants.values()}
        replanned = []
        for context, found, login, _ in current:
            row, old = (
                _row(context, found, link_codec.pack(found.links, url_ids)),
                before.get(context.id),
            )
            if old and old.links != row.links:
                is_screened = self.screens(urls.origin_of(context.url))
                may_keep = is_screened and context.role != Role.FEED  # a feed's items stay anyway
                row = kept.with_lost_links(db, row, old, now, may_keep=may_keep)
            elif old:
                row = row._replace(lost_at=old.lost_at)
            if row.lost_at != (old and old.lost_at):
                replanned.append(context.id)
            if row.note and not self.recorder.policy.daemon:
                self.failed.add(context.id)
            if row != old:
                saved.append(row)
            if old is None or old.links != row.links:
                changed.add(context.id)
            if login is not None or context.role >= Role.SITEMAP or found.next_pages:
                self._tell_targets(context, found, login, url_ids, now)
        # Their sources changed while they were read. Without a body, this reading is all there is.
        saved += [
            _row(c, found, link_codec.pack(found.links, {}))
            for c, found in outdated
            if c.sha256 is None
        ]
        db.write_rows("REPLACE INTO page_links {rows}", saved)
        if replanned:
            self.recorder.reschedule(replanned)
        self.recorder.todo.add(Work.READ, [page.context.id for page in outdated])
        if db.value("SELECT 1 FROM page_links WHERE key IS NULL LIMIT 1"):
            reached = [url_ids[url] for taken in offers.taken.values() for url in taken]
            stale = f"id IN (SELECT page FROM page_links WHERE key IS NULL AND page {NAMED})"
            self.recorder.todo.add_where(Work.READ, stale, (to_json(reached),))
        affected = {
            r[0]
            for c, _, _, some in current
            for r in some
            if c.id in changed or r[0] in self.limits.waiting
        }
        yields = {
            (c.id, n): some for c, found, _, _ in current for n, some in found.requests.items()
        }
        partial = {c.id for c, found, _, _ in current if found.note or found.has_failed_handler}
        if yields and (contested := requests.save(self.recorder, yields, partial, now)):
            changed.update(page for page, source in yields if source in contested)
            affected |= contested
        self._note_change(changed, affected)

    def forget_kept_links(self, pages: list[int], source: int) -> None:
        if pages:
            rows = [kept.without_lost_links(row) for row in links.stored(self._db, pages).values()]
            self._db.write_rows("REPLACE INTO page_links {rows}", rows)
            self.recorder.reschedule(pages)
            self._note_change(pages, {source})

    def _note_change(self, pages: Iterable[int], source_ids: set[int]) -> None:
        if source_ids:
            self.changes += 1
            sql = f"UPDATE sources SET unswept = {Unswept.LINKS:d} WHERE NOT unswept AND id {NAMED}"
            self._db.execute(sql, (to_json(source_ids),))
        if self.linked_meanwhile is not None:
            self.linked_meanwhile.update(pages)

    def _complete(
        self, context: Context, found: Reading, old: StoredLinks | None, reaches: list[Reach]
    ) -> list[Reach]:
        """Add what the body alone does not give. Returns the reaches, with a start page's roots."""
        known = links.as_reading(self._db, old).links if old else {}
        is_partial = found.note or found.has_failed_handler
        if is_partial and context.sha256 is None and UNSCOPED in known:
            found.links[UNSCOPED] = known[UNSCOPED].joined(found.links.get(UNSCOPED, LinkGroups()))
        completed = []
        for holder, (source, role, depth, root) in zip(context.holders, reaches, strict=True):
            earlier = known.get(source) or LinkGroups()
            if role == Role.START and source in found.roots:
                root = self._settle_root(context, found, holder, root)
            if is_partial:  # it adds to the links known before, and takes none away
                kept = reading.in_scope(context, found, holder, earlier)
                found.links[source] = kept.joined(found.links.get(source, LinkGroups()))
            options = holder.scope.source
            if role == Role.START and options.follow and options.max_depth is None:
                found.links.setdefault(source, LinkGroups()).sitemaps = self._sitemaps(
                    context.base, earlier.sitemaps
                )
            completed.append((source, role, depth, root))
        return completed

    def _settle_root(
        self, context: Context, found: Reading, holder: reading.Holder, before: str
    ) -> str:
        """Only a start URL's answer shows which folder it stands for."""
        db, source, root = self._db, holder.source, reading.root_for(context, found, holder)
        if found.roots[source] and not holder.root:
            row = source, self.scopes.place(source, context.base), root
            db.execute("INSERT OR IGNORE INTO folders VALUES (?, ?, ?)", row)
        if root != before:
            db.execute(
                "UPDATE reach SET root = ? WHERE url = ? AND source = ?", (root, context.id, source)
            )
            self._note_change([context.id], {source})
        return root

    def _sitemaps(self, url: str, before: list[str]) -> list[str]:
        """Those that robots.txt names. It may be unread, or a stand-in: then those that still answer."""
        rules = observations.robots_rules(self._db, urls.origin_of(url))
        if (named := sitemaps.declared_in_robots(rules, url)) or not before:
            return named
        earlier = load(self._db, [target.id for target in self._look_up(before).values()])
        return [entry.url for entry in earlier.values() if entry.history.present]

    def _look_up(self, wanted: list[str]) -> dict[str, Target]:
        return {wanted[t.place]: t for t in self._db.decoded(Target, _TARGETS, (to_json(wanted),))}

    def _grant(self, offers: Offers, now: float) -> dict[str, int]:
        """Returns the id of each link that has one now."""
        db, recorder, targets, grants = self._db, self.recorder, offers.targets, offers.grants
        ids = {url: target.id for url, target in targets.items()}
        if not grants:
            return ids
        ids |= sources.add_new_urls(db, list(dict.fromkeys(u for u, _ in grants if u not in ids)))
        db.write_rows(
            "REPLACE INTO reach {rows}",
            [(ids[url], source, *grant[:3]) for (url, source), grant in grants.items()],
        )
        db.write_rows(
            "INSERT OR IGNORE INTO referrers {rows}",
            [(ids[url], f"[{grant.page}]") for (url, _), grant in grants.items()],
        )
        self.limits.let_in(grants)
        observed = {t.id: t for url, _ in grants if (t := targets.get(url)) and t.is_observed}
        if observed:
            recorder.append([(n, Relisted(at=now)) for n, t in observed.items() if t.delisted])
            recorder.reschedule(observed)
            recorder.todo.add(Work.READ, observed)
            recorder.todo.add(Work.RENDER, observed, anew=False)
        return ids

    def _tell_targets(
        self, context: Context, found: Reading, login: str | None, ids: dict[str, int], now: float
    ) -> None:
        db = self._db
        for source, role, _, scope, _ in context.holders:
            groups = found.links.get(source) or LinkGroups()
            if role == Role.FEED:  # an item that scrolls off its feed stays listed
                db.execute(
                    f"""INSERT OR IGNORE INTO listings SELECT url, source, 0, 0, NULL, NULL
                    FROM reach WHERE source = ? AND url {NAMED}""",
                    (source, to_json([ids[url] for url in groups.pages if url in ids])),
                )
            if login is not None:
                db.execute(
                    f"""UPDATE urls SET login = ? WHERE id {NAMED}
                    AND +host = (SELECT host FROM urls WHERE id = ?)""",
                    (login, to_json([ids[url] for url in groups if url in ids]), context.id),
                )
            dated = [(scope.without_tracking(url), at) for url, at in found.modified.items()]
            queue.note_dates(self.recorder, [(ids[url], at) for url, at in dated if url in ids])
        onward = {ids[url]: page_number(url) for url in found.next_pages if url in ids}
        if self.recorder.policy.daemon:
            # No pass ends a ring of pages that change at each request, so it goes only one way.
            own = page_number(context.url), context.id
            onward = {n: number for n, number in onward.items() if (number, n) > own}
        older = f"""SELECT id AS item FROM urls
            WHERE id {NAMED} AND seen <= (SELECT seen FROM urls WHERE id = ?)"""
        stale = db.decoded(int, older, (to_json(list(onward)), context.id)) if onward else []
        queue.overtake(self.recorder, [(url_id, now) for url_id in stale])


def _row(context: Context, found: Reading, packed: bytes) -> StoredLinks:
    return StoredLinks(
        context.id,
        bytes.fromhex(context.sha256) if context.sha256 else None,
        found.key,
        found.digest,
        context.next_page,
        found.closed_by,
        found.hides_referer,
        found.note or (HANDLER_FAILED if found.has_failed_handler else None),
        packed,
    )
