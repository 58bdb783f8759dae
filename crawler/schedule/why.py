"""The plan's reasons, in words."""

from crawler.model.events import SUCCESSES
from crawler.model.history import History
from crawler.schedule import plan
from crawler.schedule.plan import Listing, Policy


def why_due(history: History, listing: Listing, want: int, policy: Policy) -> str:
    """What decides when this URL is next fetched."""
    state = history.state
    if history.delisted:
        return "no source holds it any longer"
    if want:
        return "a refresh or retry asked for it"
    if state == "new":
        return "it has never been tried"
    if history.attempt:
        return f"attempt {history.attempt + 1} of its round follows retry.backoff"
    if history.host_fault:
        return "the fault is its host's, so it is due as soon as a probe of that host works"
    due = plan.next_due(history, listing, policy)
    if due == plan.AT_ONCE:
        return "its list or the settings have changed since it was last tried"
    if state in SUCCESSES:
        setting = "revisit.fetched" if listing.revisit is None else "its source's revisit"
        if due > plan.PARKED:
            return f"it is fetched, and {setting} asks for no revisit; --refresh checks it"
        return f"it is revisited after {setting}"
    if history.spell is not None:
        return "its answer is taken for a passing fault; `crawler mark real` accepts it"
    if state in ("unavailable", "rejected"):
        return f"revisit.unavailable, doubled for each refusal in a row (so far {history.streak})"
    if state == "deferred":
        return "the server said when to come back" if history.retry_at else "the server said later"
    if state == "disallowed":
        if history.reason == "robots":
            return "robots.txt is read again then; a change of settings makes it due at once"
        return "its address is private; adding it to network.allow_private makes it due"
    if state == "quarantined" and history.reason != "budget_spent":
        return "this error can't heal; only `crawler retry` tries it again"
    if state == "quarantined" and history.failures >= policy.retry.quarantine_after:
        return "its retry budget is spent, so it waits for revisit.quarantined"
    return (
        f"retry.cooldown, after {history.failures} of {policy.retry.quarantine_after} "
        "failed rounds in a row"
    )
