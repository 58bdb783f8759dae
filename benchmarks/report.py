"""The results as Markdown."""

import os
import platform
import re
from statistics import median

from benchmarks.tools import output_of
from benchmarks.trials import Result
from benchmarks.workloads import Job

# A heading, and a field of Trial.
COLUMNS = [("Wall", "wall"), ("CPU", "cpu")]
LAST_HEALTHY = ("Last healthy URL", "last_body")


def hardware() -> str:
    model = re.search(r"Model name: *(.+)", output_of("env", "LC_ALL=C", "lscpu"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else 'unknown model'}, "
        f"{platform.machine()}), shared with nginx; {memory / 2**30:.0f} GiB; "
        f"Linux {platform.release()}; Python {platform.python_version()}.\n"
        "Medians. CPU counts every process of a client, and memory is the peak of its largest. "
        "A ratio above 1 means that the crawler took less."
    )


def _median(result: Result, figure: str) -> float:
    return float(median(getattr(trial, figure) for trial in result.trials))


def table(title: str, job: Job, results: dict[str, Result]) -> str:
    workload, corpus = job.workload, job.corpus
    columns = [*COLUMNS, LAST_HEALTHY] if corpus.bad_hosts else COLUMNS
    headings = [cell for heading, _ in columns for cell in (heading, "Ratio")]
    rows = [["Client", "Runs", *headings, "Memory"], ["---", *["--:"] * (len(headings) + 2)]]
    ours = results.get(workload.clients[0])
    for result in results.values():
        if result.failed:
            rows.append([result.label, "failed", *[""] * (len(headings) + 1)])
            continue
        row = [result.label, str(len(result.trials))]
        for _, figure in columns:
            seconds = _median(result, figure)
            ratio = f"{seconds / _median(ours, figure):.2f}" if ours and not ours.failed else ""
            row += [f"{seconds:.2f} s", ratio]
        rows.append([*row, f"{_median(result, 'peak_bytes') / 1e6:.0f} MB"])
    facts = [
        f"URLs given: {len(corpus.targets):,}",
        f"bodies checked: {len(corpus.digests):,} ({corpus.size / 1e6:,.0f} MB)",
        f"in flight: {workload.concurrency:,}, at most {workload.per_host} a host",
    ]
    if corpus.bad_hosts:
        facts.append(f"timeout: {workload.timeout} s; attempts: {workload.attempts}")
    if job.overrides:
        facts.append(f"crawler settings: `{' '.join(job.overrides)}`")
    lines = [f"### `{title}`: {workload.about}", "", "; ".join(facts) + ".", ""]
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows])
