"""A rendered page's requests. They wait in the frontier and go to a fetcher, as a URL does.

A page borrows nothing from another origin: neither its credentials, nor the trust of being named.
"""

import asyncio
from collections.abc import Callable
from itertools import count

from crawler.content.documents import MAX_BYTES
from crawler.engine.clock import Clock
from crawler.model import urls
from crawler.model.domains import site_of
from crawler.model.page_requests import PageRequest, PageResponse
from crawler.model.visit import OwnRequest, Task, WitnessAnswer
from crawler.render.exchange import Exchange
from crawler.schedule.frontier import Frontier
from crawler.store.query.event_rows import header_pairs

_LATE = 1.0  # the fetcher ends a request in time, but not the robots.txt before it


class PageAnswers:
    """The requests that pages wait for."""

    def __init__(self) -> None:
        self._open: dict[int, Exchange] = {}
        self._numbers = count()

    def expect(self) -> tuple[int, Exchange]:
        future, number = asyncio.get_running_loop().create_future, next(self._numbers)
        self._open[number] = Exchange(future(), future())
        return number, self._open[number]

    def deliver(self, news: list[tuple[Task, WitnessAnswer | None]]) -> None:
        for task, answer in news:
            assert task.request is not None
            number, limit = task.request.number, task.request.time_limit or 0
            if (exchange := self._open.get(number)) is None:
                continue
            if not exchange.started.done():
                exchange.started.set_result(None)
                timer = asyncio.get_running_loop().call_later(
                    limit + _LATE, self._end, number, PageResponse(reason="timeout")
                )
                exchange.response.add_done_callback(lambda _, timer=timer: timer.cancel())  # type: ignore[misc]
            if answer is not None:
                self._end(number, _response(answer))

    def _end(self, number: int, response: PageResponse) -> None:
        if exchange := self._open.pop(number, None):
            exchange.response.set_result(response)


def _response(answer: WitnessAnswer) -> PageResponse:
    outcome = answer.outcome
    if answer.start is None and outcome.reason != "unauthorized":
        return PageResponse(reason=outcome.reason)
    return PageResponse(outcome.status, tuple(header_pairs(outcome.headers)), answer.start or b"")


class PageRequests:
    def __init__(
        self, frontier: Frontier, dispatch: Callable[[], None], answers: PageAnswers, clock: Clock
    ) -> None:
        self._frontier, self._dispatch = frontier, dispatch
        self._answers, self._clock = answers, clock
        self._settings = frontier.context.settings

    def send(self, request: PageRequest) -> Exchange:
        origin, page = urls.origin_of(request.url), request.page and urls.origin_of(request.page)
        is_at_home = page is not None and urls.is_at_home(origin, page)
        rules = [r for r in self._settings.host if r.has_credentials and r.matches(origin)]
        is_granted = page is not None and all(
            rule.matches(page) and (not rule.spans_sites or site_of(page) == site_of(origin))
            for rule in rules
        )
        has_credentials = request.has_credentials and (is_at_home or is_granted)
        number, exchange = self._answers.expect()
        asked = OwnRequest(
            min(self._settings.fetch.max_size, MAX_BYTES),
            request.method,
            request.headers,
            request.body,
            number,
            page=None if is_at_home else page,
            is_guarded=not is_at_home and origin in self._frontier.context.named_origins,
            time_limit=request.time_limit,
        )
        login = request.login if is_at_home else None
        task = Task(
            None,
            request.url,
            request.url,
            login=login,
            anonymous=not has_credentials,
            request=asked,
        )
        self._frontier.ask_for_page(task, self._clock.now())
        self._dispatch()
        return exchange
