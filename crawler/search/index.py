"""Searching. The index is a consumer's database in the store's folder, which each search brings up to date.

One search at a time has it, by its lock. All of it can be worked out again, so one that is damaged or
does not fit is begun anew, and where it can't be written a search goes on with a temporary copy.
"""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import apsw
import msgspec

from crawler.errors import StoreBusyError, StoreError, UsageError
from crawler.model.passage import Passage
from crawler.model.settings import Settings
from crawler.search import words
from crawler.search.ranking import Ranking
from crawler.store import opening
from crawler.store.consumers import consumer
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.connection import DAMAGE, Connection
from crawler.store.db.database import Database, Unshared, to_json
from crawler.store.db.disk import disk_errors
from crawler.store.db.layout import Layout
from crawler.store.db.lock import write_lock
from crawler.store.query import versions
from crawler.store.query.private import private_origins
from crawler.store.query.scan import OnProgress, Scan
from crawler.store.query.selector import Selector
from crawler.version import __version__

_FORMAT = 2  # raise this when the tables change, or what `words.folded` gives
# What damage comes to where SQLite itself does not notice it.
_GARBLED = (apsw.SQLError, apsw.ConstraintError, msgspec.DecodeError, UnicodeDecodeError)
_TABLES = f"""
-- A passage lies `under` a title and headings. Those that it is the first of, it `opens`.
CREATE TABLE passages(id INTEGER PRIMARY KEY, url, fragment, title, headings, opens, text);
CREATE INDEX passages_url ON passages(url);
CREATE VIRTUAL TABLE words USING fts5(opens, under, text, content = '', tokenize = {words.TOKENIZER})"""


class SearchIndex:
    def __init__(
        self,
        settings: Settings,
        *,
        private: bool = True,
        on_progress: OnProgress = lambda *_: None,
        on_unreadable: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        """Without `private`, it has no page that may have been fetched with credentials.

        That is an index of its own, or those pages' words would show in the order of the others.
        `on_progress` is also told how far a search is that this one waits for. It may raise, to give up.
        """
        self._settings, self._private = settings, private
        self._on_progress, self._on_unreadable = on_progress, on_unreadable
        self._store = Layout(Path(settings.store))
        self._layout = consumer.layout_at(self._store.search / ("all" if private else "public"))
        self._temporary: Connection | None = None

    def close(self) -> None:
        if self._temporary is not None:
            self._temporary.close()
            self._temporary = None

    def search(
        self, query: str, selector: Selector, limit: int, *, whole: bool = False
    ) -> list[Passage]:
        """The best passages, at most two of a page. With `whole`, a snippet is all of its passage."""
        if limit < 1:
            raise UsageError(f"a search's limit is a number from 1 up, not {limit}")
        parsed = words.parse(query)
        with closing(opening.read(self._store)) as store:

            def attempt(*, anew: bool = False) -> list[Passage]:
                with self._opened(store, anew=anew) as db:
                    self._update(store, db)
                    ranking = Ranking(db, store, selector, self._private)
                    return ranking.best(parsed, limit, whole=whole)

            try:
                return attempt() if parsed.match else []
            except _GARBLED:
                return attempt(anew=True)
            except StoreError as error:
                if str(self._layout.root) not in str(error):  # it is the store's own
                    raise
                is_damaged = isinstance(error.__cause__, DAMAGE)
            if not is_damaged:
                self._go_on_in_a_copy()
            return attempt(anew=is_damaged)

    def share_built(self, store: Database) -> float:
        """How much of the store it has taken in. This takes no lock, so it can watch a build."""
        flags = apsw.SQLITE_OPEN_READONLY
        with (
            suppress(StoreError, apsw.SQLError),  # it is not there yet
            closing(Connection(self._layout, str(self._layout.database), flags)) as db,
        ):
            return int(db.meta("seq") or 0) / max(store.last_id("events"), 1)
        return 0.0

    def _go_on_in_a_copy(self) -> None:
        self.close()
        self._temporary = Connection(self._layout, "")
        with suppress(StoreError), closing(Unshared(self._layout)) as kept:
            kept.copy_to(self._temporary)

    @contextmanager
    def _opened(self, store: Database, *, anew: bool) -> Iterator[Connection]:
        """With its tables, made for this store by this code."""
        origins = None if self._private else private_origins(store)
        made_for = to_json([_FORMAT, __version__, unicodedata.unidata_version, origins])
        with ExitStack() as stack:
            if self._temporary is None:
                self._lock(store, stack)
            db = self._temporary or self._connect(stack)
            if anew or not _fits(db, store, made_for):
                db.close()
                if self._temporary is None:
                    with disk_errors("remove a search index"):
                        for file in self._layout.root.glob(f"{self._layout.database.name}*"):
                            file.unlink()
                    db = self._connect(stack)
                else:
                    db = self._temporary = Connection(self._layout, "")
                Consumer(db, Delivered)
                db.execute(_TABLES)
                db.set_meta("made_for", made_for)
            yield db

    def _connect(self, stack: ExitStack) -> Connection:
        return stack.enter_context(closing(Connection(self._layout, str(self._layout.database))))

    def _lock(self, store: Database, stack: ExitStack) -> None:
        with disk_errors(f"make {self._layout.root}"):
            self._layout.root.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(StoreBusyError):
                return stack.enter_context(write_lock(self._layout.lock))
            events = store.last_id("events") or 1
            self._on_progress(int(self.share_built(store) * events), events)

    def _update(self, store: Database, db: Connection) -> None:
        """Most events change no body. Those are passed without loading a parser."""
        record = Consumer(db, Delivered)
        # A page that the user has named since is a document, and that is no event.
        sources = to_json(store.execute("SELECT id, generation FROM sources"))
        rules = to_json(self._settings.text_rules)
        if db.meta("rules") != rules:  # only the pages whose rules differ are parsed again
            record.set_position(store, 0)
            db.set_meta("rules", rules)
        scan = Scan(store, Selector(), record.position(store))
        if db.meta("complete_for") != sources or any(versions.history(scan, scan.last)):
            from crawler.search.indexing import Indexer

            db.set_meta("complete_for", None)
            reports = self._on_progress, self._on_unreadable
            with closing(Indexer(record, scan, self._settings, self._private, *reports)) as indexer:
                indexer.run()
            db.set_meta("complete_for", sources)
        if scan.after != scan.last:
            record.set_position(store, scan.last)


def _fits(db: Connection, store: Database, made_for: str) -> bool:
    """It does not if the store was restored from a backup, or if another release made it."""
    return (
        bool(db.value("SELECT 1 FROM sqlite_schema WHERE name = 'meta'"))
        and db.meta("made_for") == made_for
        and Consumer(db, Delivered).position(store) is not None
    )
