"""Making the requests that have a payload, which the store lacks.

A payload comes from the latest reading of its parent, or from running the parent's handler again.
If it is refused, its token or cookie may be stale: the parent's chain is fetched again, and then it is.

Invariants:
- A refusal that is taken back leaves no event, and its URL stays due.
- A request has its chain fetched again at most once before its refusal counts.
"""

import asyncio
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from anyio import to_thread

from crawler.engine.kept_cookies import MakeVisit
from crawler.model import classify
from crawler.model.events import Deferred, Outcome
from crawler.model.requests import mark_of
from crawler.model.visit import Report, Task, Visit
from crawler.schedule.plan import Position, Queue, RefetchKind
from crawler.store.query import requests
from crawler.store.query.records import load
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.engine.reading.handling import Handling
    from crawler.engine.wiring import Parts

_FRESH_FOR = 60.0
_MOST_IN_VAIN = 3  # in a row. After those, a host's refusals count while their parents are fresh
_NOT_YIELDED = (
    "its page's handler fails, or no longer yields it. If its body differs each time, give it a key"
)


class HandlerRequests:
    def __init__(self, parts: "Parts", handling: "Handling", make_visit: MakeVisit) -> None:
        self._parts, self._frontier, self._clock = parts, parts.frontier, parts.clock
        self._handling, self._payloads, self._make_visit = handling, handling.payloads, make_visit
        self._db, self._reading = parts.reader(), asyncio.Lock()
        self._running = WeakValueDictionary[int, asyncio.Lock]()  # by parent
        self._renewed: set[int | None] = set()  # the requests that have had their second chance
        self._in_vain = Counter[str]()  # by origin

    async def visit(self, visit: Visit) -> Report:
        may_need_one = any(
            task.parent or task.witness_for or "#" in task.url for task in visit.tasks
        )
        if visit.purpose != "pages" or not may_need_one:
            return await self._make_visit(visit)
        lacking, tasks = await self._fill(visit), visit.tasks
        if lacking:
            wait = Deferred(at=self._clock.now(), reason="not_ready", detail=_NOT_YIELDED)
            others = [task for task in tasks if task not in lacking]
            return Report(unreached=others, settled=[(task, wait) for task in lacking])
        report = await self._make_visit(visit)
        trouble = report.trouble
        last = (trouble.task, trouble.outcome) if trouble else next(iter(report.settled), None)
        if last and last[0].id and last[0].payload and await self._takes_back(visit, *last):
            report.answered, report.trouble = report.answered + bool(trouble), None
            report.settled = [each for each in report.settled if each[0] is not last[0]]
            back = [last[0], *(task for task in report.unreached if task.id)]
            report.unreached = [task for task in report.unreached if not task.id]
            self._frontier.give_back(back)
        elif self._renewed:
            done = {task.id for task in tasks} - {task.id for task in report.unreached}
            if last and last[0].id in self._renewed:
                self._in_vain[visit.origin] += 1
            elif done & self._renewed:
                del self._in_vain[visit.origin]
            self._renewed -= done - {task.id for task in report.redirected}
        return report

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
        yielded = [each for some in found.requests.values() for each in some]
        first = next((n for n, each in enumerate(yielded) if each.url == task.url), 0)
        until = self._clock.now() + _FRESH_FOR
        self._payloads.put(task.parent, page.last_event, yielded[first:] + yielded[:first], until)

    async def _takes_back(self, visit: Visit, task: Task, outcome: Outcome) -> bool:
        if not (classify.may_be_stale(outcome) or outcome.status == 500):
            return False
        decide = partial(self._renew, task, outcome, self._in_vain[visit.origin] >= _MOST_IN_VAIN)
        if is_taken_back := await self._parts.writer.transact(decide):
            self._payloads.drop(task.parent)
        return is_taken_back

    def _renew(self, task: Task, outcome: Outcome, is_in_vain: bool, recorder: Recorder) -> bool:
        db, now = recorder.db, self._clock.now()
        cutoff, parent = (
            self._parts.cutoff or Position.at(now),
            load(db, [task.parent])[task.parent],
        )
        if parent.last_event != task.payload_seq or requests.is_pending(
            db, parent.id, cutoff.queue, cutoff.time
        ):
            return True  # there is a newer token, or one is on its way
        # Some servers fail on a state whose session they don't know, as after a restart of ours.
        is_own_fault = outcome.status == 500 and parent.history.run == recorder.run
        is_fresh = now - parent.history.seen < _FRESH_FOR
        if task.id in self._renewed or is_own_fault or (is_in_vain and is_fresh):
            return False
        self._renewed.add(task.id)
        want = RefetchKind.RETRY if cutoff.queue == Queue.RETRY else RefetchKind.FORCE
        recorder.ask_again(requests.chain(db, parent.id), want)
        return True
