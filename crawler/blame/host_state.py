"""The states of a host, how it gets from one to another, and what is remembered between runs."""

from enum import Enum, auto

from msgspec import Struct

from crawler.model.events import Outcome, is_spell


class State(Enum):
    WORKING = auto()
    PAUSED = auto()  # it fails or throttles, and gets one probe at a time
    IN_SPELL = auto()  # it answers with the wrong thing, and only witnesses are asked
    GIVEN_UP = auto()  # for this pass: its due URLs show its fault
    REFUSED = auto()  # its address or name is one that we never ask


class Signal(Enum):
    FAULT = auto()
    PROBE_ANSWERED = auto()
    SPELL_FOUND = auto()
    SPELL_ENDED = auto()  # or accepted as real
    PATIENCE_SPENT = auto()
    NEW_CHANCE = auto()  # a new pass, a probe that has fallen due, or the user's request
    REFUSAL = auto()


# A signal that is not listed for a state leaves it as it is.
TRANSITIONS: dict[State, dict[Signal, State]] = {
    State.WORKING: {
        Signal.FAULT: State.PAUSED,
        Signal.SPELL_FOUND: State.IN_SPELL,
        Signal.REFUSAL: State.REFUSED,
    },
    State.PAUSED: {
        Signal.PROBE_ANSWERED: State.WORKING,
        Signal.SPELL_FOUND: State.IN_SPELL,
        Signal.PATIENCE_SPENT: State.GIVEN_UP,
        Signal.REFUSAL: State.REFUSED,
    },
    State.IN_SPELL: {
        Signal.FAULT: State.PAUSED,
        Signal.SPELL_ENDED: State.WORKING,
        Signal.PATIENCE_SPENT: State.GIVEN_UP,
        Signal.REFUSAL: State.REFUSED,
    },
    State.GIVEN_UP: {
        Signal.NEW_CHANCE: State.PAUSED,
        Signal.REFUSAL: State.REFUSED,
    },
    State.REFUSED: {},
}


class Outage(Struct, omit_defaults=True):
    fault: Outcome
    began: float
    waiting_since: float
    probe_at: float = 0.0
    probed_at: float = 0.0
    probes: int = 0
    run: int = 0  # the last that probed
    given_up: bool = False
    inferred: bool = False  # from many URLs failing, not from one sure sign
    may_be_a_ban: bool = False  # so it is waited for, although the host has never worked

    @property
    def is_spell(self) -> bool:
        return is_spell(self.fault)

    @property
    def told_to_wait(self) -> bool:
        return self.fault.retry_at is not None


class Recovery(Struct, array_like=True):
    at: float
    lasted: float
    reason: str | None


class HostRecord(Struct, omit_defaults=True):
    """What is remembered about a host between runs."""

    good_url: str | None = None
    worked_in: int = 0  # the last run in which it answered
    outage: Outage | None = None
    slowdown: float = 1.0
    good_via: str | None = None  # a listed URL that led here by a signed link, and worked
    first_worked: float = 0.0
    accepted: tuple[str, float] | None = None  # the reason of a spell that proved real, and when
    recovery: Recovery | None = None  # from its latest outage

    @property
    def state(self) -> State:
        if self.outage is None:
            return State.WORKING
        if self.outage.given_up:
            return State.GIVEN_UP
        return State.IN_SPELL if self.outage.is_spell else State.PAUSED
