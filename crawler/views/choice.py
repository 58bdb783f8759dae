"""Which pages are no documents: copies and parts of others, listings, forms, and those that say `noindex`.

Invariants:
- A verdict follows from the pages that are there, in whatever order they came. The exceptions are the
  two that keep a page from coming and going: see `note` and `_original`.
- A page is left out only for what another page shows. So a new page brings none back.
- A verdict rests on a few *marks*, which pages set: an address, a name, a sentence. Only the plainest
  pages with a mark count. When those change, the pages that asked for it are judged again.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple

import msgspec

from crawler.content.pagination import page_number
from crawler.content.text.outline import FACT, SENTENCE, Listing, Outline, size, without
from crawler.model import shapes, urls
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database, to_json
from crawler.store.query import stored_sources, versions
from crawler.views.document_counts import COUNTS

Reason = Literal["duplicate", "part", "listing", "form", "noindex", "empty"]

_COUNTING = 4  # pages of each mark
_AT_ONCE = 500
_FEW_WORDS = 8
_LONGEST_NOTICE = 20  # words, such as "Redirected from" or a form's buttons

TABLES = """
-- `outline` is NULL for a file that is no HTML. `marks` are those that it has set, with their values.
CREATE TABLE IF NOT EXISTS choices(url TEXT PRIMARY KEY, outline, is_noindex, marks, reason, stands_for);
CREATE INDEX IF NOT EXISTS choices_reason ON choices(reason) WHERE reason IS NOT NULL;
CREATE TABLE IF NOT EXISTS marks(mark INT, rank TEXT, value, PRIMARY KEY(mark, rank)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS asked(mark INT, page INT, PRIMARY KEY(mark, page)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unjudged(url TEXT PRIMARY KEY, is_marked DEFAULT 0) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unjudged_unmarked ON unjudged(url) WHERE NOT is_marked;
"""
_PAGES = """SELECT choices.rowid, url, address, main, is_first, outline, is_noindex, marks, reason, stands_for
    FROM choices CROSS JOIN documents USING (url)"""
_NAMED = "url IN (SELECT value FROM json_each(?))"

_encode = msgspec.msgpack.Encoder().encode
_decode_outline = msgspec.msgpack.Decoder(Outline).decode
_decode_marks = msgspec.msgpack.Decoder(set[tuple[int, str, int | str]]).decode


class Verdict(NamedTuple):
    reason: Reason | None = None
    stands_for: str | None = None


class _Page(msgspec.Struct, dict=True):
    id: int
    url: str
    address: str
    main: str | None
    is_first: bool  # of the URLs with this very text
    packed: bytes | None
    is_noindex: bool
    marks: bytes | None
    reason: Reason | None
    stands_for: str | None

    @cached_property
    def outline(self) -> Outline:
        return _decode_outline(self.packed or b"")

    @cached_property
    def statements(self) -> set[int]:
        return {*self.outline.own, *self.outline.entries}

    def lacks(self, statements: Iterable[int]) -> set[int]:
        return without(statements, self.statements)

    @cached_property
    def canonical(self) -> str | None:
        """If it is another address."""
        named = self.outline.canonical
        return None if shapes.is_at(named or self.address, self.address) else named

    @cached_property
    def rank(self) -> str:
        """The plainest first. It ends in the URL."""
        flags = f"{self.is_noindex:d}{self.canonical is not None:d}"
        return f"{flags}{len(shapes.parameters(self.address)):03}{len(self.address):05} {self.url}"

    def mark(self, *what: object) -> int:
        return _mark(urls.origin_of(self.address), *what)

    def name_marks(self) -> list[int]:
        """Many pages may share a name, and few of those the same sentence too."""
        sentence = min((each for each in self.statements if each & SENTENCE), default=0)
        return [self.mark("name", self.outline.name, n) for n in dict.fromkeys([0, sentence])]


def _mark(*what: object) -> int:
    return int.from_bytes(hashlib.blake2b(_encode(what), digest_size=8).digest(), signed=True)


def _address_mark(url: str) -> int:
    return _mark(urls.place_of(url).rstrip("/"), sorted(shapes.parameters(url)), urls.route_of(url))


def means_noindex(outline: Outline, address: str) -> bool:
    """Wikis mark a page so for days after each edit, while it names itself canonical."""
    return outline.says_noindex and not shapes.is_at(outline.canonical or "", address)


class Choice:
    """Its tables lie beside the index of documents, and its methods run in that one's transactions."""

    def __init__(self, db: Connection, store: Database) -> None:
        self._db, self._store = db, store
        db.execute(TABLES)

    def note(self, pages: list[tuple[str, Outline | None, bool]]) -> None:
        """Each URL with a new body, and whether that says `noindex`, which a document outlasts."""
        self._db.write_rows(
            """INSERT INTO choices(url, outline, is_noindex) {rows} ON CONFLICT DO UPDATE SET
            is_noindex = excluded.is_noindex
                AND (is_noindex OR reason NOT NULL OR marks IS NULL OR outline IS NULL),
            stands_for = iif(outline = excluded.outline, stands_for, NULL), outline = excluded.outline""",
            [(url, outline and _encode(outline), noindex) for url, outline, noindex in pages],
        )
        self._db.write_rows("REPLACE INTO unjudged(url) {rows}", [page[:1] for page in pages])

    def _load(self, names: list[str]) -> list[_Page]:
        return [
            _Page(*row) for row in self._db.execute(f"{_PAGES} WHERE {_NAMED}", (to_json(names),))
        ]

    def _waiting(self, condition: str, should_stop: Callable[[], bool]) -> Iterator[list[str]]:
        sql = f"SELECT json_quote(url) AS item FROM unjudged WHERE {condition} LIMIT {_AT_ONCE}"
        while not should_stop() and (names := self._db.decoded(str, sql)):
            yield names

    def settle(self, seq: int, should_stop: Callable[[], bool]) -> None:
        """A page whose verdict changes becomes due, by the event `seq`."""
        db = self._db
        lists = to_json(
            [(each.id, each.generation) for each in stored_sources.remembered(self._store)]
        )
        if db.meta("sources") != lists:  # the user may have named one of them, which is no event
            db.execute("REPLACE INTO unjudged(url) SELECT url FROM choices WHERE reason NOT NULL")
            db.set_meta("sources", lists)
        for names in self._waiting("NOT is_marked", should_stop):
            self._set_marks(self._load(names), versions.starts(self._store, names))
            db.execute(f"UPDATE unjudged SET is_marked = 1 WHERE {_NAMED}", (to_json(names),))
        for names in self._waiting("true", should_stop):
            db.set_meta(COUNTS, None)
            judge, changed = _Judge(db, self._load), []
            named = versions.named_by_user(self._store, names)
            for page in self._load(names):
                verdict = judge.verdict(page, is_named=page.url in named)
                if page.is_first and verdict.reason and self._has_named_twin(page):
                    verdict = Verdict()
                if verdict != (page.reason, page.stands_for):
                    changed.append((page.url, *verdict))
            db.write_rows("INSERT OR IGNORE INTO asked {rows}", judge.asked)
            db.write_rows(
                """UPDATE choices SET reason = column2, stands_for = column3
                FROM ({rows}) WHERE url = column1""",
                changed,
            )
            db.write_rows("INSERT OR IGNORE INTO due {rows}", [(row[0], seq) for row in changed])
            db.execute(f"DELETE FROM unjudged WHERE {_NAMED}", (to_json(names),))

    def _has_named_twin(self, page: _Page) -> bool:
        """A start URL may redirect to it."""
        sql = f"SELECT json_quote(url) AS item FROM documents WHERE main = ? LIMIT {_AT_ONCE}"
        return bool(versions.named_by_user(self._store, self._db.decoded(str, sql, (page.main,))))

    def _set_marks(self, pages: list[_Page], starts: set[str]) -> None:
        db, added, removed, saved = self._db, list[Any](), list[Any](), []
        for page in pages:
            old = _decode_marks(page.marks) if page.marks else set()
            new = {(mark, page.rank, value) for mark, value in _marks(page, page.url in starts)}
            added += new - old
            removed += [row[:2] for row in old - new]
            saved.append((page.url, _encode(sorted(new))))
        self._wake(removed)
        db.write_rows(
            "DELETE FROM marks WHERE (mark, rank) IN (SELECT column1, column2 FROM ({rows}))",
            removed,
        )
        db.write_rows("REPLACE INTO marks {rows}", added)
        self._wake([row[:2] for row in added])
        db.write_rows("UPDATE choices SET marks = column2 FROM ({rows}) WHERE url = column1", saved)

    def _wake(self, marks: list[tuple[int, str]]) -> None:
        """The pages that asked for these, if they count. Those ask again when they are judged."""
        sql = f"""SELECT DISTINCT value ->> 0 AS item FROM json_each(?) AS each
            WHERE EXISTS (SELECT 1 FROM asked WHERE mark = each.value ->> 0) AND value ->> 1 IN (
                SELECT rank FROM marks WHERE mark = each.value ->> 0 ORDER BY rank LIMIT {_COUNTING})"""
        if counting := self._db.decoded(int, sql, (to_json(marks),)):
            chosen = "asked WHERE mark IN (SELECT value FROM json_each(:marks))"
            self._db.execute(
                f"""INSERT OR IGNORE INTO unjudged SELECT url, 1 FROM choices
                    WHERE rowid IN (SELECT page FROM {chosen});
                DELETE FROM {chosen}""",
                {"marks": to_json(counting)},
            )


def _marks(page: _Page, is_start: bool) -> Iterator[tuple[int, int | str]]:
    """Each with a value that changes when those who asked for it have to be judged again."""
    if page.main is None or page.packed is None:
        return
    for url in {page.url, page.address}:
        yield _address_mark(url), page.main
    if is_start and page.is_noindex:
        yield page.mark("all noindex"), 0
    if not page.is_first:
        return
    yield _mark("text", page.main), 0
    yield from ((mark, page.main) for mark in page.name_marks())
    yield page.mark("heading", page.outline.heading), page.outline.name
    if not page.outline.says_noindex:
        yield page.mark("indexed"), 0
    if listing := page.outline.listing:
        yield from ((page.mark("introduction", each), 0) for each in listing.introduction)


class _Judge:
    """Of one batch of pages, while no mark changes."""

    def __init__(self, db: Connection, load: Callable[[list[str]], list[_Page]]) -> None:
        self.asked: list[tuple[int, int]] = []
        self._db = db
        self._holders = lru_cache(maxsize=4096)(self._read_holders)
        self._page = lru_cache(maxsize=256)(lambda url: load([url])[0])

    def _read_holders(self, mark: int) -> list[tuple[str, int | str]]:
        sql = f"SELECT rank, value FROM marks WHERE mark = ? ORDER BY rank LIMIT {_COUNTING}"
        return self._db.execute(sql, (mark,))

    def _ask(self, page: _Page, mark: int) -> list[tuple[str, int | str]]:
        """The rank of each page that counts for this mark, and its value."""
        self.asked.append((mark, page.id))
        return self._holders(mark)

    def _with_text(self, page: _Page, main: object) -> Iterator[_Page]:
        for rank, _ in self._ask(page, _mark("text", main)):
            yield self._page(rank.partition(" ")[2])

    def _at(self, page: _Page, url: str) -> Iterator[_Page]:
        """The page that stands for the text at `url`."""
        for _, main in self._ask(page, _address_mark(url))[:1]:
            yield from self._with_text(page, main)

    def verdict(self, page: _Page, *, is_named: bool) -> Verdict:
        if page.main is None:
            return Verdict("empty" if page.address else None)
        if not page.is_first:
            sql = "SELECT url FROM documents WHERE main = ? AND is_alias = 0 ORDER BY rank LIMIT 1"
            return Verdict("duplicate", self._db.value(sql, (page.main,)))
        if is_named or page.packed is None:
            return Verdict()
        if (original := self._original(page)).reason:
            return original
        if page.is_noindex and self._obeys_noindex(page):
            return Verdict("noindex")
        if page.outline.is_form:
            return Verdict("form")
        listing = page.outline.listing
        return Verdict("listing" if listing and self._only_lists(page, listing) else None)

    def _obeys_noindex(self, page: _Page) -> bool:
        has_others = len(self._ask(page, page.mark("indexed"))) > 1
        is_meant = has_others and not self._ask(page, page.mark("all noindex"))
        return is_meant and not self._continues(page)

    def _continues(self, page: _Page) -> bool:
        """A later page of an article or a topic says `noindex` only so that readers land on the first."""
        return page_number(page.address) > 1 and any(
            other.outline.heading == page.outline.heading != 0
            and not (other.is_noindex or other.outline.listing)
            for url in _plainer(page, by_path=True)
            for other in self._at(page, url)
        )

    def _original(self, page: _Page) -> Verdict:
        """The plainest page that this one is a copy or a part of."""
        outline, others = page.outline, dict[str, _Page]()
        for mark in page.name_marks():
            for rank, _ in self._ask(page, mark):
                if rank < page.rank:
                    others[rank] = self._page(rank.partition(" ")[2])
        names = {name for _, name in self._ask(page, page.mark("heading", outline.heading))}
        has_own_heading = bool(outline.heading) and names <= {outline.name}
        for url in _plainer(page, by_path=not has_own_heading):
            others |= {other.rank: other for other in self._at(page, url) if other.rank < page.rank}
        for other in self._at(page, outline.above) if outline.above else ():
            if other.rank < page.rank and _shows_again(page, other):
                return Verdict("part", other.url)
        for _, other in sorted(others.items()):
            # A copy that was not fetched again since the page was edited is an old revision.
            was_copy = page.stands_for == other.url and outline.name == other.outline.name
            if _is_copy(page, other) or (was_copy and _is_view(page, other)):
                return Verdict("duplicate", other.url)
            if not has_own_heading and _is_part(page, other):
                return Verdict("part", other.url)
        return Verdict()

    def _only_lists(self, page: _Page, listing: Listing) -> bool:
        """Whether the pages that it names, and plainer listings, lack next to nothing of it."""
        outline = page.outline
        own = {
            each
            for each in listing.introduction
            if self._ask(page, page.mark("introduction", each))[0][0] == page.rank
        }
        if size(own) > listing.link_words // 5 or any(each & SENTENCE for each in own):
            return False
        own = set(listing.quotes)
        most = max(_FEW_WORDS, (size(own) + listing.link_words) // 5)
        targets, labels = iter(listing.targets), set(outline.labels)
        while size(own) > most or any(each & SENTENCE for each in own):
            if (url := next(targets, None)) is None:
                return False
            for other in self._listed(page, url):
                own = {each for each in own if each & SENTENCE} | other.lacks(own)
                # Only the page that it calls by name has written what it quotes.
                if other.outline.heading in labels:
                    is_mutual = other.outline.listing or outline.heading in other.outline.labels
                    own = without(own, other.outline.own if is_mutual else other.statements)
        return True

    def _listed(self, page: _Page, url: str) -> Iterator[_Page]:
        """The page that a link leads to, with its further pages. A link to one post may not be stored."""
        for other in chain(self._at(page, url), self._at(page, url.partition("?")[0])):
            if other.outline.name != page.outline.name:
                yield other
                for rank, _ in self._ask(page, other.name_marks()[0]):
                    yield self._page(rank.partition(" ")[2])
                return


def _plainer(page: _Page, *, by_path: bool) -> Iterator[str]:
    """The addresses at which the page may be found that this is a view of."""
    address, pairs = page.address.partition("?")[0], shapes.parameters(page.address)
    if page.canonical and page.canonical.startswith("http"):
        yield page.canonical
    if pairs:
        yield address
    for dropped in pairs[:_COUNTING] if len(pairs) > 1 else ():
        yield f"{address}?{'&'.join(pair for pair in pairs if pair != dropped)}"
    if by_path:
        yield from shapes.above(address)


def _is_view(page: _Page, other: _Page) -> bool:
    """Whether its address or its canonical link says that it shows the other page in some way."""
    return (
        shapes.extends(page.address, other.address)
        or len(shapes.parameters(page.address)) > len(shapes.parameters(other.address))
        or shapes.is_at(page.canonical or "", other.address)
    )


def _is_copy(page: _Page, other: _Page) -> bool:
    is_canonical = shapes.is_at(page.canonical or "", other.address)
    if page.outline.name != other.outline.name and not (
        is_canonical and page.outline.heading == other.outline.heading != 0
    ):
        return False
    lacking = other.lacks(page.statements)
    if not (lacking and _is_view(page, other)):
        return not lacking
    most = min(_LONGEST_NOTICE, size(page.statements) // 5)
    return size(lacking) <= most and not any(each & (SENTENCE | FACT) for each in lacking)


def _shows_again(page: _Page, other: _Page) -> bool:
    """Of a page that is headed by the other, as its source is. It may add line numbers and names."""
    sentences = {each for each in page.statements if each & SENTENCE}
    lacking = other.lacks(page.statements)
    is_only_more = not sentences & lacking and size(lacking) <= max(
        _LONGEST_NOTICE, size(sentences)
    )
    return bool(sentences) and is_only_more and not other.outline.listing


def _is_part(page: _Page, other: _Page) -> bool:
    """As a post's own page is of its topic. An article is no part of a listing that has its whole text."""
    if other.outline.listing or page.outline.heading in other.outline.labels:
        return False
    lacking, more = other.lacks(page.statements), page.lacks(other.statements)
    return (
        any(each & SENTENCE for each in page.statements)
        and any(each & SENTENCE for each in more)
        and size(lacking) <= _FEW_WORDS
        and not any(each & (SENTENCE | FACT) for each in lacking)
    )
