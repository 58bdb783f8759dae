import shlex
import subprocess
import sys
from urllib.parse import parse_qsl

import pytest

from crawler import Selector, Source, UsageError
from crawler.lists import cookie_files
from tests.support.members import PASSWORD, Members, cookie_file, stored_bytes
from tests.support.site import Reply, html, redirect


def crawl(job, members, **rule):
    job.settings["host"] = [members.rule(**rule)]
    return job.crawler.sync(Source(url=members.url("/"), follow=True))


@pytest.mark.parametrize("ending", ["redirect", "form", 401, 403])
def test_a_session_that_ends_is_renewed_and_leaves_no_trace(job, serve, ending):
    members = Members(serve, ending=ending, lasts=7)
    assert crawl(job, members).fetched == 31
    assert [row.event.kind for row in job.crawler.events()] == ["fetched"] * 31
    for path in members.paths:
        assert job.crawler.body(members.url(path)) == f"<h1>Private {path}</h1>".encode()
    assert members.attempts == 5
    assert not {"/leave", "/doLogout?x=1"} & set(members.site.targets)
    assert b"session-token" not in stored_bytes(job)
    assert b"hunter2" not in stored_bytes(job)


def test_several_processes_log_in_once(job, serve):
    members = Members(serve, pages=1500)
    job.settings |= {"fetch.processes": 3, "politeness.rate": 1000}
    assert crawl(job, members).fetched == 1501
    assert members.attempts == 1


def test_forbidden_pages_are_recorded_without_a_login_for_each(job, serve):
    members = Members(serve, pages=5)
    job.settings["host"] = [members.rule()]
    summary = job.sync(members.site.urls([f"/{kind}{n}" for n in range(5) for kind in "px"]))
    assert (summary.fetched, summary.unavailable, summary.session_errors) == (5, 5, {})
    assert members.attempts <= 2


@pytest.mark.parametrize("refusal", [None, 401, "Wrong password"])
def test_a_refused_login_is_tried_twice_and_stops_only_its_host(job, serve, refusal):
    members, other = Members(serve), serve({"/a": "a"})
    if refusal:
        members.refusal = lambda request: refusal
    job.settings["host"] = [members.rule("wrong")]
    summary = job.sync([*members.site.urls(members.paths), other.url("/a")])
    assert (summary.fetched, summary.pending, members.attempts) == (1, 30, 2)
    assert "refused twice" in summary.session_errors[members.site.origin]
    job.settings["host"] = [members.rule()]
    assert job.sync().fetched == 30


def test_a_password_is_not_posted_to_another_origin(job, serve):
    members, other = Members(serve), serve(default="x")
    members.action = other.url("/take")
    assert other.origin in crawl(job, members).session_errors[members.site.origin]
    members.action = "/bounce"
    members.site.routes["/bounce"] = redirect(other.url("/take"), 307)
    assert other.origin in crawl(job, members).session_errors[members.site.origin]
    assert other.log == []


def test_a_misspelt_field_costs_no_attempt(job, serve):
    members = Members(serve)
    rule = members.rule()
    rule["login"]["fields"] = {"username": "me", "pass": PASSWORD}
    job.settings["host"] = [rule]
    errors = job.sync([members.url("/p1")]).session_errors
    assert "the fields user, pass" in errors[members.site.origin]
    assert members.attempts == 0


@pytest.mark.parametrize("has_file", [False, True])
def test_a_cookie_that_everyone_gets_does_not_pass_for_a_session(job, serve, has_file):
    members = Members(serve, pages=3, ending="form")
    members.site.routes["/robots.txt"] = Reply(status=404, headers={"Set-Cookie": "node=7"})
    page = members.site.default
    members.site.default = lambda r: page(r) if "sid=" in r.headers["cookie"] else html("Teaser")
    file = cookie_file(job, ("127.0.0.1", "FALSE", "/", "FALSE", "0", "consent", "1"))
    job.settings["host"] = [members.rule() | ({"cookies": str(file)} if has_file else {})]
    job.sync(members.site.urls(members.paths))
    assert job.crawler.body(members.url("/p0")) == b"<h1>Private /p0</h1>"
    assert members.attempts == 1


def with_teasers(serve, **options):
    members = Members(serve, pages=10, ending="form", **options)
    form = members.form
    teaser = html("Members only. <a href='/index.php?title=Special:UserLogin&amp;a=1'>Log in</a>")
    members.form = lambda request: form(request) if request.target == "/enter" else teaser
    members.menu = "<a href=/leave>Sign out</a>"
    return members


def test_a_teaser_shows_that_the_session_has_ended(job, serve):
    members = with_teasers(serve, lasts=4)
    assert crawl(job, members).fetched == 11
    assert [row.event.kind for row in job.crawler.events()] == ["fetched"] * 11
    assert all(b"Private" in job.crawler.body(url) for url in members.site.urls(members.paths))


def test_a_teaser_stops_a_host_whose_cookies_have_run_out(job, serve):
    members = with_teasers(serve, lasts=4)
    file = cookie_file(job, ("127.0.0.1", "FALSE", "/", "FALSE", "0", "sid", members.new_session()))
    job.settings |= {"host": [{"match": "*", "cookies": str(file)}], "politeness.per_host": 1}
    summary = job.sync(members.site.urls(members.paths))
    assert (summary.fetched, summary.pending) == (4, 6)
    assert "has ended" in summary.session_errors[members.site.origin]


def test_a_page_that_offers_everyone_to_log_in_is_taken(job, serve):
    members, page = with_teasers(serve), html("Help. <a href=/login>Log in</a>")
    members.site.routes |= {"/login": 404, "/p3": page, "/p4": redirect("/p3")}
    assert (crawl(job, members).fetched, members.attempts) == (11, 1)
    assert job.crawler.body(members.url("/p4")) == page.body.encode()


def test_a_page_that_ends_the_session_itself_is_taken_at_last(job, serve):
    members = with_teasers(serve)
    members.site.routes["/p3"] = lambda request: members.sessions.clear() or members.form(request)
    job.settings["politeness.per_host"] = 1
    assert crawl(job, members).fetched == 11
    assert b"Private" in job.crawler.body(members.url("/p9"))


INPUTS = "<input name=user><input type=password name=pass>"
SENT = b"user=me&pass=hunter2%26secret+%C3%A9"
LOGIN_FORMS = {
    "table": (f"<table><form method=post action=/in><tr><td>{INPUTS}</tr></form></table>", SENT),
    "form=": (f"<form id=f method=post action=/in></form>{INPUTS.replace('>', ' form=f>')}", SENT),
    "formaction": (f"<form method=post action=/no>{INPUTS}<button formaction=/in>", SENT),
    "image": (f"<form method=post action=/in>{INPUTS}<input type=image>", SENT + b"&x=0&y=0"),
    "accept-charset": (
        f"<form method=post action=/in accept-charset=latin1>{INPUTS}",
        b"user=me&pass=hunter2%26secret+%E9",
    ),
    "multipart": (
        f"<form method=post action=/in enctype=multipart/form-data>{INPUTS}",
        f'name="pass"\r\n\r\n{PASSWORD}\r\n--'.encode(),
    ),
    "no method": (f"<form action=/in>{INPUTS}", SENT),
}


@pytest.mark.parametrize("kind", LOGIN_FORMS)
def test_a_login_form_is_sent_as_a_browser_sends_it(job, serve, kind):
    members, (markup, body) = Members(serve, pages=1), LOGIN_FORMS[kind]
    welcome = redirect("/welcome", **{"Set-Cookie": f"sid={members.new_session()}"})
    members.site.routes |= {"/enter": html(markup), "/in": welcome}
    assert crawl(job, members).fetched == 2
    (sent,) = [request for request in members.site.log if request.method == "POST"]
    assert body in sent.body
    assert (kind == "multipart") == sent.headers["content-type"].startswith(
        "multipart/form-data; b"
    )


def in_two_steps(members):
    """Its first page asks for the name, and its second for the password."""
    first = html("<title>Who?</title><form method=post action=/name><input name=user></form>")
    second = """<title>Password</title><form method=post><input type=hidden name=user value=ME>
        <input type=password name=pass></form>"""

    def password(request):
        if request.method == "GET":
            return html(second) if "step=2" in request.headers["cookie"] else 400
        members.attempts += 1
        if dict(parse_qsl(request.body.decode())) != {"user": "ME", "pass": PASSWORD}:
            return members.refusal
        return redirect("/welcome", **{"Set-Cookie": f"sid={members.new_session()}"})

    onwards = redirect("/secret", **{"Set-Cookie": "step=2"})
    members.site.routes["/name"] = lambda r: onwards if r.body == b"user=me" else first
    members.site.routes |= {"/enter": first, "/secret": password}
    members.form = lambda request: first
    return members


@pytest.mark.parametrize("ending", ["redirect", "form"])
def test_the_name_and_the_password_may_be_asked_for_on_two_pages(job, serve, ending):
    members = in_two_steps(Members(serve, pages=10, ending=ending, lasts=7))
    assert crawl(job, members).fetched == 11
    for path in members.paths:
        assert job.crawler.body(members.url(path)) == f"<h1>Private {path}</h1>".encode()
    assert members.attempts == 2


@pytest.mark.parametrize("back_to", ["/enter", "/secret"])
def test_a_refusal_in_either_step_stops_the_host(job, serve, back_to):
    members = in_two_steps(Members(serve))
    members.refusal = redirect(back_to)
    errors = crawl(job, members, password="wrong").session_errors
    assert "the form came back" in errors[members.site.origin]
    job.settings["host"][0]["login"]["fields"]["user"] = "nobody"
    assert "does not ask for pass" in job.sync().session_errors[members.site.origin]
    assert members.attempts == 2


@pytest.mark.parametrize("match", ["*", "127.0.0.*"])
@pytest.mark.parametrize(
    "form",
    [
        f"<form method=post action=THERE>{INPUTS}",
        f"<form method=get action=THERE>{INPUTS}",
        f"<form method=post>{INPUTS}<button formaction=THERE>",
        f"<base href=THERE><form method=post action=in>{INPUTS}",
        "<form method=post action=THERE><input name=user>",
    ],
)
def test_a_wide_pattern_lets_no_form_go_to_another_site(job, serve, match, form):
    members, other = Members(serve), serve(default="x", address="127.0.0.2")
    members.site.routes["/enter"] = html(form.replace("THERE", other.url("/")))
    job.settings["host"] = [members.rule() | {"match": match}]
    assert other.origin in job.sync([members.url("/p1")]).session_errors[members.site.origin]
    assert other.log == []


def test_a_form_that_is_sent_on_to_the_sites_login_service_keeps_its_type(job, serve):
    members, service = Members(serve, pages=1), serve()
    cookie = {"Set-Cookie": f"sid={members.new_session()}"}
    service.routes["/in"] = redirect(members.url("/welcome"), **cookie)
    members.action, members.site.routes["/on"] = "/on", redirect(service.url("/in"), 307)
    job.settings["host"] = [members.rule() | {"match": "127.0.0.1"}]
    assert job.sync([members.url("/p0")]).fetched == 1
    assert service.log[0].headers["content-type"] == "application/x-www-form-urlencoded"


def test_cookies_go_where_they_belong_and_are_renewed(job, serve):
    site = serve({"/a/1": Reply("1", headers={"Set-Cookie": "s=new; Path=/"})}, default="x")
    other = serve(default="x", address="127.0.0.2")
    file = cookie_file(
        job,
        ("#HttpOnly_127.0.0.1", "FALSE", "/", "FALSE", "0", "s", "old"),
        ("127.0.0.1", "FALSE", "/a", "FALSE", "0", "a", "1"),
        ("127.0.0.1", "FALSE", "/", "FALSE", "5", "expired", "1"),
    )
    job.settings["politeness.per_host"] = 1
    urls = job.list(site.urls(["/a/1", "/ab"]))
    assert job.cli("sync", urls, other.url("/"), "--cookies", file).code == 0
    assert [request.headers["cookie"] for request in site.requests] == ["a=1; s=old", "s=new"]
    assert not any("cookie" in request.headers for request in other.log)
    bare = job.cli("sync", "--refresh")
    assert (bare.code, len(site.requests)) == (2, 2)
    assert bare.stderr.endswith(f"--cookies {file}\n")
    assert job.cli("sync", "--logged-out").code == 0
    assert job.sync().skipped == 3


def test_the_end_of_a_cookie_session_stops_the_host_and_keeps_the_rest_due(job, serve):
    members = Members(serve, lasts=10)
    file = cookie_file(job, ("127.0.0.1", "FALSE", "/", "FALSE", "0", "sid", members.new_session()))
    job.settings["host"] = [{"match": "127.0.0.1", "cookies": str(file)}]
    summary = job.sync(members.site.urls(members.paths))
    assert (summary.fetched, summary.pending, summary.observed) == (10, 20, 10)
    assert "has ended" in summary.session_errors[members.site.origin]


def test_a_header_goes_to_one_origin_and_is_never_shown(job, serve):
    other = serve(default="x")
    echo = html("a", headers={"X-Echo": "very-secret-key"})
    site = serve({"/a": echo, "/b": redirect(other.url("/")), "/c": 404})
    header = "--header=Authorization: Bearer very-secret-key"
    done = job.cli("sync", job.list(site.urls()), header, "--set=log.level=debug")
    assert {r.headers["authorization"] for r in site.log} == {"Bearer very-secret-key"}
    assert not any("authorization" in request.headers for request in other.log)
    assert b"very-secret" not in done.stdout + done.stderr.encode() + stored_bytes(job)
    command = shlex.split(job.cli("sync").stderr.partition("Use:")[2])
    assert command[-2:] == ["--header", "Authorization: ..."]
    assert job.cli("retry", header).code == 0
    assert site.log[-1].headers["authorization"] == "Bearer very-secret-key"
    mixed = job.cli("sync", job.list([site.url("/a"), other.url("/")], "two.txt"), header)
    assert (mixed.code, "[[host]]" in mixed.stderr, "secret" in mixed.stderr) == (2, True, False)


def test_a_header_that_is_no_credential_is_not_asked_for_again(job, serve):
    job.settings["host"] = [{"match": "127.0.0.1", "headers": {"Accept-Language": "en"}}]
    job.sync(serve({"/a": "a"}).urls())
    del job.settings["host"]
    assert job.sync().skipped == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("gap", "end"), [("\t", "\n"), ("    ", " \r\n")])
def test_a_cookie_file_is_read_however_it_was_saved(tmp_path, encoding, gap, end):
    rows = [
        "# Netscape",
        "",
        ".A.test|TRUE|/|FALSE|0|n|x é",
        "b.test|FALSE|/p|TRUE|9999999999.5|e|",
        "c.test\tFALSE\t/\tFALSE\t\tno-expiry\t1",
    ]
    (tmp_path / "c").write_bytes("".join(r.replace("|", gap) + end for r in rows).encode(encoding))
    found = cookie_files.read(str(tmp_path / "c"), 1.0)
    assert [(c.domain, c.with_subdomains, c.path, c.is_secure, c.name, c.value) for c in found] == [
        ("a.test", True, "/", False, "n", "x \xc3\xa9"),
        ("b.test", False, "/p", True, "e", ""),
        ("c.test", False, "/", False, "no-expiry", "1"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[{"value": "secret"}]',
        "sid=secret",
        "",
        "a.test\tTRUE\t/\tFALSE\t4.1E+09\tsid\tsecret",  # as a spreadsheet leaves it
        "a.test\tTRUE\t/\tFALSE\t0\tb\t1\na.test\tTRUE\t/\tFALSE\t0\tsid\tsecret\0",
    ],
)
def test_another_file_is_refused_without_being_quoted(tmp_path, text):
    (tmp_path / "c").write_text(text)
    with pytest.raises(UsageError) as caught:
        cookie_files.read(str(tmp_path / "c"), 1.0)
    assert "secret" not in str(caught.value)


ADMIN = Selector(url="*/admin/auth/*")
DJANGO = """
import itertools, sys, django
from django.conf import settings
from wsgiref.simple_server import make_server

apps = "admin auth contenttypes sessions messages".split()
layers = "sessions.middleware.Session auth.middleware.Authentication messages.middleware.Message"
settings.configure(
    SECRET_KEY="k", ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], STATIC_URL="/static/",
    INSTALLED_APPS=[f"django.contrib.{app}" for app in apps],
    MIDDLEWARE=[f"django.contrib.{name}Middleware" for name in layers.split()],
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True,
        "OPTIONS": {"context_processors": ["django.template.context_processors.request",
            "django.contrib.auth.context_processors.auth"]}}],
)
django.setup()
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.core import management, wsgi

urlpatterns = [django.urls.path("admin/", admin.site.urls)]
management.call_command("migrate", verbosity=0)
User.objects.create_superuser("boss", password="right horse")
for n in range(6):
    Group.objects.create(name=f"team {n}")
site, requests = wsgi.get_wsgi_application(), itertools.count(1)

def forgetful(environ, respond):
    if "/auth/" in environ["PATH_INFO"] and next(requests) % 9 == 0:
        Session.objects.all().delete()
    return site(environ, respond)

server = make_server("127.0.0.1", 0, forgetful)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_djangos_admin_is_scraped_although_it_forgets_its_sessions(job):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", DJANGO], cwd=job.folder, **pipes) as server:
        try:
            home = f"http://127.0.0.1:{int(server.stdout.readline())}/admin/"
            fields = {"username": "boss", "password": "right horse"}
            login = {"url": f"{home}login/", "fields": fields}
            job.settings |= {"host": [{"match": "127.0.0.1", "login": login}], "fetch.processes": 2}
            closed = job.crawler.sync(Source(url=home, follow=True))
            assert "--ignore-nofollow" in " ".join(closed.notes)
            scope = {"exclude": ("?", "/static/"), "ignore_nofollow": True}
            summary = job.crawler.sync(Source(url=home, follow=True, **scope))
        finally:
            server.kill()
    assert summary.session_errors == {}
    assert {(row.event.kind, row.event.final_url) for row in job.crawler.events(ADMIN)} <= {
        ("fetched", None),
        ("fetched", f"{home}auth/user/1/password/"),
    }
    assert summary.fetched > 25
    del job.settings["host"]  # reading needs no login
    options = ["--url=*/group/*/change/", "--field=name=#id_name@value"]
    rows = job.cli("export", "jsonl", "-", "--items", *options).lines
    assert sorted(row["name"] for row in rows) == [f"team {n}" for n in range(6)]
