"""One page's requests while it is rendered: their answers, their limits, and the page's time."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace

from crawler.model import classify, urls
from crawler.model.cookies import Cookie
from crawler.model.domains import site_of
from crawler.model.page_requests import PageRequest, PageResponse, ResourceKind
from crawler.model.secrets import MASK
from crawler.model.settings import Render
from crawler.render import rules
from crawler.render.sharing import SharedAnswers

_MOST_REQUESTS, _MOST_BYTES = 2000, 256 << 20
_MOST_DOCUMENTS = 10
_SHARE_OF_TIME_LEFT = 2 / 3  # for one request, so that a page outlasts those that hang
_MOST_NAMED = 20
_MOST_PAUSES = 10.0  # seconds that don't count against a page's time
_MOST_TO_INSTALL = 20  # many service workers begin by fetching their whole site
_TOKEN = re.compile(
    r"(?=.*\d).{16}"
)  # a cookie's value that is no mere setting, such as a time zone

SessionCookies = Callable[[str], list[Cookie]]  # those of an origin's login


class StoredPage(NamedTuple):
    url: str  # where its redirects led, with its hash route
    response: PageResponse | None  # None has it fetched anew, with the cookies that it sets
    rendered_at: float = 0.0  # when it was last rendered
    login: str | None = None


class Stopwatch:
    """A page's time limit, which does not run while one of its requests waits for its turn."""

    def __init__(self, seconds: float) -> None:
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + seconds
        self._waiting = 0
        self._stopped_at = 0.0

    @property
    def left(self) -> float:
        return self._deadline - (self._stopped_at if self._waiting else self._clock())

    @contextmanager
    def stopped(self) -> Iterator[None]:
        if not self._waiting:
            self._stopped_at = self._clock()
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._deadline += self._clock() - self._stopped_at

    async def run_out(self) -> None:
        while self.left > 0:
            await asyncio.sleep(max(self.left, 0.05))


class Traffic:
    def __init__(
        self, page: StoredPage, answers: SharedAnswers, settings: Render, cookies: SessionCookies
    ) -> None:
        self.page = page
        self.stopwatch = Stopwatch(settings.timeout)
        self.origins = [urls.origin_of(page.url)]  # of the documents that the tab has shown
        self.documents = 0
        self.has_data = False
        self.leaves_traces = False  # which clearing its origin's storage would not remove
        self.lacks: set[str] = set()  # by the names in doubts.py
        self.is_idle = asyncio.Event()  # no request is out
        self.is_idle.set()
        self.kept_out: dict[str, str] = {}  # the reason, by URL
        self.failed: dict[str, str] = {}
        self._answers = answers
        self._settings = settings
        self._requests = self._bytes = self._open = self._to_install = 0
        self._cookies, self._paused = cookies, 0.0
        self._shared: dict[tuple[str, str], Cookie] = {}  # by name and path
        self._tokens: set[str] = set()  # that the page has from those cookies alone

    async def pause(self, seconds: float) -> None:
        """For other threads. Virtual time would not wait for a worker's requests by itself."""
        self._paused += seconds
        with self.stopwatch.stopped() if self._paused < _MOST_PAUSES else nullcontext():
            await asyncio.sleep(seconds)
        await self.is_idle.wait()

    def new_cookies(self) -> list[dict[str, object]]:
        """The session's cookies that scripts may read, and that the browser does not have yet."""
        now = {(c.name, c.path): c for c in self._cookies(self.origins[0]) if not c.is_http_only}
        new = [cookie for key, cookie in now.items() if self._shared.get(key) != cookie]
        self._shared |= now
        self._tokens |= {
            c.value for c in new if _TOKEN.match(c.value) and c.value not in self.page.url
        }
        return [
            {
                "url": self.origins[0],
                "name": cookie.name,
                "value": cookie.value.encode("latin-1").decode(errors="replace"),
                "path": cookie.path,
                "secure": cookie.is_secure,
            }
            | ({} if cookie.expires > time.time() else {"expires": 1})
            for cookie in new
        ]

    def masked(self, text: str) -> str:
        """For the store. A script may have copied the session's cookies into it."""
        for token in sorted(self._tokens, key=lambda each: (-len(each), each)):
            for spelling in (token, unquote(token), quote(token, safe="")):
                text = text.replace(spelling, MASK)
        return text

    async def answer(
        self,
        url: str,
        kind: ResourceKind,
        method: str,
        headers: Mapping[str, str],
        body: bytes,
        asker: rules.Asker,
    ) -> tuple[PageRequest, PageResponse] | None:
        """None if the request is to fail."""
        request = rules.page_request(
            url,
            kind,
            method,
            # The fetcher adds the session's cookies, and only to requests that may have them.
            rules.without_cookies(headers, {name for name, _ in self._shared}),
            body,
            page=self.page.url if len(self.origins) == 1 and asker != "foreign" else None,
            posts_with_credentials=self._settings.post_with_credentials,
        )
        url = self.masked(url)
        if request is None:
            _note(self.kept_out, url, "method")
            self.lacks.add("method")
            return None
        if kind == "frame":
            return await self._frame(request)
        if asker == "service_worker":
            return await self._for_install(request)
        self.documents += kind == "document"
        if kind == "document" and self.documents == 1 and self.page.response is not None:
            self._spare_tokens_in(self.page.response)
            return request, self.page.response
        response = await self._response(request)
        if why := rules.failure(request, response):
            _note(self.failed, url, why)
        elif kind == "data":
            self.has_data = True
            self.failed.pop(url, None)  # the page has tried again
        if response.reason in rules.KEPT_OUT:
            _note(self.kept_out, url, response.reason)
        if response.status is None or (kind == "document" and not self._shows(request, response)):
            return None
        return request, response

    async def _frame(self, request: PageRequest) -> tuple[PageRequest, PageResponse] | None:
        """A frame is no part of the DOM, but one of the page's own site may have something for it."""
        if site_of(urls.origin_of(request.url)) == site_of(self.origins[-1]):
            self.leaves_traces |= urls.origin_of(request.url) != self.origins[0]
            if (response := await self._response(request)).status is not None:
                return request, response
        self.lacks.add("frame")
        return None

    async def _for_install(self, request: PageRequest) -> tuple[PageRequest, PageResponse] | None:
        """What a service worker keeps for later is the same for each page, as a script is."""
        self._to_install += 1
        if self._to_install > _MOST_TO_INSTALL:
            self.lacks.add("service_worker")
            return None
        response = await self._response(request := replace(request, kind="script"))
        if response.status is None:
            self.lacks.add("service_worker")
        return None if response.status is None else (request, response)

    def _shows(self, request: PageRequest, response: PageResponse) -> bool:
        """The tab stays where it is, unless a script leads to a good page."""
        if response.status in classify.REDIRECTS and response.header("location"):
            return True
        content_type = classify.last_content_type(response.header("content-type"))
        if response.status != 200 or not classify.is_html(content_type):
            return False
        if (origin := urls.origin_of(request.url)) != self.origins[-1]:
            self.origins.append(origin)
            self.leaves_traces = True
        return True

    async def _response(self, request: PageRequest) -> PageResponse:
        self._requests += 1
        if self._requests > _MOST_REQUESTS or self._bytes > _MOST_BYTES:
            return PageResponse(reason="too_many")
        if request.kind == "document" and self.documents > _MOST_DOCUMENTS:
            return PageResponse(reason="redirect_loop")
        time_limit = self.stopwatch.left * _SHARE_OF_TIME_LEFT
        request = replace(request, time_limit=time_limit, login=self.page.login)
        exchange = self._answers.send(request, self.page.rendered_at)
        self._open += 1
        self.is_idle.clear()
        try:
            # Other pages may wait for the same answer.
            if not exchange.started.done():
                with self.stopwatch.stopped():
                    await asyncio.shield(exchange.started)
            response = await asyncio.shield(exchange.response)
        finally:
            self._open -= 1
            if not self._open:
                self.is_idle.set()
        self._bytes += len(response.body)
        self._spare_tokens_in(response)
        return response

    def _spare_tokens_in(self, response: PageResponse) -> None:
        """What a body holds too is content, such as an id that links are made of."""
        self._tokens -= {token for token in self._tokens if token.encode() in response.body}


def _note(reasons: dict[str, str], url: str, reason: str) -> None:
    if len(reasons) < _MOST_NAMED:
        reasons[url] = reason
