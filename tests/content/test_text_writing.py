import random
import subprocess
import sys

import msgspec
import pytest
import turbohtml
import yaml
from markdown_it import MarkdownIt

from crawler.content.documents import ParseError, check_selector
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import (
    Document,
    can_be_document,
    extract,
    front_matter,
)

URL = "https://example.com/a/"
render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
TRICKY = [
    *"\\`*_[]()<>!#&|~-+=:.\"' \n1a%é",
    *("---", "```", "1. ", "2)", "<b>", "</td>", "&amp;", "&#42;", "[a](b)", "    ", "**", "%s"),
]


def page(html: str, url: str = URL, **options) -> Document:
    return extract(
        ParsedPage(f"<body>{html}".encode(), "text/html", url), content="body", **options
    )


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<h2>A <code>b</code><a href='#b'>¶</a></h2>", "## A `b`"),
        ("<p>a<b> b </b><i>c</i>, snake_case</p>", "a **b** *c*, snake_case"),
        ("<blockquote><i>Quite so.</i></blockquote>", "> *Quite so.*"),
        ("<datalist><option>red<option>blue</datalist>", "red\n\nblue"),
        ("<a href='../b c(1)'>x</a>", "[x](https://example.com/b%20c%281%29)"),
        ("<a href='javascript:f()'>x</a>", "x"),
        ("<a href=b><h3>x</h3><p>y</p></a>", f"### [x]({URL}b)\n\n[y]({URL}b)"),
        ("<img src='data:,' data-src=i.png alt=I>x", f"![I]({URL}i.png)x"),
        ("10<sup>3</sup> H<sub>2</sub>O <s>9</s>", "10<sup>3</sup> H<sub>2</sub>O <del>9</del>"),
        (
            "<math><mfrac><msup><mi>x</mi><mn>2</mn></msup><mn>3</mn></mfrac></math>",
            r"$\frac{x^{2}}{3}$",
        ),
        (r"<span class='math'>\(a_1\)</span>", "$a_1$"),
        (
            "<div class=highlight-python3><div><pre><span>if</span> a:\n  ```</pre></div></div>",
            "````python3\nif a:\n  ```\n````",
        ),
        ("<pre><div>a<br></div><div> b</div><div>c</div></pre>", "```\na\n b\nc\n```"),
        ("<ol start=9><li>a<ul><li>b</ul><li>c</ol>", "9. a\n   - b\n10. c"),
        ("<ul><li>a</li><ul><li>b</ul></ul>", "- a\n  - b"),
        ("<ul><li>a<pre>b\n c</pre></ul>", "- a\n\n  ```\n  b\n   c\n  ```"),
        ("<blockquote><p>a<p>b</blockquote><blockquote>c</blockquote>", "> a\n>\n> b\n\n> c"),
        ("<table><tr><td><h1>a</h1><td>b<tr><td>c</table>", "# a\n\nb\n\nc"),
        (
            "<table><tr><th colspan=2>a<th>b<tr><td rowspan=2>c<td>d|<td>e<tr><td>f<td>g</table>",
            "| a |  | b |\n| --- | --- | --- |\n| c | d\\| | e |\n| 〃 | f | g |",
        ),
    ],
)
def test_markdown(html, markdown):
    assert page(html).markdown == markdown + "\n"


def test_text_has_no_markup():
    html = "<h1>A*</h1><ul><li><a href=b>10<sup>-3</sup></a></ul><pre> c</pre>"
    table = "<table><tr><td rowspan=2>a<td>b<tr><td>c</table>"
    assert page(html + table).text == "A*\n\n- 10^(-3)\n\n c\n\na\tb\na\tc\n"


@pytest.mark.parametrize("seed", range(5))
def test_text_never_turns_into_markup(seed):
    rng = random.Random(seed)
    blocks = ["<p>%s", "<h2>%s</h2>", "<ul><li>%s</ul>", "<blockquote>%s</blockquote>"]
    blocks += ["<table><tr><th>x<th>y<tr><td>z<td>%s</table>", "<pre>%s</pre>"]
    inline = ["%s", "%s", "%s<br>", "<b>%s</b>", "<i>%s</i>", "<code>%s</code>", "<a href=b>%s</a>"]
    implied = {"p", "thead", "strong", "em", "code"}
    for _ in range(600):
        texts = ["".join(rng.choices(TRICKY, k=rng.randint(1, 3))) for _ in range(4)]
        html = rng.choice(blocks) % "".join(rng.choice(inline) % turbohtml.escape(t) for t in texts)
        markdown = page(html).markdown
        before, after = turbohtml.parse(html), turbohtml.parse(render(markdown))
        assert "".join(after.text.split()) == "".join(before.text.split()), (html, markdown)
        tags = {node.tag for node in before.select("*")}
        assert {node.tag for node in after.select("*")} <= tags | implied, (html, markdown)
        assert not markdown.startswith(("---", "+++"))


def test_plain_text_never_turns_into_markup():
    rng = random.Random(0)
    for _ in range(1000):
        text = "".join(rng.choices(TRICKY, k=12))
        shown = turbohtml.parse(
            render(extract(ParsedPage(text.encode(), "text/plain", URL)).markdown)
        )
        assert "".join(shown.text.split()) == "".join(text.split())
        assert {node.tag for node in shown.select("body *")} <= {"p", "pre", "code"}


def test_front_matter_holds_any_title():
    rng = random.Random(0)
    for _ in range(300):
        title = "".join(rng.choices([*TRICKY, *"\0\x7f\x85\u2028\ufeff\uffff😀"], k=6))
        _, fields, rest = front_matter(URL, title, "2024-01-02T03:04:05Z", "1e3").split("---\n")
        expected = {"url": URL, "title": title, "fetched_at": "2024-01-02T03:04:05Z"}
        assert (yaml.safe_load(fields), rest) == (expected | {"sha256": "1e3"}, "\n")


def test_a_folder_and_its_index_give_the_same_markdown():
    html = "<a href='#x'>a</a> <a href=''>b</a> <a href='?q'>c</a> <a href=d>d</a>"
    assert page(html).markdown == page(html, URL + "index.html").markdown


def test_metadata():
    html = (
        "<html lang=de><title> A\nB </title><base href=/b/><meta name=description content=D>"
        '<link rel=canonical href=c><script type="application/ld+json">'
        '{"datePublished": "2024-05-06"}</script><p>x'
    )
    document = extract(ParsedPage(html.encode(), "text/html", URL), content="p")
    expected = Document(document.blocks, "A B", "de", "D", "2024-05-06", "https://example.com/b/c")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(document), type=Document) == expected


def test_selectors():
    html = b"<div>a<div>b</div><p class=ad>c</div><p>d"
    assert (
        extract(ParsedPage(html, "text/html", URL), content="div", drop=[".ad"]).text == "a\n\nb\n"
    )
    assert "d" in extract(ParsedPage(html, "text/html", URL), content="article").text
    assert "c" not in extract(ParsedPage(html, "text/html", URL), drop=[".ad"]).text
    with pytest.raises(ValueError, match="invalid CSS selector"):
        check_selector("a[")


@pytest.mark.parametrize(
    "html", ["word", "<nav><a href=b>word</a></nav>", "<p hidden>word", "<div>" * 5000 + "word"]
)
def test_a_page_with_text_is_never_empty(html):
    assert extract(ParsedPage(html.encode(), "text/html", URL)).text == "word\n"


@pytest.mark.parametrize(
    "html",
    [
        "<ul><li>x" * 2000,
        "<blockquote>x" * 2000,
        "<table>" + "<tr><td rowspan=999 colspan=999>x<td>x" * 1000,
        "<math>" + "<msqrt><mi>x</mi>" * 2000,
    ],
    ids=["lists", "quotes", "spans", "maths"],
)
def test_output_is_in_proportion_to_the_page(html):
    document = page(html)
    assert document.text.count("x") >= 2000
    assert len(document.markdown) < 30 * len(html)


def test_markdown_files():
    source = b"---\ntitle: 'T'\n---\nA\n=\n\n[b](b.md)\n\n~~~py\n c\n~~~\n"
    document = extract(ParsedPage(source, "text/plain", URL + "a.md"))
    assert (document.title, document.markdown) == (
        "T",
        f"# A\n\n[b]({URL}b.md)\n\n```py\n c\n```\n",
    )


@pytest.mark.parametrize(
    ("content_type", "name", "expected"),
    [
        ("text/html; charset=utf-8", "a.css", True),
        ("application/octet-stream", "a.PDF?b", True),
        ("text/plain", "README", True),
        ("text/plain", "robots.txt", False),
        ("text/plain", "a.js", False),
        ("application/octet-stream", "a.exe", False),
        ("application/zip", "a.zip", False),
        ("application/vnd.ms-excel", "a.csv", False),
        ("image/svg+xml", "a", False),
        ("text/css", "a", False),
        ("application/rss+xml", "a", False),
    ],
)
def test_what_can_be_a_document(content_type, name, expected):
    assert can_be_document(content_type, URL + name) is expected


def test_other_bodies_are_refused():
    with pytest.raises(ParseError, match="image/png is not a document"):
        extract(ParsedPage(b"", "image/png", URL))


def test_importing_loads_no_parser():
    code = "import sys, crawler.content.text; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anydoc", "pypdfium2", "pyromark", "turbohtml"} & set(loaded)
