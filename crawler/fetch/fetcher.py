"""The fetcher: takes visits, makes the requests, and keeps the bodies until they are taken."""

import hashlib
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from crawler.blame.spells.groups import is_start
from crawler.content import shells
from crawler.fetch import logged_out
from crawler.fetch.attempt import Attempts, UnreachableError
from crawler.fetch.config import LOCAL, FetcherConfig
from crawler.fetch.download import Downloads
from crawler.fetch.outbox import Outbox
from crawler.fetch.uploads import Uploads
from crawler.model import classify, urls
from crawler.model.events import Deferred, Failed, Fetched, Outcome, Unavailable, Unchanged, recast
from crawler.model.history import GoodBody
from crawler.model.losses import COMPARED_BYTES
from crawler.model.visit import (
    MaybeLoggedOut,
    OutcomeBatch,
    Report,
    RobotsFile,
    Session,
    Task,
    UnblamedFailure,
    Visit,
    WitnessAnswer,
)
from crawler.net.connection_pool import ConnectionPool
from crawler.schedule import robots
from crawler.store.bodies import catalog
from crawler.store.bodies.packs import PackWriter
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout

# A visit to a slow host hands the rest of its URLs back, so that other visits can share them.
_LONGEST_VISIT = 2.0
_LARGEST_SOFT_404 = 8 << 20
# "*" matches whatever a server has (RFC 9110, 13.1.2), so a probe gets a 304 and no body.
_ANY_BODY = GoodBody(seq=0, sha256="", etag="*")


class Fetcher:
    node = LOCAL
    silences = 0

    def __init__(self, config: FetcherConfig) -> None:
        settings = config.settings
        layout = Layout(Path(settings.store))
        self._token = robots.product_token(settings.fetch.user_agent)
        self._connections = ConnectionPool(settings, config.trusted, config.most_idle)
        self._index = Database.read(layout) if config.is_local else None
        spool, packs, self._scratch = layout.spool, layout.packs, None
        if config.storage is not None and not config.is_local:
            self._scratch = TemporaryDirectory(prefix="crawler-", ignore_cleanup_errors=True)
            spool = Path(self._scratch.name)
        # Packs on their way out lie among the spool files, so that the next start clears them.
        self._packs = PackWriter(spool if config.storage else packs)
        self._uploads = Uploads(config.storage, spool, self._packs) if config.storage else None
        self._outbox = Outbox(self._packs, self._known, is_far=bool(config.storage))
        self._last_visit = 0.0
        self._downloads = Downloads(spool, settings.fetch)
        self._attempts = Attempts(settings, self._connections, self._downloads, self._outbox)
        self._visiting: Counter[str] = Counter()
        self._told_to_wait: dict[str, float] = {}
        self._stopping = False

    def _known(self, hashes: list[str]) -> set[str]:
        known = catalog.known(self._index, hashes) if self._index else set()
        return known.union(filter(self._uploads.holds, hashes)) if self._uploads else known

    async def visit(self, visit: Visit) -> Report:
        self._visiting[visit.origin] += 1
        self._connections.resolver.share_with(visit.fetchers)
        try:
            report = await self._make(visit)
            if visit.session is not None:
                report.cookies, report.member_url = visit.session.renewed, visit.session.member_url
            return report
        finally:
            self._last_visit = time.monotonic()
            self._visiting[visit.origin] -= 1
            if not self._visiting[visit.origin]:
                del self._visiting[visit.origin]
                self._told_to_wait.pop(visit.origin, None)

    async def _make(self, visit: Visit) -> Report:
        if visit.purpose == "pages" and visit.tasks[0].request:
            return await self._page_request(visit.origin, visit.tasks[0], visit.session)
        if visit.purpose == "pages":
            return await self._pages(visit)
        if visit.purpose == "robots":
            return await self._robots(visit.tasks[0], visit.session)
        if visit.purpose == "connect":
            return Report(answered=int(await self._connections.can_reach(visit.origin)))
        if visit.purpose == "request":
            return await self._request(visit.origin, visit.tasks[0], visit.session)
        return await self._probe(visit.origin, visit.tasks[0], visit.session)

    async def _request(self, origin: str, task: Task, session: Session | None) -> Report:
        assert task.request is not None
        try:
            result, body = await self._attempts.peek(origin, task, task.request.most, session)
        except UnreachableError as error:
            return Report(trouble=UnblamedFailure(task, error.outcome, error.no_route))
        if isinstance(result, Task):
            return Report(answered=1, redirected=[result])
        answers = [WitnessAnswer(task, result, body)]
        if _needs_judgement(result) and not isinstance(result, Unavailable):
            return Report(trouble=UnblamedFailure(task, result), witness_answers=answers)
        return Report(answered=1, witness_answers=answers)

    async def _page_request(self, origin: str, task: Task, session: Session | None) -> Report:
        """What an app's own calls come to is the app's affair, unless the host is down or throttles."""
        try:
            outcome, body = await self._attempts.ask_for_page(origin, task, session)
        except UnreachableError as error:
            if isinstance(error.outcome, Failed):
                return Report(trouble=UnblamedFailure(task, error.outcome, error.no_route))
            outcome, body = error.outcome, None
        if outcome.reason == "throttled":
            return Report(trouble=UnblamedFailure(task, outcome))
        if outcome.reason == "unauthorized" and session and session.login_page.place:
            return Report(doubted=MaybeLoggedOut(task, outcome, None))
        answer = WitnessAnswer(task, outcome, body)
        return Report(answered=int(body is not None), witness_answers=[answer])

    async def _pages(self, visit: Visit) -> Report:
        report, origin, outbox, began = Report(), visit.origin, self._outbox, time.monotonic()
        session = visit.session
        for index, task in enumerate(visit.tasks):
            if outbox.full:
                await outbox.wait_for_room()
            if (
                self._stopping
                or self._told_to_wait.get(origin, 0) > began
                or (index and time.monotonic() - began > _LONGEST_VISIT)
            ):
                report.unreached = visit.tasks[index:]
                break
            asked_after = time.monotonic() - began
            try:
                if task.id is None:
                    await self._ask_witness(report, origin, task, session)
                else:
                    result = await self._attempts.fetch(origin, task, session)
                    if not (
                        session
                        and session.is_login
                        and logged_out.is_sign(session.login_page, task, result)
                    ):
                        self._route_result(report, origin, task, result)
                    elif isinstance(result, Task):
                        report.doubted = MaybeLoggedOut(task, None, result)
                    else:
                        report.doubted = MaybeLoggedOut(task, result, None)
            except UnreachableError as error:
                report.trouble = UnblamedFailure(task, error.outcome, error.no_route)
            # Signed links that were collected in a run would wait for each other, and expire.
            if (
                report.trouble is not None
                or report.doubted is not None
                or report.settled
                or (report.redirected and (report.redirected[-1].is_signed or task.payload))
            ):
                report.unreached = visit.tasks[index + 1 :]
                break
            report.last_asked_after = asked_after
        return report

    def _route_result(
        self, report: Report, origin: str, task: Task, result: Outcome | Task
    ) -> None:
        if isinstance(result, Task):
            report.redirected.append(result)
        elif isinstance(result, (Fetched, Unchanged)):
            self._outbox.add_outcome(task, result)
            if task.can_be_witness:
                if task.is_signed:
                    if urls.origin_of(task.url) != origin:
                        report.good_via = task.url
                elif is_start(task):
                    report.good_start = task.target
                else:
                    report.good_url = task.target
        elif task.has_waited and isinstance(result, Unavailable):
            report.redirected.append(task.restarted())
            return
        elif _needs_judgement(result):
            report.trouble = UnblamedFailure(task, result)
            if result.reason == "throttled":
                self.stop_asking(origin)
            return
        elif task.payload and classify.may_be_stale(result):
            report.settled.append((task, result))  # where it can still be taken back
        else:
            self._outbox.add_outcome(task, result)
        report.answered += 1

    async def _ask_witness(
        self, report: Report, origin: str, task: Task, session: Session | None
    ) -> None:
        most = COMPARED_BYTES if task.suspicion is None else _LARGEST_SOFT_404
        result, start = await self._attempts.peek(origin, task, most, session)
        if isinstance(result, Task) or result.reason == "throttled":
            self._route_result(report, origin, task, result)
            return
        if isinstance(result, Fetched) and len(start) <= most:
            sha256 = hashlib.sha256(start).hexdigest()
            kind = Unchanged if task.body and task.body.sha256 == sha256 else Fetched
            result = recast(result, kind, sha256=sha256, size=len(start))
        if classify.is_html(result.content_type):
            result = replace(result, looks_empty=shells.looks_empty(start))
        sample = start[:COMPARED_BYTES] if isinstance(result, Fetched) else None
        report.witness_answers.append(WitnessAnswer(task, result, sample))
        report.answered += not _needs_judgement(result)

    async def _probe(self, origin: str, task: Task, session: Session | None) -> Report:
        task.body = replace(_ANY_BODY, final_url=task.target)
        try:
            result, _ = await self._attempts.peek(origin, task, 0, session)
        except UnreachableError as error:
            return Report(trouble=UnblamedFailure(task, error.outcome, error.no_route))
        if isinstance(result, Task) or not _needs_judgement(result):
            return Report(answered=1)
        return Report(trouble=UnblamedFailure(task, result))

    async def _robots(self, first: Task, session: Session | None) -> Report:
        """RFC 9309, 2.3.1: a 4xx allows everything; a 5xx, or no answer, allows nothing yet."""
        result: Outcome | Task = first
        while isinstance(result, Task):
            task = result
            try:
                result, content = await self._attempts.peek(
                    urls.origin_of(task.target), task, robots.MAX_SIZE, session
                )
            except UnreachableError as error:
                result = error.outcome
                # Where it only moves to https, the fault is the one that its pages would meet.
                moved = urls.hostname_of(urls.origin_of(task.target)) != urls.hostname_of(
                    urls.origin_of(first.target)
                )
                if result.blame != "us" and task.hops and (moved or result.kind != "failed"):
                    result = _robots_unreachable(result)
                return Report(trouble=UnblamedFailure(first, result, error.no_route))
        status = result.status
        if status is None or (status >= 500 and status != 999 and result.reason == "blocked"):
            return Report(trouble=UnblamedFailure(first, result))
        if status in (408, 429) or 500 <= status < 600:
            return Report(trouble=UnblamedFailure(first, _robots_unreachable(result)))
        rules = robots.select_rules(content, self._token) if content else ""
        return Report(answered=1, robots=RobotsFile(result.at, status, rules))

    def stop_asking(self, origin: str | None) -> None:
        if origin is None:
            self._stopping = True
        elif origin in self._visiting:
            self._told_to_wait[origin] = time.monotonic()

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        batch = await self._outbox.take_batch()
        if self._uploads is not None:
            idle_for = 0.0 if self._visiting else time.monotonic() - self._last_visit
            batch = await self._uploads.pass_on(batch, idle_for=idle_for, flush=flush)
            self._outbox.block(self._uploads.is_blocked)
        elif flush:
            self._packs.close()
        batch.cpu = time.process_time()
        batch.received, batch.downloads = self._downloads.take_progress()
        return batch

    async def close(self) -> None:
        await self._connections.close()
        self._packs.close()
        for part in (self._index, self._uploads):
            if part is not None:
                part.close()
        if self._scratch is not None:
            self._scratch.cleanup()


def _needs_judgement(outcome: Outcome) -> bool:
    if isinstance(outcome, Failed):
        # With a hash, the host has answered, and the next attempt tells whether that was all.
        return outcome.reason != "redirect_loop" and outcome.sha256 is None
    return outcome.reason in ("throttled", "forbidden", "blocked")


def _robots_unreachable(outcome: Outcome) -> Outcome:
    why = f"answered {outcome.status}" if outcome.status else f"redirects: {outcome.detail}"
    deferred = Deferred(at=outcome.at, reason="robots_unreachable", detail=f"robots.txt {why}")
    return replace(deferred, status=outcome.status, retry_at=outcome.retry_at)
