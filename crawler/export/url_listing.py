"""URLs' rows, with the paths of their files in the `out` folder. It only reads, so it needs no lock."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import apsw
from msgspec import Struct

from crawler.model.settings import Settings
from crawler.schedule.plan import Policy
from crawler.store.consumers.consumer import layout_at
from crawler.store.db.connection import Connection
from crawler.store.db.database import from_json, to_json
from crawler.store.db.layout import PRIVATE
from crawler.store.query import last_run
from crawler.store.query.event_rows import Explanation
from crawler.store.query.scan import Scan
from crawler.store.query.url_rows import UrlRow, UrlRows
from crawler.views import document_counts

T = TypeVar("T")


class ManifestLine(Struct, gc=False):
    url: str
    path: str
    data: dict[str, Any] = {}


Manifest = dict[str, list[ManifestLine]]  # by URL. Each list row may have a file of its own


class UrlListing:
    def __init__(self, scan: Scan, policy: Policy, settings: Settings) -> None:
        self._scan, self._rows = scan, UrlRows(scan.db, policy, time.time())
        self.folder = settings.out or last_run.remembered_out(scan.db)
        self._index = layout_at(Path(self.folder or "") / PRIVATE)
        self.has_paths = bool(self.folder) and self._index.database.exists()

    def index(self) -> "closing[Connection]":
        """The folder's, if it `has_paths`."""
        return closing(
            Connection(self._index, str(self._index.database), apsw.SQLITE_OPEN_READONLY)
        )

    def add_paths(self, rows: list[UrlRow]) -> Manifest:
        """Give each row the path of its first file."""
        if not self.has_paths:
            return {}
        sql = "SELECT group_concat(about, '') FROM json_each(?) CROSS JOIN files ON url = value"
        lines = defaultdict[str, list[ManifestLine]](list)
        with self.index() as index:
            text = index.value(sql, (to_json([row.url for row in rows if row.sha256]),)) or ""
        for line in from_json("[" + text.rstrip().replace("\n", ",") + "]", list[ManifestLine]):
            lines[line.url].append(line)
        for row in rows:
            row.path = path_for(lines.get(row.url, []), row.data)
        return lines

    def add_to(self, story: Explanation) -> None:
        """Its file, or why the folder leaves it out."""
        self.add_paths([story.row])
        if self.has_paths:
            with self.index() as index:
                story.left_out = document_counts.why_left_out(index, story.row.url)

    def pages(self, scan: Scan) -> Iterator[tuple[list[UrlRow], Manifest]]:
        for condition, values in scan.conditions():
            yield (rows := self._rows.where(condition, values)), self.add_paths(rows)

    def converted(self, convert: Callable[[list[UrlRow], Manifest], T]) -> Iterator[T]:
        return self._scan.shared(lambda part: (convert(*page) for page in self.pages(part)))


def path_for(lines: list[ManifestLine], data: dict[str, Any]) -> str | None:
    return next(
        (line.path for line in lines if line.data == data), lines[0].path if lines else None
    )
