"""The one place where the parts of a crawl are wired together."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

import anyio

from crawler.blame.network import NetworkWatch
from crawler.engine.clock import Clock
from crawler.engine.intake import Intake
from crawler.engine.job import ResolvedJob, reading_rules
from crawler.engine.kept_cookies import KeptCookies
from crawler.engine.reading.arrivals import Arrivals
from crawler.engine.reading.page_requests import PageAnswers, PageRequests
from crawler.engine.reading.readers import Readers, open_pools
from crawler.engine.reading.sweeper import Sweeper
from crawler.engine.run_totals import RunTotals
from crawler.engine.wakeup import Wakeup
from crawler.engine.workers import Workers
from crawler.engine.writer import Writer
from crawler.fetch.config import FetcherConfig
from crawler.fetch.remote import PROGRAM
from crawler.fetch.remote.fetchers import Fetchers
from crawler.fetch.remote.process_fetcher import ProcessFetcher
from crawler.fetch.remote.scaling import Scaler
from crawler.isolation import forkserver
from crawler.links import reading
from crawler.links.graph import Graph
from crawler.model.links import Work
from crawler.model.settings import NEVER, Settings
from crawler.observe.logs import Log
from crawler.schedule.decisions import RunContext
from crawler.schedule.frontier import Frontier
from crawler.schedule.plan import Position, Queue
from crawler.store.db.database import Database
from crawler.store.query import due, stored_sources
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.export.folders.out_folder import OutFolder

# How long a list must stand unchanged before it delists anything.
_SETTLE = {"sync": 1.0, "retry": 1.0, "run": 5.0}


class Parts:
    """What a crawl's work passes through. The producer, the monitor and the daemon steer these."""

    def __init__(
        self,
        stack: AsyncExitStack,
        settings: Settings,
        job: ResolvedJob,
        recorder: Recorder,
        totals: RunTotals,
        log: Log,
    ) -> None:
        self.settings, self.job, self.totals, self.log = settings, job, totals, log
        self._stack, self._layout = stack, recorder.db.layout
        self.clock = clock = Clock()
        recorder.pass_started_at = now = clock.now()
        # A pass takes the URLs that are due by then. `run` takes them as they fall due.
        self.cutoff = {"sync": Position.at(now), "retry": Position(Queue.RETRY)}.get(
            job.asked.command
        )
        network = NetworkWatch(settings, due.witnesses(recorder.db), now)
        trusted = stored_sources.trusted_origins(recorder.db)
        context = RunContext(
            settings,
            recorder.run,
            recorder.policy.access,
            network,
            job.asked.command == "run",
            trusted,
        )
        self.frontier = frontier = Frontier(context)
        config = FetcherConfig(
            settings,
            trusted,
            most_idle=2 * settings.fetch.concurrency,
            storage=recorder.db.meta("pack_storage"),
            is_local=settings.cluster.address is None,
        )
        fetchers = _fetchers(config, frontier, log)
        stack.push_async_callback(_close, fetchers.close, log)
        self.wakeup = wakeup = Wakeup()
        graph = Graph(recorder, reading_rules(job, recorder.db, recorder.policy))
        graph.screens = settings.screens
        pool, handling = open_pools(stack, job, settings, totals.handler_failures.add)
        self.pool, self.first_seq = pool, recorder.db.last_id("events")
        if any(source.options.follow for source in stored_sources.remembered(recorder.db)):
            # The fork server serves in turn, and the first fetcher is needed sooner.
            asyncio.get_running_loop().call_soon(pool.warm_up, reading.__name__)
        arrivals = Arrivals(self.reader(), pool, graph, frontier)
        writer = Writer(graph, frontier, fetchers, arrivals, totals, wakeup, clock, log)
        self.writer, self.sessions, self.rendering = writer, None, None
        if any(rule.has_credentials for rule in settings.host):
            from crawler.engine.form_login import Requester
            from crawler.engine.grants import Grants
            from crawler.engine.sessions import Sessions

            grants = Grants(context, job.cookies, fetchers, self.reader(), writer.transact, log)
            self.sessions = Sessions(grants, Requester(frontier, grants, clock), log)
        answers, make_visit = PageAnswers(), (self.sessions or fetchers).visit
        if handling or any(rule.keep_cookies for rule in settings.host):
            make_visit = KeptCookies(frontier, writer.transact, make_visit).visit
        if handling:
            from crawler.engine.handler_requests import HandlerRequests
            from crawler.engine.tokens import Tokens

            make_visit = HandlerRequests(self, handling.payloads, make_visit).visit
            make_visit = Tokens(self, handling.payloads, make_visit).visit
        self.workers = Workers(frontier, fetchers, make_visit, answers, writer, wakeup, clock, log)
        has_work = writer.has_pages[Work.READ]
        self.readers = Readers(
            self.reader(), writer.transact, graph, pool, handling, has_work, clock
        )
        if job.renders:
            from crawler.engine.reading.rendering import Rendering

            send = PageRequests(frontier, self.workers.dispatch, answers, clock).send
            db, rereading = self.reader(), self.readers.rereading
            cookies = self.sessions.cookies_of if self.sessions else lambda _: []
            self.rendering = Rendering(
                settings, db, writer, rereading, pool, send, cookies, totals.renders, clock
            )
            stack.push_async_callback(_close, self.rendering.close, log)
        self.sweeper = Sweeper(self.reader(), writer.transact, graph, self.readers, clock)
        settle = _SETTLE[job.asked.command]
        self.intake = Intake(writer.transact, writer.adopt_sources, clock, log, settle=settle)
        self.out_folder = out_folder_for(settings)

    def reader(self) -> Database:
        """A connection of its own, which lasts as long as the crawl."""
        return self._stack.enter_context(closing(Database.read(self._layout)))


def out_folder_for(settings: Settings) -> "OutFolder | None":
    if settings.out is None:
        return None
    from crawler.export.folders.out_folder import OutFolder

    return OutFolder(settings)


async def join_cluster(stack: AsyncExitStack, address: str, log: Log) -> None:
    from crawler.fetch.remote.ray_actors import RayCluster

    ray = RayCluster(address)
    await ray.join()
    stack.push_async_callback(_close, ray.leave, log)


def _fetchers(config: FetcherConfig, frontier: Frontier, log: Log) -> Fetchers:
    fetch, cluster = config.settings.fetch, config.settings.cluster
    if cluster.address is not None:
        from crawler.fetch.remote.ray_actors import RayFetcher

        pool = Fetchers(None, partial(RayFetcher.start, config), config.most_idle, log)
        pool.grow(cluster.fetchers)
        return pool
    scaler, own, others = None, None, fetch.processes
    if others == "auto":
        scaler = Scaler(fetch.concurrency, partial(_backlog, frontier))
        # Unless the fork server has imported a fetcher already, a small job would wait for that.
        others = int(forkserver.has_preloaded(PROGRAM))
    elif others == 1:
        others = 0
    if not others:
        from crawler.fetch.fetcher import Fetcher

        own = Fetcher(config)
    pool = Fetchers(own, partial(ProcessFetcher.start, config), config.most_idle, log, scaler)
    pool.grow(others)
    return pool


def _backlog(frontier: Frontier) -> float:
    """The URLs in the window; or more than anyone counts, if it is full and the store has more."""
    hosts = frontier.hosts.values()
    held = sum(len(host.loaded_ids) for host in hosts)
    return (
        NEVER
        if frontier.has_waiting_hosts or (held > 2000 and any(host.more for host in hosts))
        else held
    )


async def _close(close: Callable[[], Awaitable[None]], log: Log) -> None:
    try:
        with anyio.CancelScope(shield=True):
            await close()
    except Exception as error:  # the run's outcome is fixed, and this must not replace it
        log.error("cleanup.failed", error=repr(error))
