"""The options that name sources, shared by sync, run and plan."""

from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from crawler.api import as_source
from crawler.core.settings import Source


def add(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a URL; a list file, folder or glob; or - for stdin. The store remembers its sources",
    )
    parser.add_argument("--column", help="the lists' URL column, by name or number, if unclear")


def sources(args: Namespace) -> list[Source]:
    return [replace(as_source(name), column=args.column) for name in args.sources]
