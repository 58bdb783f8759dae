"""Starting a process of our own quickly."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
        gc.enable()
        if is_hidden:
            del sys.modules["rich"]
        del os.environ["SSL_CERT_FILE"]
        if certificates is not None:
            os.environ["SSL_CERT_FILE"] = certificates
