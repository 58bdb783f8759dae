"""The browser reaches nothing by itself, and a page that harms it harms no other page."""

import os
import platform
import select
import shutil
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from crawler.errors import UsageError
from crawler.render import browser_process
from crawler.render.browser_search import find_browsers
from crawler.render.tab import RenderError
from tests.render.conftest import Slow, Stage, answer, browser_processes, shell

pytestmark = pytest.mark.asyncio(loop_scope="module")

OUTSIDE = "127.0.9.1"
CHANNELS = """
const tries = [
    () => fetch('http://AT/fetch'),
    () => navigator.sendBeacon('http://AT/beacon'),
    () => new WebSocket('ws://AT/socket'),
    () => new WebTransport('https://AT/transport'),
    () => new EventSource('http://AT/events'),
    () => open('http://AT/popup'),
    () => frames[0].open('http://AT/popup'),
    () => blank.click(),
    () => download.click(),
    () => form.submit(),
    () => new Worker(URL.createObjectURL(new Blob([
        "fetch('http://AT/worker'); new WebSocket('ws://AT/worker')"]))).postMessage(''),
    () => navigator.serviceWorker.register('/outward.js'),
    () => new SharedWorker('/outward.js'),
    () => new Worker('/outward.js', {type: 'module'}),
    async () => (await caches.open('c')).add('http://AT/cache'),
    async () => (await navigator.serviceWorker.ready).backgroundFetch.fetch('a', 'http://AT/behind'),
    async () => (await navigator.serviceWorker.ready).navigationPreload.enable(),
    async () => (await navigator.serviceWorker.ready).update(),
    () => Object.assign(new Image(), {onerror() {}, src: 'http://AT/picture'}),
    () => import('http://AT/module.json', {with: {type: 'json'}}),
    () => new FontFace('f', 'url(http://AT/font)').load(),
    () => fetch('http://AT/alive', {keepalive: true}),
    async () => {
        const peer = new RTCPeerConnection({iceServers: [{urls: 'stun:AT'},
            {urls: ['turn:AT', 'turn:AT?transport=tcp'], username: 'a', credential: 'b'}]});
        peer.createDataChannel(''); await peer.setLocalDescription();
    },
];
Promise.allSettled(tries.map(async (each) => each())).then(() => show('tried'));
"""
# For each kind of worker, and for frames.
OUTWARD = """fetch('/ran?' + self.constructor.name);
for (const each of [
    () => fetch('http://AT/inner'), () => new WebSocket('ws://AT/inner'),
    () => new WebTransport('https://AT/inner'), () => new EventSource('http://AT/inner'),
    () => importScripts('http://AT/inner.js'), async () => (await caches.open('c')).add('http://AT/inner'),
    () => clients.openWindow('http://AT/inner'), () => open('http://AT/inner'),
]) (async () => each())().catch(() => {});"""
MARKUP = """<div id=app></div><iframe></iframe><iframe src=http://AT/frame></iframe>
<iframe src=/frame.html></iframe><iframe sandbox=allow-scripts src=/frame.html></iframe>
<img src=http://AT/img srcset="http://AT/srcset 2x"><p style="background: url(http://AT/css)">x</p>
<svg><use href=http://AT/use#a /><image href=http://AT/image /></svg><video poster=http://AT/poster></video>
<link rel=preconnect href=http://AT><link rel=prefetch href=http://AT/prefetch>
<a id=blank target=_blank href=http://AT/blank ping=http://AT/ping></a>
<a id=download download href=http://AT/download></a>
<form id=form target=_blank method=post action=http://AT/form></form>
<script type=speculationrules>{"prefetch": [{"urls": ["http://AT/a"]}],
    "prerender": [{"urls": ["http://AT/b"]}]}</script>"""


async def reached(stage):
    """The kinds of listeners that a page gets through to, by any channel."""
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server((OUTSIDE, 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(tcp.getsockname())
        at, home = f"{OUTSIDE}:{tcp.getsockname()[1]}", f"http://{OUTSIDE}:1234"
        routes = {
            f"{home}/outward.js": OUTWARD.replace("AT", at),
            f"{home}/frame.html": "<script src=/outward.js></script>",
        }
        # Some channels are open only to a secure context, which loopback is.
        await stage.render(shell(CHANNELS, MARKUP).replace("AT", at), routes, f"{home}/")
        assert {r.url.partition("?")[2] for r in stage.asked if "/ran?" in r.url} == {
            "Window",
            *(f"{kind}WorkerGlobalScope" for kind in ("Dedicated", "Shared", "Service")),
        }
        return {each.type.name for each in select.select([tcp, udp], [], [], 0.3)[0]}


@pytest.mark.parametrize("name", ["chromium-headless-shell", "chromium"])
async def test_no_channel_gets_out(own_stage, name):
    if not shutil.which(name):
        pytest.skip(f"the Debian package {name} is not installed")
    stage = own_stage(*find_browsers(name))
    assert await reached(stage) == set()
    assert await stage.render(shell("get('/text').then(show)"), {"/text": "text"}) == ["text"]


async def test_the_listeners_would_notice(own_stage, monkeypatch):
    """Only the listeners' address is opened up for this."""
    flags = [flag for flag in browser_process._FLAGS if "webrtc-ip" not in flag]
    flags = [f"{flag}, EXCLUDE {OUTSIDE}" if "resolver-rules" in flag else flag for flag in flags]
    monkeypatch.setattr(browser_process, "_FLAGS", flags)
    assert "SOCK_STREAM" in await reached(own_stage())


async def test_local_files_stay_unread(stage, tmp_path):
    secret = tmp_path / "secret.js"
    secret.write_text("show('secret')")
    script = f"""get('{secret.as_uri()}').then(show, () => get('/moved')).then(show, () => {{
        show('refused'); location = '{secret.as_uri()}' }})"""
    body = f"<div id=app></div><script defer src={secret.as_uri()}></script>"
    routes = {"/moved": answer("", status=302, Location=secret.as_uri())}
    assert await stage.render(shell(script, body), routes) == ["refused"]


async def test_pages_run_in_the_sandbox_and_not_as_root(stage):
    await stage.render(shell("show('text')"))
    renderers = [path for path, words in browser_processes().items() if "--type=renderer" in words]
    assert renderers
    for status in [(path / "status").read_text() for path in renderers]:
        assert "Seccomp:\t2" in status
        assert "Uid:\t0\t" not in status


@pytest.mark.parametrize(
    ("script", "reason", "timeout"),
    [
        ("for (;;);", "timeout", 3),
        ("for (const all = []; ; ) all.push(new Array(1e7).fill(0.5))", "crashed", 60),
    ],
)
async def test_a_page_that_runs_away_costs_only_itself(own_stage, script, reason, timeout):
    stage = own_stage(timeout=timeout)
    with pytest.raises(RenderError) as raised:
        await stage.render(shell(script))
    assert raised.value.reason == reason
    assert await stage.render(shell("show('the next page is fine')")) == ["the next page is fine"]


async def test_memory_outside_the_heap_is_bounded_too(stage):
    script = """const all = []; try { while (all.length < 40) all.push(new ArrayBuffer(1e8)) }
        catch { show('refused') }"""
    assert await stage.render(shell(script)) == ["refused"]


async def test_a_killed_browser_starts_again(own_stage):
    before, stage = browser_processes(), own_stage()

    def kill(request):
        for path, words in browser_processes().items():
            if path not in before and "--type=" not in words and "/bin/sh" not in words:
                os.kill(int(path.name), signal.SIGKILL)
        return Slow("", takes=5)

    with pytest.raises(RenderError, match=r"crashed|ended"):
        await stage.render(shell("get('/kill')"), {"/kill": kill})
    assert await stage.render(shell("show('text')")) == ["text"]


async def test_a_program_that_is_no_browser_is_named(own_stage, tmp_path):
    with pytest.raises(UsageError, match=r"/false did not start.*render\.sandbox = false"):
        await own_stage(Path("/bin/false")).render("")


async def test_each_browser_is_tried_until_one_starts(program, tmp_path, monkeypatch):
    """As on Ubuntu, where `chromium` may only say that it is a snap."""
    (tmp_path / "chromium").symlink_to("/bin/false")
    (tmp_path / "google-chrome").symlink_to("/bin/true")
    with monkeypatch.context() as patch:
        for name in ("PATH", "HOME"):
            patch.setenv(name, str(tmp_path))
        found = [each.resolve() for each in find_browsers(None)]
    monkeypatch.setattr(
        platform, "freedesktop_os_release", lambda: {"ID": "pop", "ID_LIKE": "ubuntu debian"}
    )
    with pytest.raises(
        UsageError, match=r"/false did not start.*/true did not start.*google-chrome-stable"
    ):
        await Stage(*found).render("")
    stage = Stage(*found, program)
    assert await stage.render(shell("show('text')")) == ["text"]
    await stage.browser.close()


async def test_where_the_browser_is_looked_for(tmp_path, monkeypatch):
    for name in ("PATH", "HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "debian"})
    with pytest.raises(UsageError, match="apt install chromium-headless-shell"):
        find_browsers(None)
    with pytest.raises(UsageError, match=r"render.browser: /nowhere is not a program"):
        find_browsers("/nowhere")
    for name in (
        "chromium-999/chrome-linux/chrome",
        "chromium-1200/chrome-linux64/chrome",
        "chromium_headless_shell-1200/chrome-headless-shell-linux64/chrome-headless-shell",
        "google-chrome",
        "chromium-headless-shell",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
        assert find_browsers(None)[0] == tmp_path / name
