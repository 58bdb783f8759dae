"""A folder of documents as Markdown or text. A file is written again only if its content changed."""

import hashlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from crawler.content import text
from crawler.export.documents import count_unreadable
from crawler.export.files import FileWriter, Write
from crawler.export.folders.tree import Tree
from crawler.model.settings import Settings, TextView
from crawler.model.text import timestamp
from crawler.store.query import versions
from crawler.store.query.scan import BodyEvent, Scan, StoredUrl
from crawler.views.document_index import Delivered, DocumentIndex, Pending
from crawler.views.extractor import Extractor

_EXTENSIONS = {"markdown": "md", "text": "txt"}


class DocumentWriter(FileWriter):
    def __init__(
        self,
        scan: Scan,
        tree: Tree,
        name: str | None,
        should_stop: Callable[[], bool],
        settings: Settings,
        view: TextView,
    ) -> None:
        super().__init__(scan, tree, name, should_stop)
        self._index = DocumentIndex(
            tree.index,
            Extractor(scan.db, settings, view),
            view,
            lambda url, cause: count_unreadable(self.result, url, cause),
            should_stop,
        )
        self._in_hand: dict[str, Pending] = {}
        self._new_files: dict[str, bytes] = {}

    def close(self) -> None:
        self._index.extractor.close()

    def take(self, page: list[StoredUrl]) -> bool:
        """Files wait for `finish`, since a later page may hold a better URL for the same text."""
        if not self._index.take([versions.current(stored) for stored in page]):
            return False
        self._index.mark_pending([stored.url for stored in page], self._scan.last)
        return True

    def finish(self) -> bool:
        index, scan = self._index, self._scan
        if not index.take_new_rules(scan.last):
            return False
        for page in index.pending(scan.last):
            self._in_hand = {each.version.url: each for each in page}
            self._render([each for each in page if each.digest and each.has_changed])
            with self._tree.batch():
                stored = [
                    self._as_file(each) for each in scan.named(list(self._in_hand), any_url=True)
                ]
                if not self._update(stored):
                    return False
                for url, each in self._in_hand.items():
                    index.deliver(url, each.delivered)
        return True

    def _render(self, changed: list[Pending]) -> None:
        self._new_files = {}
        for each, document in zip(changed, self._index.documents(changed), strict=True):
            if document is not None and each.digest is not None:
                each.delivered = Delivered(each.version, each.digest)
                content = self._new_files[each.version.url] = self._file(each.delivered, document)
                each.delivered.file = hashlib.sha256(content).hexdigest(), len(content)

    def _file(self, delivered: Delivered, document: text.Document) -> bytes:
        if self._index.view == "text":
            return document.text.encode()
        version = delivered.version
        head = text.front_matter(
            version.url, document.title, timestamp(version.at), version.sha256 or ""
        )
        return (head + document.markdown).encode()

    def _as_file(self, stored: StoredUrl) -> StoredUrl:
        """The URL with its file in place of its body. That of a URL that is gone stays."""
        each, arrival = self._in_hand[stored.url], stored.arrival
        is_gone = arrival is not None and stored.history.current is None
        if each.digest is None and not is_gone:
            each.delivered = None
        if arrival is None or each.delivered is None or each.delivered.file is None:
            return replace(stored, arrival=None)
        (sha256, size), source = each.delivered.file, each.delivered.version
        file = BodyEvent(source.at, sha256, size, source.content_type, arrival.headers)
        return replace(stored, arrival=file)

    def _contents(self, writes: list[Write]) -> Iterator[Iterator[bytes] | None]:
        """A file that was deleted is made again as it was, from the body that it came from."""
        names = [write.stored.url for write in writes]
        lost = {url: had for url in names if (had := self._in_hand[url].delivered)}
        lost = {url: had for url, had in lost.items() if url not in self._new_files}
        sources = [
            each if each.digest else replace(each, version=had.version, document=None)
            for each, had in ((self._in_hand[url], had) for url, had in lost.items())
        ]
        for (url, had), document in zip(lost.items(), self._index.documents(sources), strict=True):
            if document is not None:
                self._new_files[url] = self._file(had, document)
        return (iter([self._new_files[url]]) if url in self._new_files else None for url in names)

    def _with_extension(self, path: list[str]) -> list[str]:
        return [*path[:-1], f"{path[-1].rpartition('.')[0]}.{_EXTENSIONS[self._index.view]}"]
