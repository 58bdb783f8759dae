"""Calls in child processes."""

import asyncio
import ctypes
import os
import random
import signal

import pytest

from crawler.isolation.process_pool import CallFailedError, ProcessPool
from tests.conftest import wait_for
from tests.support.processes import has_ended, hold_the_gil


def act(how, value):
    if how == "raise":
        raise IndexError(value)
    if how == "exit":
        os._exit(3)
    if how == "abort":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "hang":
        hold_the_gil()
    return ctypes.c_void_p() if how == "unpicklable" else value


def run(work, size=2):
    async def main():
        pool = ProcessPool(size)
        try:
            return await work(pool)
        finally:
            await pool.close()

    return asyncio.run(main())


@pytest.mark.parametrize("seed", range(3))
def test_each_call_gets_its_own_result_or_its_own_failure(seed):
    failures = {
        "raise": "IndexError",
        "exit": "it crashed its process (exit code 3)",
        "abort": "it crashed its process (Killed",
        "hang": "it took more than 0.1 seconds",
        "unpicklable": "ValueError",
    }
    chance = random.Random(seed)
    kinds = chance.sample([*failures, *["return"] * 60], 65)
    values = [chance.randbytes(chance.choice([1, 300_000])) for _ in kinds]

    async def work(pool):
        calls = [
            pool.submit(act, how, value, time_limit=0.1 if how == "hang" else 30)
            for how, value in zip(kinds, values, strict=True)
        ]
        return await asyncio.gather(*calls, return_exceptions=True)

    for how, value, result in zip(kinds, values, run(work), strict=True):
        if how == "return":
            assert result == value
        else:
            assert isinstance(result, CallFailedError)
            assert str(result).startswith(failures[how])


def test_calls_go_on_while_every_process_is_stuck():
    async def work(pool):
        stuck = [pool.submit(act, "hang", None, time_limit=600) for _ in range(2)]
        others = await asyncio.gather(*(pool.submit(abs, -n, time_limit=30) for n in range(20)))
        return others, [call.done() for call in stuck]

    assert run(work, size=1) == (list(range(20)), [False, False])


def test_a_process_that_is_killed_from_outside_costs_no_call():
    async def work(pool):
        first = await pool.submit(os.getpid, time_limit=30)
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: has_ended(first))
        return first, await pool.submit(os.getpid, time_limit=30)

    first, second = run(work)
    assert second not in (first, os.getpid())
    assert has_ended(second)


def test_a_child_holds_none_of_our_files(tmp_path):
    async def work(pool):
        with (
            (tmp_path / "open").open("w") as file,
            pytest.raises(CallFailedError, match="Bad file"),
        ):
            await pool.submit(os.fstat, file.fileno(), time_limit=30)

    run(work)
