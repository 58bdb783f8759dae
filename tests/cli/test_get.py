import os
import pty
import signal
import subprocess
import threading

import pytest

import crawler
from tests.conftest import QUICK, wait_for
from tests.support.site import Reply, html, redirect

CARDS = "<h1>Shop</h1><p><b>Lamp</b> <i>1.299,00 €</i><p><b>Desk</b> <i>5 €</i>"
PICTURE = b"\x89PNG\r\n\x1a\n\0\x1b[2J"
HANDLER = """
from crawler import Request
def product(page): ...
def parse(page):
    print("looking")
    breakpoint()
    yield {"name": page.css("b")[0].text}
    yield "/next"
    yield Request("/q", body=b"hunter2", headers={"X-Key": "hunter2"}, data={"n": 1}, handler=product)
    raise KeyError("price")
"""


@pytest.fixture
def site(serve):
    routes = {
        "/robots.txt": "User-agent: *\nDisallow: /no",
        "/": html(CARDS),
        "/old": redirect("/"),
        "/api": Reply('{"a": "\x1b[2J"}', headers={"Content-Type": "application/json"}),
        "/a.png": Reply(PICTURE, headers={"Content-Type": "image/png"}),
        "/broken.pdf": b"%PDF-1",
        "/gone": 410,
    }
    return serve(routes)


@pytest.fixture(autouse=True)
def _nothing_is_left(job, monkeypatch):
    (scratch := job.folder / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    yield
    assert {path.name for path in job.folder.rglob("*")} <= {"scratch", "h.py", "log"}


def test_a_document_comes_as_markdown_and_anything_else_as_it_is(job, site):
    job.settings |= {"out": "files", "view": "offline", "scripts": "off"}
    done = job.cli("get", site.url("/old"), "--header", "X-Key: 1")
    assert (done.code, done.stderr) == (0, "")
    assert done.text == "# Shop\n\n**Lamp** *1.299,00 €*\n\n**Desk** *5 €*\n"
    assert site.requests[-1].headers["x-key"] == "1"
    assert job.cli("get", site.url("/"), "--as=raw").text == CARDS
    assert job.cli("get", site.url("/a.png")).stdout == PICTURE


def test_without_a_body_or_its_text_it_names_the_cause(job, site):
    cases = {
        ("/gone",): "unavailable (gone), status 410",
        ("/broken.pdf",): "the PDF is broken",
        ("/api", "--as=text"): "no reader for application/json",
    }
    for (path, *options), cause in cases.items():
        done = job.cli("get", site.url(path), *options)
        assert (done.code, done.stdout, cause in done.stderr) == (1, b"", True)


def test_a_terminal_gets_no_control_character_and_no_binary(job, site):
    ours, theirs = pty.openpty()
    for path, code in (("/api", 0), ("/a.png", 2)):
        command = job.command("get", site.url(path))
        assert subprocess.run(command, stdout=theirs, stderr=theirs).returncode == code
    shown = os.read(ours, 1000).decode()
    os.close(ours)
    os.close(theirs)
    assert shown.startswith('{"a": "\\x1b[2J"}')
    assert "this is binary (image/png); to save it, add:  > FILE" in shown


def test_it_prints_items_and_shows_the_requests_that_it_does_not_make(job, site):
    assert job.cli("get", site.url("/"), "--field=a=b[").code == 2
    assert site.log == []
    done = job.cli("get", site.url("/"), "--each=p", "--field=price=i | number")
    assert [(row["url"], row["price"]) for row in done.lines] == [
        (site.url("/"), n) for n in (1299, 5)
    ]
    (job.folder / "h.py").write_text(HANDLER)
    done = job.cli("get", site.url("/"), "--handler=h.py:parse", input=b"p page.status + 1\nc\n")
    assert (done.code, [row["name"] for row in done.lines]) == (1, ["Lamp"])
    for part in ("looking", "(Pdb) 201", f"GET {site.url('/next')}\n", "KeyError: 'price'"):
        assert part in done.stderr
    asked = f'POST {site.url("/q")}  handler=product  data={{"n":1}}  body=7 B  headers=X-Key\n'
    assert (asked in done.stderr, "hunter2" in done.stderr) == (True, False)
    assert site.targets == ["/", "/"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_leave_nothing_behind(job, site, number):
    is_over = threading.Event()
    site.routes["/slow"] = lambda _: is_over.wait(30) and "late"
    # A shell starts a background job with SIGINT ignored, and `get` then leaves it so.
    process = job.start(
        "get",
        site.url("/slow"),
        "--set=fetch.timeout=30s",
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    wait_for(lambda: site.targets)
    for _ in range(3):
        process.send_signal(number)
    assert process.wait(20) == 128 + number
    is_over.set()


async def test_python_gets_a_page_also_inside_an_event_loop(site):
    page = crawler.get(site.url("/old"), settings=QUICK)
    assert (page.final_url, page.status, page.css("b")[1].text) == (site.url("/"), 200, "Desk")
    assert page.markdown.startswith("# Shop\n")
    with pytest.raises(crawler.NotFoundError, match=r"disallowed \(robots\)"):
        crawler.get(site.url("/no"), settings=QUICK)
    with pytest.raises(crawler.UsageError, match="is not a URL"):
        crawler.get("urls.txt")
