"""The answers that pages share, such as a site's scripts, within a bound."""

import asyncio
import time
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from crawler.model.page_requests import PageRequest, PageResponse
from crawler.render import rules
from crawler.render.exchange import Exchange, Send

_MOST_BYTES = 64 << 20
_OVERHEAD = 4096  # what an answer's headers and objects count for


class _Entry(NamedTuple):
    exchange: Exchange
    asked_at: float
    expires: float = float("inf")
    size: int = 0  # until it is answered


class SharedAnswers:
    def __init__(self, send: Send, most_bytes: int = _MOST_BYTES) -> None:
        self._send = send
        self._room = most_bytes
        self._entries: dict[Hashable, _Entry] = {}  # the least recently used first

    def send(self, request: PageRequest, newer_than: float) -> Exchange:
        """A page that is rendered again names its last time, and gets no answer from before it."""
        key, now = rules.sharing_key(request), time.time()
        if key is None:
            return self._send(request)
        entry = self._remove(key)
        is_usable = entry is not None and newer_than < entry.asked_at and now < entry.expires
        # Only its answer tells whether data may be shared.
        if entry is None or not is_usable or (request.kind == "data" and not entry.size):
            entry = _Entry(self._send(request), now)
            entry.exchange.response.add_done_callback(partial(self._keep, key, request, entry))
        self._add(key, entry)
        return entry.exchange

    def _keep(
        self, key: Hashable, request: PageRequest, entry: _Entry, done: asyncio.Future[PageResponse]
    ) -> None:
        if self._entries.get(key) is not entry:
            return
        self._remove(key)
        if not done.cancelled() and (lasts := rules.sharing_time(request, done.result())):
            size = len(done.result().body) + _OVERHEAD
            self._add(key, entry._replace(expires=time.time() + lasts, size=size))

    def _add(self, key: Hashable, entry: _Entry) -> None:
        self._entries[key] = entry
        self._room -= entry.size
        while self._room < 0:
            self._remove(next(iter(self._entries)))

    def _remove(self, key: Hashable) -> _Entry | None:
        entry = self._entries.pop(key, None)
        self._room += entry.size if entry else 0
        return entry
