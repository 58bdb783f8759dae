"""One request for one URL, from its bytes to an outcome or to the next hop of a redirect."""

import asyncio
import math
import time
from contextlib import aclosing, suppress
from typing import Any

import aiofiles
from msgspec.structs import replace

from crawler.blame.network import RESOLVER
from crawler.content import readable, shells
from crawler.content.documents import MAX_BYTES
from crawler.fetch import logged_out, redirects
from crawler.fetch.download import Downloads, Received, continues
from crawler.fetch.outbox import Outbox, discard
from crawler.model import classify
from crawler.model.events import Failed, Fetched, Outcome, Rejected, Unchanged
from crawler.model.links import Role
from crawler.model.settings import Settings
from crawler.model.visit import Session, Task
from crawler.net import body as bodies
from crawler.net import response
from crawler.net.connection_pool import ConnectionPool
from crawler.net.errors import (
    NETWORK_ERRORS,
    FetchError,
    UnansweredError,
    UnprovenEndError,
    connect_failure,
    transfer_failure,
)
from crawler.net.http_connection import HttpConnection
from crawler.net.request import Requests, has_validators
from crawler.net.response import Head
from crawler.schedule import robots
from crawler.store.bodies.packs import HEADER, NewBody
from crawler.store.bodies.spool import Digests, Spool
from crawler.store.db.disk import disk_errors

# An unwanted body this small is read anyway, as that is cheaper than a new connection.
_WORTH_DRAINING = 64 << 10
_DRAIN_TIME = 0.5


class UnreachableError(Exception):
    """No request could be sent."""

    def __init__(self, outcome: Outcome, no_route: bool) -> None:
        self.outcome, self.no_route = outcome, no_route


class Attempts:
    def __init__(
        self, settings: Settings, connections: ConnectionPool, downloads: Downloads, outbox: Outbox
    ) -> None:
        self._limits = settings.fetch
        self._token = robots.product_token(settings.fetch.user_agent)
        self._requests = Requests(settings)
        self._connections = connections
        self._downloads = downloads
        self._outbox = outbox
        self._clock = asyncio.get_running_loop().time

    async def fetch(self, origin: str, task: Task, session: Session | None) -> Outcome | Task:
        """Raises UnreachableError. A task that comes back is the next hop."""
        spool = await self._downloads.recover(task) if self._downloads.may_resume(task) else None
        started, connection, status = time.time(), None, None
        try:
            connection, head = await self._ask(origin, task, spool, session)
            if spool is not None and head.code in (206, 416) and not continues(spool, head):
                self._connections.discard(connection)
                spool.remove()
                connection = spool = None
                connection, head = await self._ask(origin, task, None, session)
            status = head.code
            if spool is not None and status in (200, 404, 410):
                spool.remove()
            verdict = classify.by_head(status, head.headers)
            if verdict is None and (status != 206 or spool or _is_whole(head)):
                resumed = spool if status == 206 else None
                if outcome := await self._take_body(
                    connection, task, head, started, resumed, session
                ):
                    return outcome
                result: Outcome | Task = Fetched(**self._facts(task, head, started))
            else:
                result = self._without_body(task, head, verdict, started)
            await self._drain(connection, head)
            return result
        except NETWORK_ERRORS as error:
            now = time.time()
            outcome = transfer_failure(error, now, status)
            return replace(outcome, elapsed_ms=int((now - started) * 1000))
        finally:
            if connection is not None:
                self._connections.release(connection)

    async def _take_body(
        self,
        connection: HttpConnection,
        task: Task,
        head: Head,
        started: float,
        resumed: Spool | None,
        session: Session | None,
    ) -> Outcome | None:
        """None if the body is wanted neither for the store nor for its links."""
        role, first = task.role, head
        if resumed is not None and resumed.resumable is not None:
            first = response.as_first_sent(head, resumed.resumable.headers)
        is_kept = self._limits.bodies and role != Role.CHECK
        is_read = role and readable.is_readable(
            role, first.content_type, task.target, readable.next_page(first.text)
        )
        if not (is_kept or is_read):
            return None
        received = await self._downloads.receive(connection, task, head, resumed)
        if not (received.is_proven or _is_confirmed(task, received.digests)):
            discard(received.content)
            outcome = transfer_failure(UnprovenEndError(), now := time.time(), head.code)
            sha256, elapsed_ms = received.digests.sha256.hexdigest(), int((now - started) * 1000)
            return replace(outcome, sha256=sha256, elapsed_ms=elapsed_ms)
        content = await _content(received) if is_read else None
        facts = self._facts(task, first, started)
        if (
            session
            and session.is_login
            and isinstance(body := received.content, bytes)
            and (sign := logged_out.sign_in_body(session, task, Fetched(**facts), body))
        ):
            return Rejected(reason="login_page", detail=sign, **facts)
        if resumed is not None:
            facts["detail"] = "resumed"
        if is_kept:
            outcome = self._keep(task, first, received, facts)
        else:
            discard(received.content)
            outcome = Fetched(**facts)
        if content is not None and role and isinstance(outcome, Fetched):
            self._outbox.add_page(task, role, outcome, content)
        return outcome

    async def peek(
        self, origin: str, task: Task, most: int, session: Session | None
    ) -> tuple[Outcome | Task, bytes]:
        """Like `fetch`, but store nothing, and return the start of the body."""
        if origin == RESOLVER:
            return await self._ask_resolver(), b""
        result, content, is_proven = await self._peek_once(origin, task, most, session)
        if is_proven or task.request is not None:
            return result, content
        # Nothing remembers a peek, so the second attempt follows at once.
        again, other, is_proven = await self._peek_once(origin, task, most, session)
        if is_proven or other == content:
            return again, other
        if other.startswith(content) or content.startswith(other):
            return transfer_failure(UnprovenEndError(), time.time(), None), b""
        # The body is made anew for each request, so no two attempts would ever agree.
        return (again, other) if len(other) >= len(content) else (result, content)

    async def ask_for_page(
        self, origin: str, task: Task, session: Session | None
    ) -> tuple[Outcome, bytes | None]:
        """A rendered page's request. Any whole answer comes with its body, and a redirect is one."""
        request, connection, content = task.request, None, bytearray()
        assert request is not None
        try:
            async with asyncio.timeout(request.time_limit):
                connection, head = await self._ask(origin, task, None, session)
                with suppress(UnprovenEndError):  # a browser would take it too
                    async with aclosing(bodies.pieces(connection, head, self._limits)) as pieces:
                        async for piece in pieces:
                            content += piece
                            if len(content) > request.most:
                                raise bodies.too_large(request.most)
        except TimeoutError:
            return Failed(at=time.time(), reason="timeout"), None
        except NETWORK_ERRORS as error:
            return transfer_failure(error, time.time(), None), None
        finally:
            if connection is not None:
                self._connections.release(connection)
        now, (kind, reason) = (
            time.time(),
            classify.by_head(head.code, head.headers) or (Fetched, None),
        )
        # A session's cookies reach the page only from its jar. A throttling answer is stored.
        hides_cookies = (session and not task.anonymous) or reason == "throttled"
        headers = response.header_text(head) if hides_cookies else head.text
        retry_at = classify.retry_at(head.headers.get("retry-after"), now, head.headers.get("date"))
        outcome = kind(at=now, reason=reason, status=head.code, headers=headers, retry_at=retry_at)
        return outcome, bytes(content)

    async def _ask_resolver(self) -> Outcome:
        if await self._connections.can_reach(RESOLVER):
            return Fetched(at=time.time())
        return Failed(
            at=time.time(), reason="dns", detail="the resolver does not answer", blame="us"
        )

    async def _peek_once(
        self, origin: str, task: Task, most: int, session: Session | None
    ) -> tuple[Outcome | Task, bytes, bool]:
        """The last item is False if the body may have been cut without a sign."""
        started, connection, content, is_proven = time.time(), None, bytearray(), True
        try:
            connection, head = await self._ask(origin, task, None, session)
            verdict = classify.by_head(head.code, head.headers)
            result: Outcome | Task = Fetched(**self._facts(task, head, started))
            if verdict is not None:
                result = self._without_body(task, head, verdict, started)
            if not most or isinstance(result, Task) or (verdict and task.request is None):
                await self._drain(connection, head)
                return result, b"", True
            try:
                async with aclosing(bodies.pieces(connection, head, self._limits)) as pieces:
                    async for piece in pieces:
                        content += piece
                        if len(content) > most:
                            break
            except UnprovenEndError:
                is_proven = False
            return result, bytes(content), is_proven
        except NETWORK_ERRORS as error:
            return transfer_failure(error, time.time(), None), b"", True
        finally:
            if connection is not None:
                self._connections.release(connection)

    async def _ask(
        self, origin: str, task: Task, spool: Spool | None, session: Session | None
    ) -> tuple[HttpConnection, Head]:
        resume = None
        if spool is not None and spool.resumable is not None:
            resume = spool.digests.size, spool.resumable.validator
        # A request that changes something is never sent twice, so it takes a new connection.
        is_safe = task.request is None or task.request.method == "GET"
        is_guarded = task.request is not None and task.request.is_guarded
        may_reuse = is_safe and not (task.retrying or is_guarded)
        connection = self._connections.reuse(origin) if may_reuse else None
        while True:
            connection = connection or await self._connect(origin, is_guarded=is_guarded)
            connection.deadline = self._clock() + min(self._limits.timeout, self._limits.deadline)
            try:
                head = await connection.ask(self._requests.build(connection, task, resume, session))
            except BaseException as error:
                self._connections.discard(connection)
                # A server may close a kept-alive connection at any moment (RFC 9112, 9.3.1),
                # and stray bytes of the last response may arrive after this request has left.
                if not connection.used or not isinstance(error, UnansweredError):
                    raise
                connection = None
                continue
            connection.used = True
            if head.code == 407 and connection.proxy is not None:
                self._connections.discard(connection)
                raise FetchError("connection", "the proxy answered 407", "us")
            if session is not None and session.origin == origin and not task.anonymous:
                session.renewed += redirects.cookies_set_by(task.target, head)
            # A rendered page needs its headers whole. They are stored only to show a host's trouble.
            is_stored = task.request is None or head.code >= 400
            if is_stored and (session or task.login or task.payload or self._requests.has_secrets):
                head.text = self._requests.without_secrets(head.text, task, session)
            return connection, head

    async def _connect(self, origin: str, *, is_guarded: bool) -> HttpConnection:
        started = self._clock()
        try:
            return await self._connections.connect(origin, is_guarded=is_guarded)
        except NETWORK_ERRORS as error:
            proxied = self._connections.is_proxied(origin)
            outcome, no_route = connect_failure(error, time.time(), proxied=proxied)
            elapsed_ms = math.ceil((self._clock() - started) * 1000)
            raise UnreachableError(replace(outcome, elapsed_ms=elapsed_ms), no_route) from None

    async def _drain(self, connection: HttpConnection, head: Head) -> None:
        """The outcome is fixed by now. A fault here costs only the connection."""
        if connection.has_whole_body:
            connection.take()
        elif (head.length or _WORTH_DRAINING) < _WORTH_DRAINING:
            connection.deadline = self._clock() + _DRAIN_TIME
            with suppress(FetchError):
                while await connection.read():
                    pass

    def _facts(self, task: Task, head: Head, started: float) -> dict[str, Any]:
        now = time.time()
        facts = {
            "at": now,
            "status": head.code,
            "elapsed_ms": int((now - started) * 1000),
            "headers": response.header_text(head),
            "content_type": head.content_type,
        }
        if task.hops:
            facts |= {"final_url": task.target, "redirects": task.hops}
        if "x-robots-tag" in head.headers:
            facts["opt_outs"] = classify.opt_outs(head.headers.getall("x-robots-tag"), self._token)
        return facts

    def _keep(self, task: Task, head: Head, received: Received, facts: dict[str, Any]) -> Outcome:
        digests, content_type = received.digests, facts["content_type"]
        sha256 = digests.sha256.hexdigest()
        kind: type[Outcome] = Unchanged if task.body and task.body.sha256 == sha256 else Fetched
        if task.checksum is not None:
            if (found := _checksum(digests)) != task.checksum:
                kind, facts["reason"] = Rejected, "checksum_mismatch"
                facts["detail"] = f"the list says {task.checksum}, the body is {found}"
        elif classify.is_html_in_place_of_file(task.url, content_type, digests.start):
            kind, facts["reason"], facts["detail"] = Rejected, "wrong_type", "an HTML page"
        if isinstance(received.content, bytes) and classify.is_html(content_type):
            facts["looks_empty"] = shells.looks_empty(received.content)
        if kind is Unchanged:
            discard(received.content)
        else:
            self._outbox.add_body(NewBody(sha256, received.content, classify.is_text(content_type)))
        return kind(
            sha256=sha256,
            size=digests.size,
            etag=head.headers.get("etag"),
            last_modified=head.headers.get("last-modified"),
            checksum=task.checksum,
            **facts,
        )

    def _without_body(
        self, task: Task, head: Head, verdict: classify.Classification | None, started: float
    ) -> Outcome | Task:
        facts = self._facts(task, head, started)
        if head.code == 304 and task.body is not None and has_validators(task):
            return Unchanged(
                sha256=task.body.sha256,
                etag=head.headers.get("etag") or task.body.etag,
                last_modified=head.headers.get("last-modified") or task.body.last_modified,
                checksum=task.checksum,
                **facts,
            )
        if head.code in classify.REDIRECTS and (location := response.location(head)):
            return redirects.follow(task, head, location, facts)
        kind, reason = verdict or (Failed, "protocol")
        if reason == "protocol":
            facts["detail"] = f"status {head.code} makes no sense here"
        if kind.kind == "deferred":
            wait, date = head.headers.get("retry-after"), head.headers.get("date")
            facts["retry_at"] = classify.retry_at(wait, facts["at"], date)
        return kind(reason=reason, **facts)


async def _content(received: Received) -> bytes:
    """As much of a body as shows the parser whether it is too large."""
    if isinstance(received.content, bytes):
        return received.content
    with disk_errors("read a large body"):
        async with aiofiles.open(received.content, "rb") as file:
            await file.seek(HEADER.size)
            return await file.read(MAX_BYTES + 1)


def _checksum(digests: Digests) -> str:
    if digests.md5 is not None:
        return f"md5:{digests.md5.hexdigest()}"
    return f"sha256:{digests.sha256.hexdigest()}"


def _is_confirmed(task: Task, digests: Digests) -> bool:
    """Whether a body that may have been cut is known from elsewhere to be whole (RFC 9112, 9.8)."""
    stored = task.body.sha256 if task.body and task.conditional else None
    sha256 = digests.sha256.hexdigest()
    return sha256 in (task.unproven, stored) or _checksum(digests) == task.checksum


def _is_whole(head: Head) -> bool:
    span = response.content_range(head)
    return span is not None and (span[0], span[1] + 1) == (0, span[2])
