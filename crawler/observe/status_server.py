"""The read-only status server: its pages, /metrics and /healthz. It works only when it is asked."""

import errno
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler
from anyio import to_thread
from msgspec import Struct

from crawler.errors import CrawlerError, PortBusyError, UsageError
from crawler.model.settings import MINUTE, Settings
from crawler.model.summary import Progress
from crawler.observe import metrics, status_pages, templating
from crawler.observe.logs import Log
from crawler.schedule.plan import Policy
from crawler.store import opening
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query import last_run

T = TypeVar("T")

_LONGEST_REQUEST_LINE = 1 << 16  # a long URL grows when the search form quotes it


@asynccontextmanager
async def serving(
    settings: Settings,
    progress: Callable[[], Awaitable[Progress]],
    stuck: Callable[[], list[str]],
    log: Log,
) -> AsyncIterator[None]:
    address, _, port = str(settings.serve.listen).rpartition(":")
    address = address.strip("[]").lower()
    # However many people look, the crawl keeps its threads and its descriptors.
    site = _Site(settings, address, progress, stuck, log, anyio.CapacityLimiter(2))
    app = web.Application(middlewares=[site.guard])
    app.router.add_get("/", site.overview)
    app.router.add_get("/url", partial(site.page, status_pages.url))
    app.router.add_get("/urls", partial(site.page, status_pages.urls))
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
            await runner.cleanup()


def is_our_host(name: str, listening_on: str) -> bool:
    """A page elsewhere can point its own name at our address (DNS rebinding), and so read us."""
    if name in (listening_on, "localhost"):
        return True
    everywhere = listening_on in ("0.0.0.0", "::")
    try:
        return ipaddress.ip_address(name).is_loopback or everywhere
    except ValueError:
        return everywhere and name == socket.gethostname().lower()


class _Site(Struct):
    settings: Settings
    address: str
    progress: Callable[[], Awaitable[Progress]]
    stuck: Callable[[], list[str]]
    log: Log
    readers: anyio.CapacityLimiter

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

    async def health(self, _request: web.Request) -> web.Response:
        if parts := self.stuck():
            return web.Response(status=503, text=f"stuck: {', '.join(parts)}\n")
        return web.Response(text="ok\n")

    async def metrics(self, _request: web.Request) -> web.Response:
        progress = await self.progress()
        body = await self._read(partial(metrics.exposition, progress, self.stuck()))
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def overview(self, request: web.Request) -> web.Response:
        progress, store = await self.progress(), Path(self.settings.store).name
        return await self.page(
            partial(status_pages.overview, store, progress, self.stuck()), request
        )

    async def page(self, make: status_pages.PageMaker, request: web.Request) -> web.Response:
        code, html = await self._read(lambda db, policy: make(db, policy, request.query))
        return web.Response(status=code, text=html, content_type="text/html")

    async def _read(self, use: Callable[[Database, Policy], T]) -> T:
        def read() -> T:
            with closing(opening.read(Layout(Path(self.settings.store)))) as db:
                # The running engine's own policy, which a reload may have changed.
                policy = last_run.stored_policy(db) or last_run.current_policy(db, self.settings)
                return use(db, policy)

        return await to_thread.run_sync(read, limiter=self.readers)
