"""From what the store knows of a URL to what a check says about the links to it."""

from crawler.check.inventories import CheckRules
from crawler.model.events import SUCCESSES
from crawler.model.findings import Problem, Verdict
from crawler.store.query.link_checks import LinkState

# The link leads somewhere, though not to a body that we keep.
_NO_FAULTS = ("too_large", "unsupported_scheme")
_NO_SUCH_NAME = (" does not exist", " has no address")
_ADVICE = {
    "robots": "its robots.txt keeps us out",
    "private_address": "add its range to network.allow_private to check it",
}


def judge(answer: LinkState, rules: CheckRules) -> Problem | None:
    reason = answer.reason
    if answer.state in SUCCESSES or reason in _NO_FAULTS:
        return None
    if reason is None:
        verdict: Verdict = "broken" if rules.is_own(answer.url) else "unsure"
        return Problem(verdict, "not_ready", "it could not be asked in time")
    if answer.state == "disallowed":
        return Problem("unchecked", reason, _ADVICE[reason])
    is_own = rules.is_own(answer.address) and not answer.failed_elsewhere
    is_broken = is_own or answer.is_dead or _is_missing(answer)
    details = [answer.status and f"HTTP {answer.status}", answer.detail]
    details += [answer.final_url and f"at {answer.final_url}", answer.is_dead and "confirmed dead"]
    detail = ", ".join(each for each in details if isinstance(each, str))
    return Problem("broken" if is_broken else "unsure", reason, detail or None)


def _is_missing(answer: LinkState) -> bool:
    """A 404 that its host gives for everything is a bad spell, and says nothing about the link."""
    if answer.reason == "dns":
        return (answer.detail or "").endswith(_NO_SUCH_NAME)
    is_refused = answer.reason in ("not_found", "gone") and not answer.is_hosts_fault
    return is_refused or answer.reason == "invalid_host"
