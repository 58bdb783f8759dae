"""Score the text of pages that have no site around them, beside trafilatura and resiliparse."""

import os
import re
import resource
import selectors
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import fmean, harmonic_mean
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlsplit

import turbohtml

from benchmarks.public_pages import Page, held_out
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import extract
from tests.support.paths import PUBLIC

HTML = "text/html; charset=utf-8"
FOLDER = PUBLIC / "pages"
words = re.compile(r"\w+").findall


def word_f1(found: str, true: str) -> float:
    """The harmonic mean of precision and recall, over words in lower case with their repeats."""
    ours, theirs = Counter(words(found.lower())), Counter(words(true.lower()))
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0


def wcxb_f1(texts: list[str], pages: list[Page]) -> float:
    return fmean(word_f1(text, page.text) for text, page in zip(texts, pages, strict=True))


def article_f1(texts: list[str], pages: list[Page]) -> float:
    """That benchmark's own measure, over runs of four words. Its true texts have no title."""
    precisions, recalls = [], []
    for text, page in zip(texts, pages, strict=True):
        found, true = _runs(_less_title(text, page)), _runs(page.text)
        shared = (found & true).total()
        precisions += [shared / found.total()] if found else []
        recalls.append(shared / true.total())
    return harmonic_mean([fmean(precisions), fmean(recalls)])


def _runs(text: str) -> Counter:
    found = words(text)
    return Counter(zip(found, found[1:], found[2:], found[3:], strict=False))


def _less_title(text: str, page: Page) -> str:
    """Without the first line that is one of the page's `h1`s. Every tool's text is treated so."""
    titles = [words(node.text) for node in turbohtml.parse(page.html).select("h1")]
    lines = text.splitlines()
    first = next((i for i, line in enumerate(lines) if line and words(line) in titles), len(lines))
    return "\n".join(lines[:first] + lines[first + 1 :])


@contextmanager
def served(pages: list[Page]) -> Iterator[list[str]]:
    """Each page under its own path, on an origin of its own."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_page = self.path != "/robots.txt"
            self.send_response(200 if is_page else 404)
            self.send_header("Content-Type", HTML)
            self.end_headers()
            self.wfile.write(self.server.page.html.encode() if is_page else b"")

        def log_message(self, *args: object) -> None:
            pass

    def serve() -> None:
        while not done.is_set():
            for key, _ in selector.select(0.1):
                key.fileobj.handle_request()

    with ExitStack() as stack:
        selector, done, urls = (
            stack.enter_context(selectors.DefaultSelector()),
            threading.Event(),
            [],
        )
        for page in pages:
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            server.page = page
            selector.register(server, selectors.EVENT_READ)
            urls.append(
                f"http://127.0.0.1:{server.server_port}{quote(urlsplit(page.url).path) or '/'}"
            )
        thread = threading.Thread(target=serve)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield urls


def export_seconds(urls: list[str]) -> float:
    """The CPU of all the processes of `crawler export`, for a store of these URLs."""
    with TemporaryDirectory() as folder:
        Path(folder, "urls.txt").write_text("\n".join(urls))
        command = [sys.executable, "-m", "crawler", "--set=log.level=error"]
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        local = ["--set=network.allow_private=127.0.0.1/32", "--set=politeness.rate=0"]
        run([*command, "sync", "urls.txt", *local], env=os.environ | {"NO_PROXY": "*"})
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run([*command, "export", "jsonl", "-", "--as", "markdown"])
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def ours(pages: list[Page]) -> list[str]:
    """Under their true URLs, which tell a forum, and which frames are the site's own."""
    return [extract(ParsedPage(p.html.encode(), HTML, p.url)).text for p in pages]


def _peers() -> dict[str, Callable[[str], str | None]]:
    import trafilatura
    from resiliparse.extract.html2text import extract_plain_text

    return {
        "trafilatura": partial(trafilatura.extract, include_comments=False),
        "resiliparse": partial(
            extract_plain_text, main_content=True, comments=False, alt_texts=False
        ),
    }


def report(folder: Path) -> None:
    if not folder.is_dir():
        print(f"Lone pages: not in {folder}")
        return
    wcxb, articles = held_out(folder).values()
    pages, results = wcxb + articles, {}
    with served(pages) as urls:
        results["crawler"] = ours(pages), export_seconds(urls)
    for tool, peer in _peers().items():
        start = time.process_time()
        results[tool] = [peer(page.html) or "" for page in pages], time.process_time() - start
    for tool, (texts, seconds) in results.items():
        first, second = wcxb_f1(texts[: len(wcxb)], wcxb), article_f1(texts[len(wcxb) :], articles)
        print(f"Lone pages {tool:<12}WCXB {first:.3f}  articles {second:.3f}  CPU {seconds:.2f} s")
    by_kind = defaultdict(list)
    for text, page in zip(results["crawler"][0], wcxb, strict=False):
        by_kind[page.kind].append(word_f1(text, page.text))
    print(
        *(f"{kind} ({len(f1)}) {fmean(f1):.3f}" for kind, f1 in sorted(by_kind.items())), sep=", "
    )
    ratio = results["trafilatura"][1] / results["crawler"][1]
    print(f"Lone pages: {len(wcxb)} and {len(articles)} pages, {ratio:.1f} times less CPU")
