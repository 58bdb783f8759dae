"""The `--out` folder, a consumer whose work grows with what changed.

Besides its position, the folder's index keeps:
- `flushed_seq`: the files up to this event are known to be on the disk. Each crawl goes back to it,
  and so finds the files that a power cut has emptied.
- `lists`: the reads of the lists whose columns the files agree with. No event tells of those.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.export.folders.folder_writer import FolderWriter
from crawler.export.folders.tree import Tree, opened
from crawler.export.output import Exported, make_folder
from crawler.export.problems import OncePerUrl
from crawler.model.settings import Settings
from crawler.model.summary import Documents
from crawler.store import opening
from crawler.store.db.database import Database, to_json
from crawler.store.db.layout import Layout
from crawler.store.query import stored_sources
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

# Between updates, the manifest is rewritten when this long has passed for each file in it.
_MANIFEST_SECONDS_A_FILE = 0.001
# For fewer URLs, a second look by the next crawl costs less than a wait for the disk.
URLS_WORTH_A_FLUSH = 1000
_FLUSH_EVERY = 60.0
# A site's frame is best learned from many of its pages, and a page's links lead to later ones.
_PAGES_GATHER_FOR = 5.0


class OutFolder:
    """Keeps `settings.out` current. Calls raise StoreBusyError while an export writes it."""

    def __init__(self, settings: Settings) -> None:
        assert settings.out is not None
        self._layout, self._folder = Layout(Path(settings.store)), Path(settings.out)
        self._manifest_due, self._flush_due = 0.0, time.monotonic() + _FLUSH_EVERY
        self._settings = settings
        self.first_update_after = 0.0
        self._result = Exported(last_seq=0)
        self._counts = OncePerUrl(self._result)
        self._has_started = False
        self._urls_seen = 0
        self._has_switches = False
        self.progress = (0, 0)  # how much of how much the update in hand has done
        self.documents: Documents | None = None  # once it is finished, if it holds text
        make_folder(self._layout, self._folder)
        try:
            # An export may well be done before the crawl is. If not, the updates say so.
            with suppress(StoreBusyError), opened(self._folder, settings.view) as tree:
                self._take_switches(tree)
                if tree.holds_text:
                    from crawler.views.extractor import check_selectors

                    check_selectors(settings)
                if tree.view != "raw":
                    self.first_update_after = _PAGES_GATHER_FOR
        except StoreError as error:
            raise UsageError(str(error)) from error

    def _take_switches(self, tree: Tree) -> None:
        if not self._has_switches:
            settings = self._settings
            tree.take_switches(
                all_pages=settings.all_pages,
                keep_removed=settings.keep_removed,
                scripts=settings.scripts,
            )
            self._has_switches = True

    def _note_progress(self, done: int, total: int) -> None:
        self.progress = done, total

    def update(self, should_stop: Callable[[], bool] = lambda: False) -> int:
        """Follow the events since the last update. Returns the number of files written."""
        before = self._result.written
        with self._followed(should_stop) as (_, tree):
            if not should_stop():
                if time.monotonic() >= self._manifest_due and (files := tree.write_manifest()):
                    self._manifest_due = time.monotonic() + files * _MANIFEST_SECONDS_A_FILE
                if time.monotonic() >= self._flush_due and self._urls_seen >= URLS_WORTH_A_FLUSH:
                    self._flush(tree)
        return self._result.written - before

    def finish(self, should_stop: Callable[[], bool] = lambda: False) -> int:
        """The last update of a crawl, which also follows edited lists and writes the manifest."""
        before = self._result.written
        with self._followed(should_stop) as (db, tree):
            lists = to_json(
                [(s.id, s.generation) for s in stored_sources.remembered(db) if s.kind == "list"]
            )
            if tree.index.meta("lists") != lists and not should_stop():
                everything = Scan(db, Selector(), None, self._note_progress)
                if tree.index.meta("has_columns") or everything.list_columns():
                    self._write(everything, tree, should_stop)
            tree.write_manifest()
            if tree.holds_text and not should_stop():
                self.documents = tree.documents()
            if not should_stop() and (
                self._urls_seen >= URLS_WORTH_A_FLUSH or not self._result.written
            ):
                self._flush(tree)
                tree.index.set_meta("lists", lists)
        if self._result.damaged:
            raise StoreError(self._result.notes()["damaged"])
        return self._result.written - before

    @contextmanager
    def _followed(self, should_stop: Callable[[], bool]) -> Iterator[tuple[Database, Tree]]:
        db = opening.read(self._layout, missing_ok=True)
        with closing(db), opened(self._folder, self._settings.view) as tree:
            self._take_switches(tree)
            after = tree.consumer.position(db)
            if after is None:
                tree.index.set_meta("flushed_seq", 0)
            if after is None or not self._has_started:
                after = tree.index.meta("flushed_seq") or 0
            self._write(Scan(db, Selector(), after, self._note_progress), tree, should_stop)
            yield db, tree

    def _write(self, scan: Scan, tree: Tree, should_stop: Callable[[], bool]) -> None:
        with closing(FolderWriter(tree, scan, self._settings, self._counts, should_stop)) as writer:
            for page in scan.stored_urls():
                self._urls_seen += len(page)
                writer.take(page)
                if should_stop():
                    return
                if scan.after is not None:
                    tree.consumer.set_position(scan.db, scan.position)
                    self._has_started = True
            writer.finish()

    def notes(self) -> list[str]:
        result = self._result
        counts = [
            note
            for name, note in result.notes().items()
            if name in ("edited", "missing", "unreadable", "incomplete", "no_reader")
        ]
        return result.without_text() + [f"In {self._folder}, {note}." for note in counts]

    def _flush(self, tree: Tree) -> None:
        if self._urls_seen:
            tree.flush()
        tree.index.set_meta("flushed_seq", tree.index.meta("seq"))
        self._urls_seen, self._flush_due = 0, time.monotonic() + _FLUSH_EVERY
