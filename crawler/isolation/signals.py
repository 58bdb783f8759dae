"""Keeping a signal to stop out of a step that must not be cut short."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal


@contextmanager
def stops_held_back() -> Iterator[None]:
    """They arrive when the block ends. Threads and processes that it starts never get them."""
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def loop_in_thread(*, use_uvloop: bool = False) -> Iterator["BlockingPortal"]:
    from anyio.from_thread import start_blocking_portal

    with ExitStack() as stack:
        with stops_held_back():  # interrupted while it starts, anyio waits for the thread for ever
            portal = stack.enter_context(
                start_blocking_portal("asyncio", {"use_uvloop": use_uvloop})
            )
        yield portal
