"""A sixth of the time that a crawl takes to start can be saved."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Imports make no garbage. structlog loads rich if it can, for a renderer that we don't use."""
    gc.disable()
    is_hidden = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        gc.enable()
        if is_hidden:
            del sys.modules["rich"]
