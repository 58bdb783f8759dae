"""A Scrapling spider that saves each body of a list to a file. It runs in its own environment.

Arguments: LIST CONCURRENCY PER_HOST
"""

# mypy: disable-error-code="import-not-found, misc"

import itertools
import logging
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from scrapling.fetchers import FetcherSession
from scrapling.spiders import Response, SessionManager, Spider


class Saver(Spider):
    name = "saver"
    start_urls = Path(sys.argv[1]).read_text().split()
    concurrent_requests, concurrent_requests_per_domain = map(int, sys.argv[2:])
    logging_level = logging.ERROR
    max_blocked_retries = 0  # it would ask three more times for each 403
    numbers = itertools.count()

    def configure_sessions(self, manager: SessionManager) -> None:
        # By default it makes up a browser's headers for each request.
        manager.add("default", FetcherSession(impersonate=None, stealthy_headers=False))

    async def parse(self, response: Response) -> AsyncIterator[None]:
        if response.status == 200:
            Path(str(next(self.numbers))).write_bytes(response.body)
        yield None


if __name__ == "__main__":
    Saver().start(use_uvloop=True)
