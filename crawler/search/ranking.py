"""From a query to the best passages of an index that is up to date."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from crawler.model.passage import Passage
from crawler.model.text import timestamp
from crawler.search import words
from crawler.store.db.connection import Connection
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query.private import is_private
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version

_PER_PAGE = 2
_COMPARED = 200  # passages, at least
_RANKED = "SELECT rowid, -bm25(words, 6, 3, 1) AS score FROM words(?) ORDER BY score DESC, rowid"
_URLS = "SELECT id, url FROM passages WHERE id IN (SELECT value FROM json_each(?))"
# The URLs that have each page's text, with the one that stands for it first.
_COPIES = """SELECT json_array(documents.url, json(twin.version)) AS item
    FROM documents CROSS JOIN documents AS twin USING (main)
    WHERE documents.url IN (SELECT value FROM json_each(?)) AND main NOT NULL
    ORDER BY twin.is_alias, twin.rank"""


class Ranking:
    def __init__(
        self, index: Connection, store: Database, selector: Selector, private: bool
    ) -> None:
        self._index, self._store, self._selector, self._private = index, store, selector, private

    def best(self, query: words.Query, limit: int, *, whole: bool) -> list[Passage]:
        pages: dict[Version, list[tuple[float, int]]] = defaultdict(list)
        kept = 0
        for count, (page, score, row) in enumerate(self._matches(query), 1):
            pages[page].append((score, row))
            kept += len(pages[page]) <= _PER_PAGE
            if count >= _COMPARED and kept >= limit:
                break
        ranked = []
        for page, ((score, row), *others) in pages.items():
            # A page that comes back to the words is about them, where another only mentions them.
            score += sum(other * 0.5**place for place, (other, _) in enumerate(others, 2))
            ranked += [(*each, page) for each in [(score, row), *others][:_PER_PAGE]]
        ranked.sort(key=itemgetter(0), reverse=True)
        return [self._passage(*each, query, whole) for each in ranked[:limit]]

    def _matches(self, query: words.Query) -> Iterator[tuple[Version, float, int]]:
        """The passages of the selected pages, best first."""
        for rows in self._index.pages(_RANKED, (query.match,)):
            for start in range(0, len(rows), _COMPARED):
                scores = dict(rows[start : start + _COMPARED])
                urls = dict(self._index.execute(_URLS, (to_json(list(scores)),)))
                pages = self._selected(set(urls.values()))
                for row, score in scores.items():
                    if page := pages.get(urls.get(row, "")):
                        yield page, score, row

    def _selected(self, urls: set[str]) -> dict[str, Version]:
        """A selector may pick only a copy of the page that was indexed, as in a manual's older edition."""
        copies = self._index.decoded(tuple[str, Version], _COPIES, (to_json(urls),))
        where, values = self._selector.for_urls()
        sql = f"SELECT url FROM urls WHERE url IN (SELECT value FROM json_each(:names)) AND {where}"
        names = to_json([copy.url for _, copy in copies])
        picked = {url for (url,) in self._store.execute(sql, values | {"names": names})}
        if not self._private:  # a page can turn private with no change of its body
            picked = {url for url in picked if not is_private(self._store, url)}
        return {url: copy for url, copy in reversed(copies) if copy.url in picked}

    def _passage(
        self, score: float, row: int, page: Version, query: words.Query, whole: bool
    ) -> Passage:
        sql = "SELECT fragment, title, headings, text FROM passages WHERE id = ?"
        ((fragment, title, packed, text),) = self._index.execute(sql, (row,))
        headings = from_json(packed, tuple[str, ...])
        for heading in headings:  # which a result shows anyway
            text = text.removeprefix(f"{heading}\n").lstrip()
        return Passage(
            url=page.url,
            anchor_url=page.url if "#" in page.url else page.url + fragment,
            title=title,
            headings=headings,
            snippet=text if whole else words.snippet(self._index, query, text),
            score=float(f"{score:.4g}"),
            fetched_at=timestamp(page.at),
        )
