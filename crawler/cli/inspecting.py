"""The commands that show how a store or one URL stands, and the one that copies a store."""

import sys
import warnings
from argparse import Namespace

import msgspec

from crawler import config
from crawler.cli import exporting, printing, store_options
from crawler.cli.exporting import warn
from crawler.cli.printing import write_result
from crawler.errors import UsageError
from crawler.export.escaping import guarded
from crawler.model import text
from crawler.model.text import counted
from crawler.read_api import ReadingApi, load_settings
from crawler.store.query.event_rows import NotAskedError


def status(crawler: ReadingApi, args: Namespace, *, as_planned: bool = False) -> None:
    result = crawler.status(as_planned=as_planned)
    write_result(args, result, printing.status(result))


def status_without_config(args: Namespace, error: UsageError) -> None:
    """A running crawler keeps its old settings when the file has a mistake, and is still to be seen."""
    file = store_options.config_file(args)
    if file is None or not str(error).startswith(str(file)):
        raise error
    settings = [("store", config.store_named_in(file)), *store_options.overrides(args)]
    crawler = ReadingApi(load_settings(args.store, None, settings))
    exporting.warn(f"crawler: {error}", f"Ignoring that file, this is {crawler.settings.store}:")
    status(crawler, args, as_planned=True)


def explain(crawler: ReadingApi, args: Namespace) -> None:
    try:
        story = crawler.explain(args.target, view=args.view)
    except NotAskedError as link:
        facts = {
            "url": link.url,
            "state": "not_asked",
            "left_out": link.left_out,
            "found_on": [link.found_on],
        }
        write_result(args, facts, [str(link), f"  Found on:  {link.found_on}"])
        return
    result = msgspec.structs.asdict(story.row) | {
        "why": story.why,
        "sources": story.sources,
        "left_out": story.left_out,
        "events": [row.as_dict() for row in story.events],
    }
    write_result(args, result, printing.explanation(story))


def cat(crawler: ReadingApi, args: Namespace) -> None:
    pieces = crawler.stream(args.target, args.seq, view=args.view or "raw")
    with warnings.catch_warnings(record=True) as remarks:  # such as on a PDF's scanned pages
        guarded(sys.stdout.buffer).writelines(pieces)
    warn(*(remark.message for remark in remarks))


def backup(crawler: ReadingApi, args: Namespace) -> None:
    made = crawler.backup(args.dest)
    lines = [f"Copied {counted(made.events, 'event')} and all bodies ({text.size(made.bytes)})."]
    write_result(args, made, lines)
