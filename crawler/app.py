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
from crawler.engine.clock import Clock
from crawler.engine.crawl import Crawl
from crawler.engine.intake import Intake
from crawler.engine.job import Job, resolve
from crawler.engine.monitor import Monitor, Progress
from crawler.engine.producer import Producer
from crawler.engine.summary import Summary
from crawler.engine.workers import Workers
from crawler.engine.writer import Writer
from crawler.errors import StoreError
from crawler.fetchers.fetcher import Assignment, Fetcher
from crawler.net.connections import tls_context
from crawler.net.proxies import Proxies
from crawler.observe.logs import Log
from crawler.store import queue, session, sources
from crawler.store.database import Database
from crawler.store.layout import Layout
from crawler.store.ledger import Ledger

_SETTLE = 1.0
# A request may hold a socket, an idle one behind it, and a spool file.
_DESCRIPTORS_EACH, _DESCRIPTORS_SPARE = 4, 48


async def crawl(
    settings: Settings,
    job: Job,
    log: Log,
    stop: asyncio.Event,
    show: Callable[[Progress], None] | None = None,
) -> Summary:
    """Run a job until it is done or `stop` is set."""
    layout = Layout(Path(settings.store))
    job = await to_thread.run_sync(_checked, settings, layout, job)
    async with AsyncExitStack() as stack:
        db = stack.enter_context(session.writing(layout))
        ledger = await to_thread.run_sync(_begin, db, settings, job, log)
        settings = _within_descriptor_limit(settings, log)
        engine = _wire(stack, settings, job, ledger, log)
        log.info("sync.started", command=job.command, store=str(layout.root))
        counts: dict[str, int] = {}
        try:
            summary = await engine.run(stop, show)
            counts = summary.counts
            return summary
        finally:
            with suppress(StoreError), db.transaction():  # the next start marks it as killed
                session.end_run(db, ledger.run, engine.result, counts, time.time())
            log.report_suppressed()


def _checked(settings: Settings, layout: Layout, job: Job) -> Job:
    """Refuse what can't work before the store is touched."""
    tls_context(settings.fetch.ca_file)
    Proxies()
    return resolve(job, settings, layout)


def _begin(db: Database, settings: Settings, job: Job, log: Log) -> Ledger:
    now = time.time()
    with db.transaction():
        lost = session.recover(db)
        run = session.begin_run(db, job.command, now)
        log.set_run(run)
        daemon = job.command == "run" if job.command != "retry" else session.was_daemon(db)
        trusted = sources.trusted_origins(db, job.sources)
        ledger = Ledger(db, run, plan.Policy.of(settings, trusted, daemon=daemon))
        if session.adopt_policy(ledger):
            log.info("plan.changed")
        for source in job.sources:
            sources.take_on(ledger, source, now)
    if lost:
        log.error("store.packs_lost", packs=lost, advice="run `crawler verify --repair`")
    return ledger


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
    intake = Intake(writer, clock, log, settle=_SETTLE)
    monitor = Monitor(reader(), frontier, writer, intake, clock, cutoff)
    return Crawl(job, frontier, writer, workers, producer, intake, monitor, clock, log)


async def _close(fetcher: Fetcher, log: Log) -> None:
    try:
        with anyio.CancelScope(shield=True):
            await fetcher.close()
    except Exception as error:  # the run's outcome is fixed, and this must not replace it
        log.error("cleanup.failed", error=repr(error))
