"""How the browser's side has a request made."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from crawler.model.page_requests import PageRequest, PageResponse


class Exchange(NamedTuple):
    """A request under way. `started` is done once it no longer waits for its host's turn."""

    started: asyncio.Future[None]
    response: asyncio.Future[PageResponse]


Send = Callable[[PageRequest], Exchange]
