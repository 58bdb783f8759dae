"""Whether and when a URL is tried again: rounds, budgets and waits.

This is the only module that uses tenacity. Its strategies compute each wait and stop, but nothing
sleeps: a wait becomes a due time, which holds no worker and survives a restart.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from crawler.model.events import Deferred, Failed, Outcome, Quarantined
from crawler.model.history import History, under_verdicts
from crawler.model.settings import DAY, Retry
from crawler.model.text import counted

if TYPE_CHECKING:
    from tenacity import RetryCallState

JITTER = 0.1
LONGEST_WAIT = 90 * DAY
MOST_DEFERRALS = 10


def _after(attempts: int) -> "RetryCallState":
    from tenacity import RetryCallState, Retrying  # most commands never need it

    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = max(attempts, 1)
    return state


@lru_cache(maxsize=1024)
def backoff_after(
    first: float, times: int, *, factor: float = 2, cap: float = LONGEST_WAIT
) -> float:
    """The wait after the `times`-th failure in a row."""
    if first == 0 or first >= cap:
        return first
    from tenacity import wait_exponential

    return wait_exponential(multiplier=first, exp_base=factor, max=cap)(_after(times))


@lru_cache(maxsize=1024)
def is_spent(used: int, allowed: int) -> bool:
    from tenacity import stop_after_attempt

    return used > 0 and stop_after_attempt(allowed)(_after(used))


def jitter(seed: int) -> float:
    """A factor near 1 that depends only on `seed`, so that a replay gives the same times."""
    return 1 - JITTER + 2 * JITTER * (seed * 0.6180339887498949 % 1)


def cooldown(retry: Retry, failures: int) -> float:
    return backoff_after(retry.cooldown, failures, factor=4)


def next_attempt(history: History, retry: Retry) -> float:
    """When a URL that failed is tried again, in its open round or in the next one."""
    spread = jitter(history.seq)
    if history.attempt:
        return history.seen + backoff_after(retry.backoff, history.misses) * spread
    return max(history.failed_at + cooldown(retry, history.failures) * spread, history.seen)


def end_of_deferral(history: History, retry: Retry) -> float:
    spread = jitter(history.seq)
    if history.streak >= MOST_DEFERRALS:
        return max(history.seen + retry.cooldown * spread, history.retry_at or 0)
    return history.retry_at or history.seen + backoff_after(retry.backoff, history.streak) * spread


def events_for_attempt(
    history: History, outcome: Outcome, retry: Retry, *, is_parked: bool = False
) -> list[Outcome]:
    """The events that an attempt becomes: its place in the round, and a quarantine if one is due."""
    is_same_fault = history.state == outcome.kind and history.reason == outcome.reason
    if is_parked and is_same_fault and outcome.blame == "host" and not outcome.round_open:
        return []  # it shows this outage already
    outcome = under_verdicts(history, outcome)
    if history.attempt:
        outcome = replace(outcome, attempt=history.attempt + 1)
    if outcome.blame != "url":
        return [outcome]
    if isinstance(outcome, Deferred):
        return [replace(outcome, round_open=_may_wait(history, outcome, retry))]
    if not isinstance(outcome, Failed):
        return [outcome]
    if not is_spent(history.misses + 1, retry.attempts):
        return [replace(outcome, round_open=True)]
    rested = history.failed_at + cooldown(retry, history.failures) * (1 - JITTER)
    spent = not history.failures or outcome.at >= rested
    events: list[Outcome] = [replace(outcome, spent=spent)]
    failures = history.failures + spent
    if is_spent(failures, retry.quarantine_after):
        events.append(
            Quarantined(
                at=outcome.at,
                reason="budget_spent",
                status=outcome.status,
                attempt=outcome.attempt,
                detail=f"{counted(failures, 'failed round')} in a row, the last with {outcome.reason}",
            )
        )
    return events


def _may_wait(history: History, outcome: Deferred, retry: Retry) -> bool:
    """Whether the round goes on after a deferral. It can't go on for ever, as every sync ends."""
    streak = history.streak + 1 if history.state == "deferred" else 1
    if streak >= MOST_DEFERRALS or outcome.attempt >= MOST_DEFERRALS + retry.attempts:
        return False
    if outcome.reason == "not_ready" and is_spent(outcome.attempt, retry.attempts):
        return False
    resume = outcome.retry_at or outcome.at + backoff_after(retry.backoff, streak)
    return resume - (history.opened or outcome.at) <= retry.max_wait
