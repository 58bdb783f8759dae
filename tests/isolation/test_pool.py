"""Calls in worker processes."""

import asyncio
import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import psutil
import pytest
import uvloop

from crawler import CrawlerError, Source
from crawler.isolation import pool as pools
from crawler.isolation.pool import Call, CallFailedError, Pool
from tests.conftest import wait_for
from tests.support.processes import has_ended, hold_the_gil
from tests.support.site import Reply

FAILURES = {
    "raise": "IndexError",
    "exit": "it crashed its process (exit code 3)",
    "kill": "it crashed its process (Killed",
    "sleep": "it took more than 0.5 seconds, waiting",
    "spin": "it took more than 0.5 seconds of CPU time",
    "eat": "it needs more than 768 MiB of memory",
    "unpicklable result": "ValueError",
    "unpicklable argument": "ValueError",
}
KEPT = []


def act(how, value=None):
    if how == "raise":
        raise IndexError(value)
    if how == "exit":
        os._exit(3)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "sleep":
        hold_the_gil()
    if how == "spin":
        sum(range(1 << 60))
    if how == "eat":
        return len(bytes(800 << 20))
    if how == "leak":
        KEPT.append(bytes(300 << 20))
    return ctypes.c_void_p() if how == "unpicklable result" else value


def run(work, size=2):
    async def main():
        with closing(Pool(size)) as pool:
            return await work(pool)

    return uvloop.run(main())


def mapped(function, arguments, **options):
    with closing(Pool(2, **options)) as pool:
        return [result for _, result in pool.map(function, enumerate(map(Call, arguments)))]


def submitted(function, arguments):
    return run(
        lambda pool: asyncio.gather(
            *(pool.submit(function, *each) for each in arguments), return_exceptions=True
        )
    )


@pytest.mark.parametrize(("seed", "results_of"), [(0, mapped), (1, submitted)])
def test_each_call_gets_its_own_result_or_its_own_failure(monkeypatch, seed, results_of):
    monkeypatch.setattr(pools, "TIME_LIMIT", 0.5)
    chance = random.Random(seed)
    kinds = chance.sample([*FAILURES, *["return"] * 400], 400 + len(FAILURES))
    values = [chance.randbytes(chance.choice([1] * 20 + [900_000])) for _ in kinds]
    values[kinds.index("unpicklable argument")] = ctypes.c_void_p()

    results = results_of(act, zip(kinds, values, strict=True))

    for how, value, result in zip(kinds, values, results, strict=True):
        if how == "return":
            assert result == value
        else:
            assert isinstance(result, CallFailedError)
            assert str(result).startswith(FAILURES[how])


def test_calls_in_a_batch_with_stuck_ones_are_answered():
    async def work(pool):
        await asyncio.gather(*(pool.submit(act, "return") for _ in range(100)))  # batches grow
        kinds = [*["return"] * 10, "sleep", *["return"] * 10, "spin", *["return"] * 50]
        calls = [pool.submit(act, how, how) for how in kinds]
        stuck = [calls.pop(21), calls.pop(10)]
        return await asyncio.gather(*calls), [call.done() for call in stuck]

    assert run(work, size=1) == (["return"] * 70, [False, False])


def note(path, number):
    while number == 100 and "199" not in path.read_text().split():
        time.sleep(0.01)
    with path.open("a") as file:
        print(number, file=file)


def test_the_calls_behind_a_slow_one_are_made_once(tmp_path):
    (path := tmp_path / "calls").touch()

    async def work(pool):
        await asyncio.gather(*(pool.submit(note, path, n) for n in range(90)))
        await asyncio.gather(*(pool.submit(note, path, n) for n in range(90, 200)))
        await asyncio.gather(*(pool.submit(note, path, n) for n in range(200, 300)))

    run(work, size=1)
    assert sorted(map(int, path.read_text().split())) == list(range(300))


def test_what_earlier_calls_have_leaked_fails_no_call():
    async def work(pool):
        return [await pool.submit(act, "leak", n) for n in range(6)]

    assert run(work, size=1) == list(range(6))


def test_limits_grow_with_the_document_and_leave_out_what_a_worker_loads():
    assert run(lambda pool: pool.submit(act, "eat", size=2 << 20)) == 800 << 20
    assert mapped(act, [("leak", 1)], prepare=[partial(act, "leak")] * 3) == [1]


def test_a_map_reads_only_so_far_ahead_and_passes_on_what_is_no_call():
    calls = ((n, Call((-n,), 1 << 20) if n % 2 else "known") for n in range(1000))
    with closing(Pool(2)) as pool:
        results = pool.map(abs, calls)
        assert [next(results) for _ in range(3)] == [(0, "known"), (1, 1), (2, "known")]
    assert next(calls)[0] < 100


@pytest.mark.parametrize("victim", [os.getpid, os.getppid])
def test_a_worker_or_its_parent_that_is_killed_from_outside_costs_no_call(victim):
    async def work(pool):
        first = await pool.submit(victim)
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: has_ended(first))
        return await pool.submit(os.getpid)

    last = run(work)
    wait_for(lambda: has_ended(last))
    assert mapped(abs, [(-1,)]) == [1]


@pytest.mark.parametrize(("how", "why"), [("exit", "exit code 3"), ("sleep", "waiting")])
def test_workers_that_can_not_start_are_an_error_and_no_fault_of_a_call(monkeypatch, how, why):
    monkeypatch.setattr(pools, "TIME_LIMIT", 0)
    with pytest.raises(CrawlerError, match=f"can't start a worker process.*{why}"):
        mapped(abs, [(1,)], prepare=[partial(act, how)])


def test_the_parent_of_the_workers_has_no_thread_and_no_database(job, serve):
    page = Reply("<title>A</title><p>Some words.", headers={"Content-Type": "text/html"})
    job.settings["fetch.processes"] = 2
    job.crawler.sync(Source(url=serve({"/": page}).url("/"), follow=True))
    assert job.crawler.export("jsonl", job.folder / "out", view="markdown").written == 1
    with job.crawler.reading():
        parent = psutil.Process(*mapped(os.getppid, [()]))
        assert (parent.num_threads(), parent.open_files()) == (1, [])


def surroundings(path):
    held = {os.path.realpath(f"/proc/self/fd/{n}") for n in range(256)}
    print("said")
    return os.path.realpath("."), os.environ["COLOUR"], path in held


def test_a_worker_has_our_folder_environment_and_stderr_and_none_of_our_files(
    tmp_path, monkeypatch, capfd
):
    mapped(abs, [(1,)])  # the server is older than what follows
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "red")
    with (tmp_path / "open").open("w") as file:
        assert mapped(surroundings, [(file.name,)]) == [(str(tmp_path), "red", False)]
    assert capfd.readouterr() == ("", "said\n")


def test_a_program_needs_no_main_guard_and_may_fork(tmp_path):
    (tmp_path / "program.py").write_text("""import os
from crawler.isolation.pool import Call, Pool
print("once", flush=True)
def work():
    print(*Pool().map(abs, [("key", Call((-1,)))]), flush=True)
work()
if os.fork():
    os.wait()
work()""")
    done = subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\n" + "('key', 1)\n" * 3, "")
