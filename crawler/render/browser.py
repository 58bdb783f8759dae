"""The browser and its tabs. It starts with the first page, and again after it has ended."""

import asyncio
import re
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from anyio import move_on_after, to_thread

from crawler.errors import UsageError
from crawler.model import text, urls
from crawler.model.settings import Render
from crawler.render.browser_process import BrowserProcess
from crawler.render.browser_search import sandbox_advice
from crawler.render.devtools import BrowserError, DevTools, DevToolsMessage
from crawler.render.interception import refuse
from crawler.render.tab import RenderError, Snapshot, Tab
from crawler.render.traffic import Stopwatch, Traffic

T = TypeVar("T")

_TIME_TO_START, _TIME_TO_CLEAR = 60.0, 5.0
_TIME_TO_CLAIM = 5.0  # a tab may report a new frame after that frame's first request
_PAGES_IN_A_TAB = 200  # its process grows with them
_NAME_ONE = "Name Chromium or Chrome as render.browser."
_LOG_PREFIX = re.compile(r"^\[[^\]]*\]\s*")


class Browser:
    def __init__(self, programs: list[Path], settings: Render) -> None:
        self._programs = programs
        self._settings = settings
        self._process: BrowserProcess | None = None
        self._devtools: DevTools | None = None
        self._changing = asyncio.Lock()
        self._free = asyncio.Semaphore(settings.tabs)
        self._tabs: list[Tab] = []
        self._idle: list[Tab] = []
        self._routing: set[asyncio.Task[None]] = set()

    async def render(self, page: Traffic) -> Snapshot:
        """Raises RenderError; or UsageError, if the browser does not start."""
        tab, is_clean = None, False
        async with self._free:
            try:
                tab = await self._tab_for(urls.origin_of(page.page.url), page.page.rendered_at)
                page.stopwatch = Stopwatch(self._settings.timeout)
                dom = await self._watched(tab, tab.render(page, self._settings), page.stopwatch)
                if not page.leaves_traces and tab.pages < _PAGES_IN_A_TAB:
                    with suppress(RenderError, BrowserError):
                        await self._watched(tab, tab.clear(), Stopwatch(_TIME_TO_CLEAR))
                        is_clean = True
                return dom
            except BrowserError as error:
                raise RenderError("crashed", str(error)) from None
            finally:
                if tab in self._tabs:
                    (self._idle.append if is_clean else self._close_tab)(tab)

    async def _watched(self, tab: Tab, work: Coroutine[Any, Any, T], stopwatch: Stopwatch) -> T:
        task = asyncio.create_task(work)
        alarms = [asyncio.create_task(tab.crashed.wait()), asyncio.create_task(stopwatch.run_out())]
        try:
            await asyncio.wait([task, *alarms], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
        finally:
            for each in (task, *alarms):
                each.cancel()
        if tab.crashed.is_set():
            raise RenderError("crashed", "its tab or the browser crashed, or ran out of memory")
        limit = text.duration(self._settings.timeout)
        raise RenderError("timeout", f"its scripts had not finished after {limit} (render.timeout)")

    async def _tab_for(self, origin: str, newer_than: float) -> Tab:
        """A tab keeps scripts, which a page that is rendered again must get anew."""
        devtools = await self._running()
        for tab in reversed(self._idle):
            if tab.origin == origin and tab.opened_at > newer_than and not tab.crashed.is_set():
                self._idle.remove(tab)
                return tab
        if self._idle and len(self._tabs) >= self._settings.tabs:
            self._close_tab(self._idle.pop(0))
        try:
            async with asyncio.timeout(_TIME_TO_START):
                tab = await Tab.open(devtools, origin)
        except TimeoutError:
            devtools.close()
            raise BrowserError("the browser no longer answered") from None
        self._tabs.append(tab)
        return tab

    def _close_tab(self, tab: Tab) -> None:
        self._tabs.remove(tab)
        tab.close()

    def _take_event(self, session: str | None, method: str, params: DevToolsMessage) -> None:
        if method != "Fetch.requestPaused":
            for tab in self._tabs:
                if tab.session == session:
                    tab.take_event(method, params)
        elif not self._hand_over(params) and self._devtools is not None:
            task = asyncio.create_task(self._find_owner(self._devtools, params))
            self._routing.add(task)
            task.add_done_callback(self._routing.discard)

    def _hand_over(self, paused: DevToolsMessage) -> bool:
        for tab in self._tabs:
            if tab.requests is not None and paused.get("frameId") in tab.requests.frames:
                tab.requests.take(paused)
                return True
        return False

    async def _find_owner(self, devtools: DevTools, paused: DevToolsMessage) -> None:
        """For a new frame, or a worker that belongs to none. A popup or a finished page has none."""
        try:
            found = await devtools.call(None, "Target.getTargetInfo", targetId=paused["frameId"])
        except BrowserError:  # a frame that shares its parent's process is no target
            with move_on_after(_TIME_TO_CLAIM):
                while not (self._hand_over(paused) or devtools.closed.done()):
                    await asyncio.sleep(0.005)
                return
        else:
            target = found["targetInfo"]
            for tab in self._tabs if target["type"] != "page" else ():
                if tab.context == target.get("browserContextId") and tab.requests is not None:
                    tab.requests.add_target(target)
            if self._hand_over(paused):
                return
        refuse(devtools, paused)

    async def _running(self) -> DevTools:
        async with self._changing:
            if self._devtools is None or self._devtools.closed.done():
                await self._end()
                await self._start()
            assert self._devtools is not None
            return self._devtools

    async def _start(self) -> None:
        """With the first program that starts, which is then tried first."""
        failures = []
        for program in list(self._programs):
            if (said := await self._try(program)) is None:
                self._programs.sort(key=lambda each: each != program)
                return
            failures.append(f"the browser {program} did not start: {_cause(said)}")
        advice = sandbox_advice() if self._settings.sandbox else _NAME_ONE
        raise UsageError(f"{'; '.join(failures)}. {advice}")

    async def _try(self, program: Path) -> str | None:
        """What it has printed, if it does not start."""
        try:
            self._process = BrowserProcess(program, sandbox=self._settings.sandbox)
        except OSError as error:
            return str(error)
        _, devtools = await asyncio.get_running_loop().create_unix_connection(
            lambda: DevTools(self._take_event), sock=self._process.pipe
        )
        self._devtools = devtools
        devtools.closed.add_done_callback(self._lose_tabs)
        try:
            async with asyncio.timeout(_TIME_TO_START):
                # On the browser, and not on each tab, it takes in workers and popups too.
                await devtools.call(None, "Fetch.enable", patterns=[{"urlPattern": "*"}])
        except (BrowserError, TimeoutError):
            return await self._end()
        return None

    def _lose_tabs(self, _: object) -> None:
        for tab in self._tabs:
            tab.crashed.set()

    async def close(self) -> None:
        """The next page starts it again."""
        async with self._changing:
            await self._end()

    async def _end(self) -> str:
        for tab in self._tabs:
            tab.close()
        self._tabs, self._idle = [], []
        if self._devtools is not None:
            self._devtools.close()
            await asyncio.shield(self._devtools.closed)
        process, self._process, self._devtools = self._process, None, None
        return await to_thread.run_sync(process.end) if process else ""


def _cause(output: str) -> str:
    lines = [_LOG_PREFIX.sub("", line) for line in output.splitlines() if line.strip()]
    about_sandbox = [line for line in lines if "sandbox" in line.lower()]
    return text.printable(next(iter(about_sandbox or lines), "it gave no answer")[:200])
