"""The command line. Tables go to stdout, progress to stderr."""

import argparse
import math
import resource
import signal
import sys

from benchmarks import BenchmarkError, report
from benchmarks.catalogue import CLIENTS, WORKLOADS
from benchmarks.trials import DEFAULT_RUNS, compare
from benchmarks.workloads import staged


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Run the crawler beside its peers, on loopback."
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--clients", default=",".join(CLIENTS), metavar="A,B", help=", ".join(CLIENTS))
    add("--runs", type=int, metavar="N", help=f"default: {DEFAULT_RUNS}, and 1 for a slow peer")
    add("--scale", type=float, default=1, metavar="F", help="multiplies every size but the site's")
    add("--set", action="append", default=[], metavar="section.key=VALUE", help="for the crawler")
    arguments = parser.parse_intermixed_args()
    titles, names = arguments.workloads or list(WORKLOADS), arguments.clients.split(",")
    for kind, given, known in ("workload", titles, WORKLOADS), ("client", names, CLIENTS):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"no {kind} is called {unknown[0]!r}; choose from {', '.join(known)}")
    if not 0 < arguments.scale < math.inf or (arguments.runs is not None and arguments.runs < 1):
        parser.error("--scale and --runs take a number above 0")
    arguments.plan = {
        title: chosen
        for title in titles
        if (chosen := [name for name in WORKLOADS[title].clients if name in names])
    }
    if not arguments.plan:
        parser.error("none of these clients takes part in these workloads")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # Both nginx and the clients inherit this, and need thousands of sockets.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers stop with us.
    failed = False
    try:
        print(report.hardware(), flush=True)
        for title, names in arguments.plan.items():
            with staged(WORKLOADS[title], arguments.scale, arguments.set) as job:
                results = compare(job, title, names, arguments.runs)
            print(f"\n{report.table(title, job, results)}", flush=True)
            failed |= any(result.failed for result in results.values())
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
