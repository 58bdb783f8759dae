"""The readers: they take unread pages from the store, have them parsed, and commit their links."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from crawler.content import reading
from crawler.content.documents import MAX_BYTES
from crawler.engine.clock import Clock, wait
from crawler.engine.job import Job
from crawler.engine.reading.parsing import Parsers
from crawler.errors import StoreError
from crawler.isolation.signals import loop_in_thread
from crawler.model.settings import Settings
from crawler.model.visit import DocumentLinks
from crawler.store.bodies import catalog, pack_storage
from crawler.store.db.database import Database
from crawler.store.links import reach
from crawler.store.links.discovery import Discovery
from crawler.store.links.unread import UnreadPage
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.engine.reading.handling import Handling, OnResult
    from crawler.engine.reading.rendering import Rendering

Transact = Callable[[Callable[[Recorder], list[UnreadPage]]], Awaitable[list[UnreadPage]]]

_MOST_PAGES = 400
_MOST_BYTES = 96 << 20
_BATCH_PAGES, _BATCH_BYTES, _BATCHES_AT_LEAST = 32, 512 << 10, 8
_LARGEST_PLAIN = 4 << 20
_MOST_LOADS = 8  # threads; more would only fight over the GIL
_GATHER_FOR = 0.03  # so that one transaction takes many pages' links


class Readers:
    def __init__(
        self,
        db: Database,
        transact: Transact,
        discovery: Discovery,
        parsers: Parsers,
        handling: "Handling | None",
        clock: Clock,
        rendering: "Rendering | None" = None,
    ) -> None:
        self._db = db
        self._transact = transact
        self._discovery = discovery
        self._parsers = parsers
        self._handling = handling
        self._rendering = rendering
        self._clock = clock
        self._taken: set[int] = set()  # until their results are committed
        self._waiting: deque[UnreadPage] = deque()
        self._started: dict[int, int] = {}  # the memory that each may need
        self._results: dict[int, DocumentLinks | StoreError] = {}
        self._loaders = anyio.CapacityLimiter(_MOST_LOADS)
        self._is_committing = False
        self._all_done = asyncio.Event()  # each page that was started has a result
        self._committed = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        """Whether every page that can be read is rendered, and has its links in the store."""
        return self._has_read_all and (self._rendering is None or self._rendering.is_idle)

    @property
    def _has_read_all(self) -> bool:
        return not (self._taken or self._is_committing or self._discovery.unread.has_pages)

    async def run(self) -> None:
        work = self._parsers.has_work
        async with anyio.create_task_group() as group:
            while True:
                work.clear()
                has_room = self._discovery.unread.has_pages and len(self._taken) < _MOST_PAGES
                if not (self._results or has_room):
                    await work.wait()
                    continue
                if self._results and len(self._results) < len(self._started):
                    self._all_done.clear()
                    await wait(self._all_done, _GATHER_FOR)
                await self._commit()
                room = _MOST_BYTES - sum(self._started.values())
                while self._waiting and room > 0:
                    for page in (batch := self._next_batch()):
                        self._started[page.id] = reading.memory_for(page.context.role, page.size)
                        room -= self._started[page.id]
                    group.start_soon(self._read_batch, batch)

    def _next_batch(self) -> list[UnreadPage]:
        """Several pages only while so many wait that every core has its share."""
        waiting, most = self._waiting, min(_BATCH_PAGES, len(self._taken) // _BATCHES_AT_LEAST)
        batch = [waiting.popleft()]
        size = batch[0].size
        while waiting and len(batch) < most and _is_plain(batch[0]) and _is_plain(waiting[0]):
            if (size := size + waiting[0].size) > _BATCH_BYTES:
                break
            batch.append(waiting.popleft())
        return batch

    async def render(self) -> None:
        if self._rendering is not None:
            await self._rendering.run()

    async def until_idle(self) -> None:
        """Rendering is not waited for, since its requests need the producer."""
        while not self._has_read_all:
            self._committed.clear()
            await self._committed.wait()

    async def finish_rescoping(self) -> None:
        """What a new scope leaves out must not be fetched, and unread pages have a say in that."""
        if not self.is_idle and await to_thread.run_sync(reach.is_rescoping, self._db):
            await self.until_idle()

    async def _commit(self) -> None:
        results, self._results = self._results, {}
        self._taken -= results.keys()
        self._is_committing = True
        pages = await self._transact(partial(self._exchange, results, self._clock.now()))
        self._is_committing = False
        for url_id in results:
            del self._started[url_id]
        self._taken.update(page.id for page in pages)
        self._waiting += pages
        self._committed.set()

    def _exchange(
        self, results: dict[int, DocumentLinks | StoreError], now: float, recorder: Recorder
    ) -> list[UnreadPage]:
        discovery = self._discovery
        discovery.unread.postpone({n: e for n, e in results.items() if isinstance(e, StoreError)})
        discovery.take(
            {n: found for n, found in results.items() if isinstance(found, DocumentLinks)}, now
        )
        pages = discovery.unread.next_pages(_MOST_PAGES - len(self._taken), self._taken)
        if not discovery.unread.any_is_due():
            reach.delist_unreached(recorder, discovery, now)
        return pages

    async def _read_batch(self, batch: list[UnreadPage]) -> None:
        found = None
        if _is_plain(batch[0]):
            pages = [(page.context, page.body) for page in batch]
            found = await self._parsers.read_stored(self._db.layout.packs, pages)
        if found is not None:
            self._finish({page.id: links for page, links in zip(batch, found, strict=True)})
            return
        async with anyio.create_task_group() as group:
            for page in batch:
                group.start_soon(self._read, page)

    async def _read(self, page: UnreadPage) -> None:
        sha256 = page.body.sha256
        result: DocumentLinks | StoreError
        try:
            content = self._parsers.take_body(sha256)
            if content is None:
                load = partial(catalog.read_start, self._db, page.body, MAX_BYTES)
                content = await to_thread.run_sync(
                    load, abandon_on_cancel=True, limiter=self._loaders
                )
        except StoreError as error:
            result = error
        else:
            if self._handling is not None and page.facts is not None:
                result = await self._handling.read(page.context, page.facts, content)
            else:
                result = await self._parsers.read(page.context, content, sha256)
        self._finish({page.id: result})

    def _finish(self, results: Mapping[int, DocumentLinks | StoreError]) -> None:
        self._results |= results
        self._parsers.has_work.set()
        if len(self._results) == len(self._started):
            self._all_done.set()


def _is_plain(page: UnreadPage) -> bool:
    is_near = not pack_storage.is_outside(page.body.pack)
    return (
        is_near
        and page.facts is None
        and page.size <= _LARGEST_PLAIN
        and page.context.kind != "index"
    )


def handling_for(job: Job, settings: Settings, on_result: "OnResult") -> "Handling | None":
    if not job.loaded:
        return None
    from crawler.engine.reading.handling import Handling

    return Handling(job.loaded, settings, on_result)


def read_all(recorder: Recorder, discovery: Discovery, job: Job, settings: Settings) -> None:
    """Read every unread page within the caller's transaction, for a command that runs no crawl."""

    async def transact(change: Callable[[Recorder], list[UnreadPage]]) -> list[UnreadPage]:
        return change(recorder)

    async def read() -> None:
        parsers = Parsers(recorder.policy.agent)
        handling = handling_for(job, settings, lambda *_: None)
        readers = Readers(recorder.db, transact, discovery, parsers, handling, Clock())
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(readers.run)
                await readers.until_idle()
                group.cancel_scope.cancel()
        except* Exception as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None
        finally:
            with anyio.CancelScope(shield=True):
                await parsers.close()
                if handling is not None:
                    await handling.close()

    if discovery.unread.has_pages:
        with loop_in_thread() as portal:  # the caller's thread may have a loop of its own
            portal.call(read)
