"""The options of `crawler check`."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a site's URL, a folder, or HTML and Markdown files",
    )
    option = parser.add_argument
    option("--offline", action="store_true", help="ask no other site")
    option("--strict", action="store_true", help="let unsure links fail too")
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
    option("--format", choices=("text", "github", "junit"), default="text", help="default: text")
    parser.epilog = "A store is kept only with --store. It spares good outside links for a day."
