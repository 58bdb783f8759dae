"""What an event says besides its kind, reason, status and size, in words."""

from crawler.model.events import Corrected, Discounted, Doubted, Event, Observation, Rendered

_FAULTS = {"host": "the host's fault, not this URL's", "us": "our own network's fault"}


def facts_about(event: Event) -> list[str]:
    facts: list[object] = []
    if isinstance(event, Observation):
        facts = [
            event.attempt > 1 and f"attempt {event.attempt}",
            event.final_url and f"at {event.final_url}",
            event.detail,
            event.loss and event.kind == "fetched" and "doubted, so it is asked for again",
            _FAULTS.get(event.blame),
            event.note,
        ]
    elif isinstance(event, Rendered):
        facts = [
            event.final_url and f"at {event.final_url}",
            event.detail,
            *(f"kept out {url} ({why})" for url, why in event.kept_out.items()),
        ]
    elif isinstance(event, Corrected):
        verdict = event.reason or "the real file"
        facts = [f"the body {event.sha256[:12]} is {verdict}", f"by {event.by}"]
    elif isinstance(event, Discounted):
        facts = ["the failures just before were our own outage"]
    elif isinstance(event, Doubted):
        fate = "the earlier body is back" if event.since else "its body is doubted"
        facts = [f"other URLs give the same answer, so {fate}"]
    return [str(fact) for fact in facts if fact]
