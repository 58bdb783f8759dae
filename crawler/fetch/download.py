"""Receiving a body: in memory while it is small, spooled when it is not, resumed when it was cut."""

import time
from contextlib import aclosing, suppress
from pathlib import Path

from anyio import to_thread
from msgspec import Struct

from crawler.errors import StoreError
from crawler.model.settings import Fetch
from crawler.model.summary import Download
from crawler.model.visit import Task
from crawler.net import body as bodies
from crawler.net import response
from crawler.net.decoding import decoder_for
from crawler.net.errors import NETWORK_ERRORS, FetchError, UnprovenEndError
from crawler.net.http_connection import HttpConnection
from crawler.net.request import is_gzip_file
from crawler.net.response import Head
from crawler.store.bodies.packs import OWN_PACK_FROM
from crawler.store.bodies.spool import Digests, Resumable, Spool, resumable_ids

_BLOCK = 2 << 20  # each block costs three calls in other threads
_WORTH_A_FILE = 32 << 10
_MOST_IN_MEMORY = 48 << 20
_SHOWN_AFTER = 0.5


class Received(Struct, gc=False):
    content: bytes | Path
    digests: Digests
    is_proven: bool = True  # if not, it may be only the start of what was sent


class _Transfer(Struct, eq=False, gc=False):
    url: str
    size: int
    total: int | None
    resumed_at: int
    began: float
    heard_at: float


def wants_md5(task: Task) -> bool:
    return task.checksum is not None and task.checksum.startswith("md5:")


def _place(task: Task) -> str:
    """The query is left out, because that of a signed URL is new each time."""
    return task.target.partition("?")[0]


def _is_encoded(task: Task, head: Head) -> bool:
    if "content-encoding" not in head.headers:
        return False
    label = ",".join(head.headers.getall("content-encoding")).lower()
    if label in ("gzip", "x-gzip") and is_gzip_file(task):
        return False
    return decoder_for(label) is not None


def continues(spool: Spool, head: Head) -> bool:
    """Whether a response is exactly the rest of the spooled body (RFC 9110, 15.3.7.3)."""
    known, span = spool.resumable, response.content_range(head)
    if known is None or span is None:
        return False
    coding = head.headers.get("content-encoding")
    if coding is not None and f"content-encoding: {coding}".lower() not in known.headers.lower():
        return False
    first, last, total = span
    name = "etag" if "etag" in head.headers else "last-modified"
    return (
        (first, last + 1) == (spool.digests.size, total)
        and known.total in (None, total)
        and head.headers.get(name) in (None, known.validator)
    )


class Downloads:
    def __init__(self, folder: Path, limits: Fetch) -> None:
        self._folder = folder
        self._limits = limits
        self._left_over = resumable_ids(folder)
        self._in_memory = 0
        self._received = 0
        self._transfers: set[_Transfer] = set()

    def take_progress(self) -> tuple[int, list[Download]]:
        """The bytes that have arrived since the last call, and the bodies that take a while."""
        received, self._received, now = self._received, 0, time.monotonic()
        return received, [
            Download(t.url, t.size, t.total, t.resumed_at, now - t.began, now - t.heard_at)
            for t in self._transfers
            if now - t.began >= _SHOWN_AFTER
        ]

    def may_resume(self, task: Task) -> bool:
        return task.is_get and (task.retrying or task.url_id in self._left_over)

    async def recover(self, task: Task) -> Spool | None:
        if not (self._folder / f"{task.id}.json").exists():
            return None
        self._left_over.add(task.url_id)
        return await to_thread.run_sync(
            lambda: Spool.recover(self._folder, task.url_id, _place(task), md5=wants_md5(task))
        )

    async def receive(
        self, connection: HttpConnection, task: Task, head: Head, spool: Spool | None
    ) -> Received:
        """Read a body, or the rest of `spool`'s. What a fault leaves is kept, if it can resume."""
        limit, length = self._limits.max_size, head.length
        digests = spool.digests if spool else Digests(md5=wants_md5(task))
        encoded = spool is None and _is_encoded(task, head)
        size = digests.size
        if length is not None and not encoded:
            if size + length > limit:
                if spool is not None:
                    spool.remove()
                raise bodies.too_large(limit)
            if connection.has_whole_body and spool is None:
                content = connection.take()
                self._received += len(content)
                digests.update(content)
                return Received(content, digests)
        is_part = head.code == 206 and not encoded
        expected = span[2] if is_part and (span := response.content_range(head)) else None
        validator = None if encoded or not task.is_get else response.strong_validator(head)
        can_resume = spool is not None or validator is not None
        spill_at = _BLOCK if spool or (length or 0) >= OWN_PACK_FROM else OWN_PACK_FROM
        waiting: list[bytes] = []
        held, is_proven, now = 0, True, time.monotonic()
        total = None if length is None else size + length
        self._transfers.add(transfer := _Transfer(task.target, size, total, size, now, now))

        def count(arrived: int) -> None:
            """As on the wire, since a Content-Length says nothing of the decoded size."""
            self._received += arrived
            transfer.size, transfer.heard_at = transfer.size + arrived, time.monotonic()

        async def spill() -> Spool:
            nonlocal spool, held, spill_at
            if spool is None:
                spool, spill_at = Spool(self._folder, task.url_id, digests), _BLOCK
                spool.remove()
                if validator is not None:
                    headers = response.header_text(head)
                    spool.resumable = Resumable(_place(task), validator, length, headers)
                    self._left_over.add(task.url_id)
            block = b"".join(waiting)
            waiting.clear()
            await spool.write(block)
            self._in_memory -= held
            held = 0
            return spool

        try:
            try:
                pieces = bodies.pieces(
                    connection, head, self._limits, decode=encoded, on_read=count
                )
                async with aclosing(pieces):
                    async for piece in pieces:
                        size += len(piece)
                        if size > limit:
                            raise bodies.too_large(limit)
                        waiting.append(piece)
                        held += len(piece)
                        self._in_memory += len(piece)
                        crowded = self._in_memory > _MOST_IN_MEMORY and held >= 4 * _WORTH_A_FILE
                        if held >= spill_at or crowded:
                            await spill()
            except UnprovenEndError:
                is_proven = expected is not None
            if expected not in (None, size):
                raise FetchError("truncated", "the range and the file did not end together")
            if spool is None:
                content = b"".join(waiting)
                digests.update(content)
                return Received(content, digests, is_proven)
            self._left_over.discard(task.url_id)
            return Received(await (await spill()).finish(), digests, is_proven)
        except NETWORK_ERRORS as error:
            is_cut = getattr(error, "reason", None) != "too_large"
            if is_cut and size >= _WORTH_A_FILE and can_resume:
                await spill()
            elif spool is not None:
                spool.remove()
            raise
        finally:
            self._transfers.remove(transfer)
            self._in_memory -= held
            if spool is not None:
                with suppress(StoreError):  # only after another error, which matters more
                    await spool.close()
