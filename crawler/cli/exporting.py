"""The commands that get data out: export, report, events and changes."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from crawler.api import Crawler
from crawler.cli import exits, printing
from crawler.cli.arguments import selector
from crawler.export.formats import FORMATS
from crawler.export.images import Images
from crawler.export.output import Exported, is_stream
from crawler.model.settings import Logging
from crawler.model.text import counted
from crawler.store.query.changes import Change
from crawler.store.query.scan import OnProgress

if TYPE_CHECKING:
    from crawler.observe.logs import Log

T = TypeVar("T")

_LOG_EVERY = 5.0
_NOTES = {
    "unchanged": "were there already",
    "removed": "were removed",
    "edited": "had been edited, and were left alone",
    "undecodable": "bodies are no whole images, and were left out",
    "unreadable": "documents could not be read",
    "missing": "bodies are no longer in the store",
    "damaged": "bodies are damaged: `crawler verify --repair` has them fetched again",
}


@contextmanager
def _progress(crawler: Crawler) -> Iterator[OnProgress]:
    """A bar on a terminal, and elsewhere a log line every few seconds."""
    settings, due = crawler.settings.log, time.monotonic() + _LOG_EVERY
    if sys.stderr.isatty() and settings.format != "json":
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Writing", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return

    def log_progress(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            from crawler.observe.logs import Log

            due = time.monotonic() + _LOG_EVERY
            log = Log(to_stderr, settings.level, as_json=settings.format != "console")
            log.info("export.progress", done=done, total=total)

    yield log_progress


def to_stderr(line: str) -> None:
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def _images(args: Namespace) -> Images | None:
    given = {
        "size": args.image_size,
        "resize": args.resize,
        "format": args.image_format,
        "quality": args.image_quality,
    }
    given = {name: value for name, value in given.items() if value is not None}
    return Images(**given) if given or args.check_images else None


def _show(args: Namespace, result: object, lines: list[str]) -> None:
    if not is_stream(Path(args.dest)):  # the data itself may be on stdout
        printing.write_result(result, lines, as_json=args.json)


def stderr_log(settings: Logging) -> "Log":
    from crawler.observe.logs import Log

    as_json = settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())
    return Log(to_stderr, settings.level, as_json=as_json)


def _log_unreadable(crawler: Crawler, url: str, why: str) -> None:
    stderr_log(crawler.settings.log).warning("text.unreadable", url=url, why=why)


def export(crawler: Crawler, args: Namespace) -> int:
    with _progress(crawler) as on_progress:
        result = crawler.export(
            args.format,
            args.dest,
            selector(args),
            args.after,
            events=args.events,
            name=args.name,
            caption=args.caption,
            shard_size=args.shard_size,
            images=_images(args),
            view=args.view,
            chunk=args.chunk,
            on_progress=on_progress,
        )
    _show(args, result, _summary(args, result))
    for url, why in result.unreadable_urls.items() if is_stream(Path(args.dest)) else ():
        _log_unreadable(crawler, url, why)
    return exits.ABORTED if result.damaged else exits.FINISHED


def _summary(args: Namespace, result: Exported) -> list[str]:
    return [
        f"Wrote {counted(result.written, FORMATS[args.format].unit)} to {args.dest}.",
        *(f"{n:>9,}  {note}" for name, note in _NOTES.items() if (n := getattr(result, name))),
        *(f"No text from {url}: {why}" for url, why in result.unreadable_urls.items()),
        f"To export only what comes later, add:  --after {result.last_seq}",
    ]


def report(crawler: Crawler, args: Namespace) -> int:
    with _progress(crawler) as on_progress:
        counts = crawler.report(args.dest, selector(args), on_progress=on_progress)
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    _show(args, counts, [f"Wrote {args.dest}: {found or 'no URLs'}."])
    return exits.FINISHED


def _change_lines(change: Change) -> list[str]:
    lines = [
        f"{change.seq:>7}  {change.at[:19]}Z  {change.change:<7}  {change.anchor_url or change.url}"
    ]
    if change.id is not None:
        lines[0] += f"  {change.id}"
    if change.diff is not None:
        lines += change.diff.expandtabs().split("\n")[:-1] or ["(the text is the same)"]
    return lines


def events(crawler: Crawler, args: Namespace) -> int:
    found = crawler.events(selector(args), args.after, cursor=args.cursor, follow=args.follow)
    rows = _flushed(found, args)
    if args.json:
        printing.write_json(row.as_dict() for row in rows)
    else:
        printing.write(map(printing.event_line, rows))
    return exits.FINISHED


def changes(crawler: Crawler, args: Namespace) -> int:
    rows = crawler.changes(
        selector(args),
        args.after,
        cursor=args.cursor,
        follow=args.follow,
        diff=args.diff,
        view=args.view or "raw",
        chunk=args.chunk,
        on_unreadable=partial(_log_unreadable, crawler),
    )
    rows_out = _flushed(rows, args)
    if args.json:
        printing.write_json(rows_out)
    else:
        printing.write(line for change in rows_out for line in _change_lines(change))
    return exits.FINISHED


def _flushed(rows: Iterator[T], args: Namespace) -> Iterator[T]:
    """A row must be out before a cursor passes it, or before a wait for more."""
    for row in rows:
        yield row
        if args.cursor or args.follow:
            sys.stdout.flush()
