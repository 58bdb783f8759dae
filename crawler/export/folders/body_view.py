"""What a view gives to the folder's writer; and the plainest view, which gives bodies as they are."""

from collections.abc import Iterator

from msgspec import Struct

from crawler.store.query.scan import Scan, StoredUrl
from crawler.views.calls import Unreadable

FileContent = bytes | Unreadable


class FileOffer(Struct, gc=False):
    """The file that a URL should have. Its name and its manifest line follow from `stored`."""

    stored: StoredUrl
    # A digest of all that its bytes are made from; None if it should have no file.
    input: str | None
    version: str | None = None  # to be saved with it
    extension: str | None = None  # in place of that of the body
    waits: bool = False  # if it has to be written, it only gets its name now, and becomes due
    is_stale: bool = False  # it is made again, whatever its input
    is_body: bool = False  # it is the stored body as it is, which the writer copies


class BodyView:
    def __init__(self, scan: Scan, *, rendered: bool = False) -> None:
        self._scan, self._rendered = scan, rendered

    def take(self, page: list[StoredUrl]) -> list[FileOffer]:
        """For URLs that may have news. The view may make some of them due instead."""
        page = [stored.as_rendered() for stored in page] if self._rendered else page
        return [
            FileOffer(stored, stored.arrival.sha256 if stored.arrival else None, is_body=True)
            for stored in page
        ]

    def settle(self) -> None:
        """All the news is taken. The view may make more URLs due."""

    def offers(self, due: list[StoredUrl]) -> list[FileOffer]:
        return self.take(due)

    def contents(self, offers: list[FileOffer]) -> Iterator[FileContent]:
        """Of those that are no plain bodies."""
        return iter(())

    def before_commit(self) -> None:
        """The index now holds what has become of the latest offers."""

    def close(self) -> None:
        """Bodies need nothing that has to be closed."""
