import os
from contextlib import closing

import pytest

from crawler.isolation.helper import Helper

PARENT = os.getpid()


def place(number, fault=None):
    if fault == "crash" and os.getpid() != PARENT:
        os._exit(1)
    if fault == "raise":
        raise FileNotFoundError
    return number, os.getpid() == PARENT


def test_calls_keep_their_order_and_outlast_the_child():
    with closing(Helper()) as helper:
        helper.call(place, 0)
        helper.start()
        for number in range(1, 40):
            helper.call(place, number, "crash" if number == 20 else None)
        assert helper.results() == [(n, n == 0 or n >= 20) for n in range(40)]


def test_an_error_is_raised_as_it_is():
    with closing(Helper()) as helper:
        helper.start()
        helper.call(place, 0, "raise")
        with pytest.raises(FileNotFoundError):
            helper.results()
