"""`changes --as`: the changes of documents, or of their chunks.

A named cursor keeps what it has delivered. Without one, that is worked out from the history.
"""

from collections.abc import Iterator
from itertools import groupby

from crawler.content import text
from crawler.model.settings import Settings, TextView
from crawler.model.text import timestamp
from crawler.store.consumers.consumer import Delivered
from crawler.store.consumers.cursors import Cursor
from crawler.store.db.database import from_json, to_json
from crawler.store.query import versions
from crawler.store.query.changes import Change
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views import text_parsing
from crawler.views.calls import OnUnreadable, Unreadable
from crawler.views.diff import diff_lines
from crawler.views.document_index import DocumentIndex, Standing


class DocumentChanges:
    """What is saved as a document's output is a digest of each of its chunks, by their ids."""

    def __init__(
        self,
        cursor: Cursor,
        settings: Settings,
        view: TextView,
        on_unreadable: OnUnreadable,
        *,
        chunk: int | None,
        diff: bool,
        all_pages: bool | None,
    ) -> None:
        self._cursor, self._chunk, self._diff = cursor, chunk, diff
        self._index = DocumentIndex(
            cursor.consumer,
            cursor.store,
            settings,
            view,
            on_unreadable,
            in_chunks=bool(chunk),
            all_pages=all_pages,
        )

    def close(self) -> None:
        self._index.close()

    def since(self, scan: Scan) -> Iterator[Change]:
        cursor, index, run = self._cursor, self._index, None
        # A cursor that has had only raw changes is taken to have the documents of its position.
        taken = cursor.seq if cursor.options else 0
        cursor.use_for(f"--as {index.view}" + (f" --chunk {self._chunk}" if self._chunk else ""))
        after = min(scan.after or 0, scan.last)
        if scan.selector.since is not None:  # earlier versions give no rows, so none need be read
            after = versions.last_before(scan.db, scan.selector.since, after, scan.last)
        if taken < after:
            index.start_from(Scan(scan.db, scan.selector, taken), after)
            cursor.advance(after)
        yield from self._deliver(scan, cursor.seq)  # what a consumer that broke off has not had
        for page in versions.history(Scan(scan.db, scan.selector, after), scan.last):
            for its_run, group in _groups(page):
                # A DOM takes the place of the shell that came just before it.
                fetched = [version.url for version in group if not version.is_dom]
                # The URLs of one page are often fetched in one run, and are best judged together.
                if its_run != run or cursor.consumer.is_due(fetched):
                    yield from self._deliver(scan, cursor.seq)
                index.take(group)
                run = its_run
                cursor.advance(group[-1].seq)
                cursor.save()  # or a kill would bring back versions that are out of date
        index.take_new_rules(scan)
        yield from self._deliver(scan, scan.last)

    def _deliver(self, scan: Scan, last: int) -> Iterator[Change]:
        index, selector = self._index, scan.selector
        is_by_event = selector != Selector(host=selector.host, url=selector.url)
        for page in index.changed(last):
            current = index.documents([each.version for _, each in page if each.digest])
            earlier = index.documents([v for _, each in page if (v := self._needed_old(each))])
            delivered: list[Delivered] = []
            try:
                for seq, each in page:
                    new = next(current) if each.digest else None
                    old = next(earlier) if self._needed_old(each) else None
                    if isinstance(new, Unreadable):
                        index.on_unreadable(each.version.url, new)
                        continue
                    rows, output = self._compare(
                        seq, each, None if isinstance(old, Unreadable) else old, new
                    )
                    if not is_by_event or versions.is_selected(scan.db, selector, seq):
                        yield from rows
                    delivered.append(each.as_delivered(output))
            finally:  # also if the consumer fails, or breaks off
                self._cursor.consumer.save(delivered)

    def _needed_old(self, each: Standing) -> Version | None:
        is_needed = each.had and not each.had.output if self._chunk else self._diff and each.digest
        return each.old_version if is_needed else None

    def _compare(
        self, seq: int, each: Standing, old: text.Document | None, new: text.Document | None
    ) -> tuple[list[Change], str | None]:
        view, version, previous = self._index.view, each.version, each.old_version

        def row(*, is_old: bool, content: str | None) -> Change:
            return Change(
                seq=seq,
                url=version.url,
                change="removed" if content is None else "changed" if is_old else "added",
                sha256=None if content is None else version.sha256,
                previous_sha256=previous.sha256 if previous else None,
                content_type=version.content_type if new else None,
                at=timestamp(version.at),
                title=new.title if new and content is not None else None,
                content=content,
            )

        if not self._chunk:
            change = row(is_old=previous is not None, content=getattr(new, view) if new else None)
            if old and change.content is not None:
                lines = diff_lines(getattr(old, view).splitlines(), change.content.splitlines())
                change.diff = "".join(f"{line}\n" for line in lines)
            return [change], None
        had = each.had and each.had.output
        before = from_json(had, dict[str, str]) if had else self._chunks(old, version)[1]
        chunks, digests = self._chunks(new, version)
        rows = []
        for chunk_id in [chunk_id for chunk_id in before if chunk_id not in digests]:
            rows.append(row(is_old=True, content=None))
            rows[-1].id = chunk_id
        for chunk in chunks:
            if before.get(chunk.id) != digests[chunk.id]:
                rows.append(change := row(is_old=chunk.id in before, content=chunk.content))
                change.id, change.headings = chunk.id, chunk.headings
                change.anchor_url = chunk.anchor_url
        return rows, to_json(digests) if new else None

    def _chunks(
        self, document: text.Document | None, version: Version
    ) -> tuple[list[text.Chunk], dict[str, str]]:
        """With a digest, by id, of what a chunk's row holds besides its text."""
        if document is None or self._chunk is None:
            return [], {}
        chunks = text.chunks(document, version.url, self._chunk, self._index.view)
        title = document.title
        return chunks, {
            c.id: text_parsing.digest(title, c.headings, c.anchor_url)[:8] for c in chunks
        }


def _groups(page: list[tuple[int, Version]]) -> Iterator[tuple[int, list[Version]]]:
    """Consecutive versions of one run, with no URL twice."""
    for run, pairs in groupby(page, lambda pair: pair[0]):
        group: dict[str, Version] = {}
        for _, version in pairs:
            if version.url in group:
                yield run, list(group.values())
                group = {}
            group[version.url] = version
        yield run, list(group.values())
