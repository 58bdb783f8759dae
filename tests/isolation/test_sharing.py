"""A job that forked children share gives what a plain loop gives."""

import os
import signal
import time

import pytest

from crawler.isolation.sharing import shared


def test_results_come_in_order_and_from_several_children():
    def work(part):
        time.sleep(0.02 * (part == 0))
        return part, os.getpid(), bytes(300_000)

    results = list(shared(work, 20, children=2, most_kept=6))

    assert [part for part, _, _ in results] == list(range(20))
    assert len({pid for _, pid, _ in results} - {os.getpid()}) == 2


def test_an_error_is_raised_as_itself_after_the_earlier_results():
    results = shared(lambda part: 6 // (3 - part), 8, children=2, most_kept=6)

    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("fatal", [{4}, set(range(12))])
def test_the_parts_of_a_child_that_dies_are_still_done(fatal):
    parent = os.getpid()

    def work(part):
        if part in fatal and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    assert list(shared(work, 12, children=2, most_kept=6)) == list(range(12))


def test_a_reader_that_stops_early_leaves_no_child():
    results = shared(lambda _: os.getpid(), 100, children=2, most_kept=6)
    child = next(results)

    results.close()

    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
