"""The read-only status server: its pages, /metrics and /healthz. It works only when it is asked."""

import asyncio
import errno
import ipaddress
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler
from anyio import to_thread

from crawler.errors import CrawlerError, NotFoundError, PortBusyError, UsageError
from crawler.model import text
from crawler.model.settings import MINUTE, Settings
from crawler.model.summary import Progress
from crawler.observe import templating
from crawler.observe.logs import Log
from crawler.schedule.plan import Policy
from crawler.search.words import LONGEST_QUERY
from crawler.serve import metrics, pages, searching, texts
from crawler.serve.background import Background
from crawler.serve.pages import Query, Values
from crawler.store import opening
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query import last_run

T = TypeVar("T")

_LONGEST_REQUEST_LINE = 1 << 16  # a long URL grows when the search form quotes it
_REFRESH_EVERY = 2.0
_RESULTS_KEPT_FOR, _TEXTS_KEPT_FOR = 10.0, 10 * MINUTE
_WALKING_SHARE = 0.05  # of the time, however large the folder is
_LAST_CALL = 0.5  # for a page that was between two requests as the crawl ended


class Watched(Protocol):
    """A job. Its settings are those of the latest reload."""

    @property
    def settings(self) -> Settings: ...
    @property
    def has_ended(self) -> bool: ...
    @property
    def out_error(self) -> str | None: ...
    def stuck(self) -> list[str]: ...
    async def progress(self) -> Progress: ...


@asynccontextmanager
async def serving(job: Watched, log: Log) -> AsyncIterator[None]:
    settings = job.settings
    address, _, port = str(settings.serve.listen).rpartition(":")
    address = address.strip("[]").lower()
    site = _Site(job, address, log)
    app = web.Application(middlewares=[site.guard, site.wait])
    app.router.add_get("/", site.overview)
    app.router.add_get("/url", site.url)
    app.router.add_get("/search", site.search)
    app.router.add_get("/urls", site.urls)
    app.router.add_get("/metrics", site.metrics)
    app.router.add_get("/healthz", site.health)
    # aiohttp would print a traceback among our log lines for each malformed request.
    silent = logging.Logger("crawler.serve", logging.CRITICAL)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=silent,
        shutdown_timeout=0.5,
        keepalive_timeout=MINUTE,
        max_line_size=_LONGEST_REQUEST_LINE,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, int(port)).start()
        except (OSError, UnicodeError) as error:
            is_busy = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
            kind = PortBusyError if is_busy else UsageError
            raise kind(f"serve.listen: can't use {settings.serve.listen}: {error}") from None
        bound = runner.addresses[0][1]
        host = f"[{address}]" if ":" in address else address
        log.info("serve.listening", url=f"http://{host}:{bound}/", port=bound)
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await site.tell_the_end()
            await runner.cleanup()
            site.texts.close()
            site.searches.close()


def is_our_host(name: str, listening_on: str) -> bool:
    """A page elsewhere can point its own name at our address (DNS rebinding), and so read us."""
    if name in (listening_on, "localhost"):
        return True
    everywhere = listening_on in ("0.0.0.0", "::")
    try:
        return ipaddress.ip_address(name).is_loopback or everywhere
    except ValueError:
        return everywhere and name == socket.gethostname().lower()


class _Site:
    def __init__(self, job: Watched, address: str, log: Log) -> None:
        self.job, self.address, self.log = job, address, log
        self.texts = Background(texts.page_text, _TEXTS_KEPT_FOR, is_limited=True)
        # A build takes as long as the store is large, and its parsers have limits of their own.
        self.searches = Background(searching.search, _RESULTS_KEPT_FOR, is_limited=False)
        # However many people look, the crawl keeps its threads and its descriptors.
        self._readers = anyio.CapacityLimiter(2)
        self._closing, self._watched_until = asyncio.Event(), 0.0
        self._contents: Values = {}
        self._contents_due = 0.0

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", self.address).lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        response: web.StreamResponse
        try:
            if is_our_host(name, self.address):
                response = await handler(request)
            else:
                response = web.Response(status=403, text="Use the address in serve.listen.\n")
        except web.HTTPException as refusal:
            response = web.Response(
                status=refusal.status, headers=refusal.headers, text=refusal.text
            )
        except UsageError as error:
            response = web.Response(status=400, text=f"{error}\n")
        except Exception as error:
            if self.log.admits("serve.failed"):
                self.log.error("serve.failed", path=request.path, error=repr(error))
            code = 503 if isinstance(error, CrawlerError) else 500
            response = web.Response(status=code, text="That failed; the log says why.\n")
        policy = f"{templating.content_security_policy()}; frame-ancestors 'none'"
        response.headers["Content-Security-Policy"] = policy
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    @web.middleware
    async def wait(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """An open page asks for its next state, or only for that at the end of the crawl."""
        if wanted := request.query.get("wait"):
            self._watched_until = time.monotonic() + 2 * _REFRESH_EVERY
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _REFRESH_EVERY)
            if wanted == "end" and not self.job.has_ended:
                return web.Response(status=204)
        return await handler(request)

    async def tell_the_end(self) -> None:
        self._closing.set()
        if time.monotonic() < self._watched_until:
            await asyncio.sleep(_LAST_CALL)

    async def health(self, _request: web.Request) -> web.Response:
        if parts := self.job.stuck():
            return web.Response(status=503, text=f"stuck: {', '.join(parts)}\n")
        if self.job.out_error:
            return web.Response(status=503, text="the out folder can't be written\n")
        return web.Response(text="ok\n")

    async def metrics(self, _request: web.Request) -> web.Response:
        progress = await self.job.progress()
        body = await self._read(partial(metrics.exposition, progress, self.job.stuck()))
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def overview(self, request: web.Request) -> web.Response:
        progress = await self.job.progress()
        if (began := time.monotonic()) >= self._contents_due or self.job.has_ended:
            self._contents = await self._read(partial(pages.contents, self.job.settings))
            self._contents_due = began + (time.monotonic() - began) / _WALKING_SHARE
        values = self._contents | await self._read(partial(pages.overview, request.query))
        return await self._page(
            "status.html", values | {"progress": progress, "stuck": self.job.stuck()}
        )

    async def urls(self, request: web.Request) -> web.Response:
        values = await self._read(partial(pages.urls, request.query))
        return await self._page("urls.html", values)

    async def url(self, request: web.Request) -> web.Response:
        return await self._url(request.query)

    async def search(self, request: web.Request) -> web.Response:
        settings, typed = self.job.settings, request.query.get("q", "").strip()
        if url := await self._read(partial(pages.url_meant, typed)):
            return await self._url({"url": url})
        found = await self.searches.result(
            settings.store, settings.text_rules, settings.serve.show_private, typed[:LONGEST_QUERY]
        )
        values = await self._read(partial(pages.search, settings))
        return await self._page("search.html", values | {"query": typed, "found": found})

    async def _url(self, query: Query) -> web.Response:
        settings, typed = self.job.settings, {"query": query.get("url", "")}
        try:
            values = await self._read(partial(pages.url, query, settings))
        except (NotFoundError, UsageError) as error:
            code = 404 if isinstance(error, NotFoundError) else 400
            return await self._page("url.html", typed | {"error": str(error)}, code)
        if versions := values["versions"]:
            values["text"] = await self.texts.result(
                settings.store, settings.text_rules, values["row"].url, versions
            )
        return await self._page("url.html", values | typed | {"error": None})

    async def _page(self, template: str, values: Values, code: int = 200) -> web.Response:
        result = (await self.job.progress()).summary.result if self.job.has_ended else None
        values = {"query": "", "now": text.timestamp(time.time()), "result": result} | values
        render = partial(templating.render, template, **values)
        html = await to_thread.run_sync(render, limiter=self._readers)
        return web.Response(status=code, text=html, content_type="text/html")

    async def _read(self, use: Callable[[Database, Policy], T]) -> T:
        settings = self.job.settings

        def read() -> T:
            with closing(opening.read(Layout(Path(settings.store)))) as db:
                # The running engine's own policy, which a reload may have changed.
                policy = last_run.stored_policy(db) or last_run.current_policy(db, settings)
                return use(db, policy)

        return await to_thread.run_sync(read, limiter=self._readers)
