"""The commands that write files for other tools: export and report."""

import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from crawler.cli import exits, printing
from crawler.cli.arguments import selector
from crawler.cli.store_options import advising
from crawler.export.formats import FORMATS
from crawler.export.images import Images
from crawler.export.output import Exported, is_stream
from crawler.model.secrets import mask_secrets
from crawler.model.settings import Items, Logging
from crawler.model.text import counted, printable
from crawler.read_api import ReadingApi
from crawler.store.query.scan import OnProgress

if TYPE_CHECKING:
    from crawler.observe.logs import Log

_DRAW_EVERY, _LOG_EVERY = 0.1, 5.0


@contextmanager
def progress(crawler: ReadingApi, doing: str, log: OnProgress) -> Iterator[OnProgress]:
    """A bar on a terminal, and elsewhere a log line every few seconds. Quick work shows neither."""
    has_bar = sys.stderr.isatty() and crawler.settings.log.format != "json"
    pause = _DRAW_EVERY if has_bar else _LOG_EVERY
    due, stack = time.monotonic() + pause, ExitStack()

    @cache
    def bar() -> Callable[..., None]:
        from rich.console import Console  # which takes longer than a search
        from rich.progress import Progress

        shown = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        return partial(stack.enter_context(shown).update, shown.add_task(doing, total=None))

    def report(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + pause
            bar()(completed=done, total=total) if has_bar else log(done, total)

    with stack:
        yield report


def _writing(crawler: ReadingApi) -> AbstractContextManager[OnProgress]:
    def log(done: int, total: int) -> None:
        stderr_log(crawler.settings.log).info("export.progress", done=done, total=total)

    return progress(crawler, "Writing", log)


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
        printing.write_result(args, result, lines)


def stderr_log(settings: Logging) -> "Log":
    from crawler.observe.logs import Log

    return Log(to_stderr, settings.level, as_json=printing.logs_as_json(settings))


def log_unreadable(crawler: ReadingApi, url: str, why: str) -> None:
    stderr_log(crawler.settings.log).warning("text.unreadable", url=url, why=why)


def items_asked_for(args: Namespace) -> Items | bool:
    items = Items(tuple(args.field), args.each, args.handler, args.key)
    return items if items != Items() else bool(args.items)


def warn(*paragraphs: object) -> None:
    for line in (line for each in paragraphs for line in str(each).split("\n")):
        to_stderr(printable(mask_secrets(line)))


def export(crawler: ReadingApi, args: Namespace) -> int:
    command = shlex.join(["export", args.format, args.dest, "--items"])
    with advising(args, command), _writing(crawler) as on_progress:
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
            items=items_asked_for(args),
            all_pages=args.all_pages,
            keep_removed=args.keep_removed,
            scripts=args.scripts,
            on_progress=on_progress,
        )
    warn(*result.handler_failures)
    _show(args, result, _summary(args, result))
    if is_stream(Path(args.dest)):
        for url, why in (result.unreadable_urls | result.incomplete_urls).items():
            log_unreadable(crawler, url, why)
        warn(
            *result.notes().values(),
            *printing.left_out(result.documents),
            *result.item_notes(),
        )
    if (count := result.written + result.unchanged) < args.min_items and not result.damaged:
        found = counted(count, FORMATS[args.format].unit)
        warn(f"The export has {found}, and --min-items asks for {args.min_items:,}.")
        return exits.FAIL_ON
    return exits.ABORTED if result.damaged or result.handler_errors else exits.FINISHED


def _summary(args: Namespace, result: Exported) -> list[str]:
    return [
        f"Wrote {counted(result.written, FORMATS[args.format].unit)} to {args.dest}.",
        *(f"  {note}" for note in result.notes().values()),
        *result.without_text(),
        *printing.left_out(result.documents),
        f"To export only what comes later, add:  --after {result.last_seq}",
        *result.item_notes(),
    ]


def report(crawler: ReadingApi, args: Namespace) -> None:
    with _writing(crawler) as on_progress:
        counts = crawler.report(args.dest, selector(args), on_progress=on_progress)
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    _show(args, counts, [f"Wrote {args.dest}: {found or 'no URLs'}."])
