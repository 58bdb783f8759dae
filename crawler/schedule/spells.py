"""Bad spells: a host that answers, but with the wrong thing.

An answer that is suddenly unlike its URL's last body is held back, and grouped with others like it.

- If the host's other URLs, the witnesses, give that answer too, the fault is the host's.
- If one is well, each held URL is asked once more, because the spell may just have ended. The same
  answer is then the URL's own.
- A login form, or a page that many URLs share, is refused even so.

Nothing is stored about a held URL, so after a kill it is simply still due.
"""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from crawler.model.events import SUCCESSES, Outcome, Rejected, recast
from crawler.model.settings import DAY
from crawler.model.visit import Found, Task
from crawler.schedule import answers
from crawler.schedule.answers import Answer, Content

MANY = 5
MOST_WITNESSES = 6
ACCEPTED_AFTER = 3 * DAY
_MOST_FAILED_WITNESSES = 2
_MOST_GROUPS = 16
_MOST_HELD = 128  # in one group
_MOST_FRESH_STARTS = 2
_NOTABLE_LOSS = 0.2  # such an answer waits for the end of the pass, as others may yet share it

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
    was_good: bool
    good_at: float
    is_alarming: bool  # enough by itself to ask a witness
    is_routine: bool  # it was missing before too
    loss: float
    attempts: int = 0
    refused_since: float | None = None  # if this same answer was refused in an earlier pass
    found: Found | None = None  # only where no body is kept to read it from
    new_links: tuple[str, ...] = ()  # of a start page, which may be that of a rebuilt site


# Of one host, in the order of the requests: a held answer, or the time of one with real content.
Screened = list[HeldAnswer | float]


class Witness(Struct, gc=False):
    task: Task
    old: Content | None
    may_clear: bool = True  # false for robots.txt, which is often served by something else


class Verdicts(Struct):
    """What the host is to do now."""

    outcomes: list[tuple[HeldAnswer, Outcome]] = []
    requests: list[Task] = []
    spell: Outcome | None = None  # the host's fault, if a spell was found
    has_passed: bool = False  # a spell came and went
    is_over: bool | None = None  # what a probe found


def refusal(outcome: Outcome, content: Content) -> Outcome:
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


def _has_moved(held_answer: HeldAnswer) -> bool:
    before, now = (
        held_answer.task.body and held_answer.task.body.final_url,
        held_answer.outcome.final_url,
    )
    return now is not None and now.partition("?")[0] != (before or "").partition("?")[0]


@dataclass(eq=False)
class _Group:
    """URLs that gave one answer."""

    first: HeldAnswer
    held: list[HeldAnswer] = field(default_factory=list)
    well_at: float = 0.0  # when a request last left that got a different, good answer
    enough: int = MANY  # so many in a row call for a witness
    is_alarming: bool = False
    has_good: bool = False
    agreed: int = 0  # witnesses that gave this answer
    # Up to MANY of the good URLs that gave it. Those that had one body before count as one.
    sharers: set[object] = field(default_factory=set)
    redirected: set[object] = field(default_factory=set)  # those of them that were sent to it

    @property
    def kind(self) -> str:
        return self.first.answer.new.kind

    def count(self, url_id: int | None, answer: Answer, *, has_moved: bool = False) -> None:
        is_plain = self.kind == "other" and not self.is_alarming
        key = answer.old.sha256 if is_plain and answer.old else url_id
        if len(self.redirected if has_moved else self.sharers - self.redirected) < MANY:
            self.sharers.add(key)
            self.redirected.update([key] if has_moved else [])

    @property
    def is_worrying(self) -> bool:
        return self.is_alarming or (self.has_good and len(self.sharers) > 1)


@dataclass
class _Inquiry:
    group: _Group
    witnesses: deque[Witness]
    asked: Witness | None = None
    covers: float = 0.0  # the time of the last answer from before the witness was asked
    failed: int = 0
    missing: int = 0


class HeldAnswers:
    """One host's held answers."""

    def __init__(self, origin: str) -> None:
        self.witnesses: list[Witness] | None = None
        self.wants_witnesses = False
        self.spell: Answer | None = None  # what the host answers while it has one
        self._origin = origin
        self._groups: list[_Group] = []
        self._inquiry: _Inquiry | None = None
        self._repeating: dict[str, HeldAnswer] = {}
        self._probe: Witness | None = None
        self._verdicts = Verdicts()

    def __len__(self) -> int:
        held = sum(len(group.held) for group in self._groups)
        return held + len(self._repeating) + len(self._verdicts.outcomes)

    def outcomes(self) -> list[Outcome]:
        return [held.outcome for held in self._all()] + [o for _, o in self._verdicts.outcomes]

    def _all(self) -> list[HeldAnswer]:
        return [*self._repeating.values(), *(held for g in self._groups for held in g.held)]

    def add(self, held_answer: HeldAnswer) -> None:
        group = next((g for g in self._groups if self._fits(g, held_answer.answer)), None)
        if held_answer.answer.new.kind == "other" and not held_answer.is_alarming:
            self.note_well(held_answer.asked_at, but=group)
        if group is None:
            self._groups.append(group := _Group(held_answer))
        group.held.append(held_answer)
        group.is_alarming |= held_answer.is_alarming
        if held_answer.was_good:
            group.has_good = True
            group.count(held_answer.task.id, held_answer.answer, has_moved=_has_moved(held_answer))

    @staticmethod
    def _fits(group: _Group, answer: Answer) -> bool:
        # A request id may happen to be a word of one old page, so there is a second to go by.
        return any(answers.are_same(d.answer, answer) for d in (group.first, *group.held[-1:]))

    def note_well(self, asked_at: float, but: _Group | None = None) -> None:
        """A request that left at this time got real content."""
        for group in self._groups:
            if group is not but:
                group.well_at = max(group.well_at, asked_at)
                if group.kind == "missing" and len(group.held) == 1 and not group.agreed:
                    self._settle(self._take_cleared(group))  # one 404 between good answers

    def review(self, *, at_the_end: bool, held_since: float) -> Verdicts:
        """Decide what can be decided. Answers from before `held_since` wait for no others."""
        spare = sorted(self._groups, key=lambda g: (g.is_worrying, g.first.loss))[:-_MOST_GROUPS]
        for group in list(self._groups):
            if group.held:
                is_final = at_the_end or group in spare or group.held[0].outcome.at < held_since
                self._review(group, is_final=is_final or len(group.held) >= _MOST_HELD)
            is_idle = not group.held and not (self._inquiry and self._inquiry.group is group)
            # One that was refused stays, so that later URLs with its answer are refused too.
            if is_idle and (group in spare or group.kind == "missing" or len(group.sharers) < 2):
                self._groups.remove(group)
        verdicts, self._verdicts = self._verdicts, Verdicts()
        return verdicts

    def _review(self, group: _Group, *, is_final: bool) -> None:
        in_a_row = [d for d in group.held if d.outcome.at >= group.well_at and not d.is_routine]
        is_run = len(in_a_row) >= group.enough
        if not (group.is_worrying or is_run or group.agreed):
            if is_final:
                self._settle(self._take_all(group))
            elif group.first.loss < _NOTABLE_LOSS:
                self._settle(self._take_cleared(group))
            return
        if self.witnesses is None:
            self.wants_witnesses = True
            return
        if group.kind == "missing" and len(self.witnesses) < MANY:
            self._settle(self._take_all(group))  # too few URLs to tell a spell from deletions
            return
        if is_final or group.kind == "missing" or len(group.sharers) >= MANY:
            self._decide(group, self._take_cleared(group), may_repeat=True)
        if group.held and (is_final or is_run) and self._inquiry is None:
            self._inquiry = _Inquiry(group, deque(self._witnesses_for(group)))
            self._ask_next(self._inquiry)

    @staticmethod
    def _take_cleared(group: _Group) -> list[HeldAnswer]:
        cleared = [
            held_answer for held_answer in group.held if held_answer.outcome.at < group.well_at
        ]
        group.held = [
            held_answer for held_answer in group.held if held_answer.outcome.at >= group.well_at
        ]
        return cleared

    @staticmethod
    def _take_all(group: _Group) -> list[HeldAnswer]:
        held, group.held = group.held, []
        return held

    def _settle(self, answers_held: list[HeldAnswer]) -> None:
        self._verdicts.outcomes += [
            (held_answer, held_answer.outcome) for held_answer in answers_held
        ]

    def _decide(self, group: _Group, answers_held: list[HeldAnswer], *, may_repeat: bool) -> None:
        """The host is well, or there is no telling."""
        for held_answer in answers_held:
            matters = (
                held_answer.was_good or held_answer.is_alarming or group.has_good or group.agreed
            )
            if self._is_refused(group, held_answer):
                self._verdicts.outcomes.append(
                    (held_answer, refusal(held_answer.outcome, held_answer.answer.new))
                )
            elif may_repeat and matters and held_answer.attempts < _MOST_FRESH_STARTS:
                self._repeating[held_answer.task.url] = held_answer
                self._request(held_answer.task)
            else:
                self._settle([held_answer])
        group.agreed = group.agreed if group.held else 0

    @staticmethod
    def _is_refused(group: _Group, held_answer: HeldAnswer) -> bool:
        new, old, outcome = held_answer.answer.new, held_answer.answer.old, held_answer.outcome
        if new.kind == "login":
            return group.has_good and held_answer.answer.stands_in
        is_refused_again = held_answer.refused_since is not None
        if new.kind == "notice":
            return is_refused_again or (len(group.sharers) > 1 and held_answer.answer.stands_in)
        if new.kind == "missing" or _has_moved(held_answer):
            return False
        if new.kind == "other" and not new.is_page and not (old and old.is_page):
            return False  # files do become copies of each other
        if held_answer.refused_since is not None:
            return outcome.at - held_answer.refused_since < ACCEPTED_AFTER
        return len(group.sharers - group.redirected) >= MANY

    def _request(self, task: Task) -> None:
        self._verdicts.requests.append(replace(task, id=None, witness_for=self._origin))

    def _witnesses_for(self, group: _Group) -> list[Witness]:
        held = {held_answer.task.url for held_answer in group.held}
        # A held URL is a witness only to a 404: if it has recovered, the spell is over.
        known = sorted(self.witnesses or [], key=lambda witness: witness.task.url in held)
        if group.kind != "missing" and len(group.sharers) < MANY:
            known = [witness for witness in known if witness.task.url not in held]
        links = [
            link for held_answer in group.held for link in held_answer.new_links if link not in held
        ]
        chosen = [
            Witness(Task(None, url, url, login=group.first.task.login), None) for url in links
        ]
        chosen = known[:1] + chosen + known[1:MOST_WITNESSES]
        if group.kind in ("notice", "login") and not chosen:
            url = f"{self._origin}/robots.txt"
            chosen.append(Witness(Task(None, url, url), None, may_clear=False))
        return chosen

    def _ask_next(self, inquiry: _Inquiry) -> None:
        if inquiry.witnesses and inquiry.failed < _MOST_FAILED_WITNESSES:
            inquiry.asked = inquiry.witnesses.popleft()
            inquiry.covers = max(
                (held_answer.outcome.at for held_answer in inquiry.group.held), default=0
            )
            self._request(inquiry.asked.task)
            return
        group, self._inquiry = inquiry.group, None
        if self._is_spell(inquiry):
            self._verdicts.spell = refusal(group.first.outcome, group.first.answer.new)
            self.spell = Answer(group.first.answer.new, Content("other"))
        else:
            self._decide(group, self._take_all(group), may_repeat=False)

    @staticmethod
    def _is_spell(inquiry: _Inquiry) -> bool:
        """No witness was well."""
        group = inquiry.group
        if not group.held:
            return False  # other URLs have been meanwhile
        if group.kind == "missing":
            return len(group.sharers) >= MANY
        if group.agreed:
            return True
        if group.kind != "other":
            return inquiry.failed + inquiry.missing > 0
        # A new page that leads nowhere, and the rest gone: the site has closed, if it is true.
        return inquiry.missing >= MANY - 1 and not any(
            held_answer.new_links for held_answer in group.held
        )

    def hear(self, task: Task, outcome: Outcome, start: bytes | None) -> None:
        """Take the answer to one of our requests."""
        content, inquiry = Content.of(task.url, outcome, start), self._inquiry
        if inquiry is not None and inquiry.asked and inquiry.asked.task.url == task.url:
            self._hear_witness(inquiry, inquiry.asked, outcome, Answer(content, inquiry.asked.old))
        elif (held_answer := self._repeating.pop(task.url, None)) is not None:
            self._hear_again(held_answer, outcome, content)
        elif self._probe is not None and self._probe.task.url == task.url and self.spell:
            answer, self._probe = Answer(content, self._probe.old), None
            self._verdicts.is_over = is_well(answer, outcome, self.spell)
            if self._verdicts.is_over:
                self._prefer(Witness(task, answer.old))

    def _hear_again(self, held_answer: HeldAnswer, outcome: Outcome, content: Content) -> None:
        old, first = held_answer.answer.old or Content("other"), held_answer.answer.new
        if outcome.kind == "fetched" and content.sha256 is None and not first.words:
            is_same = first.kind == content.kind  # too large to compare
        else:
            is_answer = outcome.kind == "fetched" or content.kind == "missing"
            is_same = is_answer and answers.are_same(Answer(content, old), Answer(first, old))
        if is_same:
            self._settle([held_answer])
        else:
            self._verdicts.has_passed = True
            self._blame_host(held_answer, round_open=True)

    def probe(self, waiting: Task, turn: int) -> Task:
        """The request that tells whether the host's spell is over."""
        known = self.witnesses or []
        # A URL that has never worked may be all that a rebuilt host has.
        if known and (turn % 2 == 0 or waiting.body is not None):
            self._probe = known[turn % len(known)]
        else:
            self._probe = Witness(waiting, Content("other"))
        return replace(self._probe.task, id=None, witness_for=self._origin)

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    def _hear_witness(
        self, inquiry: _Inquiry, witness: Witness, outcome: Outcome, answer: Answer
    ) -> None:
        group = inquiry.group
        if witness.may_clear and is_well(answer, outcome, group.first.answer):
            self._inquiry = None
            self._prefer(witness)
            group.enough = min(2 * group.enough, _MOST_HELD)
            self.note_well(inquiry.covers + 1e-6)
            return
        if outcome.kind != "unchanged" and self._fits(group, answer):
            group.agreed += 1
            if witness.task.id:
                group.count(witness.task.id, answer, has_moved=outcome.final_url is not None)
        elif witness.may_clear and answer.new.kind == "missing":
            inquiry.missing += 1
        elif witness.may_clear and outcome.kind not in (*SUCCESSES, "disallowed"):
            inquiry.failed += 1
        self._ask_next(inquiry)

    def _prefer(self, witness: Witness) -> None:
        """A witness that was well is asked first next time, so that verdicts agree."""
        others = [known for known in self.witnesses or [] if known.task.url != witness.task.url]
        self.witnesses = [witness, *others]

    def _blame_host(self, held_answer: HeldAnswer, *, round_open: bool) -> None:
        outcome = refusal(held_answer.outcome, held_answer.answer.new)
        self._verdicts.outcomes.append(
            (held_answer, replace(outcome, blame="host", round_open=round_open))
        )

    def blame_host(self) -> list[tuple[HeldAnswer, Outcome]]:
        """Give up all that is held: each URL waits until its host is well."""
        for held_answer in self._all():
            self._blame_host(held_answer, round_open=False)
        self._groups, self._repeating, self._inquiry = [], {}, None
        outcomes, self._verdicts.outcomes = self._verdicts.outcomes, []
        return outcomes

    def stop(self) -> list[tuple[HeldAnswer, Outcome]]:
        """What is beyond suspicion is recorded, and the rest stays due."""
        for group in self._groups:
            if not group.is_worrying and group.kind != "missing":
                self._settle(group.held)
        self._groups = []
        return self._verdicts.outcomes
