"""Whether a page that was tried has given a document, as far as a crawl can tell.

It is compared with the page that it was found on, with those above it, with plainer pages of its name,
and with others of its shape. In doubt it has: that costs a few requests, and the other mistake costs pages.
"""

from collections import Counter

import msgspec
from msgspec.structs import replace

from crawler.content.pagination import is_later_page, is_paged
from crawler.model import shapes, urls
from crawler.model.events import SUCCESSES
from crawler.model.links import Gist, Trial, link_hash
from crawler.store.db.database import to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

_COMPARED = 8  # pages of the same name, and as many of the same shape
_FEWEST_LINES, _FEWEST_LABELS = 3, 2
_SHORTEST_PROSE = 20  # words
_MOST_REMEMBERED = 50_000  # sentences

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Gist).decode


class Yields:
    def __init__(self, db: WritingDatabase) -> None:
        self._db = db
        self._sentences: set[int] = set()  # of the latest pages

    def note(self, pages: list[tuple[int, str, Gist]]) -> None:
        """Each with its id and its URL. One that gave nothing before is judged again."""
        rows = []
        for page, url, gist in pages:
            if len(self._sentences) > _MOST_REMEMBERED:
                self._sentences.clear()
            is_prose = sum(n % 64 for n in set(gist.sentences) - self._sentences) >= _SHORTEST_PROSE
            self._sentences.update(gist.sentences)
            names = _name(url, gist.title, gist.heading), _name(url, gist.heading)
            packed = _encode(replace(gist, links={}))
            rows.append((page, *names, len(url), gist.says_noindex, is_prose, packed))
        self._db.write_rows("REPLACE INTO gists {rows}", rows)
        if pages:
            self._db.execute(
                f"""UPDATE trials SET trial = {Trial.ASKED:d} WHERE source IN (SELECT id FROM sources)
                AND link IN (SELECT value FROM json_each(?))
                AND trial IN ({Trial.NOTHING:d}, {Trial.UNKNOWN:d})""",
                (to_json([link_hash(url) for _, url, _ in pages]),),
            )

    def has_new_prose(self, page: int) -> bool:
        """Which a calendar's months and a search's filters have not."""
        return bool(self._db.value("SELECT is_prose FROM gists WHERE page = ?", (page,)))

    def _gists(self, rest: str, *values: object) -> list[Gist]:
        return [
            _decode(packed) for (packed,) in self._db.execute(f"SELECT gist FROM {rest}", values)
        ]

    def of(self, source: int, page: int, found_on: int, shape: int) -> Trial:
        ((url, state),) = self._db.execute("SELECT url, state FROM urls WHERE id = ?", (page,))
        if (
            state not in SUCCESSES
        ):  # a wiki's talk page is missing for most articles, and not for all
            return Trial.NOTHING if state == "unavailable" and "?" in url else Trial.UNKNOWN
        if not (found := self._gists("gists WHERE page = ?", page)):
            return Trial.GAVE if self._is_document(url) else Trial.NOTHING
        (gist,) = found
        referrer = self._db.value("SELECT url FROM urls WHERE id = ?", (found_on,))
        is_next = is_later_page(url, referrer)  # an archive says `noindex`, and lists what does not
        if gist.is_noindex and not is_next and self._obeys_noindex(source):
            return Trial.NOTHING
        parents = self._gists("gists WHERE page = ?", found_on)
        siblings = self._gists(
            f"""trials INDEXED BY trials_shape CROSS JOIN urls USING (url)
            CROSS JOIN gists ON gists.page = urls.id
            WHERE source = ? AND shape = ? AND trial >= {Trial.ASKED:d} AND urls.id != ? LIMIT {_COMPARED}""",
            source,
            shape,
            page,
        )
        twins = self._plainer("name", _name(url, gist.title, gist.heading), url, page, _COMPARED)
        if twins and shapes.sorts(url) and not is_next:
            return Trial.NOTHING  # its rows are on the plain pages too
        has_own_name = not twins and self._has_own_name(source, url, page, gist, siblings)
        is_named_after = any(
            each.heading and each.heading in gist.heading != each.heading for each in parents
        )
        if has_own_name and not is_named_after:  # as "Editing Pears" is
            return Trial.GAVE
        above = [each + slash for each in shapes.above(url) for slash in ("", "/")]
        rest = "json_each(?) CROSS JOIN urls ON url = value CROSS JOIN gists ON page = urls.id"
        known = parents + twins + self._gists(rest, to_json(above))
        lines, sentences, labels, facts = _novelties(gist, known, siblings)
        # A line that the start page has with other numbers is a clock or a counter.
        counters = {n >> 32 for each in self._starts(source) for n in each.facts} - {0}
        words, all_words = (sum(each % 64 for each in some) for some in (lines, gist.lines))
        # The filters of a stored page also show a line that the others lack, and are no variants.
        is_variant = bool(twins) and not (
            "?" in url and self._gists(rest, to_json([url.partition("?")[0]]))
        )
        has_text = (
            sentences
            or any(n >> 32 not in counters for n in facts)
            or len(lines) >= (1 if has_own_name or is_variant else _FEWEST_LINES)
            or 10 * words > all_words
        )
        lists_others = is_paged(url, referrer) and len(labels) >= _FEWEST_LABELS
        return Trial.GAVE if has_text or lists_others else Trial.NOTHING

    def _is_document(self, url: str) -> bool:
        from crawler.content.text import can_be_document  # which is slow to import

        (stored,) = Scan(self._db, Selector()).named([url])
        return stored.arrival is None or can_be_document(stored.arrival.content_type, stored.url)

    def _plainer(self, column: str, name: int, url: str, page: int, most: int) -> list[Gist]:
        rest = (
            f"gists WHERE {column} = ? AND (size, page) < (?, ?) ORDER BY size, page LIMIT {most}"
        )
        return self._gists(rest, name, len(url), page)

    def _has_own_name(
        self, source: int, url: str, page: int, gist: Gist, siblings: list[Gist]
    ) -> bool:
        """By its main heading, or by its title where that is missing or is the site's name."""
        if not gist.heading or any(each.heading == gist.heading for each in self._starts(source)):
            return bool(gist.title) and sum(each.title == gist.title for each in siblings) < 2
        is_shared = sum(each.heading == gist.heading for each in siblings) > 1
        return not is_shared and not self._plainer(
            "heading", _name(url, gist.heading), url, page, 1
        )

    def _starts(self, source: int) -> list[Gist]:
        return self._gists(
            """sources CROSS JOIN urls ON url = location CROSS JOIN gists ON page = urls.id
            WHERE sources.id = ?""",
            source,
        )

    def _obeys_noindex(self, source: int) -> bool:
        """Not on a site that says so nearly everywhere."""
        sql = """SELECT count(*) FROM (SELECT 1 FROM gists INDEXED BY gists_indexed
            CROSS JOIN reach ON url = page AND source = ? WHERE NOT is_noindex LIMIT 2)"""
        is_start_indexed = not any(each.is_noindex for each in self._starts(source))
        return is_start_indexed and self._db.value(sql, (source,)) == 2


def _name(url: str, *texts: str) -> int:
    return link_hash("\n".join([urls.origin_of(url), *texts]))


def _novelties(gist: Gist, known: list[Gist], siblings: list[Gist]) -> list[set[int]]:
    """The lines, sentences, labels and facts that none of the `known` has, nor most of its siblings."""
    novelties = []
    for field in ("lines", "sentences", "labels", "facts"):
        new = set(getattr(gist, field)).difference(*(getattr(each, field) for each in known))
        counts = Counter(n for each in siblings for n in new.intersection(getattr(each, field)))
        novelties.append({n for n in new if counts[n] < max(2, len(siblings) // 2)})
    return novelties
