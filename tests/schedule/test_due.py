"""`explain`, `plan`, `status` and the queue give one answer to when a URL is due."""

import pytest

from crawler.model.events import Deferred, Delisted, Disallowed, Failed, Fetched, Unavailable
from crawler.model.history import replay
from crawler.model.links import Role
from crawler.model.settings import DAY, Settings
from crawler.schedule import plan
from crawler.schedule.plan import Listing, Policy, Queue, RefetchKind
from tests.support.site import html

POLICY = Policy.of(Settings(), frozenset(), daemon=False)
GOOD = Fetched(at=DAY, sha256="0")
IN_ROUND = Failed(at=DAY, reason="timeout", round_open=True)


@pytest.mark.parametrize(
    ("events", "listing", "queue", "words"),
    [
        ([], Listing(), Queue.NEW, "never been tried"),
        ([GOOD], Listing(), Queue.NEVER, "revisit.fetched asks for no revisit"),
        ([GOOD], Listing(revisit=DAY), Queue.TIMED, "its source's revisit"),
        ([GOOD], Listing(role=Role.START), Queue.TIMED, "every sync checks"),
        ([GOOD], Listing(checksum="md5:00"), Queue.AT_ONCE, "have changed"),
        ([GOOD, Delisted(at=DAY)], Listing(), Queue.DELISTED, "no source holds it"),
        ([IN_ROUND], Listing(), Queue.IN_ROUND, "attempt 2 follows"),
        ([Failed(at=DAY, reason="timeout", spent=True)], Listing(), Queue.TIMED, "happened 1 of"),
        ([Failed(at=DAY, reason="dns", blame="host")], Listing(), Queue.PARKED, "host works again"),
        ([Failed(at=DAY, blame="host", retry_at=2 * DAY)], Listing(), Queue.TIMED, "redirects to"),
        ([Deferred(at=DAY, retry_at=2 * DAY)], Listing(), Queue.TIMED, "when to come back"),
        ([Unavailable(at=DAY, reason="gone")] * 2, Listing(), Queue.TIMED, "so far 2"),
        ([Disallowed(at=DAY, access="other")], Listing(), Queue.AT_ONCE, "have changed"),
    ],
)
def test_each_queue_comes_with_its_reason(events, listing, queue, words):
    history = replay([(seq, 1, event) for seq, event in enumerate(events, 1)])
    due = plan.due(history, listing, RefetchKind.NOTHING, POLICY)
    assert due.position.queue == queue
    assert words in due.explained(history, POLICY)


def test_a_request_goes_first_but_still_waits_for_the_backoff():
    due = plan.due(replay([(1, 1, IN_ROUND)]), Listing(), RefetchKind.RETRY, POLICY)
    assert due.position.queue == Queue.RETRY
    assert due.not_before - DAY == pytest.approx(POLICY.retry.backoff, rel=0.1)


def test_all_commands_agree_on_what_the_next_sync_asks_for(job, serve):
    site = serve({"/": html('<a href="/a">a</a> <a href="/gone">b</a>'), "/a": html("a")})
    job.cli("sync", site.url("/"), "--follow")
    listed = job.cli("plan", "--list").text.split()
    assert (listed, job.crawler.status().due) == ([site.url("/")], 1)
    assert "every sync checks" in job.crawler.explain(site.url("/")).why
    site.log.clear()
    job.sync()
    assert {request.target for request in site.requests} - {"/robots.txt"} == {"/"}
