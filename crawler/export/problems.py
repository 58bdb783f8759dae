"""Counting the pages that an export has to leave out, and naming the first of them."""

from crawler.export.output import Exported
from crawler.model.visit import HandlerFailure
from crawler.views.calls import DAMAGED, MISSING, Unreadable

_NAMED, _TRACEBACKS = 20, 5


def count(result: Exported, url: str, problem: Unreadable | HandlerFailure) -> None:
    if isinstance(problem, HandlerFailure):
        result.handler_errors += 1
        if len(result.handler_failures) < _TRACEBACKS:
            result.handler_failures.append(problem)
    elif problem == MISSING:
        result.missing += 1
    elif problem == DAMAGED:
        result.damaged += 1
    else:
        result.unreadable += 1
        if len(result.unreadable_urls) < _NAMED:
            result.unreadable_urls[url] = problem.why
