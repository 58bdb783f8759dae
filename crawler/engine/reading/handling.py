"""Running handlers on committed pages, for the URLs that they yield.

They have processes of their own, so a slow one keeps no outcome waiting for its links.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread

from crawler.content import readable
from crawler.engine.reading.payloads import Payloads
from crawler.errors import StoreError
from crawler.isolation.pool import CallFailedError, Pool
from crawler.links import reading
from crawler.links.rereading import UnreadPage
from crawler.model.links import Reading
from crawler.model.requests import Yielded
from crawler.model.settings import NEVER, HostRule, Settings
from crawler.model.visit import HandlerFailure, Location
from crawler.store.query.versions import PageFacts
from crawler.views import page
from crawler.views.handlers import Handler, loaders

# For each page, a handler's name and its failure, if any.
OnResult = Callable[[str, HandlerFailure | None], None]


class Handling:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        settings: Settings,
        size: int,
        on_result: OnResult,
    ) -> None:
        self.payloads = Payloads()
        self._handlers = handlers
        self._text_rules = settings.text_rules
        self._on_result = on_result
        self._pool = Pool(size, readable.LATE_IMPORTS, loaders(handlers.values()))
        self._one_thread = CapacityLimiter(1)  # so that a callable need not be thread-safe

    async def read(
        self, folder: Path, unread: UnreadPage, body: Location | bytes
    ) -> Reading | None:
        """The page's links, if they are wanted, and what its handlers yield. None without its body."""
        context, handlers = (
            unread.context,
            [self._handlers[name] for name in unread.context.handlers],
        )
        assert unread.facts is not None
        in_files = [handler for handler in handlers if handler.is_from_file]
        read = partial(_read, folder, context, unread.facts, body, self._text_rules)
        try:
            done: _Handled | None = _Handled(Reading(), {}, {})
            if in_files or context.has_links:
                done = await self._pool.submit(_read, *read.args, in_files, None, size=unread.size)
        except CallFailedError as error:
            failures = {h.name: HandlerFailure(context.url, str(error), "") for h in in_files}
            done = _Handled(Reading(note=f"not parsed: {error}"), {}, failures)
        if done and (callables := [handler for handler in handlers if not handler.is_from_file]):
            done = await to_thread.run_sync(
                read, callables, done, abandon_on_cancel=True, limiter=self._one_thread
            )
        if done is None:
            return None
        done.found.handled = {handler.name: done.failures.get(handler.name) for handler in handlers}
        return reading.scoped(context, done.found, done.yielded)

    def note(self, unread: UnreadPage, found: Reading) -> None:
        """Of a reading that is to be committed."""
        for name, failure in found.handled.items():
            self._on_result(name, failure)
        self.payloads.put(unread.context.id, unread.last_event, found.all_requests, NEVER)

    def close(self) -> None:
        self._pool.close()


class _Handled(NamedTuple):
    found: Reading
    yielded: dict[str, list[Yielded]]  # by each handler's name
    failures: dict[str, HandlerFailure]


def _read(
    folder: Path,
    context: reading.Context,
    facts: PageFacts,
    body: Location | bytes,
    text_rules: tuple[HostRule, ...],
    handlers: list[Handler],
    done: _Handled | None,
) -> _Handled | None:
    try:
        parsed = context.parsed(reading.content_of(folder, body))
    except StoreError:
        return None
    done = done or _Handled(reading.read(context, parsed), {}, {})
    for handler in handlers:
        given = page.standing_alone(facts, parsed, text_rules)
        result = handler.call(given, facts.functions.get(handler.name))
        names = [each.url for each in result.requests]
        safe = set(reading.without_logouts(context, parsed, names)) if names else ()
        done.yielded[handler.name] = [each for each in result.requests if each.url in safe]
        if result.failure is not None:
            done.failures[handler.name] = result.failure
    return done
