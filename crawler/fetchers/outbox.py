"""Where a fetcher's outcomes and bodies wait for the writer."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from anyio import to_thread

from crawler.core.events import Outcome
from crawler.core.visit import Harvest, Location
from crawler.store.disk import disk_errors
from crawler.store.packs import NewBody, PackWriter

_MOST_WAITING = 24 << 20

KnownBodies = Callable[[list[str]], set[str]]


class Outbox:
    def __init__(self, packs: PackWriter, known: KnownBodies) -> None:
        self._packs = packs
        self._known = known
        self._outcomes: list[tuple[int, Outcome]] = []
        self._bodies: dict[str, NewBody] = {}
        self._bytes = 0
        self._emptied = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._bytes >= _MOST_WAITING

    async def wait_for_room(self) -> None:
        while self.full:
            await self._emptied.wait()

    def add_outcome(self, url_id: int, outcome: Outcome) -> None:
        self._outcomes.append((url_id, outcome))

    def add_body(self, body: NewBody) -> None:
        if body.sha256 in self._bodies:
            discard(body)
            return
        self._bodies[body.sha256] = body
        if isinstance(body.content, bytes):
            self._bytes += len(body.content)

    async def harvest(self) -> Harvest:
        """Everything so far, made durable. The caller commits one harvest before the next."""
        outcomes, bodies = self._outcomes, self._bodies
        self._outcomes, self._bodies, self._bytes = [], {}, 0
        self._emptied.set()
        self._emptied = asyncio.Event()
        return Harvest(outcomes, await to_thread.run_sync(self._store, bodies) if bodies else [])

    def _store(self, bodies: dict[str, NewBody]) -> list[Location]:
        for sha256 in self._known(list(bodies)):
            discard(bodies.pop(sha256))
        return self._packs.write(list(bodies.values())) if bodies else []


def discard(body: NewBody) -> None:
    if isinstance(body.content, Path):
        with disk_errors("remove a duplicate body"):
            body.content.unlink()
