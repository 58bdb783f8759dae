import gzip
from contextlib import suppress
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.content import sitemaps
from crawler.content.documents import MAX_BYTES, DatedUrl, ParseError
from crawler.content.sitemaps import Sitemap
from tests.support.paths import PUBLIC

SAMPLES = PUBLIC / "sitemaps"
SITE = "http://site.test"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def parse(body):
    return sitemaps.parse(body if isinstance(body, bytes) else body.encode(), f"{SITE}/map.xml")


def urlset(*locations):
    return f"<urlset>{''.join(f'<url><loc>{loc}</loc></url>' for loc in locations)}</urlset>"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the public test files")
@pytest.mark.parametrize(
    ("name", "entries", "children", "last"),
    [
        ("sitemap-images.xml", 1, 0, "/images/some_image_landing_page.html"),
        ("sitemap-links.xml", 3, 0, "/schweiz-deutsch/"),
        ("sitemap-news.xml", 2, 0, "/empty_news_name.html"),
        ("sitemap-with-bom.txt", 2, 0, "/page2.html"),
        ("sitemap.badns.xml", 2, 0, ".com/2"),
        ("sitemap.index.xml", 0, 15, "=10570&lang=en"),
        ("sitemap.ns.xml", 2, 0, ".com/2"),
        ("sitemap.txt", 2, 0, "/page2.html"),
        ("sitemap.txt.gz", 5, 0, "=83&desc=vacation_usa"),
        ("xmlSitemap.gz", 5, 0, "=83&desc=vacation_usa"),
    ],
)
def test_public_files(name, entries, children, last):
    sitemap = parse((SAMPLES / name).read_bytes())
    assert (len(sitemap.entries), len(sitemap.sitemaps), sitemap.note) == (entries, children, None)
    assert (sitemap.entries + sitemap.sitemaps)[-1].url.endswith(last)


CLEAN = urlset("/é")


@pytest.mark.parametrize(
    "body",
    [
        f"\ufeff\n <!-- a -- b -->\n{DECLARATION}<?xml-stylesheet href='a'?>{CLEAN}<!-- c -->\0",
        f'<!DOCTYPE urlset SYSTEM "absent.dtd">{CLEAN}',
        CLEAN.encode("utf-16"),
        f'\n<?xml version="1.0" encoding="ISO-8859-1"?>{CLEAN}'.encode("latin-1"),
        gzip.compress(gzip.compress(CLEAN.encode())),
        gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()) + b"\n",
        "<urlset><url><image:loc>/x</image:loc><loc>é</loc><title>&nbsp;&#0;</title></url></urlset>",
        urlset("\n /&eacute; ", "<![CDATA[/é]]>", "/&#xe9;#part", "", "mailto:a@site.test"),
        f"# pages\r\n\r\n {SITE}/é \r\n",
        "<rss><channel><item><link>/é</link></item></channel></rss>",
    ],
)
def test_a_sloppy_file_reads_like_a_clean_one(body):
    assert parse(body) == Sitemap([DatedUrl(f"{SITE}/%C3%A9")], [], None)


def test_a_bare_ampersand_stays_in_the_url():
    sitemap = parse(urlset("/?a&b=2&copy=3&amp;c&d;", "<![CDATA[/?a&b&amp;]]>"))
    assert sitemap.entries == [
        DatedUrl(f"{SITE}/?a&b=2&copy=3&c&d;"),
        DatedUrl(f"{SITE}/?a&b&amp;"),
    ]


@pytest.mark.parametrize(
    ("lastmod", "seconds"),
    [
        ("1971", 365 * 86400),
        ("1970-02", 31 * 86400),
        (" 1970-01-02 ", 86400),
        ("1970-01-01T02:00+01:00", 3600),
        ("1970-01-01t00:00:01.5z", 1.5),
        ("1970-01-01 00:01:00", 60),
        ("Thu, 01 Jan 1970 00:00:00 EST", 5 * 3600),
        ("0000-00-00", None),
        ("yesterday", None),
    ],
)
def test_dates(lastmod, seconds):
    child = f"<sitemap><loc>/a</loc><lastmod>{lastmod}</lastmod></sitemap>"
    assert parse(f"<sitemapindex>{child}</sitemapindex>").sitemaps == [
        DatedUrl(f"{SITE}/a", seconds)
    ]


def test_an_empty_set_is_complete():
    assert parse("<urlset/>") == Sitemap([], [], None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "empty"),
        ("Service unavailable", "neither XML nor"),
        ("<!doctype html><p>Sorry", "HTML page"),
        (f"{DECLARATION}<html><body/></html>", "HTML page"),
        ("<Error><Code>AccessDenied</Code></Error>", "not a sitemap"),
        ("<urlset><error>No database</error></urlset>", "none of its entries"),
        ('<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + urlset("&b;"), "entities"),
        ('<!DOCTYPE a [<!ENTITY a SYSTEM "absent.txt">]>' + urlset("&a;"), "entities"),
        pytest.param("<urlset>" * 300, "nest", id="deep"),
        (gzip.compress(CLEAN.encode())[:-3], "cut short"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "damaged"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(ParseError, match=message):
        parse(body)


def test_a_gzip_bomb_is_refused():
    with pytest.raises(ParseError, match="unpacks to more than 50 MiB"):
        parse(gzip.compress(bytes(MAX_BYTES // 10)) * 1000)


def test_a_cut_file_is_never_complete_and_gives_no_cut_url():
    whole = urlset("/first", "/second")
    results = []
    for length in range(len(whole)):
        with suppress(ParseError):
            results.append(parse(whole[:length]))
    assert all(sitemap.note for sitemap in results)
    assert {i.url for s in results for i in s.entries} == {f"{SITE}/first", f"{SITE}/second"}


@pytest.mark.parametrize("body", [f"{SITE}/a\nFatal error", urlset("/a") + urlset("/b")])
def test_what_is_left_unread_is_noted(body):
    sitemap = parse(body)
    assert sitemap.entries == [DatedUrl(f"{SITE}/a")]
    assert sitemap.note


@seeded
@given(st.lists(st.text("ab1&=", min_size=1), unique=True), st.sampled_from([escape, str]))
def test_queries_survive_whether_escaped_or_not(queries, write):
    locations = [f"{SITE}/?{query}" for query in queries]
    assert parse(urlset(*map(write, locations))).entries == [DatedUrl(url) for url in locations]


@seeded
@given(st.integers(0, 90), st.binary(max_size=6) | st.text("<>&#;x1![]?-/", max_size=6))
def test_damage_gives_urls_or_a_parse_error(position, damage):
    whole = b"<urlset><url><loc>/a</loc><lastmod>Thu, 01 Jan 1970 00:00</lastmod></url></urlset>"
    damage = damage if isinstance(damage, bytes) else damage.encode()
    with suppress(ParseError):
        sitemap = parse(whole[:position] + damage + whole[position:])
        assert [item.url[:7] for item in sitemap.entries] == ["http://"]
