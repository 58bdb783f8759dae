"""Bringing the search index up to date. It commits in short steps, so after a kill it goes on."""

from collections.abc import Callable, Iterator

from crawler.content import text
from crawler.model.settings import Settings
from crawler.search import words
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.database import from_json, to_json
from crawler.store.query import versions
from crawler.store.query.private import is_private
from crawler.store.query.scan import OnProgress, Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views.calls import Unreadable
from crawler.views.document_index import DocumentIndex, Standing

_PASSAGE_SIZE = 1000
_LONGEST_HEADING = 300  # each passage repeats its title and headings
_LONGEST_NAME = 80
_AT_ONCE = 250

_Row = tuple[int, str, str, str | None, str, str, str]  # of `passages`


class Indexer:
    def __init__(
        self,
        record: Consumer[Delivered],
        scan: Scan,
        settings: Settings,
        private: bool,
        on_progress: OnProgress,
        on_unreadable: Callable[[str, str], None],
    ) -> None:
        self._record, self._db, self._scan, self._private = record, record.db, scan, private
        self._on_progress, self._on_unreadable = on_progress, on_unreadable
        self._start = scan.after or 0
        self._step = self._start, self._start  # the events in hand
        self._documents = DocumentIndex(
            record, scan.db, settings, "text", self._report, in_chunks=True, on_read=self._advance
        )

    def close(self) -> None:
        self._documents.close()

    def _report(self, url: str, problem: Unreadable) -> None:
        if not problem.unknown_type:
            self._on_unreadable(url, problem.why)

    def _advance(self, share: float) -> None:
        low, high = self._step
        done = low + int(share * (high - low)) - self._start
        self._on_progress(done, max(self._scan.last - self._start, 1))

    def run(self) -> None:
        scan = self._scan
        for page in versions.history(scan, scan.last):
            for first in range(0, len(page), _AT_ONCE):
                changed = [version for _, version in page[first : first + _AT_ONCE]]
                self._step = self._step[1], changed[-1].seq
                self._advance(0)
                self._documents.take(self._current([version.url for version in changed]))
                self._write_due()
                self._record.set_position(scan.db, changed[-1].seq)
        self._step = scan.last, scan.last
        self._documents.take_new_rules(Scan(scan.db, Selector()))
        self._write_due()

    def _current(self, names: list[str]) -> list[Version]:
        """Versions that a later one has replaced are never read."""
        return [
            versions.current(stored)
            if self._private or not is_private(self._scan.db, stored.url)
            else Version(stored.url, stored.history.seq, stored.history.seen)
            for stored in self._scan.named(names)
        ]

    def _write_due(self) -> None:
        for page in self._documents.changed(self._scan.last):
            with self._db.transaction():
                self._write([each for _, each in page])

    def _write(self, page: list[Standing]) -> None:
        db, delivered = self._db, []
        documents = self._documents.documents([each.version for each in page if each.digest])
        for each in page:
            url, document = each.version.url, next(documents) if each.digest else text.Document()
            self._advance(1)
            if isinstance(document, Unreadable):
                self._report(url, document)
                continue
            if each.had:
                # The table has no copy of the folded text, so it must be told which words go.
                old = db.execute("DELETE FROM passages WHERE url = ? RETURNING *", (url,))
                sql = "INSERT INTO words(words, rowid, opens, under, text) {rows}"
                db.write_rows(sql, [("delete", *_folded(row)) for row in old])
            rows = list(_passages(url, document, db.last_id("passages") + 1))
            db.write_rows("INSERT INTO passages {rows}", rows)
            sql = "INSERT INTO words(rowid, opens, under, text) {rows}"
            db.write_rows(sql, list(map(_folded, rows)))
            delivered.append(each.as_delivered())
        self._record.save(delivered)


def _passages(url: str, document: text.Document, first_id: int) -> Iterator[_Row]:
    title, earlier = document.title and document.title[:_LONGEST_HEADING], {""}
    chunks = list(text.chunks(document, url, _PASSAGE_SIZE, "text", by_anchor=True))
    # One that only repeats the title would outrank those that say something.
    chunks = [chunk for chunk in chunks if chunk.content != title] or chunks
    for number, chunk in enumerate(chunks, first_id):
        fragment = "".join(chunk.anchor_url.partition("#")[1:])
        headings = [heading[:_LONGEST_HEADING] for heading in chunk.headings]
        names = [title or "", *headings]
        # An anchor that the first line repeats names what is defined there, as a heading would.
        word = fragment[1:].rpartition(".")[2].lower()
        if len(word) > 2 and word in chunk.content.partition("\n")[0][:_LONGEST_NAME].lower():
            names.append(fragment[1:_LONGEST_HEADING])
        opens = "\n".join(name for name in names if name not in earlier)
        yield number, url, fragment, title, to_json(headings), opens, chunk.content
        earlier = {"", *names}


def _folded(row: _Row) -> tuple[object, ...]:
    number, _, _, title, headings, opens, content = row
    under = "\n".join([title or "", *from_json(headings, list[str])])
    return number, *map(words.folded, (opens, under, content))
