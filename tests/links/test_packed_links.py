"""Links as packed lists of ids: their size, and all that is worked out from them."""

import random
from collections import Counter
from contextlib import closing

import pytest

from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query.links import count_links_to
from tests.scenarios.test_sites import changes, follow, listed, page
from tests.support.format_1 import as_format_1
from tests.support.site import html

PAGES = 600


def index_size(job):
    with job.crawler.reading() as db:
        return db.value(
            """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        )


@pytest.mark.parametrize(
    ("shared", "own", "shared_outside", "own_outside"),
    [(280, 20, 0, 0), (0, 300, 0, 0), (100, 0, 200, 0), (0, 100, 0, 200)],
)
def test_a_page_of_300_links_takes_at_most_2500_bytes(
    job, serve, shared, own, shared_outside, own_outside
):
    def outside(chance, count):
        return [f"https://other.test/{chance.randbytes(20).hex()}" for _ in range(count)]

    def route(request):
        chance = random.Random(request.target)
        return page(
            *menu, *chance.sample(paths, own), *outside(chance, own_outside), text=request.target
        )

    chance = random.Random(1)
    paths = [f"/articles/{chance.randbytes(12).hex()}.html" for _ in range(PAGES)]
    menu = paths[:shared] + outside(chance, shared_outside)
    site = serve({"/": page()}, default=route)
    follow(job, site.url("/"))
    empty = index_size(job)

    site.routes["/"] = page(*paths)
    assert job.sync().fetched == PAGES + 1

    assert (index_size(job) - empty) / PAGES <= 2500


@pytest.mark.parametrize("seed", range(2))
def test_referrers_delisting_and_counts_agree_with_the_site_as_it_changes(job, serve, seed):
    chance, paths = random.Random(seed), ["/", *(f"/{n}" for n in range(60))]
    links = {path: ["/menu", "/gone", *chance.sample(paths, 3)] for path in paths} | {"/menu": []}

    def route(request):
        named = (f"{path}?utm_source=x" for path in links[request.target])
        return page(*named, "https://other.test/", text=request.target)

    site = serve({"/gone": 404}, default=route)
    for _ in range(4):
        follow(job, site.url("/"), refresh=True)
        reached = ["/"]
        for path in reached:
            reached += [link for link in links.get(path, ()) if link not in reached]
        assert listed(job, site) == set(reached)
        rows = list(job.crawler.urls())
        in_order = [row.url.removeprefix(site.origin) for row in rows]
        for path, row in zip(in_order, rows, strict=True):
            linking = [
                p for p in in_order if p in reached and p != path and path in links.get(p, ())
            ]
            assert row.found_on == site.urls(linking[:20])
        for chosen in ({"/menu", "/gone"}, {"/1", "/2", "/3"}):
            counts = Counter(
                p for p in reached for link in set(links.get(p, ())) - {p} if link in chosen
            )
            assert link_counts(job, site, chosen) == counts
        for path in chance.sample([p for p in paths[1:] if p in reached], len(reached) // 3):
            links[path] = chance.sample(["/menu", "/gone", *paths], 2)


def link_counts(job, site, paths):
    with closing(Database.read(Layout(job.store))) as db:
        chosen = f"SELECT id FROM urls WHERE url IN {tuple(site.urls(paths))}"
        count_links_to(db, chosen, [])
        counts = db.execute("SELECT url, links FROM link_counts JOIN urls ON id = page")
    return {url.removeprefix(site.origin): count for url, count in counts}


def test_dropping_a_source_lets_other_pages_into_found_on(job, serve):
    site = serve({f"/{s}/": page(*range(25), text=s) for s in "ab"} | {"/logo": "png"})
    site.routes |= {f"/{s}/{n}": html(f"{s}{n}<img src=/logo>") for s in "ab" for n in range(25)}
    follow(job, site.url("/a/"))
    follow(job, site.url("/b/"))
    job.crawler.drop(site.url("/a/"))
    assert job.row(site.url("/logo")).found_on == site.urls([f"/b/{n}" for n in range(20)])


def test_a_new_scope_delists_nothing_that_it_reaches_by_other_links(job, serve):
    site = serve({"/": page("hub"), "/hub": page("a", "b"), "/x": page(text="x")})
    site.routes |= {"/a": page("x", text="a"), "/b": page("x", text="b")}
    job.sync(site.urls(["/b"]))
    job.crawler.drop(str(job.folder / "urls.txt"))
    follow(job, site.url("/"), exclude=("/b",))
    cursor = job.crawler.status().events
    site.log.clear()

    follow(job, site.url("/"), exclude=("/a",))

    assert changes(job, cursor) == [("added", site.url("/b")), ("removed", site.url("/a"))]
    assert site.targets == ["/"]


def test_a_shorter_way_to_a_page_brings_its_links_within_max_depth(job, serve):
    site = serve({"/": page("a", "z"), "/a": page("b"), "/b": page("c"), "/c": "c", "/z": "z"})
    follow(job, site.url("/"), max_depth=2)
    site.routes["/"] = page("a", "z", "b")
    job.sync()
    assert listed(job, site) == {"/", "/a", "/b", "/c", "/z"}


@pytest.mark.parametrize("external", ["ignore", "check"])
def test_nofollow_stops_new_links_and_withdraws_none(job, serve, external):
    site = serve({"/": page("a"), "/a": page("b"), "/b": page("c"), "/c": page("b", text="c")})
    follow(job, site.url("/"), external=external)
    site.routes["/a"] = html("<a rel=nofollow href=b><a rel=nofollow href=new>")
    job.sync(refresh=True)
    assert listed(job, site) == {"/", "/a", "/b", "/c", *["/new"] * (external == "check")}

    site.routes["/a"] = html("<p>")
    job.sync(refresh=True)
    assert listed(job, site) == {"/", "/a"}


def test_links_without_bodies_come_whole_from_format_1(job, serve):
    leaves = [f"/{n}" for n in range(250)]
    site = serve({"/": page("hub"), "/hub": page(*leaves, "later"), "/later": "later"})
    site.routes |= {leaf: page("hub?utm_source=x", text=leaf) for leaf in leaves}
    job.settings["fetch.bodies"] = False
    follow(job, site.url("/"), exclude=("/later",))
    before = {row.url: row.found_on for row in job.crawler.urls()}

    as_format_1(job.store)

    assert {row.url: row.found_on for row in job.crawler.urls()} == before
    site.log.clear()
    follow(job, site.url("/"), max_depth=9)
    assert sorted(site.targets) == ["/", "/later"]
    assert listed(job, site) == {"/", "/hub", "/later", *leaves}
