"""Answers that are held back, and the groups of URLs that gave the same one."""

from dataclasses import dataclass, field

from msgspec import Struct

from crawler.blame.false_pages import SOFT_404_FROM
from crawler.blame.spells import answers
from crawler.blame.spells.answers import Answer, Content
from crawler.model.events import SUCCESSES, Outcome, Rejected, recast
from crawler.model.settings import DAY
from crawler.model.visit import Task

MANY = 5
ACCEPTED_AFTER = 3 * DAY

_REFUSALS = {
    "empty": ("empty_body", "an empty answer in place of the body"),
    "login": ("login_page", "a login form in place of the body"),
    "notice": ("error_page", "a notice in place of the body"),
    "other": ("error_page", "one and the same page in place of the body"),
}


class HeldAnswer(Struct, gc=False):
    """An outcome that is held back."""

    task: Task
    outcome: Outcome  # as it is recorded if it proves to be the URL's own
    answer: Answer
    asked_at: float
    was_good: bool = False
    good_at: float = 0.0
    is_suspect_alone: bool = False  # enough by itself to ask a witness
    is_routine: bool = False  # it was missing before too
    loss: float = 0.0
    attempts: int = 0
    refused_since: float | None = None  # if this same answer was refused in an earlier pass
    new_links: tuple[str, ...] = ()  # of a start page, which may be that of a rebuilt site


# Of one host, in the order of the requests: a held answer, or the time of one with real content.
Screened = list[HeldAnswer | float]


class Witness(Struct, gc=False):
    task: Task
    old: Content | None
    may_clear: bool = True  # false for robots.txt, which is often served by something else


def as_rejected(outcome: Outcome, content: Content) -> Outcome:
    """The outcome, read as one that replaces no body."""
    if content.kind == "missing":
        return outcome
    reason, detail = _REFUSALS[content.kind]
    return recast(outcome, Rejected, reason=reason, detail=detail)


def is_well(answer: Answer, outcome: Outcome, suspect: Answer) -> bool:
    """Whether a witness gave real content."""
    if outcome.kind not in SUCCESSES:
        return False
    if answer.new.sha256 is not None and answer.new.sha256 == suspect.new.sha256:
        return False
    return outcome.kind == "unchanged" or not (
        answer.stands_in or answers.are_same(answer, suspect)
    )


def has_moved(held: HeldAnswer) -> bool:
    body, now = held.task.body, held.outcome.final_url
    before = body.final_url if body else None
    return now is not None and now.partition("?")[0] != (before or "").partition("?")[0]


@dataclass(eq=False)
class Group:
    """URLs that gave one answer."""

    first: HeldAnswer
    held: list[HeldAnswer] = field(default_factory=list)
    well_at: float = 0.0  # when a request last left that got a different, good answer
    inquiries: int = 0
    is_suspect_alone: bool = False
    has_good: bool = False
    agreed: int = 0  # witnesses that gave this answer
    # Up to MANY of the good URLs that gave it. Those that had one body before count as one.
    sharers: set[object] = field(default_factory=set)
    redirected: set[object] = field(default_factory=set)  # those of them that were sent to it

    @property
    def kind(self) -> str:
        return self.first.answer.new.kind

    def count(self, url_id: int | None, answer: Answer, *, is_redirected: bool = False) -> None:
        is_plain = self.kind == "other" and not self.is_suspect_alone
        key = answer.old.sha256 if is_plain and answer.old else url_id
        if len(self.redirected if is_redirected else self.sharers - self.redirected) < MANY:
            self.sharers.add(key)
            self.redirected.update([key] if is_redirected else [])

    @property
    def may_be_spell(self) -> bool:
        return self.is_suspect_alone or (self.has_good and len(self.sharers) > 1)

    @property
    def has_long_streak(self) -> bool:
        """Whether so many came in a row that a witness is due. Each inquiry doubles that number."""
        in_a_row = sum(h.outcome.at >= self.well_at and not h.is_routine for h in self.held)
        # New pages that are all the same would otherwise be taken for soft 404s.
        enough = MANY if self.kind == "missing" or self.has_good else SOFT_404_FROM
        return in_a_row >= enough << min(self.inquiries, 4)

    def fits(self, answer: Answer) -> bool:
        # A request id may happen to be a word of one old page, so there is a second to go by.
        return any(answers.are_same(d.answer, answer) for d in (self.first, *self.held[-1:]))

    def take_cleared(self) -> list[HeldAnswer]:
        cleared = [held for held in self.held if held.outcome.at < self.well_at]
        self.held = [held for held in self.held if held.outcome.at >= self.well_at]
        return cleared

    def take_all(self) -> list[HeldAnswer]:
        held, self.held = self.held, []
        return held

    def is_refused(self, held: HeldAnswer) -> bool:
        new, old, outcome = held.answer.new, held.answer.old, held.outcome
        if new.kind == "login":
            return self.has_good and held.answer.stands_in
        is_refused_again = held.refused_since is not None
        if new.kind == "notice" or (new.kind == "empty" and old is not None and old.is_page):
            return is_refused_again or (len(self.sharers) > 1 and held.answer.stands_in)
        if new.kind == "missing" or has_moved(held):
            return False
        if new.kind == "other" and not new.is_page and not (old and old.is_page):
            return False  # files do become copies of each other
        if held.refused_since is not None:
            return outcome.at - held.refused_since < ACCEPTED_AFTER
        return len(self.sharers - self.redirected) >= MANY
