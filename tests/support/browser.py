"""A real Chromium for the crawler's own pages. It can reach 127.0.0.1 and nothing else."""

import json
import os
import shutil
import socket
import subprocess
from itertools import count

import pytest

from tests.conftest import wait_for

FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


class Tab:
    def __init__(self, program, profile):
        self.console = []
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(60)
        self._ids, self._unread, self._session = count(1), b"", None
        start = ["sh", "-c", 'exec "$@" 3<&0 4<&0', "sh", program, *FLAGS]
        with theirs:
            self._process = subprocess.Popen(
                [*start, f"--user-data-dir={profile}"], stdin=theirs, stderr=subprocess.DEVNULL
            )
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        self.call("Log.enable")

    def call(self, method, **params):
        sent = {"id": next(self._ids), "method": method, "params": params}
        session = {"sessionId": self._session} if self._session else {}
        self._socket.sendall(json.dumps(sent | session).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                self._unread += (data := self._socket.recv(1 << 20))
                assert data, "the browser has ended"
            text, _, self._unread = self._unread.partition(b"\0")
            message = json.loads(text)
            if message.get("id") == sent["id"]:
                return message.get("result", {})
            if message.get("method") == "Log.entryAdded":
                self.console.append(message["params"]["entry"]["text"])

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return result.get("result", {}).get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)})?.innerText") or ""

    def open(self, url, width=1200):
        metrics = {"height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", width=width, **metrics)
        self._load(lambda: self.call("Page.navigate", url=url))

    def click(self, selector):
        self._load(lambda: self.value(f"document.querySelector({json.dumps(selector)}).click()"))

    def _load(self, begin):
        self.value("window.isOld = true")
        begin()
        wait_for(lambda: self.value("!window.isOld && document.readyState == 'complete'"))

    def close(self):
        self._socket.close()  # which ends the browser
        self._process.wait(30)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if program is None:
        pytest.skip("there is no Chromium; install the Debian package chromium-headless-shell")
    tab = Tab(program, tmp_path_factory.mktemp("profile"))
    yield tab
    tab.close()
