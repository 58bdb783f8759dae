"""`crawler get`."""

import codecs
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
from itertools import chain
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from crawler import one_page
from crawler.api import Crawler
from crawler.cli import exits
from crawler.cli.exporting import items_asked_for, to_stderr, warn
from crawler.content.documents import ParseError
from crawler.errors import UsageError
from crawler.export.escaping import guarded, json_lines
from crawler.export.output import Exported
from crawler.isolation import forkserver
from crawler.isolation.pool import Call, Pool
from crawler.model import urls
from crawler.model.classify import is_html, media_type
from crawler.model.requests import Payload, Yielded, has_key
from crawler.model.settings import HostRule, Items, Source, TextView, View, text_choices
from crawler.model.text import size
from crawler.startup import importing_quickly, tune_interpreter
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views.calls import Unreadable, in_order, no_reader, read_bodies

if TYPE_CHECKING:
    from crawler.views.page import Page

_AS_IT_IS = "To have it as it is, add --as raw."


def get(configured: Crawler, args: Namespace) -> int:
    asked = items_asked_for(args)
    if asked and args.view:
        raise UsageError("--as is for the page, and fields and handlers give items; use only one")
    forkserver.start_early()
    pool = Pool(1, prepare=[_warm_up])
    exits.unwind_on_signals()
    with one_page.temporary(configured.settings) as crawler, closing(pool):
        if may_be_text := not asked and args.view not in ("raw", "dom"):
            pool.warm_up()  # on another core, while we import and fetch
        with importing_quickly():
            from crawler.engine import application  # noqa: F401
            from crawler.fetch import fetcher  # noqa: F401
            from crawler.observe.logs import Log
        tune_interpreter()
        items = _Scraping(crawler, Items() if asked is True else asked) if asked else None
        # With a handler a source is asked as a crawl asks it, which is for any type.
        source = Source(url=args.target, render=args.render, handler=args.handler and _nothing)
        level = "debug" if crawler.settings.log.level == "debug" else "warning"
        facts, notes = one_page.fetch(crawler, source, Log(to_stderr, level, as_json=False))
        warn(*notes)
        if items is not None:
            return items.print(crawler)
        if not (may_be_text and _print_text(crawler, facts.version, args.view, pool)):
            _print_body(crawler, facts.version, args.view or "raw")
        return exits.FINISHED


def _nothing(_: "Page") -> None:
    pass


def _text(
    body: bytes, version: Version, rules: tuple[HostRule, ...], view: TextView
) -> tuple[str, str | None] | Unreadable:
    """In a worker: a document's text, and what it lacks."""
    from crawler.content.text import NoReaderError, extract
    from crawler.views import page

    try:
        choices = text_choices(rules, version.address)
        document = extract(page.parsed_page(version, body), None, *choices)
    except NoReaderError:
        return no_reader(version.content_type)
    except ParseError as error:
        return Unreadable(str(error))
    return getattr(document, view), document.left_out


def _warm_up() -> None:
    _text(b"<p>A page.", Version("http://localhost/", 0, 0, None, "text/html"), (), "markdown")


def _print_text(crawler: Crawler, version: Version, view: TextView | None, pool: Pool) -> bool:
    """False if it is no document, and none was asked for."""
    if view is None and not is_html(version.content_type):  # which spares a page this import
        from crawler.content.text import can_be_document

        if not can_be_document(version.content_type, version.address):
            return False
    with crawler.reading() as db:
        (body,) = read_bodies(db, [version.sha256 or ""])
    arguments = body, version, crawler.settings.host, view or "markdown"
    (found,) = in_order(
        pool, _text, [Call(arguments, len(body)) if isinstance(body, bytes) else body]
    )
    if isinstance(found, Unreadable):
        if found.unknown_type and view is None:
            return False
        raise ParseError(f"can't read the text of {version.url}: {found.why}. {_AS_IT_IS}")
    text, problem = found
    guarded(sys.stdout.buffer).write(text.encode())
    if problem or not text.strip():
        warn(f"Only a part of it: {problem}" if problem else f"It has no main content. {_AS_IT_IS}")
    return True


def _print_body(crawler: Crawler, version: Version, view: View) -> None:
    pieces = crawler.stream(version.url, view=view)
    first, kind = next(pieces, b""), media_type(version.content_type)
    if sys.stdout.isatty() and _is_binary(first, kind):
        raise UsageError(f"this is binary ({kind or 'no type'}); to save it, add:  > FILE")
    guarded(sys.stdout.buffer).writelines(chain([first], pieces))


def _is_binary(start: bytes, kind: str) -> bool:
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(start[:8192])
    return "\0" in text or ("\ufffd" in text and not kind.startswith("text/"))


def _described(request: Yielded) -> str:
    """Without its body or its headers' values, which may be tokens."""
    payload = request.payload or Payload("GET", (), b"")
    facts = {
        "handler": request.function,
        "data": request.data,
        "body": payload.body and size(len(payload.body)),
        "headers": ",".join(name for name, _ in payload.headers),
    }
    url = request.url if has_key(request.url) else urls.without_route(request.url)
    return f"{payload.method} {url}" + "".join(f"  {n}={v}" for n, v in facts.items() if v)


class _Scraping:
    """The handler runs in this process, so that a debugger can stop in it."""

    def __init__(self, crawler: Crawler, asked: Items) -> None:
        """Refuses a bad selector or handler before any request."""
        from crawler.views.item_rules import ItemRules

        self._has_failed = False
        self._asked = asked
        with crawler.reading(missing_ok=True) as db:
            rules = ItemRules(db, crawler.settings, asked)
        if rules.handlers:
            self._handler = rules.handlers[0]
            self._asked = replace(asked, handler=self._call)

    def _call(self, page: "Page") -> list[dict[str, Any]]:
        with redirect_stdout(sys.stderr):
            result = self._handler.call(page)
        warn(*map(_described, result.requests))
        if result.failure is not None:
            self._has_failed = True
            warn(result.failure)
        return result.items

    def print(self, crawler: Crawler) -> int:
        from crawler.export.item_rows import ItemRows

        result = Exported(last_seq=0)
        with crawler.reading() as db:
            rows = list(
                ItemRows(Scan(db, Selector()), crawler.settings, self._asked, result).rows()
            )
        sys.stdout.buffer.write(json_lines(rows))
        warn(*result.without_text(), *result.item_notes())
        if not (rows or result.item_notes() or result.unreadable or self._has_failed):
            warn("It has no items." + " Fields are for HTML and XML." * (not self._asked.handler))
        return exits.ABORTED if self._has_failed or result.unreadable else exits.FINISHED
