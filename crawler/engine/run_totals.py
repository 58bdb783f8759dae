"""What a run has done so far. It outlasts a reload, which starts the crawl anew."""

import shlex
import time
from collections import Counter

from crawler.model import classify, text
from crawler.model.events import NOT_NEEDED, Outcome, Rendered
from crawler.model.history import Dom
from crawler.model.visit import HandlerFailure
from crawler.observe.logs import Log

_NAMED = 5
_FEWEST_FILES, _MOST_PAGES = 20, 0.05


class RunTotals:
    def __init__(self, log: Log) -> None:
        self.observations: Counter[str] = Counter()  # by kind
        self.bytes_received = 0
        self.bytes_stored = 0
        self.out_error: str | None = None  # why the `out` folder can't be written
        self.is_writing_out = False
        self.handler_failures = HandlerFailures(log)
        self.renders = RenderNotes(log)
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started


class HandlerFailures:
    def __init__(self, log: Log) -> None:
        self.count = 0
        self._first: HandlerFailure | None = None
        self._has_worked: dict[str, bool] = {}
        self._log = log

    @property
    def never_worked(self) -> list[str]:
        return [handler for handler, has_worked in self._has_worked.items() if not has_worked]

    def add(self, handler: str, failure: HandlerFailure | None) -> None:
        self._has_worked[handler] = self._has_worked.get(handler) or failure is None
        if failure is None:
            return
        self.count += 1
        self._first = self._first or failure
        if self._log.admits("handler.failed"):
            self._log.error(
                "handler.failed", url=failure.url, error=failure.error, traceback=failure.traceback
            )

    def notes(self) -> list[str]:
        if self._first is None:
            return []
        return [
            *str(self._first).split("\n"),
            f"It failed on {text.counted(self.count, 'page')}. The bodies are stored all the same. "
            "Edit the handler and sync again: they are read from the store.",
        ]


class RenderNotes:
    def __init__(self, log: Log) -> None:
        self.rendered = self.errors = 0
        self.done = 0  # with the pages that were passed over
        self._failures: list[str] = []
        self.doubts = Counter[str]()
        self._doubted: dict[str, str] = {}  # the first page with each doubt
        self._kept_out: str | None = None
        self._log = log

    def add(self, url: str, events: list[Rendered], before: Dom | None) -> None:
        self.done += 1
        if not events:
            return
        event = events[-1]
        if event.reason in (None, NOT_NEEDED) and event.detail and event.elapsed_ms is not None:
            self.doubts[event.detail] += 1
            self._doubted.setdefault(event.detail, url)
        if event.reason == NOT_NEEDED:
            return
        if event.reason is None:
            self.rendered += 1
            self._log.debug("render.finished", url=url, elapsed_ms=event.elapsed_ms)
            if before and before.sha256 != event.sha256 and self._log.admits("url.changed"):
                self._log.info("url.changed", url=url, size=event.size, sha256=event.sha256)
        else:
            self.errors += 1
            self._failures = [*self._failures, f"Not rendered whole: {url}: {event.detail}"][
                :_NAMED
            ]
            if self._log.admits("render.failed"):
                self._log.warning(
                    "render.failed", url=url, reason=event.reason, detail=event.detail
                )
        for asked, why in event.kept_out.items():
            if asked in event.failed and not self._kept_out:
                self._kept_out = (
                    f"Some pages may lack content, as their requests were kept out ({why}), "
                    f"such as {asked}. See: crawler explain {shlex.quote(url)}"
                )

    def notes(self, empty_pages: int, *, is_rendering: bool) -> list[str]:
        notes = [*self._failures, *filter(None, [self._kept_out])]
        if self.errors > len(self._failures):
            more = self.errors - len(self._failures)
            notes.append(f"... and {more:,} more. See all:  crawler events | grep 'rendered ('")
        notes += [
            f"{text.counted(count, 'rendered page')} may lack content, such as {self._doubted[why]}: "
            f"{why}. Look at it in a browser, or set render.wait_for."
            for why, count in self.doubts.items()
        ]
        if empty_pages and not is_rendering:
            notes.append(
                f"{text.counted(empty_pages, 'page looks', 'pages look')} empty without JavaScript. "
                "To run the scripts in a browser, add --render."
            )
        return notes


class OddPages:
    """HTML pages in a list of other files. They may be meant, so they are only named."""

    def __init__(self) -> None:
        self._counts: Counter[bool] = Counter()  # by whether they are pages
        self._pages: list[str] = []

    def add(self, fetched: list[tuple[str, Outcome]]) -> None:
        types = Counter(outcome.content_type for _, outcome in fetched)
        for content_type, count in types.items():
            self._counts[classify.is_html(content_type)] += count
        if len(self._pages) < _NAMED and any(map(classify.is_html, types)):
            pages = [url for url, outcome in fetched if classify.is_html(outcome.content_type)]
            self._pages = (self._pages + pages)[:_NAMED]

    def notes(self) -> list[str]:
        pages, others = self._counts[True], self._counts[False]
        if not pages or others < _FEWEST_FILES or pages > (pages + others) * _MOST_PAGES:
            return []
        more = " and more. `crawler export csv -` has each URL's content_type." * (pages > _NAMED)
        note = (
            f"listed URL[|s] gave an HTML page where {others:,} gave other files. "
            "[It is|They are] kept; check that [it is|they are] meant"
        )
        return [f"{text.agreeing(pages, note)}: {' '.join(self._pages)}{more}"]
