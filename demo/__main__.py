"""Sync a small flaky site on loopback twice: the second pass remembers, and asks for nothing."""

import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# The statuses that each path gives in turn. The last one stays.
SITE = {
    "/busy": [429, 200],
    **{f"/page/{number}": [200] for number in range(1, 21)},
    "/flaky": [500, 200],
    "/broken": [500],
    "/private": [403],
    "/missing": [404],
    "/removed": [410],
}
requests: Counter[str] = Counter()


class FlakySite(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        statuses = SITE.get(self.path, [404])
        status = statuses[min(requests[self.path], len(statuses) - 1)]
        requests[self.path] += 1
        body = f"This is {self.path}.\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def crawler(folder: str, *args: str) -> None:
    print(f"\n$ crawler {' '.join(args)}", flush=True)
    before = requests.total()
    subprocess.run([sys.executable, "-m", "crawler", *args], cwd=folder, check=True)
    if args[0] == "sync":
        print(f"[the site got {requests.total() - before} requests]")


def main() -> None:
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), FlakySite) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        Path(folder, "urls.txt").write_text("".join(f"{origin}{path}\n" for path in SITE))
        Path(folder, "crawler.toml").write_text(
            'network.allow_private = ["127.0.0.1/32"]\nretry.backoff = "200ms"\nlog.level = "error"\n'
        )
        crawler(folder, "sync", "urls.txt")
        crawler(folder, "sync")
        crawler(folder, "explain", f"{origin}/flaky")
        server.shutdown()
    print('\nFor a real job: make run ARGS="urls.txt"')


main()
