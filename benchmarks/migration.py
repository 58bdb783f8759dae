"""A store of 0.2.0 with 100,000 followed pages, brought up to date: `python -m benchmarks.migration`."""

import sys

from benchmarks import clients
from benchmarks.catalogue import WORKLOADS
from benchmarks.measure import measure
from benchmarks.workloads import staged


def main(scale: float) -> None:
    with staged(WORKLOADS["scrape"], scale, []) as job:
        steps = {
            "The crawl, by 0.2.0": clients.released(job),
            "Its migration, by `status`": [clients.CRAWLER, "status", "--store", "store"],
            "The first `sync`, which reads every page again": clients.crawler(job),
            "The next `sync`": clients.crawler(job),
            "A `sync` after a link has changed, with its sweep": clients.crawler(job),
        }
        print("| Step | Wall | CPU | Memory |\n|---|--:|--:|--:|")
        for title, command in steps.items():
            if "link has changed" in title:
                with (job.home / "www/index.html").open("a") as start:
                    start.write('<a href="/product/1.html">new</a>')
            took = measure(command, job.home, job.home / "log")
            print(
                f"| {title} | {took.wall:.1f} s | {took.cpu:.1f} s | {took.peak_bytes / 1e6:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
