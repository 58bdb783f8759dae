"""The commands and their options."""

import argparse
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import msgspec

from crawler import config
from crawler.cli import check_options, credentials
from crawler.export import images
from crawler.export.formats import FORMATS
from crawler.model.events import MARKABLE, STATES
from crawler.model.settings import View
from crawler.model.urls import mask_secrets
from crawler.store.query.selector import ALL_REASONS, Selector
from crawler.version import __version__

_EXITS = """exit codes:
  0    finished; unavailable and failed URLs are observations, not errors
  1    aborted (disk, damaged store, bug); also damage found by verify, backup or gc, no body for cat,
       or a handler that failed in export or changes
  2    bad usage or config, a named source that can't be read, or a refused login
  3    check found a broken link; --fail-on matched, or could not check a source
  75   try later: another process writes this store or has the status port, or our own network stayed down
  130, 143   interrupted; everything observed so far is saved"""


def _one_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _statuses(text: str) -> list[int]:
    codes: list[int] = []
    for word in text.lower().replace(" ", "").split(","):
        if len(word) != 3 or not word.removesuffix("xx").isdecimal():
            raise argparse.ArgumentTypeError(f"{word!r} is not a status such as 404 or 5xx")
        codes += range(int(word.replace("x", "0")), int(word.replace("x", "9")) + 1)
    return codes


def _moment(text: str) -> float:
    try:
        date = datetime.fromisoformat(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except ValueError:
        pass
    if text[-1:].isalpha():  # a bare number may be a year or a Unix time as well as seconds
        with suppress(ValueError):
            return time.time() - config.parse_duration(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither like 2h nor like 2026-03-01")


def _seq(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"{text!r} is not an event's number")
    return int(text)


def _common(parser: argparse.ArgumentParser, *, before_command: bool) -> None:
    """These are taken before the command as well as after it."""
    group = parser.add_argument_group("settings")
    unset: dict[str, Any] = {} if before_command else {"default": argparse.SUPPRESS}
    group.add_argument(
        "-c", "--config", type=Path, metavar="FILE", help="default: crawler.toml, if there", **unset
    )
    group.add_argument("--store", metavar="DIR", help="default: crawl-store", **unset)
    group.add_argument(
        "--set",
        action="append",
        default=[],
        dest="set_before" if before_command else "set",
        metavar="KEY=VALUE",
        help="one setting, such as politeness.rate=5; repeatable",
    )


def _selectors(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument_group("selectors", f"{purpose} They combine with AND.").add_argument
    many: dict[str, Any] = {"action": "extend", "default": []}
    add("--state", type=_one_of(STATES), help=", ".join(STATES), **many)
    add("--reason", type=_one_of(ALL_REASONS), help="such as not_found,gone or timeout", **many)
    add("--status", type=_statuses, help="HTTP statuses, such as 403,5xx", **many)
    each: dict[str, Any] = {"action": "append", "default": []}
    add("--host", metavar="GLOB", help="such as '*.example.com'", **each)
    add("--url", metavar="GLOB", help="such as '*/images/*.png'", **each)
    add("--since", type=_moment, metavar="2h|DATE", help="seen since then; dates are UTC")
    add("--sha256", metavar="HEX", help="with this body", **each)
    add("--dead", action="store_true", help="confirmed dead: gone at several checks over days")
    add(
        "--opted-out",
        action=argparse.BooleanOptionalAction,
        help="with, or without, an X-Robots-Tag such as noai or noindex",
    )


def selector(args: argparse.Namespace) -> Selector:
    values = {name: getattr(args, name) for name in Selector.__struct_fields__}
    return msgspec.convert(values, Selector)


def _consuming(parser: argparse.ArgumentParser, what: str) -> None:
    _selectors(parser, f"Choose {what} by their own event's kind, reason, status and time.")
    parser.add_argument("--after", type=_seq, default=0, metavar="SEQ", help=f"only later {what}")
    parser.add_argument("--cursor", metavar="NAME", help="go on where this name last stopped")
    parser.add_argument("--follow", action="store_true", help=f"go on printing new {what}")


def _refreshing(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--refresh",
        action="store_true",
        help="check every URL but the quarantined again, with conditional requests",
    )
    group.add_argument("--force", action="store_true", help="fetch every URL again, in full")
    _selectors(parser, "Narrow --refresh and --force.")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= 10**9:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return parse


def _source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a URL; a list file, folder or glob; or - for stdin. The store remembers its sources",
    )
    parser.add_argument("--column", help="the lists' URL column, by name or number, if unclear")
    parser.add_argument(
        "--part",
        action="append",
        dest="set",
        type=lambda text: f"cluster.part={text}",
        metavar="K/N",
        help="take only the K-th of N shares of the hosts; the store remembers it",
    )
    add = parser.add_argument_group(
        "sites", "Giving any of the last seven replaces the scope that the store remembers."
    ).add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    for name, metavar, purpose in (
        ("--sitemap", "URL", "a sitemap; or a site's root, for those that its robots.txt names"),
        ("--feed", "URL", "an RSS or Atom feed: its items and their enclosures"),
        ("--include", "GLOB", "follow pages that match, in place of those in the start folder"),
        ("--exclude", "GLOB", "leave out links that match, such as '/private/*' or '*.zip'"),
    ):
        add(name, metavar=metavar, help=purpose, **many)
    add("--follow", action="store_true", help="follow links under each start URL's folder")
    add("--max-depth", type=_at_least(0), metavar="N", help="links away from the start, at most")
    add("--max-pages", type=_at_least(1), metavar="N", help="pages for each source, at most")
    add(
        "--external",
        choices=("ignore", "assets", "check"),
        help="what lies outside the scope: leave it (the default), store its assets, or check "
        "that it answers",
    )
    add("--ignore-nofollow", action="store_true", help="follow links that are marked nofollow too")
    check_options.add_rendering(parser, can_stop=True)


def _supplies(parser: argparse.ArgumentParser) -> None:
    """What a store never supplies by itself, so each command that crawls has to be given it."""
    add = parser.add_argument_group("handlers").add_argument
    add(
        "--handler",
        action="append",
        default=[],
        metavar="FILE.py:FUNCTION",
        help="a function of each page, which yields more URLs to fetch",
    )
    add("--no-handler", action="store_true", help="forget the handler of the named sources")
    add("--reread", action="store_true", help="read the stored pages again, for links and handlers")
    credentials.add_options(parser).add_argument(
        "--logged-out", action="store_true", help="forget that the sources needed credentials"
    )


def _field(text: str) -> tuple[str, str]:
    name, equals, selector = text.partition("=")
    if not equals or "[" in name.strip().removesuffix("[]"):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SELECTOR, such as price=.price")
    return name, selector


def _item_options(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument_group("items").add_argument
    add("--items", action="store_true", help=purpose)
    add(
        "--field",
        type=_field,
        action="append",
        default=[],
        metavar="NAME=SELECTOR",
        help="the first match's text; SELECTOR@attr takes an attribute, and NAME[] all matches",
    )
    add("--each", metavar="SELECTOR", help="an item for each match, in place of one for each page")
    add("--handler", metavar="FILE.py:FUNCTION", help="a function of each page, which yields dicts")


def _view(parser: argparse.ArgumentParser, purpose: str, *, chunks: bool = True) -> None:
    parser.add_argument("--as", dest="view", choices=get_args(View), help=purpose)
    if chunks:
        about = "with --as, a row for each piece of at most N characters"
        parser.add_argument("--chunk", type=_at_least(1), metavar="N", help=about)


def _export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=FORMATS, metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument(
        "dest",
        metavar="DEST",
        help="a folder for files, webdataset and warc; else a file, or - for stdout",
    )
    parser.add_argument(
        "--events", action="store_true", help="jsonl, csv, parquet: a row for each event, not URL"
    )
    parser.add_argument(
        "--name", metavar="TEMPLATE", help="files: names from list columns, such as '{label}/{id}'"
    )
    _view(parser, "files, jsonl, csv, parquet: each document's main content")
    _item_options(parser, "jsonl, csv, parquet: a row for each item")
    add = parser.add_argument_group("webdataset").add_argument
    add("--caption", metavar="COLUMN", help="default: the column named caption, text or alt")
    add("--shard-size", type=int, metavar="N", help="samples in a shard; default: 10000")
    add("--check-images", action="store_true", help="leave out bodies that are no whole image")
    add("--image-size", type=int, metavar="PIXELS", help="resize, and encode anew")
    add("--resize", choices=get_args(images.Resize), help="default: border")
    add("--image-format", choices=get_args(images.Format), help="encode anew; default: jpg")
    add("--image-quality", type=int, metavar="1-100", help="default: 95")


def build() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="crawler",
        description="Keep a set of URLs fetched and fresh, and remember what happened to each.\n"
        "Start with: crawler sync urls.txt",
        epilog=_EXITS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"crawler {__version__}")
    parser.set_defaults(out=None, fail_on=[])  # for the commands that have no such option
    _common(parser, before_command=True)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, summary: str, *, json: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if json:
            sub.add_argument("--json", action="store_true", help="print the result as JSON")
        _common(sub, before_command=False)
        return sub

    sync = command("sync", "take in the sources, fetch what is due, and print a summary")
    _source_options(sync)
    _refreshing(sync)
    sync.add_argument(
        "--fail-on",
        type=_one_of(STATES),
        action="extend",
        default=[],
        metavar="STATE,...",
        help="refresh, then exit 3 if any URL is in one of these states",
    )
    run = command("run", "sync for ever: follow the sources, and revisit URLs as they fall due")
    _source_options(run)
    retry = command("retry", "fetch the URLs that did not succeed again, now")
    _selectors(retry, "Choose which URLs.")
    for fetching in (sync, run, retry):
        _supplies(fetching)
        out = fetching.add_mutually_exclusive_group().add_argument
        out("--out", metavar="DIR", help="keep the bodies as files there; the store remembers it")
        out(
            "--no-out",
            dest="out",
            action="store_const",
            const=False,
            help="write no folder, and forget the one that the store remembers",
        )
        _view(fetching, "what the --out folder holds; it remembers that", chunks=False)
    plan = command("plan", "show what sync would fetch and skip, and why; changes nothing")
    _source_options(plan)
    _refreshing(plan)
    _supplies(plan)
    plan.add_argument("--list", action="store_true", help="print only the URLs that are due")
    command("status", "show counts by state, the worst hosts, what is due, and recent runs")
    _selectors(command("urls", "list the current state of each URL"), "Choose which URLs.")
    _consuming(command("events", "list the history, oldest first"), "events")
    changes = command("changes", "list what was added, changed and removed, oldest first")
    _consuming(changes, "changes")
    changes.add_argument("--diff", action="store_true", help="show how the text changed")
    _view(changes, "only the changes of that view, each with its content")
    _item_options(changes, "the items that were added, changed and removed")
    explain = command("explain", "tell one URL's story, and when and why it is next fetched")
    explain.add_argument("target", metavar="URL")
    cat = command("cat", "write a URL's last good body to stdout", json=False)
    cat.add_argument("target", metavar="URL")
    cat.add_argument("--seq", type=_seq, metavar="N", help="the body of that event instead")
    _view(cat, "its main content instead", chunks=False)
    export = command("export", "write bodies, states or history in a format for other tools")
    _export_options(export)
    export.add_argument(
        "--after", type=_seq, default=0, metavar="SEQ", help="only what is new since this event"
    )
    _selectors(export, "Choose which URLs, or with --events which events.")
    report = command("report", "write a link-health report as one HTML page")
    report.add_argument("dest", metavar="DEST.html")
    _selectors(report, "Choose which URLs.")
    check_options.add(command("check", "find the broken links of a site, a folder or some files"))
    mark = command("mark", "confirm or overrule the finding that a body is not the real file")
    mark.add_argument("verdict", choices=("real", *MARKABLE), help="what the latest body is")
    _selectors(mark, "Choose which URLs; at least one is needed.")
    drop = command("drop", "forget a source, and delist the URLs that only it held")
    drop.add_argument("source", metavar="SOURCE", help="as `crawler status` shows it")
    verify = command("verify", "check the database, the index and every body")
    verify.add_argument(
        "--repair",
        action="store_true",
        help="forget damaged bodies, so that sync fetches them again",
    )
    backup = command("backup", "copy the store consistently, also while it is being written")
    backup.add_argument("dest", metavar="DEST", help="a new or empty folder")
    command("reindex", "rebuild the index from the events")
    command("gc", "remove the bodies that retention.versions lets go, and reclaim their space")
    command("init", "write a commented crawler.toml", json=False)
    return parser, dict(commands.choices)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = build()
    args, rest = parser.parse_known_args(argv)
    if args.command is None:
        parser.print_help()
        parser.exit(2)
    # argparse takes only the first run of positional arguments.
    is_source = [word == "-" or not word.startswith("-") for word in rest]
    takes_many = getattr(args, "sources", getattr(args, "targets", None))
    if rest and not (takes_many is not None and all(is_source)):
        commands[args.command].error(f"unrecognized arguments: {mask_secrets(' '.join(rest))}")
    if takes_many is not None:
        takes_many += rest
    return args
