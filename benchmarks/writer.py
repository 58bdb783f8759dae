"""What a followed page costs the one writer, beside the last release: `python -m benchmarks.writer`.

It is the CPU time of all transactions, over the pages of the `scrape` workload.
"""

import json
import sys

from benchmarks import clients, tools
from benchmarks.catalogue import WORKLOADS
from benchmarks.workloads import staged

# Runs the command line, and prints the seconds that its threads have spent within transactions.
TIMED = """
import contextlib, sys, time
from crawler.cli.main import main
try:
    from crawler.store.db.writing import WritingDatabase as Database
except ImportError:
    from crawler.store.db.database import Database
transaction, spent = Database.transaction, []

@contextlib.contextmanager
def timed(db):
    began = time.thread_time()
    with transaction(db):
        yield
    spent.append(time.thread_time() - began)

Database.transaction = timed
main(sys.argv[1:])
print(sum(spent))
"""


def main(scale: float) -> None:
    print("| Release | A new page | A page whose footer has changed |\n|---|--:|--:|")
    for title, python in (("This one", sys.executable), ("0.2.0", tools.released_bin() / "python")):
        with staged(WORKLOADS["scrape"], scale, []) as job:
            command = [python, "-I", "-c", TIMED, *clients.crawler(job)[1:]]
            command[command.index("--store") + 1] = job.home / "store"
            cells = []
            for flags in ((), ("--force",)):
                summary, seconds = tools.output_of(*command, *flags).splitlines()
                cells.append(f"{float(seconds) / json.loads(summary)['fetched'] * 1e6:.0f} µs")
                for file in (job.home / "www").rglob("*.html"):
                    file.write_text(file.read_text().replace("A shop", "A shop, open today"))
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 4)
