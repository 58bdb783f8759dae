"""The commands and their options."""

import argparse
import os
import sys
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import msgspec

from crawler import config
from crawler.cli import check_options, credential_options, help_text, mistakes
from crawler.export import images
from crawler.export.formats import FORMATS
from crawler.model.events import MARKABLE, STATES
from crawler.model.settings import Scripts, TextView, View
from crawler.version import __version__

if TYPE_CHECKING:  # a link check need not wait for the store's modules
    from crawler.store.query.selector import Selector


class _OneOf:
    """Several of the choices, with commas between them."""

    def __init__(self, choices: Sequence[str]) -> None:
        self.choices = choices

    def __call__(self, text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in self.choices:
                advice = f"{', '.join(self.choices)}{mistakes.nearest(name, self.choices)}"
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {advice}")
        return names


def _statuses(text: str) -> list[int]:
    codes: list[int] = []
    for word in text.lower().replace(" ", "").split(","):
        if len(word) != 3 or not word.removesuffix("xx").isdecimal():
            raise argparse.ArgumentTypeError(f"{word!r} is not a status such as 404 or 5xx")
        codes += range(int(word.replace("x", "0")), int(word.replace("x", "9")) + 1)
    return codes


def _moment(text: str) -> float:
    try:
        return config.parse_moment(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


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
    from crawler.store.query.selector import ALL_REASONS

    add = parser.add_argument_group("selectors", f"{purpose} They combine with AND.").add_argument
    many: dict[str, Any] = {"action": "extend", "default": []}
    add("--state", type=_OneOf(STATES), help=", ".join(STATES), **many)
    add("--reason", type=_OneOf(ALL_REASONS), help="such as not_found,gone or timeout", **many)
    add("--status", type=_statuses, help="HTTP statuses, such as 403,5xx", **many)
    each: dict[str, Any] = {"action": "append", "default": []}
    add("--host", metavar="GLOB", help="such as '*.example.com'", **each)
    add("--url", metavar="PATTERN", help="a URL, or such as '/images/*.png'", **each)
    add("--since", type=_moment, metavar="2h|DATE", help="seen since then; dates are UTC")
    add("--sha256", metavar="HEX", help="with this body", **each)
    add("--dead", action="store_true", help="confirmed dead: gone at several checks over days")
    add("--doubted", action="store_true", help="stored but doubted, or keeping links that it lost")
    add(
        "--opted-out",
        action=argparse.BooleanOptionalAction,
        help="with, or without, an X-Robots-Tag such as noai or noindex",
    )


def selector(args: argparse.Namespace) -> "Selector":
    from crawler.store.query.selector import Selector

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
        ("--include", "PATTERN", "follow pages that match, in place of those in the start folder"),
        ("--exclude", "PATTERN", "leave out links that match, such as '/private/*' or '*.zip'"),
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
    add(
        "--take",
        choices=("text", "everything"),
        help="ask only for what may be a document or lead to one, or for all; a new site with "
        "--as markdown or text takes text",
    )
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
    credential_options.add_options(parser).add_argument(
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
        help="the first match's text. Also NAME[]= for all matches, SELECTOR@attr, SELECTOR@html, "
        "xpath:PATH, and 'SELECTOR | number'",
    )
    add("--each", metavar="SELECTOR", help="an item for each match, in place of one for each page")
    add("--handler", metavar="FILE.py:FUNCTION", help="a function of each page, which yields dicts")
    add("--key", metavar="FIELD", help="the field that tells an item from others, on any page")


def _view(
    parser: argparse.ArgumentParser, purpose: str, *, chunks: bool = True, folder: bool = False
) -> None:
    parser.add_argument("--as", dest="view", choices=get_args(View), help=purpose)
    switch = partial(parser.add_argument, action=argparse.BooleanOptionalAction)
    switch("--all-pages", help="with --as markdown or text, also listings, forms and near copies")
    if folder:
        switch("--keep-removed", help="keep the text files of pages that are gone or left out")
        about = "whether an offline copy runs its scripts (default: off in rendered pages)"
        parser.add_argument("--scripts", choices=get_args(Scripts), help=about)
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
        "--name",
        metavar="TEMPLATE",
        help="files: names from list columns or carried data, such as '{label}/{id}'",
    )
    _view(parser, "files, jsonl, csv, parquet: each document's main content", folder=True)
    _item_options(parser, "jsonl, csv, parquet: a row for each item")
    about = "exit 3 if the export has fewer than N items, or other rows or files"
    parser.add_argument("--min-items", type=_at_least(0), default=0, metavar="N", help=about)
    add = parser.add_argument_group("webdataset").add_argument
    add("--caption", metavar="COLUMN", help="default: the column named caption, text or alt")
    add("--shard-size", type=int, metavar="N", help="samples in a shard; default: 10000")
    add("--check-images", action="store_true", help="leave out bodies that are no whole image")
    add("--image-size", type=int, metavar="PIXELS", help="resize, and encode anew")
    add("--resize", choices=get_args(images.Resize), help="default: border")
    add("--image-format", choices=get_args(images.Format), help="encode anew; default: jpg")
    add("--image-quality", type=int, metavar="1-100", help="default: 95")


def _writing_options(parser: argparse.ArgumentParser) -> None:
    _supplies(parser)
    out = parser.add_mutually_exclusive_group().add_argument
    out("--out", metavar="DIR", help="keep the bodies as files there; the store remembers it")
    out(
        "--no-out",
        dest="out",
        action="store_const",
        const=False,
        help="write no folder, and forget the one that the store remembers",
    )
    _view(parser, "what the --out folder holds; it remembers that", chunks=False, folder=True)


def _add_options(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _common(parser, before_command=False)
    if name not in ("get", "cat", "init", "completion", "mcp"):
        add("--json", action="store_true", help="print the result as JSON")
    match name:
        case "get":
            add("target", metavar="URL")
            about = "default: markdown for a document, and raw for anything else"
            add("--as", dest="view", choices=("markdown", "text", "raw", "dom"), help=about)
            _item_options(parser, "print the items that [[items]] in the config gives")
            check_options.add_rendering(parser, can_stop=False)
            credential_options.add_options(parser)
        case "sync":
            _source_options(parser)
            _writing_options(parser)
            _refreshing(parser)
            add(
                "--fail-on",
                type=_OneOf((*STATES, "handler_error")),
                action="extend",
                default=[],
                metavar="STATE,...",
                help="refresh, then exit 3 if any URL is in one of these states, or with "
                "handler_error if a handler has failed on any page",
            )
        case "run":
            _source_options(parser)
            _writing_options(parser)
        case "retry":
            _selectors(parser, "Choose which URLs.")
            _writing_options(parser)
        case "plan":
            _source_options(parser)
            _refreshing(parser)
            _supplies(parser)
            add("--list", action="store_true", help="print only the URLs that are due")
        case "urls":
            _selectors(parser, "Choose which URLs.")
        case "events":
            _consuming(parser, "events")
        case "changes":
            _consuming(parser, "changes")
            add("--diff", action="store_true", help="show how the text changed")
            _view(parser, "only the changes of that view, each with its content")
            _item_options(parser, "the items that were added, changed and removed")
        case "explain":
            add("target", metavar="URL")
            about = "without an --out folder of text, read its site to say whether it is a document"
            add("--as", dest="view", choices=get_args(TextView), help=about)
        case "search":
            add("words", nargs="+", metavar="WORD", help="""a phrase is quoted twice: '"so"'""")
            add("--limit", type=_at_least(1), default=10, metavar="N", help="default: 10")
            _selectors(parser, "Choose which URLs.")
        case "cat":
            add("target", metavar="URL")
            add("--seq", type=_seq, metavar="N", help="the body of that event instead")
            _view(parser, "its main content instead", chunks=False)
        case "export":
            _export_options(parser)
            about = "only what is new since this event"
            add("--after", type=_seq, default=0, metavar="SEQ", help=about)
            _selectors(parser, "Choose which URLs, or with --events which events.")
        case "report":
            add("dest", metavar="DEST.html")
            _selectors(parser, "Choose which URLs.")
        case "check":
            check_options.add(parser)
        case "mark":
            add("verdict", choices=("real", *MARKABLE), help="what the latest body is")
            _selectors(parser, "Choose which URLs; at least one is needed.")
        case "completion":
            add("shell", choices=("bash", "zsh", "fish"))
        case "drop":
            add("source", metavar="SOURCE", help="as `crawler status` shows it")
        case "verify":
            about = "forget damaged bodies, so that sync fetches them again"
            add("--repair", action="store_true", help=about)
        case "backup":
            add("dest", metavar="DEST", help="a new or empty folder")


def build(
    words: Container[str],
) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Only the commands among `words` get their options, which takes a while."""
    raw: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = mistakes.Parser(
        "crawler", "crawler COMMAND [OPTION...]", help_text.overview(), help_text.EXIT_CODES, **raw
    )
    parser.add_argument("--version", action="version", version=f"crawler {__version__}")
    parser.set_defaults(out=None, fail_on=[])  # for the commands that have no such option
    _common(parser, before_command=True)
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", prog="crawler", help=argparse.SUPPRESS
    )
    for name in help_text.COMMANDS:
        command = commands.add_parser(name, description=help_text.about(name), **raw)
        if name in words:
            _add_options(name, command)
    return parser, dict(commands.choices)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    argv = sys.argv[1:] if argv is None else argv
    if "_ARGCOMPLETE" in os.environ:  # a shell asks, as Tab was pressed
        from crawler.cli import completion

        completion.answer(build(os.environ.get("COMP_LINE", "").split())[0])
    parser, commands = build(argv)
    args, rest = parser.parse_known_args(argv)
    if args.command is None:
        parser.print_help()
        parser.exit(2)
    # argparse takes only the first run of positional arguments.
    is_source = [word == "-" or not word.startswith("-") for word in rest]
    takes_many = next((vars(args)[n] for n in ("sources", "targets", "words") if n in args), None)
    if rest and not (takes_many is not None and all(is_source)):
        every = build(help_text.COMMANDS)[1]
        commands[args.command].error(mistakes.unrecognized(rest, args.command, every))
    if takes_many is not None:
        takes_many += rest
    return args
