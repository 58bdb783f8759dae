"""Chromium as it comes, in real time and with its own network, which reaches only loopback."""

import asyncio
import os
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

from crawler.render.devtools import BrowserError, DevTools

FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--no-proxy-server", "--no-first-run"),
    *("--disable-gpu", "--deny-permission-prompts", "--window-size=1280,900"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


class PlainTab:
    def __init__(self, devtools, session):
        self._devtools, self._session = devtools, session

    async def call(self, method, **params):
        return await self._devtools.call(self._session, method, **params)

    async def value(self, expression):
        answer = await self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        return answer["result"].get("value")

    async def until(self, expression, seconds=20):
        for _ in range(seconds * 20):
            with suppress(BrowserError):  # the page is being replaced
                if await self.value(expression):
                    return True
            await asyncio.sleep(0.05)
        return False

    async def open(self, url):
        await self.call("Page.navigate", url=url)
        assert await self.until(
            "location.protocol != 'about:' && document.readyState == 'complete'"
        )


@asynccontextmanager
async def plain_tab(program, folder):
    ours, theirs = socket.socketpair()
    command = ["sh", "-c", 'exec "$@" 3<&0 4<&0', "sh", program, *FLAGS]
    with theirs:
        process = await asyncio.create_subprocess_exec(
            *command, f"--user-data-dir={folder}", stdin=theirs, stderr=subprocess.DEVNULL
        )
    _, devtools = await asyncio.get_running_loop().create_unix_connection(
        lambda: DevTools(lambda *_: None), sock=ours
    )
    try:
        target = await devtools.call(None, "Target.createTarget", url="about:blank")
        session = await devtools.call(None, "Target.attachToTarget", flatten=True, **target)
        yield PlainTab(devtools, session["sessionId"])
    finally:
        devtools.close()
        await process.wait()
