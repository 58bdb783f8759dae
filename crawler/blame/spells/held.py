"""One host's held answers, and the requests that decide whose they are.

An answer is cleared by later requests that got something else. The host's own work mostly brings
those. Witnesses are asked only when that has run out, or has gone on for long without any.
"""

from collections import deque
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from crawler.blame.spells.groups import (
    MANY,
    REFUSALS_KEY,
    Group,
    Groups,
    HeldAnswer,
    as_held,
    is_start,
)
from crawler.blame.spells.probe import Probe
from crawler.model.events import SUCCESSES, Outcome
from crawler.model.losses import Loss, Weight
from crawler.model.visit import Task, WitnessAnswer

MOST_WITNESSES = 6
_MOST_FAILED_WITNESSES = 2
_MOST_HELD, _MOST_GROUPS = 100, 16
_MOST_FRESH_STARTS, _SHORT_SPELL = 2, 50  # answers
# What a later answer counts for: one with real content, and one that is another lone loss.
_WELL, _OTHER_LOSS = 2, 1


class ReviewResult(Struct):
    """What the host is to do now."""

    outcomes: list[tuple[HeldAnswer, Outcome]] = []
    requests: list[Task] = []
    spell: Outcome | None = None  # the host's fault, if a spell was found
    has_passed: bool = False  # a spell came and went
    is_over: bool | None = None  # what a probe found


@dataclass
class _Inquiry:
    witnesses: deque[Task]
    covers: float  # the time of the last answer from before it began
    asked: Task | None = None
    heard: int = 0
    failed: int = 0


class HeldAnswers:
    def __init__(self, origin: str) -> None:
        self.witnesses: list[Task] | None = None
        self.wants_witnesses = False
        self.unjudged: list[WitnessAnswer] = []  # until `hear` gets each with its loss
        self._origin = origin
        self._groups = Groups()
        # When the latest requests left that may clear others, each with its group if it has one.
        self._later: list[tuple[float, Group | None]] = []
        self._inquiry: _Inquiry | None = None
        self._repeating: dict[str, tuple[HeldAnswer, Group]] = {}
        self._probe: Probe | None = None
        self._has_repeated = False  # if so, a lone 404 may be the last of a run
        self._result = ReviewResult()

    def __len__(self) -> int:
        held = sum(len(group.held) for group in self._groups.values()) if self._groups else 0
        return held + len(self._repeating) + len(self._result.outcomes)

    def _all(self) -> list[tuple[HeldAnswer, Group]]:
        waiting = [(held, group) for group in self._groups.values() for held in group.held]
        return [*self._repeating.values(), *waiting]

    def outcomes(self) -> list[Outcome]:
        return [held.outcome for held, _ in self._all()] + [o for _, o in self._result.outcomes]

    @property
    def is_alarmed(self) -> bool:
        """Whether the first answers of URLs may be the same as a loss."""
        return any(g.wants_witness and not g.is_refusal for g in self._groups.values())

    @property
    def needs_the_store(self) -> bool:
        return self.wants_witnesses or bool(self.unjudged)

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    @property
    def suspect(self) -> HeldAnswer | None:
        """The one that witnesses should be most like."""
        waiting = [held for held, group in self._all() if group.wants_witness]
        return max(
            waiting, key=lambda h: (bool(h.new_links), h.loss.kind != "refusal"), default=None
        )

    def add(self, held: HeldAnswer) -> None:
        self._count(held).held.append(held)

    def _count(self, held: HeldAnswer) -> Group:
        group = self._groups.count(held)
        if group.first is held and held.outcome.kind in SUCCESSES and not is_start(held.task):
            self.note_well(held.asked_at, group)
        return group

    def note_well(self, asked_at: float, group: Group | None = None) -> None:
        """A request that left at this time got real content, unless others come to share it."""
        self._later.append((asked_at, group))
        if len(self._later) > 4 * MOST_WITNESSES:
            self._later = sorted(self._later, key=lambda pair: pair[0])[-2 * MOST_WITNESSES :]
        refusals = self._groups.get(REFUSALS_KEY)
        is_alone = refusals and refusals.answers == 1 and not self._has_repeated
        if refusals and is_alone and group is None:  # one 404 between good answers
            self._decide(refusals, self._cleared(refusals))

    def _support(self, held: HeldAnswer, group: Group) -> int:
        """How much the later answers speak for a host that is well."""
        return sum(
            _OTHER_LOSS if other and other.first.loss.weight else _WELL
            for at, other in self._later
            if at > held.outcome.at and other is not group
            if other is None or (other.is_lone and other.answers < 2)
        )

    def _cleared(self, group: Group) -> list[HeldAnswer]:
        is_lone_loss = group.is_lone and group.first.loss.weight == Weight.LOSS
        needed = 2 * _WELL if is_lone_loss else _WELL
        return [held for held in group.held if self._support(held, group) >= needed]

    def review(self, now: float, *, at_the_end: bool, held_since: float) -> ReviewResult:
        """Decide what can be decided. Answers from before `held_since` wait for no others."""
        excess, is_stuck = len(self) - _MOST_HELD, False
        for group in [group for group in self._groups.values() if group.held]:
            first = group.held[0]
            is_final = excess > 0 or first.outcome.at < held_since
            is_final |= at_the_end and (now >= first.waits_until or not group.is_lone)
            excess -= len(group.held)
            if group.is_lone and group.sharers and not is_final:
                continue  # another URL may yet share it
            if not group.wants_witness:
                self._decide(group, group.held if is_final else self._cleared(group))
                continue
            self._decide(group, self._cleared(group))
            is_stuck |= is_final and bool(group.held)
        if is_stuck and self._inquiry is None:
            self._inquire()
        idle = [key for key, group in self._groups.items() if not group.held]
        kept = [key for key in idle if not self._groups[key].is_lone and key != REFUSALS_KEY]
        for key in set(idle).difference(kept[-_MOST_GROUPS:]) if self._inquiry is None else ():
            del self._groups[key]
        result, self._result = self._result, ReviewResult()
        return result

    def _decide(self, group: Group, chosen: list[HeldAnswer], *, is_cleared: bool = True) -> None:
        """Several in a row may have come from a short spell, so each is asked once more."""
        is_run = group.answers > 1 or (group.is_refusal and self._has_repeated)
        may_repeat = is_cleared and is_run and group.wants_witness
        may_repeat &= group.is_refusal or (bool(group.sharers) and group.answers <= _SHORT_SPELL)
        for held in group.take(chosen):
            if may_repeat and held.doubt is None and held.attempts < _MOST_FRESH_STARTS:
                self._repeating[held.task.url], self._has_repeated = (held, group), True
                self._request(held.task)
            else:
                is_witnessed = is_cleared or self._support(held, group) > 0
                outcome = group.outcome_of(held, is_witnessed=is_witnessed)
                self._result.outcomes.append((held, outcome))
        if group.is_refusal and not group.held and self._inquiry is None:
            self._groups.pop(REFUSALS_KEY, None)  # the next one begins another run

    def _request(self, task: Task) -> None:
        self._result.requests.append(replace(task, id=None, witness_for=self._origin))

    # Witnesses

    def _inquire(self) -> None:
        if self.witnesses is None:
            self.wants_witnesses = True
            return
        waiting = self._suspects(float("inf"))
        if all(group.is_refusal for _, group in waiting) and len(self.witnesses) < MANY:
            self._conclude(waiting, is_spell=False)
            return
        own = {held.task.url for held, _ in waiting}
        # Where many are held, they are witnesses too: if one has recovered, the spell is over.
        known = sorted(self.witnesses, key=lambda task: task.url in own)
        known = [
            task for task in known if not is_start(task) and (len(own) > 1 or task.url not in own)
        ]
        covers = max(held.outcome.at for held, _ in waiting)
        self._inquiry = _Inquiry(deque(known[:MOST_WITNESSES]), covers)
        self._ask_next(self._inquiry)

    def _suspects(self, until: float) -> list[tuple[HeldAnswer, Group]]:
        groups = [group for group in self._groups.values() if group.wants_witness]
        cleared = {id(held) for group in groups for held in self._cleared(group)}
        waiting = [(held, group) for group in groups for held in group.held]
        return [(h, g) for h, g in waiting if h.outcome.at <= until and id(h) not in cleared]

    def _ask_next(self, inquiry: _Inquiry) -> None:
        waiting = self._suspects(inquiry.covers)
        if waiting and inquiry.witnesses and inquiry.failed < _MOST_FAILED_WITNESSES:
            inquiry.asked = inquiry.witnesses.popleft()
            self._request(inquiry.asked)
            return
        self._inquiry = None
        is_spell = any(
            len(group.sharers) >= MANY
            if group.is_refusal
            else group.is_shared or (inquiry.heard > 0 and held.loss.weight == Weight.LOSS)
            for held, group in waiting
            if not self._support(held, group)
        )
        self._conclude(waiting, is_spell=is_spell)

    def _conclude(self, waiting: list[tuple[HeldAnswer, Group]], *, is_spell: bool) -> None:
        if is_spell:
            held, _ = max(waiting, key=lambda pair: (not pair[1].is_refusal, len(pair[1].sharers)))
            self._result.spell = as_held(held.outcome, held.loss, is_shared=True)
            return
        for held, group in waiting:
            self._decide(group, [held], is_cleared=False)

    def hear(self, answer: WitnessAnswer, loss: Loss | None) -> None:
        """Take the answer to one of our requests."""
        task, outcome, inquiry = answer.task, answer.outcome, self._inquiry
        if inquiry is not None and inquiry.asked and inquiry.asked.url == task.url:
            inquiry.heard += outcome.kind != "disallowed"
            asked_at = inquiry.covers + 1e-6
            if outcome.kind in SUCCESSES and loss is None:
                self.note_well(asked_at)
                # It is asked first next time, so that verdicts agree.
                self.witnesses = sorted(self.witnesses or [], key=lambda each: each.url != task.url)
            elif loss is not None:
                self._count(HeldAnswer(task, outcome, loss, asked_at))
            else:
                inquiry.failed += outcome.kind != "disallowed"
            self._ask_next(inquiry)
        elif task.url in self._repeating:
            held, group = self._repeating.pop(task.url)
            if loss is not None and loss.sketch.is_like(held.loss.sketch):
                self._result.outcomes.append((held, group.outcome_of(held, is_witnessed=True)))
            else:
                self._result.has_passed = True
                self._blame_host(held, group, round_open=True)
        elif self._probe is not None and self._probe.asked.url == task.url:
            if (is_over := self._probe.hear(outcome, loss)) is None:
                self._request(self._probe.asked)
            else:
                self._result.is_over, self._probe = is_over, None
                self.witnesses = None if is_over else self.witnesses  # the site may be a new one

    def probe(self, waiting: Task, fault: Outcome, turn: int) -> Task:
        """The first of the requests that tell whether the host's spell is over."""
        self._probe = Probe(fault, self.witnesses or [], waiting, turn)
        return replace(self._probe.asked, id=None, witness_for=self._origin)

    # The end

    def _blame_host(self, held: HeldAnswer, group: Group, *, round_open: bool) -> None:
        outcome = as_held(held.outcome, held.loss, is_shared=group.is_shared)
        self._result.outcomes.append((held, replace(outcome, blame="host", round_open=round_open)))

    def blame_host(self) -> list[tuple[HeldAnswer, Outcome]]:
        """Give up all that is held: each URL waits until its host is well."""
        for held, group in self._all():
            self._blame_host(held, group, round_open=False)
        self._groups, self._repeating, self._inquiry = Groups(), {}, None
        outcomes, self._result.outcomes = self._result.outcomes, []
        return outcomes

    def stop(self) -> list[tuple[HeldAnswer, Outcome]]:
        """What is beyond suspicion is recorded, and the rest stays due."""
        for group in list(self._groups.values()):
            if not (group.wants_witness or group.is_refusal):
                self._decide(group, group.held)
        self._groups.clear()
        return self._result.outcomes
