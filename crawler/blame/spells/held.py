"""One host's held answers, and the requests that decide whose they are."""

from collections import deque
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from crawler.blame.spells import answers
from crawler.blame.spells.answers import Answer, Content
from crawler.blame.spells.groups import (
    MANY,
    Group,
    HeldAnswer,
    Witness,
    as_rejected,
    has_moved,
    is_well,
)
from crawler.model.events import SUCCESSES, Outcome
from crawler.model.visit import Task

MOST_WITNESSES = 6
_MOST_FAILED_WITNESSES = 2
_MOST_GROUPS = 16
_MOST_HELD = 128  # in one group
_MOST_FRESH_STARTS = 2
_NOTABLE_LOSS = 0.2  # such an answer waits for the end of the pass, as others may yet share it


class ReviewResult(Struct):
    """What the host is to do now."""

    outcomes: list[tuple[HeldAnswer, Outcome]] = []
    requests: list[Task] = []
    spell: Outcome | None = None  # the host's fault, if a spell was found
    has_passed: bool = False  # a spell came and went
    is_over: bool | None = None  # what a probe found


@dataclass
class _Inquiry:
    group: Group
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
        self._groups: list[Group] = []
        self._inquiry: _Inquiry | None = None
        self._repeating: dict[str, HeldAnswer] = {}
        self._probe: Witness | None = None
        self._has_repeated = False  # if so, a lone 404 may be the last of a run
        self._result = ReviewResult()

    def __len__(self) -> int:
        held = sum(len(group.held) for group in self._groups)
        return held + len(self._repeating) + len(self._result.outcomes)

    @property
    def is_alarmed(self) -> bool:
        return any(group.is_suspect_alone or group.has_good for group in self._groups)

    def outcomes(self) -> list[Outcome]:
        return [held.outcome for held in self._all()] + [o for _, o in self._result.outcomes]

    def _all(self) -> list[HeldAnswer]:
        return [*self._repeating.values(), *(held for g in self._groups for held in g.held)]

    def add(self, held: HeldAnswer) -> None:
        group = next((g for g in self._groups if g.fits(held.answer)), None)
        if held.answer.new.kind == "other" and not held.is_suspect_alone:
            self.note_well(held.asked_at, but=group)
        if group is None:
            self._groups.append(group := Group(held))
        group.held.append(held)
        group.is_suspect_alone |= held.is_suspect_alone
        if held.was_good:
            group.has_good = True
            group.count(held.task.id, held.answer, is_redirected=has_moved(held))

    def note_well(self, asked_at: float, but: Group | None = None) -> None:
        """A request that left at this time got real content."""
        for group in self._groups:
            if group is not but:
                group.well_at = max(group.well_at, asked_at)
                is_alone = len(group.held) == 1 and not (group.agreed or self._has_repeated)
                if group.kind == "missing" and is_alone:
                    self._settle(group.take_cleared())  # one 404 between good answers

    def review(self, *, at_the_end: bool, held_since: float) -> ReviewResult:
        """Decide what can be decided. Answers from before `held_since` wait for no others."""
        spare = sorted(self._groups, key=lambda g: (g.may_be_spell, g.first.loss))[:-_MOST_GROUPS]
        for group in list(self._groups):
            if group.held:
                is_final = at_the_end or group in spare or group.held[0].outcome.at < held_since
                self._review(group, is_final=is_final or len(group.held) >= _MOST_HELD)
            is_idle = not group.held and not (self._inquiry and self._inquiry.group is group)
            # One that was refused stays, so that later URLs with its answer are refused too.
            if is_idle and (group in spare or group.kind == "missing" or len(group.sharers) < 2):
                self._groups.remove(group)
        result, self._result = self._result, ReviewResult()
        return result

    def _review(self, group: Group, *, is_final: bool) -> None:
        is_run = group.has_long_streak
        if not (group.may_be_spell or is_run or group.agreed):
            if is_final:
                self._settle(group.take_all())
            elif group.first.loss < _NOTABLE_LOSS:
                self._settle(group.take_cleared())
            return
        if self.witnesses is None:
            self.wants_witnesses = True
            return
        if group.kind == "missing" and len(self.witnesses) < MANY:
            self._settle(group.take_all())  # too few URLs to tell a spell from deletions
            return
        if is_final or group.kind == "missing" or len(group.sharers) >= MANY:
            self._decide(group, group.take_cleared(), may_repeat=True)
        if group.held and (is_final or is_run) and self._inquiry is None:
            group.inquiries += 1
            self._inquiry = _Inquiry(group, deque(self._witnesses_for(group)))
            self._ask_next(self._inquiry)

    def _settle(self, chosen: list[HeldAnswer]) -> None:
        self._result.outcomes += [(held, held.outcome) for held in chosen]

    def _decide(self, group: Group, chosen: list[HeldAnswer], *, may_repeat: bool) -> None:
        """The host is well, or there is no telling."""
        for held in chosen:
            matters = held.was_good or held.is_suspect_alone or group.has_good or group.agreed
            if group.is_refused(held):
                self._result.outcomes.append((held, as_rejected(held.outcome, held.answer.new)))
            elif may_repeat and matters and held.attempts < _MOST_FRESH_STARTS:
                self._repeating[held.task.url] = held
                self._has_repeated = True
                self._request(held.task)
            else:
                self._settle([held])
        group.agreed = group.agreed if group.held else 0

    def _request(self, task: Task) -> None:
        self._result.requests.append(replace(task, id=None, witness_for=self._origin))

    def _witnesses_for(self, group: Group) -> list[Witness]:
        suspects = {held.task.url for held in group.held}
        # Where many are held, they are witnesses too: if one has recovered, the spell is over.
        shared = group.first.answer.new
        known = [w for w in self.witnesses or [] if not (w.old and w.old.sha256 == shared.sha256)]
        # Files are often served by something else than pages, so pages speak for pages.
        known.sort(
            key=lambda w: (w.task.url in suspects, shared.is_page and not (w.old and w.old.is_page))
        )
        if group.kind != "missing" and len(group.sharers) < MANY:
            known = [witness for witness in known if witness.task.url not in suspects]
        links = [link for held in group.held for link in held.new_links if link not in suspects]
        new = [Witness(Task(None, url, url, login=group.first.task.login), None) for url in links]
        chosen = known[:1] + new + known[1:MOST_WITNESSES]
        if group.kind in ("notice", "login") and not chosen:
            url = f"{self._origin}/robots.txt"
            chosen.append(Witness(Task(None, url, url), None, may_clear=False))
        return chosen

    def _ask_next(self, inquiry: _Inquiry) -> None:
        if inquiry.witnesses and inquiry.failed < _MOST_FAILED_WITNESSES:
            inquiry.asked = inquiry.witnesses.popleft()
            inquiry.covers = max((held.outcome.at for held in inquiry.group.held), default=0)
            self._request(inquiry.asked.task)
            return
        group, self._inquiry = inquiry.group, None
        if self._is_spell(inquiry):
            self._result.spell = as_rejected(group.first.outcome, group.first.answer.new)
            self.spell = Answer(group.first.answer.new, Content("other"))
        else:
            self._decide(group, group.take_all(), may_repeat=False)

    @staticmethod
    def _is_spell(inquiry: _Inquiry) -> bool:
        """No witness was well."""
        group = inquiry.group
        if not group.held:
            return False  # its URLs have been cleared meanwhile
        if group.kind == "missing":
            return len(group.sharers) >= MANY
        if group.agreed:
            return True
        if group.kind != "other":
            return inquiry.failed + inquiry.missing > 0
        # A new page that leads nowhere, and the rest gone: the site has closed, if it is true.
        return inquiry.missing >= MANY - 1 and not any(held.new_links for held in group.held)

    def take_witness_answer(self, task: Task, outcome: Outcome, start: bytes | None) -> None:
        """Take the answer to one of our requests."""
        content, inquiry = Content.of(task.url, outcome, start), self._inquiry
        if inquiry is not None and inquiry.asked and inquiry.asked.task.url == task.url:
            self._hear_witness(inquiry, inquiry.asked, outcome, Answer(content, inquiry.asked.old))
        elif (held := self._repeating.pop(task.url, None)) is not None:
            self._hear_again(held, outcome, content)
        elif self._probe is not None and self._probe.task.url == task.url and self.spell:
            answer, self._probe = Answer(content, self._probe.old), None
            self._result.is_over = is_well(answer, outcome, self.spell)
            if self._result.is_over:
                self._prefer(Witness(task, answer.old))

    def _hear_again(self, held: HeldAnswer, outcome: Outcome, content: Content) -> None:
        old, first = held.answer.old or Content("other"), held.answer.new
        if outcome.kind == "fetched" and content.sha256 is None and not first.words:
            is_same = first.kind == content.kind  # too large to compare
        else:
            is_answer = outcome.kind == "fetched" or content.kind == "missing"
            is_same = is_answer and answers.are_same(Answer(content, old), Answer(first, old))
        if is_same:
            self._settle([held])
        else:
            self._result.has_passed = True
            self._blame_host(held, round_open=True)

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
            self.note_well(inquiry.covers + 1e-6)
            return
        if outcome.kind != "unchanged" and group.fits(answer):
            group.agreed += 1
            if witness.task.id:
                group.count(witness.task.id, answer, is_redirected=outcome.final_url is not None)
        elif witness.may_clear and answer.new.kind == "missing":
            inquiry.missing += 1
        elif witness.may_clear and outcome.kind not in (*SUCCESSES, "disallowed"):
            inquiry.failed += 1
        self._ask_next(inquiry)

    def _prefer(self, witness: Witness) -> None:
        """A witness that was well is asked first next time, so that verdicts agree."""
        others = [known for known in self.witnesses or [] if known.task.url != witness.task.url]
        self.witnesses = [witness, *others]

    def _blame_host(self, held: HeldAnswer, *, round_open: bool) -> None:
        outcome = as_rejected(held.outcome, held.answer.new)
        self._result.outcomes.append((held, replace(outcome, blame="host", round_open=round_open)))

    def blame_host(self) -> list[tuple[HeldAnswer, Outcome]]:
        """Give up all that is held: each URL waits until its host is well."""
        is_empty_spell = self.spell is not None and self.spell.new.kind == "empty"
        for group in self._groups if is_empty_spell else ():
            # A lone new page only waited to see whether the next answer would be the same.
            is_lone_page = group.kind == "other" and len(group.held) == 1
            if is_lone_page and not (group.has_good or group.is_suspect_alone):
                self._settle(group.take_all())
        for held in self._all():
            self._blame_host(held, round_open=False)
        self._groups, self._repeating, self._inquiry = [], {}, None
        outcomes, self._result.outcomes = self._result.outcomes, []
        return outcomes

    def stop(self) -> list[tuple[HeldAnswer, Outcome]]:
        """What is beyond suspicion is recorded, and the rest stays due."""
        for group in self._groups:
            if not group.may_be_spell and group.kind != "missing":
                self._settle(group.held)
        self._groups = []
        return self._result.outcomes
