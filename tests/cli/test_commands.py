"""The command line: its names, its JSON, its words and its exit codes."""

import json
import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress
from datetime import datetime

import pytest

from crawler import Selector, Source, UsageError
from crawler.cli.main import main
from crawler.model.events import KINDS
from tests.conftest import Finished
from tests.support.site import Reply, html, raw, redirect


@pytest.fixture
def run(job, capfdbinary, monkeypatch):
    """A command that makes no request, run in this process."""
    monkeypatch.chdir(job.folder)

    def run(*args):
        try:
            code = main(job.command(*args)[3:])
        except SystemExit as stop:
            code = stop.code
        out, err = capfdbinary.readouterr()
        return Finished(code, out, err.decode())

    return run


@pytest.fixture
def site(job, serve):
    """Synced once."""
    site = serve({"/caf%C3%A9": html(b"\xff\0page"), "/gone": 410, "/broken[1]": 500})
    job.settings["retry.attempts"] = 1
    job.sync(site.urls())
    return site


def test_sync_takes_stdin_once_and_counts_each_line(job, serve):
    site = serve({"/a": "a", "/b": 404})
    done = job.cli("sync", "-", "--json", input="\n".join([*site.urls(), "no URL"]).encode())
    counts = dict.fromkeys([*KINDS, "skipped", "pending"], 0)
    counts |= {"fetched": 1, "unavailable": 1, "invalid": 1}
    assert done.code == 0
    assert counts.items() <= done.json.items()
    assert counts.items() <= done.logs[-1].items()
    assert (done.logs[0]["event"], done.logs[-1]["event"]) == ("sync.started", "sync.finished")
    assert all({"timestamp", "level", "event", "run"} <= line.keys() for line in done.logs)
    assert [line["event"] for line in done.logs if "url" in line] == ["url.unavailable"]

    again = job.cli("sync", "-", "--json", input=site.url("/c").encode()).json
    assert (again["skipped"], again["unavailable"], job.sync().skipped) == (2, 1, 3)


def test_the_summary_says_why_and_until_when_and_its_command_works(job, site):
    text = job.cli("sync").text
    assert "0 fetched, 0 unchanged, 0 unavailable, 0 failed, 3 skipped" in text
    assert re.search(r"1  unavailable \(gone\) +asked again after 2\d+-.* UTC \(in 2\dh\)", text)
    site.routes["/gone"] = "back"
    command = shlex.split(re.search(r"crawler (retry.*)", text)[1])
    assert subprocess.run(job.command()[:3] + command, capture_output=True).returncode == 0
    assert job.crawler.body(site.url("/gone")) == b"back"


def test_fail_on_checks_again_and_counts_quarantined_as_failed(job, serve):
    site = serve({"/a": [redirect("ftp://a.test/"), redirect("ftp://a.test/"), "mended"]})
    job.sync(site.urls())
    failing = job.cli("sync", "--fail-on", "failed,unavailable")
    assert (failing.code, site.url("/a") in failing.text) == (3, True)
    assert job.cli("sync", "--fail-on", "failed").code == 0


def test_fail_on_says_where_a_broken_link_stands_and_why_a_host_is_down(job, serve):
    dead = serve()
    dead.down()
    site = serve({"/": html(f'<a href="/gone">x</a> <a href="{dead.url("/")}">y</a>')})
    done = job.cli("sync", site.url("/"), "--follow", "--external=check", "--fail-on=unavailable")
    assert f"{site.url('/gone')}\n    found on {site.url('/')}\n" in done.text
    assert "Connection refused" in done.text


def test_a_login_makes_the_database_private(job, serve):
    site = serve(default="a")
    job.sync([site.url("/a").replace("//", "//user:secret@")])
    assert (job.store / "store.sqlite").stat().st_mode & 0o077 == 0


def test_json_rows_have_their_fields(run, site):
    url = site.url("/caf%C3%A9")
    [event] = run("events", "--json", "--state", "fetched").lines
    names = "seq url kind status at sha256 size content_type final_url attempt elapsed_ms run"
    assert set(names.split()) <= event.keys()
    assert datetime.fromisoformat(event["at"]).utcoffset().seconds == 0
    [row] = run("urls", "--json", "--state", "fetched").lines
    names = "url state reason status sha256 last_seen last_good next_due failures data found_on"
    assert set(names.split()) <= row.keys()
    story = run("explain", url, "--json").json
    assert (story["events"], story["sha256"]) == ([event], row["sha256"])
    assert run("status", "--json").json["urls"] == run("plan", "--json").json["skipped"] == 3
    assert [line["seq"] for line in run("events", "--json", "--after", 1).lines] == [2, 3]
    assert run("cat", url).stdout == run("cat", url, "--seq", event["seq"]).stdout == b"\xff\0page"


@pytest.mark.parametrize("command", ["urls", "events"])
def test_selectors_combine_with_and(run, site, command):
    selections = {
        "--state failed,unavailable": {500, 410},
        "--reason gone": {410},
        "--status 5xx --status 200": {500, 200},
        "--host '127.*' --state fetched": {200},
        f"--host {site.origin}/ --since 1h": {200, 410, 500},
        "--host '*.test'": set(),
        "--url '*/broken[1]'": {500},
        "--url '*/café'": {200},
        "--url '/go*'": {410},
        "--url /go --url /caf": {410, 200},
        "--url '/one*'": set(),
        "--url oke": {500},
        "--url 'b*[1]'": {500},
        "--url '*?*'": set(),
        f"--url {site.origin}/go": set(),
        f"--url {site.origin.upper()}/gone#part": {410},
        '--url "\' OR 1 --"': set(),
        "--since 2999-01-01": set(),
        "--state fetched --status 410": set(),
    }
    for words, expected in selections.items():
        rows = run(command, "--json", *shlex.split(words)).lines
        assert {row["status"] for row in rows} == expected, words


def test_explain_and_status_tell_the_story(run, site):
    text = run("explain", site.url("/broken[1]")).text
    assert "failed (server_error)" in text
    assert "retry.cooldown; that has happened 1 of the 5 times" in text
    assert re.search(rf"2 of 3 bad +{site.origin}", run("status").text)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("cat {}/gone", 1, "no good body"),
        ("cat {}/gone --seq 99", 1, "no event 99"),
        ("explain {}/other?token=hunter2", 1, "does not know"),
        ("explain nonsense", 2, "is not a URL"),
        ("urls --state dead", 2, "is not one of"),
        ("urls --since yesterday", 2, "neither"),
        ("urls --since 2026", 2, "neither"),
        ("export files \udcff", 1, "can't be written in utf-8"),
        ("mark placeholder --sha256 9834876dcfb0", 2, "64 hexadecimal digits"),
        ("urls http://me:hunter2@a.test/", 2, "unrecognized"),
        ("plan \udcff.txt", 2, "not UTF-8"),
        ("status --store \udcff", 2, "not UTF-8"),
        ("export files -", 2, "a folder of files"),
        ("export warc -", 2, "a folder of files"),
        ("plan --state failed", 2, "--refresh"),
        ("plan --list --json", 2, "not both"),
        ("plan missing.txt", 2, "missing.txt"),
        ("plan ftp://me:hunter2@a.test/", 2, "only http and https"),
        ("status -c missing.toml", 2, "missing.toml"),
        ("status --set fetch.timout=1", 2, "fetch.timeout"),
        ("status --store elsewhere", 2, "no store"),
    ],
)
def test_a_refusal_has_a_cause_and_a_code(run, site, words, code, message):
    done = run(*words.format(site.origin).split())
    assert (done.code, done.stdout) == (code, b"")
    assert message in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize("words", ["plan", "status --store", "export files", "report", "backup"])
def test_an_empty_path_is_not_the_current_folder(run, job, site, words):
    before = set(job.folder.iterdir())
    done = run(*words.split(), "")
    assert (done.code, set(job.folder.iterdir())) == (2, before)
    assert "a path is empty" in done.stderr


def test_a_tilde_that_names_no_user_is_part_of_the_name(run, job, site):
    assert run("export", "jsonl", "~no one.jsonl").code == 0
    assert len((job.folder / "~no one.jsonl").read_text().splitlines()) == 3


def test_cat_says_why_a_checked_url_has_no_body(run, job, serve):
    job.settings["fetch.bodies"] = False
    url = serve({"/a": "a"}).url("/a")
    job.sync([url])
    done = run("cat", url)
    assert (done.code, "only checked" in done.stderr) == (1, True)


def test_a_file_is_no_store(job, serve):
    job.store.touch()
    with pytest.raises(UsageError, match="a store is a folder"):
        job.sync(serve({"/a": "a"}).urls())


def test_a_suggested_command_holds_no_password(run, site):
    url = site.url("/gone").replace("//", "//me:hunter2@")
    text = run("plan", "--set", f'source=[{{url="{url}"}}]').text
    assert "crawler retry" in text
    assert "hunter2" not in text


def test_status_names_gc_as_it_is_typed(run, site):
    run("gc")
    assert run("status", "--json").json["runs"][0]["command"] == "gc"


def test_a_source_from_python_is_checked_before_the_store_remembers_it(job, serve):
    site = serve({"/": html('<a href="/a">a</a> <a href="/b.zip">b</a>'), "/a": "a", "/c": "c"})
    url = site.url("/")
    wrong = [Source(), Source(url=url, feed=url), Source(url=url, revisit="1d"), [url]]
    for source in [*wrong, Source(url=url, follow=True, external="all")]:
        with pytest.raises(UsageError):
            job.crawler.sync(source)
    assert not job.store.exists()
    listed = Source(list=job.list([site.url("/c")]))
    job.crawler.sync(Source(url=url, follow=True, exclude="*.zip"), listed)
    assert sorted(site.targets) == ["/", "/a", "/c"]
    assert len(job.crawler.status().sources) == 2


@pytest.mark.parametrize(
    "field", [{"state": "faild"}, {"reason": "404"}, {"status": "404"}, {"since": "2h"}]
)
def test_a_selector_that_could_match_nothing_is_refused(field):
    with pytest.raises(UsageError, match=next(iter(field))):
        Selector(**field)


def test_init_never_overwrites_and_plan_makes_no_store(run, job):
    assert [run("init").code, run("init").code] == [0, 2]
    assert run("plan", "http://a.test/", "--json").json["due"] == 1
    assert [path.name for path in job.folder.iterdir()] == ["crawler.toml"]


def test_verify_exits_1_until_the_damage_is_repaired(run, job, site):
    assert run("verify").code == 0
    for pack in job.store.glob("packs/*"):
        pack.write_bytes(bytes(pack.stat().st_size))
    assert [run("verify").code, run("verify", "--repair").code, run("verify").code] == [1, 1, 0]
    assert run("reindex", "--json").json == {"events": 3}
    assert job.sync().observed == 1


def test_a_closed_pipe_hides_no_damage(job, serve):
    job.sync(serve(default=lambda request: request.target).urls(f"/{n}" for n in range(100)))
    for pack in job.store.glob("packs/*"):
        pack.unlink()
    reader, writer = os.pipe()
    os.close(reader)
    done = [
        subprocess.run(job.command(name), stdout=writer, stderr=subprocess.PIPE)
        for name in ("verify", "events")
    ]
    os.close(writer)
    assert [(each.returncode, each.stderr) for each in done] == [(1, b""), (0, b"")]


STEERING = re.compile("[\x07\x80-\x9f\u202e]|\x1b]|\x1b\\[2J")


def steering_site(serve):
    text = "\x1b]0;title\x07\x1b[2J\x9b2J\xc2\x9b2J\xe2\x80\xae[bold]"
    return serve(
        {
            "/type": Reply("a", headers={"Content-Type": "\x9b2J\xc2\x9b2J"}),
            "/go": redirect(f"/{text}"),
        }
        | {"/status": raw(text.encode("latin-1") + b"\r\n\r\n")}
    )


def test_a_servers_text_cannot_steer_a_terminal(run, job, serve):
    site = steering_site(serve)
    job.sync(site.urls())
    for command in (["events"], ["urls"], ["status"], *(["explain", url] for url in site.urls())):
        for done in (run(*command), run(*command, "--json")):
            assert done.code == 0
            assert not STEERING.search(done.text), command
    event = json.loads(run("events", "--json", "--state", "fetched").stdout)
    assert event["content_type"] == "\x9b2J\xc2\x9b2J"


def test_a_terminal_gets_a_display_in_place_of_json(job, serve):
    site = steering_site(serve)
    site.routes["/slow"] = Reply("a", delay=1.2)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    listed = job.list([*site.urls(), "\x1b[2J"])
    process = job.start("sync", listed, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0
    assert re.search(rb"(?s)\d/4 .*/s.*Finished in", shown)
    assert b'"event"' not in shown
    assert not STEERING.search(shown.decode())
