import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.content import links, relinking
from crawler.content.parsed_page import ParsedPage

SITE = "http://site.test"


def relinked(body, content_type="text/html"):
    """The copy holds each URL that ends in `have`."""
    body = body if isinstance(body, bytes) else body.encode()
    template = relinking.template(body, content_type, f"{SITE}/d/page")
    return template.filled(lambda url: "L" if url.endswith("have") else None)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<A  HREF = 'have#x y'>é&nbsp;", '<A  HREF="L#x%20y">é&nbsp;'),
        ("<a href=?a&amp;b(c)>", '<a href="http://site.test/d/page?a&amp;b(c)">'),
        ("<a href=#x><a href=mailto:a><img src=data:,x>", None),
        ("<base href=/have target=t><a href=#x>", '<base  target=t><a href="L#x">'),
        ("<img srcset='have 1x,/b 2x'>", '<img srcset="L 1x,http://site.test/b 2x">'),
        ("<p style='a:url(\"have\")'>", '<p style="a:url(&quot;L&quot;)">'),
        ("<style>\r\na>b{c:url('/(?&')}</style>", f"<style>\na>b{{c:url('{SITE}/%28?&')}}</style>"),
        ("<svg><style>a&gt;b{c:url(have)}</style>", "<svg><style>a&gt;b{c:url(L)}</style>"),
        ("<meta http-equiv=refresh content=0;have>", '<meta http-equiv=refresh content="0;L">'),
        ("<script src=have integrity=a crossorigin>", '<script src="L"  >'),
        ("<script src=//x.test/ integrity=a>", '<script src="http://x.test/" integrity=a>'),
        ("<meta http-equiv=Content-Security-Policy content=a>", "<meta  content=a>"),
        ("<form action=/s>", '<form action="http://site.test/s">'),
        ("<p><a href=have>a<p>b", '<p><a href="L">a<p>b'),
        ("<iframe srcdoc='<a href=have>'>", '<iframe srcdoc="&lt;a href=&quot;L&quot;&gt;">'),
    ],
)
def test_html(before, after):
    assert relinked(before).decode() == (after or before)


def test_css_and_xhtml():
    assert relinked("@import 'have';a{b:url( /c#d )}", "text/css").decode() == (
        "@import 'L';a{b:url( http://site.test/c#d )}"
    )
    assert relinked("<script src='have'/><a href='have'/>", "application/xhtml+xml") == (
        b'<script src="L"></script><a href="L"/>'
    )


@pytest.mark.parametrize(
    ("start", "codec", "charset", "written_in"),
    [
        ("<meta charset=koi8-r>", "koi8-r", None, "koi8-r"),
        ("<meta charset=koi8-r>", "koi8-r", "koi8-r", "koi8-r"),
        ("", "koi8-r", None, "koi8-r"),
        ("", "koi8-r", "koi8-r", "utf-8-sig"),
        ("", "utf-8", "utf-8", "utf-8-sig"),
        ("<meta charset=utf-8>", "cp1251", "windows-1251", "utf-8-sig"),
        ("", "utf-16", None, "utf-8-sig"),
        ("", "utf-8-sig", None, "utf-8-sig"),
    ],
)
def test_encodings_survive(start, codec, charset, written_in):
    content_type = f"text/html; charset={charset}" if charset else "text/html"
    body = f"{start}я<a href=have style='a:url(have);b:\"&#20013;\"'>".encode(codec)
    expected = f'{start}я<a href="L" style="a:url(L);b:&quot;&#20013;&quot;">'
    assert relinked(body, content_type) == expected.encode(written_in)


_PARTS = ["<a href=", "<img src=", "<p style='a:url(", "<base href=/b/>", "<style>a{b:url(", "<p>"]
_PARTS += [
    "</style>",
    "<table>",
    "<svg>",
    "&amp;",
    "?",
    "#",
    "x",
    "é",
    "\r\n",
    ">",
    ")'>",
    "\0",
    "/",
]


@given(st.lists(st.sampled_from(_PARTS), max_size=14).map("".join))
def test_a_copy_without_files_links_where_the_page_does(page):
    def targets(body, url):
        found = links.links_and_anchors(ParsedPage(body, "text/html", url)).links
        return [
            x.url and x.url.replace("%29", ")").replace("%27", "'").replace("%28", "(")
            for x in found
        ]

    url = f"{SITE}/d/page"
    assert targets(relinked(page), url) == targets(page.encode(), url)
