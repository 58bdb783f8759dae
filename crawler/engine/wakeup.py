"""How the other parts tell the producer that it has something to do."""

import asyncio


class Wakeup:
    def __init__(self) -> None:
        self.event = asyncio.Event()
        self.has_store_changed = True

    def frontier_wants_more(self) -> None:
        self.event.set()

    def store_changed(self) -> None:
        self.has_store_changed = True
        self.event.set()
