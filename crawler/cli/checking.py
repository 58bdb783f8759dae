"""`crawler check`."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from crawler.api import Crawler
from crawler.cli import exits
from crawler.cli.printing import write_result
from crawler.isolation import forkserver


def check(crawler: Crawler, args: Namespace) -> int:
    # Only here, as other commands should not wait for these.
    from crawler import check as links
    from crawler.check.reports import FORMATS

    with _cleaning_up_on_sigterm():
        forkserver.start_early()
        result = links.check(
            *args.targets,
            offline=args.offline,
            exclude=args.exclude,
            base_url=args.base_url,
            store=args.store,
            render=args.render or "never",
            settings=crawler.settings,
        )
    write_result(args, result, FORMATS[args.format](result, strict=args.strict))
    return exits.FAIL_ON if result.failures(strict=args.strict) else exits.FINISHED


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
