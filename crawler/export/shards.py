"""A folder of numbered files, which get their names only when the whole export is done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from crawler.export.output import make_folder, not_ours, whole_file
from crawler.store.db.disk import disk_errors
from crawler.store.db.layout import PRIVATE, Layout
from crawler.store.db.lock import write_lock
from crawler.store.query.scan import Scan


class Shards:
    def __init__(self, folder: Path, kind: str, *, adding: bool) -> None:
        self._folder, self._record = folder, folder / PRIVATE / f"{kind}.txt"
        self.staging = folder / PRIVATE / kind
        self.staging.mkdir(exist_ok=True)
        self.discard()
        self._earlier = set(self._record.read_text().split() if self._record.exists() else ())
        self._kept = self._earlier if adding else set()
        self._new: list[str] = []

    def next_number(self, pattern: str) -> int:
        """The first number for which `pattern` names no shard that stays."""
        number = 0
        while pattern.format(number) in self._kept:
            number += 1
        return number

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        if name not in self._earlier and os.path.lexists(self._folder / name):
            raise not_ours(self._folder / name)
        with whole_file(self.staging / name) as file:
            yield file
        self._new.append(name)

    def publish(self) -> None:
        self._remember(self._earlier.union(self._new))
        for name in self._new:
            (self.staging / name).replace(self._folder / name)
        current = self._kept.union(self._new)
        for path in self._folder.iterdir():
            if path.name in self._earlier and path.name not in current:
                path.unlink()
        self._remember(current)

    def _remember(self, names: set[str]) -> None:
        with whole_file(self._record) as file:
            file.write("\n".join(sorted(names)).encode())

    def discard(self) -> None:
        for leftover in self.staging.iterdir():
            leftover.unlink()


@contextmanager
def writing(scan: Scan, folder: Path, kind: str) -> Iterator[Shards]:
    """A whole export replaces the shards of earlier ones. With `after` it adds to them."""
    make_folder(scan.db.layout, folder)
    private = Layout(folder / PRIVATE)
    with disk_errors(f"export to {folder}"):
        private.root.mkdir(exist_ok=True)
        with write_lock(private.lock):
            shards = Shards(folder, kind, adding=bool(scan.after))
            try:
                yield shards
                shards.publish()
            finally:
                shards.discard()
