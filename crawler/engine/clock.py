"""The engine's time: the wall clock as it was at the start, counted on steadily from there."""

import asyncio
import time
from contextlib import suppress


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    @property
    def jump(self) -> float:
        """How far the wall clock has been set, or the machine has slept, since the start."""
        return time.time() - self.now()


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
