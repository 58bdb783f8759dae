"""The readers: they take pages from `todo`, have workers read them, and commit their links."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from anyio import to_thread

from crawler.content import readable
from crawler.content.documents import MAX_BYTES
from crawler.engine.clock import Clock, wait
from crawler.engine.job import ResolvedJob
from crawler.errors import StoreError
from crawler.isolation.cores import cores
from crawler.isolation.pool import CallFailedError, Pool
from crawler.links import reading
from crawler.links.graph import Graph
from crawler.links.rereading import Rereading, Results, UnreadPage
from crawler.model.links import Reading, Work
from crawler.model.settings import Settings
from crawler.model.visit import Location
from crawler.store.bodies import catalog
from crawler.store.db.database import Database
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.engine.reading.handling import Handling, OnResult

Transact = Callable[[Callable[[Recorder], Any]], Awaitable[Any]]

_MOST_WORKERS = 8  # the one writer can't take the links of more
_MOST_PAGES = 400
_MOST_BYTES = 96 << 20
_GATHER_FOR = 0.03  # so that one transaction takes many pages' links


class Readers:
    def __init__(
        self,
        db: Database,
        transact: Transact,
        graph: Graph,
        pool: Pool,
        handling: "Handling | None",
        has_work: asyncio.Event,
        clock: Clock,
    ) -> None:
        self.rereading = Rereading(graph)
        self._db, self._transact, self._todo = db, transact, graph.recorder.todo
        self._pool, self._handling = pool, handling
        self._has_work, self._clock = has_work, clock
        self._taken: set[int] = set()  # until their results are committed
        self._waiting: deque[UnreadPage] = deque()
        self._started: dict[int, int] = {}  # the memory that each may need
        self._results = Results()
        self._loading = anyio.CapacityLimiter(1)
        self._is_committing = False
        self._all_done = asyncio.Event()  # each page that was started has a result
        self._committed = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._taken or self._is_committing or self._todo.has_pages[Work.READ])

    async def until_idle(self) -> None:
        while not self.is_idle:
            self._committed.clear()
            await self._committed.wait()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            while True:
                self._has_work.clear()
                has_room = self._todo.has_pages[Work.READ] and len(self._taken) < _MOST_PAGES
                if not (self._results or has_room):
                    await self._has_work.wait()
                    continue
                if self._results and len(self._results) < len(self._started):
                    self._all_done.clear()
                    await wait(self._all_done, _GATHER_FOR)
                await self._commit()
                room = _MOST_BYTES - sum(self._started.values())
                while self._waiting and room > 0:
                    page = self._waiting.popleft()
                    self._started[page.context.id] = readable.memory_for(
                        page.context.role, page.size
                    )
                    room -= self._started[page.context.id]
                    group.start_soon(self._read, page)

    async def _commit(self) -> None:
        results, self._results, now = self._results, {}, self._clock.now()
        self._taken -= results.keys()

        def exchange(_: Recorder) -> list[UnreadPage]:
            self.rereading.save(results, now)
            return self.rereading.next_pages(_MOST_PAGES - len(self._taken), self._taken, now)

        self._is_committing = True
        pages = await self._transact(exchange)
        self._is_committing = False
        for url_id in results:
            del self._started[url_id]
        self._taken.update(page.context.id for page in pages)
        self._waiting += pages
        self._committed.set()

    async def read(self, page: UnreadPage) -> Reading | StoreError:
        try:
            if (result := await self._read_from(page, page.body)) is None:
                # `gc` may have moved it. If not, this gives the cause.
                load = partial(catalog.read_start, self._db, page.body, MAX_BYTES)
                content = await to_thread.run_sync(
                    load, abandon_on_cancel=True, limiter=self._loading
                )
                result = await self._read_from(page, content)
        except StoreError as error:
            return error
        assert result is not None
        return result

    async def _read(self, page: UnreadPage) -> None:
        result = await self.read(page)
        if self._handling is not None and isinstance(result, Reading):
            self._handling.note(page, result)
        self._results[page.context.id] = page, result
        self._has_work.set()
        if len(self._results) == len(self._started):
            self._all_done.set()

    async def _read_from(self, page: UnreadPage, body: Location | bytes) -> Reading | None:
        folder = self._db.layout.packs
        if self._handling is not None and page.facts is not None:
            return await self._handling.read(folder, page, body)
        try:
            return await self._pool.submit(
                reading.read_stored, folder, page.context, body, size=page.size
            )
        except CallFailedError as error:
            return reading.unparsed(page.context, error)


def open_pools(
    stack: AsyncExitStack,
    job: ResolvedJob,
    settings: Settings,
    on_result: "OnResult",
) -> tuple[Pool, "Handling | None"]:
    """Handlers have workers of their own, so that slow ones keep no outcome from its commit."""
    size = min(cores(), _MOST_WORKERS)
    pool = stack.enter_context(closing(Pool(size, readable.LATE_IMPORTS)))
    if not job.handlers:
        return pool, None
    from crawler.engine.reading.handling import Handling  # which is slow to import

    return pool, stack.enter_context(closing(Handling(job.handlers, settings, size, on_result)))
