import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import revisits
from crawler.model.events import Fetched
from crawler.model.history import History, fold
from crawler.model.settings import DAY, HOUR, Revisit, Settings
from crawler.schedule import plan

WEEK = 7 * DAY
POLICY = plan.Policy.of(Settings(), frozenset(), daemon=True)


def waits(changes):
    """The wait after each check of a URL that is checked whenever it is due."""
    history, now, version = History(), DAY, 0
    for seq, changed in enumerate([True, *changes], 1):
        version += changed
        fold(history, seq, 1, Fetched(at=now, status=200, sha256=str(version)))
        yield (wait := plan.due(history, plan.Listing(), 0, POLICY).position.time - now)
        now += wait


@pytest.mark.parametrize("mix", ["files", "site"])
def test_over_a_year_adaptive_revisits_save_requests_at_equal_freshness(mix):
    result = revisits.compare(revisits.MIXES[mix], WEEK, pages=300)
    assert result.fixed.freshness == pytest.approx(result.adaptive.freshness, abs=0.01)
    assert result.saved > 0.25


def test_the_simulation_agrees_with_the_formula_for_a_fixed_interval():
    year = revisits.simulate({WEEK: 1}, Revisit(fetched=WEEK, adaptive=False), pages=200)
    assert year.requests == pytest.approx(365 / 7, abs=1)
    assert year.freshness == pytest.approx(1 - 1 / math.e, abs=0.01)


@given(st.lists(st.booleans(), max_size=60))
def test_an_interval_stays_within_a_quarter_and_eight_times_its_setting(changes):
    assert all(0.9 * WEEK / 4 <= wait <= 1.1 * 8 * WEEK for wait in waits(changes))


def test_a_page_that_changes_its_habits_is_noticed():
    found = list(waits([False] * 40 + [True] * 80))
    assert found[40] > 3 * WEEK
    assert found[-1] < WEEK / 2


def test_urls_fetched_together_fall_due_apart():
    dues = set()
    for seq in range(1, 101):
        fold(history := History(), seq, 1, Fetched(at=DAY, status=200, sha256="0"))
        dues.add(plan.due(history, plan.Listing(), 0, POLICY).position.time // HOUR)
    assert len(dues) > 30
