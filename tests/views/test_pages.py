import pytest

from crawler import NotFoundError, Page, ParseError, Selector
from tests.support.site import Reply, html, redirect

PAGE = """<title> A  title </title><meta property="og:type" content="article">
<script type="application/ld+json">{"@type": "Thing"}</script>
<p itemscope itemtype="https://schema.org/Person"><a itemprop=url href="me">Me</a></p>
<a rel=nofollow href="/other#part">Other</a>"""


def test_a_page_has_its_parts(job, serve):
    site = serve({"/old": redirect("/dir/new"), "/dir/new": html(PAGE, headers={"X-Own": "1"})})
    listed = job.folder / "list.csv"
    listed.write_text(f"url,label\n{site.url('/old')},cat\n")
    job.crawler.sync(listed)

    page = job.crawler.page(site.url("/old"))

    assert (page.url, page.final_url) == (site.url("/old"), site.url("/dir/new"))
    assert (page.content, page.headers["x-own"]) == (PAGE.encode(), "1")
    assert (page.title, page.data) == ("A title", {"label": "cat"})
    assert page.links == [site.url("/dir/me"), site.url("/other")]
    assert [link.text for link in page.css("a")] == ["Me", "Other"]
    assert page.xpath("//a/@href") == ["me", "/other#part"]
    assert page.structured["json_ld"] == [{"@type": "Thing"}]
    assert page.structured["opengraph"] == {"og:type": "article"}
    assert page.structured["microdata"][0]["properties"] == {"url": [site.url("/dir/me")]}


def test_a_page_has_its_status_and_source_also_after_a_304(job, serve):
    body = "<base href=/shop/><p>Grüße".encode("latin-1")
    headers = {"Content-Type": "text/html; charset=latin-1", "ETag": '"1"'}
    site = serve({"/": [Reply(body, status=203, headers=headers), 304]})
    job.sync(site.urls())
    job.crawler.sync(refresh=True)
    page = job.crawler.page(site.url("/"))
    assert (page.status, page.source) == (203, "<base href=/shop/><p>Grüße")
    assert page.urljoin(" a b#top ") == site.url("/shop/a%20b#top")
    assert page.urljoin("mailto:a@example.com") == "mailto:a@example.com"


def test_an_element_is_searched_as_a_page_is(tmp_path):
    file = tmp_path / "saved"
    file.write_text("<a>0</a><div><a href=1>1</a></div><div><p><a href=2>2</a></div>")
    page = Page.from_file(file, url="https://Example.com/a/", data={"n": 1})
    first, second = page.css("div")
    assert [a.text for a in second.css("a")] == ["2"]
    assert second.xpath(".//a/@href") == ["2"]
    assert page.xpath("//div")[0].css("a")[0].html == '<a href="1">1</a>'
    assert second.xpath("p")[0].parent.css("p > a") == page.xpath("//a[@href=$n]", n="2")
    assert first.select_one("a").closest("div") == first != second
    assert [child.css("a")[0].text for child in second] == ["2"]
    assert page.xpath("//a[re:test(@href, '2')]/text()") == ["2"]
    assert (page.urljoin("b"), page.data, page.status) == ("https://example.com/a/b", {"n": 1}, 200)
    assert page.headers["content-type"] == "text/html"


def test_an_element_of_xml_is_searched_with_its_prefixes(tmp_path):
    file = tmp_path / "stores.xml"
    file.write_text('<All xmlns="u"><Store><g:lat>1</g:lat></Store><Store xml:lang="de"/></All>')
    stores = Page.from_file(file).css("Store")
    assert [store.xpath("g:lat/text()") for store in stores] == [["1"], []]
    assert [len(store.css(r"g\:lat")) for store in stores] == [1, 0]
    assert stores[1].xpath("@xml:lang | other:name") == ["de"]


def test_pages_have_their_text_during_the_loop_and_after_it(job, synced):
    expected = {synced.url(path): synced.markdown(path) for path in synced.sections}
    assert {page.url: page.markdown for page in job.crawler.pages()} == expected
    (page,) = job.crawler.pages(Selector(url="*/p1.html"))
    assert page.text.startswith("About /p1.html\n\nPart 0\n\n")


async def test_text_can_be_read_inside_an_event_loop(job, manual):
    await job.crawler.sync_async(job.list(map(manual.url, manual.sections)))
    assert job.crawler.page(manual.url("/")).markdown == manual.markdown("/")


def test_bodies_that_are_no_documents(job, serve):
    routes = {"/api": Reply('{"a": ["é"]}', headers={"Content-Type": "application/json"})}
    site = serve(routes | {"/x.pdf": b"%PDF-1", "/gone": 404})
    job.sync(site.urls())
    page = job.crawler.page(site.url("/api"))
    assert (page.json(), page.markdown, page.title, page.links) == ({"a": ["é"]}, "", None, [])
    done = job.cli("cat", site.url("/api"), "--as", "text")
    assert (done.code, done.stdout) == (1, b"")
    assert "application/json is not a document" in done.stderr
    with pytest.raises(ParseError, match="the PDF is broken"):
        job.crawler.body(site.url("/x.pdf"), view="text")
    with pytest.raises(NotFoundError):
        job.crawler.page(site.url("/gone"))
