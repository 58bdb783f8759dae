"""Which pages become documents, and for how many requests, beside release 0.2.0 and Scrapy.

    python -m benchmarks.documents [FOLDER]

The folder has recorded applications, each as `NAME.json.xz`: its `port`, and its answers by path,
`before` and `after` some edits.
"""

import base64
import json
import lzma
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import PEERS, SCRATCH, BenchmarkError, tools

# Public test files lie beside the clone.
RECORDINGS = SCRATCH.parent.parent / "shared/apps"
_FILES = r".*\.(?:pdf|docx|xlsx|pptx)"
# The paths of each application's articles, products and attachments.
WANTED = {
    "wordpress": r"/\d{4}/\d\d/\d\d/[^/]+/|/(?:about|contact|downloads|pricing|sample-page)/|"
    + _FILES,
    "mediawiki": r"/index.php/(?:Talk:)?(?!Shortcut|Source_Code)[^:]+|/images/" + _FILES,
    "oscar": r"/catalogue/[^/]+_\d+/",
    "docusaurus": r"/(?:page\d+|lisbon|moved7|blog/\d{4}/\d\d/\d\d/\w+)?/?",
}
OURS = [sys.executable, "-m", "crawler"]
_LINK = re.compile(r"\[(?:[^\]\\]|\\.)*\]\([^)]*\)")
_SHORTEST_PROSE = 6  # words outside links


class Replay(ThreadingHTTPServer):
    """On a free port, which takes the place of the recorded one."""

    request_queue_size = 128

    def __init__(self, file: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Answering)
        text = lzma.decompress(file.read_bytes()).decode()
        recorded = rf"(127\.0\.0\.1(?::|%3A|%253A)){json.loads(text)['port']}"
        self.recording = json.loads(re.sub(recorded, rf"\g<1>{self.server_port}", text))
        self.answers, self.requests = self.recording["before"], 0

    def edit(self) -> None:
        self.answers, self.requests = self.answers | self.recording["after"], 0


class _Answering(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Replay

    def do_GET(self) -> None:
        self.server.requests += 1
        answer = self.server.answers.get(self.path, {"status": 404, "headers": {}, "text": ""})
        body = answer["text"].encode() if "text" in answer else base64.b64decode(answer["base64"])
        self.send_response(answer["status"])
        for name, value in (answer["headers"] | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        pass


@contextmanager
def serving(server: ThreadingHTTPServer) -> Iterator[tuple[str, Path]]:
    """Its origin, and a scratch folder."""
    with server, TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", Path(folder)
        finally:
            server.shutdown()


def run_in(folder: Path, *command: Any) -> str:
    environment = os.environ | {"NO_PROXY": "*"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(done.stderr[-2000:])
    return done.stdout


def _texts(folder: Path, origin: str) -> dict[str, str]:
    """Each file of a Markdown folder without its front matter, by its URL's path."""
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return {
        line["url"].removeprefix(origin): (folder / line["path"])
        .read_text()
        .partition("\n---\n")[2]
        for line in lines
    }


class Figures(NamedTuple):
    requests: int
    files: int
    missed: list[str]
    others: list[str]  # the files that are not wanted. The start page is one, if it only lists
    refresh: int  # requests
    changes: list[tuple[str, str]]
    equals_export: bool


def measure(file: Path, crawler: list[Any] = OURS) -> Figures:
    is_wanted = re.compile(WANTED[file.name.partition(".")[0]]).fullmatch
    with serving(server := Replay(file)) as (origin, folder):
        run = partial(run_in, folder, *crawler)
        run("sync", f"{origin}/", "--follow", "--out", "out", "--as", "markdown")
        requests, files = server.requests, _texts(folder / "out", origin)
        stored = {path.rstrip("/") for path in files}
        pages = (path for path, answer in server.answers.items() if answer["status"] == 200)
        missed = [path for path in pages if is_wanted(path) and path.rstrip("/") not in stored]
        changes = partial(run, "changes", "--cursor", "c", "--as", "markdown", "--json")
        changes()
        server.edit()
        run("sync", "--refresh")
        rows = map(json.loads, changes().splitlines())
        run("export", "files", "fresh", "--as", "markdown")
        return Figures(
            requests,
            len(files),
            missed,
            sorted(path for path in files if not is_wanted(path)),
            server.requests,
            sorted((row["change"], row["url"].removeprefix(origin)) for row in rows),
            _texts(folder / "out", origin) == _texts(folder / "fresh", origin),
        )


def scrapy_requests(file: Path) -> int:
    python = tools.peer_bin("scrapy") / "python"
    with serving(server := Replay(file)) as (origin, folder):
        run_in(folder, python, PEERS / "scrapy_crawl_spider.py", f"{origin}/")
    return server.requests


def _prose(texts: dict[str, str]) -> set[str]:
    lines = {line.strip(" ->*") for text in texts.values() for line in text.splitlines()}
    return {
        line
        for line in lines
        if line.endswith((".", ":")) and len(_LINK.sub("", line).split()) >= _SHORTEST_PROSE
    }


def lost_prose(manual: str) -> tuple[int, int, int, set[str]]:
    """A followed manual's pages, its documents, its paragraphs, and those that the defaults lose."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=manual))
    with serving(server) as (origin, folder):
        sync = (*OURS, "sync", f"{origin}/", "--follow", "--as", "markdown")
        run_in(folder, *sync, "--out", "chosen")
        run_in(folder, *sync, "--out", "all", "--all-pages", "--take", "everything")
        chosen, every = (_texts(folder / name, origin) for name in ("chosen", "all"))
    return len(every), len(chosen), len(_prose(every)), _prose(every) - _prose(chosen)


def report(recordings: Path, manuals: dict[str, str]) -> None:
    for name, folder in manuals.items():
        if Path(folder).is_dir():
            pages, documents, paragraphs, lost = lost_prose(folder)
            print(
                f"{name}: {documents} documents of {pages} pages; {len(lost)} of {paragraphs} paragraphs lost"
            )
    for name in WANTED:
        if not (file := recordings / f"{name}.json.xz").exists():
            print(f"{name}: no recording in {recordings}")
            continue
        for tool, command in (("crawler", OURS), ("0.2.0", [tools.released_bin() / "crawler"])):
            found = measure(file, command)
            print(
                f"{name:<11}{tool:<12}requests {found.requests:<4} files {found.files:<4} "
                f"missed {len(found.missed):<2} others {len(found.others) / found.files:<4.0%} "
                f"refresh {found.refresh:<4} changes {len(found.changes):<3} "
                f"{'equals' if found.equals_export else 'differs from'} a fresh export"
            )
        print(f"{name:<11}{'CrawlSpider':<12}requests {scrapy_requests(file)}")


if __name__ == "__main__":
    report(Path(sys.argv[1]) if sys.argv[1:] else RECORDINGS, {})
