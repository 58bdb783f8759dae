"""The browser's paused requests for one page: who asks for what, and handing the answers over."""

import asyncio
import base64
from collections.abc import Iterable
from contextlib import suppress

from crawler.model import urls
from crawler.model.page_requests import PageRequest, PageResponse, ResourceKind
from crawler.render import rules
from crawler.render.devtools import BrowserError, DevTools, DevToolsMessage
from crawler.render.traffic import Traffic


class Interception:
    def __init__(self, devtools: DevTools, session: str, frame: str, traffic: Traffic) -> None:
        self.traffic = traffic
        # A worker that belongs to no frame stands here too. Once a frame has left the page's origin
        # it stays foreign, since its old document goes on if the new one is refused.
        self.frames: dict[str, rules.Asker] = {frame: "page"}
        self.has_service_worker = self.is_installed = False
        self._devtools, self._session, self._top = devtools, session, frame
        self._answering: set[asyncio.Task[None]] = set()

    def add_frame(self, frame: str, parent: str) -> None:
        self.frames.setdefault(frame, self.frames.get(parent, "foreign"))

    def add_target(self, target: DevToolsMessage) -> None:
        is_own = target["url"].removeprefix("blob:").startswith(f"{self.traffic.origins[0]}/")
        own: rules.Asker = "page"
        if target["type"] == "service_worker":
            own, self.has_service_worker = "service_worker", True
            self._devtools.send(self._session, "ServiceWorker.enable")
        self.frames.setdefault(target["targetId"], own if is_own else "foreign")
        self.traffic.leaves_traces = True

    def take(self, paused: DevToolsMessage) -> None:
        task = asyncio.create_task(self._answer(paused))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def stop(self) -> None:
        for task in self._answering:
            task.cancel()

    async def share_cookies(self) -> None:
        if cookies := self.traffic.new_cookies():
            await self._devtools.call(self._session, "Network.setCookies", cookies=cookies)

    async def _answer(self, paused: DevToolsMessage) -> None:
        answer = None
        try:
            with suppress(urls.InvalidUrlError, BrowserError):
                answer = await self._response(paused)
                await self.share_cookies()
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
                binaryResponseHeaders=_as_sent(rules.headers_for_browser(*answer)),
                body=rules.body_for_browser(*answer),
            )

    async def _response(self, paused: DevToolsMessage) -> tuple[PageRequest, PageResponse] | None:
        asked, frame = paused["request"], paused["frameId"]
        kind: ResourceKind | None = rules.kind_of(paused["resourceType"], asked["headers"])
        if kind is None:
            return None
        url, asker = urls.parse(asked["url"])[0], self.frames[frame]
        if kind == "document" and frame != self._top:
            kind = "frame"
            if urls.origin_of(url) != self.traffic.origins[0]:
                self.frames[frame] = "foreign"
        if asker == "service_worker" and self.is_installed:
            asker = "page"  # it passes the page's requests on
        parts = [part.get("bytes", "") for part in asked.get("postDataEntries", ())]
        body = b"".join(map(base64.b64decode, parts))
        return await self.traffic.answer(url, kind, asked["method"], asked["headers"], body, asker)


def _as_sent(headers: Iterable[tuple[str, str]]) -> bytes:
    """A header's text is its bytes read as Latin-1, which the browser would take for UTF-8."""
    return "\0".join(f"{name}: {value}" for name, value in headers).encode("latin-1", "replace")


def refuse(devtools: DevTools, paused: DevToolsMessage) -> None:
    """An aborted navigation leaves the page as it is. Any other error would replace it."""
    devtools.send(None, "Fetch.failRequest", requestId=paused["requestId"], errorReason="Aborted")
