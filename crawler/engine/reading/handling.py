"""Running handlers on committed pages, for the URLs that they yield.

They have processes of their own, so a slow one keeps no outcome waiting for its links.
"""

from collections.abc import Callable, Mapping
from functools import partial

from anyio import CapacityLimiter, to_thread

from crawler.content import reading
from crawler.engine.reading import parsing
from crawler.isolation.cores import cores
from crawler.isolation.pool import CallFailedError, Pool
from crawler.model.settings import HostRule, Settings
from crawler.model.visit import DocumentLinks, HandlerFailure
from crawler.store.query.versions import PageFacts
from crawler.views import page
from crawler.views.handlers import Handler, loaders

# For each page, a handler's name and its failure, if any.
OnResult = Callable[[str, HandlerFailure | None], None]
Failures = dict[str, HandlerFailure]


class Handling:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        settings: Settings,
        on_result: OnResult,
    ) -> None:
        self._handlers = handlers
        self._text_rules = page.text_rules(settings)
        self._on_result = on_result
        self._pool = Pool(
            min(cores(), parsing.MOST_PROCESSES), page.LATE_IMPORTS, loaders(handlers.values())
        )
        self._one_thread = CapacityLimiter(1)  # so that a callable need not be thread-safe

    async def read(self, context: reading.Context, facts: PageFacts, body: bytes) -> DocumentLinks:
        """The page's links, if they are wanted, and what its handlers yield."""
        handlers = [self._handlers[name] for name, _ in context.handlers]
        in_files = [handler for handler in handlers if handler.is_from_file]
        found, failures = reading.blank(context, facts.version.sha256), Failures()
        if in_files or context.has_links:
            arguments = (context, in_files, facts, body, self._text_rules)
            try:
                found, failures = await self._pool.submit(_read, *arguments, size=len(body))
            except CallFailedError as error:
                found = reading.unparsed(context, facts.version.sha256, str(error))
                failures = {h.name: HandlerFailure(context.url, str(error), "") for h in in_files}
        if callables := [handler for handler in handlers if not handler.is_from_file]:
            failures |= await to_thread.run_sync(
                partial(_add_yielded, found, context, callables, facts, body, self._text_rules),
                abandon_on_cancel=True,
                limiter=self._one_thread,
            )
        for handler in handlers:
            self._on_result(handler.name, failures.get(handler.name))
        return found

    async def close(self) -> None:
        self._pool.close()


def _read(
    context: reading.Context,
    handlers: list[Handler],
    facts: PageFacts,
    body: bytes,
    text_rules: tuple[HostRule, ...],
) -> tuple[DocumentLinks, Failures]:
    found = reading.read(context, body, facts.version.sha256)
    return found, _add_yielded(found, context, handlers, facts, body, text_rules)


def _add_yielded(
    found: DocumentLinks,
    context: reading.Context,
    handlers: list[Handler],
    facts: PageFacts,
    body: bytes,
    text_rules: tuple[HostRule, ...],
) -> Failures:
    failures = {}
    for handler in handlers:
        result = handler.call(page.standing_alone(facts, body, text_rules))
        if result.urls:
            found.yielded[handler.name] = reading.without_logouts(context, body, result.urls)
        if result.failure is not None:
            found.has_failed_handler = True
            failures[handler.name] = result.failure
    return failures
