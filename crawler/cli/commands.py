"""The table of commands, and those that inspect or maintain a store. Each returns its exit code."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import resources

import msgspec

from crawler import config
from crawler.api import Crawler
from crawler.cli import checking, exits, exporting, fetching, listing, printing
from crawler.cli.arguments import selector
from crawler.cli.printing import write_result
from crawler.errors import UsageError
from crawler.export.escaping import guarded
from crawler.model import text
from crawler.model.settings import Settings
from crawler.model.text import counted
from crawler.store.db.progress import progress_log
from crawler.store.write import commands


def execute(args: Namespace) -> int:
    if args.command == "init":  # the config that it is to write can't be read yet
        return init(args)
    try:
        crawler = fetching.open_crawler(args)
    except UsageError as error:
        if args.command != "status":
            raise
        return _status_without_config(args, error)
    progress_log.set(partial(_log_migration, crawler.settings))
    return COMMANDS[args.command](crawler, args)


def _log_migration(settings: Settings, **fields: object) -> None:
    exporting.stderr_log(settings.log).info("store.migrating", **fields)


def status(crawler: Crawler, args: Namespace, *, as_planned: bool = False) -> int:
    result = crawler.status(as_planned=as_planned)
    write_result(result, printing.status(result), as_json=args.json)
    return exits.FINISHED


def _status_without_config(args: Namespace, error: UsageError) -> int:
    """A running crawler keeps its old settings when the file has a mistake, and is still to be seen."""
    file = fetching.config_file(args)
    if file is None or not str(error).startswith(str(file)):
        raise error
    overrides = map(config.parse_override, args.set_before + args.set)
    settings = [("store", config.store_named_in(file)), *overrides]
    crawler = Crawler.open(args.store, settings=settings)
    exporting.warn(f"crawler: {error}", f"Ignoring that file, this is {crawler.settings.store}:")
    return status(crawler, args, as_planned=True)


def explain(crawler: Crawler, args: Namespace) -> int:
    story = crawler.explain(args.target)
    result = msgspec.structs.asdict(story.row) | {
        "why": story.why,
        "sources": story.sources,
        "events": [row.as_dict() for row in story.events],
    }
    write_result(result, printing.explanation(story), as_json=args.json)
    return exits.FINISHED


def cat(crawler: Crawler, args: Namespace) -> int:
    pieces = crawler.stream(args.target, args.seq, view=args.view or "raw")
    guarded(sys.stdout.buffer).writelines(pieces)
    return exits.FINISHED


def verify(crawler: Crawler, args: Namespace) -> int:
    findings = crawler.verify()
    lines = printing.findings(findings)
    if args.repair and findings.damaged_bodies:
        count = crawler.execute(commands.Repair(findings.damaged_bodies)).count
        lines.append(
            f"Forgot the damaged bodies. The next sync fetches {counted(count, 'URL')} again."
        )
    write_result(findings, lines, as_json=args.json)
    return exits.ABORTED if findings.problem_count else exits.FINISHED


def backup(crawler: Crawler, args: Namespace) -> int:
    made = crawler.backup(args.dest)
    lines = [f"Copied {counted(made.events, 'event')} and their bodies ({text.size(made.bytes)})."]
    write_result(made, lines, as_json=args.json)
    return exits.FINISHED


def reindex(crawler: Crawler, args: Namespace) -> int:
    count = crawler.reindex()
    write_result(
        {"events": count}, [f"Rebuilt the index from {counted(count, 'event')}."], as_json=args.json
    )
    return exits.FINISHED


def mark(crawler: Crawler, args: Namespace) -> int:
    count = crawler.mark(selector(args), None if args.verdict == "real" else args.verdict)
    write_result(
        {"marked": count},
        [f"Marked the bodies of {counted(count, 'URL')} as {args.verdict}."],
        as_json=args.json,
    )
    return exits.FINISHED


def drop(crawler: Crawler, args: Namespace) -> int:
    count = crawler.drop(args.source)
    lines = [f"Dropped the source. Delisted {counted(count, 'URL')}; history and bodies are kept."]
    write_result({"delisted": count}, lines, as_json=args.json)
    return exits.FINISHED


def gc(crawler: Crawler, args: Namespace) -> int:
    freed = crawler.gc()
    lines = [
        f"Removed {counted(freed.bodies, 'body', 'bodies')} and freed {text.size(freed.bytes)}."
    ]
    result = {"bodies": freed.bodies, "bytes": freed.bytes}
    if freed.lost_packs:
        result["lost_packs"] = freed.lost_packs
        lines.append(
            f"{counted(freed.lost_packs, 'pack is', 'packs are')} missing or cut short; "
            "run `crawler verify --repair`."
        )
    write_result(result, lines, as_json=args.json)
    return exits.ABORTED if freed.lost_packs else exits.FINISHED


def init(args: Namespace) -> int:
    path = args.config or config.DEFAULT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(resources.files("crawler").joinpath("crawler.toml").read_bytes())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
    printing.write([f"Wrote {path}. Add a [[source]] to it, then run `crawler sync`."])
    return exits.FINISHED


COMMANDS: dict[str, Callable[[Crawler, Namespace], int]] = {
    "sync": fetching.sync,
    "run": fetching.run,
    "retry": fetching.retry,
    "plan": fetching.plan,
    "status": status,
    "urls": listing.urls,
    "events": listing.events,
    "changes": listing.changes,
    "explain": explain,
    "cat": cat,
    "export": exporting.export,
    "report": exporting.report,
    "check": checking.check,
    "mark": mark,
    "drop": drop,
    "verify": verify,
    "backup": backup,
    "reindex": reindex,
    "gc": gc,
}
