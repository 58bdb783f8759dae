"""Score the Markdown of whole manuals and of lone pages, beside trafilatura.

    python -m benchmarks.text_quality [--pages wcxb-sample.jsonl.xz] [--every N]

The manuals are Debian's python3.11-doc, postgresql-doc-15 and apache2-doc. The lone pages are
those of WCXB, as JSON Lines with `url`, `html` and the true `text`.
"""

import argparse
import json
import lzma
import re
import time
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import lxml.html
import turbohtml
from markdown_it import MarkdownIt

from crawler.content.text import SAMPLE_SIZE, Frame, extract

HTML = "text/html; charset=utf-8"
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


def word_f1(found: str, true: str) -> float:
    """The harmonic mean of precision and recall, over words in lower case with their repeats."""
    ours, theirs = Counter(words(found.lower())), Counter(words(true.lower()))
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0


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
        f1.append(word_f1(text, true_text))
        for kind in KINDS:
            intact[kind] += (found[kind] & wanted[kind]).total()
            total[kind] += wanted[kind].total()
    return {"F1": fmean(f1)} | {kind: intact[kind] / total[kind] for kind in KINDS if total[kind]}


def read_manual(manual: Manual, every: int = 1) -> tuple[dict[str, bytes], list[str]]:
    """The pages by URL, and the HTML of their true content."""
    pages, truths = {}, []
    for path in sorted(Path(manual.folder).rglob("*.html"))[::every]:
        body = path.read_bytes()
        content = turbohtml.parse(body.decode(errors="replace")).select_one(manual.content)
        if content is not None:
            pages[f"https://docs.example.com/{path.relative_to(manual.folder)}"] = body
            truths.append(content.remove(manual.less).inner_html)
    return pages, truths


def ours(pages: dict[str, bytes]) -> list[str]:
    sample = list(pages.values())[:: max(1, len(pages) // SAMPLE_SIZE)][:SAMPLE_SIZE]
    frame = Frame.learn((body, HTML) for body in sample)
    return [extract(body, HTML, url, frame).markdown for url, body in pages.items()]


def theirs(pages: dict[str, bytes], output_format: str = "markdown") -> list[str]:
    from trafilatura import extract

    options = {"output_format": output_format, "include_comments": False}
    return [extract(body, **options) or "" for body in pages.values()]


def read_lone_pages(path: Path) -> list[dict[str, str]]:
    with lzma.open(path) as lines:
        return [json.loads(line) for line in lines]


def lone_scores(pages: list[dict[str, str]]) -> dict[str, float]:
    f1 = {"crawler": [], "trafilatura": []}
    for page in pages:
        url, body, truth = (
            page["url"] or "https://example.com/",
            page["html"].encode(),
            page["text"],
        )
        f1["crawler"].append(word_f1(extract(body, HTML, url).text, truth or ""))
        f1["trafilatura"].append(word_f1(theirs({url: body}, "txt")[0], truth or ""))
    return {tool: fmean(values) for tool, values in f1.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=Path, help="the lone pages, compressed with xz")
    parser.add_argument("--every", type=int, default=1, help="take every Nth page of a manual")
    arguments = parser.parse_args()
    theirs({"": b"<p>Importing is not timed."})
    for name, manual in MANUALS.items():
        pages, truths = read_manual(manual, arguments.every)
        if not pages:
            print(f"{name}: not installed in {manual.folder}")
            continue
        seconds = []
        for tool, convert in (("crawler", ours), ("trafilatura", theirs)):
            start = time.process_time()
            markdown = convert(pages)
            seconds.append(time.process_time() - start)
            row = "  ".join(f"{k} {v:.3f}" for k, v in scores(markdown, truths).items())
            print(f"{name:<11}{tool:<12}{row}  CPU {seconds[-1]:.2f} s")
        print(f"{name}: {len(pages)} pages, {seconds[1] / seconds[0]:.1f} times less CPU")
    if arguments.pages:
        for tool, f1 in lone_scores(read_lone_pages(arguments.pages)).items():
            print(f"{'Lone pages':<11}{tool:<12}F1 {f1:.3f}")


if __name__ == "__main__":
    main()
