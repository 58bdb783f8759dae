"""What a run has done so far. It outlasts a reload, which starts the crawl anew."""

import time
from collections import Counter

from crawler.engine.notes import HandlerFailures, RenderNotes
from crawler.observe.logs import Log


class RunTotals:
    def __init__(self, log: Log) -> None:
        self.observations: Counter[str] = Counter()  # by kind
        self.bytes_received = 0
        self.bytes_stored = 0
        self.handler_failures = HandlerFailures(log)
        self.renders = RenderNotes(log)
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started
