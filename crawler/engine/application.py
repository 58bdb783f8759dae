"""One job from start to end: its checks, its store, its status server, and reloads."""

import asyncio
import resource
import ssl
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from pathlib import Path

import tenacity  # noqa: F401 (its first use may come when no file can be opened)
from anyio import to_thread
from msgspec.structs import replace

from crawler.engine import wiring
from crawler.engine.crawl import Crawl
from crawler.engine.job import Job, ResolvedJob, resolve
from crawler.engine.run_totals import RunTotals
from crawler.errors import PortBusyError, StoreError, UsageError
from crawler.links import scopes
from crawler.model.settings import Settings
from crawler.model.summary import Progress, Summary
from crawler.net.proxies import Proxies
from crawler.net.tls import trust
from crawler.observe.logs import Log
from crawler.schedule import plan
from crawler.store import opening
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import last_run, stored_sources
from crawler.store.query.selector import Selector
from crawler.store.write import corrections, credentials, queue, runs, sources
from crawler.store.write.config_sources import ConfigFile
from crawler.store.write.recorder import Recorder

# A request may hold a socket, an idle one behind it, and a spool file.
_DESCRIPTORS_EACH, _DESCRIPTORS_SPARE = 4, 48


class Application:
    """Runs one job. A reload, or a jump of the clock, starts its crawl anew under the same lock."""

    def __init__(
        self, settings: Settings, job: Job, log: Log, show: Callable[[Progress], None] | None
    ) -> None:
        self.stop = asyncio.Event()
        self._show = show
        self._settings = settings
        self._job = job
        self._latest: ResolvedJob | None = None  # only a reload reads its files again
        self._log = log
        self._totals = RunTotals(log)
        self._layout = Layout(Path(settings.store))
        self._crawl: Crawl | None = None
        self._running = asyncio.Event()
        self._reloaded = asyncio.Event()
        self._server = AsyncExitStack()
        self._listening_on: str | None = None
        self._last_progress: Progress | None = None  # once the job has ended

    async def run(self, lock: StoreLock | None = None) -> Summary:
        """With `lock`, under that, which the caller holds for longer."""
        job = await to_thread.run_sync(resolve, self._job, self._settings, self._layout)
        self._latest = job
        # What it asks for once is not done again at a restart.
        self._job = replace(job.asked, request=None, reread=False, logged_out=False)
        await to_thread.run_sync(_check, self._settings, self._job)
        with (
            nullcontext(lock) if lock else StoreLock(self._layout) as held,
            opening.writing(held) as db,
        ):
            async with self._server:
                await self._listen()
                recorder = await to_thread.run_sync(_begin, db, self._settings, job, self._log)
                return await self._run_crawls(recorder, job)

    async def _run_crawls(self, recorder: Recorder, job: ResolvedJob) -> Summary:
        self._log.info("sync.started", command=self._job.command, store=str(self._layout.root))
        counts: dict[str, int] = {}
        result = "aborted"
        try:
            while (summary := await self._run_crawl(recorder, job)).result == "restarting":
                job = await to_thread.run_sync(self._plan_again, recorder)
                try:
                    await self._listen()
                except (UsageError, PortBusyError) as error:
                    self._log.error("config.rejected", error=str(error))
            counts, result = summary.counts, summary.result
            attempts = dict(self._totals.observations)
            self._last_progress = Progress(summary, 0, None, None, 0, attempts=attempts)
            self._running.set()  # for whoever has asked meanwhile
            return summary
        finally:
            try:
                runs.end_run(recorder.db, recorder.run, result, counts)
            except StoreError as error:  # the run's outcome stands
                self._log.error("cleanup.failed", error=repr(error))
            self._log.report_suppressed()

    async def _run_crawl(self, recorder: Recorder, job: ResolvedJob) -> Summary:
        settings = _within_descriptor_limit(self._settings, self._log)
        settings = await to_thread.run_sync(self._with_usable_out, settings, recorder.db)
        async with AsyncExitStack() as stack:
            if settings.cluster.address is not None:
                await wiring.join_cluster(stack, settings.cluster.address, self._log)
            parts = wiring.Parts(stack, settings, job, recorder, self._totals, self._log)
            self._crawl = crawl = Crawl(parts)
            if self._reloaded.is_set():  # while there was no crawl to tell
                self._reloaded.clear()
                crawl.restart()
            self._running.set()
            try:
                return await crawl.run(self.stop, self._show)
            finally:
                self._running.clear()

    def _with_usable_out(self, settings: Settings, db: Database) -> Settings:
        """A folder that can't be used stops a job at its start, but not at a restart of its crawl."""
        chosen = _with_out(settings, self._job, last_run.remembered_out(db))
        if chosen.view and chosen.out is None and self._job.out is None and self._crawl is None:
            raise UsageError(f"--as {chosen.view} says what a folder holds; add --out DIR")
        if (
            (chosen.all_pages or chosen.keep_removed or chosen.scripts)
            and chosen.out is None
            and self._job.out is None
        ):
            raise UsageError(
                "--all-pages, --keep-removed and --scripts are for a folder; add --out DIR"
            )
        self._totals.out_error = None
        try:
            wiring.out_folder_for(chosen)
        except UsageError as error:
            if self._crawl is None:
                raise UsageError(
                    f"{error}. If an earlier --out named it, --no-out forgets it"
                ) from None
            self._totals.out_error = f"{error}; a reload tries it again"
            self._log.error("out.failed", error=self._totals.out_error)
            return replace(chosen, out=None)
        return chosen

    def _plan_again(self, recorder: Recorder) -> ResolvedJob:
        job = resolve(self._job, self._settings, self._layout, at_start=False, earlier=self._latest)
        with recorder.db.transaction():
            _apply_settings(recorder, self._settings, job, self._log)
        return replace(job, pipes=())

    async def _listen(self) -> None:
        """Serve where the settings say. If a new address can't be had, the old one stays."""
        address = self._settings.serve.listen
        if address == self._listening_on:
            return
        async with AsyncExitStack() as new:
            if address is not None:
                from crawler.serve.server import serving

                await new.enter_async_context(serving(self, self._log))
            await self._server.aclose()
            await self._server.enter_async_context(new.pop_all())
        self._listening_on = address

    @property
    def settings(self) -> Settings:
        return _with_out(self._settings, self._job)

    @property
    def has_ended(self) -> bool:
        return self._last_progress is not None

    @property
    def out_error(self) -> str | None:
        return self._totals.out_error

    async def progress(self) -> Progress:
        await self._running.wait()
        assert self._crawl is not None
        return self._last_progress or await self._crawl.monitor.progress()

    def stuck(self) -> list[str]:
        is_running = self._running.is_set() and not self.has_ended
        return self._crawl.stuck() if self._crawl and is_running else []

    def reload(self, load: Callable[[], tuple[Settings, ConfigFile | None]]) -> None:
        """Go on under new settings, or log why they are refused and keep the old ones."""
        try:
            settings, config = load()
            if (settings.store, settings.cluster) != (self._settings.store, self._settings.cluster):
                raise UsageError("store and [cluster] can't change while the crawler runs")
            _check(settings, self._job)
            job = replace(self._job, config=config)
            self._latest = resolve(job, settings, self._layout, at_start=False)
        except UsageError as error:
            self._log.error("config.rejected", error=str(error))
            return
        self._settings, self._job = settings, job
        self._log.set_level(settings.log.level)
        self._log.info("config.reloaded")
        if self._crawl is not None and self._running.is_set():
            self._crawl.restart()
        else:
            self._reloaded.set()


def _with_out(settings: Settings, job: Job, remembered: str | None = None) -> Settings:
    """The job's folder goes before that of the settings, and that before the one the store remembers."""
    if job.out is not None:
        return replace(settings, out=job.out or None)
    return replace(settings, out=settings.out or remembered)


def _check(settings: Settings, job: Job) -> None:
    """Refuse what can't work before the store is touched."""
    if settings.fetch.ca_file is not None:
        trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), settings.fetch.ca_file)
    Proxies()
    wiring.out_folder_for(_with_out(settings, job))
    if settings.cluster.address not in (None, "local") and settings.cluster.packs is None:
        raise UsageError(
            "a cluster needs cluster.packs: object storage, or a folder that all nodes share"
        )
    if settings.cluster.address is not None:
        from crawler.fetch.remote.ray_actors import load_ray

        load_ray()


def _begin(db: WritingDatabase, settings: Settings, job: ResolvedJob, log: Log) -> Recorder:
    with db.transaction():
        lost = runs.recover(db)
        run = runs.begin_run(db, job.asked.command, time.time())
        log.set_run(run)
        if job.asked.out is not None:
            runs.remember_out(db, job.asked.out or None)
        recorder = Recorder(db, run, _policy(db, settings, job))
        _apply_settings(recorder, settings, job, log)
    if lost:
        log.error("store.packs_lost", packs=lost, advice="run `crawler verify --repair`")
    return recorder


def _policy(db: Database, settings: Settings, job: ResolvedJob) -> plan.Policy:
    daemon = last_run.was_daemon(db) if job.asked.command == "retry" else job.asked.command == "run"
    return plan.Policy.of(settings, stored_sources.trusted_origins(db, job.sources), daemon=daemon)


def _apply_settings(recorder: Recorder, settings: Settings, job: ResolvedJob, log: Log) -> None:
    now = time.time()
    recorder.policy, recorder.pass_started_at = _policy(recorder.db, settings, job), 0.0
    if runs.adopt_policy(recorder, now):
        log.info("plan.changed")
    runs.correct_for_clock(recorder, now)
    queue.probe_spells(recorder.db, now)
    queue.probe_down(recorder.db)
    runs.adopt_part(recorder.db, settings.cluster.part)
    runs.adopt_storage(recorder.db, settings.cluster.packs)
    sources.give_another_chance(recorder.db)
    scopes.adopt_job(recorder, checks_links=job.asked.checks_links, reread=job.asked.reread)
    recorder.db.set_meta(scopes.AVOIDS_LOGOUTS, any(rule.has_credentials for rule in settings.host))
    if job.asked.logged_out:
        credentials.forget(recorder.db)
    for source in job.sources:
        sources.take_on(recorder, source, now)
    if job.renders:  # which is the cure that the summary names
        corrections.mark(recorder, Selector(reason=("empty_shell",)), None, now)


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
