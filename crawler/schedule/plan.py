"""When a URL is next due: its history, read under today's policy."""

import hashlib
import math
from enum import IntEnum

import msgspec
from msgspec import Struct

from crawler.model.events import SUCCESSES
from crawler.model.history import History
from crawler.model.settings import DAY, HOUR, NEVER, Retry, Revisit, Settings
from crawler.schedule import retry as rounds
from crawler.schedule.robots import product_token
from crawler.schedule.scope import Role
from crawler.schedule.spells.groups import ACCEPTED_AFTER

# A queue position is a due time, or one of these, which sort around all real times.
RETRY = 1.0  # asked for by `retry`
IN_ROUND = 2.0  # between two attempts of a round; the frontier waits out the backoff
NEW = 3.0
AT_ONCE = 4.0  # asked for by a refresh, or overtaken by a change of list or settings
PARKED = 1e15  # due as soon as its host works again

LIST_REVISIT = 7 * DAY
PAGE_REVISIT = 12 * HOUR
ADAPTIVE_RANGE = (1 / 4, 8)  # the least and the most that an interval is scaled by
DEAD_AFTER_STRIKES = 3
DEAD_AFTER = 3 * DAY


class Want(IntEnum):
    """A user's standing request to fetch a URL although it is not due."""

    NOTHING = 0
    REFRESH = 1
    FORCE = 2
    RETRY = 3


class Listing(Struct, array_like=True, gc=False):
    """What the sources that hold a URL say about it."""

    revisit: float | None = None
    checksum: str | None = None
    role: int | None = None
    every: float | None = None  # for a sitemap or a feed


class Policy(Struct, frozen=True):
    """Everything besides a URL's own record that a due time depends on."""

    retry: Retry
    revisit: Revisit
    bodies: bool
    daemon: bool  # under `run`, as opposed to `sync`
    access: str  # a fingerprint of the settings that can disallow a URL
    agent: str  # the name that robots.txt knows us by

    @classmethod
    def of(cls, settings: Settings, trusted: frozenset[str], *, daemon: bool) -> "Policy":
        agent = product_token(settings.fetch.user_agent)
        access = fingerprint(
            settings.politeness.robots,
            [(rule.match, rule.robots) for rule in settings.host if rule.robots is not None],
            agent,
            settings.network.allow_private,
            settings.network.nameservers,
            sorted(trusted),
        )
        return cls(settings.retry, settings.revisit, settings.fetch.bodies, daemon, access, agent)

    def differs_only_in_access(self, other: "Policy") -> bool:
        """If so, only disallowed URLs have to be planned again."""
        return msgspec.structs.replace(other, access=self.access, agent=self.agent) == self


def fingerprint(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:12]


def position(history: History, listing: Listing, want: int, policy: Policy) -> float | None:
    """The URL's place in the queue, or None if it is not to be fetched again."""
    if history.delisted:
        return None
    if want:
        return RETRY if want == Want.RETRY else AT_ONCE
    if history.attempt and backoff_ends(history, policy):
        return IN_ROUND
    due = next_due(history, listing, policy)
    return None if due > PARKED else due


def backoff_ends(history: History, policy: Policy) -> float:
    """When an open round may go on, if that is soon enough to wait for; otherwise 0."""
    if not history.attempt:
        return 0.0
    due = next_due(history, Listing(), policy)
    return due if due - history.seen <= policy.retry.max_wait else 0.0


def next_due(history: History, listing: Listing, policy: Policy) -> float:
    state = history.state
    if state == "new":
        return NEW
    if history.host_fault and history.attempt:
        return history.seen
    if history.host_fault:
        # A retry time means that the fault lay with a host that the URL redirects to.
        return history.retry_at or PARKED
    if _is_checked_by_every_sync(history, listing, policy):
        return history.seen
    if state in SUCCESSES:
        lacks_body = history.bodiless and policy.bodies and listing.role != Role.CHECK
        if lacks_body or _is_overtaken(history, listing, policy):
            return AT_ONCE
        wait = _revisit(history, listing, policy)
    elif state in ("unavailable", "rejected"):
        if history.reason == "checksum_mismatch" and listing.checksum != history.checksum:
            return AT_ONCE
        wait = _after_refusal(history, listing, policy)
    elif state == "disallowed":
        return (history.retry_at or NEVER) if history.access == policy.access else AT_ONCE
    elif state == "deferred":
        return _after_deferral(history, policy.retry)
    else:
        return _after_failure(history, policy)
    return history.seen + wait * rounds.jitter(history.seq)


def _after_refusal(history: History, listing: Listing, policy: Policy) -> float:
    first = policy.revisit.unavailable
    # One 404 is no reason to look at a good URL less often.
    if history.good_at is not None and first < NEVER:
        first = min(first, _revisit(history, listing, policy) or first)
    if history.spell is None:
        return rounds.growing(first, history.streak)
    lasted = history.seen - history.spell.since
    if lasted < ACCEPTED_AFTER and not policy.daemon:
        return 0.0
    return min(first, max(lasted, policy.retry.backoff, 1.0))  # so the waits double


def _is_checked_by_every_sync(history: History, listing: Listing, policy: Policy) -> bool:
    if policy.daemon or listing.role is None or listing.role < Role.START:
        return False
    return (
        history.state in (*SUCCESSES, "unavailable", "rejected", "failed") and not history.attempt
    )


def _is_overtaken(history: History, listing: Listing, policy: Policy) -> bool:
    """Whether the list now names a checksum that the stored body was never held against."""
    if listing.checksum in (None, history.checksum) or not policy.bodies:
        return False
    return history.body is None or listing.checksum != f"sha256:{history.body.sha256}"


def _revisit(history: History, listing: Listing, policy: Policy) -> float:
    if listing.every is not None:
        return listing.every
    interval = policy.revisit.fetched if listing.revisit is None else listing.revisit
    if interval is None and listing.role is not None:
        interval = PAGE_REVISIT
    elif interval is None:
        interval = LIST_REVISIT if policy.daemon else NEVER
    if policy.daemon and policy.revisit.adaptive and 0 < interval < NEVER:
        return interval * _adaptation(history, interval)
    return interval


def _adaptation(history: History, interval: float) -> float:
    """Scale an interval by the square root of the URL's estimated time between changes.

    A check can't tell one change from several, so the rate comes from the share of checks that
    found none, taking changes as a Poisson process. The square root spends requests where they buy
    the most freshness; following the rate itself wastes them on pages that are always stale.
    """
    if history.watched <= 0:
        return 1.0
    quiet_share = (history.checks - history.changes + 0.5) / (history.checks + 1)
    between_changes = history.watched / history.checks / -math.log(quiet_share)
    # A page that changes once an interval is checked twice in it.
    shortest, longest = ADAPTIVE_RANGE
    return min(max(math.sqrt(between_changes / interval) / 2, shortest), longest)


def _after_deferral(history: History, retry: Retry) -> float:
    if history.streak >= rounds.MOST_DEFERRALS:
        rested = history.seen + retry.cooldown * rounds.jitter(history.seq)
        return max(rested, history.retry_at or 0)
    wait = rounds.growing(retry.backoff, history.streak) * rounds.jitter(history.seq)
    return history.retry_at or history.seen + wait


def _after_failure(history: History, policy: Policy) -> float:
    retry, jitter = policy.retry, rounds.jitter(history.seq)
    if history.state == "quarantined":
        if history.reason != "budget_spent":
            return NEVER
        if rounds.is_spent(history.failures, retry.quarantine_after):
            return history.seen + policy.revisit.quarantined * jitter
    if history.attempt:
        return history.seen + rounds.growing(retry.backoff, history.misses) * jitter
    return max(history.failed_at + rounds.cooldown(retry, history.failures) * jitter, history.seen)
