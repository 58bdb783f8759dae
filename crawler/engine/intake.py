"""Intake: reads lists into the store at disk speed, without waiting for any fetching."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread
from msgspec.structs import replace

from crawler.engine.clock import Clock
from crawler.engine.job import ResolvedJob
from crawler.engine.reading.readers import Transact
from crawler.errors import SourceError
from crawler.lists import list_reading, stamps
from crawler.lists.rows import BadLine, Batch, Row
from crawler.model.settings import Source
from crawler.store.query import stored_sources
from crawler.store.query.stored_sources import STDIN, StoredSource
from crawler.store.write import config_sources, sources, url_logins
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.observe.logs import Log

_BAD_LINES_KEPT = 5


class Silence:
    """In place of a log, which is slow to import."""

    def info(self, event: str, **fields: object) -> bool:
        return False

    warning = admits = info


class Intake:
    def __init__(
        self,
        transact: Transact,
        adopt_sources: Callable[[], Awaitable[None]],
        clock: Clock,
        log: "Log | Silence",
        *,
        settle: float,
    ) -> None:
        """A list delists nothing until it has stood unchanged for `settle` seconds."""
        self.invalid = 0
        self.bad_lines: list[BadLine] = []
        self.errors: dict[str, str] = {}
        self.dropped: dict[str, int] = {}  # sources, each with how many URLs it delisted
        self._transact, self._adopt_sources = transact, adopt_sources
        self._clock = clock
        self._log = log
        self._settle = settle

    async def lists(self) -> list[StoredSource]:
        """The remembered sources that can be read again."""
        stored = await self._transact(lambda recorder: stored_sources.remembered(recorder.db))
        return [source for source in stored if source.kind == "list" and source.location != STDIN]

    @staticmethod
    def needs_reading(source: StoredSource, stamp: stamps.Stamp) -> bool:
        return stamp.signature != source.signature or not (source.complete or source.quarantined)

    async def catch_up(self, job: ResolvedJob) -> list[tuple[StoredSource, stamps.Stamp]]:
        """Take in all that can delist a URL. Returns the lists that may be read during the crawl."""
        named, unread = (*job.sources, *job.asked.sources), []
        deleted = await self._transact(
            lambda recorder: config_sources.deleted(recorder.db, job.asked.config, named)
        )
        for source in await self.lists() if job.asked.command != "retry" else []:
            if source.id in [known.id for known in deleted]:
                continue
            stamp = await to_thread.run_sync(stamps.stamp, source.location, source.options.column)
            if (source.generation or deleted) and stamp.signature != source.signature:
                # It may have dropped URLs, which must not be fetched meanwhile. Or it may take over
                # those of a deleted source, which must not be delisted meanwhile.
                await self.read_list(source, stamp)
            elif self.needs_reading(source, stamp):
                unread.append((source, stamp))
        for source in deleted:
            forget = partial(sources.forget, source_id=source.id, now=self._clock.now())
            delisted = self.dropped[source.location] = await self._transact(forget)
            self._log.info("source.dropped", source=source.location, delisted=delisted)
        if deleted:  # or pages would wait for a browser that only those wanted
            await self._adopt_sources()
        await self._transact(
            lambda recorder: config_sources.remember(recorder.db, job.asked.config)
        )
        return unread

    async def read_pipe(self, pipe: Source) -> None:
        """A pipe only adds URLs, and is never read again."""
        source_id = await self._transact(
            lambda recorder: sources.remember(recorder, replace(pipe, list=STDIN))
        )
        name = pipe.list or STDIN
        batches = list_reading.read_list(Path(name), pipe.column, routes=pipe.renders)
        try:
            generation, _, _ = await self._store_batches(source_id, None, batches)
        except SourceError as error:
            self._report(name, error)
        else:
            await self._retire(source_id, generation, drop=False)
        await self._adopt_sources()

    async def read_list(self, source: StoredSource, stamp: stamps.Stamp) -> None:
        has_urls: dict[str, bool] = {}
        try:
            if stamp.error is not None:
                raise stamp.error
            batches = list_reading.read_files(
                stamp.files, source.options.column, has_urls, routes=source.options.renders
            )
            generation, good, bad = await self._store_batches(source.id, stamp.signature, batches)
            await self._transact(
                lambda recorder: sources.require_urls(recorder.db, source, has_urls)
            )
        except SourceError as error:
            await self._count_failure(source, stamp, error)
            return
        is_whole = generation == 1 or await self._has_settled(source, generation, stamp)
        delisted = await self._retire(source.id, generation, drop=is_whole)
        await self._transact(
            lambda recorder: sources.note_success(recorder.db, source.id, complete=is_whole)
        )
        await self._adopt_sources()
        self.errors.pop(source.location, None)
        self._log.info(
            "source.read", source=source.location, urls=good, invalid=bad, delisted=delisted
        )

    async def _store_batches(
        self, source_id: int, signature: str | None, batches: Iterator[Batch]
    ) -> tuple[int, int, int]:
        generation = await self._transact(
            lambda recorder: sources.begin_read(recorder.db, source_id, signature)
        )
        good = bad = 0
        failure: SourceError | None = None

        def next_batch() -> Batch | None:
            nonlocal failure
            try:
                return next(batches, None)
            except SourceError as error:
                failure = error
                return None

        async def store(rows: list[Row], position: int) -> None:
            now = self._clock.now()
            await self._transact(
                lambda recorder: sources.add_rows(
                    recorder, source_id, generation, position, rows, now
                )
            )

        rows: list[Row] = []
        while True:
            # The next batch is parsed while SQLite, which needs no GIL, stores the last.
            async with anyio.create_task_group() as group:
                if rows:
                    group.start_soon(store, rows, good - len(rows))
                batch = await to_thread.run_sync(next_batch, abandon_on_cancel=True)
            if batch is None:
                break
            rows, good, bad = batch.rows, good + len(batch.rows), bad + len(batch.bad)
            for line in batch.bad:
                self._note_bad(line)
        if failure is not None:
            raise failure
        return generation, good, bad

    def _note_bad(self, line: BadLine) -> None:
        self.invalid += 1
        if len(self.bad_lines) < _BAD_LINES_KEPT:
            self.bad_lines.append(line)
        if self._log.admits("source.invalid_line"):
            self._log.warning(
                "source.invalid_line", file=line.file, line=line.line, why=line.why, text=line.text
            )

    async def _has_settled(self, source: StoredSource, generation: int, read: stamps.Stamp) -> bool:
        if await self._transact(
            lambda recorder: sources.has_dropped_urls(recorder.db, source.id, generation)
        ):
            await asyncio.sleep(min(read.modified + self._settle - self._clock.now(), self._settle))
            if await to_thread.run_sync(any, map(stamps.is_being_written, read.files)):
                return False
        now = await to_thread.run_sync(stamps.stamp, source.location, source.options.column)
        return now.signature == read.signature

    async def _retire(self, source_id: int, generation: int, *, drop: bool) -> int:
        if generation == 1:
            return 0
        delisted = 0
        for ids in await self._transact(lambda recorder: sources.id_ranges(recorder.db)):
            delisted += await self._transact(
                partial(
                    sources.retire,
                    source_id=source_id,
                    generation=generation,
                    ids=ids,
                    now=self._clock.now(),
                    drop=drop,
                )
            )
        await self._transact(lambda recorder: url_logins.withdraw_unlisted(recorder.db))
        return delisted

    async def _count_failure(
        self, source: StoredSource, stamp: stamps.Stamp, error: SourceError
    ) -> None:
        self._report(source.location, error)

        def note(recorder: Recorder) -> bool:
            budget = 1 if error.permanent else recorder.policy.retry.quarantine_after
            cause = self.errors[source.location]
            return sources.note_failure(recorder.db, source.id, stamp.signature, cause, budget)

        if await self._transact(note):
            self._log.warning("source.quarantined", source=source.location)

    def _report(self, location: str, error: SourceError) -> None:
        self.errors[location] = str(error).encode(errors="replace").decode()
        self._log.warning("source.failed", source=location, error=str(error))
