"""Where a fetcher's outcomes and bodies wait for the writer."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from anyio import to_thread
from msgspec.structs import replace

from crawler.content import reading
from crawler.model import classify
from crawler.model.events import Outcome
from crawler.model.visit import Found, Location, OutcomeBatch, Task
from crawler.schedule.scope import Role
from crawler.schedule.spells import answers
from crawler.store.bodies.packs import NewBody, PackWriter
from crawler.store.db.disk import disk_errors

T = TypeVar("T")

_MOST_WAITING = 24 << 20


class Document(NamedTuple):
    """A body whose links are wanted."""

    task: Task
    role: int
    outcome: Outcome
    content: bytes
    agent: str


KnownBodies = Callable[[list[str]], set[str]]


class Outbox:
    def __init__(self, packs: PackWriter, known: KnownBodies) -> None:
        self._packs = packs
        self._known = known
        self._outcomes: list[tuple[int, Outcome]] = []
        self._bodies: dict[str, NewBody] = {}
        self._samples: dict[int, bytes] = {}
        self._documents: list[Document] = []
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
        """Its body has just been added. One that may be a notice or a login form is sampled."""
        self._outcomes.append((task.url_id, outcome))
        if outcome.kind == "unchanged" or not (
            classify.is_html(outcome.content_type) or outcome.reason == "wrong_type"
        ):
            return
        content: bytes | Path | None = None
        if body := self._bodies.get(outcome.sha256 or ""):
            content = body.content
        elif self._documents and self._documents[-1].task is task:
            content = self._documents[-1].content  # it is read for its links, and not kept
        if isinstance(content, bytes) and (
            answers.may_stand_in(task.url, outcome, content)
            or (outcome.sha256 is None and task.role == Role.START)
        ):
            self._samples[task.url_id] = content[: answers.COMPARED_BYTES]

    def add_body(self, body: NewBody) -> None:
        if body.sha256 in self._bodies:
            discard(body.content)
            return
        self._bodies[body.sha256] = body
        if isinstance(body.content, bytes):
            self._bytes += len(body.content)

    def add_document(self, document: Document) -> None:
        self._documents.append(document)
        # A small gzip file can be a sitemap of 50,000 URLs.
        self._bytes += (
            _MOST_WAITING // 2 if document.role >= Role.SITEMAP else len(document.content)
        )

    async def take_batch(self) -> OutcomeBatch:
        """Everything so far, made durable. The caller commits one batch before the next."""
        outcomes, bodies, documents = self._outcomes, self._bodies, self._documents
        self._outcomes, self._bodies, self._documents, self._bytes = [], {}, [], 0
        samples, self._samples = self._samples, {}
        self._emptied.set()
        self._emptied = asyncio.Event()
        # Compressing and syncing need no GIL, so they go on beside the parsing, which does.
        found, locations = await asyncio.gather(
            to_thread.run_sync(_read, documents) if documents else _at_once({}),
            to_thread.run_sync(self._store, bodies) if bodies else _at_once([]),
        )
        for index, (url_id, outcome) in enumerate(outcomes if found else ()):
            if url_id in found and (note := found[url_id].note):
                outcomes[index] = url_id, replace(outcome, note=note)
        return OutcomeBatch(outcomes, locations, found, samples)

    def _store(self, bodies: dict[str, NewBody]) -> list[Location]:
        for sha256 in self._known(list(bodies)):
            discard(bodies.pop(sha256).content)
        return self._packs.write(list(bodies.values())) if bodies else []


async def _at_once(value: T) -> T:
    return value


def _read(documents: list[Document]) -> dict[int, Found]:
    found = {}
    for task, role, outcome, content, agent in documents:
        context = reading.Context(
            role, task.url, outcome.final_url, outcome.content_type, outcome.opt_outs, agent
        )
        found[task.url_id] = reading.read(context, content, outcome.sha256)
    return found


def discard(content: bytes | Path) -> None:
    if isinstance(content, Path):
        with disk_errors("remove a body that is not needed"):
            content.unlink()
