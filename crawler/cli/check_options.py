"""The options of `crawler check`."""

import argparse

from crawler.cli import credential_options


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a site's URL, a folder, or HTML and Markdown files",
    )
    option = parser.add_argument
    option("--offline", action=argparse.BooleanOptionalAction, help="ask no other site")
    option("--strict", action=argparse.BooleanOptionalAction, help="let unsure links fail too")
    option(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out links that match, such as '/drafts/*' or 'example.com'; repeatable",
    )
    option(
        "--base-url",
        metavar="URL",
        help="where the folder will be served; links to there are checked in the folder",
    )
    option("--root", metavar="DIR", help="what / means in Markdown")
    option("--baseline", metavar="FILE", help="the findings in this file fail nothing")
    option("--update-baseline", action="store_true", help="write today's findings to that file")
    option("--format", choices=("text", "github", "junit"), default="text", help="default: text")
    add_rendering(parser, can_stop=False)
    credential_options.add_options(parser)
    parser.epilog = "A store is kept only with --store. It spares good outside links for a day."


def add_rendering(parser: argparse.ArgumentParser, *, can_stop: bool) -> None:
    group = parser.add_argument_group("rendering", "These need Chromium or Chrome.")
    add = group.add_mutually_exclusive_group().add_argument
    for name, mode, purpose in (
        ("--render", "auto", "run the scripts of the pages that need it"),
        ("--render-all", "always", "run the scripts of every page"),
        ("--no-render", "never", "stop rendering the named sources"),
    )[: 2 + can_stop]:
        add(name, dest="render", action="store_const", const=mode, help=purpose)
