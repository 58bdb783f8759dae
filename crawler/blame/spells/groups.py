"""Answers that are held back, the groups of URLs that gave the same one, and what each becomes."""

from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from crawler.blame.false_pages import SOFT_404_FROM, is_home
from crawler.model.events import Outcome, Rejected, Unavailable, recast
from crawler.model.history import Doubt
from crawler.model.links import Role
from crawler.model.losses import DOUBTED_FOR, GONE_AFTER, Loss, Sketch, Weight
from crawler.model.visit import Task

MANY = 5  # refusals; with fewer there is no telling a spell from deletions
LONGEST_HOLD = 60.0  # under `run`, since a host's work may never end
REFUSALS_KEY = frozenset[int]()  # of their group

_HELD_AS = {
    "empty": ("empty_body", "an empty answer"),
    "login": ("login_page", "a login form"),
    "shell": ("empty_shell", "a page that is empty without JavaScript"),
    "other": ("error_page", "a notice"),
}


class HeldAnswer(Struct, gc=False):
    task: Task
    outcome: Outcome  # as it is recorded if it proves to be the URL's own
    loss: Loss
    asked_at: float
    good_at: float = 0.0
    attempts: int = 0
    wants_witness: bool = False
    has_twin: bool = False  # it is a first answer, and so was the same one of another URL
    sharers: dict[int, Weight] = {}  # the URLs that gave it in earlier commits, by their pasts
    doubt: Doubt | None = None  # if the URL has given it before
    is_host_mostly_well: bool = False
    ends_doubt: bool = False  # it would replace a body that is doubted
    new_links: list[str] = []  # of a start page, which may be that of a rebuilt site
    waits_until: float = 0.0  # for other URLs to fall due


# Of one host, in the order of the requests: a held answer, or the time of one with real content.
Screened = list[HeldAnswer | float]


def is_start(task: Task) -> bool:
    """A wall often spares the start page, so that is no witness."""
    return task.role == Role.START or is_home(task.url)


def as_held(outcome: Outcome, loss: Loss, *, is_shared: bool) -> Outcome:
    """The outcome, read as one that replaces no body."""
    if loss.kind == "refusal":
        return outcome
    reason, what = _HELD_AS[loss.kind]
    facts = {"loss": str(loss.sketch), "shared": is_shared}
    return recast(outcome, Rejected, reason=reason, detail=f"{what} in place of the body", **facts)


def verdict(held: HeldAnswer, *, is_shared: bool, is_witnessed: bool, is_single: bool) -> Outcome:
    """What an answer is on a host that is well, or of which there is no telling."""
    outcome, loss = held.outcome, held.loss
    lasted = outcome.at - held.doubt.since if held.doubt else 0.0
    if loss.kind == "refusal":
        return outcome
    if loss.kind == "login" and (is_shared or loss.weight == Weight.LOSS):
        return as_held(outcome, loss, is_shared=is_shared)
    if is_shared and held.is_host_mostly_well and lasted >= GONE_AFTER and loss.kind != "shell":
        if loss.kind == "empty" and not loss.was_page:
            return outcome
        facts = {"detail": "the same notice as other URLs", "loss": str(loss.sketch)}
        return recast(outcome, Unavailable, reason="soft_404", shared=True, **facts)
    if lasted >= DOUBTED_FOR:
        return outcome
    if is_shared:
        return as_held(outcome, loss, is_shared=True)
    is_doubted = loss.weight == Weight.LOSS or loss.is_doubted
    if not is_doubted or outcome.kind != "fetched" or (held.ends_doubt and is_single):
        return outcome
    if is_witnessed or held.ends_doubt or loss.is_doubted:
        return replace(outcome, loss=str(loss.sketch))
    return as_held(outcome, loss, is_shared=False)


@dataclass(eq=False)
class Group:
    """URLs that gave one answer."""

    first: HeldAnswer
    held: list[HeldAnswer] = field(default_factory=list)
    sharers: dict[int, Weight] = field(default_factory=dict)  # by their pasts, up to MANY
    answers: int = 0
    wants_witness: bool = False
    has_twins: bool = False
    has_doubted: bool = False  # one of the twins, which is asked again for them all

    @property
    def is_refusal(self) -> bool:
        return self.first.loss.kind == "refusal"

    @property
    def is_shared(self) -> bool:
        """Two files may well become the same, such as the latest release and the stable one."""
        weights = self.sharers.values()
        return len(weights) >= (2 if sum(map(bool, weights)) >= 2 else 3)

    @property
    def is_lone(self) -> bool:
        return not (self.is_refusal or self.is_shared or self.has_twins)

    def count(self, held: HeldAnswer) -> None:
        own = {held.loss.sketch.past: held.loss.weight}
        first = self.first
        if first.task.url == held.outcome.final_url or held.task.url == first.outcome.final_url:
            own = {}  # one only leads to the other
        for past, weight in (held.sharers | own).items():
            if past and len(self.sharers) < MANY:
                self.sharers[past] = max(weight, self.sharers.get(past, weight))
        self.answers += 1
        self.has_twins |= held.has_twin
        self.wants_witness |= held.wants_witness or self.is_shared
        self.wants_witness |= self.answers >= MANY and self.is_refusal
        # New pages that are all the same would otherwise be taken for soft 404s.
        self.wants_witness |= self.has_twins and len(self.held) + 1 >= SOFT_404_FROM

    def take(self, chosen: list[HeldAnswer]) -> list[HeldAnswer]:
        taken = list(chosen)
        ids = set(map(id, taken))
        self.held = [held for held in self.held if id(held) not in ids]
        return taken

    def outcome_of(self, held: HeldAnswer, *, is_witnessed: bool) -> Outcome:
        if self.has_twins and not self.is_shared and not held.loss.sketch.past:
            if held.loss.kind == "login" and not self.wants_witness:
                return held.outcome  # most sites have links to one, but seldom several in a row
            follows, self.has_doubted = self.has_doubted, True
            return replace(held.outcome, loss=str(self.first.loss.sketch), shared=follows)
        return verdict(
            held,
            is_shared=self.is_shared,
            is_witnessed=is_witnessed,
            is_single=held is self.first and self.answers < 2,
        )


class Groups(dict[object, Group]):
    def count(self, held: HeldAnswer) -> Group:
        """In the group that it belongs to, which may be a new one."""
        sketch = held.loss.sketch
        # There are many files, and only the same bytes are alike.
        alike = (key for key in self if isinstance(key, Sketch) and key.is_like(sketch))
        key = next(alike, sketch) if sketch.size else sketch.words
        (group := self.setdefault(key, Group(held))).count(held)
        return group
