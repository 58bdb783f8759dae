"""When a URL is next due, and why: its history, read under today's policy.

`due` is the only answer to that. The queue stores it, and `explain`, `plan` and `status` show it.
"""

import hashlib
import math
from enum import IntEnum

import msgspec
from msgspec import Struct

from crawler.model.events import SUCCESSES
from crawler.model.history import History
from crawler.model.links import Role
from crawler.model.losses import DOUBTED_FOR
from crawler.model.settings import DAY, HOUR, MINUTE, NEVER, Retry, Revisit, Settings
from crawler.schedule import retry as retry_rules
from crawler.schedule.robots import product_token

LIST_REVISIT = 7 * DAY
PAGE_REVISIT = 12 * HOUR
ADAPTIVE_RANGE = (1 / 4, 8)  # the least and the most that an interval is scaled by
DEAD_AFTER_STRIKES = 3
DEAD_AFTER = 3 * DAY
LOOKED_AT_AGAIN_AFTER = 10 * MINUTE  # under `run`
_IN_PRACTICE_NEVER = 1e15


class Queue(IntEnum):
    """What a URL waits for. A host's URLs are taken in this order. The store keeps these numbers."""

    RETRY = 0  # asked for by `retry`
    IN_ROUND = 1  # between two attempts of a round; the frontier waits out the backoff
    NEW = 2
    AT_ONCE = 3  # asked for by a refresh, or overtaken by a change of list or settings
    TIMED = 4
    PARKED = 5  # due as soon as its host works again
    NEVER = 6
    DELISTED = 7


_TIMED, _LAST_WITH_WORK = int(Queue.TIMED), int(Queue.PARKED)  # looking a member up is slow


class Position(Struct, frozen=True, order=True, array_like=True, gc=False):
    """A place in the order of work. A pass takes every URL up to some position, its cutoff."""

    queue: Queue
    time: float = 0.0  # only in the timed queue

    @classmethod
    def at(cls, time: float) -> "Position":
        return cls(Queue.TIMED, time)


class Due(Struct, frozen=True, gc=False):
    position: Position
    why: str  # a sentence whose fields `explained` fills in
    not_before: float = 0.0  # the end of an open round's backoff

    def explained(self, history: History, policy: "Policy") -> str:
        return self.why.format(history=history, retry=policy.retry, attempt=history.attempt + 1)

    def moment(self, now: float, probe_at: float | None, host_not_before: float) -> float | None:
        position = self.position
        own = position.time if position.queue == _TIMED else self.not_before
        return moment(position.queue, own, now, probe_at, host_not_before)


def moment(
    queue: int, time: float, now: float, probe_at: float | None, host_not_before: float
) -> float | None:
    """When a URL in this queue will really be asked for, which is never before its host allows."""
    if queue != _TIMED:
        if queue > _LAST_WITH_WORK:
            return None
        time = probe_at or now if queue == Queue.PARKED else max(now, time)
    return time if time > host_not_before else host_not_before


class RefetchKind(IntEnum):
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
    lost_links_at: float | None = None  # if it keeps links that it no longer has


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


_NEVER = Position(Queue.NEVER)
_NEW = Due(Position(Queue.NEW), "it has never been tried")
_DELISTED = Due(Position(Queue.DELISTED), "no source holds it any longer")
_INPUTS_CHANGED = Due(
    Position(Queue.AT_ONCE), "its list or the settings have changed since it was last tried"
)
_PARKED = Due(
    Position(Queue.PARKED),
    "its host is at fault, so it is fetched as soon as that host works again",
)
_NEXT_ATTEMPT = "attempt {attempt} follows after a short wait (retry.backoff)"


def due(history: History, listing: Listing, want: int, policy: Policy) -> Due:
    if history.delisted:
        return _DELISTED
    planned = _planned(history, listing, policy)
    if history.doubt or history.spell or listing.lost_links_at:
        planned = _sooner_if_doubted(planned, history, listing, policy)
    if not (want or history.attempt):
        return planned
    # An open round goes on in this pass if its backoff ends soon enough to wait for.
    is_soon = planned.position <= Position.at(history.seen + policy.retry.max_wait)
    not_before = planned.position.time if history.attempt and is_soon else 0.0
    if want:
        return Due(requested(want), "a refresh or retry asked for it", not_before)
    return Due(Position(Queue.IN_ROUND), _NEXT_ATTEMPT, not_before) if is_soon else planned


def requested(want: int) -> Position:
    """Where a request puts any listed URL, whatever its history."""
    return Position(Queue.RETRY if want == RefetchKind.RETRY else Queue.AT_ONCE)


def is_dead(history: History, queue: int, probed_at: float | None) -> bool:
    """A parked URL is not asked for, so its host's failed probes stand in for its own failures."""
    if history.first_bad is None:
        return False
    if queue == Queue.PARKED:
        return history.state == "failed" and (probed_at or 0) - history.first_bad >= DEAD_AFTER
    lasted = history.last_strike - history.first_bad
    return history.strikes >= DEAD_AFTER_STRIKES and lasted >= DEAD_AFTER


def may_send_validators(history: History, listing: Listing, want: int) -> bool:
    """A 304 would say nothing about a checksum that the body was never held against.

    And a notice is mostly newer than the page that it stands in for, which so seems unmodified.
    """
    if history.doubt is not None and history.doubt.is_believed:
        return False
    return want != RefetchKind.FORCE and (
        listing.checksum is None
        or (listing.checksum == history.checksum and history.reason != "checksum_mismatch")
    )


def _at(time: float, why: str) -> Due:
    return Due(_NEVER if time > _IN_PRACTICE_NEVER else Position(Queue.TIMED, time), why)


def _after(history: History, wait: float, why: str) -> Due:
    return _at(history.seen + wait * retry_rules.jitter(history.seq), why)


def _planned(history: History, listing: Listing, policy: Policy) -> Due:
    state = history.state
    if state == "new":
        return _NEW
    if history.host_fault:
        if history.attempt:
            return _at(history.seen, _NEXT_ATTEMPT)
        if history.retry_at:
            return _at(history.retry_at, "a host that it redirects to is asked again then")
        return _PARKED
    if listing.role is not None and _is_checked_by_every_sync(history, listing, policy):
        return _at(history.seen, "every sync checks a start page, a sitemap or a feed")
    if state in SUCCESSES:
        return _after_success(history, listing, policy)
    if state in ("unavailable", "rejected"):
        return _after_refusal(history, listing, policy)
    if state == "disallowed":
        return _after_disallowal(history, policy)
    if state == "deferred":
        why = (
            "the server said when to come back"
            if history.retry_at
            else "the server said to come back later"
        )
        return _at(retry_rules.end_of_deferral(history, policy.retry), why)
    return _after_failure(history, policy)


def _sooner_if_doubted(planned: Due, history: History, listing: Listing, policy: Policy) -> Due:
    if history.spell is not None:
        since = history.doubt.since if history.doubt else history.spell.since
        why = "its answer is held, and its last good body stays"
    elif history.doubt is not None and history.doubt.is_asked_again:
        since, why = history.doubt.since, "its answer is doubted"
    elif listing.lost_links_at:
        since, why = listing.lost_links_at, "it has lost most of its links, which are kept for now"
    else:
        return planned
    lasted = history.seen - since
    wait = max(lasted, LOOKED_AT_AGAIN_AFTER)  # so the waits double
    if lasted < DOUBTED_FOR and not policy.daemon:
        wait = 0.0
    again = _after(history, wait, f"{why}; `crawler mark real` accepts it")
    is_sooner = again.position < planned.position and planned.position.queue != Queue.PARKED
    return again if is_sooner and history.state in (*SUCCESSES, "rejected") else planned


def _after_success(history: History, listing: Listing, policy: Policy) -> Due:
    lacks_body = history.bodiless and policy.bodies and listing.role != Role.CHECK
    if lacks_body or (listing.checksum and _has_new_checksum(history, listing, policy)):
        return _INPUTS_CHANGED
    wait, setting = _revisit(history, listing, policy)
    if wait > _IN_PRACTICE_NEVER:
        return Due(_NEVER, f"it is fetched, and {setting} asks for no revisit; --refresh checks it")
    return _after(history, wait, f"it is revisited after {setting}")


def _after_refusal(history: History, listing: Listing, policy: Policy) -> Due:
    if history.reason == "checksum_mismatch" and listing.checksum != history.checksum:
        return _INPUTS_CHANGED
    first = policy.revisit.unavailable
    # One 404 is no reason to look at a good URL less often.
    if history.good_at is not None and first < NEVER:
        first = min(first, _revisit(history, listing, policy)[0] or first)
    why = (
        "it did not give its file, so it waits for revisit.unavailable, which doubles each "
        "time that happens in a row (so far {history.streak})"
    )
    return _after(history, retry_rules.backoff_after(first, history.streak), why)


def _after_disallowal(history: History, policy: Policy) -> Due:
    if history.access != policy.access:
        return _INPUTS_CHANGED
    why = "its address is private; adding it to network.allow_private makes it due"
    if history.reason == "robots":
        why = "robots.txt is read again then; a change of settings makes it due at once"
    return _at(history.retry_at or NEVER, why)


def _after_failure(history: History, policy: Policy) -> Due:
    retry = policy.retry
    if history.state == "quarantined":
        if history.reason != "budget_spent":
            return Due(
                _NEVER, "waiting will not mend this error; only `crawler retry` tries it again"
            )
        if retry_rules.is_spent(history.failures, retry.quarantine_after):
            why = "it failed too often in a row, so it waits for revisit.quarantined"
            return _after(history, policy.revisit.quarantined, why)
    why = (
        "all its attempts failed, so it waits for retry.cooldown; that has happened "
        "{history.failures} of the {retry.quarantine_after} times in a row that lead to quarantine"
    )
    return _at(retry_rules.next_attempt(history, retry), _NEXT_ATTEMPT if history.attempt else why)


def _is_checked_by_every_sync(history: History, listing: Listing, policy: Policy) -> bool:
    if policy.daemon or listing.role is None or listing.role < Role.START:
        return False
    return (
        history.state in (*SUCCESSES, "unavailable", "rejected", "failed") and not history.attempt
    )


def _has_new_checksum(history: History, listing: Listing, policy: Policy) -> bool:
    """Whether the list now names a checksum that the stored body was never held against."""
    if listing.checksum in (None, history.checksum) or not policy.bodies:
        return False
    return history.body is None or listing.checksum != f"sha256:{history.body.sha256}"


def _revisit(history: History, listing: Listing, policy: Policy) -> tuple[float, str]:
    """The interval, and the setting that it comes from."""
    if listing.every is not None:
        return listing.every, "its source's every"
    interval, setting = policy.revisit.fetched, "revisit.fetched"
    if listing.revisit is not None:
        interval, setting = listing.revisit, "its source's revisit"
    elif interval is None and listing.role is not None:
        interval = PAGE_REVISIT
    elif interval is None:
        interval = LIST_REVISIT if policy.daemon else NEVER
    if policy.daemon and policy.revisit.adaptive and 0 < interval < NEVER:
        interval *= _adaptation(history, interval)
    return interval, setting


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
