"""`crawler check`."""

import os
from argparse import Namespace
from pathlib import Path

from crawler import check as links
from crawler.cli import exits
from crawler.cli.printing import write_result
from crawler.isolation import forkserver
from crawler.model.settings import Settings

_SUMMARY_BYTES = 1 << 20  # GitHub drops a step's summary if it is larger


def check(settings: Settings, args: Namespace) -> int:
    forkserver.start_early()
    exits.unwind_on_signals()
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
