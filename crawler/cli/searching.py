"""The commands that search a store: for a person, and for an assistant."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from crawler import extras
from crawler.cli import exporting, printing
from crawler.cli.arguments import selector
from crawler.export.escaping import json_lines
from crawler.model.passage import Passage
from crawler.read_api import ReadingApi


def search(crawler: ReadingApi, args: Namespace) -> None:
    def log(done: int, total: int) -> None:
        exporting.stderr_log(crawler.settings.log).info("search.indexing", done=done, total=total)

    with exporting.progress(crawler, "Indexing", log) as on_progress:
        found = crawler.search(
            " ".join(args.words),
            selector(args),
            args.limit,
            on_progress=on_progress,
            on_unreadable=partial(exporting.log_unreadable, crawler),
        )
    sys.stdout.buffer.write(json_lines(found) if args.json else printing.encoded(_lines(found)))
    if not found and not args.json:
        exporting.warn("Nothing was found.")


def _lines(found: list[Passage]) -> Iterator[str]:
    for number, passage in enumerate(found):
        # A title mostly repeats the first heading, and adds the site's name.
        path = passage.headings
        if passage.title and not (path and path[0] in passage.title):
            path = (passage.title, *path)
        yield from [""] if number else []
        yield passage.anchor_url
        yield from (f"  {line}" for line in (" > ".join(path), passage.snippet) if line)


def mcp(crawler: ReadingApi, _args: Namespace) -> None:
    extras.require("mcp.server.mcpserver", "mcp", "`crawler mcp`")
    from crawler import mcp_server

    with crawler.reading():  # so that a wrong folder shows at once, and not at the first question
        pass
    # The SDK would go on waiting for a line from stdin. A kill loses nothing.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with closing(mcp_server.Tools(crawler, partial(exporting.log_unreadable, crawler))) as tools:
        mcp_server.server_of(tools).run()  # until the client closes stdin
