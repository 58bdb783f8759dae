"""What a store remembers of a job, and when it lets go: folders, sources, scopes and passwords."""

import base64
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from crawler import Crawler, Source, StoreError
from tests.conftest import wait_for
from tests.scenarios.test_sites import listed, page
from tests.support.format_1 import as_format_1
from tests.support.running import start_running, stop
from tests.support.site import Reply, hang


@pytest.fixture
def site(serve):
    return serve(default=lambda request: request.target)


def files(job):
    return {path.name for path in (job.folder / "out").rglob("*.txt")}


def test_a_bare_sync_goes_on_writing_the_folder_until_no_out(job, site):
    site.routes["/a.txt"] = [hang, "a"]
    process = job.start("sync", job.list(site.urls()), "--out", "out")
    wait_for(lambda: site.hits("/a.txt"))
    process.kill()
    process.wait()
    job.cli("sync")
    assert files(job) == {"a.txt"}
    job.cli("sync", site.url("/b.txt"), "--no-out")
    job.cli("sync", site.url("/c.txt"))
    assert files(job) == {"a.txt"}


def test_neither_a_backup_nor_a_copy_inherits_the_folder(job, site):
    job.cli("sync", site.url("/a.txt"), "--out", "out")
    job.crawler.backup(job.folder / "backup")
    shutil.copytree(job.store, job.folder / "copy")
    for name in ("backup", "copy"):
        assert (
            Crawler.open(job.folder / name, settings=job.settings).sync(site.url("/b.txt")).fetched
        )
    assert files(job) == {"a.txt"}


def test_a_folder_from_the_settings_is_not_remembered(job, site):
    job.cli("sync", site.url("/a.txt"), "--set=out=out")
    job.cli("sync", site.url("/b.txt"))
    assert files(job) == {"a.txt"}


def test_a_remembered_folder_that_cant_be_written_names_the_way_out(job, site):
    job.cli("sync", site.url("/a.txt"), "--out", "out")
    shutil.rmtree(job.folder / "out")
    (job.folder / "out").touch()
    done = job.cli("sync")
    assert (done.code, "--no-out" in done.stderr) == (2, True)


def spoil_folder(job):
    (job.folder / "out").rename(job.folder / "away")
    (job.folder / "out").touch()


def test_a_folder_that_fails_does_not_mask_an_interruption(job, site):
    site.routes["/a"] = Reply("a", delay=1.5)
    process = job.start("sync", site.url("/a"), "--out", "out")
    wait_for(lambda: site.hits("/a"))
    spoil_folder(job)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert b"not up to date" in process.stdout.read()
    assert job.logs("out.failed")


def test_a_folder_that_fails_is_reported_beside_the_outcome(job, site):
    site.routes["/a"] = site.routes["/b"] = lambda _: spoil_folder(job) or "a"
    done = job.cli("sync", site.url("/a"), "--out", "out", "--json")
    assert (done.code, done.json["fetched"], done.json["result"]) == (1, 1, "finished")
    (job.folder / "out").unlink()
    shutil.rmtree(job.folder / "away")
    with pytest.raises(StoreError, match="can't export"):
        job.crawler.sync(site.url("/b"))


def test_a_remembered_folder_that_fails_at_a_reload_does_not_end_run(job, site):
    job.cli("sync", site.url("/a.txt"), "--out", "out")
    process = start_running(job)
    job.crawler.gc()  # answered only once the engine is up
    spoil_folder(job)
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: any("a reload tries" in line["error"] for line in job.logs("out.failed")))
    stop(process)


def configure(job, *sources, name="crawler.toml"):
    tables = [f'[[source]]\n{"url" if "://" in str(s) else "list"} = "{s}"\n' for s in sources]
    (job.folder / name).write_text("".join(tables))


def test_a_source_leaves_when_its_own_config_is_read_without_it(job, site):
    a, b, c, d = site.urls(["/a", "/b", "/c", "/d"])
    configure(job, a, job.list([b]), d)
    job.cli("sync", c)
    configure(job, d, name="other.toml")
    job.cli("sync", "-c", "other.toml")
    job.sync()
    job.cli("sync", "--set=source=[]")
    assert listed(job, site) == {"/a", "/b", "/c", "/d"}
    configure(job, a)
    assert job.cli("plan", "--force", "--list").text.split() == [a, d, c]
    done = job.cli("sync", "--force")
    assert f"Dropped {job.folder / 'urls.txt'}" in done.text
    assert listed(job, site) == {"/a", "/c", "/d"}
    assert site.hits("/b") == 1
    configure(job)
    job.cli("sync", a)
    assert listed(job, site) == {"/a", "/c", "/d"}


def test_a_list_that_is_renamed_in_the_config_delists_nothing(job, site):
    for name in ("old.txt", "new.txt"):
        configure(job, job.list([site.url("/a")], name))
        job.cli("sync")
    assert job.kinds(site.url("/a")) == ["fetched"]
    assert len(job.crawler.status().sources) == 1


def test_a_reload_drops_a_deleted_source_but_a_deleted_config_drops_none(job, site):
    configure(job, *site.urls(["/a", "/b"]))
    process = start_running(job)
    wait_for(lambda: len(site.requests) == 2)
    configure(job, site.url("/a"))
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: job.logs("source.dropped"))
    (job.folder / "crawler.toml").unlink()
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(job.logs("config.reloaded")) == 2)
    job.crawler.gc()  # answered only once the engine is up again
    stop(process)
    assert listed(job, site) == {"/a"}


def test_external_ignore_alone_changes_the_scope(job, serve, site):
    home = serve({"/": page("/a", site.url("/x")), "/a": page()})
    job.cli("sync", home.url("/"), "--follow", "--external", "check")
    assert len(job.states()) == 3
    assert job.cli("sync", home.url("/"), "--external", "ignore").code == 0
    assert {row.url for row in job.crawler.urls() if not row.delisted} == set(home.urls())


def test_plan_counts_a_changed_scope_and_changes_nothing(job, serve):
    site = serve({"/": page("/a", "/b"), "/a": page("/c"), "/b": page(), "/c": page()})
    start = site.url("/")
    job.cli("sync", start, "--follow", "--max-depth", "1")
    before = (job.store / "store.sqlite").read_bytes()
    assert job.cli("plan", start, "--follow", "--list").text.split() == site.urls(["/", "/c"])
    narrower = job.cli("plan", start, "--follow", "--exclude", "/a", "--json").json
    assert (narrower["due"], narrower["skipped"]) == (1, 1)
    assert (job.store / "store.sqlite").read_bytes() == before


def with_login(url, login="me:hunter2secret"):
    return url.replace("://", f"://{login}@")


def logins_sent(job, site):
    site.log.clear()
    job.sync(force=True)
    sent = {r.target: r.headers.get("authorization", "Basic ") for r in site.requests}
    return {target: base64.b64decode(value[6:]).decode() for target, value in sent.items()}


def is_readable(job, secret=b"hunter2secret"):
    return any(secret in path.read_bytes() for path in job.store.rglob("*") if path.is_file())


@pytest.mark.parametrize("how", ["edited", "line deleted", "dropped", "changed"])
def test_a_password_that_is_taken_out_is_neither_sent_nor_stored(job, site, how):
    urls = site.urls(f"/{n}" for n in range(200))
    job.sync([*map(with_login, urls), site.url("/plain")])
    assert is_readable(job)
    login = "me:new" if how == "changed" else ""
    if how == "dropped":
        job.crawler.drop(job.folder / "urls.txt")
    elif how == "line deleted":
        job.sync([site.url("/plain")])
    else:
        job.sync([with_login(url, login) for url in urls])
    assert not is_readable(job)
    job.crawler.sync(job.list(urls, "other.txt"))
    assert logins_sent(job, site)["/7"] == login
    assert job.crawler.verify().problems == []


def test_a_password_stays_while_any_source_gives_it(job, site):
    url = site.url("/a")
    job.crawler.sync(
        job.list([with_login(url, "a:1")], "a"), job.list([with_login(url, "b:2")], "b")
    )
    job.list([url, site.url("/b")], "b")
    assert logins_sent(job, site) == {"/a": "a:1", "/b": ""}
    job.list([with_login(url, "a:1"), site.url("/c")], "a")
    assert logins_sent(job, site) == {"/a": "a:1", "/b": "", "/c": ""}


@pytest.mark.parametrize("kind", ["list", "url"])
@pytest.mark.parametrize("login", ["", "me:new"])
def test_pages_that_inherited_a_password_follow_their_start(job, serve, kind, login):
    site = serve({"/a/": page("/a/1"), "/a/1": page("/a/2"), "/a/2": page()})
    site.routes |= {"/b/": page("/b/1"), "/b/1": page()}
    for first in ("me:hunter2secret", login):
        starts = [with_login(site.url("/a/"), first), with_login(site.url("/b/"), "b:2")]
        named = starts if kind == "url" else [str(job.list(starts))]
        job.crawler.sync(*(Source(**{kind: name}, follow=True) for name in named))
    expected = dict.fromkeys(["/a/", "/a/1", "/a/2"], login) | {"/b/": "b:2", "/b/1": "b:2"}
    assert not is_readable(job)
    assert logins_sent(job, site) == expected


def test_a_password_that_an_older_release_kept_leaves_too(job, site):
    a, b = site.urls(["/a", "/b"])
    job.sync([a, with_login(b, "b:2")])
    with closing(sqlite3.connect(job.store / "store.sqlite")) as db, db:
        db.execute("UPDATE urls SET login = 'me:hunter2secret' WHERE url = ?", (a,))
    as_format_1(job.store)
    assert logins_sent(job, site) == {"/a": "", "/b": "b:2"}
    assert not is_readable(job)


def test_run_erases_a_password_while_it_goes_on(job, site):
    process = start_running(job, job.list([with_login(site.url("/a"))]))
    wait_for(lambda: site.hits("/a"))
    job.list([site.url("/a")])
    wait_for(lambda: len(job.logs("source.read")) == 2)
    assert not is_readable(job)
    stop(process)
