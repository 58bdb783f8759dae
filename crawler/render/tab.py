"""One tab, which renders the pages of one origin in turn.

Invariants:
- A tab has a browser context of its own, so tabs share no storage and no process.
- A page runs no more once its DOM is taken, and what it stored is cleared before the next.
- Virtual time stands still while a request is open. So a page is done after some virtual seconds,
  however busy the machine is. It keeps to real time while the page waits for another thread.
"""

import asyncio
import json
import re
import time
from importlib.resources import files
from typing import NamedTuple

from crawler.content import shells
from crawler.content.documents import MAX_BYTES
from crawler.model.settings import Render
from crawler.render.devtools import DevTools, DevToolsMessage
from crawler.render.interception import Interception
from crawler.render.traffic import Traffic

_PARTS = ("clock", "threads", "drawing", "scrolling", "requests", "pictures", "snapshot")
_PAUSE = "crawler, pause for "  # a dialog with this and a number of ms is the script's way to sleep
_ASKS_FOR_PAUSE = re.compile(rf"{_PAUSE}([0-9]{{1,2}})")
_CODE = "".join(files(__package__).joinpath(f"page/{part}.js").read_text() for part in _PARTS)
# It is the same for each page, so that a tab compiles it once. A second script calls it,
# which leaves in its place the function that looks at the page.
_SCRIPT = f"window.__crawler = (startedAt, PAUSE = '{_PAUSE}') => {{{_CODE}}}"
_ROUND = 10.0  # virtual seconds
_MOST_ROUNDS = 20
_STARVED_AFTER = 1000  # tasks in a row, after which virtual time moves on all the same
_TARGET = {"url": "about:blank", "width": 1280, "height": 800}
_STORAGE = "cookies,local_storage,indexeddb,cache_storage,file_systems,service_workers"


class Snapshot(NamedTuple):
    html: bytes
    url: str
    lacks: frozenset[str]  # by the names in doubts.py


class RenderError(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Tab:
    def __init__(self, devtools: DevTools, origin: str, context: str, frame: str, session: str):
        self.origin, self.context, self.session = origin, context, session
        self.opened_at = time.time()
        self.pages = 0
        self.crashed = asyncio.Event()
        self.requests: Interception | None = None  # while it has a page
        self._devtools, self._frame = devtools, frame
        self._pausing: asyncio.Task[None] | None = None
        self._round_ended = asyncio.Event()
        self._shown: str | None = None
        self._has_paused = False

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
        tab._send("Page.addScriptToEvaluateOnNewDocument", source=_SCRIPT)
        for state in ("frozen", "active"):  # which leaves it hidden, and so not drawn
            tab._send("Page.setWebLifecycleState", state=state)
        return tab

    def close(self) -> None:
        self._stop_answering()
        self._devtools.send(None, "Target.disposeBrowserContext", browserContextId=self.context)

    def _send(self, method: str, **params: object) -> None:
        self._devtools.send(self.session, method, **params)

    async def _call(self, method: str, **params: object) -> DevToolsMessage:
        return await self._devtools.call(self.session, method, **params)

    def take_event(self, method: str, params: DevToolsMessage) -> None:
        if method == "Emulation.virtualTimeBudgetExpired":
            self._round_ended.set()
        elif method == "Page.javascriptDialogOpening":
            if (pause := _ASKS_FOR_PAUSE.fullmatch(params["message"])) and self.requests:
                self._pausing = asyncio.create_task(self._pause(self.requests, int(pause[1])))
            else:  # nothing is confirmed in the user's name, and nothing keeps the page open
                self._send("Page.handleJavaScriptDialog", accept=params["type"] == "beforeunload")
        elif method == "ServiceWorker.workerVersionUpdated" and self.requests:
            self.requests.is_installed |= any("activ" in v["status"] for v in params["versions"])
        elif method == "Page.frameAttached" and self.requests:
            self.requests.add_frame(params["frameId"], params["parentFrameId"])
        elif method in ("Inspector.targetCrashed", "Inspector.detached"):
            self.crashed.set()

    async def _pause(self, requests: Interception, milliseconds: int) -> None:
        """The tab is drawn from now on, since it has the focus."""
        if not self._has_paused:
            self._has_paused = True
            self._send("Emulation.setFocusEmulationEnabled", enabled=True)
        await requests.traffic.pause(milliseconds / 1000)
        self._send("Page.handleJavaScriptDialog", accept=True)
        if requests.has_service_worker:
            self._set_policy()

    async def render(self, traffic: Traffic, settings: Render) -> Snapshot:
        self.pages += 1
        url = traffic.page.url
        if self._shown == url.partition("#")[0]:  # or the browser would keep the document
            await self._leave_page()
            self._send("Page.resetNavigationHistory")
        self.requests = Interception(self._devtools, self.session, self._frame, traffic)
        await self.requests.share_cookies()
        self._send("Emulation.setVirtualTimePolicy", policy="pause")
        source = f"__crawler({time.time() * 1000:.0f})"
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
        if self._has_paused:  # threads and frames go on while virtual time stands still
            self._has_paused = False
            self._send("Emulation.setFocusEmulationEnabled", enabled=False)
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
            if not traffic.is_idle.is_set():  # a request of a worker or a frame
                await traffic.is_idle.wait()
                if rounds < _MOST_ROUNDS:
                    continue
            is_patient = rounds * _ROUND < settings.timeout
            seen = await self._look(settings.wait_for, is_last=rounds >= _MOST_ROUNDS)
            if "html" in seen:
                dom = _dom(seen, traffic)
                if not (is_patient and shells.is_blank(dom.html)):
                    return dom

    async def _run_round(self) -> None:
        self._round_ended.clear()
        self._set_policy(budget=_ROUND * 1000)
        await self._round_ended.wait()

    def _set_policy(self, **budget: float) -> None:
        """A service worker may need the clock to answer, so it can't stand still until then."""
        goes_on = self.requests is not None and self.requests.has_service_worker
        self._send(
            "Emulation.setVirtualTimePolicy",
            policy="advance" if goes_on else "pauseIfNetworkFetchesPending",
            maxVirtualTimeTaskStarvationCount=_STARVED_AFTER,
            **budget,
        )

    async def _look(self, selector: str | None, *, is_last: bool) -> DevToolsMessage:
        call = f"__crawler(...{json.dumps([selector, is_last])})"
        answer = await self._call("Runtime.evaluate", expression=call, returnByValue=True)
        seen = answer["result"].get("value")
        if not isinstance(seen, dict):
            why = answer["result"].get("description", "").partition("\n")[0][:200]
            raise RenderError("not_loaded", f"its DOM could not be read: {why}")
        return seen

    def _stop_answering(self) -> None:
        if self.requests is not None:
            self.requests.stop()
        self.requests = None


def _dom(seen: DevToolsMessage, traffic: Traffic) -> Snapshot:
    """The page could have put anything into `seen`."""
    html = traffic.masked(str(seen["html"])).encode(errors="replace")
    url = traffic.masked(str(seen.get("url")))
    if len(html) > MAX_BYTES:
        raise RenderError("too_large", f"its DOM is larger than {MAX_BYTES >> 20} MiB")
    if not url.startswith(f"{traffic.origins[-1]}/"):
        raise RenderError("not_loaded", "a script led away from it, to no page")
    lacks = {*str(seen.get("lacks")).split(), *traffic.lacks}
    if "message" not in lacks:
        lacks.discard("frame")
    return Snapshot(html, url, frozenset(lacks | {"blank"} if shells.is_blank(html) else lacks))
