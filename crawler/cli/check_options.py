"""The options of `crawler check`."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a site's URL, a folder, or HTML and Markdown files",
    )
