"""`changes --as`: the changes of documents, or of their chunks.

A named cursor keeps what it has delivered. Without one, that is worked out from the history.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from crawler.content import text
from crawler.errors import UsageError
from crawler.model.settings import Settings, TextView
from crawler.model.text import timestamp
from crawler.store.db.database import OPEN_OR_CREATE, Database
from crawler.store.query import versions
from crawler.store.query.changes import Change
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views import parsing
from crawler.views.calls import MISSING, Unreadable
from crawler.views.diff import diff_lines
from crawler.views.document_index import Delivered, DocumentIndex, Pending
from crawler.views.extractor import Extractor
from crawler.views.parsing import Parsed


@contextmanager
def opened(
    db: Database,
    settings: Settings,
    cursor_folder: Path | None,
    view: TextView,
    chunk: int | None,
    on_unreadable: Callable[[str, str], None],
) -> Iterator[DocumentIndex]:
    def note(url: str, cause: Unreadable) -> None:
        if cause != MISSING:  # retention removes only versions that a later one has replaced
            on_unreadable(url, cause.why)

    if cursor_folder is None:
        own = db.temporary()
    else:
        own = Database(db.layout, str(cursor_folder / "documents.sqlite"), OPEN_OR_CREATE)
    with closing(own), closing(Extractor(db, settings, None if chunk else view)) as extractor:
        own.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        yield DocumentIndex(own, extractor, view, note)


class DocumentChanges:
    def __init__(self, index: DocumentIndex, chunk: int | None, *, diff: bool) -> None:
        self._index, self._chunk, self._diff = index, chunk, diff
        options = f"--as {index.view}" + (f" --chunk {chunk}" if chunk else "")
        earlier = index.db.meta("options")
        if earlier not in (None, options):
            raise UsageError(f"this cursor is for {earlier}; use another name for {options}")
        index.db.set_meta("options", options)

    def since(self, scan: Scan) -> Iterator[Change]:
        index, after = self._index, scan.after or 0
        taken = index.db.meta("seq") or 0
        if taken < after:
            index.start_from(Scan(scan.db, scan.selector, taken), after)
            index.db.set_meta("seq", after)
        taken = max(taken, after)
        yield from self._deliver(scan, taken)  # what a consumer that broke off has not had
        run = None
        for page in versions.history(Scan(scan.db, scan.selector, taken), scan.last):
            for its_run, group in _groups(page):
                # A DOM takes the place of the shell that came just before it.
                fetched = [version.url for version in group if not version.is_dom]
                # The URLs of one page are often fetched in one run, and are best judged together.
                if its_run != run or index.is_pending(fetched):
                    yield from self._deliver(scan, taken)
                index.take(group)
                run, taken = its_run, group[-1].seq
                index.db.set_meta("seq", taken)
        index.take_new_rules(scan.last)
        yield from self._deliver(scan, scan.last)

    def _deliver(self, scan: Scan, seq: int) -> Iterator[Change]:
        index, selector = self._index, scan.selector
        is_by_event = selector != Selector(host=selector.host, url=selector.url)
        for page in index.pending(seq):
            changed = [each for each in page if each.has_changed]
            documents = index.documents([each for each in changed if each.digest])
            earlier = index.extractor.documents(
                [
                    each.delivered.version
                    for each in changed
                    if each.delivered and self._needs_old(each)
                ]
            )
            with index.transaction():
                for each in page:
                    delivered = each.delivered
                    if each.has_changed:
                        new = next(documents) if each.digest else None
                        found = next(earlier) if self._needs_old(each) else None
                        old = found.decoded() if isinstance(found, Parsed) else None
                        if new is not None or each.digest is None:
                            rows, delivered = self._compare(each, old, new)
                            if not is_by_event or versions.is_selected(scan.db, selector, each.seq):
                                yield from rows
                    index.deliver(each.version.url, delivered)

    def _needs_old(self, each: Pending) -> bool:
        if each.delivered is None:
            return False
        return each.delivered.chunks is None if self._chunk else self._diff and bool(each.digest)

    def _compare(
        self, each: Pending, old: text.Document | None, new: text.Document | None
    ) -> tuple[list[Change], Delivered | None]:
        view, version, had = self._index.view, each.version, each.delivered
        delivered = Delivered(version, each.digest) if each.digest else None

        def row(*, is_old: bool, content: str | None) -> Change:
            return Change(
                seq=each.seq,
                url=version.url,
                change="removed" if content is None else "changed" if is_old else "added",
                sha256=None if content is None else version.sha256,
                previous_sha256=had.version.sha256 if had else None,
                content_type=version.content_type if new else None,
                at=timestamp(version.at),
                title=new.title if new and content is not None else None,
                content=content,
            )

        if not self._chunk:
            change = row(is_old=had is not None, content=getattr(new, view) if new else None)
            if old and change.content is not None:
                lines = diff_lines(getattr(old, view).splitlines(), change.content.splitlines())
                change.diff = "".join(f"{line}\n" for line in lines)
            return [change], delivered
        before = had.chunks if had and had.chunks is not None else self._chunks(old, version)[1]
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
        if delivered is not None:
            delivered.chunks = digests
        return rows, delivered

    def _chunks(
        self, document: text.Document | None, version: Version
    ) -> tuple[list[text.Chunk], dict[str, str]]:
        """With a digest, by id, of what a chunk's row holds besides its text."""
        if document is None or self._chunk is None:
            return [], {}
        chunks = text.chunks(document, version.url, self._chunk, self._index.view)
        title = document.title
        return chunks, {c.id: parsing.digest(title, c.headings, c.anchor_url)[:8] for c in chunks}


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
