"""One tab, which renders the pages of one origin in turn.

Invariants:
- A tab has a browser context of its own, so tabs share no storage and no process.
- A page runs no more once its DOM is taken, and what it stored is cleared before the next.
- Virtual time stands still while a request is open. So a page is done after some virtual seconds,
  however busy the machine is.
"""

import asyncio
import base64
import json
import sys
import time
from importlib.resources import files
from typing import NamedTuple

from crawler.content import shells
from crawler.content.documents import MAX_BYTES
from crawler.model import urls
from crawler.model.settings import Render
from crawler.render import rules
from crawler.render.devtools import DevTools, DevToolsMessage
from crawler.render.traffic import Traffic

_SCRIPT = files(__package__).joinpath("page.js").read_text()
_ROUND = 10.0  # virtual seconds
_MOST_ROUNDS = 20
_PAUSE_FOR_THREADS = 0.3
_STARVED_AFTER = 1000  # tasks in a row, after which virtual time moves on all the same
# A tab that waits to be told when to draw never draws, which saves a third of a page's cost.
_TARGET = {
    "url": "about:blank",
    "width": 1280,
    "height": 800,
    "enableBeginFrameControl": sys.platform != "darwin",  # where the browser refuses it
}
_STORAGE = "cookies,local_storage,indexeddb,cache_storage,file_systems,service_workers"


class Snapshot(NamedTuple):
    html: bytes
    url: str
    is_awaited: bool  # `render.wait_for` has matched nothing


class RenderError(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Tab:
    def __init__(self, devtools: DevTools, origin: str, context: str, frame: str, session: str):
        self.origin, self.frame, self.session = origin, frame, session
        self.opened_at = time.time()
        self.pages = 0
        self.crashed = asyncio.Event()
        self._devtools = devtools
        self._context = context
        self._traffic: Traffic | None = None
        self._answering: set[asyncio.Task[None]] = set()
        self._round_ended = asyncio.Event()
        self._shown: str | None = None
        self._uses_threads = False

    @classmethod
    async def open(cls, devtools: DevTools, origin: str) -> "Tab":
        context = await devtools.call(None, "Target.createBrowserContext")
        devtools.send(None, "Browser.setDownloadBehavior", behavior="deny", **context)
        target = await devtools.call(None, "Target.createTarget", **_TARGET, **context)
        session = await devtools.call(None, "Target.attachToTarget", flatten=True, **target)
        tab = cls(
            devtools, origin, context["browserContextId"], target["targetId"], session["sessionId"]
        )
        tab._send("Page.enable")
        return tab

    def close(self) -> None:
        self._stop_answering()
        self._devtools.send(None, "Target.disposeBrowserContext", browserContextId=self._context)

    def _send(self, method: str, **params: object) -> None:
        self._devtools.send(self.session, method, **params)

    async def _call(self, method: str, **params: object) -> DevToolsMessage:
        return await self._devtools.call(self.session, method, **params)

    def take_event(self, method: str) -> None:
        if method == "Emulation.virtualTimeBudgetExpired":
            self._round_ended.set()
        elif method == "Page.javascriptDialogOpening":
            self._send("Page.handleJavaScriptDialog", accept=True)
        elif method in ("Inspector.targetCrashed", "Inspector.detached"):
            self.crashed.set()

    async def render(self, traffic: Traffic, settings: Render) -> Snapshot:
        self.pages += 1
        url = traffic.page.url
        if self._shown == url.partition("#")[0]:  # or the browser would keep the document
            await self._leave_page()
            self._send("Page.resetNavigationHistory")
        self._traffic = traffic
        self._send("Emulation.setVirtualTimePolicy", policy="pause")
        source = f"({_SCRIPT})({time.time() * 1000:.0f})"
        added = await self._call("Page.addScriptToEvaluateOnNewDocument", source=source)
        if error := (await self._call("Page.navigate", url=url)).get("errorText"):
            raise RenderError("not_loaded", f"the browser could not show it: {error}")
        dom = await self._settled(traffic, settings)
        self._stop_answering()
        self._shown = dom.url.partition("#")[0]
        self._send("Runtime.evaluate", expression="name = ''")
        self._send("Page.removeScriptToEvaluateOnNewDocument", **added)
        return dom

    async def clear(self) -> None:
        if self._uses_threads:  # which go on while virtual time stands still
            await self._leave_page()
        self._send("Page.resetNavigationHistory")
        await self._call("Storage.clearDataForOrigin", origin=self.origin, storageTypes=_STORAGE)

    async def _leave_page(self) -> None:
        await self._call("Page.navigate", url="about:blank")
        await self._call("Page.getFrameTree")  # it is answered once the empty page is there
        self._shown = None

    async def _settled(self, traffic: Traffic, settings: Render) -> Snapshot:
        rounds = 0
        while True:
            documents = traffic.documents
            await self._run_round()
            rounds += 1
            if documents != traffic.documents:
                continue  # a script has led to another page, which gets a whole round
            is_patient = rounds * _ROUND < settings.timeout
            seen = await self._look(settings.wait_for, is_last=rounds >= _MOST_ROUNDS)
            self._uses_threads = bool(seen.get("usesThreads"))
            if "html" in seen:
                dom = _dom(seen, traffic)
                if not (is_patient and shells.is_blank(dom.html)):
                    return dom
            if self._uses_threads:
                await self._wait_for_threads()

    async def _run_round(self) -> None:
        self._round_ended.clear()
        self._send(
            "Emulation.setVirtualTimePolicy",
            policy="pauseIfNetworkFetchesPending",
            budget=_ROUND * 1000,
            maxVirtualTimeTaskStarvationCount=_STARVED_AFTER,
        )
        await self._round_ended.wait()

    async def _wait_for_threads(self) -> None:
        """Virtual time knows nothing of workers, databases and their like."""
        await asyncio.sleep(_PAUSE_FOR_THREADS)
        while self._answering:
            await asyncio.wait(self._answering)
            await asyncio.sleep(_PAUSE_FOR_THREADS)

    async def _look(self, selector: str | None, *, is_last: bool) -> DevToolsMessage:
        call = f"__crawlerLook(...{json.dumps([selector, is_last])})"
        answer = await self._call("Runtime.evaluate", expression=call, returnByValue=True)
        seen = answer["result"].get("value")
        if not isinstance(seen, dict):
            why = answer["result"].get("description", "").partition("\n")[0][:200]
            raise RenderError("not_loaded", f"its DOM could not be read: {why}")
        return seen

    def take_request(self, paused: DevToolsMessage) -> None:
        if self._traffic is None:
            refuse(self._devtools, paused)
            return
        task = asyncio.create_task(self._answer(self._traffic, paused))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def _stop_answering(self) -> None:
        self._traffic = None
        for task in self._answering:
            task.cancel()

    async def _answer(self, traffic: Traffic, paused: DevToolsMessage) -> None:
        asked, answer = paused["request"], None
        headers = asked["headers"]
        kind = rules.kind_of(paused["resourceType"], headers)
        try:
            if kind is not None:
                parts = [part.get("bytes", "") for part in asked.get("postDataEntries", ())]
                body = b"".join(map(base64.b64decode, parts))
                url = urls.parse(asked["url"])[0]
                answer = await traffic.answer(url, kind, asked["method"], headers, body)
        except urls.InvalidUrlError:
            pass
        finally:
            if answer is None:
                refuse(self._devtools, paused)
        if answer is not None:
            self._devtools.send(
                None,
                "Fetch.fulfillRequest",
                requestId=paused["requestId"],
                responseCode=answer[1].status,
                responsePhrase="OK",
                responseHeaders=[
                    {"name": name, "value": value}
                    for name, value in rules.headers_for_browser(*answer)
                ],
                body=answer[1].body,
            )


def refuse(devtools: DevTools, paused: DevToolsMessage) -> None:
    """An aborted navigation leaves the page as it is. Any other error would replace it."""
    devtools.send(None, "Fetch.failRequest", requestId=paused["requestId"], errorReason="Aborted")


def _dom(seen: DevToolsMessage, traffic: Traffic) -> Snapshot:
    """The page could have put anything into `seen`."""
    html, url = str(seen["html"]).encode(errors="replace"), str(seen.get("url"))
    if len(html) > MAX_BYTES:
        raise RenderError("too_large", f"its DOM is larger than {MAX_BYTES >> 20} MiB")
    if not url.startswith(f"{traffic.origins[-1]}/"):
        raise RenderError("not_loaded", "a script led away from it, to no page")
    return Snapshot(html, url, bool(seen.get("isAwaited")))
