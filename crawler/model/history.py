"""What a URL's events add up to.

`fold` knows no policy, so a history never has to be rebuilt because a setting changed. The writer
and `reindex` both go through it.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from crawler.model.events import (
    NETWORK_REASONS,
    NOT_NEEDED,
    Corrected,
    Deferred,
    Delisted,
    Disallowed,
    Discounted,
    Doubted,
    Event,
    Failed,
    Fetched,
    Observation,
    Outcome,
    Rejected,
    Relisted,
    Rendered,
    Unavailable,
    Unchanged,
    is_spell,
    recast,
    with_verdict,
)
from crawler.model.losses import DOUBTED_FOR, Sketch

# Old checks fade, so that a page that changes its habits is noticed.
_MEMORY = 0.95
# Made once, as every event is held against them.
_Success = Fetched | Unchanged
_DEAD_REASONS = frozenset({"not_found", "gone", "soft_404", "placeholder", "invalid_host"})


class GoodBody(Struct, array_like=True, gc=False):
    """The last good body, and how to ask whether it still stands."""

    seq: int
    sha256: str
    etag: str | None = None
    last_modified: str | None = None
    final_url: str | None = None


class Dom(Struct, array_like=True, gc=False):
    """What a page's scripts have made of it."""

    seq: int  # of the event that brought it
    at: float
    sha256: str
    size: int
    final_url: str | None


class Spell(Struct, gc=False):
    """Since when a URL's answers are put down to a bad spell, and how it stood before."""

    since: float
    state: str
    reason: str | None


class Doubt(Struct, gc=False):
    """Since when a URL has given an answer that may not be its own."""

    since: float
    loss: str
    is_shared: bool
    is_believed: bool  # it is the URL's body, or counts as its own refusal

    def is_like(self, sketch: Sketch) -> bool:
        return Sketch.read(self.loss).is_like(sketch)

    @property
    def is_asked_again(self) -> bool:
        """Of the pages that were stored with one answer, a single one is asked for all."""
        return self.is_believed and not self.is_shared


class History(Struct, omit_defaults=True, gc=False):
    state: str = "new"
    reason: str | None = None
    status: int | None = None
    seen: float = 0.0
    seq: int = 0  # of the latest observation
    run: int = 0
    good_at: float | None = None
    body: GoodBody | None = None
    present: bool = False  # whether `changes` counts the body as still there
    checks: float = 0.0  # revisits, those that found a change, and the seconds they covered
    changes: float = 0.0
    watched: float = 0.0
    streak: int = 0  # refusals in a row, or deferrals in a row
    first_bad: float | None = None
    strikes: int = 0  # signs of a dead link since first_bad
    last_strike: float = 0.0
    attempt: int = 0  # made in the open round; 0 when none is open
    misses: int = 0  # those of them that failed
    opened: float = 0.0
    failures: int = 0  # failed rounds in a row
    failed_at: float = 0.0
    retry_at: float | None = None
    host_fault: bool = False
    bodiless: bool = False
    delisted: bool = False
    checksum: str | None = None
    access: str | None = None
    opt_outs: tuple[str, ...] = ()
    verdicts: dict[str, str | None] | None = None  # by SHA-256; see events.Corrected
    unproven: str | None = None  # the SHA-256 of what the last attempt got, if that may be short
    spell: Spell | None = None
    doubt: Doubt | None = None
    looks_empty: bool = False
    dom: Dom | None = None  # it outlasts a new body, until that is rendered
    render_seq: int = 0  # of the latest attempt
    render_failures: int = 0  # in a row, since the page was last fetched

    @property
    def own_state(self) -> tuple[str, str | None]:
        """Its state and reason, as they would be without a bad spell."""
        source = self.spell or self
        return source.state, source.reason

    @property
    def current(self) -> str | None:
        """The SHA-256 that someone who mirrors the store should hold for this URL."""
        return self.body.sha256 if self.body and self.present and not self.delisted else None

    @property
    def current_dom(self) -> str | None:
        return self.dom.sha256 if self.dom and self.current else None


def looks_back(event: Event) -> bool:
    """Whether the event changes what earlier ones mean, so that it needs `replay`, not `fold`."""
    return event.kind in ("discounted", "corrected") or bool(getattr(event, "since", None))


def replay(events: Sequence[tuple[int, int, Event]]) -> History:
    """Fold all of one URL's (seq, run, event), each read in the light of later corrections."""
    verdicts, outages, doubts = {}, [], []
    for seq, _, event in events:
        if type(event) is Corrected:
            verdicts[event.sha256] = event.reason
        elif type(event) is Discounted:
            outages.append((seq, event.since))
        elif type(event) is Doubted and event.since:
            doubts.append((seq, event.since, event.loss))
    history = History(verdicts=verdicts or None)
    discounted = False
    for seq, run, event in events:
        for noticed, since, loss in doubts:
            if isinstance(event, _Success) and seq < noticed and event.at >= since:
                event = recast(event, Rejected, reason="error_page", loss=loss, shared=True)
        if (verdicts or outages) and isinstance(event, Observation):
            # A quarantine stands or falls with the failure before it.
            if event.reason != "budget_spent":
                discounted = event.reason in NETWORK_REASONS and any(
                    seq < noticed and event.at >= since for noticed, since in outages
                )
            if discounted:
                continue
            event = under_verdicts(history, event)
        fold(history, seq, run, event)
    return history


def under_verdicts(history: History, outcome: Outcome) -> Outcome:
    if history.verdicts and outcome.sha256 in history.verdicts and outcome.kind != "failed":
        outcome = with_verdict(outcome, history.verdicts[outcome.sha256])
        if isinstance(outcome, Fetched) and history.body and history.body.sha256 == outcome.sha256:
            return Unchanged(**asdict(outcome))
    return outcome


def fold(history: History, seq: int, run: int, event: Event) -> None:
    """Add one event to a history, in place."""
    if not isinstance(event, Observation):
        if isinstance(event, Delisted | Relisted):
            history.delisted = isinstance(event, Delisted)
        elif isinstance(event, Rendered):
            _render(history, seq, event)
        elif isinstance(event, Doubted) and not event.since and not _is_marked(history):
            history.doubt = Doubt(event.at, event.loss, event.shared, is_believed=True)
        return
    if event.loss or history.doubt:
        history.doubt = _doubt(history.doubt, event)
    if isinstance(event, _Success):
        _succeed(history, seq, event)
        history.spell = None
    elif is_spell(event):
        history.spell = history.spell or Spell(event.at, history.state, history.reason)
    else:
        _fall_short(history, event)
        history.spell = None
    history.state, history.reason, history.status = event.kind, event.reason, event.status
    history.seen, history.seq, history.run = event.at, seq, run
    history.retry_at = event.retry_at
    history.unproven = event.sha256 if isinstance(event, Failed) else None
    history.host_fault = event.blame != "url"
    if event.round_open:
        history.opened = history.opened or event.at
        history.attempt = event.attempt
    elif history.attempt:
        history.attempt, history.misses, history.opened = 0, 0, 0.0


def _is_marked(history: History) -> bool:
    return history.body is not None and history.body.sha256 in (history.verdicts or ())


def _doubt(old: Doubt | None, event: Outcome) -> Doubt | None:
    if event.loss is not None:
        since = old.since if old and old.is_like(Sketch.read(event.loss)) else event.at
        is_believed = not is_spell(event) and event.reason != "soft_404"
        old = Doubt(since, event.loss, event.shared, is_believed)
    elif isinstance(event, Fetched) or (
        isinstance(event, Unchanged) and not (old and old.is_believed)
    ):
        return None
    return None if old and old.is_believed and event.at >= old.since + DOUBTED_FOR else old


def _render(history: History, seq: int, event: Rendered) -> None:
    old, has_failed = history.dom, event.reason not in (None, NOT_NEEDED)
    history.render_seq = seq
    history.render_failures = history.render_failures + 1 if has_failed else 0
    if event.reason == NOT_NEEDED:
        history.dom = None
    elif event.sha256 and history.body and (old is None or old.sha256 != event.sha256):
        history.dom = Dom(seq, event.at, event.sha256, event.size or 0, event.final_url)


def _succeed(history: History, seq: int, event: _Success) -> None:
    old = history.body
    history.bodiless = event.sha256 is None
    if event.sha256 is not None:
        changed = old is None or old.sha256 != event.sha256
        if old is not None and history.good_at is not None:
            history.checks = round(history.checks * _MEMORY + 1, 3)
            history.changes = round(history.changes * _MEMORY + changed, 3)
            history.watched = round(history.watched * _MEMORY + event.at - history.good_at, 3)
        if changed or isinstance(event, Fetched):
            history.looks_empty = event.looks_empty
        history.body = GoodBody(
            old.seq if old and not changed else seq,
            event.sha256,
            event.etag,
            event.last_modified,
            event.final_url,
        )
    if event.status != 304 or event.opt_outs:
        history.opt_outs = event.opt_outs
    history.good_at, history.present, history.checksum = event.at, True, event.checksum
    history.streak = history.strikes = history.failures = history.render_failures = 0
    history.first_bad, history.last_strike, history.failed_at = None, 0.0, 0.0


def _fall_short(history: History, event: Outcome) -> None:
    own, (state, reason) = event.blame == "url", history.own_state
    if isinstance(event, Unavailable | Rejected) and own:
        history.streak = history.streak + 1 if state in ("unavailable", "rejected") else 1
        history.failures, history.failed_at, history.checksum = 0, 0.0, event.checksum
        is_notice = event.reason == "soft_404" and event.shared
        if is_notice or event.reason == "gone" or event.reason == reason == "not_found":
            history.present = False
    elif isinstance(event, Deferred) and own:
        history.streak = history.streak + 1 if state == "deferred" else 1
    elif isinstance(event, Failed) and own:
        history.misses += event.round_open
        if event.spent:
            history.failures += 1
            history.failed_at = event.at
    elif isinstance(event, Disallowed):
        history.access = event.access
    if event.reason in _DEAD_REASONS or (isinstance(event, Failed) and not event.round_open):
        history.first_bad = history.first_bad or event.at
        history.strikes, history.last_strike = history.strikes + 1, event.at
    elif isinstance(event, Unavailable | Rejected):
        # The server knows the URL, so it is blocked or wrong, but not dead.
        history.first_bad, history.strikes = None, 0
