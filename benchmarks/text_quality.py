"""Score the Markdown of whole manuals and of lone pages, beside trafilatura.

    python -m benchmarks.text_quality [--pages FOLDER] [--every N]

The manuals are Debian's python3.11-doc, postgresql-doc-15 and apache2-doc. `public_pages.py`
says what the folder of lone pages holds.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote, unquote

import lxml.html
import turbohtml
from markdown_it import MarkdownIt

from benchmarks import documents, lone_pages, pdf_quality

KINDS = ("code", "tables", "headings")
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCKS = (
    *HEADINGS,
    *("p", "div", "li", "dt", "dd", "td", "th", "tr", "br", "hr", "pre", "blockquote", "section"),
    *("table", "caption", "ul", "ol", "dl", "aside", "nav", "header", "footer", "figcaption"),
)
words = re.compile(r"\w+").findall
render = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table").render


class Manual(NamedTuple):
    folder: str
    content: str  # selects the true content
    less: str  # selects what is not content inside it


MANUALS = {
    "Python": Manual("/usr/share/doc/python3.11/html", "[role=main]", "a.headerlink"),
    "PostgreSQL": Manual("/usr/share/doc/postgresql-doc-15/html", "body", ".navheader, .navfooter"),
    "Apache": Manual(
        "/usr/share/doc/apache2-doc/manual/en",
        "#page-content",
        "#quickview, .toplang, .top, a.permalink",
    ),
}


def contents(html: str) -> tuple[str, dict[str, Counter]]:
    """The visible text, and the code blocks, data tables and headings in comparable form."""
    root = lxml.html.document_fromstring(f"<html><body>{html}</body></html>")
    for node in root.xpath("//script | //style | //template"):
        node.drop_tree()
    for node in root.iter("br"):
        node.tail = "\n" + (node.tail or "")
    found = {kind: Counter() for kind in KINDS}
    for node in root.iter("pre"):
        lines = node.text_content().replace("\xa0", " ").expandtabs(4).splitlines()
        if code := tuple(filter(None, map(str.rstrip, lines))):
            found["code"][code] += 1
    for node in root.iter(*BLOCKS):
        node.text, node.tail = f" {node.text or ''}", f" {node.tail or ''}"
    for node in root.xpath("//table[not(.//table)]"):
        rows = [tuple(filter(None, map(letters, row.xpath("td | th")))) for row in node.iter("tr")]
        rows = tuple(filter(None, rows))
        if len(rows) > 1 and any(len(row) > 1 for row in rows):
            found["tables"][rows] += 1
    found["headings"].update((n.tag, letters(n)) for n in root.iter(*HEADINGS) if letters(n))
    return root.text_content(), found


def letters(node: lxml.html.HtmlElement) -> str:
    return "".join(words(node.text_content()))


def scores(markdown: list[str], truths: list[str]) -> dict[str, float]:
    """The mean word F1, and the share of each kind of block that came through intact."""
    f1, intact, total = [], Counter(), Counter()
    for page, truth in zip(markdown, truths, strict=True):
        (text, found), (true_text, wanted) = contents(render(page)), contents(truth)
        f1.append(lone_pages.word_f1(text, true_text))
        for kind in KINDS:
            intact[kind] += (found[kind] & wanted[kind]).total()
            total[kind] += wanted[kind].total()
    return {"F1": fmean(f1)} | {kind: intact[kind] / total[kind] for kind in KINDS if total[kind]}


def read_manual(manual: Manual, every: int = 1) -> tuple[dict[str, bytes], list[str]]:
    """The pages by path, and the HTML of their true content."""
    pages, truths = {}, []
    for path in sorted(Path(manual.folder).rglob("*.html"))[::every]:
        body = path.read_bytes()
        content = turbohtml.parse(body.decode(errors="replace")).select_one(manual.content)
        if content is not None:
            pages[f"/{path.relative_to(manual.folder)}"] = body
            truths.append(content.remove(manual.less).inner_html)
    return pages, truths


def ours(pages: dict[str, bytes]) -> tuple[list[str], float]:
    """What `crawler export` gives for a store of these pages, and the CPU of all its processes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = pages.get(unquote(self.path))
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}{quote(path)}" for path in pages]
        Path(folder, "urls.txt").write_text("\n".join(urls))
        command = [sys.executable, "-m", "crawler", "--set=log.level=error"]
        run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.PIPE)
        local = ["--set=network.allow_private=127.0.0.1/32", "--set=politeness.rate=0"]
        run([*command, "sync", "urls.txt", *local], env=os.environ | {"NO_PROXY": "*"})
        server.shutdown()
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        lines = run([*command, "export", "jsonl", "-", "--as", "markdown"]).stdout.splitlines()
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    content = {row["url"]: row["content"] for row in map(json.loads, lines)}
    return [content.get(url, "") for url in urls], seconds


def theirs(pages: dict[str, bytes]) -> list[str]:
    from trafilatura import extract

    options = {"output_format": "markdown", "include_comments": False}
    return [extract(body, **options) or "" for body in pages.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=Path, default=lone_pages.FOLDER, help="of lone pages")
    parser.add_argument("--every", type=int, default=1, help="take every Nth page of a manual")
    parser.add_argument(
        "--apps", type=Path, default=documents.RECORDINGS, help="recorded applications"
    )
    arguments = parser.parse_args()
    theirs({"": b"<p>Importing is not timed."})
    for name, manual in MANUALS.items():
        pages, truths = read_manual(manual, arguments.every)
        if not pages:
            print(f"{name}: not installed in {manual.folder}")
            continue
        start = time.process_time()
        results = {"trafilatura": (theirs(pages), time.process_time() - start)}
        results["crawler"] = ours(pages)
        for tool, (markdown, seconds) in results.items():
            row = "  ".join(f"{k} {v:.3f}" for k, v in scores(markdown, truths).items())
            print(f"{name:<11}{tool:<12}{row}  CPU {seconds:.2f} s")
        ratio = results["trafilatura"][1] / results["crawler"][1]
        print(f"{name}: {len(pages)} pages, {ratio:.1f} times less CPU")
    lone_pages.report(arguments.pages)
    pdf_quality.main()
    documents.report(arguments.apps, {name: each.folder for name, each in MANUALS.items()})


if __name__ == "__main__":
    main()
