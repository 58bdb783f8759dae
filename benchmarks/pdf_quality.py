"""Score the text of R's manuals as PDF against the same manuals as HTML.

    python -m benchmarks.pdf_quality

They are Debian's r-doc-pdf and r-doc-html. The rules were tuned on R-intro and R-data.
"""

import re
import time
from collections import Counter
from pathlib import Path

import pypdfium2
import turbohtml

from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Document, extract

FOLDER = Path("/usr/share/R/doc/manual")
TUNED_ON = ("R-intro", "R-data")
HELD_OUT = ("R-admin", "R-exts", "R-FAQ", "R-ints", "R-lang")
words = re.compile(r"[^\W_]+").findall


def key(heading: str) -> str:
    return "".join(words(heading.lower()))


def running_heads(body: bytes) -> dict[int, str]:
    """By page. Texinfo draws a page's head first, and ends it with the page's number."""
    pages = enumerate(pypdfium2.PdfDocument(body), 1)
    lines = {n: page.get_textpage().get_text_range().partition("\r")[0] for n, page in pages}
    return {n: line for n, line in lines.items() if re.search(r"(?:^| )(?:\d+|[ivx]+)$", line)}


def heads_left(document: Document, heads: dict[int, str]) -> int:
    """A bare number counts if it is a block, and a head with words wherever it stands."""
    blocks = {(block.anchor, block.text) for block in document.blocks}
    text = " ".join(words(" ".join(b.text for b in document.blocks if "…" not in b.text)))
    return sum(
        f" {' '.join(words(head))} " in text if ":" in head else (f"page={n}", head) in blocks
        for n, head in heads.items()
    )


def counts(name: str) -> Counter:
    body = (FOLDER / f"{name}.pdf").read_bytes()
    start = time.process_time()
    document = extract(ParsedPage(body, "application/pdf", "https://example.com/"))
    seconds = time.process_time() - start
    html = turbohtml.parse((FOLDER / f"{name}.html").read_text()).select_one("body")
    html.remove(".header, .footnotes-heading, .footnote h5")  # which only the HTML has
    true = Counter(key(node.text) for node in html.select("h1, h2, h3, h4, h5, h6"))
    found = Counter(key(block.text) for block in document.blocks if block.level)
    ours, theirs = Counter(words(document.text)), Counter(words(" ".join(html.strings)))
    heads = running_heads(body)
    return Counter(
        true=true.total(),
        found=found.total(),
        right=(true & found).total(),
        heads=len(heads),
        left=heads_left(document, heads),
        shared=(ours & theirs).total(),
        words=ours.total() + theirs.total(),
        pages=len(pypdfium2.PdfDocument(body)),
        seconds=seconds,
    )


def show(name: str, n: Counter) -> None:
    print(
        f"{'PDF':<11}{name:<12}headings {n['right']} of {n['true']}"
        f"  recall {n['right'] / n['true']:.3f}  precision {n['right'] / n['found']:.3f}"
        f"  running heads left {n['left']} of {n['heads']}  F1 {2 * n['shared'] / n['words']:.3f}"
        f"  CPU {1000 * n['seconds'] / n['pages']:.1f} ms a page"
    )


def is_installed() -> bool:
    return all((FOLDER / f"R-intro.{suffix}").exists() for suffix in ("pdf", "html"))


def main() -> None:
    if not is_installed():
        print(f"PDF: r-doc-pdf and r-doc-html are not installed in {FOLDER}")
        return
    results = {name: counts(name) for name in TUNED_ON + HELD_OUT}
    for name, result in results.items():
        show(name, result)
    show("held out", sum((results[name] for name in HELD_OUT), Counter()))


if __name__ == "__main__":
    main()
