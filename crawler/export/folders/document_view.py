"""Documents as Markdown or text. A file's input is its title and content, and not its body."""

from collections.abc import Iterator

from msgspec.structs import replace

from crawler.content import text
from crawler.export.folders.body_view import BodyView, FileContent, FileOffer
from crawler.model.text import timestamp
from crawler.store.db.database import from_json, to_json
from crawler.store.query import versions
from crawler.store.query.scan import Scan, StoredUrl
from crawler.store.query.versions import Version
from crawler.views.calls import Unreadable
from crawler.views.document_index import DocumentIndex

_EXTENSIONS = {"markdown": "md", "text": "txt"}


class DocumentView(BodyView):
    def __init__(self, scan: Scan, index: DocumentIndex, *, keep_removed: bool) -> None:
        super().__init__(scan)
        self._index, self._keep_removed = index, keep_removed
        self._sources: dict[str, Version] = {}  # where the text of each offer in hand is read

    def close(self) -> None:
        self._index.close()

    def take(self, page: list[StoredUrl]) -> list[FileOffer]:
        """Files wait, since a later page may hold a better URL for the same text."""
        # A file may be lost or have other list rows, though its document is as it was.
        self._index.take([versions.current(stored) for stored in page], with_unchanged=True)
        return []

    def settle(self) -> None:
        self._index.take_new_rules(self._scan)
        self._index.settle(self._scan.last)

    def offers(self, due: list[StoredUrl]) -> list[FileOffer]:
        found, offers = self._index.standings([stored.url for stored in due]), []
        self._sources = {}
        for stored in due:
            each = found[stored.url]
            digest, version = each.digest, each.version
            is_removed = each.is_left_out or (digest is None and stored.history.current is None)
            stays = (is_removed and self._keep_removed) or not each.has_changed
            if each.had and (old := each.old_version) and stays:
                digest, version = each.had.input, old  # and so does its front matter
            if digest is None or stored.arrival is None:
                offers.append(FileOffer(stored, None))
                continue
            self._sources[stored.url] = each.version if each.digest else version
            arrival = replace(stored.arrival, at=version.at, content_type=version.content_type)
            extension = _EXTENSIONS[self._index.view]
            offers.append(
                FileOffer(replace(stored, arrival=arrival), digest, to_json(version), extension)
            )
        return offers

    def contents(self, offers: list[FileOffer]) -> Iterator[FileContent]:
        documents = self._index.documents([self._sources[offer.stored.url] for offer in offers])
        return map(self._file, offers, documents)

    def _file(self, offer: FileOffer, document: text.Document | Unreadable) -> FileContent:
        if isinstance(document, Unreadable):
            return document
        if self._index.view == "text":
            return document.text.encode()
        made = from_json(offer.version or "", Version)
        head = text.front_matter(made.url, document.title, timestamp(made.at), made.sha256 or "")
        return (head + document.markdown).encode()
