"""Which pages are documents."""

import json
import random

import pytest

from crawler import Source
from tests.support.pages import NOINDEX, article, links, page, paths_in, sentences, with_front_page
from tests.support.site import redirect

ARTICLES = {f"/{name}": article(name.title()) for name in ("apples", "pears", "plums")}
PLAIN = {"/", *ARTICLES}


def crawl(job, site, **options):
    job.settings |= {"out": str(job.folder / "out"), "view": "markdown"}
    source = Source(url=site.url("/"), follow=True, take="everything")
    return job.crawler.sync(source, **options)


def chosen(job, serve, routes, head=""):
    site = serve(with_front_page(ARTICLES | routes, head))
    crawl(job, site)
    return paths_in(job.folder / "out", site) - PLAIN


def quoting(paths, cut=False):
    entries = {path: sentences(path[1:].title()) for path in paths}
    return "".join(
        f"<h2><a href={path}>{path[1:].title()}</a></h2><p>{text[:100] + ' […]' if cut else text}"
        for path, text in entries.items()
    )


def table(rows):
    cells = "".join(f"<tr><td>{name}<td>{mass}" for name, mass in rows)
    return f"<table><tr><th>Name<th>Mass{cells}</table>"


ROWS = [("Mars", 642), ("Venus", 4867), ("Earth", 5972)]
REPLY = f"<p>{sentences('reply')}"
FORM = "<form><label>Name <input></label><label>Password <input type=password></label></form>"
SOURCE = f"<table><tr><td>1<td>h1. Apples<tr><td>2<td><pre>{sentences('Apples')}</pre></table>"
CANONICAL = "<link rel=canonical href=/apples>"


@pytest.mark.parametrize(
    ("routes", "kept"),
    [
        ({"/apples?post=1": article("Apples", "<p>Linked post")}, []),
        ({"/old-name": article("Apples", "<p>(Redirected from Old name)", head=CANONICAL)}, []),
        (
            {
                "/t": page("Planets", table(ROWS)),
                "/t?by=name": page("Planets", table(sorted(ROWS))),
            },
            ["/t"],
        ),
        ({"/apples/review": article("Apples", FORM)}, []),
        ({"/t": article("Topic", REPLY), "/t/2": page("Post 2", REPLY, heading="Topic")}, ["/t"]),
        ({"/tag": page("Fruit", quoting(ARTICLES))}, []),
        ({"/tag": page("Fruit", quoting(ARTICLES, cut=True))}, []),
        ({"/all": page("Index", "<p>3 results" + links(ARTICLES))}, []),
        ({"/login": page("Log in", FORM)}, []),
        ({"/find": page("Find", FORM.replace("</form>", "<p>Both are needed</form>"))}, []),
        ({"/none": page("Files", "<p>No data to display")}, []),
        (
            {
                "/ann": page(
                    "Ann", "<p>35 posts found" + quoting(ARTICLES).replace("s>", "s?post=1>Re: ")
                )
            },
            [],
        ),
        (
            {
                "/apples/source": page(
                    "Source", SOURCE, heading="<a href=/apples>Apples</a> » Source"
                )
            },
            [],
        ),
        ({"/history": article("History", head=NOINDEX)}, []),
        ({"/history": article("History", headers={"X-Robots-Tag": "noindex"})}, []),
    ],
)
def test_a_page_with_nothing_of_its_own_is_left_out(job, serve, routes, kept):
    assert chosen(job, serve, routes) == set(kept)


def product(name, price, more=""):
    return page(name, f"<p>£{price}<p>{sentences('shirt')}{more}")


@pytest.mark.parametrize(
    "routes",
    [
        {"/shirt": product("Shirt", 9), "/shirt/large": product("Shirt, large", 9)},
        {"/shirt": product("Shirt", 9), "/shirt?size=2": product("Shirt", 12)},
        {"/a": product("Shirt", 9, "<p>Red"), "/b": product("Shirt", 9, "<p>Blue")},
        {"/shirt": page("Shirt", "<p>£9" + links(ARTICLES))},
        {"/t": article("Topic"), "/t?page=2": article("Topic", REPLY)},
        {"/t": article("Topic"), "/t?page=2": page("Topic", REPLY, head=NOINDEX)},
        {"/a": product("exit", 9), "/b": product("_Exit", 9)},
        {"/shirt": article("Shirt"), "/shirt?c=r": article("Shirt", "<p>Colour: red")},
        {
            "/a": page("Stock", table([("Pears", "Yes"), ("Plums", "No")])),
            "/b": page("Stock", table([("Pears", "No"), ("Plums", "Yes")])),
        },
        {f"/e/{n}": article("Open day", f"<p>Starts: {n}.5.2025") for n in range(1, 7)},
        {"/a": page("A", "<p>Soon", heading="Soon"), "/b": page("B", "<p>Soon", heading="Soon")},
        {"/guide": page("Guide", "<p>Read these chapters in their order." + links(ARTICLES))},
        {"/guide": page("Guide", "<ul><li><a href=/apples>Apples</a> " + sentences("why", 1))},
        {
            "/masses": page(
                "Masses",
                table(
                    (f"<a href={p}>{p}</a>", f"{len(p)} {n} 7 kg") for n, p in enumerate(ARTICLES)
                ),
            )
        },
        {
            "/photo": page(
                "Dawn",
                "<p><a href=/apples>Back to the album</a><p><img src=/d.jpg>" + links(ARTICLES),
            )
        },
        {"/files": page("Downloads", links(["/a.pdf", "/b.pdf", "/c.zip"]))},
        {"/contact": page("Contact", "<p>Call 555 0100" + FORM)},
        {"/short": page("Short", "<p>Call us<p><a href=/apples>Back</a>")},
        {"/issue": page("Crash", "<p>Status: New<p>Priority: High<p>Owner: Ann" + links(ARTICLES))},
        {"/print": page("All in one", "".join(f"<p>{sentences(p[1:].title())}" for p in ARTICLES))},
        {"/new": article("New", head=NOINDEX + "<link rel=canonical href=/new>")},
    ],
)
def test_a_page_with_something_of_its_own_stays(job, serve, routes):
    assert chosen(job, serve, routes) == set(routes)


def test_articles_are_no_parts_of_a_listing_above_them(job, serve):
    posts = {f"/blog/{n}": page("Weekly news", f"<p>{sentences(n)}") for n in range(3)}
    whole = "".join(
        f"<h2><a href=/blog/{n}>Weekly news</a></h2><p>{sentences(n)}" for n in range(3)
    )
    routes = posts | {"/blog": page("Blog", f"<p>{sentences('about', 6)}{whole}")}
    assert chosen(job, serve, routes) == set(routes)


def test_a_site_that_is_all_noindex_loses_nothing(job, serve):
    routes = {f"/{n}": article(f"Page {n}", head=NOINDEX) for n in range(4)}
    assert chosen(job, serve, routes, head=NOINDEX) == set(routes)  # though three pages forgot it


def test_a_start_page_and_a_listed_url_stay(job, serve):
    listing = page("Fruit", quoting(ARTICLES))
    site = serve(ARTICLES | {"/": redirect("/fruit"), "/fruit": listing})
    site.routes["/apples"] = article("Apples", links(["/fruit", "/login"]))
    site.routes["/login"] = page("Log in", FORM)
    crawl(job, site)
    assert paths_in(job.folder / "out", site) == {"/fruit", *ARTICLES}
    job.sync([site.url("/login")])
    assert paths_in(job.folder / "out", site) == {"/fruit", "/login", *ARTICLES}


def test_an_edited_page_keeps_its_url_beside_an_old_copy_and_a_new_noindex(job, serve):
    site = serve(with_front_page(ARTICLES | {"/apples?oldid=17": article("Apples")}))
    crawl(job, site)
    assert len(list(job.crawler.changes(cursor="c", view="markdown"))) == 4
    site.routes["/apples"] = page("Apples", REPLY, head=NOINDEX)
    documents = crawl(job, site, refresh=True).documents
    assert (documents.added, documents.changed, documents.removed, documents.total) == (0, 1, 0, 4)
    changes = job.crawler.changes(cursor="c", view="markdown")
    assert [(each.url, each.change) for each in changes] == [(site.url("/apples"), "changed")]


def test_the_summary_and_explain_say_what_is_left_out(job, serve):
    routes = {f"/news/{n}": article(f"News {n}") for n in range(5)}
    routes |= {"/tag": page("Fruit", quoting(ARTICLES)), "/apples?x=1": article("Apples", "<p>New")}
    site = serve(with_front_page(ARTICLES | routes))
    sync = ("sync", site.url("/"), "--follow")
    said = job.cli(*sync, "--out", "out", "--as", "markdown").stdout.decode()
    assert "9 documents: 9 added, 0 changed, 0 removed." in said
    assert "Left out: 2 pages (1 duplicate, 1 listing)." in said
    assert "5  --exclude '/news/*'" in said
    said = job.cli("explain", site.url("/apples?x=1")).stdout.decode()
    assert (
        f"duplicate: it is the same as another page, or nearly\n  Document:  {site.url('/apples')}"
        in said
    )
    summary = json.loads(job.cli(*sync, "--exclude", "/news/*", "--json").stdout)["documents"]
    assert (summary["removed"], summary["total"]) == (5, 4)
    assert summary["left_out"] == {"duplicate": 1, "listing": 1}
    job.cli("sync", "--no-out")
    assert job.crawler.explain(site.url("/tag"), view="text").left_out.reason == "listing"


def test_a_folder_and_a_cursor_remember_their_switches(job, serve):
    routes = ARTICLES | {"/tag": page("Fruit", quoting(["/apples", "/pears"]))}
    site, out = serve(with_front_page(routes)), job.folder / "out"
    options = ("--out", "out", "--as", "text", "--all-pages", "--keep-removed")
    assert job.cli("sync", site.url("/"), "--follow", *options).code == 0
    assert len(list(job.crawler.changes(cursor="c", view="text", all_pages=True))) == 5
    del routes["/plums"]
    job.cli("sync", "--refresh")
    assert paths_in(out, site) == {"/tag", *PLAIN}
    assert len(list(job.crawler.changes(cursor="c", view="text"))) == 2
    job.cli("sync", "--no-all-pages")
    assert paths_in(out, site) == {"/tag", *PLAIN}
    job.cli("sync", "--no-keep-removed")
    assert {path.name for path in out.glob("127*/*")} == {"index.txt", "apples.txt", "pears.txt"}
    changes = job.crawler.changes(cursor="c", view="text", all_pages=False)
    assert [(each.url, each.change) for each in changes] == [(site.url("/tag"), "removed")]
    assert job.cli("export", "files", "raw", "--keep-removed").code == 2


@pytest.mark.parametrize("seed", range(3))
def test_the_choice_is_that_of_a_fresh_export_and_no_page_comes_back(job, serve, seed):
    every = ARTICLES | {"/tag": page("Fruit", quoting(ARTICLES)), "/x": article("X", head=NOINDEX)}
    every |= {f"/apples?post={n}": article("Apples", "<p>" + "Post " * n) for n in range(3)}
    every |= {"/t": article("Topic", REPLY), "/t/2": page("Post 2", REPLY, heading="Topic")}
    order, routes, gone, before = (
        random.Random(seed).sample(list(every), len(every)),
        {},
        set(),
        set(),
    )
    site = serve(every | {"/": lambda _: article("Home", links(routes))})
    for count in (2, 4, 6, 8, 10):
        routes |= dict.fromkeys(order[:count])
        crawl(job, site, refresh=True)
        now = paths_in(job.folder / "out", site)
        job.crawler.export("files", job.folder / str(count), view="markdown")
        assert now == paths_in(job.folder / str(count), site)
        assert not now & gone
        gone, before = gone | (before - now), now
    assert before == {"/t", *PLAIN}


def test_a_listed_page_is_compared_once_links_are_followed(job, serve):
    copy = page("Apples", f"<p>{sentences('Apples')}<p>Print view")
    site = serve(with_front_page(ARTICLES | {"/apples?print=1": copy}))
    job.settings |= {"out": str(job.folder / "out"), "view": "markdown"}
    job.crawler.sync(Source(list=str(job.list([site.url("/apples")]))))
    crawl(job, site)
    assert paths_in(job.folder / "out", site) == PLAIN
