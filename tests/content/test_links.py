import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.content import documents, links, references
from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.model import urls

SITE = "http://site.test"
HERE = f"{SITE}/dir/"
PAGE = f"{HERE}page.html?q=1"
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def found(body, content_type="text/html"):
    result = links.extract(
        ParsedPage(body if isinstance(body, bytes) else body.encode(), content_type, PAGE)
    )
    return tuple(
        " ".join(url.removeprefix(HERE).removeprefix(SITE) for url in group)
        for group in (result.pages if result.may_follow else [], result.assets)
    )


@pytest.mark.parametrize(
    ("html", "pages", "assets"),
    [
        ("<a href=b#1><A HREF=' a\n'><a href=./b#2><a href=../c>", "b a /c", ""),
        ("<a href><a href=#x><a href=?q=1><a href=?q=2>", "page.html?q=2", ""),
        ("<a href='a #x'><a href='a?b&copy=1&amp;c'>", "a%20 a?b&copy=1&c", ""),
        ("<a href=mailto:a@b><a href=javascript:x><a href=http://[><img src=data:,x>", "", ""),
        ("<a href=//u:p@SITE.test:80/a>", "/a", ""),
        ("<area href=a><iframe src=b></iframe><form action=c>", "a b", ""),
        ("<frameset><frame src=a>", "a", ""),
        ("<a href=a><base><base href=/b/><base href=/c/><a href=#x>", "/b/a /b/", ""),
        ("<base href=#x><base href=/c/><a href=a>", "a", ""),
        ("<base href=javascript:x><a href=a>", "a", ""),
        ("<base href=ftp://x/><a href=a><a href=http://site.test/b>", "/b", ""),
        ("<link rel=next href=a><link rel='Alternate StyleSheet' href=b>", "a", "b"),
        ("<link rel='shortcut icon' href=a><link rel=preconnect href=//x.test>", "", "a"),
        ("<link rel=preload imagesrcset='a 1x, b 2x'>", "", "a b"),
        ("<video src=a poster=b><source src=c><track src=d></video><audio src=e>", "", "a b c d e"),
        ("<embed src=a><object data=b></object><script src=c></script><img src=''>", "", "a b c"),
        ("<body background=a><input type=IMAGE src=b><input src=c>", "", "a b"),
        ("<svg><use xlink:href=a#x /><use href=#y /><image href=b /><a xlink:href=c>", "c", "a b"),
        ("<img srcset='a 1x,b,c 2x, d,, e (x, y) 3x,f'>", "", "a b,c d e f"),
        ("<img srcset='data:image/png;base64,AA 1x, a 2x'>", "", "a"),
        ("<meta http-equiv=Refresh content=\"0; URL = 'a b' c\">", "a%20b", ""),
        ("<meta http-equiv=refresh content='1.5,a'><meta http-equiv=refresh content=9>", "a", ""),
        ("<meta http-equiv=refresh content='url=a'>", "", ""),
        ("<style>@import 'a'</style><a href=p style='background:url(&quot;b&quot;)'>", "p", "a b"),
        ("<a rel='ugc NoFollow' href=a><a rel=me href=b><link rel=nofollow href=c>", "b", ""),
        ("<a href=a><img src=b><meta name=ROBOTS content='index,nofollow'>", "", "b"),
        ("<meta name=robots content=none><a href=a>", "", ""),
        ("<meta name=robots content='max-image-preview: none'><a href=a>", "a", ""),
        ("<meta name=robots content=noindex><a href=a>", "a", ""),
        ("<!--<a href=a>--><script>'<a href=b>'</script><textarea><a href=c>", "", ""),
        ("<template><base href=/x/><a href=a></a></template><noscript><a href=b>", "b", ""),
        ("<svg><style>a{b:url(a)}<g>a{b:url(b)}", "", "a"),
        ("<p><template shadowrootmode=open><a href=a>", "a", ""),
        pytest.param("<div>" * 50_000 + "<a href=a>", "a", "", id="deep"),
    ],
)
def test_html(html, pages, assets):
    assert found(html) == (pages, assets)


@pytest.mark.parametrize(
    ("css", "assets"),
    [
        ("""a{b:url(a),URL( "b" ),url('c'),url( d )}""", "a b c d"),
        ("""@import"a";@IMPORT/**/url(b) print;a{content:"c"}""", "a b"),
        ("""/*url(a)*/a{content:"url(b)";c:myurl(c);d:url(/*d*/e)}""", "/*d*/e"),
        (r"a{b:url(a\)b);c:u\72l(\63 d);e:url('e\'f');g:url('g" "\\\r\nh')}", "a)b cd e'f gh"),
        ("a{b:url(a b);c:url();d:url(#id);e:url(data:a/b;c);f:url(f)}", "f"),
        ("""a{b:image-set("a" 1x type("image/png"),url(b) 2x);src:url(c) format("x")}""", "a b c"),
        ("@namespace svg url(http://www.w3.org/2000/svg);a{b:url(a", "a"),
        ("a{b:url('a\n);c:url(c)}", "c"),
    ],
)
def test_css(css, assets):
    assert found(css, "text/css") == ("", assets)


@pytest.mark.parametrize(
    ("start", "codec", "content_type", "query"),
    [
        ("", "utf-8", "text/html", "%D1%8F"),
        ("", "cp1251", "text/html; charset=windows-1251", "%FF"),
        ("<meta charset=windows-1251>", "cp1251", "text/html", "%FF"),
        ("<meta charset=utf-8>", "koi8-r", "text/html; charset=koi8-r", "%D1"),
        ("", "utf-16", "text/html; charset=latin1", "%D1%8F"),
        ("", "utf-8", "text/html; charset=nonsense", "%D1%8F"),
    ],
)
def test_a_query_is_in_the_charset_of_the_page(start, codec, content_type, query):
    body = f"{start}<a href='я?я#я'>".encode(codec)
    assert found(body, content_type)[0] == f"%D1%8F?{query}"


def test_a_character_outside_the_charset_is_sent_as_a_reference():
    assert found("<a href=?&#1103;>", "text/html;charset=latin1")[0] == "page.html?%26%231103%3B"


def test_hash_routes_are_found_and_links_that_only_scroll_are_not():
    hrefs = ["#top", "#/a", "&#35;!/b", " #/c", "app#/d", "#/a"]
    body = "".join(f'<a href="{href}">x</a>' for href in hrefs).encode()
    routes = links.extract(ParsedPage(body, "text/html", "http://a.test/")).routes
    assert routes == [f"http://a.test/{end}" for end in ("#/a", "#!/b", "#/c", "app#/d")]


def test_xhtml_closes_its_own_tags():
    assert found('<title/><script src="a"/><a href="b"/>', "application/xhtml+xml") == ("b", "a")


@pytest.mark.parametrize(
    ("content_type", "path", "expected"),
    [
        ("Text/HTML; charset=utf-8", "/a.png", True),
        ("text/css", "/a", True),
        ("text/plain", "/a.html", False),
        (None, "/a", True),
        (None, "/a.png", False),
        ("application/octet-stream", "/a.css?v=1", True),
        ("application/octet-stream", "/a", False),
    ],
)
def test_what_can_have_links(content_type, path, expected):
    assert links.can_have_links(content_type, SITE + path) is expected


def test_limits(monkeypatch):
    with pytest.raises(ParseError, match="larger than 50 MiB"):
        found(bytes(documents.MAX_BYTES + 1))
    with pytest.raises(ParseError, match="tags"):
        found("<a>" * (documents.MAX_HTML_TAGS + 1))
    with pytest.raises(ParseError, match="add up"):
        found(f"<base href=/{'x' * 8000}/>" + "".join(f"<a href={n}>" for n in range(9000)))
    monkeypatch.setattr(references, "MAX_URLS", 2)
    with pytest.raises(ParseError, match="more than 2 links"):
        found("<a href=a><a href=b><a href=c>")


@pytest.mark.parametrize("tag", ["a href", "a rel=me href", "b style"])
def test_an_attribute_copied_into_every_block_is_refused(tag):
    with pytest.raises(ParseError, match="repeat"):
        found(f"<p><{tag}={'x' * 9000}>" + "<p>x" * 9000)


def joined(*parts):
    return st.lists(st.sampled_from(parts), max_size=12).map("".join)


@seeded
@given(joined("http:", "https:", "..", "%2e", *"/\\?#a.:@ \té"), joined(*"a/?"))
def test_the_cache_changes_no_result(reference, path):
    base = urls.parse(f"{SITE}/{path}")[0]
    try:
        expected = urls.resolve(base, reference)
    except urls.InvalidUrlError:
        expected = None
    assert references.LinkResolver(base).resolve(reference) == expected


@seeded
@given(
    joined("<a href=", "<img srcset=", "<base href=", "<style>", "url(", "@import", "\\d800", "/*")
    | joined("<a href=", "&#xd800;", "//", *"\"'\\()>,?#\0\n é"),
    st.binary(max_size=8),
    st.sampled_from(["text/html", "text/css"]),
    st.sampled_from(["utf-8", "utf-16", "sjis", "iso-2022-jp", "iso-2022-kr", "x-user-defined"]),
)
def test_any_bytes_give_normalised_urls(text, junk, media_type, charset):
    result = links.extract(
        ParsedPage(text.encode() + junk, f"{media_type}; charset={charset}", PAGE)
    )
    for group in (result.pages, result.assets):
        assert group == list(dict.fromkeys(urls.parse(url)[0] for url in group))


@pytest.mark.parametrize(
    ("html", "pages", "assets"),
    [
        ("<img data-src=a><img src=b data-src=c data-srcset='d 1x, e 2x'>", "", "a b c d e"),
        ("<video data-src=a><source data-src=b></video><iframe data-src=c></iframe>", "c", "a b"),
        ("<div data-src=a><img data-src='b-{width}.jpg' data-srcset='{{c}} 1x'>", "", ""),
        (
            "<base href=/b/><a href=a><iframe srcdoc='<a href=a><a href=c><img src=d>'>",
            "/b/a /b/c",
            "/b/d",
        ),
        (
            "<iframe srcdoc='<base href=/b/><iframe srcdoc=&quot;<a href=a>&quot;>'></iframe><a href=c>",
            "c /b/a",
            "",
        ),
        ("<meta name=Ledger-Crawler content=nofollow><a href=a>", "", ""),
        (
            "<meta name=otherbot content=nofollow><meta name=keywords content=none><a href=a>",
            "a",
            "",
        ),
    ],
)
def test_lazy_images_inline_frames_and_tags_for_one_robot(html, pages, assets):
    assert found(html) == (pages, assets)


@pytest.mark.parametrize(
    ("start", "codec", "content_type"),
    [
        ('@charset "windows-1251";', "cp1251", "text/css"),
        ('@charset "koi8-r";', "cp1251", "text/css; charset=windows-1251"),
        ('@charset "koi8-r";', "utf-8-sig", "text/css"),
        ('@charset "utf-16";', "utf-8", "text/css"),
        ('@charset "nonsense";', "utf-8", "text/css"),
        (' @charset "koi8-r";', "utf-8", "text/css"),
        ("/* <meta charset=koi8-r> */", "utf-8", "text/css"),
    ],
)
def test_the_charset_of_a_style_sheet(start, codec, content_type):
    assert found(f"{start}a{{b:url(я)}}".encode(codec), content_type) == ("", "%D1%8F")


def test_each_link_has_its_place():
    page = (
        "<link rel=canonical href=/c><link rel=preconnect href=//x.test>\r\n"
        "<h1 id=one><a name=two href='#one'> Log\n <b>out</b></a></h1><input name=no>\n"
        "<a rel=nofollow\n href='b#x y'><img src=i alt=Picture></a>\n"
        "<style>\na{b:url(s)}\nb{b:url(t)}</style><a href=mailto:a@b title=Write></a>\n"
        "<q cite=q></q><form action=f></form><iframe srcdoc='\n<a href=d>In</a>'></iframe>"
    )
    result = links.links_and_anchors(ParsedPage(page.encode(), "text/html", PAGE), with_lines=True)
    assert result.anchors == {"one", "two"}
    assert [(x.line, x.kind, x.url, x.fragment, x.text) for x in result.links] == [
        (1, "canonical", f"{SITE}/c", "", ""),
        (2, "page", PAGE, "one", "Log out"),
        (5, "nofollow", f"{HERE}b", "x y", "Picture"),
        (5, "asset", f"{HERE}i", "", "Picture"),
        (7, "asset", f"{HERE}s", "", ""),
        (8, "asset", f"{HERE}t", "", ""),
        (8, "page", None, "", "Write"),
        (9, "source", f"{HERE}q", "", ""),
        (9, "form", f"{HERE}f", "", ""),
        (9, "page", f"{HERE}d", "", "In"),
    ]
    assert found(page) == ("/c d", "i s t")


def test_the_links_and_anchors_of_a_style_sheet():
    result = links.links_and_anchors(
        ParsedPage(b"@import 'a';\r\n\r\nb{c:url(b#x)}", "text/css", PAGE), with_lines=True
    )
    assert [(x.line, x.url) for x in result.links] == [(1, f"{HERE}a"), (3, f"{HERE}b")]
