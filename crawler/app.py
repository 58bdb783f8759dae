"""The one place where the parts of a crawl are wired together."""

import asyncio
import resource
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec.structs import replace

from crawler.core import plan
from crawler.core.frontier import Frontier
from crawler.core.host import Surroundings
from crawler.core.network import NetworkWatch
from crawler.core.settings import Settings
from crawler.core.summary import Progress, Summary
from crawler.engine.clock import Clock
from crawler.engine.crawl import Crawl
from crawler.engine.intake import Intake
from crawler.engine.job import Job, resolve
from crawler.engine.monitor import Monitor
from crawler.engine.producer import Producer
from crawler.engine.upkeep import Upkeep
from crawler.engine.workers import Workers
from crawler.engine.writer import Writer
from crawler.errors import UsageError
from crawler.fetchers.fetcher import Assignment, Fetcher
from crawler.net.connections import tls_context
from crawler.net.proxies import Proxies
from crawler.observe.logs import Log
from crawler.store import queue, session, sources
from crawler.store.database import Database
from crawler.store.layout import Layout
from crawler.store.ledger import Ledger

# How long a list must stand unchanged before it delists anything.
_SETTLE = {"sync": 1.0, "retry": 1.0, "run": 5.0}
# A request may hold a socket, an idle one behind it, and a spool file.
_DESCRIPTORS_EACH, _DESCRIPTORS_SPARE = 4, 48


class Application:
    """Runs one job. A reload, or a jump of the clock, starts its engine anew under the same lock."""

    def __init__(self, settings: Settings, job: Job, log: Log) -> None:
        self.stop = asyncio.Event()
        self.show: Callable[[Progress], None] | None = None
        self._settings = settings
        self._asked = self._job = job
        self._log = log
        self._layout = Layout(Path(settings.store))
        self._engine: Crawl | None = None

    async def run(self) -> Summary:
        self._job = await to_thread.run_sync(_checked, self._settings, self._layout, self._asked)
        with session.writing(self._layout) as db:
            ledger = await to_thread.run_sync(_begin, db, self._settings, self._job, self._log)
            self._log.info("sync.started", command=self._job.command, store=str(self._layout.root))
            counts: dict[str, int] = {}
            try:
                while (summary := await self._run_engine(ledger)).result == "restarting":
                    self._job = replace(self._job, pipes=())
                    await to_thread.run_sync(self._plan_again, ledger)
                counts = summary.counts
                return summary
            finally:
                result = self._engine.result if self._engine else "aborted"
                session.end_run(db, ledger.run, result, counts)
                self._log.report_suppressed()

    async def _run_engine(self, ledger: Ledger) -> Summary:
        settings = _within_descriptor_limit(self._settings, self._log)
        async with AsyncExitStack() as stack:
            self._engine = _wire(stack, settings, self._job, ledger, self._log)
            return await self._engine.run(self.stop, self.show)

    def _plan_again(self, ledger: Ledger) -> None:
        with ledger.db.transaction():
            _take_on(ledger, self._settings, self._job, self._log)

    def reload(self, load: Callable[[], Settings]) -> None:
        """Go on under new settings, or log why they are refused and keep the old ones."""
        try:
            settings = load()
            if settings.store != self._settings.store:
                raise UsageError("store can't change while the crawler runs")
            # A list that can't be read just now stops nothing, so none is checked here.
            job = _checked(settings, self._layout, self._asked, check_lists=False)
        except UsageError as error:
            self._log.error("config.rejected", error=str(error))
            return
        self._settings, self._job = settings, job
        self._log.set_level(settings.log.level)
        self._log.info("config.reloaded")
        if self._engine is not None:
            self._engine.restart()


def _checked(settings: Settings, layout: Layout, job: Job, *, check_lists: bool = True) -> Job:
    """Refuse what can't work before the store is touched."""
    tls_context(settings.fetch.ca_file)
    Proxies()
    return resolve(job, settings, layout, check_lists=check_lists)


def _begin(db: Database, settings: Settings, job: Job, log: Log) -> Ledger:
    with db.transaction():
        lost = session.recover(db)
        run = session.begin_run(db, job.command, time.time())
        log.set_run(run)
        ledger = Ledger(db, run, _policy(db, settings, job))
        _take_on(ledger, settings, job, log)
    if lost:
        log.error("store.packs_lost", packs=lost, advice="run `crawler verify --repair`")
    return ledger


def _policy(db: Database, settings: Settings, job: Job) -> plan.Policy:
    daemon = session.was_daemon(db) if job.command == "retry" else job.command == "run"
    return plan.Policy.of(settings, sources.trusted_origins(db, job.sources), daemon=daemon)


def _take_on(ledger: Ledger, settings: Settings, job: Job, log: Log) -> None:
    now = time.time()
    ledger.policy, ledger.floor = _policy(ledger.db, settings, job), 0.0
    if session.adopt_policy(ledger):
        log.info("plan.changed")
    session.correct_for_clock(ledger, now)
    sources.give_another_chance(ledger.db)
    for source in job.sources:
        sources.take_on(ledger, source, now)


def _within_descriptor_limit(settings: Settings, log: Log) -> Settings:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = settings.fetch.concurrency * _DESCRIPTORS_EACH + _DESCRIPTORS_SPARE
    if 0 <= soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(needed, hard) if hard > 0 else needed, hard)
            )
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if not 0 <= soft < needed:
        return settings
    concurrency = max(1, (soft - _DESCRIPTORS_SPARE) // _DESCRIPTORS_EACH)
    log.warning("fetch.concurrency_lowered", concurrency=concurrency, open_files_limit=soft)
    return replace(settings, fetch=replace(settings.fetch, concurrency=concurrency))


def _wire(stack: AsyncExitStack, settings: Settings, job: Job, ledger: Ledger, log: Log) -> Crawl:
    def reader() -> Database:
        db = Database.read(ledger.db.layout)
        stack.callback(db.close)
        return db

    clock = Clock()
    ledger.floor = now = clock.now()
    cutoff = {"sync": now, "retry": plan.RETRY, "run": None}[job.command]
    network = NetworkWatch(settings.retry, queue.witnesses(ledger.db), now)
    world = Surroundings(settings, ledger.run, ledger.policy.access, network)
    frontier = Frontier(world, longest_wait=settings.retry.max_wait)
    trusted = sources.trusted_origins(ledger.db)
    fetcher = Fetcher(Assignment(settings, trusted, most_idle=2 * settings.fetch.concurrency))
    stack.push_async_callback(_close, fetcher, log)
    writer = Writer(ledger, frontier, fetcher, clock, log)
    workers = Workers(frontier, fetcher, writer, clock, log)
    producer = Producer(reader(), frontier, workers, writer, clock, cutoff)
    intake = Intake(writer, clock, log, settle=_SETTLE[job.command])
    monitor = Monitor(reader(), frontier, writer, intake, clock, cutoff)
    upkeep = Upkeep(frontier, writer, intake, clock, log) if job.command == "run" else None
    return Crawl(job, frontier, writer, workers, producer, intake, monitor, upkeep, clock, log)


async def _close(fetcher: Fetcher, log: Log) -> None:
    try:
        with anyio.CancelScope(shield=True):
            await fetcher.close()
    except Exception as error:  # the run's outcome is fixed, and this must not replace it
        log.error("cleanup.failed", error=repr(error))
