"""Several fetchers that look like one.

Invariant: each task that a fetcher is given comes back exactly once: in a report, as an outcome in
a batch, or, if the fetcher is lost first, as unreached or as lost.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from crawler.errors import CrawlerError
from crawler.fetch.config import LOCAL
from crawler.fetch.remote.placement import Member, Placement
from crawler.fetch.remote.scaling import Scaler
from crawler.fetch.remote.transport import FetcherLostError, Transport
from crawler.model.events import NETWORK_REASONS, Outcome
from crawler.model.visit import OutcomeBatch, Report, Visit
from crawler.observe.logs import Log

# Each fetcher may be replaced this often within this time. More points at a fault that would recur.
_REPLACEMENTS, _WITHIN = 5, 600.0
_AVOIDED_FOR = 10.0
_MANY_VISITS = 128  # at once, in one fetcher


class Fetchers:
    def __init__(
        self,
        own: Transport | None,
        start: Callable[[], Awaitable[Transport]],
        most_idle: int,
        log: Log,
        scaler: Scaler | None = None,
    ) -> None:
        """`start` makes one that runs elsewhere. `own` runs in this process, until there is another:
        beside the writer's thread it would spend much of its time on waiting for the GIL.
        """
        self.members = [] if own is None else [Member(own, began_at=time.process_time())]
        self._scaler = scaler
        self._starting = 0
        self._own = self.members[0] if own else None
        self._start = start
        self._log = log
        self._placement = Placement(most_idle)
        self._lost_ids: list[int] = []
        self._losses: deque[float] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self._is_stopping = False

    # Membership

    def grow(self, count: int) -> None:
        for _ in range(count):
            self._starting += 1
            _keep(self._tasks, self._join())

    def _scale_to(self, count: int) -> None:
        if count > len(self._fetching) and not self._starting:
            self.grow(count - sum(member is not self._own for member in self.members))

    @property
    def _fetching(self) -> list[Member]:
        return (self.members[1:] if self._own else []) or self.members

    async def _join(self) -> None:
        try:
            transport = await self._start()
        except FetcherLostError as error:
            self._replace(error)
        except Exception as error:
            self._error = error
        else:
            self.members.append(Member(transport))
            if not self._scaler or len(self.members) > 1 or self._losses:  # else it is no news
                self._log.info("fetcher.started", node=transport.node, fetchers=len(self._fetching))
        self._starting -= 1
        self._changed.set()

    def _lose(self, member: Member, error: FetcherLostError) -> None:
        if not member.is_lost:
            member.is_lost = True
            self.members.remove(member)
            _keep(self._closing, member.transport.close())
            self._replace(error)
        if not member.visits:  # else each of its visits takes its own tasks back first
            self._lost_ids += member.unfinished
            member.unfinished.clear()

    def _replace(self, error: FetcherLostError) -> None:
        now = time.monotonic()
        self._log.warning("fetcher.lost", why=str(error))
        self._losses.append(now)
        while self._losses[0] < now - _WITHIN:
            self._losses.popleft()
        others = len(self.members) + self._starting - (self._own is not None)
        if len(self._losses) > _REPLACEMENTS * max(others, 1):
            self._error = CrawlerError(f"fetchers keep getting lost; of the last: {error}")
        elif not self._is_stopping:
            self.grow(1)

    # Visits

    async def visit(self, visit: Visit) -> Report:
        while True:
            member = await self._choose(visit)
            report = await self._visit_through(member, visit)
            if report is not None:
                return report

    async def _choose(self, visit: Visit) -> Member:
        while self._error is None and (not self.members or self._is_worth_waiting(visit.origin)):
            self._changed.clear()
            await self._changed.wait()
        if self._error is not None:
            raise self._error
        now, members = time.monotonic(), self._fetching
        members = [member for member in members if member.avoided_until <= now] or members
        return self._placement.choose(visit, members)

    def _is_worth_waiting(self, origin: str) -> bool:
        """With many under way, new TLS connections are left to the process that is about to join."""
        is_alone = self._scaler is not None and self._starting > 0 and len(self.members) == 1
        return (
            is_alone
            and self.members[0].visits >= _MANY_VISITS
            and self._placement.needs_handshake(origin)
        )

    async def _visit_through(self, member: Member, visit: Visit) -> Report | None:
        """None means that the visit did not take place, and is to be given to another."""
        is_pages, unfinished = visit.purpose == "pages", member.unfinished
        if is_pages:
            unfinished.update([task.id for task in visit.tasks if task.id is not None])
        member.visits += 1
        if self._scaler and member.visits >= _MANY_VISITS and len(self.members) == 1:
            self._scale_to(self._scaler.after_many_visits())
        node, silences = member.transport.node, member.transport.silences
        visit.fetchers = self._starting + sum(m.transport.node == node for m in self._fetching)
        try:
            report = await member.transport.visit(visit)
            was_silent = member.transport.silences > silences
            is_cut_off = report.trouble is not None and await self._is_cut_off(
                member, visit, report.trouble.outcome, was_silent=was_silent
            )
            if member.is_lost:
                raise FetcherLostError
        except FetcherLostError as error:
            unreached = [task for task in visit.tasks if task.id in unfinished or task.id is None]
            unfinished.difference_update([task.id for task in unreached])
            member.visits -= 1
            self._lose(member, error)
            return Report(unreached=unreached) if is_pages else None
        member.visits -= 1
        if report.trouble is not None:
            unfinished.difference_update([report.trouble.task.id])
            if report.trouble.outcome.reason == "throttled":
                self.stop_asking(visit.origin)
            if is_cut_off and not is_pages:
                return None
            if is_cut_off:
                report.unreached.append(report.trouble.task)
                report.trouble = None
        unfinished.difference_update([task.id for task in report.unreached + report.redirected])
        if report.doubted is not None:
            unfinished.difference_update([report.doubted.task.id])
        self._placement.note_idle(visit.origin, member)
        return report

    async def _is_cut_off(
        self, member: Member, visit: Visit, fault: Outcome, *, was_silent: bool = False
    ) -> bool:
        """Whether a fault lies with its node: that was out of reach, or can't connect where others can."""
        if fault.reason not in NETWORK_REASONS or member.transport.node == LOCAL:
            return False
        if was_silent:
            return True
        node = member.transport.node
        # A fetcher that is still starting may be the only one to give a second opinion.
        while not (others := self._on_other_nodes(node)) and self._starting:
            self._changed.clear()
            await self._changed.wait()
        if not others:
            return False
        connect = Visit(visit.origin, "connect", [], visit.started)
        if fault.blame == "url" and (await member.transport.visit(connect)).answered:
            return False
        other = min(others, key=lambda candidate: candidate.visits)
        try:
            if not (await other.transport.visit(connect)).answered:
                return False
        except FetcherLostError as error:
            self._lose(other, error)
            return await self._is_cut_off(member, visit, fault)
        if member.avoided_until <= time.monotonic():
            self._log.warning("node.cut_off", node=node, detail=fault.detail)
        for neighbour in self.members:
            if neighbour.transport.node == node:
                neighbour.avoided_until = time.monotonic() + _AVOIDED_FOR
        return True

    def _on_other_nodes(self, node: str) -> list[Member]:
        now = time.monotonic()
        return [m for m in self.members if m.transport.node != node and m.avoided_until <= now]

    def stop_asking(self, origin: str | None) -> None:
        self._is_stopping |= origin is None
        for member in self.members:
            member.transport.stop_asking(origin)

    # Batches

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        whole = OutcomeBatch()
        members = list(self.members)
        parts = await asyncio.gather(
            *(member.transport.take_batch(flush) for member in members), return_exceptions=True
        )
        for member, part in zip(members, parts, strict=True):
            if isinstance(part, FetcherLostError):
                self._lose(member, part)
            elif isinstance(part, BaseException):
                raise part
            elif not member.is_lost:  # else its tasks have been given out again
                member.cpu = part.cpu
                if member.unfinished:
                    member.unfinished.difference_update([url_id for url_id, _ in part.outcomes])
                whole.add(part)
                whole.more |= member is not self._own and bool(member.unfinished)
        whole.lost, self._lost_ids = self._lost_ids, []
        if self._scaler is not None and self.members:
            self._scale_to(self._scaler.after_batch(len(whole.outcomes), self._fetching))
        return whole

    def check(self) -> None:
        """Raise the error that has made the pool unusable, if there is one."""
        if self._error is not None:
            raise self._error

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *self._closing, return_exceptions=True)
        await asyncio.gather(*(member.transport.close() for member in self.members))


def _keep(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
