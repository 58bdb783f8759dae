"""The browser's process: its flags, its user, and its end."""

import os
import pwd
import signal
import socket
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

_HEAP_MIB, _MEMORY_MIB = 1024, 2048  # for each of its processes
# Interception misses WebSocket, WebTransport, WebRTC, speculation rules and preconnect. So no name
# or address resolves, and WebRTC may only use a proxy, of which there is none.
_NO_NETWORK = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
)
# The first four would give each page a new frame or process, which is most of a page's cost.
# The last two would put a frame into a process that is not on its page's clock.
_FEATURES_OFF = (
    "RenderDocument,BackForwardCache,ProactivelySwapBrowsingInstance,PaintHolding,"
    "SpareRendererForSitePerProcess,MediaRouter,WebRtcHideLocalIpsWithMdns,Translate,"
    "OptimizationHints,HttpsUpgrades,Prerender2,WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "IsolateSandboxedIframes,OriginKeyedProcessesByDefault"
)
_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    *_NO_NETWORK,
    f"--disable-features={_FEATURES_OFF}",
    f"--js-flags=--max-old-space-size={_HEAP_MIB}",
    "--blink-settings=loadsImagesAutomatically=false,lazyLoadEnabled=false",
    "--disable-remote-fonts",
    "--block-new-web-contents",
    "--deny-permission-prompts",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-ipc-flooding-protection",
    "--disable-breakpad",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--mute-audio",
    "--no-first-run",
    "--no-startup-window",
    "--password-store=basic",
    "--use-mock-keychain",
)
# The browser reads descriptor 3, writes 4, and ends when they close. The shell outlives it to
# remove its files and its stray processes, so that this happens after a SIGKILL of ours too.
_LAUNCH = f"""
HOME=$(mktemp -d) || exit
export HOME TMPDIR="$HOME"
ulimit -c 0
ulimit -d {_MEMORY_MIB << 10}
trap : TERM
exec 3<&0 4<&0 </dev/null
"$@" --user-data-dir="$HOME/profile" &
exec 3<&- 4<&-
wait $! || kill -KILL $! 2>/dev/null
kill -TERM 0
rm -rf "$HOME" || {{ sleep 1; rm -rf "$HOME"; }}
kill -KILL 0
"""
_KEPT_VARIABLES = ("PATH", "LANG", "TZ", "LD_LIBRARY_PATH", "CHROME_DEVEL_SANDBOX")
_TIME_TO_END = 5.0


class BrowserProcess:
    def __init__(self, program: Path, *, sandbox: bool) -> None:
        self.pipe, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCH, "sh", str(program), *_FLAGS]
                + ([] if sandbox else ["--no-sandbox"]),
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=self._output,
                cwd="/",
                env={name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ},
                start_new_session=True,  # so that Ctrl-C reaches only the crawler
                **(_unprivileged() if sandbox or _is_public(program) else {}),
            )

    def end(self) -> str:
        """Returns the first of what it has printed. This call blocks."""
        self._shell.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._shell.wait(_TIME_TO_END)
        if self._shell.returncode is None:
            os.killpg(self._shell.pid, signal.SIGKILL)
            self._shell.wait()
        with self._output as output:
            output.seek(0)
            return output.read(8192).decode(errors="replace")


def _unprivileged() -> dict[str, Any]:
    """The sandbox does not start as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _is_public(program: Path) -> bool:
    real = program.resolve()
    paths = (real, *real.parents, *program.parents)
    return all(path.stat().st_mode & stat.S_IXOTH for path in paths)
