"""A scan's URL rows, a page at a time, with the paths of their files."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from crawler.export.folders.paths import FilePaths, ManifestLine
from crawler.model.settings import Settings
from crawler.schedule.plan import Policy
from crawler.store.query.scan import Scan
from crawler.store.query.url_rows import UrlRow, UrlRows

T = TypeVar("T")
Files = dict[str, list[ManifestLine]]


class UrlPages:
    def __init__(self, scan: Scan, policy: Policy, settings: Settings) -> None:
        self.paths = FilePaths.of(scan.db, settings)
        self._scan, self._rows = scan, UrlRows(scan.db, policy, time.time())

    def _pages(self, scan: Scan) -> Iterator[tuple[list[UrlRow], Files]]:
        for condition, values in scan.conditions():
            rows = self._rows.where(condition, values)
            yield rows, self.paths.add_to(rows) if self.paths else {}

    def __iter__(self) -> Iterator[list[UrlRow]]:
        return (rows for rows, _ in self._pages(self._scan))

    def converted(self, convert: Callable[[list[UrlRow], Files], T]) -> Iterator[T]:
        return self._scan.shared(lambda part: (convert(*page) for page in self._pages(part)))
