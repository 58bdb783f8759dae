"""A store, as programs and the command line use it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import asdict, replace

from crawler.engine import inbox
from crawler.engine.job import Job, checked_location, resolve
from crawler.engine.preview import Preview, preview
from crawler.errors import StoreError, UsageError
from crawler.links import referrers
from crawler.lists.stamps import absolute, is_pipe
from crawler.model import urls
from crawler.model.events import MARKABLE
from crawler.model.secrets import mask_secrets
from crawler.model.settings import Settings, Source, check_handler
from crawler.model.summary import Progress, Summary
from crawler.read_api import EVERYTHING, ReadingApi, load_settings
from crawler.schedule.plan import Policy, RefetchKind
from crawler.store import opening
from crawler.store.admin import garbage
from crawler.store.bodies import catalog
from crawler.store.db.lock import StoreLock
from crawler.store.query import last_run, stored_sources
from crawler.store.query.selector import Selector
from crawler.store.write import runs
from crawler.store.write.config_sources import ConfigFile
from crawler.store.write.queue import RefetchRequest
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.engine.application import Application
    from crawler.observe.logs import Log

SourceLike = str | PathLike[str] | Source


def as_source(source: SourceLike) -> Source:
    """A URL, a list's path or glob, or `-` for standard input."""
    if isinstance(source, Source):
        return _checked(source)
    if not isinstance(source, str | PathLike):
        raise UsageError("a source is a URL, a path or a Source; pass several as sync(*sources)")
    name = str(source)
    if urls.looks_like_url(name):
        return Source(url=name)
    if "://" in name:
        raise UsageError(f"{mask_secrets(name)}: only http and https URLs can be fetched")
    return Source(list=name)


def _checked(source: Source) -> Source:
    """The store remembers a source, and could not read back one with a value of the wrong type."""
    values = asdict(source)
    if sum(values[kind] is not None for kind in Source.KINDS) != 1:
        raise UsageError(f"a Source needs exactly one of {', '.join(Source.KINDS)}")
    if isinstance(values["list"], PathLike):
        values["list"] = str(values["list"])
    for name in ("include", "exclude", "drop_params"):
        if isinstance(values[name], str):
            values[name] = (values[name],)
    if source.handler:
        values["handler"] = as_handler(source.handler)
    try:
        return msgspec.convert(values, Source)
    except msgspec.ValidationError as error:
        raise UsageError(f"bad value in a Source: {error}") from None


def as_handler(handler: object) -> object:
    check_handler(handler)
    return absolute(handler) if isinstance(handler, str) else handler


class SyncOptions(TypedDict, total=False):
    refresh: bool
    force: bool
    selector: Selector
    reread: bool
    logged_out: bool


def sync_job(
    named: Iterable[SourceLike],
    *,
    refresh: bool = False,
    force: bool = False,
    selector: Selector = EVERYTHING,
    reread: bool = False,
    logged_out: bool = False,
) -> Job:
    request = None
    if refresh or force:
        request = RefetchRequest(RefetchKind.FORCE if force else RefetchKind.REFRESH, selector)
    elif selector != EVERYTHING:
        raise UsageError("selectors narrow --refresh or --force; add one of those")
    return Job("sync", tuple(map(as_source, named)), request, reread=reread, logged_out=logged_out)


class Crawler(ReadingApi):
    """A store and the settings it is used with. Holds nothing open between calls."""

    def __init__(self, settings: Settings, config_file: ConfigFile | None = None) -> None:
        super().__init__(settings)
        self.config_file = config_file

    @classmethod
    def open(
        cls,
        store: str | PathLike[str] | None = None,
        *,
        config_file: str | PathLike[str] | None = None,
        settings: Mapping[str, object] | Iterable[tuple[str, object]] = (),
    ) -> Self:
        """`settings` are laid over the file's, by names such as "politeness.rate"."""
        pairs = list(settings.items() if isinstance(settings, Mapping) else settings)
        loaded = load_settings(store, config_file, pairs)
        # A pipe is never the same file again, and sources that are laid over a file are not its own.
        if config_file is None or is_pipe(str(config_file)) or "source" in dict(pairs):
            return cls(loaded)
        return cls(loaded, ConfigFile(absolute(str(config_file)), loaded.source))

    # Fetching

    def application(
        self, job: Job, log: "Log | None" = None, show: Callable[[Progress], None] | None = None
    ) -> "Application":
        # Imported here, because commands that only read should not wait for aiohttp.
        from crawler.engine.application import Application
        from crawler.observe.logs import Log

        if job.command != "retry":
            job = replace(job, config=self.config_file)
        log = log or Log.through_logging(self.settings.log.level)
        return Application(self.settings, job, log, show)

    async def sync_async(self, *named: SourceLike, **options: Unpack[SyncOptions]) -> Summary:
        """One pass. If the task is cancelled, all that was observed is saved first."""
        return _with_folder_written(await self.application(sync_job(named, **options)).run())

    def sync(self, *named: SourceLike, **options: Unpack[SyncOptions]) -> Summary:
        return self._run(sync_job(named, **options))

    def retry(self, selector: Selector = EVERYTHING, *, handlers: Iterable[object] = ()) -> Summary:
        request = RefetchRequest(RefetchKind.RETRY, selector)
        return self._run(Job("retry", request=request, handlers=tuple(map(as_handler, handlers))))

    def _run(self, job: Job) -> Summary:
        import anyio

        summary = anyio.run(self.application(job).run, backend_options={"use_uvloop": True})
        return _with_folder_written(summary)

    def plan(self, job: Job, each_due: Callable[[str], None] | None = None) -> Preview:
        resolved = resolve(
            replace(job, config=self.config_file), self.settings, self._layout, fetches=False
        )
        with self.reading(missing_ok=True) as db:
            trusted = stored_sources.trusted_origins(db, resolved.sources)
            policy = Policy.of(self.settings, trusted, daemon=False)
            return preview(db, resolved, policy, time.time(), each_due, self.settings)

    # Changing a store. While `run` has it, these go through that process.

    def is_running(self) -> bool:
        with self.reading() as db:
            return last_run.is_daemon_running(db)

    def mark(self, selector: Selector, reason: str | None) -> int:
        """Say that the URLs' latest bodies are stand-ins, for `reason`, or real, with None."""
        if reason not in (None, *MARKABLE):
            raise UsageError(f"a body can be marked as real, {', '.join(MARKABLE)}")
        if selector == EVERYTHING:
            raise UsageError("say which URLs to mark, with a selector such as --url or --sha256")
        return self.execute(inbox.Mark(selector, reason)).count

    def drop(self, source: SourceLike) -> int:
        """Forget a source. Returns how many URLs that delists; they keep history and bodies."""
        location = _location(as_source(source))
        if location in map(_location, self.settings.source):
            raise UsageError(f"{location} is a [[source]] in the config; remove it there first")
        return self.execute(inbox.Drop(location)).count

    def gc(self) -> garbage.Reclaimed:
        reply = self.execute(inbox.Collect(garbage.RetentionRule.of(self.settings)))
        with self.reading() as db:
            return garbage.Reclaimed(reply.count, reply.bytes, catalog.lost_packs(db))

    def execute(self, command: inbox.Command) -> inbox.Reply:
        if self.is_running():
            return inbox.send(self._layout, command, self.is_running)
        name = "gc" if isinstance(command, inbox.Collect) else str(command.__struct_config__.tag)
        with self._locked() as lock, self.changing(lock, name) as recorder:
            if isinstance(command, inbox.Collect):
                reclaimed = garbage.collect(recorder.db, command.retention_rule)
                return inbox.Reply(reclaimed.bodies, reclaimed.bytes)
            with recorder.db.transaction():
                reply = inbox.carry_out(recorder, command, time.time())
                if isinstance(command, inbox.Drop):
                    referrers.renew(recorder.db)
                return reply

    def reindex(self) -> int:
        from crawler.store.admin import reindexing

        with self._locked() as lock:
            with self.reading() as db:
                stale = reindexing.find_stale(db, self._planned_policy(db))
            with self.changing(lock, "reindex") as recorder, recorder.db.transaction():
                return reindexing.reindex(recorder, stale)

    def _locked(self) -> StoreLock:
        opening.read(self._layout, to_write=True).close()  # a store is not made just to be changed
        return StoreLock(self._layout)

    @contextmanager
    def changing(self, lock: StoreLock, command: str) -> Iterator[Recorder]:
        with opening.writing(lock) as db:
            with db.transaction():
                runs.recover(db)
                run = runs.begin_run(db, command, time.time())
            try:
                yield Recorder(db, run, self._planned_policy(db))
            except BaseException:
                with suppress(StoreError):  # the first error is the one to tell
                    runs.end_run(db, run, "aborted", {})
                raise
            runs.end_run(db, run, "finished", {})


def _with_folder_written(summary: Summary) -> Summary:
    if summary.out_error is not None and summary.result == "finished":
        raise StoreError(summary.out_error)
    return summary


def _location(source: Source) -> str:
    if source.list is None:
        return checked_location(source)
    return source.list if source.list == stored_sources.STDIN else absolute(source.list)
