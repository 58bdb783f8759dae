"""A store, as programs and the command line use it."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path

from msgspec import Struct

from crawler.core import urls
from crawler.core.plan import Policy
from crawler.core.settings import Settings, Source
from crawler.core.why import why_due
from crawler.engine.job import Job, resolve
from crawler.engine.preview import Preview, preview
from crawler.errors import NotFoundError, UsageError
from crawler.store import bodies, maintenance, session, sources, status, views
from crawler.store.database import Database
from crawler.store.layout import Layout
from crawler.store.ledger import Ledger
from crawler.store.selector import Selector

EVERYTHING = Selector()


class Explanation(Struct):
    row: views.UrlRow
    why: str
    events: list[views.EventRow]


def as_source(source: "str | PathLike[str] | Source") -> Source:
    """A URL, a list's path or glob, or `-` for standard input."""
    if isinstance(source, Source):
        return source
    name = str(source)
    if urls.looks_like_url(name):
        return Source(url=name)
    if "://" in name and not Path(name).exists():
        raise UsageError(f"{urls.mask_secrets(name)}: only http and https URLs can be fetched")
    return Source(list=name)


class Crawler:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._layout = Layout(Path(settings.store))

    @contextmanager
    def _reading(self, *, missing_ok: bool = False) -> Iterator[Database]:
        with closing(Database.read(self._layout, missing_ok=missing_ok)) as db:
            yield db

    @contextmanager
    def _changing(self, command: str) -> Iterator[Ledger]:
        Database.read(self._layout).close()
        with session.writing(self._layout) as db, db.transaction():
            session.recover(db)
            run = session.begin_run(db, command, time.time())
            yield Ledger(db, run, session.stored_policy(db) or self._policy(db))
            session.end_run(db, run, "finished", {}, time.time())

    def _policy(self, db: Database) -> Policy:
        return Policy.of(self.settings, sources.trusted_origins(db), daemon=session.was_daemon(db))

    def plan(self, job: Job, each_due: Callable[[str], None] = lambda url: None) -> Preview:
        job = resolve(job, self.settings, self._layout)
        with self._reading(missing_ok=True) as db:
            trusted = sources.trusted_origins(db, job.sources)
            policy = Policy.of(self.settings, trusted, daemon=False)
            return preview(db, job, policy, time.time(), each_due)

    def status(self) -> status.Status:
        with self._reading() as db:
            return status.status(db, self._policy(db), time.time())

    def urls(self, selector: Selector = EVERYTHING) -> Iterator[views.UrlRow]:
        with self._reading() as db:
            policy, now = self._policy(db), time.time()
            for page in views.known_pages(db, *selector.for_urls()):
                for known in page:
                    yield known.row(policy, now)

    def count(self, selector: Selector) -> int:
        """How many listed URLs the selector picks."""
        where, values = selector.for_urls()
        with self._reading() as db:
            return int(
                db.value(f"SELECT count(*) FROM urls WHERE NOT delisted AND {where}", values)
            )

    def events(self, selector: Selector = EVERYTHING, after: int = 0) -> Iterator[views.EventRow]:
        with self._reading() as db:
            for page in views.event_pages(db, selector, after, views.last_seq(db)):
                yield from page

    def explain(self, url: str) -> Explanation:
        with self._reading() as db, db.snapshot():
            known, policy = _find(db, url), self._policy(db)
            entry = known.entry
            why = why_due(entry.history, entry.listing, entry.want, policy)
            return Explanation(known.row(policy, time.time()), why, views.story(db, entry))

    def body(self, url: str, seq: int | None = None) -> Iterator[bytes]:
        """The last good body, or that of the event `seq`, in pieces."""
        with self._reading() as db:
            entry = _find(db, url).entry
            if seq is None:
                sha256 = entry.history.body.sha256 if entry.history.body else None
                missing = f"there is no good body for {entry.url}: it is {entry.history.state}"
            else:
                event = next((row.event for row in views.story(db, entry) if row.seq == seq), None)
                sha256 = getattr(event, "sha256", None)
                missing = f"{entry.url} has no event {seq} with a body; see `crawler explain`"
            if sha256 is None:
                raise NotFoundError(missing)
            pieces = bodies.read(db, sha256)
            if pieces is None:
                raise NotFoundError(f"the body {sha256} is no longer in the store")
            return pieces

    def verify(self) -> maintenance.Findings:
        with self._reading() as db:
            return maintenance.verify(db)

    def repair(self, findings: maintenance.Findings) -> int:
        with self._changing("repair") as ledger:
            return maintenance.forget_bodies(ledger.db, findings.damaged_bodies)

    def reindex(self) -> int:
        with self._changing("reindex") as ledger:
            return maintenance.reindex(ledger)


def _find(db: Database, url: str) -> views.Known:
    try:
        known = views.known_url(db, urls.parse(url)[0])
    except urls.InvalidUrlError as error:
        raise UsageError(f"{urls.mask_secrets(url)} is not a URL: {error}") from None
    if known is None:
        raise NotFoundError(f"the store does not know {urls.mask_secrets(url)}")
    return known
