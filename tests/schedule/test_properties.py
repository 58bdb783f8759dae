"""Seeded properties of the decisions in core, on a clock that the test moves."""

import heapq
import random
from collections import Counter, defaultdict
from itertools import count, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.blame.host_state import TRANSITIONS, State
from crawler.blame.network import NetworkWatch
from crawler.model.events import Deferred, Failed, Fetched, Unavailable
from crawler.model.history import History, fold, replay
from crawler.model.settings import DAY, Fetch, Politeness, Retry, Settings
from crawler.model.visit import Report, RobotsFile, Task, UnblamedFailure
from crawler.schedule import plan, retry
from crawler.schedule.decisions import RunContext, StoredHost
from crawler.schedule.frontier import Frontier

START = 1.8e9
HABITS = ("fine", "fine", "slow", "flaky", "forbidding", "throttling", "dead")


def trouble_from(habit, chance, now):
    if habit == "dead":
        return Failed(at=now, reason="connection", blame="host")
    if chance.random() > 0.2:
        return None
    return {
        "flaky": Failed(at=now, reason="server_error", status=500),
        "forbidding": Unavailable(at=now, reason="forbidden", status=403),
        "throttling": Deferred(at=now, reason="throttled", status=429, retry_at=now + 2),
    }.get(habit)


def pay(visit, habit, chance, now):
    """The report of a visit, and the tasks that got their answer."""
    for index, task in enumerate(visit.tasks):
        if (visit.purpose == "pages" or habit == "dead") and (
            outcome := trouble_from(habit, chance, now)
        ):
            rest = visit.tasks[index + 1 :]
            return Report(
                index, unreached=rest, trouble=UnblamedFailure(task, outcome)
            ), visit.tasks[:index]
    if visit.purpose == "pages":
        return Report(len(visit.tasks), good_url=visit.tasks[0].url), visit.tasks
    return Report(1, robots=RobotsFile(now, 404, "") if visit.purpose == "robots" else None), []


@settings(max_examples=60)
@given(
    hosts=st.lists(
        st.tuples(st.sampled_from(HABITS), st.integers(1, 120)), min_size=1, max_size=12
    ),
    concurrency=st.integers(1, 20),
    per_host=st.integers(1, 6),
    rate=st.sampled_from([0, 2, 20]),
    seed=st.integers(0, 99),
)
def test_the_frontier_settles_each_url_once_within_every_limit(
    hosts, concurrency, per_host, rate, seed
):
    chosen = Settings(
        fetch=Fetch(concurrency=concurrency), politeness=Politeness(per_host=per_host, rate=rate)
    )
    context = RunContext(chosen, 1, "", NetworkWatch(chosen, {}, START))
    frontier, chance, ids = Frontier(context), random.Random(seed), count(1)
    habits = {f"http://host{n}.test": habit for n, (habit, _) in enumerate(hosts)}
    for origin, (_, size) in zip(habits, hosts, strict=True):
        host = frontier.host(origin)
        frontier.load(StoredHost(origin, None, None, 0), START)
        host.more = False
        frontier.add(host, [Task(next(ids), *[f"{origin}/{n}"] * 2) for n in range(size)], START)
    now, flying, ended, starts, order = START, [], Counter(), defaultdict(list), count()
    while frontier.busy:
        while visit := frontier.take(now):
            latency = chance.random() * (8 if habits[visit.origin] == "slow" else 0.1)
            heapq.heappush(flying, (now + latency * len(visit.tasks), next(order), visit))
            starts[visit.origin].append(now)
        assert len(flying) <= concurrency
        assert max(Counter(v.origin for *_, v in flying).values(), default=0) <= per_host
        done = [url_id for url_id, _ in frontier.take_decisions().outcomes]
        timer = frontier.next_timer
        if flying and (timer is None or flying[0][0] <= timer):
            now, _, visit = heapq.heappop(flying)
            report, answered = pay(visit, habits[visit.origin], chance, now)
            frontier.finish(visit, report, now)
            done += [task.id for task in answered]
        elif not done:
            assert timer is not None, "work is left, and nothing will ever start it"
            now = max(now, timer)
        ended.update(done)
        frontier.release(done)
        assert now < START + DAY

    assert ended == Counter(range(1, next(ids)))
    for moments in starts.values() if rate else ():
        assert all(later - earlier >= 0.49 / rate for earlier, later in pairwise(moments))
        assert moments[-1] - moments[0] >= (len(moments) - 1.51) / rate


ANSWERS = {
    "body": lambda at: Fetched(at=at, status=200, sha256=f"{int(at) % 3:064}"),
    "missing": lambda at: Unavailable(at=at, reason="not_found", status=404),
    "error": lambda at: Failed(at=at, reason="server_error", status=500),
    "host down": lambda at: Failed(at=at, reason="dns", blame="host"),
    "later": lambda at: Deferred(at=at, reason="throttled", status=429),
}


@given(
    st.lists(st.tuples(st.sampled_from([*ANSWERS, "error", "error"]), st.floats(1, 400 * DAY))),
    st.builds(Retry, attempts=st.integers(1, 3), quarantine_after=st.integers(1, 3)),
)
def test_only_a_urls_own_failures_in_a_row_retire_it_and_none_takes_its_body(answers, rules):
    policy = plan.Policy.of(Settings(retry=rules), frozenset(), daemon=True)
    history, events, now, errors, last_body = History(), [], START, 0, None
    for answer, gap in answers:
        now += gap
        failures, outcome = history.failures, ANSWERS[answer](now)
        for event in retry.events_for_attempt(history, outcome, rules):
            events.append((len(events) + 1, 1, event))
            fold(history, *events[-1])
        errors = 0 if answer in ("body", "missing") else errors + (answer == "error")
        last_body = outcome.sha256 or last_body

        assert (history.body and history.body.sha256) == last_body
        assert history.failures * rules.attempts <= errors
        assert answer not in ("host down", "later") or history.failures == failures
        assert history.state != "quarantined" or history.failures >= rules.quarantine_after
        due = plan.due(history, plan.Listing(), 0, policy)
        assert due.position >= plan.Position.at(now) or due.not_before >= now
    assert replay(events) == history


def test_every_state_of_a_host_can_be_reached_and_only_a_refusal_is_final():
    def reachable(start):
        seen, waiting = set(), [start]
        while waiting:
            new = set(TRANSITIONS[waiting.pop()].values()) - seen
            seen |= new
            waiting += new
        return seen

    assert reachable(State.WORKING) == set(State)
    assert [state for state in State if State.WORKING not in reachable(state)] == [State.REFUSED]
