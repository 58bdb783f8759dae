"""Runs a job's clients in turns, and checks each run against the bodies that the server holds."""

import shutil
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import SCRATCH, BenchmarkError, nginx
from benchmarks.catalogue import CLIENTS
from benchmarks.measure import measure
from benchmarks.workloads import Job

DEFAULT_RUNS = 3


class Trial(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: float
    last_body: float  # Seconds from the start until nginx sent its last 200; 0 if not logged.


@dataclass
class Result:
    label: str
    trials: list[Trial] = field(default_factory=list)
    failed: bool = False


def _trial(job: Job, title: str, name: str) -> Trial:
    client = CLIENTS[name]
    folder, log = job.home / name, SCRATCH / "logs" / f"{title}-{name}.log"
    folder.mkdir()
    log.parent.mkdir(exist_ok=True)
    command = client.command(job)
    try:
        if client.first_pass:
            measure(client.first_pass(job), folder, log)
        nginx.take_body_times(job.home)
        usage = measure(command, folder, log)
        sent = nginx.take_body_times(job.home)
        if lacking := job.corpus.digests - client.digests(folder):
            raise BenchmarkError(
                f"{len(lacking):,} of {len(job.corpus.digests):,} bodies are missing or wrong"
            )
        if client.first_pass and sent:
            raise BenchmarkError(f"{len(sent):,} bodies were sent again")
    except BenchmarkError as error:
        raise BenchmarkError(f"{error}; its output is in {log}") from error
    finally:
        shutil.rmtree(folder)
    last_body = max(sent, default=usage.started) - usage.started
    return Trial(usage.wall, usage.cpu, usage.peak_bytes, last_body)


def compare(job: Job, title: str, names: list[str], runs: int | None) -> dict[str, Result]:
    """Clients take turns, so that a drift in the machine's speed falls on all of them."""
    results = {name: Result(CLIENTS[name].label()) for name in names}
    for turn in range(runs or DEFAULT_RUNS):
        for name, result in results.items():
            if result.failed or (turn and not runs and name in job.workload.slow):
                continue
            try:
                result.trials.append(_trial(job, title, name))
                outcome = f"{result.trials[-1].wall:.2f} s"
            except BenchmarkError as error:
                result.failed, outcome = True, f"failed: {error}"
            print(f"{title}, {name}, run {turn + 1}: {outcome}", file=sys.stderr)
    return results
