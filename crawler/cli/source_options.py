"""The options that name sources, shared by sync, run and plan."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from msgspec.structs import replace

from crawler.api import as_source
from crawler.errors import UsageError
from crawler.model.settings import Source


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= 10**9:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return parse


def add(parser: ArgumentParser) -> None:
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
    many = {"action": "append", "default": []}
    for name, metavar, purpose in (
        ("--sitemap", "URL", "a sitemap; or a site's root, for those that its robots.txt names"),
        ("--feed", "URL", "an RSS or Atom feed: its items and their enclosures"),
        ("--include", "GLOB", "follow pages that match, in place of those in the start folder"),
        ("--exclude", "GLOB", "leave out links that match, such as '/private/*' or '*.zip'"),
    ):
        add(name, metavar=metavar, help=purpose, **many)  # type: ignore[arg-type]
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


def sources(args: Namespace) -> list[Source]:
    named = [as_source(name) for name in args.sources]
    named += [Source(sitemap=url) for url in args.sitemap] + [Source(feed=url) for url in args.feed]
    scope = Source(
        follow=args.follow,
        include=tuple(args.include),
        exclude=tuple(args.exclude),
        ignore_nofollow=args.ignore_nofollow,
        max_depth=args.max_depth,
        max_pages=args.max_pages,
        external=args.external,
    )
    if not named and (scope != Source() or args.column):
        raise UsageError("name the source that these options are for")
    options = {name: getattr(scope, name) for name in Source.SCOPE}
    return [replace(source, column=args.column, **options) for source in named]
