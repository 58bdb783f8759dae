"""A host that answers with the wrong thing replaces nothing, and real changes still get through."""

import pytest

from crawler import Selector, Source
from tests.conftest import wait_for
from tests.support.running import WallClock, start_running, stop
from tests.support.site import Reply, html, redirect
from tests.support.spells import (
    FORM,
    SPELLS,
    Files,
    changes,
    folder,
    manual,
    page,
    papers,
    prose,
    standing,
)

FAIL_ON = "--fail-on=unavailable,failed,rejected"


@pytest.fixture(autouse=True)
def _with_a_folder(job):
    job.settings["out"] = str(job.folder / "out")


@pytest.fixture
def site(job, serve):
    server = Files(serve, manual())
    job.crawler.sync(Source(url=server.url("/"), follow=True))
    return server


@pytest.fixture
def dataset(job, serve):
    server = Files(serve, papers())
    job.sync(map(server.url, server.files))
    return server


def bodies(job):
    return {row.url: (row.sha256, row.delisted, row.found_on) for row in job.crawler.urls()}


def states(job, server, paths):
    every = job.states()
    return {every[server.url(path)] for path in paths}


@pytest.mark.parametrize("kind", SPELLS)
@pytest.mark.parametrize("served", ["site", "dataset"])
def test_a_spell_replaces_nothing_and_one_sync_heals_it(job, request, served, kind):
    server = request.getfixturevalue(served)
    before, seen, held = standing(job), changes(job), bodies(job)
    server.spell = SPELLS[kind]

    done = job.cli("sync", FAIL_ON)
    assert done.code == 3
    assert f"{server.site.origin} gives" in done.text
    assert (bodies(job), folder(job), changes(job)) == (held, before[1], seen)
    assert len(server.asked(job.sync)) <= 8
    assert "/closed" not in server.site.targets

    server.spell = None
    job.sync()
    assert (standing(job), changes(job)) == (before, seen)
    assert job.crawler.verify().problems == []


@pytest.mark.parametrize("kind", SPELLS)
def test_a_spell_is_noticed_when_only_the_start_page_is_asked_for(job, site, kind):
    before, seen, held = standing(job), changes(job), bodies(job)
    site.spell = SPELLS[kind]
    job.sync(), job.sync()
    assert bodies(job) == held
    assert job.events(site.url("/"))[-1].blame == "host"
    site.spell = None
    job.sync()
    assert (standing(job), changes(job)) == (before, seen)


@pytest.mark.parametrize("kind", ["maintenance", "request_id", "foreign", "login", "empty"])
def test_a_stand_in_for_five_sections_replaces_none_of_them(job, site, kind):
    before, seen, held = standing(job), changes(job), bodies(job)
    sections = [f"/s{n}/" for n in range(5)]
    site.spell = lambda r: SPELLS[kind](r) if r.target in sections else None

    done = job.cli("sync", FAIL_ON)
    assert done.code == 3
    assert "mark real" in done.text
    assert {state for state, _ in states(job, site, sections)} == {"rejected"}
    assert job.crawler.status().paused_hosts == []

    del sections[:4]  # the last is no longer one of many
    job.sync()
    assert bodies(job) == held
    site.spell = None
    job.sync()
    assert (standing(job), changes(job)) == (before, seen)


def framed(content):
    sections = "".join(f'<a href="/s{n}/">Section {n}</a>' for n in range(6))
    return f"<html><nav>{sections}{prose('menu', 200)}</nav><main>{content}</main></html>"


@pytest.mark.parametrize("struck", ["all", "sections", "start"])
def test_an_error_inside_the_site_s_own_frame_replaces_nothing(job, serve, struck):
    def text(path):
        return " ".join(f"{word}{len(path)}" for word in prose(path, 90).split())

    sections = [f"/s{n}/" for n in range(6)]
    files = {path: framed(f'{text(path)}<a href="{path}leaf">.</a>') for path in ("/", *sections)}
    server = Files(serve, files | {f"{path}leaf": framed(text(f"{path}l")) for path in files})
    job.crawler.sync(Source(url=server.url("/"), follow=True))
    before, seen = standing(job), changes(job)

    def error(request):
        notice = html(framed(f"La page {request.target} est indisponible. {request.at}"))
        return notice if struck != "sections" or request.target in sections[:5] else None

    server.spell = error
    assert job.sync(refresh=struck != "start").rejected >= 1
    server.spell = None
    job.sync()
    assert (standing(job), changes(job)) == (before, seen)


@pytest.mark.parametrize("answer", [html("<html>Wartung</html>"), html("")], ids=["page", "empty"])
@pytest.mark.parametrize("is_first_crawl", [True, False])
def test_new_urls_that_all_give_one_answer_wait_for_their_host(job, serve, answer, is_first_crawl):
    server = Files(serve, {f"/{n}": page(n) for n in range(30)})
    job.settings |= {"politeness.per_host": 1, "politeness.rate": 100}
    if not is_first_crawl:
        job.sync(map(server.url, list(server.files)[:20]))
    server.spell = lambda request: answer if len(server.site.requests) > 20 else None
    assert job.sync(map(server.url, server.files)).rejected == 10
    server.spell = None
    assert job.sync().fetched == 10
    assert [change for _, change, _ in changes(job)] == ["added"] * 30


def test_a_robots_txt_that_closes_the_site_for_a_spell_is_read_again_at_the_next_sync(job, site):
    before = standing(job)
    site.spell = lambda request: "User-agent: *\nDisallow: /"
    assert site.asked(lambda: job.sync(refresh=True)) == []
    site.spell = None
    job.sync()
    assert standing(job) == before


def test_a_login_host_that_robots_may_not_ask_is_a_login_page(job, serve, dataset):
    before, gate = standing(job), serve({"/robots.txt": "User-agent: *\nDisallow: /"})
    dataset.spell = lambda request: redirect(gate.url("/sso/start"))
    job.sync(refresh=True)
    assert set(job.states().values()) == {("rejected", "login_page")}
    dataset.spell = None
    job.sync()
    assert standing(job) == before


@pytest.mark.parametrize("notice", ["<html>Umgezogen</html>", ""])
@pytest.mark.parametrize("label", ["text/csv", "application/json", "image/png"])
def test_a_page_in_place_of_a_data_file_is_the_wrong_type(job, serve, label, notice):
    site = serve({"/data": Reply("[1,2]", headers={"Content-Type": label})})
    job.sync(site.urls())
    site.routes["/data"] = html(notice)
    job.sync(refresh=True)
    assert job.row(site.url("/data")).reason == "wrong_type"
    assert job.crawler.body(site.url("/data")) == b"[1,2]"


def test_new_pages_that_are_met_in_a_spell_do_not_get_its_answer(job, site):
    site.files["/"] = page("start", [*(f"/s{n}/" for n in range(5)), "/new"])
    site.files["/new"] = page("new")
    site.spell = lambda r: SPELLS["maintenance"](r) if site.site.hits("/new") else None
    job.sync()
    assert job.row(site.url("/new")).sha256 is None
    site.spell = None
    job.sync()
    assert job.crawler.body(site.url("/new")).decode() == site.files["/new"]


def test_a_link_that_moves_during_a_spell_delists_nothing(job, site):
    site.files["/"] = page("start", [f"/s{n}/" for n in range(4)] + ["/broken", "/closed"])
    before = len(site.site.requests)
    first = lambda: next(r for r in site.site.requests[before:] if r.target == "/")  # noqa: E731
    site.files["/s0/"] += '<a href="/s4/">moved here</a>'
    site.spell = lambda r: (
        None if r.target in ("/robots.txt", "/") and (r.target != "/" or r is first()) else 404
    )
    job.sync(refresh=True)
    site.spell = None
    job.sync()
    assert "removed" not in {change for _, change, _ in changes(job)}


def test_a_notice_in_place_of_one_archive_is_the_wrong_type(job, site):
    path = "/s1/p1.data"
    archive, site.files[path] = site.files[path], "<html><h1>This has moved to our shop</h1></html>"
    job.sync(refresh=True)
    assert states(job, site, [path]) == {("rejected", "wrong_type")}
    assert job.crawler.body(site.url(path)) == archive
    assert path not in site.asked(job.sync)


@pytest.mark.parametrize("status", [204, 205])
def test_no_content_leaves_a_good_body_in_place(job, serve, status):
    site = serve({"/file": [b"content", Reply(status=status)]})
    job.sync(site.urls())
    job.sync(refresh=True)
    assert job.states() == {site.url("/file"): ("rejected", "empty_body")}
    assert job.crawler.body(site.url("/file")) == b"content"


def test_a_listed_url_that_leads_to_a_login_form_is_not_fetched(job, serve):
    site = serve({"/report": redirect("/signin"), "/signin": html(FORM)})
    job.sync(site.urls())
    assert job.row(site.url("/report")).reason == "login_page"
    assert job.row(site.url("/signin")).state == "fetched"


def test_a_link_check_without_bodies_keeps_its_links_in_a_spell(job, serve):
    server = Files(serve, manual())
    job.settings["fetch.bodies"] = False
    job.crawler.sync(Source(url=server.url("/"), follow=True))
    before = standing(job)
    server.spell = SPELLS["maintenance"]
    assert job.cli("sync", FAIL_ON).code == 3
    assert not any(row.delisted for row in job.crawler.urls())
    server.spell = None
    job.sync()
    assert standing(job) == before


def test_a_spell_under_run_is_waited_out(job, dataset):
    seen = changes(job)
    dataset.spell = SPELLS["404"]
    job.settings["revisit.fetched"] = "1s"
    process = start_running(job)
    wait_for(lambda: job.logs("host.given_up"))
    dataset.spell = None
    wait_for(lambda: set(job.states().values()) == {("unchanged", None)})
    stop(process)
    assert changes(job) == seen


# Real changes


@pytest.mark.parametrize("old_pages", [404, redirect("/", 301)], ids=["gone", "redirected"])
def test_a_rebuilt_site_gets_through(job, site, old_pages):
    old = [path for path in site.files if path.startswith("/s")]
    new = [f"/docs/{n}" for n in range(6)]
    site.files = {"/": page("rebuilt", new)} | {path: page(path) for path in new}
    site.files |= dict.fromkeys(old, old_pages)
    job.sync(refresh=True), job.sync()
    rows, _ = standing(job)
    assert {url: row[0] for url, row in rows.items()} == dict.fromkeys(
        map(site.url, ["/", *new]), "good"
    )


@pytest.mark.parametrize("deleted", [slice(150), slice(150, None), slice(None, None, 2)])
def test_deleted_files_are_unavailable_and_skipped(job, serve, deleted):
    server = Files(serve, dict(sorted(papers(300).items())))
    job.sync(map(server.url, server.files))
    for path in list(server.files)[deleted]:
        del server.files[path]
    summary = job.sync(refresh=True)
    assert (summary.unavailable, summary.unchanged, summary.notes) == (150, 150, [])
    assert {getattr(row.event, "blame", "url") for row in job.crawler.events()} == {"url"}
    assert server.asked(job.sync) == []


def test_old_pages_that_redirect_to_one_new_page_have_changed(job, site):
    moved = [path for path in site.files if path.endswith("p0.html") or path.endswith("p1.html")]
    site.files |= dict.fromkeys(moved, redirect("/merged", 301)) | {"/merged": page("merged")}
    assert job.sync(refresh=True).fetched == len(moved)
    assert job.crawler.body(site.url(moved[0])).decode() == site.files["/merged"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("made in 2026", "all new for 2027, " + prose("footer")),
        lambda text: text.replace("<footer>", FORM.format(1)[6:-7] + "<footer>"),
        lambda text: text.partition("<p>")[0] + prose(text) + "</html>",
    ],
    ids=["footer", "login box", "all text"],
)
def test_an_edit_of_every_page_is_fetched_with_one_request_each(job, site, edit):
    pages = [path for path, text in site.files.items() if "<html>" in str(text)]
    site.files |= {path: edit(site.files[path]) for path in pages}
    asked = site.asked(lambda: job.sync(refresh=True))
    assert len(asked) == len(set(asked))
    assert states(job, site, set(pages) - {"/closed"}) == {("fetched", None)}


def test_small_pages_of_one_template_may_all_change(job, serve):
    server = Files(serve, {f"/{n}": f"<html><h1>Item {n}</h1>in stock</html>" for n in range(20)})
    job.sync(map(server.url, server.files))
    server.files |= {f"/{n}": f"<html><b>Item {n}</b>{prose(0)}</html>" for n in range(20)}
    assert job.sync(refresh=True).fetched == 20


@pytest.mark.parametrize("text", ["{v} {path}", "{v}-{n}", "<html>Version {v} of {path}</html>"])
def test_tiny_bodies_that_differ_only_by_their_names_may_all_change(job, serve, text):
    site = serve()
    for version in ("old", "new"):
        site.routes |= {f"/{n}": text.format(v=version, n=n, path=f"/{n}") for n in range(20)}
        assert job.sync(site.urls(), refresh=True).fetched == 20
    assert len(site.requests) == 40


@pytest.mark.parametrize("content", [b"", "<html>Closed for maintenance on Monday</html>"])
def test_one_file_may_become_empty_and_one_page_small(job, site, content):
    path = "/s2/p2.html" if content else "/s2/p2.data"
    site.files[path] = content
    assert job.sync(refresh=True).fetched == 1
    assert job.crawler.body(site.url(path)) == (content and content.encode())


@pytest.mark.parametrize("way", ["three days", "mark real"])
@pytest.mark.parametrize("kind", ["foreign", "404"])
def test_a_site_that_has_really_closed_is_accepted(job, site, kind, way):
    clock, site.spell = WallClock(job), SPELLS[kind]
    job.cli("sync", "--refresh")
    clock.shift(2 * 86400 if way == "three days" else 0)
    job.cli("sync")
    assert job.events(site.url("/"))[-1].blame == "host"
    if way == "three days":
        clock.shift(3.1 * 86400)
    else:
        assert job.crawler.mark(Selector(host="127.0.0.1"), None) > 40
    job.cli("sync")
    assert job.crawler.status().paused_hosts == []
    if kind == "404":
        assert job.events(site.url("/s1/"))[-1].blame == "url"
        assert job.row(site.url("/s1/")).reason == "not_found"
    else:
        assert b"Wartung" in job.crawler.body(site.url("/"))
        assert job.row(site.url("/s1/")).delisted
    assert job.crawler.verify().problems == []


def test_a_login_form_is_not_accepted_for_having_lasted(job, dataset):
    clock, dataset.spell, seen = WallClock(job), SPELLS["login"], changes(job)
    job.cli("sync", "--refresh")
    clock.shift(30 * 86400)
    job.cli("sync")
    assert changes(job) == seen


def test_a_few_pages_among_many_images_are_kept_and_named(job, serve):
    image = lambda request: Reply(request.target, headers={"Content-Type": "image/png"})  # noqa: E731
    site = serve({f"/{n}": html(page(n)) for n in (5, 50, 500)}, default=image)
    summary = job.sync(site.urls(f"/{n}" for n in range(1000)))
    assert summary.fetched == 1000
    assert [n for n in (5, 50, 500) if f"{site.url(f'/{n}')} " in f"{summary.notes[0]} "] == [
        5,
        50,
        500,
    ]


def test_one_404_does_not_put_off_a_page_that_is_revisited_often(job, serve):
    site = serve({"/live": ["first", 404, "second"]})
    job.settings["revisit.fetched"] = "10s"
    job.sync(site.urls())
    job.sync(refresh=True)
    clock = WallClock(job)
    clock.shift(11.1)
    job.cli("sync")
    assert job.kinds(site.url("/live")) == ["fetched", "unavailable", "fetched"]
