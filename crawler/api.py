"""A store, as programs and the command line use it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio
from msgspec.structs import replace

from crawler import config
from crawler.core import urls
from crawler.core.events import GUESSES
from crawler.core.plan import Policy, Want
from crawler.core.settings import Settings, Source
from crawler.core.summary import Summary
from crawler.engine.job import Job, checked_location, resolve
from crawler.engine.preview import Preview, preview
from crawler.errors import NotFoundError, UsageError
from crawler.sources.stamps import absolute
from crawler.store import bodies, collection, maintenance, orders, session, sources, status, views
from crawler.store.database import Database
from crawler.store.layout import Layout
from crawler.store.ledger import Ledger
from crawler.store.queue import Request
from crawler.store.selector import Selector
from crawler.store.views import Explanation

if TYPE_CHECKING:
    from crawler.app import Application
    from crawler.observe.logs import Log

SourceLike = str | PathLike[str] | Source

EVERYTHING = Selector()
_FOLLOW_EVERY = 0.2


def as_source(source: SourceLike) -> Source:
    """A URL, a list's path or glob, or `-` for standard input."""
    if isinstance(source, Source):
        return source
    name = str(source)
    if urls.looks_like_url(name):
        return Source(url=name)
    if "://" in name:
        raise UsageError(f"{urls.mask_secrets(name)}: only http and https URLs can be fetched")
    return Source(list=name)


def sync_job(
    named: Iterable[SourceLike], *, refresh: bool, force: bool, selector: Selector = EVERYTHING
) -> Job:
    request = None
    if refresh or force:
        request = Request(Want.FORCE if force else Want.REFRESH, selector)
    elif selector != EVERYTHING:
        raise UsageError("selectors narrow --refresh or --force; add one of those")
    return Job("sync", tuple(map(as_source, named)), request)


class Crawler:
    """A store and the settings it is used with. Holds nothing open between calls."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._layout = Layout(Path(settings.store))

    @classmethod
    def open(
        cls,
        store: str | PathLike[str] | None = None,
        *,
        config_file: str | PathLike[str] | None = None,
        settings: Mapping[str, object] | Iterable[tuple[str, object]] = (),
    ) -> Self:
        """`settings` are laid over the file's, by names such as "politeness.rate"."""
        pairs = settings.items() if isinstance(settings, Mapping) else settings
        loaded = config.load(None if config_file is None else Path(config_file), pairs)
        return cls(loaded if store is None else replace(loaded, store=absolute(str(store))))

    # Fetching

    def application(self, job: Job, log: "Log | None" = None) -> "Application":
        # Imported here, because commands that only read should not wait for aiohttp.
        from crawler.app import Application
        from crawler.observe.logs import Log

        return Application(self.settings, job, log or Log.through_logging(self.settings.log.level))

    async def sync_async(
        self,
        *named: SourceLike,
        refresh: bool = False,
        force: bool = False,
        selector: Selector = EVERYTHING,
    ) -> Summary:
        """One pass. If the task is cancelled, all that was observed is saved first."""
        job = sync_job(named, refresh=refresh, force=force, selector=selector)
        return await self.application(job).run()

    def sync(
        self,
        *named: SourceLike,
        refresh: bool = False,
        force: bool = False,
        selector: Selector = EVERYTHING,
    ) -> Summary:
        return self._run(sync_job(named, refresh=refresh, force=force, selector=selector))

    def retry(self, selector: Selector = EVERYTHING) -> Summary:
        return self._run(Job("retry", request=Request(Want.RETRY, selector)))

    def _run(self, job: Job) -> Summary:
        return anyio.run(self.application(job).run, backend_options={"use_uvloop": True})

    def plan(self, job: Job, each_due: Callable[[str], None] = lambda url: None) -> Preview:
        job = resolve(job, self.settings, self._layout)
        with self.reading(missing_ok=True) as db:
            trusted = sources.trusted_origins(db, job.sources)
            policy = Policy.of(self.settings, trusted, daemon=False)
            return preview(db, job, policy, time.time(), each_due)

    # Reading, which works beside a running crawl

    @contextmanager
    def reading(self, *, missing_ok: bool = False) -> Iterator[Database]:
        with closing(Database.read(self._layout, missing_ok=missing_ok)) as db:
            yield db

    def status(self) -> status.Status:
        with self.reading() as db:
            return status.status(db, session.current_policy(db, self.settings), time.time())

    def urls(self, selector: Selector = EVERYTHING) -> Iterator[views.UrlRow]:
        with self.reading() as db:
            policy, now = session.current_policy(db, self.settings), time.time()
            for page in views.known_pages(db, *selector.for_urls()):
                for known in page:
                    yield known.row(policy, now)

    def count(self, selector: Selector = EVERYTHING) -> int:
        """How many listed URLs the selector picks."""
        where, values = selector.for_urls()
        with self.reading() as db:
            return int(
                db.value(f"SELECT count(*) FROM urls WHERE NOT delisted AND {where}", values)
            )

    def events(self, selector: Selector = EVERYTHING, after: int = 0) -> Iterator[views.EventRow]:
        for page in self.event_pages(selector, after):
            yield from page

    def event_pages(
        self, selector: Selector = EVERYTHING, after: int = 0, *, follow: bool = False
    ) -> Iterator[list[views.EventRow]]:
        """With `follow` this never ends, and gives an empty page whenever it has caught up."""
        with self.reading() as db:
            while True:
                last = views.last_seq(db)
                yield from views.event_pages(db, selector, after, last)
                if not follow:
                    return
                yield []
                after = max(after, last)
                time.sleep(_FOLLOW_EVERY)

    def explain(self, url: str) -> Explanation:
        with self.reading() as db:
            return views.explain(db, url, session.current_policy(db, self.settings), time.time())

    def stream(self, url: str, seq: int | None = None) -> Iterator[bytes]:
        """The last good body, or that of the event `seq`, in pieces."""
        with self.reading() as db:
            entry = views.find(db, url).entry
            if seq is None:
                sha256 = entry.history.body.sha256 if entry.history.body else None
                missing = f"there is no good body for {entry.url}: it is {entry.history.state}"
            else:
                event = next((row.event for row in views.story(db, entry) if row.seq == seq), None)
                sha256 = getattr(event, "sha256", None)
                missing = f"{entry.url} has no event {seq} with a body; see `crawler explain`"
            if sha256 is None:
                raise NotFoundError(missing)
            location = bodies.locate(db, [sha256]).get(sha256)
            if location is None:
                raise NotFoundError(f"the body {sha256} was removed by retention or a repair")
            yield from bodies.read(db, location)

    def body(self, url: str, seq: int | None = None) -> bytes:
        return b"".join(self.stream(url, seq))

    def verify(self) -> maintenance.Findings:
        with self.reading() as db:
            return maintenance.verify(db)

    # Changing a store. While `run` has it, these go through that process.

    def is_running(self) -> bool:
        with self.reading() as db:
            return session.is_daemon_running(db)

    def mark(self, selector: Selector, reason: str | None) -> int:
        """Say that the URLs' latest bodies are stand-ins, for `reason`, or real, with None."""
        if reason not in (None, *GUESSES):
            raise UsageError(f"a body can be marked as real, {', '.join(GUESSES)}")
        if selector == EVERYTHING:
            raise UsageError("say which URLs to mark, with a selector such as --url or --sha256")
        return self.order(orders.Mark(selector, reason)).count

    def drop(self, source: SourceLike) -> int:
        """Forget a source. Returns how many URLs that delists; they keep history and bodies."""
        location = _location(as_source(source))
        if location in map(_location, self.settings.source):
            raise UsageError(f"{location} is a [[source]] in the config; remove it there first")
        return self.order(orders.Drop(location)).count

    def gc(self) -> collection.Reclaimed:
        reply = self.order(orders.Collect(self.settings.retention.kept))
        return collection.Reclaimed(reply.count, reply.bytes)

    def order(self, order: orders.Order) -> orders.Reply:
        if self.is_running():
            return orders.send(self._layout, order, self.is_running)
        with self._changing(type(order).__name__.lower()) as ledger:
            if isinstance(order, orders.Collect):
                reclaimed = collection.collect(ledger.db, order.versions)
                return orders.Reply(reclaimed.bodies, reclaimed.bytes)
            with ledger.db.transaction():
                return orders.carry_out(ledger, order, time.time())

    def reindex(self) -> int:
        with self._changing("reindex") as ledger, ledger.db.transaction():
            return maintenance.reindex(ledger)

    @contextmanager
    def _changing(self, command: str) -> Iterator[Ledger]:
        Database.read(self._layout).close()  # a store is not made just to be changed
        with session.writing(self._layout) as db:
            with db.transaction():
                session.recover(db)
                run = session.begin_run(db, command, time.time())
            result = "aborted"
            try:
                yield Ledger(
                    db, run, session.stored_policy(db) or session.current_policy(db, self.settings)
                )
                result = "finished"
            finally:
                session.end_run(db, run, result, {})


def _location(source: Source) -> str:
    if source.list is None:
        return checked_location(source)
    return source.list if source.list == sources.STDIN else absolute(source.list)
