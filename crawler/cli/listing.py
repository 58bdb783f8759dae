"""The commands that print many rows: urls, events and changes."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from crawler.cli import exits, printing
from crawler.cli.arguments import selector
from crawler.cli.exporting import items_asked_for, log_unreadable, warn
from crawler.cli.store_options import advising
from crawler.export.escaping import json_lines
from crawler.model.settings import View
from crawler.model.summary import Documents
from crawler.model.visit import HandlerFailure
from crawler.read_api import ReadingApi
from crawler.store.query.changes import Change
from crawler.store.query.event_rows import EventRow
from crawler.store.query.scan import Scan
from crawler.store.query.url_rows import UrlRow

T = TypeVar("T")


def urls(crawler: ReadingApi, args: Namespace) -> None:
    def encode(rows: list[UrlRow], _files: object) -> bytes:
        return json_lines(rows) if args.json else printing.encoded(map(printing.url_line, rows))

    with crawler.reading() as db:
        sys.stdout.buffer.writelines(
            crawler.url_listing(Scan(db, selector(args))).converted(encode)
        )


def events(crawler: ReadingApi, args: Namespace) -> None:
    def encode(rows: Iterable[EventRow]) -> bytes:
        if args.json:
            return json_lines([row.as_dict() for row in rows])
        return printing.encoded(map(printing.event_line, rows))

    if args.cursor or args.follow:
        rows = crawler.events(selector(args), args.after, cursor=args.cursor, follow=args.follow)
        _write_each(rows, encode, args)
    else:
        _write_pages(crawler, Scan.events, encode, args)


def changes(crawler: ReadingApi, args: Namespace) -> int:
    code, items = exits.FINISHED, items_asked_for(args)
    view: View = args.view or "raw"
    on_unreadable = partial(log_unreadable, crawler)

    def encode(rows: Iterable[Change]) -> bytes:
        if args.json:
            return json_lines(rows)
        return printing.encoded(line for row in rows for line in printing.change_lines(row))

    def note_failure(failure: HandlerFailure) -> None:
        nonlocal code
        code = exits.ABORTED
        warn(failure)

    def note_documents(found: Documents) -> None:
        if found.would_leave_out:
            warn(*printing.left_out(Documents(would_leave_out=found.would_leave_out)))

    if view == "raw" and not (args.cursor or args.follow or args.chunk or args.all_pages or items):
        _write_pages(crawler, crawler.change_pages(on_unreadable, diff=args.diff), encode, args)
        return code
    rows = crawler.changes(
        selector(args),
        args.after,
        cursor=args.cursor,
        follow=args.follow,
        diff=args.diff,
        view=view,
        chunk=args.chunk,
        all_pages=args.all_pages,
        on_unreadable=on_unreadable,
        items=items,
        on_failure=note_failure,
        on_note=warn,
        on_documents=note_documents if args.cursor else None,
    )
    with advising(args, "changes --items"):
        _write_each(rows, encode, args)
    return code


def _write_pages(
    crawler: ReadingApi,
    pages: Callable[[Scan], Iterator[Iterable[T]]],
    encode: Callable[[Iterable[T]], bytes],
    args: Namespace,
) -> None:
    with crawler.reading() as db:
        scan = Scan(db, selector(args), args.after)
        sys.stdout.buffer.writelines(scan.shared(lambda part: map(encode, pages(part))))


def _write_each(rows: Iterator[T], encode: Callable[[list[T]], bytes], args: Namespace) -> None:
    for row in rows:
        sys.stdout.buffer.write(encode([row]))
        if args.cursor or args.follow:  # it must be out before a cursor passes it, or before a wait
            sys.stdout.flush()
