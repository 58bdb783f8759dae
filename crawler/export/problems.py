"""Counting the pages that an export has to leave out, and naming the first of them."""

from crawler.export.output import Exported
from crawler.model.visit import HandlerFailure
from crawler.views.calls import DAMAGED, MISSING, Unreadable

_NAMED, _TRACEBACKS = 20, 5


class OncePerUrl:
    """For a folder, which may look at a URL again and again."""

    def __init__(self, result: Exported) -> None:
        self.result = result
        self._seen: set[int] = set()

    def count(self, url: str, problem: Unreadable) -> None:
        if (key := hash((url, problem))) not in self._seen:
            self._seen.add(key)
            count(self.result, url, problem)


def count(result: Exported, url: str, problem: Unreadable | HandlerFailure) -> None:
    if isinstance(problem, HandlerFailure):
        result.handler_errors += 1
        if len(result.handler_failures) < _TRACEBACKS:
            result.handler_failures.append(problem)
    elif problem == MISSING:
        result.missing += 1
    elif problem == DAMAGED:
        result.damaged += 1
    elif name := problem.unknown_type:
        result.no_reader[name] = result.no_reader.get(name, 0) + 1
    elif problem.is_part:
        result.incomplete += 1
        if len(result.incomplete_urls) < _NAMED:
            result.incomplete_urls[url] = problem.why
    else:
        result.unreadable += 1
        if len(result.unreadable_urls) < _NAMED:
            result.unreadable_urls[url] = problem.why
