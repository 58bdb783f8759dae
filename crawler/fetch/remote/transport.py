"""How the pool reaches a fetcher, wherever that runs."""

from typing import Protocol

from crawler.model.visit import OutcomeBatch, Report, Visit


class FetcherLostError(Exception):
    """The fetcher died or was cut off. Nothing more that it says will be heard."""


class FetcherBugError(Exception):
    """An exception that nothing expected, in another process. The message is its traceback."""


class Transport(Protocol):
    silences: int  # how often it was found out of reach
    node: str  # fetchers of one node share a network

    async def visit(self, visit: Visit) -> Report: ...

    async def take_batch(self, flush: bool) -> OutcomeBatch:
        """With `flush`, nothing is kept back, and the next body starts a new pack."""

    def stop_asking(self, origin: str | None) -> None:
        """Have the visits under way to an origin, or all visits for good, start no more requests."""

    async def close(self) -> None: ...
