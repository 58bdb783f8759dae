"""The immutable facts that a store holds. Their fields' names are part of the store's format.

An observation says what came of one attempt. A bookkeeping event says what was learned or decided
about a URL without asking its server.
"""

from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

Blame = Literal["url", "host", "us"]


class Hop(Struct, frozen=True, array_like=True, gc=False):
    """A redirect that was followed: who sent it, and what it said."""

    url: str
    status: int
    headers: str


class _Event(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower, gc=False
):
    kind: ClassVar[str]
    at: float

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__name__.lower()


class Observation(_Event, frozen=True, kw_only=True):
    reason: str | None = None
    status: int | None = None
    detail: str | None = None
    attempt: int = 1
    elapsed_ms: int | None = None
    sha256: str | None = None
    size: int | None = None
    content_type: str | None = None
    # Header text is the bytes that were sent, read as Latin-1.
    headers: str | None = None
    etag: str | None = None
    last_modified: str | None = None
    final_url: str | None = None  # only after a redirect
    redirects: tuple[Hop, ...] = ()
    opt_outs: tuple[str, ...] = ()
    checksum: str | None = None  # what the list said the body should hash to
    blame: Blame = "url"
    retry_at: float | None = None  # when the other side said, or implied, to ask again
    round_open: bool = False  # another attempt follows in this round
    note: str | None = None  # trouble after the outcome was fixed
    looks_empty: bool = False  # a page that shows next to nothing without its scripts
    loss: str | None = None  # a `Sketch` of an answer that is held or doubted
    shared: bool = False  # other URLs gave that answer too


class Fetched(Observation, frozen=True, kw_only=True):
    pass


class Unchanged(Observation, frozen=True, kw_only=True):
    pass


class Unavailable(Observation, frozen=True, kw_only=True):
    pass


class Deferred(Observation, frozen=True, kw_only=True):
    pass


class Failed(Observation, frozen=True, kw_only=True):
    spent: bool = False  # this attempt closed a round that counts against the budget


class Rejected(Observation, frozen=True, kw_only=True):
    pass


class Disallowed(Observation, frozen=True, kw_only=True):
    access: str | None = None  # the fingerprint of the settings that refused it


class Quarantined(Observation, frozen=True, kw_only=True):
    pass


class Delisted(_Event, frozen=True, kw_only=True):
    """No source holds the URL any longer."""


class Relisted(_Event, frozen=True, kw_only=True):
    """A source holds the URL again."""


class Carried(_Event, frozen=True, kw_only=True):
    """The request for the URL now carries other data, or names another function."""


class Discounted(_Event, frozen=True, kw_only=True):
    """The URL's failures since `since` were caused by an outage of our own."""

    since: float


class Corrected(_Event, frozen=True, kw_only=True):
    """The body `sha256` is not this URL's file, for `reason`; or it is, if there is no reason."""

    sha256: str
    reason: str | None = None
    by: Literal["crawler", "user"] = "crawler"


class Doubted(_Event, frozen=True, kw_only=True):
    """Another URL has turned out to give the answer `loss` too, which this one has as its body.

    With `since`, the URL's good answers from then on are withdrawn, and its earlier body is back.
    """

    loss: str
    shared: bool = False  # another URL is asked in its place
    since: float | None = None


class Rendered(_Event, frozen=True, kw_only=True):
    """The scripts of the URL's last good body were run, or found to be of no use.

    With `sha256`, that DOM stands for the page from now on. Without, an earlier one stays, unless
    the reason is `not_needed`.
    """

    reason: str | None = None  # not_needed, data_failed, timeout, crashed, not_loaded or too_large
    detail: str | None = None
    elapsed_ms: int | None = None
    sha256: str | None = None
    size: int | None = None
    final_url: str | None = None  # if a redirect or a script has led elsewhere
    kept_out: dict[str, str] = {}  # the page's requests that were not made, each with the reason
    failed: dict[str, str] = {}  # its scripts and data that did not come


Outcome = (
    Fetched | Unchanged | Unavailable | Deferred | Failed | Rejected | Disallowed | Quarantined
)
Event = Outcome | Delisted | Relisted | Carried | Discounted | Corrected | Doubted | Rendered

DOM_TYPE = "text/html; charset=utf-8"
NOT_NEEDED = "not_needed"
SUCCESSES = ("fetched", "unchanged")
# Answers that are held, and replace nothing. They are asked for again at each sync.
SPELL_BODY_REASONS = ("error_page", "login_page", "empty_body", "empty_shell")
# Refusals that a whole host may give in a spell. A 403 for everything is a ban.
SPELL_STATUS_REASONS = (
    "not_found",
    "gone",
    "unauthorized",
    "client_error",
    "legal",
    "placeholder",
    "soft_404",
)
REASONS: dict[str, tuple[str, ...]] = {
    "fetched": (),
    "unchanged": (),
    "unavailable": (
        "not_found",
        "gone",
        "forbidden",
        "unauthorized",
        "legal",
        "client_error",
        "blocked",
        "placeholder",
        "soft_404",
    ),
    "deferred": ("throttled", "not_ready", "robots_unreachable"),
    "failed": (
        "server_error",
        "timeout",
        "connection",
        "dns",
        "tls",
        "truncated",
        "protocol",
        "redirect_loop",
    ),
    "rejected": ("too_large", "checksum_mismatch", "wrong_type", *SPELL_BODY_REASONS),
    "disallowed": ("robots", "private_address"),
    "quarantined": ("budget_spent", "invalid_host", "unsupported_scheme"),
}
KINDS = tuple(REASONS)
STATES = ("new", *KINDS)
NETWORK_REASONS = ("timeout", "connection", "dns", "tls", "truncated")
# The reasons for which a body is not its URL's file, and that `mark` can give or overrule.
MARKABLE = ("placeholder", "soft_404", "wrong_type")


def is_spell(outcome: Observation) -> bool:
    """Whether this answer is put down to a bad spell, and so says nothing about its URL."""
    return outcome.reason in SPELL_BODY_REASONS or (
        outcome.blame == "host" and outcome.reason in SPELL_STATUS_REASONS
    )


def with_verdict(outcome: Outcome, reason: str | None) -> Outcome:
    """The same answer, read as the real file (no reason) or as a stand-in for it."""
    outcome = msgspec.structs.replace(outcome, loss=None, shared=False)
    if reason is None and outcome.kind in SUCCESSES:
        return outcome
    kind = Fetched if reason is None else Rejected if reason in REASONS["rejected"] else Unavailable
    return recast(outcome, kind, reason=reason, detail=None, blame="url", round_open=False)


def recast(outcome: Outcome, kind: type[Outcome], **changes: Any) -> Outcome:
    """The same answer, as an outcome of another kind."""
    return kind(**msgspec.structs.asdict(outcome) | changes)
