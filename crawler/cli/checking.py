"""`crawler check`."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crawler import check as links
from crawler.cli import exits
from crawler.cli.printing import write_result
from crawler.isolation import forkserver
from crawler.model.settings import Settings

_SUMMARY_BYTES = 1 << 20  # GitHub drops a step's summary if it is larger


def check(settings: Settings, args: Namespace) -> int:
    with _cleaning_up_on_sigterm():
        forkserver.start_early()
        result = links.check(
            *args.targets,
            offline=args.offline,
            strict=args.strict,
            exclude=args.exclude,
            base_url=args.base_url,
            root=args.root,
            baseline=args.baseline,
            update_baseline=args.update_baseline,
            store=args.store,
            render=args.render or "never",
            settings=settings,
        )
    from crawler.check import reports

    write_result(args, result, reports.FORMATS[args.format](result))
    if args.format == "github" and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        with Path(summary).open("ab") as file:
            file.write(reports.step_summary(result, _SUMMARY_BYTES - file.tell()))
    return exits.FAIL_ON if result.failures() else exits.FINISHED


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """A CI job that is cancelled should leave no temporary store behind.

    The signal is passed on as SIGINT, which asyncio turns into a cancellation. An exception raised
    in the midst of the event loop could leave a task waiting for ever.
    """
    caught = []

    def interrupt(number: int, _: object) -> None:
        caught.append(number)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        if caught:
            sys.exit(exits.BY_SIGNAL + caught[0])
        raise
