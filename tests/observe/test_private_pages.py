"""Which pages count as fetched with credentials."""

from crawler import Request, Source
from crawler.store.query.private import is_private
from tests.support.members import Members
from tests.support.running import get, start_serving
from tests.support.site import html, redirect


def logs_in(page):
    if page.url.endswith("/start"):
        yield Request("/enter", form={"user": "me", "password": "hunter2"})


def test_a_page_stays_private_when_its_credentials_are_gone(job, serve):
    keyed, basic, handled, public = (serve(default=html("text")) for _ in range(4))
    public.routes |= {"/to": redirect(keyed.url("/a")), "/via": redirect(keyed.url("/back"))}
    keyed.routes["/back"] = redirect(public.url("/open"))
    job.settings["host"] = [{"match": f"127.0.0.1:{keyed.port}", "headers": {"X-Key": "hunter2"}}]
    private = [keyed.url("/a"), handled.url("/start"), *public.urls(["/to", "/via", "/?api_key=k"])]
    listed = [*private, public.url("/open")]

    def found():
        with job.crawler.reading() as db:
            return {url for url in [*listed, basic.url("/a")] if is_private(db, url)}

    rows = job.list([*listed, basic.url("/a").replace("//", "//me:hunter2@")])
    job.crawler.sync(rows, Source(url=handled.url("/start"), handler=logs_in))
    assert found() == {*private, basic.url("/a")}

    del job.settings["host"]
    public.routes["/to"] = html("now public")
    rows = job.list([*listed, basic.url("/a")])
    job.crawler.sync(
        rows, Source(url=handled.url("/start"), handler=logs_in), logged_out=True, refresh=True
    )
    assert found() == {*private, basic.url("/a")}


HANDLER = """
from crawler import Request

def handle(page):
    if page.url.endswith("/p0"):
        yield Request("{0}/a", data={{"said": page.css("h1")[0].text}})
    elif page.url.endswith("/a"):
        yield Request("{0}/b", data=page.data)
"""


def test_what_a_handler_carries_from_a_session_is_not_shown(job, serve):
    members, public = Members(serve), serve(default=html("<p>Open to all"))
    (handler := job.folder / "handler.py").write_text(HANDLER.format(public.origin))
    job.settings["host"] = [members.rule()]
    job.crawler.sync(Source(url=members.url("/p0"), handler=f"{handler}:handle"))
    assert job.row(public.url("/b")).data == {"said": "Private /p0"}
    del job.settings["host"]
    _, port = start_serving(job, "--logged-out", "--handler", f"{handler}:handle")
    for url in (members.url("/p0"), *public.urls(["/a", "/b"])):
        page = get(port, f"/url?url={url}")
        assert (page.status, "Private /p0" in page.text) == (200, False)


def test_the_cookies_that_credentials_earn_are_credentials(job, serve):
    def private_after(entry, number):
        door, inner, elsewhere = (serve(default=html("text")) for _ in range(3))
        door.default = html("welcome", headers={"Set-Cookie": f"sid={number}"})

        def handle(page):
            if page.url == elsewhere.url("/"):
                yield entry(door.url("/enter"))
            elif page.url.startswith(door.origin):
                yield inner.url("/a")

        starts = [Source(url=inner.url("/"), handler=handle)]
        job.crawler.sync(*starts, Source(url=elsewhere.url("/"), handler=handle))
        with job.crawler.reading() as db:
            return is_private(db, inner.url("/a")), is_private(db, elsewhere.url("/"))

    entries = [
        lambda url: Request(url, form={"password": "hunter2"}),
        lambda url: Request(url, json={"accessToken": "hunter2"}),
        lambda url: Request(f"{url}?token=hunter2"),
        lambda url: Request(url, form={"csrf_token": "1", "pageToken": "2"}),
    ]
    found = [private_after(entry, number) for number, entry in enumerate(entries)]
    assert found == [(True, False)] * 3 + [(False, False)]
