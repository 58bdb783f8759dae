import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.check import markdown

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


@pytest.mark.parametrize(
    "body",
    [SOURCE.encode(), SOURCE.replace("\n", "\r\n").encode("utf-8-sig"), SOURCE.encode("utf-16")],
)
def test_links_and_their_lines(body):
    assert [(x.line, x.reference, x.text) for x in markdown.outline(body, "http://a/").links] == [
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
        ("# Title {#own}", "title-own own"),
    ],
)
def test_heading_anchors(source, anchors):
    assert markdown.outline(source.encode(), "http://a/").anchors == set(anchors.split())


_PARTS = ["\n", "\n\n", "- ", "\n> ", "`a\nb` ", "*c* ", "\n# ", "[d\ne](f\n'g') ", "<b\nid=h>i "]


@given(st.lists(st.sampled_from(_PARTS), max_size=10))
def test_a_link_is_found_on_its_own_line(parts):
    before = "".join(parts)
    found = markdown.outline(f"{before}z [x](last)".encode(), "http://a/").links[-1]
    assert (found.reference, found.line) == ("last", before.count("\n") + 1)
