"""Where a fetcher's outcomes and bodies wait for the writer."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from anyio import to_thread

from crawler.content import readable
from crawler.fetch.new_pages import NewPages
from crawler.model.events import Outcome
from crawler.model.visit import Location, OutcomeBatch, Task
from crawler.store.bodies.packs import NewBody, PackWriter
from crawler.store.db.disk import disk_errors

_MOST_WAITING = 24 << 20
_WORTH_READING_BACK = 64 << 10


KnownBodies = Callable[[list[str]], set[str]]


class Outbox:
    def __init__(self, packs: PackWriter, known: KnownBodies, *, is_far: bool) -> None:
        """`is_far` if the packs go to other storage, from which reading a page back is slow."""
        self._is_far = is_far
        self._packs = packs
        self._known = known
        self._outcomes: list[tuple[int, Outcome]] = []
        self._bodies: dict[str, NewBody] = {}
        self._new_pages = NewPages()
        self._notices: dict[int, int] = {}
        self._contents: dict[int, bytes] = {}
        self._bytes = 0
        self._is_blocked = False
        self._emptied = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._bytes >= _MOST_WAITING or self._is_blocked

    def block(self, is_blocked: bool) -> None:
        """While bodies have nowhere to go, no more are fetched. The next batch looks again."""
        self._is_blocked = is_blocked

    async def wait_for_room(self) -> None:
        while self.full:
            await self._emptied.wait()

    def add_outcome(self, task: Task, outcome: Outcome) -> None:
        """Its body has just been added."""
        self._outcomes.append((task.url_id, outcome))
        if task.body is None and outcome.status and outcome.status < 300:
            body = self._bodies.get(outcome.sha256 or "")
            content = body.content if body else self._contents.get(task.url_id)
            if (twin := self._new_pages.look_at(task, outcome, content)) is not None:
                self._notices[task.url_id] = twin

    def add_body(self, body: NewBody) -> None:
        if body.sha256 in self._bodies:
            discard(body.content)
            return
        self._bodies[body.sha256] = body
        if isinstance(body.content, bytes):
            self._bytes += len(body.content)

    def add_page(self, task: Task, role: int, outcome: Outcome, content: bytes) -> None:
        """A body whose links are wanted. A large one is read from its pack."""
        if len(content) <= _WORTH_READING_BACK or outcome.sha256 is None or self._is_far:
            self._contents[task.url_id] = content
            self._bytes += len(content)
        self._bytes += readable.memory_for(role, 0)

    async def take_batch(self) -> OutcomeBatch:
        """Everything so far, made durable. The caller commits one batch before the next."""
        outcomes, bodies, contents = self._outcomes, self._bodies, self._contents
        self._outcomes, self._bodies, self._contents, self._bytes = [], {}, {}, 0
        notices, self._notices = self._notices, {}
        self._emptied.set()
        self._emptied = asyncio.Event()
        locations = await to_thread.run_sync(self._store, bodies) if bodies else []
        return OutcomeBatch(outcomes, locations, contents, notices)

    def _store(self, bodies: dict[str, NewBody]) -> list[Location]:
        for sha256 in self._known(list(bodies)):
            discard(bodies.pop(sha256).content)
        return self._packs.write(list(bodies.values())) if bodies else []


def discard(content: bytes | Path) -> None:
    if isinstance(content, Path):
        with disk_errors("remove a body that is not needed"):
            content.unlink()
