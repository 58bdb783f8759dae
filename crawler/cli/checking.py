"""`crawler check`."""

import signal
import sys
from argparse import Namespace

from crawler.api import Crawler
from crawler.cli import exits
from crawler.cli.printing import write_result


def check(crawler: Crawler, args: Namespace) -> int:
    # Only here, as other commands should not wait for these.
    from crawler import check as links
    from crawler.check.output import FORMATS

    # A CI job that is cancelled should leave no temporary store behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(exits.BY_SIGNAL + number))
    result = links.check(
        *args.targets,
        offline=args.offline,
        exclude=args.exclude,
        base_url=args.base_url,
        store=args.store,
        render=args.render or "never",
        settings=crawler.settings,
    )
    write_result(result, FORMATS[args.format](result, strict=args.strict), as_json=args.json)
    return exits.FAIL_ON if result.failures(strict=args.strict) else exits.FINISHED
