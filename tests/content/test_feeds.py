import pytest

from crawler.content import feeds
from crawler.content.documents import ParseError
from tests.support.paths import PUBLIC

SAMPLES = PUBLIC / "feeds"
SITE = "http://site.test"


def parse(body):
    items = feeds.parse(body if isinstance(body, bytes) else body.encode(), f"{SITE}/feed")
    return [(item.url.removeprefix(SITE), item.modified) for item in items]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the public test files")
def test_public_files():
    assert parse((SAMPLES / "atom.xml").read_bytes()) == [
        ("http://example.org/2003/12/13/atom03", 1071340202),
        ("http://example.org/2003/12/13/atom03.html", 1071340202),
    ]
    assert parse((SAMPLES / "feed.rss").read_bytes()) == [
        ("https://www.example.com/blog/post/1", 1252254000),
        ("https://www.example.com/guid.html", None),
        ("https://www.example.com/foo?q=a&l=en", None),
        ("https://www.example.com/foo?q=a&l=fr", None),
    ]


def test_rss_2():
    assert parse(f"""<rss><channel><link>/home</link><image><url>/logo</url></image>
      <item><link>/a</link><guid>{SITE}/b</guid><enclosure url="/c?d&e"/>
        <media:group><media:content url="/f"/><media:thumbnail url="/no"/></media:group>
        <pubDate>Thu, 01 Jan 1970 00:01:00 GMT</pubDate></item>
      <item><link>/g</link><guid isPermaLink="false">{SITE}/?p=1</guid></item>
      <item><guid>1234</guid><description>Caf&eacute; & more</description></item>
    </channel></rss>""") == [("/a", 60), ("/b", 60), ("/c?d&e", 60), ("/f", 60), ("/g", None)]


def test_rss_1():
    assert parse("""<rdf:RDF><channel><link>/home</link></channel>
      <item><link>/a</link><dc:date>1970-01-02</dc:date></item></rdf:RDF>""") == [("/a", 86400)]


def test_atom_with_nested_bases():
    assert parse("""<feed xml:base="/x/"><link href="home"/>
      <entry xml:base="y/"><published>1970-01-01</published><updated>1970-01-02</updated>
        <link href="a"/><link rel="enclosure" xml:base="../z/" href="b"/><content src="c"/>
        <link rel="replies" href="no"/><source><link href="no"/></source></entry>
    </feed>""") == [("/x/y/a", 86400), ("/x/z/b", 86400), ("/x/y/c", 86400)]


def test_a_repeated_url_has_its_latest_date():
    entries = (f"<entry><link href='/a'/><updated>1970-01-0{n}</updated></entry>" for n in "132")
    assert parse(f"<feed>{''.join(entries)}</feed>") == [("/a", 2 * 86400)]


def test_the_charset_of_quoted_html_is_not_the_charset_of_the_feed():
    quoted = "<description><![CDATA[<p><meta charset='koi8-r'>]]></description>"
    feed = f"<rss><channel><item>{quoted}<link>/é</link></item></channel></rss>"
    assert parse(feed) == [("/%C3%A9", None)]
    assert parse(f'<?xml version="1.0" encoding="utf-8"?>{feed}') == [("/%C3%A9", None)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<html></html>", "HTML page"),
        ("<urlset/>", "not an RSS or Atom feed"),
        ('{"items": []}', "not XML"),
        ("<feed><entry><link href='/a'/></entry>", "cut short"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(ParseError, match=message):
        parse(body)
