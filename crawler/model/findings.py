"""What a link check comes to."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["broken", "unsure", "unchecked"]
VERDICTS: tuple[Verdict, ...] = ("broken", "unsure", "unchecked")
GENERATED = "unless the site's generator makes it"  # the detail of an unsure link in its sources


class Problem(Struct, frozen=True, gc=False):
    """Why a target is not good."""

    verdict: Verdict
    reason: str
    detail: str | None = None


class Finding(Struct, frozen=True, gc=False):
    """One place where a link is not good."""

    page: str
    line: int  # 0 if the page itself could not be fetched or read, and is its own `target`
    text: str
    target: str  # resolved, with its fragment
    verdict: Verdict
    reason: str
    detail: str | None = None
    suggestion: str | None = None  # the target that may have been meant

    @property
    def subject(self) -> str:
        """What is wrong. The fragment is no part of that if the page itself is."""
        is_whole = self.reason in ("missing_anchor", "undefined_reference")
        return self.target if is_whole else self.target.partition("#")[0]

    @property
    def cause(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class Skipped(Struct):
    """The links that were counted, and not checked."""

    excluded: int = 0
    offline: int = 0
    other_scheme: int = 0
    template: int = 0
    code_host: int = 0  # such as `../../issues`


class Accepted(Struct):
    """What became of a baseline's findings. They are not among the result's."""

    known: int
    mended: int
    is_updated: bool


class CheckResult(Struct, kw_only=True):
    pages: int
    links: int
    skipped: Skipped
    findings: list[Finding]  # by verdict, target, page and line
    notes: list[str]  # what may have kept links from being seen
    baseline: Accepted | None = None
    strict: bool = False

    def count(self, verdict: Verdict) -> int:
        return sum(finding.verdict == verdict for finding in self.findings)

    def failures(self, *, strict: bool | None = None) -> list[Finding]:
        failing = VERDICTS[: 1 + (self.strict if strict is None else strict)]
        return [finding for finding in self.findings if finding.verdict in failing]
