"""The headers and bodies that handlers have lately given, until their requests are made."""

from typing import NamedTuple

from crawler.model.requests import Payload, Yielded

_MOST_BYTES = 48 << 20
_MOST_OF_A_PAGE = 16 << 20
_OVERHEAD = 500


class _OfPage(NamedTuple):
    payloads: dict[str, Payload]  # by URL
    seq: int  # the page's last event
    size: int
    until: float


class Payloads:
    def __init__(self) -> None:
        self._by_page: dict[int, _OfPage] = {}  # the oldest first
        self._size = 0

    def put(self, page: int, seq: int, yielded: list[Yielded], until: float) -> None:
        """The first ones, as far as there is room."""
        self.drop(page)
        payloads, size = dict[str, Payload](), 0
        for each in yielded:
            if each.payload and each.url not in payloads and size < _MOST_OF_A_PAGE:
                payloads[each.url] = each.payload
                size += _OVERHEAD + len(each.url) + len(each.payload.body)
                size += sum(len(value) for _, value in each.payload.headers)
        if payloads:
            self._by_page[page] = _OfPage(payloads, seq, size, until)
            self._size += size
        while self._size > _MOST_BYTES:
            self.drop(next(iter(self._by_page)))

    def take(self, page: int, url: str, now: float) -> tuple[Payload, int] | None:
        """Each is used once, since it may hold the time. It comes with its page's last event."""
        held = self._by_page.get(page)
        if held is None or now > held.until or (payload := held.payloads.pop(url, None)) is None:
            return None
        if not held.payloads:
            self.drop(page)
        return payload, held.seq

    def drop(self, page: int) -> None:
        if held := self._by_page.pop(page, None):
            self._size -= held.size
