"""Reading a store. All of it works beside a running crawl, and none of it can affect one.

What only one call needs is imported in that call, so that each command starts quickly.
"""

import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from crawler import config
from crawler.errors import HandlerError, NotFoundError, StoreError, UsageError
from crawler.export import formats
from crawler.export.images import Images
from crawler.export.output import Exported, Options
from crawler.export.url_listing import UrlListing
from crawler.lists.stamps import folder_path, given_path
from crawler.model import text
from crawler.model.events import SUCCESSES
from crawler.model.settings import Changes, Items, Scripts, Settings, TextView, View
from crawler.model.summary import Documents
from crawler.model.visit import HandlerFailure
from crawler.schedule.plan import Policy
from crawler.store import opening
from crawler.store.bodies import catalog
from crawler.store.consumers import cursors
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query import changes, event_rows, last_run, versions
from crawler.store.query.changes import Change
from crawler.store.query.event_rows import EventRow, Explanation
from crawler.store.query.scan import OnProgress, Scan
from crawler.store.query.selector import Selector
from crawler.store.query.url_rows import UrlRow
from crawler.views import document_counts

if TYPE_CHECKING:
    from crawler.model.passage import Passage
    from crawler.store.admin.backup import Backup
    from crawler.store.admin.maintenance import Findings
    from crawler.store.query.status import Status
    from crawler.views.calls import Unreadable
    from crawler.views.page import Page

Numbered = TypeVar("Numbered", EventRow, Change)

EVERYTHING = Selector()
_FOLLOW_EVERY = 0.2
_WAIT_FOR_STORE = 5.0


class Body(Struct, kw_only=True):
    """A URL's last good body."""

    url: str
    sha256: str
    content_type: str | None
    fetched_at: str
    rows: list[dict[str, Any]]  # the other columns of each list row with this URL
    content: bytes


def load_settings(
    store: str | PathLike[str] | None,
    config_file: str | PathLike[str] | None,
    overrides: Iterable[tuple[str, object]],
) -> Settings:
    loaded = config.load(None if config_file is None else Path(config_file), overrides)
    return loaded if store is None else replace(loaded, store=folder_path(store))


def _warn_unreadable(url: str, why: str) -> None:
    _warn(f"can't read {url}: {why}")


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=1)


class ReadingApi:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._layout = Layout(Path(settings.store))

    @contextmanager
    def reading(self, *, missing_ok: bool = False) -> Iterator[Database]:
        with closing(opening.read(self._layout, missing_ok=missing_ok)) as db:
            yield db

    def _has_store(self) -> bool:
        with self.reading(missing_ok=True) as db:
            return bool(db.value("SELECT 1 FROM runs"))

    def _policy(self, db: Database) -> Policy:
        return last_run.current_policy(db, self.settings)

    def _planned_policy(self, db: Database) -> Policy:
        return last_run.stored_policy(db) or self._policy(db)

    def status(self, *, as_planned: bool = False) -> "Status":
        """`as_planned` goes by the settings of the latest crawl, in place of these."""
        from crawler.store.query import status

        with self.reading() as db:
            policy = self._planned_policy(db) if as_planned else self._policy(db)
            return status.status(db, policy, time.time())

    def urls(self, selector: Selector = EVERYTHING) -> Iterator[UrlRow]:
        with self.reading() as db:
            scan = Scan(db, selector)
            yield from (row for rows, _ in self.url_listing(scan).pages(scan) for row in rows)

    def url_listing(self, scan: Scan) -> UrlListing:
        return UrlListing(scan, self._policy(scan.db), self.settings)

    def count(self, selector: Selector = EVERYTHING) -> int:
        """How many listed URLs the selector picks."""
        where, values = selector.for_urls()
        with self.reading() as db:
            return int(
                db.value(f"SELECT count(*) FROM urls WHERE NOT delisted AND {where}", values)
            )

    def unchecked(self) -> list[str]:
        """For each source whose URLs were not looked at, the cause and the setting to change."""
        from crawler.store.query import source_checks

        with self.reading() as db:
            return source_checks.unchecked(db)

    def explain(self, url: str, *, view: TextView | None = None) -> Explanation:
        """Whether it is a document, the `out` folder says. With `view`, its site is read for that."""
        with self.reading() as db:
            story = event_rows.explain(db, url, self._policy(db), time.time())
            self.url_listing(Scan(db, EVERYTHING)).add_to(story)
            if view is not None:
                from crawler.views.document_index import why_left_out

                story.left_out = why_left_out(db, self.settings, view, story.row.url)
            return story

    def events(
        self,
        selector: Selector = EVERYTHING,
        after: int = 0,
        *,
        cursor: str | None = None,
        follow: bool = False,
    ) -> Generator[EventRow, None, None]:
        """Oldest first. With `follow` it waits for more, for ever.

        A named `cursor` goes on where it stopped. An event counts as dealt with once the next is
        asked for, so the one at which a loop raised or broke off comes again.
        """
        with self._consuming(cursor, follow) as (db, position):
            yield from _in_turn(
                Scan.events, _scans(db, selector, after, position, follow), position
            )

    def changes(
        self,
        selector: Selector = EVERYTHING,
        after: int = 0,
        *,
        cursor: str | None = None,
        follow: bool = False,
        diff: bool = False,
        view: View = "raw",
        chunk: int | None = None,
        all_pages: bool | None = None,
        on_unreadable: Callable[[str, str], None] = _warn_unreadable,
        items: Items | bool = False,
        on_failure: Callable[[HandlerFailure], None] | None = None,
        on_note: Callable[[str], None] = _warn,
        on_documents: Callable[[Documents], None] | None = None,
    ) -> Generator[Change, None, None]:
        """What was added, changed or removed. The first arguments are those of `events`."""
        _check_view(view, chunk, all_pages=all_pages)
        report = partial(_report, on_unreadable, on_failure)
        asked, is_text = _as_items(items), view in get_args(TextView)
        if asked is not None and (diff or view != "raw"):
            raise UsageError("a change of an item has the whole item; leave out --diff and --as")
        if diff and chunk:
            raise UsageError("a chunk is replaced whole; use --diff or --chunk, not both")

        def rows() -> Generator[Change, None, None]:  # so that the checks above are made at once
            with self._consuming(cursor, follow, is_raw=not is_text) as (db, position):
                scans = _scans(db, selector, after, position, follow)
                if asked is not None:
                    from crawler.views.item_changes import ItemChanges

                    with closing(
                        ItemChanges(position, self.settings, asked, report, on_unreadable, on_note)
                    ) as found:
                        yield from found.of(scans, follow=follow)
                elif view == "markdown" or view == "text":
                    from crawler.views.document_changes import DocumentChanges

                    source = DocumentChanges(
                        position,
                        self.settings,
                        view,
                        report,
                        chunk=chunk,
                        diff=diff,
                        all_pages=all_pages,
                    )
                    with closing(source):
                        for scan in scans:
                            yield from source.since(scan)
                    if on_documents:
                        on_documents(document_counts.counts(position.consumer.db))
                else:
                    pages = self.change_pages(on_unreadable, diff=diff, rendered=view == "dom")
                    yield from _in_turn(pages, scans, position)

        return rows()

    def change_pages(
        self, on_unreadable: Callable[[str, str], None], *, diff: bool, rendered: bool = False
    ) -> Callable[[Scan], Iterator[Iterable[Change]]]:
        if not diff and self.settings.changes == Changes():
            return partial(changes.pages, rendered=rendered)
        from crawler.views.comparison import BodyComparison

        comparison = BodyComparison(self.settings.changes, on_unreadable, diff=diff)
        return lambda scan: (
            comparison.real_changes(scan, page) for page in changes.pages(scan, rendered=rendered)
        )

    @contextmanager
    def _consuming(
        self, name: str | None, follow: bool, *, is_raw: bool = True
    ) -> Iterator[tuple[Database, cursors.Cursor]]:
        # A follower is often started together with the crawl that makes the store.
        until = time.monotonic() + (_WAIT_FOR_STORE if follow else 0)
        while time.monotonic() < until and not self._has_store():
            time.sleep(_FOLLOW_EVERY)
        with self.reading() as db, cursors.opened(db, name) as cursor:
            if is_raw:
                cursor.use_for(None)
            yield db, cursor

    def search(
        self,
        query: str,
        selector: Selector = EVERYTHING,
        limit: int = 10,
        *,
        private: bool = True,
        on_progress: OnProgress = lambda *_: None,
        on_unreadable: Callable[[str, str], None] = _warn_unreadable,
    ) -> list["Passage"]:
        """The best passages. Without `private`, none of a page that was fetched with credentials."""
        from crawler.search.index import SearchIndex

        index = SearchIndex(
            self.settings, private=private, on_progress=on_progress, on_unreadable=on_unreadable
        )
        with closing(index):
            return index.search(query, selector, limit)

    def pages(self, selector: Selector = EVERYTHING) -> Iterator["Page"]:
        """The last good body of each listed URL."""
        from crawler.views.stored_pages import StoredPages

        with self.reading() as db:
            yield from StoredPages(self.settings).of(Scan(db, selector))

    def page(self, url: str) -> "Page":
        from crawler.views.stored_pages import StoredPages

        with self.reading() as db:
            (stored,) = Scan(db, EVERYTHING).named([event_rows.find(db, url).url])
            content = b"".join(_body(db, _version(db, url, None, rendered=True)))
            return StoredPages(self.settings).page(stored, content)

    def items(
        self, items: Items | None = None, selector: Selector = EVERYTHING, after: int = 0
    ) -> Iterator[dict[str, Any]]:
        """The rows of `export --items`. If a handler failed, HandlerError follows the last."""
        from crawler.export.item_rows import ItemRows

        with self.reading() as db:
            scan, result = Scan(db, selector, after or None), Exported(last_seq=0)
            yield from ItemRows(scan, self.settings, items or Items(), result).rows()
        for url, why in result.unreadable_urls.items():
            _warn_unreadable(url, why)
        result.repeated = 0  # which is what a key is for
        for note in result.item_notes():
            _warn(note)
        if result.damaged:
            raise StoreError(result.notes()["damaged"])
        if result.handler_failures:
            raise HandlerError(str(result.handler_failures[0]))

    def bodies(self, selector: Selector = EVERYTHING, after: int = 0) -> Iterator[Body]:
        """Those of listed URLs, each whole in memory. With `after`, those that are new since."""
        with self.reading() as db:
            for held, arrival, pieces in Scan(db, selector, after or None).new_bodies():
                if pieces is not None:
                    yield Body(
                        url=held.url,
                        sha256=arrival.sha256,
                        content_type=arrival.content_type,
                        fetched_at=text.timestamp(arrival.at),
                        rows=held.rows or [],
                        content=b"".join(pieces),
                    )

    def stream(self, url: str, seq: int | None = None, *, view: View = "raw") -> Iterator[bytes]:
        """The last good body, or that of the event `seq`, in pieces."""
        _check_view(view, None)
        with self.reading() as db:
            version = _version(db, url, seq, rendered=view != "raw")
            if view in ("raw", "dom"):
                yield from _body(db, version)
                return
        from crawler.views.stored_pages import StoredPages

        yield getattr(StoredPages(self.settings).document(version), view).encode()

    def body(self, url: str, seq: int | None = None, *, view: View = "raw") -> bytes:
        return b"".join(self.stream(url, seq, view=view))

    def export(
        self,
        format: str,
        dest: str | PathLike[str],
        selector: Selector = EVERYTHING,
        after: int = 0,
        *,
        events: bool = False,
        name: str | None = None,
        caption: str | None = None,
        shard_size: int | None = None,
        images: Images | None = None,
        view: View | None = None,
        chunk: int | None = None,
        items: Items | bool = False,
        all_pages: bool | None = None,
        keep_removed: bool | None = None,
        scripts: Scripts | None = None,
        on_progress: OnProgress | None = None,
    ) -> Exported:
        _check_view(view or "raw", chunk, is_folder=format == "files", all_pages=all_pages)
        with self.reading() as db:
            scan = Scan(db, selector, after or None, on_progress)
            options = Options(
                self._policy(db),
                self.settings,
                events,
                name,
                caption,
                shard_size,
                images,
                view,
                chunk,
                _as_items(items),
                all_pages,
                keep_removed,
                scripts,
            )
            return formats.export(format, scan, Path(given_path(dest)), options)

    def report(
        self,
        dest: str | PathLike[str],
        selector: Selector = EVERYTHING,
        *,
        on_progress: OnProgress | None = None,
    ) -> dict[str, int]:
        """Write the link-health page. Returns how many URLs are ok, dead, blocked and so on."""
        from crawler.export import report

        with self.reading() as db:
            return report.write(Scan(db, selector, None, on_progress), Path(given_path(dest)))

    def backup(self, dest: str | PathLike[str]) -> "Backup":
        from crawler.store.admin import backup

        with self.reading() as db:
            return backup.backup(db, Path(folder_path(dest)))

    def verify(self) -> "Findings":
        from crawler.store.admin import maintenance

        with self.reading() as db:
            return maintenance.verify(db)


def _report(
    on_unreadable: Callable[[str, str], None],
    on_failure: Callable[[HandlerFailure], None] | None,
    url: str,
    problem: "Unreadable | HandlerFailure",
) -> None:
    from crawler.views.calls import MISSING

    if not isinstance(problem, HandlerFailure):
        # Retention removes only versions that a later one has replaced.
        if problem != MISSING and not problem.unknown_type:
            on_unreadable(url, problem.why)
    elif on_failure is None:
        raise HandlerError(str(problem))
    else:
        on_failure(problem)


def _as_items(items: Items | bool) -> Items | None:
    return items if isinstance(items, Items) else Items() if items else None


def _check_view(
    view: str, chunk: int | None, *, is_folder: bool = False, all_pages: bool | None = None
) -> None:
    if view not in get_args(View):
        raise UsageError(f"the view {view!r} is not one of {', '.join(get_args(View))}")
    if view == "offline" and not is_folder:
        raise UsageError("--as offline is for folders: use it with `export files` or `sync --out`")
    if all_pages and not is_folder and view not in get_args(TextView):  # a folder knows its view
        raise UsageError("--all-pages needs --as markdown or --as text")
    if chunk is not None and (view not in get_args(TextView) or chunk < 1):
        raise UsageError("--chunk needs a size from 1 up, and --as markdown or --as text")


def _scans(
    db: Database, selector: Selector, after: int, cursor: cursors.Cursor, follow: bool
) -> Iterator[Scan]:
    """The cursor passes a scan's last event when the next scan is asked for."""
    while True:
        yield (scan := Scan(db, selector, max(after, cursor.seq)))
        cursor.advance(scan.last)
        if not follow:
            return
        time.sleep(_FOLLOW_EVERY)


def _in_turn(
    pages: Callable[[Scan], Iterator[Iterable[Numbered]]],
    scans: Iterator[Scan],
    cursor: cursors.Cursor,
) -> Iterator[Numbered]:
    for scan in scans:
        for item in chain.from_iterable(pages(scan)):
            yield item
            cursor.advance(item.seq)


def _version(db: Database, url: str, seq: int | None, *, rendered: bool) -> versions.Version:
    entry = event_rows.find(db, url)
    if seq is None:
        (stored,) = Scan(db, EVERYTHING).named([entry.url])
        if (version := (versions.last_good if rendered else versions.as_received)(stored)).sha256:
            return version
        missing = f"there is no good body for {entry.url}: it is {entry.history.state}"
        if entry.history.state in SUCCESSES:
            missing += ", but was only checked, or its body was dropped by a repair"
        raise NotFoundError(missing)
    if sha256 := event_rows.body_at(db, entry, seq, rendered=rendered):
        return versions.at_event(db, entry.url, seq, sha256)
    raise NotFoundError(f"{entry.url} has no event {seq} with a body; see `crawler explain`")


def _body(db: Database, version: versions.Version) -> Iterator[bytes]:
    sha256 = version.sha256 or ""
    location = catalog.locate(db, [sha256]).get(sha256)
    if location is None:
        raise NotFoundError(f"the body {sha256} was removed by retention or a repair")
    return catalog.read(db, location)
