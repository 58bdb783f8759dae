"""Keeping a signal to stop out of a step that must not be cut short."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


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
