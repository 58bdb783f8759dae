"""Giving requests their payloads, which the store lacks.

One comes from the latest reading of its parent, or from running the parent's handler again.
"""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from anyio import to_thread

from crawler.engine.kept_cookies import MakeVisit
from crawler.engine.reading.payloads import Payloads
from crawler.model.events import Deferred
from crawler.model.requests import mark_of
from crawler.model.visit import Report, Task, Visit
from crawler.store.query import requests

if TYPE_CHECKING:
    from crawler.engine.wiring import Parts

_KEPT_FOR = 60.0
_NOT_YIELDED = (
    "its page's handler fails, or no longer yields it. If its body differs each time, give it a key"
)


class HandlerRequests:
    def __init__(self, parts: "Parts", payloads: Payloads, make_visit: MakeVisit) -> None:
        self._parts, self._frontier, self._clock = parts, parts.frontier, parts.clock
        self._payloads, self._make_visit = payloads, make_visit
        self._db, self._reading = parts.reader(), asyncio.Lock()
        self._running = WeakValueDictionary[int, asyncio.Lock]()  # by parent
        self._read_again: set[int] = set()  # the parents that were, for lack of a payload

    async def visit(self, visit: Visit) -> Report:
        may_need_one = any(
            task.parent or task.witness_for or "#" in task.url for task in visit.tasks
        )
        if visit.purpose != "pages" or not may_need_one:
            return await self._make_visit(visit)
        if not (lacking := await self._fill(visit)):
            return await self._make_visit(visit)
        # Their page yields others now, as where a body has the time.
        if parents := {task.parent for task in lacking if task.id} - self._read_again:
            self._read_again |= parents
            await self._parts.writer.transact(lambda recorder: recorder.todo.read_anew(parents))
            return self._frontier.give_back(Report(unreached=visit.tasks))
        wait = Deferred(at=self._clock.now(), reason="not_ready", detail=_NOT_YIELDED)
        others = [task for task in visit.tasks if task not in lacking]
        return Report(unreached=others, settled=[(task, wait) for task in lacking])

    async def _fill(self, visit: Visit) -> list[Task]:
        """Give the tasks their payloads. Returns those for which there is none."""
        pace, lacking, has_waited = self._frontier.host(visit.origin).pace, [], False
        next_start = pace.next_start
        for task in visit.tasks:
            if task.witness_for and not (task.parent or task.hops):
                async with self._reading:
                    task.parent = await to_thread.run_sync(requests.parent_of, self._db, task.url)
            if task.parent and not task.payload and not self._take(task):
                has_waited = True
                async with self._running.setdefault(task.parent, asyncio.Lock()):
                    if not self._take(task):
                        await self._run_parent(task)
                        self._take(task)
            if not task.payload and (task.parent or mark_of(task.url)):
                lacking.append(task)
        if has_waited and pace.gap:  # visits that have waited must not leave together
            if pace.next_start == next_start:
                pace.next_start = 0.0  # its turn is still its own
            now = self._clock.now()
            await asyncio.sleep(self._frontier.take_turn(visit.origin, now) - now)
        return lacking

    def _take(self, task: Task) -> bool:
        if found := self._payloads.take(task.parent, task.url, self._clock.now()):
            task.payload, task.payload_seq = found
        return bool(found)

    async def _run_parent(self, task: Task) -> None:
        readers = self._parts.readers
        page = await self._parts.writer.transact(lambda _: readers.rereading.to_handle(task.parent))
        if page is None or isinstance(found := await readers.read(page), Exception):
            return
        yielded = found.all_requests
        first = next((n for n, each in enumerate(yielded) if each.url == task.url), 0)
        until = self._clock.now() + _KEPT_FOR
        self._payloads.put(task.parent, page.last_event, yielded[first:] + yielded[:first], until)
