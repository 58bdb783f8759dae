"""A source that takes only text stops following the shapes of URL that give nothing.

The idea is that of Bar-Yossef, Keidar and Schonfeld, "Do Not Crawl in the DUST" (2007).

- A link has a few *kinds*: its shape with its label, and its shape with each word of its query. An
  article is linked by its own name, and so is one of a kind. Its views are linked by labels that repeat.
- Each kind may have a few URLs asked for. Each that gives a document, or leads to one, earns it more.
- A link that has to wait stays among its page's links. The sweep passes it over, until it is let in.
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from math import isqrt

from msgspec import Struct
from msgspec.structs import astuple

from crawler.content.pagination import is_later_page, page_number
from crawler.links import traps
from crawler.links.yields import Yields
from crawler.model import shapes, urls
from crawler.model.links import Trial, Work, link_hash
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.db.writing import WritingDatabase

_FIRST_TRIES, _FIRST_TRIES_OF_DATES = 6, 24  # a calendar may have empty years
_ALWAYS_TRIED = 2  # of a new kind, whatever the link's other kinds have given
_EARNED = {Trial.GAVE: 12, Trial.UNKNOWN: 2}
_AT_ONCE, _JUDGED_AT_ONCE = 1000, 200
_WORD = re.compile(r"[A-Za-z_-]{1,16}")
_DIGITS = re.compile(r"\d+")
_IN = "IN (SELECT value FROM json_each(?))"
# SQL for the rows of `trials` whose URLs have answered, and are yet to be judged.
ANSWERED = f"""FROM trials INDEXED BY trials_state CROSS JOIN urls USING (url)
    WHERE source = ? AND trial = {Trial.ASKED:d} AND last_event NOT NULL
    AND NOT EXISTS (SELECT 1 FROM todo WHERE task IN ({Work.READ:d}, {Work.RENDER:d})
        AND todo.page = urls.id AND is_due AND failed_in IS NULL)"""


class _Kind(Struct, gc=False):
    kind: int
    asked: int
    allowed: int
    is_open: bool  # a view of a page waits until the plain URLs have shown what they have


def _shape_and_words(url: str, page: str, label: str) -> tuple[str, list[str]]:
    from crawler.content.volatile import without_dates  # which is slow to import

    pairs = [pair.partition("=") for pair in shapes.parameters(url)]
    is_dated = traps.calendar_of(url) is not None
    label = without_dates(label).casefold()
    if _is_view(url, page) or page_number(url) or is_dated or not any(map(str.isalpha, label)):
        label = _DIGITS.sub("0", label)
    own = re.split("[/?&;=]", page)
    # A value that the page's own URL has names the page, and not what is done with it.
    words = [f"{n}={value}" for n, _, value in pairs if _WORD.fullmatch(value) and value not in own]
    path = shapes.masked_path(url, page, with_folders=bool(pairs) or is_dated)
    if shapes.is_view_of_named(url):  # a link to one post bears its topic's name
        label = ""
    if shapes.is_view_of_named(url) or (pairs and urls.place_of(url) == urls.place_of(page)):
        path = "/".join(path.split("/")[:2]).rstrip(".")  # a filter is the same all over a section
        if shapes.sorts(url) and not is_later_page(url, page):  # whatever the column and filters
            return f"{urls.origin_of(url)}{path} sorted", [""]
        if shapes.sorts(url):  # each order's pages are of a kind
            return f"{urls.origin_of(url)}{path} in order", [_DIGITS.sub("0", url)]
    names = sorted({_DIGITS.sub("0", name) for name, _, _ in pairs})
    return f"{urls.origin_of(url)}{path}?{'&'.join(names)}", [f" {label}", *dict.fromkeys(words)]


def _template(url: str, page: str) -> int:
    """A wider shape, whose pages are compared with each other."""
    names = sorted({pair.partition("=")[0] for pair in shapes.parameters(url)})
    return link_hash(
        f"{urls.origin_of(url)}{shapes.masked_path(url, page, with_folders=True)}{names}"
    )


class Trials:
    """Its methods run in the writer's transactions."""

    def __init__(self, db: WritingDatabase) -> None:
        self._db = db
        self.yields = Yields(db)

    def note_not_text(self, source: int, page: int, links: Iterable[str]) -> None:
        rows = [(source, link_hash(url), url, page, int(Trial.NOT_TEXT)) for url in links]
        self._db.write_rows(
            "INSERT OR IGNORE INTO trials(source, link, url, page, trial) {rows}", rows
        )

    def waiting(
        self, source: int, page: int, address: str, links: list[str], labels: dict[str, str | None]
    ) -> set[str]:
        """Which of these new links have to wait. One that has no label was never put to the trial."""
        if not links:
            return set()
        sql = f"SELECT url, trial FROM trials WHERE source = ? AND link {_IN}"
        states = dict(self._db.execute(sql, (source, to_json(list(map(link_hash, links))))))
        waiting = {url for url in links if states.get(url) == Trial.WAITING}
        tried, new = {}, dict[int, _Kind]()
        for url in sorted(links, key=link_hash):  # a list's first few may all be alike
            if (label := labels.get(url)) is not None and states.get(url, 0) <= Trial.WAITING:
                shape, words = _shape_and_words(url, address, label)
                tried[url] = _template(url, address), [link_hash(shape + word) for word in words]
                allowed = _FIRST_TRIES_OF_DATES if traps.calendar_of(url) else _FIRST_TRIES
                is_view = _is_view(url, address)
                new |= {n: _Kind(n, 0, allowed, not is_view) for n in tried[url][1]}
            elif states.get(url) == Trial.NOT_TEXT:  # to another page it was only an asset
                self.forget(source, [link_hash(url)])
        if not tried:
            return waiting
        kinds, rows = new | self._kinds(source, new), []
        for url, (template, its_kinds) in tried.items():
            is_asked = _admit([kinds[n] for n in its_kinds], Counter())
            if is_asked or url not in waiting:
                state = int(Trial.ASKED if is_asked else Trial.WAITING)
                rows.append(
                    (source, link_hash(url), url, page, state, template, to_json(its_kinds))
                )
            (waiting.discard if is_asked else waiting.add)(url)
        self._db.write_rows("REPLACE INTO trials {rows}", rows)
        self._save(source, kinds)
        return waiting

    def _kinds(self, source: int, wanted: Iterable[int]) -> dict[int, _Kind]:
        sql = f"SELECT kind, asked, allowed, is_open FROM kinds WHERE source = ? AND kind {_IN}"
        return {
            row[0]: _Kind(*row) for row in self._db.execute(sql, (source, to_json(list(wanted))))
        }

    def _save(self, source: int, kinds: dict[int, _Kind]) -> None:
        self._db.write_rows(
            "REPLACE INTO kinds {rows}", [(source, *astuple(k)) for k in kinds.values()]
        )

    def judge(self, source: int) -> bool:
        """A few of the answers, so that the writer is not held up. Returns whether there were any."""
        sql = f"SELECT link, urls.id, page, shape {ANSWERED} LIMIT {_JUDGED_AT_ONCE}"
        for link, url_id, page, shape in (answered := self._db.execute(sql, (source,))):
            self._settle(source, link, self.yields.of(source, url_id, page, shape))
        return bool(answered)

    def _settle(self, source: int, link: int | None, result: Trial) -> None:
        """A document also counts for the pages that led to it."""
        while link is not None:
            rows = self._db.execute(
                f"""UPDATE trials SET trial = ? WHERE source = ? AND link = ?
                AND trial BETWEEN {Trial.ASKED:d} AND {Trial.GAVE - 1:d}
                RETURNING kinds, (SELECT url FROM urls WHERE id = page)""",
                (int(result), source, link),
            )
            if not rows or result not in _EARNED:
                return
            sql = f"UPDATE kinds SET allowed = allowed + ? WHERE source = ? AND kind {_IN}"
            self._db.execute(sql, (_EARNED[result], source, rows[0][0]))
            link = link_hash(rows[0][1]) if result == Trial.GAVE else None

    def let_in(self, source: int) -> bool:
        """The links that have room now, in the order of their hashes. Returns whether there are any."""
        db, chosen = self._db, f"source = ? AND trial = {Trial.WAITING:d}"
        db.execute("UPDATE kinds SET is_open = true WHERE source = ? AND NOT is_open", (source,))
        sql = f"""SELECT value, count(*) AS waiting FROM trials INDEXED BY trials_state,
            json_each(kinds) WHERE {chosen} GROUP BY value HAVING waiting > 3"""
        # Some more are tried. As a fixed share, that would never end where each leads to many more.
        more = Counter({kind: isqrt(count) // 2 for kind, count in db.execute(sql, (source,))})
        after, has_any = -(1 << 63), False
        sql = f"""SELECT link, kinds FROM trials INDEXED BY trials_state
            WHERE {chosen} AND link > ? ORDER BY link LIMIT {_AT_ONCE}"""
        while rows := [(n, from_json(k, list[int])) for n, k in db.execute(sql, (source, after))]:
            kinds = self._kinds(source, {n for _, its_kinds in rows for n in its_kinds})
            if asked := [link for link, some in rows if _admit([kinds[n] for n in some], more)]:
                update = (
                    f"UPDATE trials SET trial = {Trial.ASKED:d} WHERE source = ? AND link {_IN}"
                )
                db.execute(update, (source, to_json(asked)))
                self._save(source, kinds)
            after, has_any = rows[-1][0], has_any or bool(asked)
        return has_any

    def forget(self, source: int, links: list[int]) -> None:
        """Links that no page has any longer. One that was let in, but never asked for, frees its place."""
        chosen = f"source = ?1 AND link {_IN.replace('?', '?2')}"
        values = source, to_json(links)
        self._db.execute(
            f"""UPDATE kinds SET asked = asked - freed FROM (SELECT value, count(*) AS freed
                FROM trials, json_each(kinds) WHERE {chosen} AND trial = {Trial.ASKED:d} GROUP BY value)
            WHERE source = ?1 AND kind = value""",
            values,
        )
        self._db.execute(f"DELETE FROM trials WHERE {chosen}", values)


def _is_view(url: str, page: str) -> bool:
    if urls.place_of(url) != urls.place_of(page):
        return shapes.is_view_of_named(url) and not page_number(url)
    is_longer = len(shapes.parameters(url)) > len(shapes.parameters(page))
    return is_longer and page_number(url) <= page_number(page)


def _admit(kinds: list[_Kind], more: Counter[int]) -> bool:
    """Counts the link if it is."""
    if not all(each.is_open for each in kinds):
        return False
    has_room = all(each.asked < each.allowed + more[each.kind] for each in kinds)
    if is_admitted := has_room or any(each.asked < _ALWAYS_TRIED for each in kinds):
        for each in kinds:
            each.asked += 1
    return is_admitted


class UnaskedLinks:
    """For a sweep: the links that were not asked for, and which of them it has come across."""

    def __init__(self, db: Database, source: int) -> None:
        self._links, self._waits = array("q"), bytearray()
        sql = f"""SELECT link, trial < {Trial.ASKED:d} FROM trials
            WHERE source = ? AND (trial < {Trial.ASKED:d}
            OR trial = {Trial.ASKED:d} AND url NOT IN (SELECT url FROM urls)) ORDER BY link"""
        for rows in db.pages(sql, (source,)):
            self._links.extend(link for link, _ in rows)
            self._waits.extend(waits for _, waits in rows)
        self._unseen = bytearray([True]) * len(self._links)

    def waits(self, url: str) -> bool:
        if not self._links:
            return False
        place = bisect_left(self._links, link := link_hash(url))
        if place == len(self._links) or self._links[place] != link:
            return False
        self._unseen[place] = False
        return bool(self._waits[place])

    def unseen(self) -> list[int]:
        return list(compress(self._links, self._unseen))
