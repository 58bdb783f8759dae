import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from crawler.check import markdown
from crawler.content import links
from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import extract
from tests.check.conftest import checked, links_to, verdicts
from tests.support.site import html

SOURCE = """\
---
image: https://front.test/
---
[inline](<a b> "title") `[code](no)` and `code
on two lines` [reference][r] ![picture](i.png)
[![badge](b.svg)](c) <https://auto.test/> <img
src="html.png"> <title> [after](d)

    [indented](no)

```
https://fenced.test/
```

> (https://bare.test/a_(b)/__c__/d). setup.py, www.bare.test/x, <code>https://no.test/</code>
> [https://text.test/](e) note[^1] <!-- [comment](no) -->

| [cell](f) |
|---|
| **https://cell.test/** |

<div>
<a href="block">Block</a>
</div>

[r]: g
[^1]: Footnote
"""


def links_and_anchors(source, **options):
    found = markdown.links_and_anchors(source, "http://a/", **options)
    found.links.sort(key=lambda link: (link.line, link.element is None))
    return found


@pytest.mark.parametrize(
    "body",
    [SOURCE.encode(), SOURCE.replace("\n", "\r\n").encode("utf-8-sig"), SOURCE.encode("utf-16")],
)
def test_links_and_their_lines(body):
    assert [
        (x.line, x.reference, x.text) for x in links_and_anchors(markdown.text_of(body)).links
    ] == [
        (4, "a b", "inline"),
        (5, "g", "reference"),
        (5, "i.png", "picture"),
        (6, "c", "badge"),
        (6, "b.svg", "badge"),
        (6, "https://auto.test/", "https://auto.test/"),
        (7, "html.png", ""),
        (7, "d", "after"),
        (15, "https://bare.test/a_(b)/__c__/d", "https://bare.test/a_(b)/__c__/d"),
        (15, "http://www.bare.test/x", "www.bare.test/x"),
        (16, "e", "https://text.test/"),
        (18, "f", "cell"),
        (20, "https://cell.test/", "https://cell.test/"),
        (23, "block", "Block"),
    ]


@pytest.mark.parametrize(
    ("source", "anchors"),
    [
        ("# Hello, *World*!", "hello-world"),
        ("# `a_b()` & [c](d) -- Ü 中文", "a_b--c----ü-中文"),
        ("# 🎉 New", "-new"),
        ("# A\n# A\n# A-1\nA\n=", "a a-1 a-1-1 a-2"),
        ("<h2>Raw one</h2>\n\n<a name=Own></a>\n```\n# Code\n```", "raw-one Own"),
        ("# The <title></title> of `<PRE></PRE>`\n# `[^a]`", "the-titletitle-of-prepre a"),
        ("# See https://a.test/_b_ ![c](d)[^1]\n\n[^1]: e", "see-httpsatestb-"),
        ("# Title {#own}", "title-own own"),
    ],
)
def test_heading_anchors(source, anchors):
    assert links_and_anchors(source).anchors == set(anchors.split())


_PARTS = ["\n", "\n\n", "- ", "\n> ", "`a\nb` ", "*c* ", "\n# ", "[d\ne](f\n'g') ", "<b\nid=h>i "]
_PARTS += [
    "é中\fx ",
    "![j\nk](l) ",
    "https://m.test/_n_ ",
    "\n|o|\n|-|\n",
    "\n\n<div>\n\n",
    "&#10;",
]


@given(st.lists(st.sampled_from(_PARTS), max_size=10))
def test_a_link_is_found_on_its_own_line(parts):
    before = "".join(parts)
    found = links_and_anchors(f"{before}z [x](last)").links[-1]
    assert (found.reference, found.line) == ("last", before.count("\n") + 1)


@given(st.lists(st.sampled_from([p for p in _PARTS if "://" not in p] + ["[r] "]), max_size=12))
def test_another_parser_finds_the_same_links(parts):
    source = "".join(parts) + "\n\n[r]: s"
    html = MarkdownIt("commonmark").enable("table").render(source)
    expected = links.links_and_anchors(
        ParsedPage(html.encode(), "text/html; charset=utf-8", "http://a/"), with_lines=True
    ).links
    assert references(source) == [link.reference for link in expected]


def references(source):
    return [link.reference for link in links_and_anchors(source).links]


_NAMES = "textarea title script style pre xmp iframe noembed noframes noscript plaintext template"
_NAMES += " select frameset svg math table object TEXTAREA"


@pytest.mark.parametrize(
    "before",
    [
        "".join(f"{'  ' * depth}- a\n" for depth in range(40)),
        ">" * 200 + " a",
        *(form.format(name) for name in _NAMES.split() for form in ("<{}>", "<div><{} />")),
        *("<!-- a", "<div><!-- a", "<?php", "<![CDATA[", "<!A", '<div class="a>', "<div a='"),
        *("<PRE>\na\n</PRE>", "<script>\n</style>", "<title>\n\na </title>", "a <script>"),
        "---\na: b\n...",
    ],
    ids=lambda before: before[:20],
)
def test_nothing_hides_the_rest_of_a_file(before):
    source = f"{before}\n\n# End\n\n[a][r]\n\n---\n\n[r]: last\n"
    found = links_and_anchors(source)
    assert [(x.line, x.reference) for x in found.links] == [(before.count("\n") + 5, "last")]
    assert "end" in found.anchors


@pytest.mark.parametrize("before", ["- " * 30, "<textarea>", "<title>", "<iframe src=x />", "<!--"])
def test_nor_the_rest_of_a_document(before):
    source = f"{before} a\n\n[b](c)".encode()
    assert extract(ParsedPage(source, "text/markdown", "http://a/")).markdown.endswith(
        "[b](http://a/c)\n"
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('<iframe src="x" />\n\n[a](b)\n\n<iframe src="y"></iframe>', "x b y"),
        ("<template>\n\n[a](b)\n\n</template>\n\nc <script> [d](e) </script>", "b e"),
        ("<script src=a>\n'<a href=no>'\n</script>\n<style>b{c:url(d)}</style>", "a d"),
        ("<div>\n<!--\n\n[a](no)\n\n<hr>-->\n<a title='<b>' href=c>", "c"),
        ("<title>\n\n[a](b)\n\n</title>", "b"),
        ("<PRE>\n\n[a](no)\n</PRE>\n\n[b](c)\n\n<pre></pre>", "c"),
        ("a[^1] <b@c.test>\n\n[^1]: d\n\n    [e](f)", "mailto:b@c.test f"),
        (
            "|a|b|\n|-|-|\n|www.a.test|https://b.test/_c_/|",
            "http://www.a.test https://b.test/_c_/",
        ),
        ("https://a.test/*b*/https://c.test\u00a0d", "https://a.test/*b*/https://c.test"),
    ],
)
def test_what_is_a_link(source, expected):
    assert references(source) == expected.split()


@pytest.mark.parametrize("start", ["The", "#"])
def test_the_text_of_a_link_in_html_may_be_markdown(start):
    assert [x.text for x in links_and_anchors(f'{start} <a href="b">`c` *d*</a> e').links] == [
        "c d"
    ]


def test_code_keeps_its_tags():
    source = "```\n<textarea>\n<!-- a\n</PRE>\n```\n"
    assert extract(ParsedPage(source.encode(), "text/markdown", "http://a/")).markdown == source


def test_references_may_yield_more_than_the_file_holds():
    assert references(f"{'[r] ' * 3000}[q]\n\n[r]: {'é' * 200}\n[q]: last")[-1] == "last"


def test_references_that_yield_too_much_are_refused(write):
    source = f"[r]: /{'a' * 50_000}\n\n{'[r] ' * 30_000}"
    write({"a.md": source, "b.md": source.replace("[r] ", "[s] ")})
    assert [(f.page, f.cause) for f in checked(".").failures()] == [
        ("a.md", "unreadable: its links add up to more than 16 MiB")
    ]
    with pytest.raises(ParseError, match="16 MiB"):
        extract(ParsedPage(source.encode(), "text/markdown", "http://a/"))


def test_backslashes_and_empty_targets_are_broken(write):
    lines = [r"![](img\shot.png)", r'<img src="img\shot.png">', r"![](C:\img\shot.png)"]
    lines += ["[text]()", "![](<>)", '<a href="">a</a>', "[r]", r"[a](img/sho\t.png)"]
    lines += [r"[good](img/shot\.png) [good](#) <a name=b></a>", "", "[r]: <>"]
    write({"a.md": "\n".join(lines), "b.html": r'<a href=""><img src="img\shot.png">'})
    write({"img/shot.png": ""})
    assert sorted((f.line, f.target, f.reason) for f in checked(".").failures()) == [
        (1, r"img\shot.png", "not_found"),
        (2, r"img\shot.png", "not_found"),
        (3, r"C:\img\shot.png", "invalid_host"),
        *((line, "()", "empty_link") for line in range(4, 8)),
        (8, r"img/sho\t.png", "not_found"),
    ]
    assert checked(".", exclude="*()").skipped.excluded == 4


def test_a_readme_as_github_shows_it(write):
    good = ["../../issues", "../../issues/new?title=a", "../../wiki/Home", "/../../releases/latest"]
    good += ["#readme", "docs/a.md#readme", "#%E2%80%8D-development", "#a", "#️-heart"]
    bad = ["../issues", "../../isues", "#development", "#a-comment"]
    text = "---\n# A comment\n\nimage: https://front.test/\n---\n"
    text += "## 👨‍💻 Development\n## `[^a]`\n## ❤️ Heart\n"
    write({"r/README.md": text + "".join(f"[a]({target})\n" for target in good + bad)})
    write({"r/docs/a.md": "[a](../../../pulls)", "r/.git/HEAD": ""})
    result = checked("r", offline=True)
    assert sorted(f.line for f in result.findings) == [9 + len(good) + n for n in range(len(bad))]
    assert (result.skipped.code_host, result.skipped.offline) == (5, 0)


@pytest.mark.parametrize(
    "matter",
    [
        "---\n# [a](no)\n\n  # b\nc: '[d](no)'\n---",
        '---\n"a b": "[d](no)"\n---',
        "---\nog.title: '[d](no)'\n---",
        "+++\n# a\n[extra]\nb = '[d](no)'\n+++",
    ],
)
def test_front_matter_is_not_read(matter):
    found = links_and_anchors(f"{matter}\n[a](b)")
    assert ([link.reference for link in found.links], found.anchors) == (["b"], set())


def test_a_heading_between_rules_is_no_front_matter():
    assert references("---\n# [a](b)\n\nSome text\n\n---") == ["b"]


def test_the_links_of_templates_are_counted_and_skipped(write):
    values = ["{{ url }}", "{% static 'a.css' %}", "/a/{{ id }}/", "#{{ id }}", "<%= path %>"]
    values += ["<?php echo $a ?>", "${base}/a", "%PUBLIC_URL%/a", "https://a.test/{{ version }}/"]
    write(
        {
            "a.html": links_to(*values, "none.html", "a%20b%2Fc", "%D0%BA_I_%D0%BA")
            + '<a href="{% url "a" %}">'
        }
    )
    text = '[a]({{ site.url }}/b) [c]({% link d.md %}) [e]({{< ref "f" >}}#g) [h][i]\n\n'
    write({"b.md": f"{text}[i]: {{{{ site.url }}}}/j"})
    result = checked(".")
    assert (result.skipped.template, set(verdicts(result))) == (14, {"none.html", "a b/c", "к_I_к"})


def test_a_served_page_should_have_no_template_left(serve):
    site = serve({"/": html(links_to("{{ url }}"))})
    assert [f.reason for f in checked(site.url("/")).failures()] == ["not_found"]


def test_mdx(write):
    lines = ["import Tabs from '@theme/Tabs'", "", "<Tabs>", "    [a](one.mdx)", "</Tabs>", ""]
    lines += ["{/* [b](no)", "", "*/}", "<Tab>", "    ```", "    [c](no)", "    ```", "    ## Part"]
    lines += ["</Tab>", '<a href={url}>d</a> <img src="two.png" /> [e](#part) [f](b.md#three)']
    write({"a.mdx": "\n".join(lines), "b.md": "[a](a.mdx#part)"})
    assert [(f.line, f.target) for f in checked(".").failures()] == [
        (16, "b.md#three"),
        (4, "one.mdx"),
        (16, "two.png"),
    ]


def test_the_text_of_an_admonition_is_no_code():
    source = '!!! note\n\n    [a](b)\n\n    ```\n    [c](no)\n    ```\n\n=== "Tab"\n\n    [d](e)\n'
    assert references(f"{source}\nText\n\n    [f](no)") == ["b", "e"]


def test_an_undefined_reference_is_unsure_where_the_file_defines_others(write):
    text = "[a][good] [b][GOOD]\n[the text][typo] [#c][] ![d][e]\n\n"
    text += "[plain] m[i][j] `[f][g]` [^1][^2] \\[h][i] - [x] done\n\n"
    write({"a.md": f"{text}[good]: b.md", "b.md": text})
    assert [(f.page, f.line, f.text, f.target, f.verdict) for f in checked(".").findings] == [
        ("a.md", 2, "#c", "[#c]", "unsure"),
        ("a.md", 2, "d", "[e]", "unsure"),
        ("a.md", 2, "the text", "[typo]", "unsure"),
    ]


@pytest.mark.parametrize("base_url", [None, "https://a.test/b/"])
def test_root_says_what_a_slash_means(write, base_url):
    text = "[a](/b.md#c) [d](/guide/#e) [f](../README.md) [g](/README.md) [h](/b.md#none)"
    write({"docs/a.md": text, "docs/b.md": "# C", "docs/guide/index.md": "# E", "README.md": ""})
    assert verdicts(checked(".", root="docs", base_url=base_url)) == {
        "docs/README.md": "broken not_found",
        "docs/b.md#none": "broken missing_anchor",
    }
