"""Structured logs that can't hold up, or change the outcome of, a crawl."""

import logging
import os
import queue
import select
import threading
import time
from collections import Counter
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from typing import Any, Self

import msgspec
import structlog

from crawler.model import text
from crawler.model.secrets import mask_secrets

# Of each event name, this many lines at once and then this many a second. Debug level has no limit.
_BURST, _SUSTAINED = 500, 5
_MOST_WAITING = 10_000
_PATIENCE_AT_EXIT = 2.0

_LogFields = MutableMapping[str, Any]
Sink = Callable[[str], None]


class BackgroundSink:
    """Writes to a descriptor from a thread. Lines that a slow or closed pipe won't take are dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.dropped = 0
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def __call__(self, line: str) -> None:
        if self._lines.qsize() >= _MOST_WAITING:
            with suppress(queue.Empty):
                self._lines.get_nowait()  # the oldest, so that the last line is the run's result
                self.dropped += 1
        self._lines.put(line)

    def _write_lines(self) -> None:
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode(errors="replace")
            with suppress(OSError):
                while data:
                    try:
                        data = data[os.write(self._descriptor, data) :]
                    except BlockingIOError:
                        select.select([], [self._descriptor], [])

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(_PATIENCE_AT_EXIT)


class _LineSink:
    """What structlog calls a logger: the thing that takes rendered lines."""

    def __init__(self, sink: Sink) -> None:
        self.debug = self.info = self.warning = self.error = sink


class Log:
    def __init__(self, sink: Sink, level: str = "info", *, as_json: bool = True) -> None:
        self._sink = sink
        self._render = _as_json if as_json else _as_text
        self._allowance: dict[str, tuple[float, float]] = {}
        self._suppressed: Counter[str] = Counter()
        self._run: int | None = None
        self.set_level(level)

    @classmethod
    def through_logging(cls, level: str) -> Self:
        """For programs: JSON lines, at INFO level, to the standard library's logger "crawler"."""
        return cls(logging.getLogger("crawler").info, level)

    def set_level(self, level: str) -> None:
        logger = structlog.wrap_logger(
            _LineSink(self._sink),
            processors=[structlog.processors.add_log_level, self._complete, self._render],
            wrapper_class=structlog.make_filtering_bound_logger(level),
        ).bind()
        self.shows_debug = level == "debug"
        self.debug, self.info = logger.debug, logger.info
        self.warning, self.error = logger.warning, logger.error

    def set_run(self, run: int) -> None:
        self._run = run

    def admits(self, event: str) -> bool:
        """Whether a line of an event that can come in floods is to be written."""
        if self.shows_debug:
            return True
        now = time.monotonic()
        allowance, since = self._allowance.get(event, (_BURST, now))
        allowance = min(_BURST, allowance + (now - since) * _SUSTAINED)
        admitted = allowance >= 1
        self._allowance[event] = (allowance - admitted, now)
        self._suppressed[event] += not admitted
        return admitted

    def report_suppressed(self) -> None:
        if counts := dict(+self._suppressed):
            self._suppressed.clear()
            self.info("log.suppressed", lines=counts)
        if isinstance(sink := self._sink, BackgroundSink) and sink.dropped:
            dropped, sink.dropped = sink.dropped, 0
            self.warning("log.dropped", lines=dropped)

    def _complete(self, _logger: object, _method: str, fields: _LogFields) -> _LogFields:
        head = {
            "timestamp": text.timestamp(time.time()),
            "level": fields["level"],
            "event": fields["event"],
            "run": self._run,
        }
        return head | {key: _masked(value) for key, value in fields.items() if value is not None}


def _masked(value: object) -> object:
    if isinstance(value, str):
        return mask_secrets(value.encode(errors="replace").decode())
    return [_masked(item) for item in value] if isinstance(value, list) else value


def _as_json(_logger: object, _method: str, fields: _LogFields) -> str:
    return msgspec.json.encode(fields).decode()


def _as_text(_logger: object, _method: str, fields: _LogFields) -> str:
    moment, level, event, _run, *_ = fields.values()
    rest = " ".join(f"{key}={value}" for key, value in list(fields.items())[4:])
    return text.printable(f"{moment[11:19]} {level:<7} {event:<16} {rest}")
