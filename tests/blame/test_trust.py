"""The four rules of trust, each on the walls and the real changes that are met in the field."""

import json
import random
import secrets

import pytest

from crawler import Selector, Source
from tests.conftest import wait_for
from tests.support.pages import article
from tests.support.running import WallClock, get, start_running, start_serving, stop
from tests.support.site import html, redirect
from tests.support.spells import changes, standing
from tests.support.walls import PNG, UTF8, Shop, typed

HOUR, DAY = 3600, 86400


class Served:
    """While `wall` is set, it answers in place of `answer`, unless it gives None."""

    def __init__(self, job, serve, answer):
        self.job, self.answer, self.wall = job, answer, None
        self.site = serve(default=lambda r: (self.wall and self.wall(r)) or self.answer(r))
        self.url = self.site.url
        job.settings["out"] = str(job.folder / "out")

    def asked(self, action):
        before = len(self.site.requests)
        action()
        return self.site.targets[before:]

    def rejected(self):
        return {url for url, (state, _) in self.job.states().items() if state == "rejected"}


def crawled(job, serve, way="followed", **more):
    served = Served(job, serve, shop := Shop(**more))
    if way == "followed":
        job.crawler.sync(Source(url=served.url("/"), follow=True))
    else:
        job.sync(map(served.url, shop.titles))
    return shop, served


def listed(job):
    return sum(not row.delisted for row in job.crawler.urls())


def notice(title, text):
    return html(f"<html><title>{title}</title><h1>{title}</h1><p>{text}</p></html>", headers=UTF8)


def challenge(request):
    return notice("Just a moment…", " ".join(secrets.token_urlsafe(9) for _ in range(7)))


def parked(request):
    words = [
        secrets.token_hex(4).translate(str.maketrans("0123456789", "ghijklmnop")) for _ in range(12)
    ]
    return notice(
        "Parked", "Related searches: " + "".join(f"<a href='/{w}'>{w}</a> " for w in words)
    )


def consent(request):
    if request.target.startswith("/wartung"):
        return notice("Wartung", f"Gleich geht es weiter zu {request.target}")
    return None if request.target == "/" else redirect(f"/wartung?next={request.target}")


def nginx(request):
    return notice("Welcome to nginx!", "The server works.") if request.target == "/" else 404


def slow_down(request):
    is_struck = request.target in ("/s0/p3", "/s1/p7", "/s2/p1", "/s2/p19")
    return notice("Slow down", f"Request {secrets.token_hex(8)}") if is_struck else None


WALLS = [challenge, parked, consent, nginx, slow_down]


def run_through(job, served, rounds):
    """`run`, with each URL falling due by itself, until it has made so many requests or pauses."""
    job.settings |= {"revisit.fetched": "1s", "revisit.adaptive": False}
    process, before = start_running(job), len(served.site.requests)
    wait_for(lambda: len(served.site.requests) > before + rounds or job.logs("host.paused"))
    stop(process)
    del job.settings["revisit.fetched"], job.settings["revisit.adaptive"]


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize(
    ("way", "command"), [("followed", "sync"), ("list", "sync"), ("followed", "run")]
)
def test_a_wall_replaces_nothing_and_one_sync_heals_it(job, serve, wall, way, command):
    _, served = crawled(job, serve, way)
    before, seen, served.wall = standing(job), changes(job), wall
    if command == "run":
        run_through(job, served, 150)
        lines = job.crawler.status().doubts
    else:
        lines = job.sync(refresh=True).notes
    assert any("held" in line and "crawler mark real" in line for line in lines)
    assert (changes(job), standing(job)[1]) == (seen, before[1])

    served.wall = None
    summary = job.sync()
    assert (standing(job), changes(job)) == (before, seen)
    assert (summary.removed, job.crawler.status().doubts) == (0, [])
    assert served.asked(job.sync) == ["/"] * (way == "followed")
    assert job.crawler.verify().problems == []


def picture(seed, size=2000):
    return typed(PNG + random.Random(seed).randbytes(size), "image/png")


FILES = {
    "json": (
        lambda r: typed(
            json.dumps({"ok": 1, "id": r.target, "rows": [r.target] * 9}), "application/json"
        ),
        lambda r: typed(json.dumps({"ok": 1, "error": "upstream timeout"}), "application/json"),
    ),
    "json envelope": (
        lambda r: typed(
            json.dumps({"at": f"{r.target}-17:00", "data": [r.target]}), "application/json"
        ),
        lambda r: typed(
            json.dumps({"at": secrets.token_hex(9) + "1", "data": None, "error": "x"}),
            "application/json",
        ),
    ),
    "picture": (lambda r: picture(r.target), lambda r: picture("over quota", 1900)),
    "xml": (
        lambda r: typed(
            f"<?xml version='1.0'?>\n<feed><item>{r.target}</item>{'<a/>' * 20}</feed>", "text/xml"
        ),
        lambda r: typed(
            f"<?xml version='1.0'?>\n<Error><Code>SlowDown</Code><Id>{secrets.token_hex(8)}1</Id></Error>",
            "text/xml",
        ),
    ),
    "csv": (
        lambda r: typed(f"day,value\n1,{r.target}\n2,7\n", "text/csv"),
        lambda r: typed(f"Kontingent erschöpft ({secrets.token_hex(8)}1)", "text/csv"),
    ),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(("command", "share"), [("sync", 2), ("run", 1), ("run", 2)])
def test_an_error_never_replaces_a_data_file(job, serve, kind, command, share):
    answer, error = FILES[kind]
    served = Served(job, serve, answer)
    job.sync(served.url(f"/{n}") for n in range(30))
    before, seen = standing(job), changes(job)
    served.wall = lambda request: None if int(request.target[1:]) % share else error(request)
    if command == "run":
        run_through(job, served, 70)
    else:
        assert job.sync(refresh=True).rejected == 15
    assert changes(job) == seen
    served.wall = None
    job.sync()
    assert (standing(job), changes(job)) == (before, seen)


@pytest.mark.parametrize("kind", ["json", "picture"])
def test_a_believed_answer_is_withdrawn_when_others_come_to_share_it(job, serve, kind):
    answer, error = FILES[kind]
    served = Served(job, serve, answer)
    job.sync(served.url(f"/{n}") for n in range(9))
    before = standing(job)
    struck = []
    served.wall = lambda request: error(request) if request.target in struck else None
    for path in ("/1", "/2", "/3"):
        struck.append(path)
        job.sync(refresh=True, selector=Selector(url=path))
    assert standing(job)[1] == before[1]
    assert served.rejected() == set(served.site.urls(["/1", "/2", "/3"]))
    served.wall = None
    job.sync()
    assert standing(job) == before
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize("way", ["followed", "list"])
@pytest.mark.parametrize("ends_at", [40, 10**6])
def test_a_wall_in_a_first_crawl_is_mended_by_the_next_sync(job, serve, way, ends_at):
    served = Served(job, serve, shop := Shop())

    def wall(request):
        text = f"Bitte versuchen Sie es später. Kennung {secrets.token_hex(8)}1"
        return notice("Störung", text) if 20 < len(served.site.requests) <= ends_at else None

    served.wall = wall
    source = (
        Source(url=served.url("/"), follow=True)
        if way == "followed"
        else job.list(map(served.url, shop.titles))
    )
    job.crawler.sync(source)
    assert job.crawler.status().doubts
    served.wall = None
    job.sync()
    assert {path: job.crawler.body(served.url(path)).decode() for path in shop.titles} == {
        path: shop.page(path) for path in shop.titles
    }
    assert job.crawler.status().doubts == []
    assert served.asked(job.sync) == ["/"] * (way == "followed")


def test_pages_that_are_alike_for_good_cost_one_request_a_sync_for_three_days(job, serve):
    clock, served = WallClock(job), Served(job, serve, shop := Shop(pages=5))
    served.wall = lambda r: (
        notice("Keine Berechtigung", "Nur für Mitglieder.") if "?" in r.target else None
    )
    job.sync(map(served.url, [*shop.titles, *(f"{leaf}?edit" for leaf in shop.leaves), "/s0/"]))
    job.sync()
    assert served.rejected() == set()
    assert len(served.asked(job.sync)) == 1
    clock.shift(3.1 * DAY)
    job.cli("sync")
    assert served.asked(lambda: job.cli("sync")) == []


# Links


@pytest.mark.parametrize("menu", [0, 40])
def test_a_mass_removal_needs_two_readings(job, serve, menu):
    shop, served = crawled(job, serve)
    shop.head = "".join(f"<a href='/s0/?{n}'>.</a>" for n in range(menu))
    served.wall = lambda r: html(shop.framed(r.target, r.target)) if "?" in r.target else None
    job.sync(refresh=True)
    clock, (before, _), links = WallClock(job), standing(job), dict(shop.links)
    shop.links |= dict.fromkeys(shop.sections, ())

    (line,) = [note for note in job.sync(refresh=True).notes if "lost most links" in note]
    assert line.startswith("3 pages")
    assert job.crawler.status().doubts == [line]
    assert {url: row[2] for url, row in standing(job)[0].items()} == {
        url: row[2] for url, row in before.items()
    }
    assert sorted(served.asked(job.sync)) == ["/", *shop.sections]
    shop.links = dict(links)
    job.sync()
    assert standing(job)[0] == before
    assert served.asked(job.sync) == ["/"]

    shop.links |= dict.fromkeys(shop.sections, ())
    job.sync(refresh=True)
    clock.shift(HOUR + 60)
    assert "This pass removed 60 URLs" in job.cli("sync").text
    assert listed(job) == 4 + menu
    assert served.asked(lambda: job.cli("sync")) == ["/"]
    assert job.crawler.verify().problems == []


def test_mark_real_lets_a_mass_removal_go_ahead(job, serve):
    shop, _ = crawled(job, serve)
    shop.links["/"] = []
    assert job.sync().removed == 0
    assert job.cli("mark", "real", "--doubted").code == 0
    assert job.sync().removed == 63


def test_a_small_removal_does_not_wait(job, serve):
    shop, served = crawled(job, serve, pages=9)
    shop.links["/s0/"] = []
    assert job.sync(refresh=True).removed == 9
    assert served.asked(job.sync) == ["/"]


@pytest.mark.parametrize("way", ["followed", "list"])
def test_55_of_60_pages_may_be_deleted(job, serve, way):
    shop, _ = crawled(job, serve, way)
    for leaf in shop.leaves[5:]:
        del shop.titles[leaf]
        shop.links[leaf[:4]].remove(leaf)
    summary = job.sync(refresh=True)
    assert job.crawler.status().doubts == []
    assert (summary.removed, summary.unavailable) == ((55, 0) if way == "followed" else (0, 55))


@pytest.mark.parametrize("said_by", ["tag", "header"])
def test_a_wiki_keeps_its_pages_for_as_long_as_its_start_page_says_nofollow(job, serve, said_by):
    shop, served = crawled(job, serve)
    shop.links["/"].append("/new")
    shop.titles["/new"], shop.texts["/new"] = "New", "new"
    tag = "<meta name=robots content='noindex,nofollow'>" * (said_by == "tag")
    headers = UTF8 | ({"X-Robots-Tag": "nofollow"} if said_by == "header" else {})
    served.wall = lambda r: html(shop.page("/") + tag, headers=headers) if r.target == "/" else None
    clock = WallClock(job)
    for shift in (0, 2 * HOUR, 9 * DAY):
        clock.shift(shift)
        shop.texts["/"] += " edited"
        job.cli("sync")
        assert listed(job) == 64
    served.wall = None
    job.cli("sync")
    assert listed(job) == 65


# Real changes


@pytest.mark.parametrize(
    ("count", "text"), [(2, "Currently unavailable"), (2, "for sale"), (30, "Sold out")]
)
@pytest.mark.parametrize("has_login_box", [False, True])
def test_pages_that_keep_their_titles_are_taken_at_once(job, serve, count, text, has_login_box):
    shop, served = crawled(job, serve, "list")
    shop.footer += "<form><input name=u><input type=password name=p></form>" * has_login_box
    job.sync(refresh=True)
    shop.texts |= dict.fromkeys(shop.leaves[:count], text)
    assert len(served.asked(lambda: job.sync(refresh=True))) == 64
    assert text.encode() in job.crawler.body(served.url(shop.leaves[count - 1]))
    assert (served.rejected(), served.asked(job.sync)) == (set(), [])


@pytest.mark.parametrize(
    ("label", "before", "after"),
    [
        ("text/plain", "running since {}", "error"),
        ("application/json", "[{}]", "[]"),
        ("application/json", '{{"items": [{}], "count": 1}}', '{"items": [], "count": 0}'),
        ("application/json", "{}.5", "0.0"),
        ("text/plain", "{}.5\n", "0.0\n"),
        (
            "text/html",
            "<title>Gauge</title>It reads {}.5 now",
            "<title>Gauge</title>It reads 0.0 now",
        ),
    ],
)
def test_data_may_turn_uniform(job, serve, label, before, after):
    served = Served(job, serve, lambda request: typed(before.format(request.target[1:]), label))
    job.sync(served.url(f"/{n}") for n in range(20))
    served.wall = lambda request: typed(after, label)
    assert len(served.asked(lambda: job.sync(refresh=True))) == 20
    assert {job.crawler.body(url) for url in job.states()} == {after.encode()}


def test_deleted_wiki_pages_are_gone_the_next_day_and_other_removals_do_not_wait(job, serve):
    shop, served = crawled(job, serve)
    clock, deleted = WallClock(job), shop.leaves[:6]
    gone = shop.framed(f"Not found | {shop.name}", "This page does not exist anymore")
    served.wall = lambda request: html(gone, headers=UTF8) if request.target in deleted else None
    shop.links["/s2/"].pop()
    assert job.sync(refresh=True).removed == 1
    assert served.rejected() == set(served.site.urls(deleted))
    for shift, removed in ((19 * HOUR, 0), (21 * HOUR, 6)):
        clock.shift(shift)
        assert job.cli("sync", "--json").json["removed"] == removed
    assert {job.states()[served.url(path)] for path in deleted} == {("unavailable", "soft_404")}
    assert job.crawler.body(served.url(deleted[0])).decode() == shop.page(deleted[0])
    assert served.asked(lambda: job.cli("sync")) == ["/"]
    clock.shift(9 * DAY)
    job.cli("sync", "--refresh")
    assert job.row(served.url(deleted[0])).reason == "soft_404"
    served.wall = None
    job.cli("sync", "--refresh")
    assert changes(job)[-1][1] == "added"


def test_files_that_stay_empty_for_a_day_are_believed(job, serve):
    clock, served = WallClock(job), Served(job, serve, FILES["csv"][0])
    job.sync(served.url(f"/{n}") for n in range(10))
    served.wall = lambda request: typed("", "text/csv") if request.target < "/3" else None
    assert job.sync(refresh=True).rejected == 3
    clock.shift(21 * HOUR)
    assert job.cli("sync", "--json").json["fetched"] == 3


@pytest.mark.parametrize("keeps_title", [False, True])
@pytest.mark.parametrize("count", [1, 6])
def test_a_login_form_is_never_believed_and_never_means_gone(job, serve, count, keeps_title):
    shop, served = crawled(job, serve, "list")
    clock, seen = WallClock(job), changes(job)
    form = "<form>Пароль <input type=password name=p></form>"
    title = lambda path: f"{shop.titles[path]} | {shop.name}" if keeps_title else "Вход"  # noqa: E731
    served.wall = lambda r: (
        html(shop.framed(title(r.target), form), headers=UTF8)
        if r.target in shop.leaves[:count]
        else None
    )
    for shift in (0, DAY, 30 * DAY):
        clock.shift(shift)
        assert "for as long as that lasts" in job.cli("sync", "--refresh").text
    assert changes(job) == seen


def test_a_site_that_becomes_a_shell_is_held_and_the_summary_names_render(job, serve):
    _, served = crawled(job, serve)
    seen = changes(job)
    served.wall = lambda request: html(
        "<title>App</title><div id=root></div><script src=/a.js></script>"
    )
    assert any("add --render" in note for note in job.sync(refresh=True).notes)
    assert changes(job) == seen


def test_a_lone_loss_is_believed_after_witnesses_and_looked_at_again(job, serve):
    shop, served = crawled(job, serve)
    clock, real = WallClock(job), shop.page("/s1/p5")
    served.wall = lambda r: (
        notice("Ganz neu", "Ein anderer Text.") if r.target == "/s1/p5" else None
    )
    asked = served.asked(lambda: job.sync(refresh=True, selector=Selector(url="/s1/p5")))
    assert len(set(asked) - {"/", "/s1/p5"}) == 2
    assert b"Ganz neu" in job.crawler.body(served.url("/s1/p5"))
    assert [row.url for row in job.crawler.urls(Selector(doubted=True))] == [served.url("/s1/p5")]
    assert "1 answer is stored but doubted" in job.cli("status").text
    assert sorted(served.asked(job.sync)) == ["/", "/s1/p5"]

    wall, served.wall = served.wall, None
    job.sync()
    assert job.crawler.body(served.url("/s1/p5")).decode() == real
    assert served.asked(job.sync) == ["/"]

    served.wall = wall
    job.sync(refresh=True)
    clock.shift(3.1 * DAY)
    job.cli("sync")
    assert served.asked(lambda: job.cli("sync")) == ["/"]


def test_under_run_a_doubt_is_looked_at_after_ten_minutes_and_shown_on_the_status_page(job, serve):
    _, served = crawled(job, serve, "list")
    clock, served.wall = WallClock(job), slow_down
    job.sync(refresh=True)
    process, port = start_serving(job)
    assert "4 answers are held" in get(port, "/").text
    stop(process)
    served.wall = None
    clock.shift(12 * 60)
    process = start_running(job)
    wait_for(lambda: not served.rejected())
    stop(process)


def test_a_loss_with_no_other_url_to_ask_is_held_for_three_days(job, serve):
    clock, served = WallClock(job), Served(job, serve, Shop())
    job.sync([served.url("/s0/p0")])
    served.wall = challenge
    assert "--reason error_page" in job.cli("sync", "--refresh").text
    for shift, count in ((2 * DAY, 0), (3.1 * DAY, 1)):
        clock.shift(shift)
        assert job.cli("sync", "--json").json["fetched"] == count


def test_a_site_may_be_rewritten_at_the_same_urls(job, serve):
    _, served = crawled(job, serve)
    served.answer = Shop(random.Random(2), script="chinese")
    assert job.sync(refresh=True).fetched == 64


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_on_a_host_that_is_well_is_skipped_by_later_runs(job, serve, status):
    shop, served = crawled(job, serve, "list")
    served.wall = lambda request: status if request.target in shop.leaves[-8:] else None
    assert job.sync(refresh=True).unavailable == 8
    assert served.asked(job.sync) == []


def test_screening_can_be_switched_off_for_a_host(job, serve):
    served = Served(job, serve, FILES["picture"][0])
    job.sync(served.url(f"/{n}") for n in range(20))
    served.wall = lambda request: picture("snow", 70)
    assert job.sync(refresh=True).rejected == 20
    job.settings["host"] = [{"match": "127.0.0.1", "screening": False}]
    assert job.sync().fetched == 20


def with_pictures(job, serve):
    """More pictures than pages, as on most sites."""
    shop = Shop(pages=5)
    served = Served(
        job, serve, lambda r: picture(r.target) if r.target.endswith(".png") else shop(r)
    )
    job.sync(served.url(path + end) for path in shop.titles for end in ("", "1.png", "2.png"))
    return served


def test_an_application_that_was_down_beside_its_files_heals_in_one_sync(job, serve):
    served = with_pictures(job, serve)
    before, served.wall = standing(job), lambda request: None if "." in request.target else 500
    assert job.sync(refresh=True).failed == 19
    assert len(set(served.asked(job.sync))) <= 2
    served.wall = None
    job.sync()
    assert standing(job) == before


def test_pages_are_not_gone_for_a_wall_that_spares_only_the_pictures(job, serve):
    clock, served = WallClock(job), with_pictures(job, serve)
    served.wall = lambda request: None if "." in request.target else challenge(request)
    job.sync(refresh=True)
    clock.shift(2 * DAY)
    assert job.cli("sync", "--json").json["removed"] == 0
    assert len(served.rejected()) >= 19


def test_links_to_a_login_form_and_to_a_random_page_cost_no_later_request(job, serve):
    shop, served = crawled(job, serve, "list")
    form = html("<title>Anmelden</title><h1>Anmelden</h1><form><input type=password></form>")
    served.site.routes["/random"] = [redirect(leaf) for leaf in shop.leaves]
    served.wall = lambda request: form if "?" in request.target else None
    job.settings["politeness.per_host"] = 1
    more = [path for leaf in shop.leaves[:9] for path in (f"/konto?von={leaf}", f"{leaf}/")]
    served.site.routes |= {f"{leaf}/": html(shop.page(leaf), headers=UTF8) for leaf in shop.leaves}
    job.sync(map(served.url, [*shop.titles, "/random", *more]))
    job.sync(refresh=True)
    assert (served.asked(job.sync), job.crawler.status().doubts) == ([], [])


@pytest.mark.parametrize("kind", ["page", "picture"])
def test_a_redirect_to_what_has_just_changed_withdraws_nothing(job, serve, kind):
    served = Served(job, serve, shop := Shop(pages=3))
    versions = [picture(n, 1000 * 3**n) for n in range(3)]
    served.site.routes |= (
        {"/s0/p1": versions[:2], "/s0/p2": versions[2]} if kind == "picture" else {}
    )
    served.site.routes["/random"] = redirect("/s0/p2")
    job.sync(map(served.url, [*shop.titles, "/random"]))
    shop.texts["/s0/p1"] += " edited"
    served.site.routes["/random"] = redirect("/s0/p1")
    for path in ("/s0/p1", "/random"):
        assert job.sync(refresh=True, selector=Selector(url=path)).fetched == 1
    assert job.kinds(served.url("/s0/p1")) == ["fetched", "fetched"]


@pytest.mark.parametrize("header", ["day,value\n", ""])
def test_small_tables_may_all_grow(job, serve, header):
    rows = 2
    served = Served(job, serve, lambda r: typed(header + f"1,{r.target[1:]}\n" * rows, "text/csv"))
    job.sync(served.url(f"/{n}") for n in range(9))
    rows = 12
    assert job.sync(refresh=True).fetched == 9


def test_a_failed_request_is_no_second_reading(job, serve):
    shop, served = crawled(job, serve)
    clock, shop.links["/s0/"] = WallClock(job), []
    job.sync(refresh=True)
    served.wall = lambda request: 500 if request.target == "/s0/" else None
    clock.shift(2 * HOUR)
    assert job.cli("sync", "--json").json["removed"] == 0


def test_a_lone_notice_keeps_the_links_of_a_page_with_a_long_menu(job, serve):
    served = Served(job, serve, shop := Shop(pages=12))
    shop.head = "".join(f"<a href='/s1/p{n}'>.</a>" for n in range(9))
    shop.links["/s0/p0"], shop.links["/s0/"] = shop.links["/s0/"][1:], ["/s0/p0"]
    job.crawler.sync(Source(url=served.url("/"), follow=True))
    error = html(shop.framed("Fehler", "Bitte später."), headers=UTF8)
    served.wall = lambda request: error if request.target == "/s0/" else None
    assert job.sync(refresh=True).removed == 0


def test_a_site_that_is_rebuilt_after_its_maintenance_gets_through(job, serve):
    _, served = crawled(job, serve)
    served.wall = challenge
    job.sync(refresh=True)
    new = Shop(random.Random(2), pages=3)

    def rebuilt(request):
        path = request.target.replace("/v2", "")
        is_there = path in new.titles and (path == "/" or path != request.target)
        return html(new.page(path).replace("'/s", "'/v2/s"), headers=UTF8) if is_there else 404

    served.wall = rebuilt
    job.sync()
    assert job.crawler.status().paused_hosts == []
    assert job.row(served.url("/v2/s2/p2")).state == "fetched"


def test_short_pages_of_one_template_may_get_new_titles(job, serve):
    shop, served = crawled(job, serve, "list")
    for leaf in shop.leaves[:20]:
        shop.titles[leaf], shop.texts[leaf] = shop.language.name(), "Made by hand. Ships in a week."
    job.sync(refresh=True)
    assert served.rejected() == set()


def test_an_api_may_wrap_its_lists(job, serve):
    names = Shop().titles
    rows = {f"/{n}": [{"id": n, "name": name}] for n, name in enumerate(names.values())}
    served = Served(job, serve, lambda r: typed(json.dumps(rows[r.target]), "application/json"))
    job.sync(map(served.url, rows))
    rows = {path: {"items": items} for path, items in rows.items()}
    assert job.sync(refresh=True).fetched == len(rows)


@pytest.mark.parametrize("case", ["slug", "one title", "site's title"])
def test_a_wall_is_seen_whatever_the_titles(job, serve, case):
    served = Served(job, serve, shop := Shop(pages=5))
    slugs = {
        f"/{title.replace(' ', '-')}".encode("ascii", "ignore").decode(): p
        for p, title in shop.titles.items()
    }

    def titled(request):
        path = slugs[request.target]
        own = {"slug": request.target[1:].replace("-", " "), "one title": shop.titles[path]}.get(
            case, ""
        )
        own = "Archive" if case == "one title" and path.startswith("/s0") else own
        own = shop.titles[path] * (path != "/") if case == "site's title" else own
        return html(
            shop.framed(f"{own} {shop.name}", f"<h1>{shop.titles[path]}</h1>{shop.texts[path]}"),
            headers=UTF8,
        )

    served.answer = titled
    job.sync(map(served.url, slugs))
    seen, title = changes(job), {"slug": "Blocked: {}", "one title": "Blocked"}.get(case, shop.name)
    struck = [slug for slug, path in slugs.items() if case != "one title" or path.startswith("/s0")]
    served.wall = lambda r: (
        notice(title.format(r.target[1:]), "Not now.") if r.target in struck else None
    )
    job.sync(refresh=True)
    assert changes(job) == seen


def test_a_403_for_all_but_the_start_page_heals_in_one_sync(job, serve):
    _, served = crawled(job, serve, pages=9)
    before, served.wall = standing(job), lambda request: None if request.target == "/" else 403
    assert job.sync(refresh=True).unavailable == 0
    served.wall = None
    job.sync()
    assert standing(job) == before


def test_a_json_error_that_repeats_its_id_is_mended_by_the_next_sync(job, serve):
    def answer(**fields):
        return lambda r: typed(json.dumps({"id": int(r.target[1:]), **fields}), "application/json")

    served = Served(job, serve, answer(name="chair", price=3))
    job.sync(served.url(f"/{n}") for n in range(9))
    before, served.wall = standing(job), answer(error="upstream timeout")
    job.sync(refresh=True)
    served.wall = None
    job.sync()
    assert (standing(job), served.asked(job.sync)) == (before, [])


def test_the_first_change_among_files_that_never_change_needs_a_witness(job, serve):
    served = Served(job, serve, FILES["picture"][0])
    job.sync(served.url(f"/{n}") for n in range(9))
    seen, served.wall = changes(job), FILES["picture"][1]
    job.sync(refresh=True, selector=Selector(url="/1"))
    assert changes(job) == seen


def test_under_run_a_lone_loss_waits_for_the_urls_that_fall_due_after_it(job, serve):
    served = Served(job, serve, shop := Shop())
    struck, others = ["/s0/p3", "/s1/p7"], shop.leaves[-5:]
    lists = [
        job.list(map(served.url, paths), f"{n}.txt")
        for n, paths in enumerate([struck[:1], struck[1:], others])
    ]
    job.crawler.sync(
        *(
            Source(list=str(file), revisit=wait)
            for file, wait in zip(lists, (2, 3.5, DAY), strict=True)
        )
    )
    seen, served.wall = changes(job), slow_down
    process = start_running(job)
    wait_for(lambda: len(served.rejected()) == 2)
    stop(process)
    assert changes(job) == seen


def test_404s_that_came_in_a_row_are_asked_for_once_more(job, serve):
    _, served = crawled(job, serve, "list")
    first = len(served.site.requests)
    served.wall = lambda request: 404 if 20 < len(served.site.requests) - first < 28 else None
    assert job.sync(refresh=True).unavailable == 0


def test_a_short_page_and_its_print_view_are_not_doubted(job, serve):
    routes = {
        f"/{name}{view}": article(name)
        for name in ("apples", "pears", "plums", "figs", "limes")
        for view in ("", "?print=1")
    }
    job.sync(map(serve(routes).url, routes))
    assert job.crawler.status().doubts == []
