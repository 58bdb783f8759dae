"""Rendering: it takes due pages from the store, has the browser run them, and commits their DOMs."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from anyio import to_thread

from crawler.content.documents import MAX_BYTES
from crawler.engine.clock import Clock, wait
from crawler.engine.run_totals import RenderNotes
from crawler.engine.writer import Writer
from crawler.errors import StoreError
from crawler.isolation.pool import CallFailedError, Pool
from crawler.links.rereading import Rereading, Results, UnreadPage
from crawler.model.events import Rendered
from crawler.model.links import Work
from crawler.model.settings import Settings
from crawler.render import need
from crawler.render.browser import Browser
from crawler.render.browser_search import find_browsers
from crawler.render.exchange import Send
from crawler.render.page_renderer import PageRenderer, address_of
from crawler.render.traffic import SessionCookies
from crawler.store.bodies import catalog
from crawler.store.db.database import Database
from crawler.store.write import renders
from crawler.store.write.recorder import Recorder
from crawler.store.write.renders import DuePage, KindRecord, RenderResult

_MOST_PAGES, _MOST_BYTES = 256, 8 << 20  # the bytes as they are stored, so compressed
_GATHER_FOR = 0.05  # so that one transaction takes several pages
_BROWSER_IDLES_FOR = 60.0

_Due = tuple[DuePage, UnreadPage | None]


class Rendering:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        writer: Writer,
        rereading: Rereading,
        pool: Pool,
        send: Send,
        cookies: SessionCookies,
        notes: RenderNotes,
        clock: Clock,
    ) -> None:
        self._db, self._writer, self._pool = db, writer, pool
        self._rereading, self._notes, self._clock = rereading, notes, clock
        self._renders, self._todo = writer.renders, writer.recorder.todo
        self._browser = Browser(find_browsers(settings.render.browser), settings.render)
        self._pages = PageRenderer(
            settings, self._browser, send, cookies, self._parse, self._body, self._kind
        )
        self._in_hand: dict[int, int] = {}  # the size of each, until its result is committed
        self._results: list[RenderResult] = []
        self._links: Results = {}  # of the pages that were looked at, and not rendered
        self._reading = asyncio.Lock()
        self._is_committing = False

    @property
    def is_idle(self) -> bool:
        return not (self._in_hand or self._is_committing or self._todo.has_pages[Work.RENDER])

    async def close(self) -> None:
        await self._browser.close()
        self._renders.close_pack()

    async def run(self) -> None:
        work = self._writer.has_pages[Work.RENDER]
        async with anyio.create_task_group() as group:
            while True:
                work.clear()
                if not (self._results or (self._todo.has_pages[Work.RENDER] and self._room)):
                    await wait(work, _BROWSER_IDLES_FOR)
                    if not (work.is_set() or self._in_hand):
                        await self._browser.close()
                    continue
                if len(self._results) < len(self._in_hand):
                    await asyncio.sleep(_GATHER_FOR)
                for page, unread in await self._commit():
                    self._in_hand[page.entry.id] = page.body.length
                    group.start_soon(self._render, page, unread)

    @property
    def _room(self) -> int:
        """For more pages. It comes in steps, so that large ones can't overshoot by much."""
        is_full = sum(self._in_hand.values()) > _MOST_BYTES
        return 0 if is_full else min(_MOST_PAGES - len(self._in_hand), _MOST_PAGES // 2)

    async def _commit(self) -> list[_Due]:
        results, self._results, self._is_committing = self._results, [], True
        for result in results:
            del self._in_hand[result.page.entry.id]
        links, self._links = self._links, {}
        pages = await self._writer.transact(
            partial(self._exchange, results, links, self._clock.now())
        )
        self._is_committing = False
        for result in results:
            entry = result.page.entry
            self._notes.add(entry.url, result.events, entry.history.dom)
        return pages

    def _exchange(
        self, results: list[RenderResult], links: Results, now: float, _: Recorder
    ) -> list[_Due]:
        self._writer.totals.bytes_stored += self._renders.save(results)
        self._rereading.save(links, now)
        pages = self._renders.next_pages(self._room, self._in_hand, now)
        as_sent = [p.entry.id for p in pages if p.mode == "auto" and not p.entry.history.dom]
        unread = self._rereading.unread(as_sent)
        return [(page, unread.get(page.entry.id)) for page in pages]

    async def _render(self, page: DuePage, unread: UnreadPage | None) -> None:
        body = await self._body(page.body.sha256)
        if body is None or len(body) > MAX_BYTES:
            detail = f"its body can't be read, or is larger than {MAX_BYTES >> 20} MiB"
            event = Rendered(at=self._clock.now(), reason="not_loaded", detail=detail)
            result = RenderResult(page, [event], may_heal=True)
        else:
            looked = None
            if page.mode == "auto":
                facts = page.content_type, address_of(page), unread and unread.context
                looked = await self._parse(need.first_look, body, *facts)
            look, found = looked or (True, None)
            result = await self._pages.result(page, body, look)
            if unread and found and not result.events:
                self._links[page.entry.id] = unread, found
        self._results.append(result)
        self._writer.has_pages[Work.RENDER].set()

    async def _parse(self, function: Callable[..., Any], body: bytes, *more: object) -> Any:
        try:
            return await self._pool.submit(function, body, *more, size=len(body))
        except CallFailedError:
            return None

    async def _body(self, sha256: str) -> bytes | None:
        def load() -> bytes | None:
            location = catalog.locate(self._db, [sha256]).get(sha256)
            return catalog.read_start(self._db, location, MAX_BYTES) if location else None

        try:
            async with self._reading:
                return await to_thread.run_sync(load)
        except StoreError:
            return None

    async def _kind(self, name: str) -> KindRecord:
        async with self._reading:
            return await to_thread.run_sync(renders.kind_record, self._db, name)
