"""Parsing bodies for their links in child processes, for both the writer and the readers.

Nearly all are parsed after their commit. An outcome waits for its links only if no body is kept to
read them from, or if they may show that a start page or a sitemap is a stand-in. It waits here,
while other outcomes are committed.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from crawler.content import reading
from crawler.isolation.cores import cores
from crawler.isolation.pool import CallFailedError, Pool
from crawler.model.events import Outcome
from crawler.model.visit import DocumentLinks, Location, OutcomeBatch
from crawler.store.bodies import packs

T = TypeVar("T")

_BATCH_TIME_LIMIT = 0.4  # after that its pages are read one by one, so a slow one holds up no other
MOST_PROCESSES = 8  # the one writer can't take the links of more
_MOST_KEPT = 32 << 20
_MOST_WAITING = 96 << 20


class _Waiting(NamedTuple):
    url_id: int
    outcome: Outcome
    sample: bytes | None
    memory: int


def _read_stored(
    folder: Path, pages: list[tuple[reading.Context, Location]]
) -> list[DocumentLinks]:
    return [
        reading.read(context, b"".join(packs.read_body(folder, body)), body.sha256)
        for context, body in pages
    ]


class Parsers:
    def __init__(self, agent: str, *, avoids_logouts: bool = False) -> None:
        self.has_work = asyncio.Event()  # for the readers
        self._agent, self._avoids_logouts = agent, avoids_logouts
        self._pool = Pool(min(cores(), MOST_PROCESSES), preload=reading.LATE_IMPORTS)
        self._bodies: dict[str, bytes] = {}
        self._kept = 0
        self._waiting: dict[asyncio.Task[DocumentLinks], _Waiting] = {}

    async def read(
        self, context: reading.Context, content: bytes, sha256: str | None
    ) -> DocumentLinks:
        try:
            return await self._pool.submit(
                reading.read, context, content, sha256, size=len(content)
            )
        except CallFailedError as error:
            return reading.unparsed(context, sha256, str(error))

    async def read_stored(
        self, folder: Path, pages: list[tuple[reading.Context, Location]]
    ) -> list[DocumentLinks] | None:
        """Small pages, which a child takes from their packs by itself. None if anything goes wrong.

        That is the usual way, since each call costs this process more than a small page's links.
        """
        try:
            async with asyncio.timeout(_BATCH_TIME_LIMIT):
                return await self._pool.submit(_read_stored, folder, pages)
        except (CallFailedError, TimeoutError):
            return None

    async def call(self, function: Callable[..., T], content: bytes, *more: object) -> T:
        """Raises CallFailedError."""
        return await self._pool.submit(function, content, *more, size=len(content))

    def body(self, sha256: str) -> bytes | None:
        return self._bodies.get(sha256)

    def take_body(self, sha256: str) -> bytes | None:
        """A body that was fetched just now, which spares reading it back from far storage."""
        content = self._bodies.pop(sha256, None)
        self._kept -= len(content or b"")
        return content

    def _keep_body(self, sha256: str, content: bytes) -> None:
        self.take_body(sha256)
        self._bodies[sha256] = content
        self._kept += len(content)
        while self._kept > _MOST_KEPT:
            self.take_body(next(iter(self._bodies)))

    @property
    def holds_outcomes(self) -> bool:
        return bool(self._waiting)

    @property
    def is_full(self) -> bool:
        return sum(waiting.memory for waiting in self._waiting.values()) > _MOST_WAITING

    def held_bodies(self) -> list[str]:
        """The stored bodies that only a waiting outcome names."""
        return [w.outcome.sha256 for w in self._waiting.values() if w.outcome.sha256]

    async def pass_on(self, batch: OutcomeBatch, patience: float) -> None:
        """Take the outcomes that must wait out of the batch, and put in those that have their links."""
        if batch.documents and (begun := self._take_documents(batch)):
            await asyncio.wait(begun, timeout=patience)
        for task in [task for task in self._waiting if task.done()]:
            (url_id, outcome, sample, _), found = self._waiting.pop(task), task.result()
            batch.outcomes.append((url_id, replace(outcome, note=found.note)))
            batch.found[url_id] = found
            if sample is not None:
                batch.samples[url_id] = sample

    def _take_documents(self, batch: OutcomeBatch) -> list[asyncio.Task[DocumentLinks]]:
        begun, ready = [], []
        for url_id, outcome in batch.outcomes:
            document = batch.documents.pop(url_id, None)
            if document is None or not document.is_read_first:
                if document is not None and outcome.sha256 is not None:
                    self._keep_body(outcome.sha256, document.content)
                ready.append((url_id, outcome))
                continue
            url, role, content = document.url, document.role, document.content
            context = reading.Context(
                role,
                url,
                outcome.final_url,
                outcome.content_type,
                outcome.opt_outs,
                self._agent,
                reading.next_page(outcome.headers),
                self._avoids_logouts,
            )
            begun.append(asyncio.create_task(self.read(context, content, outcome.sha256)))
            memory = reading.memory_for(role, len(content))
            self._waiting[begun[-1]] = _Waiting(url_id, outcome, batch.samples.get(url_id), memory)
        batch.outcomes = ready
        return begun

    async def close(self) -> None:
        """The URLs of outcomes that still wait stay due."""
        for task in self._waiting:
            task.cancel()
        self._pool.close()
