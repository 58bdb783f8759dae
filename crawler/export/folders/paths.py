"""Where URLs' files lie in the `out` folder. It only reads, so it works beside an export."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import apsw
from msgspec import Struct

from crawler.export.output import PRIVATE
from crawler.model.settings import Settings
from crawler.store.consumers.consumer import layout_at
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import last_run
from crawler.store.query.url_rows import UrlRow


class ManifestLine(Struct, gc=False):
    url: str
    path: str
    data: dict[str, Any] = {}


class FilePaths:
    def __init__(self, folder: Path) -> None:
        self._layout = layout_at(folder / PRIVATE)

    @classmethod
    def of(cls, db: Database, settings: Settings) -> Self | None:
        folder = settings.out or last_run.remembered_out(db)
        paths = cls(Path(folder)) if folder else None
        return paths if paths and paths._layout.database.exists() else None

    def add_to(self, rows: list[UrlRow]) -> dict[str, list[ManifestLine]]:
        """Give each row the path of its first file. Returns all: each list row may have its own."""
        sql = "SELECT group_concat(about, '') FROM json_each(?) CROSS JOIN files ON url = value"
        layout, lines = self._layout, defaultdict[str, list[ManifestLine]](list)
        with closing(Database(layout, str(layout.database), apsw.SQLITE_OPEN_READONLY)) as index:
            text = index.value(sql, (to_json([row.url for row in rows if row.sha256]),)) or ""
        for line in from_json("[" + text.rstrip().replace("\n", ",") + "]", list[ManifestLine]):
            lines[line.url].append(line)
        for row in rows:
            row.path = path_for(lines.get(row.url, []), row.data)
        return lines


def path_for(lines: list[ManifestLine], data: dict[str, Any]) -> str | None:
    return next(
        (line.path for line in lines if line.data == data), lines[0].path if lines else None
    )
