"""Sites that need their scripts, made into Markdown. A page is whole if each section's mark is there."""

import json
import random
import re
from functools import cache, partial
from pathlib import Path

from benchmarks import PEERS, SCRATCH, clients, tools
from benchmarks.clients import Client
from benchmarks.corpora import Corpus
from benchmarks.measure import Command
from benchmarks.nginx import ADDRESSES
from benchmarks.workloads import Job, Workload

PACKAGES = ("react@19.3.1", "react-dom@19.3.1", "react-router@7.18.8", "esbuild@0.28.2")
WORDS = re.findall(r"[a-z]+", __doc__ + "queue host page link body store event retry list view")
MARK = re.compile(r"mark\d+x\d+")
HEAD = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Manual</title><body>'
APP = '<script src="/app.js"></script>'
MENU = "".join(f'<li><a href="/docs/{n}/">Chapter {n}</a></li>' for n in range(20))
FRAME = f"""{HEAD}<nav><ul>{MENU}</ul></nav><main>{{}}</main><footer>A made-up manual</footer>
<script src="/menu.js"></script>"""
# The peers' browsers would call their makers.
ONLY_LOOPBACK = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {ADDRESSES[0]}"


@cache
def react_build() -> bytes:
    home = SCRATCH / "peers" / "react"
    pins = home / "installed.txt"
    if not pins.exists() or pins.read_text() != str(PACKAGES):
        npm = tools.program("npm", "npm")
        tools.output_of(npm, "install", "--no-audit", "--no-fund", "--prefix", home, *PACKAGES)
        pins.write_text(str(PACKAGES))
    return tools.output_of(
        *("env", f"NODE_PATH={home}/node_modules", home / "node_modules/.bin/esbuild"),
        *(PEERS / "react_app.jsx", "--bundle", "--minify", "--jsx=automatic"),
    ).encode()


def manual(www: Path, scale: float, *, pages: int, scripted_one_in: int) -> Corpus:
    (www / "data").mkdir(parents=True)
    (www / "app.js").write_bytes(react_build())
    (www / "menu.js").write_text("document.querySelector('nav').className = 'ready'")
    corpus, choose = Corpus(), random.Random(0).choices
    for number in range(max(1, round(pages * scale))):
        sections = [
            (f"Section {part}", f"{' '.join(choose(WORDS, k=80))} mark{number}x{part}.")
            for part in range(8)
        ]
        data = json.dumps({"title": f"Chapter {number}", "sections": sections})
        (www / f"data/{number}.json").write_text(data)
        if scripted_one_in == 1:
            page = f'{HEAD}<div id="root"></div>{APP}'
        elif number % scripted_one_in == 0:
            page = FRAME.format('<div id="text"></div>') + APP
        else:
            text = "".join(f"<section><h2>{h}</h2><p>{p}</p></section>" for h, p in sections)
            page = FRAME.format(f"<article><h1>Chapter {number}</h1>{text}</article>")
        (www / f"docs/{number}").mkdir(parents=True)
        (www / f"docs/{number}/index.html").write_text(page)
        corpus.targets.append((ADDRESSES[0], f"docs/{number}/"))
        corpus.digests.update(MARK.findall(data))
        corpus.size += len(data)
    return corpus


def browser() -> Path:
    return tools.program("chromium-headless-shell", "chromium-headless-shell")


def crawler(job: Job) -> Command:
    settings = ("--set", "render.sandbox=false", "--set", f"render.browser={browser()}")
    return clients.crawler(job, "--render", "--out", "pages", "--as", "markdown", *settings)


def peer(name: str, script: str, job: Job) -> Command:
    offline = ("env", "LITELLM_LOCAL_MODEL_COST_MAP=True", "CRAWL4_AI_BASE_DIRECTORY=.")
    python = tools.peer_bin(name) / "python"
    return [*offline, python, PEERS / script, job.write_list(), browser(), ONLY_LOOPBACK]


def marks(folder: Path) -> set[str]:
    return {mark for path in folder.rglob("*.md") for mark in MARK.findall(path.read_text())}


WORKLOADS = {
    "react": Workload(
        "200 routes of a React app that fetch their own text, to Markdown",
        partial(manual, pages=200, scripted_one_in=1),
        clients=("crawler-render", "crawl4ai"),
        slow=("crawl4ai",),
        concurrency=16,
    ),
    "mixed": Workload(
        "500 pages in one frame, of which every tenth fetches its text, to Markdown",
        partial(manual, pages=500, scripted_one_in=10),
        clients=("crawler-render", "crawlee"),
        slow=("crawlee",),
        concurrency=16,
    ),
}
CLIENTS = {
    "crawler-render": Client(lambda: "crawler --render", crawler, marks),
    "crawl4ai": Client(
        lambda: f"crawl4ai {tools.pinned_version('crawl4ai')}",
        partial(peer, "crawl4ai", "crawl4ai_pages.py"),
        marks,
    ),
    "crawlee": Client(
        lambda: f"Crawlee {tools.pinned_version('crawlee')}, adaptive",
        partial(peer, "crawlee", "crawlee_adaptive.py"),
        marks,
    ),
}
