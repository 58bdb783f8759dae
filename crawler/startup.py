"""Setting up a process that is ours alone."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_ARENA_MAX = -8


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Saves a quarter of the time that a crawl takes to start."""
    gc.disable()  # imports make no garbage
    # structlog loads rich if it can, for a renderer that we don't use.
    is_hidden = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    # aiohttp reads the system's certificates twice, for TLS contexts that we don't use either.
    certificates = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        yield
    finally:
        collect_seldom()  # or the next collection would go over all of it
        gc.enable()
        if is_hidden:
            del sys.modules["rich"]
        del os.environ["SSL_CERT_FILE"]
        if certificates is not None:
            os.environ["SSL_CERT_FILE"] = certificates


def collect_seldom() -> None:
    """What exists by now is never garbage, and little of what we make is in cycles."""
    gc.freeze()
    gc.set_threshold(20_000)


def tune_interpreter() -> None:
    """For a crawl. Threads that wait for the GIL get it sooner."""
    collect_seldom()
    sys.setswitchinterval(0.001)
    if sys.platform == "linux":
        import ctypes

        # By default each thread keeps the memory that it has freed, about 20 MB in all.
        with suppress(AttributeError):  # only glibc has this
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
