"""However a site came to be as it is, the store holds what a fresh crawl of it would."""

import json
import os
import random
import re
import time

import pytest

from crawler import Selector
from crawler.content import pagination
from tests.conftest import Job, wait_for
from tests.scenarios.test_sites import changes, follow, listed, page
from tests.support.running import WallClock, start_running
from tests.support.site import Reply, html, redirect


def test_a_page_that_moves_down_takes_its_children_beyond_max_depth(job, serve):
    site = serve(
        {"/": page("a", "hub"), "/a": page("child"), "/hub": page(text="h")},
        default=lambda r: r.target,
    )
    follow(job, site.url("/"), max_depth=2)
    site.routes |= {"/": page("hub"), "/hub": page("a"), "/a": page("child", "new")}
    job.sync(refresh=True)
    assert listed(job, site) == {"/", "/hub", "/a"}


def test_the_newest_articles_get_the_places_that_old_ones_leave(job, serve):
    site = serve(default=lambda request: page(text=request.target))
    for day in range(3):
        articles = [f"/a{n}" for n in range(10 * day, 10 * day + 20)]
        site.routes["/"] = page(*articles)
        follow(job, site.url("/"), max_pages=21)
        assert listed(job, site) == {"/", *articles}
    assert job.crawler.status().stopped_links == []


def test_a_nearer_page_takes_the_place_of_a_deeper_one(job, serve):
    site = serve({"/": page("a"), "/a": page("deep")}, default=lambda request: request.target)
    follow(job, site.url("/"), max_pages=3)
    site.routes["/"] = page("a", "b")
    job.sync()
    assert listed(job, site) == {"/", "/a", "/b"}
    assert job.crawler.status().stopped_links[0]["links"] == 1


def test_a_slow_page_near_the_start_costs_no_request_beyond_the_limit(job, serve):
    routes = {"/": page("slow", "a"), "/a": page("b"), "/b": page("c", "d")}
    site = serve(
        routes | {"/slow": html(page("x", "y").body, delay=0.5)},
        default=lambda request: request.target,
    )
    job.settings["politeness.rate"] = 100  # so that each URL has a visit of its own
    follow(job, site.url("/"), max_pages=6)
    assert sorted(site.targets) == ["/", "/a", "/b", "/slow", "/x", "/y"]


@pytest.mark.parametrize(
    "style", ["?page={}", "page/{}/", "{}", "list-{}.html", "?cursor=x{}", "header"]
)
def test_a_listing_that_changed_makes_its_next_pages_due(job, serve, style):
    items = [f"/item-{letter}" for letter in "abcdefghi"]
    paths = ["/", *("/" + style.replace("header", "more-{}x").format(n) for n in (2, 3, 4))]

    label = "Next »" if style.startswith(("list", "?cursor")) else "…"

    def route(request):
        if request.target not in paths:
            return request.target
        n = paths.index(request.target)
        body = page(*items[3 * n : 3 * n + 3]).body
        if 3 * n + 3 >= len(items):
            return html(body)
        if style == "header":
            return html(body, headers={"Link": f'<{paths[n + 1]}>; rel="next"'})
        return html(f'{body}<a {"rel=next" * (style == "{}")} href="{paths[n + 1]}">{label}</a>')

    site = serve(default=route)
    follow(job, site.url("/"))
    items.insert(0, "/item-new")
    site.log.clear()

    job.sync()

    assert listed(job, site) == {*paths, *items}
    assert sorted(site.targets) == sorted([*paths, "/item-new"])
    assert "removed" not in dict(changes(job))


@pytest.mark.parametrize(
    ("url", "link", "says_next", "is_next"),
    [
        ("/shop", "/shop?sort=a&offset=20", False, True),
        ("/catalogue/page-2.html", "/catalogue/page-3.html", False, True),
        ("/list?page=3", "/list?page=2", False, False),
        ("/api?after=x", "/api?after=y", True, True),
        ("/guide/intro.html", "/guide/setup.html", True, False),
        ("/p/7", "/p/8", False, False),
        ("/", "/homepage2", False, False),
    ],
)
def test_which_links_are_next_pages(url, link, says_next, is_next):
    url, link = f"https://a.test{url}", f"https://a.test{link}"
    assert bool(pagination.next_pages(url, [link], [link] * says_next, [])) == is_next


def test_a_ring_of_next_pages_that_always_change_ends_under_run(job, serve):
    def route(request):
        following = int(request.target.partition("=")[2] or 1) % 3 + 1
        return html(f'<a rel=next href="/?page={following}">more</a> {len(site.log)}')

    site = serve(default=route)
    follow(job, site.url("/"))
    site.log.clear()
    WallClock(job).shift(24 * 3600)
    start_running(job)
    wait_for(lambda: len(set(site.targets)) == 4)
    time.sleep(1)
    assert len(site.targets) <= 12


def test_an_empty_list_can_be_followed(job):
    assert job.cli("sync", job.list([]), "--follow").code == 0


def test_a_new_scope_reads_the_pages_that_were_never_read(job, serve):
    site = serve({"/": page("data.json"), "/data.json": "[1]", "/item": "one"})
    follow(job, site.url("/"))
    handler = job.folder / "items.py"
    handler.write_text("def items(page):\n    if 'json' in page.url:\n        yield '/item'\n")
    follow(job, site.url("/"), handler=f"{handler}:items")
    assert listed(job, site) == {"/", "/data.json", "/item"}
    assert site.hits("/data.json") == 1


def test_a_source_leaves_the_config_with_its_handler(job, serve):
    site = serve(default=lambda request: page(*range(30), text=request.target))
    (job.folder / "h.py").write_text("def a(page): pass\ndef b(page): pass\n")
    a, b = (
        f'[[source]]\nurl = "{site.url(f"/{name}/")}"\nfollow = true\nhandler = "h.py:{name}"\n'
        for name in "ab"
    )
    for sources in (a + b, b):
        (job.folder / "crawler.toml").write_text(sources)
        assert job.cli("sync").code == 0
    assert {path[:3] for path in listed(job, site)} == {"/b/"}


def test_a_running_crawler_sweeps_while_it_fetches(job, serve):
    site = serve(
        {"/": page("a", "x"), "/a": page(text="a")}, default=lambda request: request.target
    )
    follow(job, site.url("/"))
    job.settings["revisit.fetched"] = "200ms"
    start_running(job)
    site.routes |= {"/": page("a", "b"), "/a": page("y", text="a")}
    wait_for(lambda: listed(job, site) == {"/", "/a", "/b", "/y"})
    wait_for(lambda: job.row(site.url("/y")).found_on == [site.url("/a")])


class RandomSite:
    def __init__(self, chance):
        self.chance, self.count = chance, 0
        self.links, self.moved, self.text = {"/": []}, {}, {"/": self.words()}
        self.never_linked = set()
        for _ in range(30):
            self.add()
        for _ in range(15):
            self.relink()

    def words(self):
        return " ".join(self.chance.randbytes(4).hex() for _ in range(40))

    def pick(self):
        return self.chance.choice(sorted(self.links.keys() - self.never_linked))

    def new_path(self):
        self.count += 1
        return f"/{self.chance.choice('abc')}{self.count}x"

    def add(self):
        self.links[self.pick()].append(path := self.new_path())
        self.links[path], self.text[path] = [], self.words()
        if self.chance.random() < 0.25:
            self.never_linked.add(path)

    def delete(self):
        """A gone page keeps its links, so only one that never had any stays linked."""
        path = self.chance.choice(sorted(self.links.keys() - {"/", *self.moved.values()}))
        del self.links[path]
        for links in self.links.values() if path not in self.never_linked else ():
            links[:] = [link for link in links if link != path]

    def move(self):
        old = self.chance.choice(sorted(self.links.keys() - {"/", *self.moved.values()}))
        self.moved[old] = new = self.new_path()
        self.links[new], self.text[new] = self.links.pop(old), self.text[old]
        self.links[self.pick()].append(new)

    def relink(self):
        links = self.links[self.pick()]
        if links and self.chance.random() < 0.6:
            link = links.pop(self.chance.randrange(len(links)))
            self.links[self.pick()] += [link] * self.chance.randrange(2)
        else:
            links.append(self.chance.choice(sorted(self.links)))

    def rewrite(self):
        self.text[self.pick()] = self.words()

    def edit(self):
        for _ in range(6):
            self.chance.choice([self.add, self.delete, self.move, self.relink, self.rewrite])()

    def route(self, request):
        if (path := request.target) in self.moved:
            return redirect(self.moved[path], 301)
        if path not in self.links:
            return Reply(status=404)
        links = "".join(f'<li><a href="{link}">{link}</a>' for link in self.links[path])
        body = f"<title>{path}</title><main><h1>{path}</h1><p>{self.text[path]}</p><ul>{links}</ul></main>"
        return html(body, delay=0.03 * path.startswith("/a"))

    def depths(self):
        depths = {"/": 0}
        for path in (order := ["/"]):
            for link in self.links.get(self.moved.get(path, path), ()):
                if link not in depths:
                    depths[link] = depths[path] + 1
                    order.append(link)
        return depths


def documents(folder):
    """Each file's text without what names its body, but for those that are marked as removed."""
    rows = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    removed = {row["path"] for row in rows if row.get("removed")}
    texts = {
        str(file.relative_to(folder)): file.read_text() for file in folder.glob("[!.]*/**/*.md")
    }
    return {
        name: re.sub(r"(?m)^(?:fetched_at|sha256): .*", "", text)
        for name, text in texts.items()
        if name not in removed
    }


def consume(job, held):
    for change in job.crawler.changes(cursor="consumer"):
        held.pop(change.url, None)
        if change.change != "removed":
            held[change.url] = change.sha256
    return held


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "2"))))
def test_after_edits_and_kills_a_store_equals_a_fresh_crawl(job, serve, seed, tmp_path_factory):
    chance = random.Random(seed)
    model = RandomSite(random.Random(seed))
    site, clock, held = serve(default=model.route), WallClock(job), {}
    most_depth, most_pages = [None, 3][seed % 2], [None, 14][seed // 2 % 2]
    limits = [f"--max-depth={most_depth}"] * bool(most_depth) + [
        f"--max-pages={most_pages}"
    ] * bool(most_pages)
    sync = ("sync", site.url("/"), "--follow", *limits, "--out", "out", "--as", "markdown")
    assert job.cli(*sync).code == 0
    for _ in range(3):
        model.edit()
        asked, process = len(site.log) + chance.randrange(1, 25), job.start(*sync, "--refresh")
        wait_for(lambda: len(site.log) >= asked or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() * 0.1)
        process.kill()
        process.wait()
        consume(job, held)
    for hours in (1, 2.1):
        clock.shift(hours * 3600)
        assert job.cli(*sync, "--refresh").code == 0
    fresh = Job(tmp_path_factory.mktemp("fresh"))
    assert fresh.cli(*sync).code == 0

    depths = {path: depth for path, depth in model.depths().items() if depth <= (most_depth or 99)}
    for each in (job, fresh):
        assert (
            sorted(depths[path] for path in listed(each, site))
            == sorted(depths.values())[:most_pages]
        )
    ours, theirs = consume(job, held), consume(fresh, {})
    good = job.crawler.urls(Selector(state=("fetched", "unchanged")))
    assert ours == {row.url: row.sha256 for row in good if not row.delisted}
    if listed(job, site) == listed(fresh, site):
        assert ours == theirs
        assert documents(job.folder / "out") == documents(fresh.folder / "out") != {}
    assert job.crawler.verify().problems == []
