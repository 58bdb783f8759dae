"""The up to three requests that tell whether a host's bad spell is over."""

from crawler.blame.spells.groups import is_start
from crawler.model.events import SUCCESSES, Outcome
from crawler.model.losses import Loss, Sketch
from crawler.model.requests import has_key
from crawler.model.visit import Task


class Probe:
    def __init__(self, fault: Outcome, witnesses: list[Task], waiting: Task, turn: int) -> None:
        known = [task for task in witnesses if not is_start(task)]
        chosen = (known * 2)[turn % len(known) :][:2] if known else []
        # A start page, or a URL that has never worked, may be all that a rebuilt host has.
        is_new = not (waiting.body or has_key(waiting.url))  # the token of one with a key is old
        last = waiting if is_new else next(filter(is_start, witnesses), waiting)
        chosen = [last, *chosen] if turn % 2 and is_new else [*chosen, last]
        self.asked, self._others = chosen[0], chosen[1:]
        self._fault, self._faults, self._has_answer = fault, 0, False

    def hear(self, outcome: Outcome, loss: Loss | None) -> bool | None:
        """It is over if a witness is well, or the host gives something else. None if it asks another."""
        fault, is_answer = self._fault, outcome.kind in SUCCESSES
        if loss is None or fault.loss is None:
            is_fault = outcome.reason == fault.reason
        else:
            is_fault = loss.sketch.is_like(Sketch.read(fault.loss))
        self._faults += is_fault
        self._has_answer |= is_answer
        if is_answer and not (is_fault or (loss and loss.weight) or is_start(self.asked)):
            return True
        if self._others and self._faults < (1 if fault.loss else 2):  # one 404 may be its URL's own
            self.asked = self._others.pop(0)
            return None
        return self._has_answer and not self._faults
