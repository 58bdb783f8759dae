"""The commands that show how a store or one URL stands, and the one that copies a store."""

import sys
from argparse import Namespace

import msgspec

from crawler import config
from crawler.cli import exits, exporting, opening, printing
from crawler.cli.printing import write_result
from crawler.errors import UsageError
from crawler.export.escaping import guarded
from crawler.model import text
from crawler.model.text import counted
from crawler.read_api import ReadingApi, load_settings


def status(crawler: ReadingApi, args: Namespace, *, as_planned: bool = False) -> int:
    result = crawler.status(as_planned=as_planned)
    write_result(result, printing.status(result), as_json=args.json)
    return exits.FINISHED


def status_without_config(args: Namespace, error: UsageError) -> int:
    """A running crawler keeps its old settings when the file has a mistake, and is still to be seen."""
    file = opening.config_file(args)
    if file is None or not str(error).startswith(str(file)):
        raise error
    settings = [("store", config.store_named_in(file)), *opening.overrides(args)]
    crawler = ReadingApi(load_settings(args.store, None, settings))
    exporting.warn(f"crawler: {error}", f"Ignoring that file, this is {crawler.settings.store}:")
    return status(crawler, args, as_planned=True)


def explain(crawler: ReadingApi, args: Namespace) -> int:
    story = crawler.explain(args.target)
    result = msgspec.structs.asdict(story.row) | {
        "why": story.why,
        "sources": story.sources,
        "events": [row.as_dict() for row in story.events],
    }
    write_result(result, printing.explanation(story), as_json=args.json)
    return exits.FINISHED


def cat(crawler: ReadingApi, args: Namespace) -> int:
    pieces = crawler.stream(args.target, args.seq, view=args.view or "raw")
    guarded(sys.stdout.buffer).writelines(pieces)
    return exits.FINISHED


def backup(crawler: ReadingApi, args: Namespace) -> int:
    made = crawler.backup(args.dest)
    lines = [f"Copied {counted(made.events, 'event')} and their bodies ({text.size(made.bytes)})."]
    write_result(made, lines, as_json=args.json)
    return exits.FINISHED
