"""The `--out` folder, a consumer of the store's events whose work grows with what changed.

The folder's index keeps three positions:
- `seq`: the files agree with the events up to it.
- `flushed_seq`: those files are known to be on the disk. Each crawl goes through the later events
  once more, and so finds the files that a power cut has emptied.
- `lists`: the reads of the lists whose columns the files agree with. No event tells of those.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import get_args

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.export.files import choose_view, writer_for
from crawler.export.folders.tree import Tree, opened
from crawler.export.output import Exported, make_folder
from crawler.model.settings import Settings, TextView
from crawler.store import opening
from crawler.store.db.database import Database, to_json
from crawler.store.db.layout import Layout
from crawler.store.query import stored_sources, views
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

# Between updates, the manifest is rewritten when this long has passed for each file in it.
_MANIFEST_SECONDS_A_FILE = 0.001
# For fewer URLs, a second look by the next crawl costs less than a wait for the disk.
URLS_WORTH_A_FLUSH = 1000
_FLUSH_EVERY = 60.0
# A site's frame is best learned from many of its pages, and a page's links lead to later ones.
_PAGES_GATHER_FOR = 5.0
_NAMED = 20


class OutFolder:
    """Keeps `settings.out` current. Calls raise StoreBusyError while an export writes it."""

    def __init__(self, settings: Settings) -> None:
        assert settings.out is not None
        self._layout, self._folder = Layout(Path(settings.store)), Path(settings.out)
        self._manifest_due, self._flush_due = 0.0, time.monotonic() + _FLUSH_EVERY
        self._settings = settings
        self.first_update_after = 0.0
        self._result = Exported(last_seq=0)
        self._has_started = False
        self._urls_seen = self._written = 0
        make_folder(self._layout, self._folder)
        try:
            # An export may well be done before the crawl is. If not, the updates say so.
            with suppress(StoreBusyError), opened(self._folder) as tree:
                view = choose_view(tree, settings.view)
                if view in get_args(TextView):
                    from crawler.views.extractor import check_selectors

                    check_selectors(settings)
                if view != "raw":
                    self.first_update_after = _PAGES_GATHER_FOR
        except StoreError as error:
            raise UsageError(str(error)) from error

    def update(self, should_stop: Callable[[], bool] = lambda: False) -> int:
        """Follow the events since the last update. Returns the number of files written."""
        before = self._written
        with self._opened() as (db, tree):
            if self._follow_events(db, tree, should_stop):
                if time.monotonic() >= self._manifest_due and (files := tree.write_manifest()):
                    self._manifest_due = time.monotonic() + files * _MANIFEST_SECONDS_A_FILE
                if time.monotonic() >= self._flush_due and self._urls_seen >= URLS_WORTH_A_FLUSH:
                    self._flush(tree, tree.index.meta("lists"))
        return self._written - before

    def finish(self, should_stop: Callable[[], bool] = lambda: False) -> int:
        """The last update of a crawl, which also follows edited lists and writes the manifest."""
        before = self._written
        with self._opened() as (db, tree):
            stored = stored_sources.remembered(db)
            lists = to_json([(s.id, s.generation) for s in stored if s.kind == "list"])
            is_current = self._follow_events(db, tree, should_stop)
            if is_current and tree.index.meta("lists") != lists:
                everything = Scan(db, Selector())
                if tree.index.meta("has_columns") or everything.list_columns():
                    is_current = self._write(everything, tree, should_stop)
            tree.write_manifest()
            if is_current and (self._urls_seen >= URLS_WORTH_A_FLUSH or not self._written):
                self._flush(tree, lists)
        if self._result.damaged:
            raise StoreError(self._result.notes()["damaged"])
        return self._written - before

    @contextmanager
    def _opened(self) -> Iterator[tuple[Database, Tree]]:
        db = opening.read(self._layout, missing_ok=True)
        with closing(db), opened(self._folder) as tree:
            yield db, tree

    def _follow_events(self, db: Database, tree: Tree, should_stop: Callable[[], bool]) -> bool:
        index = tree.index
        after = index.meta("seq") or 0
        if index.meta("fingerprint") != views.fingerprint(db, after):  # it is another store's
            after = 0
            index.set_meta("flushed_seq", 0)
        if not self._has_started:
            after = index.meta("flushed_seq") or 0
        return self._write(Scan(db, Selector(), after), tree, should_stop)

    def _write(self, scan: Scan, tree: Tree, should_stop: Callable[[], bool]) -> bool:
        """False if it stopped early."""
        writer = writer_for(scan, tree, self._settings, self._settings.view, None, should_stop)
        try:
            for page in scan.stored_urls():
                self._urls_seen += len(page)
                if not writer.take(page):
                    return False
                if scan.after is not None:
                    with tree.batch():
                        tree.index.set_meta("seq", scan.position)
                        tree.index.set_meta(
                            "fingerprint", views.fingerprint(scan.db, scan.position)
                        )
                    self._has_started = True
            return writer.finish()
        finally:
            writer.close()
            self._written += writer.result.written
            for name in ("unreadable", "edited", "missing", "damaged"):
                total = getattr(self._result, name) + getattr(writer.result, name)
                setattr(self._result, name, total)
            if len(self._result.unreadable_urls) < _NAMED:
                self._result.unreadable_urls |= writer.result.unreadable_urls

    def notes(self) -> list[str]:
        result = self._result
        notes = [f"No text from {url}: {why}" for url, why in result.unreadable_urls.items()]
        counts = (note for name, note in result.notes().items() if name != "damaged")
        return notes + [f"In {self._folder}, {note}." for note in counts]

    def _flush(self, tree: Tree, lists: str | None) -> None:
        if self._urls_seen:
            tree.flush()
        tree.index.set_meta("flushed_seq", tree.index.meta("seq"))
        tree.index.set_meta("lists", lists)
        self._urls_seen, self._flush_due = 0, time.monotonic() + _FLUSH_EVERY
