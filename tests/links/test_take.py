"""A source that takes only text."""

import json
from itertools import product
from urllib.parse import parse_qs

import pytest

from crawler import Source
from tests.conftest import wait_for
from tests.support.pages import NOINDEX, article, links, page, paths_in, sentences, with_front_page
from tests.support.site import Reply

MARKDOWN = ("--follow", "--out", "out", "--as", "markdown")


def crawl(job, site, **options):
    job.settings |= {"out": str(job.folder / "out"), "view": "markdown"}
    job.crawler.sync(Source(url=site.url("/"), follow=True, **options))
    return paths_in(job.folder / "out", site) - {"/"}


def wiki(serve, count=30, head=""):
    routes = {}
    for n in range(count):
        views = (
            f"<a href=/a{n}?do=edit>Edit</a> <a href=/a{n}/history>History</a><img src=/a{n}.png>"
        )
        routes[f"/a{n}"] = article(
            f"Article {n}", views, head=head + "<link rel=alternate href=/feed>"
        )
    site = serve(with_front_page(routes, head))
    for n in range(count):
        site.routes[f"/a{n}?do=edit"] = page(
            f"Editing Article {n}", "<p>Please log in to edit any page."
        )
        site.routes[f"/a{n}/history"] = article(f"History {n}", head=NOINDEX)
    return site, set(routes)


def test_a_new_site_for_text_is_spared_its_assets_and_views(job, serve):
    site, articles = wiki(serve)
    said = job.cli("sync", site.url("/"), *MARKDOWN).text
    assert articles <= set(site.targets)
    assert len(site.targets) == 1 + 30 + 8 + 8
    assert "Not asked for: 75 links (44 shape, 31 not_text)" in said
    site.log.clear()
    assert json.loads(job.cli("sync", "--refresh", "--json").stdout)["not_asked"]["shape"] == 44
    assert len(site.targets) == 47
    spared = next(f"/a{n}/history" for n in range(30) if not site.hits(f"/a{n}/history"))
    explained = job.cli("explain", site.url(spared))
    assert "was not asked for: the URLs of its shape" in explained.text
    assert f"Found on:  {site.url(spared.removesuffix('/history'))}" in explained.text
    assert (
        "`crawler sync --take everything` fetches them"
        in job.cli("export", "warc", "a.warc.gz").text
    )


@pytest.mark.parametrize(
    "later",
    [
        ("--take", "everything"),
        ("--out", "copy", "--as", "offline"),
        ("--fail-on", "failed"),
        ("URL", "--handler", "h.py:handle"),
    ],
)
def test_what_needs_the_rest_fetches_it_for_good(job, serve, later):
    site, _ = wiki(serve, 9)
    (job.folder / "h.py").write_text("def handle(page):\n    yield {}\n")
    job.cli("sync", site.url("/"), *MARKDOWN)
    summary = job.cli("sync", *[site.url("/") if w == "URL" else w for w in later], "--json")
    assert {*site.routes, "/a8.png", "/feed"} <= {"/robots.txt", *site.targets}
    assert json.loads(summary.stdout)["not_asked"] == {}


def test_a_stored_source_keeps_taking_everything(job, serve):
    site, _ = wiki(serve, 9)
    job.cli("sync", site.url("/"), "--follow", "--max-depth", "0")
    job.cli("sync", site.url("/"), *MARKDOWN, "--max-depth", "5")
    assert set(site.routes) <= {"/robots.txt", *site.targets}
    job.cli("sync", "--take", "text")
    assert job.row(site.url("/a1.png")).delisted
    assert job.cli("sync", site.url("/a1"), "--take", "text").code == 2


def test_links_to_single_posts_and_sort_orders_cost_a_few_requests(job, serve):
    posts = "".join(f"<p><a href=?post={n}>#{n}</a> {sentences(n, 1)}" for n in range(110))
    orders = [f"?sort={a},{b}" for a, b in product("abcdefghijklmno", repeat=2)]

    def answer(request):
        if request.target.startswith("/topic"):
            return page("Topic", posts)
        rows = sorted(range(20), key=lambda n: hash((n, request.target)))
        cells = "".join(f"<tr><td>Star {n}<td>{n * 7}" for n in rows)
        return page("Stars", f"<table>{cells}</table>{links(orders)}")

    site = serve({"/": article("Home", links(["/topic", "/stars"]))}, default=answer)
    assert crawl(job, site) == {"/topic", "/stars"}
    assert len(site.targets) < 35


def test_no_page_is_missed_behind_links_that_all_look_alike(job, serve):
    def answer(request):
        query = {name: int(values[0]) for name, values in parse_qs(request.target[2:]).items()}
        if "id" in query:  # all have one title, and no heading of their own
            return page("Entry", f"<p>{sentences(query['id'])}")
        number = query.get("page", 0)
        entries = links([f"/?id={number * 5 + n}" for n in range(5)], "Read more")
        return page("Entries", entries + links([f"/?page={number + 1}"] * (number < 29), "Next"))

    assert {f"/?id={n}" for n in range(150)} <= crawl(job, serve(default=answer))


def test_a_shape_goes_on_where_most_pages_are_missing_or_fail(job, serve):
    routes = {f"/a{n}": article(f"A{n}", f"<a href=/a{n}/talk>Talk</a>") for n in range(40)}
    site = serve(with_front_page(routes))
    site.routes |= {"/a17/talk": article("Talk"), "/a3/talk": 403}
    assert "/a17/talk" in crawl(job, site)


def test_a_site_that_is_all_noindex_is_taken_whole(job, serve):
    routes = {f"/p/{n}": article(f"Page {n}", head=NOINDEX) for n in range(30)}
    site = serve(routes | {"/": article("Home", links(routes, "More"), head=NOINDEX)})
    assert crawl(job, site) == set(routes)


def test_files_are_taken_if_they_can_be_documents(job, serve):
    text = Reply(sentences("notes"), headers={"Content-Type": "text/plain"})
    routes = {f"/f/{n}.txt": text for n in range(20)} | {"/next.config.js": article("Config")}
    more = links([*routes, "/a.zip"], "Download") + "<embed src=/e.pdf><script src=/s.js></script>"
    site = serve(routes | {"/": article("Home", more)})
    crawl(job, site)
    assert set(site.targets) == {"/", "/e.pdf", *routes}


def test_a_shape_that_begins_to_give_is_followed_again(job, serve):
    site, _ = wiki(serve, 12)
    crawl(job, site)
    site.routes |= {f"/a{n}/history": article(f"Story {n}") for n in range(12)}
    job.sync(refresh=True)
    assert {f"/a{n}/history" for n in range(12)} <= paths_in(job.folder / "out", site)


def test_shapes_take_the_place_of_the_trap_budgets(job, serve):
    def answer(request):
        if request.target.startswith("/calendar"):
            year, month = map(int, request.target.split("/")[2:])
            following = f"/calendar/{year + month // 12}/{month % 12 + 1:02}"
            return page(f"May {year}", "<p>Nothing is planned." + links([following], "Next"))
        number = int(request.target.partition("=")[2])
        children = [f"/w?title={n}" for n in range(number * 40 + 1, number * 40 + 41) if n < 1100]
        return article(f"Article {number}", links(children, "See"))

    site = serve({"/": article("Home", links(["/calendar/2030/01", "/w?title=0"]))}, default=answer)
    summary = job.crawler.sync(Source(url=site.url("/"), follow=True, take="text"))
    assert sum(target.startswith("/w") for target in set(site.targets)) == 1100
    assert sum(target.startswith("/calendar") for target in site.targets) < 40
    assert not [note for note in summary.notes if "The rule" in note]


def test_max_pages_is_filled_and_run_lets_links_in_too(job, serve):
    routes = {f"/p/{n}": article(f"Page {n}") for n in range(40)}
    site = serve(routes | {"/": article("Home", links(routes, "More"))})
    assert len(crawl(job, site, max_pages=21)) == 20
    job.start("run", site.url("/"), "--max-pages", "100")
    wait_for(lambda: set(routes) <= set(site.targets))


def test_links_to_single_posts_wait_even_if_they_bear_their_topics_name(job, serve):
    topics = {f"/topic/t-{n}": article(f"Topic {n}") for n in range(30)}
    latest = "".join(f"<p><a href='{path}?post=1'>Re: {path}</a>" for path in topics)
    site = serve(topics | {"/": article("Home", latest + links(topics))})
    site.routes |= {f"{path}?post=1": reply for path, reply in topics.items()}
    assert crawl(job, site) == set(topics)
    assert len(set(site.targets)) == 1 + 30 + 8


def test_a_listing_whose_pages_name_their_order_is_followed_to_its_end(job, serve):
    def answer(request):
        if request.target.startswith("/i/"):
            return article(f"Issue {request.target}")
        query = parse_qs(request.target.partition("?")[2])
        number, order = int(query.get("page", [1])[0]), query.get("sort", ["a"])[0]
        issues = links([f"/i/{number * 3 + n}" for n in range(3)] if order == "a" else ["/i/3"])
        orders = links([f"/list?page={number}&sort={by}" for by in "bcdefghijk"], "Sort")
        following = links([f"/list?page={number + 1}&sort={order}"] * (number < 30), "Next")
        return page("Issues", issues + orders + following)

    site = serve({"/": article("Home", links(["/list"]))}, default=answer)
    assert {f"/i/{n}" for n in range(3, 93)} <= crawl(job, site)
    assert len(set(site.targets)) < 250  # of 421


@pytest.mark.parametrize("label", ["Read more", None])
def test_a_shape_whose_first_pages_are_empty_loses_no_later_one(job, serve, label):
    routes = {f"/show?id={n}": page("Entry", "<p>Withdrawn") for n in range(10)}
    wanted = {f"/show?id={n}": page("Entry", f"<p>{sentences(n)}") for n in range(10, 80)}
    site = serve(routes | wanted | {"/": article("Home", links(routes | wanted, label))})
    assert set(wanted) <= crawl(job, site)


def test_a_staging_site_is_taken_whole_though_some_pages_are_canonical(job, serve):
    def staged(path, more="", is_canonical=False):
        head = f"<link rel=canonical href={path}>" * is_canonical
        return article(f"Page {path}", more, head=head, headers={"X-Robots-Tag": "noindex"})

    routes = {f"/p/{n}": staged(f"/p/{n}") for n in range(30)}
    routes |= {path: staged(path, is_canonical=True) for path in ("/a", "/b")}
    site = serve(routes | {"/": staged("/", links(routes, "More"), is_canonical=True)})
    assert crawl(job, site) == set(routes)


@pytest.mark.parametrize(
    "own",
    ["<p>Length: {0}0 mm", "<p>Grade {1}", "<img src=/{0}.jpg>", "<iframe src=/t{0}></iframe>"],
)
def test_pages_that_differ_only_in_a_line_or_a_picture_are_all_asked_for(job, serve, own):
    routes = {f"/p?id={n}": article("Screw", own.format(n + 50, chr(65 + n))) for n in range(20)}
    site = serve(routes | {"/": article("Home", "<p>Length: 1 mm" + links(routes, "Details"))})
    crawl(job, site)
    assert set(routes) <= set(site.targets)


def test_a_clock_and_an_echo_of_the_url_earn_no_requests(job, serve):
    def answer(request):
        views = links([f"/?view={n}" for n in range(40)], "View")
        clock = f"<p>Made in {len(site.targets)} ms<p>{request.target}"
        return article("Home", f"<p>{sentences('a')}<p>{sentences('b')}{clock}{views}")

    crawl(job, site := serve(default=answer))
    assert len(site.targets) < 15


@pytest.mark.parametrize(
    ("path", "head"), [("/all?page=", NOINDEX), ("/all?after=x", ""), ("/all?p=", "")]
)
def test_an_archive_is_followed_to_its_oldest_article(job, serve, path, head):
    routes = {f"/a{n}": article(f"Article {n}") for n in range(48)}
    site = serve(routes | {"/": article("Home", links([*list(routes)[:40], f"{path}1"]))})
    for n in range(1, 25):
        listed = links([f"/a{2 * n - 2}", f"/a{2 * n - 1}"]) + links([f"{path}{n + 1}"], "Older")
        site.routes[f"{path}{n}"] = page("Archive", listed, head=head)
    assert crawl(job, site) == set(routes)
