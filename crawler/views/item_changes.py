"""`changes --items`: how the items differ after each pass, on whichever pages they stand.

A cursor keeps the items that it has had, and the rows that are still to be given. Without one, or
after its rules have changed, the earlier items are read from the earlier bodies. A key stands for its
first item in the order of an export, so with keys every page has to be known, changed or not.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from crawler.model.settings import Items, Settings
from crawler.store.bodies import catalog
from crawler.store.consumers.cursors import SAVE_EVERY, Cursor
from crawler.store.db.database import from_json, to_json
from crawler.store.query import changes, requests, versions
from crawler.store.query.changes import Change
from crawler.store.query.records import chains
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.views.item_keys import ItemData, digest
from crawler.views.item_reader import ItemReader, OnProblem

_AT_ONCE = 200  # pages, whose items are all in memory
_NOT_COMPARED = (
    "its earlier body is no longer in the store, so no item counts as changed or removed"
)
_WAITING = "The changes of the pass that is under way come later, as an item may only have moved."
_TABLES = """
CREATE TABLE IF NOT EXISTS item_pages(page INTEGER PRIMARY KEY, url, seq, sha256, is_read);
CREATE INDEX IF NOT EXISTS item_pages_unread ON item_pages(page) WHERE NOT is_read;
CREATE TABLE IF NOT EXISTS items(page INT, place INT, key, digest, item, UNIQUE(page, place));
CREATE INDEX IF NOT EXISTS items_key ON items(key, page, place) WHERE key NOT NULL;
CREATE TABLE IF NOT EXISTS outbox(id INTEGER PRIMARY KEY, change);
CREATE TEMP TABLE batch(seq INTEGER PRIMARY KEY, page INT UNIQUE, change);
CREATE TEMP TABLE touched(key PRIMARY KEY, seq INT, digest, item);
CREATE TEMP TABLE differences(seq INT, digest, old, new, is_single, is_listed);
CREATE INDEX differences_seq ON differences(seq)"""
_IN_PLACE_OF_CARRIED = """UPDATE batch SET seq = ?1, change = ?3
    WHERE page = ?2 AND change ->> 'sha256' = change ->> 'previous_sha256'"""
_FIRST = "(SELECT rowid FROM items WHERE key = {} ORDER BY page, place LIMIT 1)"
_TOUCH = f"""INSERT OR IGNORE INTO touched SELECT column1, column2, digest, item
    FROM ({{rows}}) LEFT JOIN items ON items.rowid = {_FIRST.format("column1")}"""
_BY_KEY = f"""INSERT INTO differences(seq, old, new)
    SELECT coalesce(batch.seq, touched.seq), touched.item, items.item FROM touched
    LEFT JOIN items ON items.rowid = {_FIRST.format("touched.key")} LEFT JOIN batch USING (page)
    WHERE touched.digest IS NOT items.digest ORDER BY place, touched.rowid"""
_CONFLICTS = """SELECT key, count(DISTINCT items.digest) - 1 AS others
    FROM touched CROSS JOIN items USING (key) GROUP BY key HAVING others"""
_HOLDERS = """SELECT url, min(page) FROM items CROSS JOIN item_pages USING (page)
    WHERE key = ? GROUP BY digest ORDER BY 2 LIMIT 2"""
_IS_MOSTLY_FREE = """SELECT file != '' AND freelist_count > 4096 + page_count / 2
    FROM pragma_database_list, pragma_freelist_count, pragma_page_count WHERE name = 'main'"""
# Two products' own pages can trade their prices, which is no move.
_DROP_MOVES = """DELETE FROM differences WHERE rowid IN (SELECT id FROM (
    SELECT rowid AS id, row_number() OVER (PARTITION BY digest, new IS NULL ORDER BY rowid) AS n,
        min(count(old) OVER equal, count(new) OVER equal) AS moves,
        max(is_listed) OVER equal OR NOT max(is_single) OVER equal AS can_move
    FROM differences WHERE digest IN (SELECT digest FROM differences WHERE new IS NULL)
    WINDOW equal AS (PARTITION BY digest)) WHERE n <= moves AND can_move)"""


_Held = tuple[str | None, bytes, str]  # an item's key, digest and JSON


class _Body(NamedTuple):
    page: int
    url: str
    seq: int  # an event at which the URL had it, or the next
    sha256: str | None


class ItemChanges:
    def __init__(
        self,
        cursor: Cursor,
        settings: Settings,
        asked: Items,
        on_problem: OnProblem,
        on_unreadable: Callable[[str, str], None],
        on_note: Callable[[str], None],
    ) -> None:
        self._cursor, self._db, self._store = cursor, cursor.consumer.db, cursor.store
        self._on_unreadable, self._on_note = on_unreadable, on_note
        self._renamed = cache(partial(requests.renamed, self._store))
        self._db.execute(_TABLES)
        self._reader = ItemReader(self._store, settings, asked, on_problem)

    def close(self) -> None:
        self._reader.close()

    def of(self, scans: Iterator[Scan], *, follow: bool) -> Iterator[Change]:
        yield from self._deliver()  # what a consumer that broke off has not had
        for scan in scans:
            scan.last, is_waiting = changes.settled(scan, time.time())
            self._adopt_rules(scan.selector)
            for first, last in self._batches(scan):
                with self._db.transaction():
                    self._compare_batch(scan.selector, first, last)
                    self._cursor.advance(last)
                    self._cursor.save()
                yield from self._deliver()
            if self._db.value(_IS_MOSTLY_FREE):  # as after the rows of a large first pass
                self._db.execute("VACUUM")
            counts = self._reader.take_counts(with_unmatched=not follow)
            for note in counts.item_notes() + [_WAITING] * (is_waiting and not follow):
                self._on_note(note)

    def _adopt_rules(self, selector: Selector) -> None:
        rules = digest([self._reader.rules.fingerprint, selector.host, selector.url])
        if self._db.meta("item_rules") != rules:
            with self._db.transaction():
                # Where the new rules fail on an earlier body, the items that were given stand for it.
                self._db.execute("UPDATE item_pages SET is_read = 0")
                if self._db.meta("item_selector") != (
                    chosen := digest([selector.host, selector.url])
                ):
                    self._db.execute("DELETE FROM items; DELETE FROM item_pages")
                    self._db.set_meta("item_selector", chosen)
                self._db.set_meta("item_rules", rules)
                self._db.set_meta("items_known", 0)

    def _batches(self, scan: Scan) -> Iterator[tuple[int, int]]:
        """Fills `batch` with the changes of one pass, no page twice. Gives their first and last seq."""
        first = last = in_pass = 0
        # At a store's start there is nowhere to move from, so the rows need not wait.
        is_all_new = not (scan.after or self._reader.rules.has_keys)
        insert = "INSERT OR IGNORE INTO batch VALUES (?, ?, ?)"
        for change, page, its_pass in chain.from_iterable(changes.with_passes(scan)):
            is_all_new &= change.previous_sha256 is None
            row = change.seq, page, to_json(change)
            is_over = its_pass != in_pass or (is_all_new and change.seq > first + 5 * _AT_ONCE)
            # Carried data is compared for a batch as a whole, so it need not end one.
            is_carried = change.sha256 == change.previous_sha256
            is_twice = not (is_over or self._db.changed(insert, row) or is_carried)
            if is_over or (is_twice and not self._db.changed(_IN_PLACE_OF_CARRIED, row)):
                if first:
                    yield first, last
                self._db.execute(f"DELETE FROM batch; {insert}", row)
                first, in_pass = change.seq, its_pass
            last = change.seq
        if first:
            yield first, last

    def _in_batch(self) -> Iterator[list[tuple[int, Change]]]:
        sql, after = f"SELECT * FROM batch WHERE seq > ? ORDER BY seq LIMIT {_AT_ONCE}", 0
        while rows := self._db.execute(sql, (after,)):
            yield [(page, from_json(change, Change)) for _, page, change in rows]
            after = rows[-1][0]

    def _compare_batch(self, selector: Selector, first: int, last: int) -> None:
        db = self._db
        if self._reader.rules.has_keys:
            earlier = Scan(self._store, Selector(host=selector.host, url=selector.url))
            earlier.after, earlier.last = db.meta("items_known"), first - 1
            for found in changes.with_passes(earlier):
                self._note([_Body(page, c.url, c.seq, c.sha256) for c, page, _ in found])
            db.set_meta("items_known", first - 1)
        for some in self._in_batch():
            self._note([_Body(page, c.url, c.seq, c.previous_sha256) for page, c in some])
        self._read_earlier(first - 1)
        for some in self._in_batch():
            self._take([_Body(page, c.url, c.seq, c.sha256) for page, c in some], last)
        db.execute(f"{_DROP_MOVES}; {_BY_KEY}")
        for key, count in db.execute(
            f"SELECT min(key), sum(others) FROM ({_CONFLICTS}) HAVING count()"
        ):
            urls = " and ".join(url for url, _ in db.execute(_HOLDERS, (key,)))
            self._reader.counts.add("conflicting", f"{key} on {urls}", count)
        for some in self._in_batch():
            by_seq = {change.seq: change for _, change in some}
            sql = """SELECT seq, digest, old, new, is_single FROM differences
                WHERE seq BETWEEN ? AND ? ORDER BY seq, rowid"""
            differences = groupby(db.execute(sql, (min(by_seq), max(by_seq))), itemgetter(0))
            rows = [row for seq, own in differences for row in _rows(by_seq[seq], list(own))]
            db.write_rows("INSERT INTO outbox(change) {rows}", [(to_json(row),) for row in rows])
        db.execute("DELETE FROM touched; DELETE FROM differences")

    def _note(self, bodies: list[_Body]) -> None:
        """That the pages had these bodies. Their items are read, unless they are known."""
        self._db.write_rows(
            """INSERT INTO item_pages {rows} ON CONFLICT DO UPDATE SET seq = excluded.seq,
            sha256 = excluded.sha256, is_read = 0
            WHERE excluded.seq > seq AND excluded.sha256 IS NOT sha256""",
            [(*body, body.sha256 is None) for body in bodies],
        )

    def _read_earlier(self, at: int) -> None:
        sql = f"SELECT page, url, seq, sha256 FROM item_pages WHERE NOT is_read LIMIT {_AT_ONCE}"
        while bodies := [_Body(*row) for row in self._db.execute(sql)]:
            stored = catalog.known(self._store, [body.sha256 for body in bodies if body.sha256])
            for body in bodies:
                if body.sha256 and body.sha256 not in stored:
                    self._on_unreadable(body.url, _NOT_COMPARED)
            found = self._read(bodies, at, quietly=True)
            self._save(bodies, {page: items for page, items in found.items() if items is not None})

    def _read(
        self, bodies: list[_Body], at: int, *, quietly: bool
    ) -> dict[int, list[_Held] | None]:
        """By page, with the carried data of the event `at`. None if its items can't be had."""
        names = [body.url for body in bodies if body.sha256]
        stored = {held.url: held for held in Scan(self._store, Selector()).named(names)}
        pages: dict[bool, list[versions.PageFacts]] = {True: [], False: []}
        stories = chains(self._store, [body.seq for body in bodies if body.sha256])
        for _, url, seq, sha256 in bodies:
            if sha256 is not None:
                facts = versions.facts_after(stories[seq], url, sha256, stored[url].rows)
                facts = versions.carried_at(self._store, stored[url], facts, at)
                facts.functions = self._today(facts.functions)
                # A handler is written for the DOM, and may well fail on the shell before it.
                is_shell = stored[url].history.dom is not None and not facts.version.is_dom
                pages[quietly or is_shell].append(facts)
        found: dict[int, list[_Held] | None] = {body.page: [] for body in bodies}
        for is_quiet, some in pages.items():
            for facts, items in self._reader.read([some], quietly=is_quiet):
                held = [(key, digest(data), to_json(data)) for key, data in items or ()]
                found[stored[facts.version.url].id] = None if items is None else held
        return found

    def _today(self, functions: dict[str, str]) -> dict[str, str]:
        """Under their present names."""
        found = dict(functions)
        for handler in self._reader.rules.handlers:
            if (name := found.get(handler.name)) and not handler.has(name):
                found[handler.name] = self._renamed(name) or name
        return found

    def _save(self, bodies: list[_Body], found: dict[int, list[_Held]]) -> None:
        db = self._db
        db.write_rows("REPLACE INTO item_pages {rows}", [(*body, True) for body in bodies])
        db.write_rows("DELETE FROM items WHERE page IN ({rows})", [(page,) for page in found])
        rows = [
            (page, place, *item)
            for page, items in found.items()
            for place, item in enumerate(items)
        ]
        db.write_rows("INSERT INTO items {rows}", rows)

    def _take(self, bodies: list[_Body], at: int) -> None:
        """A page whose items can't be had keeps those that it had."""
        found = {
            p: new for p, new in self._read(bodies, at, quietly=False).items() if new is not None
        }
        keys, loose = [], list[tuple[object, ...]]()
        for page, _, seq, _ in (body for body in bodies if body.page in found):
            sql = "SELECT key, digest, item FROM items WHERE page = ? ORDER BY place"
            old = self._db.execute(sql, (page,))
            new = found[page]
            keys += [(key, seq) for key, _, _ in old + new if key]
            is_listed = max(len(old), len(new)) > 1 or self._reader.rules.are_listings
            kind = len(old) == len(new) == 1, is_listed
            loose += [(seq, hashed, item, None, *kind) for hashed, item in _without(old, new)]
            loose += [(seq, hashed, None, item, *kind) for hashed, item in _without(new, old)]
        self._db.write_rows(_TOUCH, keys)
        self._db.write_rows("INSERT INTO differences {rows}", loose)
        self._save(bodies, found)

    def _deliver(self) -> Iterator[Change]:
        while rows := self._db.execute(f"SELECT * FROM outbox ORDER BY id LIMIT {5 * _AT_ONCE}"):
            done, save_at = 0, time.monotonic() + SAVE_EVERY
            try:
                for number, change in rows:
                    yield from_json(change, Change)
                    done = number
                    if time.monotonic() >= save_at:
                        break
            finally:  # also if the consumer fails, or breaks off
                self._db.execute("DELETE FROM outbox WHERE id <= ?", (done,))


def _without(items: list[_Held], others: list[_Held]) -> Iterator[tuple[bytes, str]]:
    """Of those that have no key."""
    spare = Counter([hashed for _, hashed, _ in others])
    for key, hashed, item in items:
        if spare.get(hashed):
            spare[hashed] -= 1
        elif not key:
            yield hashed, item


def _rows(change: Change, differences: list[tuple[int, bytes, Any, Any, bool]]) -> list[Change]:
    """Without a key, an item has changed if it is its page's only one, or has kept its first field."""
    gone: dict[object, list[ItemData]] = {}
    rows, has_gone = [], any(new is None for _, _, _, new, _ in differences)
    for number, (_, hashed, old_text, new_text, is_single) in enumerate(differences):
        old, new = old_text and from_json(old_text, dict), new_text and from_json(new_text, dict)
        identity: object = number
        if hashed is not None and has_gone:
            identity = None if is_single else digest(next(iter((old or new or {}).items()), None))
        if new is None:
            gone.setdefault(identity, []).append(old)
        elif old is None and not gone.get(identity):
            rows.append(replace(change, change="added", item=new))
        else:
            old = gone[identity].pop(0) if old is None else old
            fields = tuple(name for name in old | new if _value(old, name) != _value(new, name))
            rows.append(
                replace(change, change="changed", item=new, previous_item=old, fields=fields)
            )
    removed = [replace(change, change="removed", item=i) for items in gone.values() for i in items]
    return removed + rows


def _value(item: ItemData, name: str) -> bytes | None:
    return digest(item[name]) if name in item else None
