"""Failures and 403s that wait to be called the URL's fault or the host's.

One is the URL's as soon as a request that left after it gets an answer. After several in a row, or
at the end of the host's work, a witness decides: a URL of that host that is known to be good.
"""

from crawler.model import urls
from crawler.model.events import Failed
from crawler.model.visit import Task, UnblamedFailure

_IN_A_ROW = 5
_MOST_IN_A_ROW = 64
_AT_THE_END = 3
# After this many answers, even one last 403 may be a ban that our own requests brought on.
_ENOUGH_FOR_A_BAN = 16
# With no good URL to ask, this many URLs failing in a row are taken for the host's fault.
_BLIND_LIMIT = 25
# At the end of a host's work, how long one slow request may keep the others' results waiting.
LONGEST_HOLD = 1.0


class HeldFailures:
    __slots__ = ("_answers", "_failures_in_a_row", "_held", "_in_a_row", "_threshold")

    def __init__(self) -> None:
        self._held: list[tuple[float, UnblamedFailure]] = []
        self._answers = 0
        self._in_a_row = 0
        self._failures_in_a_row = 0
        self._threshold = _IN_A_ROW

    def __bool__(self) -> bool:
        return bool(self._held)

    @property
    def last_at(self) -> float:
        return self._held[-1][0]

    @property
    def last_task(self) -> Task:
        return self._held[-1][1].task

    @property
    def need_a_good_url(self) -> bool:
        """Whether a good robots.txt says nothing about the latest: it is small, and unsigned."""
        task, outcome = self._held[-1][1].task, self._held[-1][1].outcome
        is_signed = task.is_signed and urls.origin_of(task.url) != urls.origin_of(task.target)
        return outcome.reason == "timeout" or (is_signed and outcome.reason == "forbidden")

    @property
    def are_too_many(self) -> bool:
        return self._failures_in_a_row >= _BLIND_LIMIT

    def need_witness(self, *, at_the_end: bool) -> bool:
        if at_the_end:
            return len(self._held) >= _AT_THE_END or (
                self._answers >= _ENOUGH_FOR_A_BAN
                and any(not isinstance(trouble.outcome, Failed) for _, trouble in self._held)
            )
        return self._in_a_row >= self._threshold or len(self._held) >= 16 * _MOST_IN_A_ROW

    def add(self, trouble: UnblamedFailure, now: float) -> None:
        self._held.append((now, trouble))
        self._in_a_row += 1
        self._failures_in_a_row += isinstance(trouble.outcome, Failed) and not trouble.task.retrying

    def answered(self, started: float, answers: int) -> list[UnblamedFailure]:
        """The last answer was asked for at `started`. Returns the failures that this blames on their URLs."""
        self._answers += answers
        self._in_a_row = self._failures_in_a_row = 0
        self._threshold = _IN_A_ROW
        return self.release(started) if self._held else []

    def witness_answered(self, started: float, *, good_url: bool) -> list[UnblamedFailure]:
        self._in_a_row = 0
        self._threshold = min(self._threshold * 2, _MOST_IN_A_ROW)
        if good_url:
            self._failures_in_a_row = 0
        return self.release(started)

    def release(self, until: float = float("inf")) -> list[UnblamedFailure]:
        released = [trouble for at, trouble in self._held if at <= until]
        del self._held[: len(released)]
        return released

    def reset(self) -> list[UnblamedFailure]:
        self._in_a_row = self._failures_in_a_row = 0
        self._threshold = _IN_A_ROW
        return self.release()
