"""Fetching a request's chain again where its token or its cookie may be stale.

A request with a key has a token. Servers answer an old one in any way, also with a page that looks
good, so its chain goes first if the token is used, old, or of a session that ended with an earlier run.
Any other request is sent, and its chain is fetched again if it is refused.

Invariants:
- An answer that is taken back leaves no event, and its URL stays due.
- A request has its chain fetched at most once before it is sent, and once more before a refusal counts.
"""

import asyncio
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from anyio import to_thread

from crawler.engine.kept_cookies import MakeVisit
from crawler.engine.reading.payloads import Payloads
from crawler.model import classify
from crawler.model.events import Outcome
from crawler.model.requests import has_key
from crawler.model.settings import MINUTE
from crawler.model.visit import Report, Task, Visit
from crawler.schedule.plan import Position, Queue, RefetchKind
from crawler.store.query import requests
from crawler.store.query.records import load
from crawler.store.write.recorder import Recorder

if TYPE_CHECKING:
    from crawler.engine.wiring import Parts

_OLD_AFTER, _FRESH_FOR = 10 * MINUTE, MINUTE
_MOST_IN_VAIN = 3  # in a row. After those, a host's refusals count while their parents are fresh
_HAS_SESSIONS = "has_sessions {}"  # in `meta`: an origin that has got cookies with a token


class Tokens:
    def __init__(self, parts: "Parts", payloads: Payloads, make_visit: MakeVisit) -> None:
        self._parts, self._payloads, self._make_visit = parts, payloads, make_visit
        self._db, self._reading = parts.reader(), asyncio.Lock()
        # The requests whose chains have been fetched for them, before and after they were sent.
        self._prepared, self._renewed = set[int | None](), set[int | None]()
        self._in_vain = Counter[str]()  # by origin
        self._with_sessions: set[str] = set()

    async def visit(self, visit: Visit) -> Report:
        tasks, transact = visit.tasks, self._parts.writer.transact
        if not any(task.id and task.parent for task in tasks):
            return await self._make_visit(visit)
        keyed = [task for task in tasks if task.id and not task.hops and has_key(task.url)]
        if stale := keyed and await self._stale(visit.origin, keyed):
            self._prepared.update(task.id for task in stale)
            await transact(partial(self._ask_for_chains, {task.parent for task in stale}))
            return self._parts.frontier.give_back(Report(unreached=tasks))
        report = await self._make_visit(visit)
        has_cookies = visit.session is not None and bool(visit.session.cookies)
        if keyed and has_cookies and visit.origin not in self._with_sessions:
            self._with_sessions.add(visit.origin)
            await transact(
                lambda recorder: recorder.db.set_meta(_HAS_SESSIONS.format(visit.origin), 1)
            )
        task, outcome = _doubted(report)
        is_in_vain = self._in_vain[visit.origin] >= _MOST_IN_VAIN
        if task is not None and await transact(partial(self._renew, task, outcome, is_in_vain)):
            self._payloads.drop(task.parent)
            report.answered, report.trouble = report.answered + bool(report.trouble), None
            report.settled = [each for each in report.settled if each[0] is not task]
            report.redirected = [each for each in report.redirected if each is not task]
            report.unreached.append(task)
            return self._parts.frontier.give_back(report)
        if self._prepared or self._renewed:
            done = {each.id for each in tasks} - {each.id for each in report.unreached}
            if task and task.id in self._renewed:
                self._in_vain[visit.origin] += 1
            elif done & self._renewed:
                del self._in_vain[visit.origin]
            self._prepared -= done
            self._renewed -= done
        return report

    async def _stale(self, origin: str, tasks: list[Task]) -> list[Task]:
        def read() -> list[Task]:
            entries = load(self._db, [n for task in tasks for n in (task.url_id, task.parent)])
            has_sessions, stale = self._db.meta(_HAS_SESSIONS.format(origin)), []
            for task in (each for each in tasks if each.parent and each.id not in self._prepared):
                own, parent = entries[task.url_id].history, entries[task.parent].history
                is_used = own.seen > parent.seen and own.state not in ("failed", "deferred")
                is_old = self._parts.clock.now() - parent.seen > _OLD_AFTER
                if is_used or is_old or (has_sessions and parent.run != run):
                    stale.append(task)
            return stale

        run = self._parts.writer.recorder.run
        async with self._reading:
            return await to_thread.run_sync(read)

    def _cutoff(self) -> Position:
        return self._parts.cutoff or Position.at(self._parts.clock.now())

    def _ask_for_chains(self, parents: set[int], recorder: Recorder) -> None:
        want = RefetchKind.RETRY if self._cutoff().queue == Queue.RETRY else RefetchKind.FORCE
        for parent in parents:
            if not requests.is_pending(recorder.db, parent, self._cutoff()):
                recorder.ask_again(requests.chain(recorder.db, parent), want)

    def _renew(
        self, task: Task, outcome: Outcome | None, is_in_vain: bool, recorder: Recorder
    ) -> bool:
        """Whether the answer is taken back. Without an outcome it was a redirect."""
        parent = load(recorder.db, [task.parent])[task.parent]
        usual = task.body or (parent.history.body if has_key(parent.url) else None)
        if outcome is None and (usual is None or usual.final_url):
            return False
        is_pending = requests.is_pending(recorder.db, parent.id, self._cutoff())
        if is_pending or parent.last_event != task.payload_seq:
            return True  # there is a newer token, or one is on its way
        # Some servers fail on a state whose session they don't know, as after a restart of ours.
        is_own_fault = outcome and outcome.status == 500 and parent.history.run == recorder.run
        is_fresh = self._parts.clock.now() - parent.history.seen < _FRESH_FOR
        if task.id in self._renewed or is_own_fault or (is_in_vain and is_fresh):
            return False
        self._renewed.add(task.id)
        self._ask_for_chains({parent.id}, recorder)
        return True


def _doubted(report: Report) -> tuple[Task | None, Outcome | None]:
    """The request with a payload whose refusal, or whose redirect, has ended the visit."""
    troubles = [(report.trouble.task, report.trouble.outcome)] if report.trouble else []
    for task, outcome in (*troubles, *report.settled):
        if task.id and task.payload and (classify.may_be_stale(outcome) or outcome.status == 500):
            return task, outcome
    for task in report.redirected[-1:]:
        if task.id and has_key(task.url) and len(task.hops) == 1 and not task.has_own_method:
            return task, None
    return None, None
