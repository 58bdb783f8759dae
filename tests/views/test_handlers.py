"""A handler's file runs in workers as it would in a program of its own."""

import sqlite3
from contextlib import closing

import pytest

from crawler import Source

BUSY = """import logging, sqlite3
logging.basicConfig(level=logging.INFO, format="logged %(message)s")
print("loaded")
seen = open("seen.txt", "a")
db = sqlite3.connect("seen.db", timeout=30)
db.execute("CREATE TABLE IF NOT EXISTS seen(body)")

def parse(page):
    print(f"printed {page.content.decode()}")
    logging.info(page.content.decode())
    seen.write(page.content.decode() + "\\n")
    with db:
        db.execute("INSERT INTO seen VALUES (?)", [page.content.decode()])
    return {"size": len(page.content)}
"""
TARGETS = [f"/{n}" for n in range(10, 30)]


@pytest.fixture
def urls(job, serve):
    return job.list(serve(default=lambda request: request.target).urls(TARGETS))


@pytest.mark.parametrize("command", ["sync", "export"])
def test_it_prints_logs_and_uses_what_its_module_opened(job, urls, command):
    (job.folder / "h.py").write_text(BUSY)
    if command == "sync":
        done = job.cli("sync", urls, "--json", "--handler", "h.py:parse")
        assert (done.json["fetched"], done.json["handler_errors"]) == (20, 0)
    else:
        job.crawler.sync(urls)
        done = job.cli("export", "jsonl", "-", "--items", "--handler", "h.py:parse")
        assert [line["size"] for line in done.lines] == [3] * 20

    said = {f"{how} {target}" for how in ("printed", "logged") for target in TARGETS}
    assert done.code == 0
    assert set(done.stderr.splitlines()) >= {"loaded", *said}
    assert sorted((job.folder / "seen.txt").read_text().split()) == TARGETS
    with closing(sqlite3.connect(job.folder / "seen.db")) as db:
        assert sorted(body for (body,) in db.execute("SELECT * FROM seen")) == TARGETS


@pytest.mark.parametrize(
    ("line", "code"), [("1 / 0", 1), ("os._exit(3)", 1), ("1 / (page.content != b'/15')", 0)]
)
def test_sync_exits_with_1_if_it_fails_on_every_page(job, urls, line, code):
    (job.folder / "h.py").write_text(f"import os\ndef parse(page):\n    {line}")
    done = job.cli("sync", urls, "--json", "--handler", "h.py:parse")
    assert (done.code, done.json["fetched"]) == (code, 20)
    assert done.json["failed_handlers"] == [f"{job.folder}/h.py:parse"] * code


def test_workers_run_the_code_that_was_checked(job, serve):
    (file := job.folder / "h.py").write_text("def parse(page):\n    return '/next'")

    def break_the_file(request):
        file.write_text("no longer Python")
        return "x"

    source = Source(url=serve(default=break_the_file).url("/"), handler=f"{file}:parse")
    summary = job.crawler.sync(source)
    assert (summary.fetched, summary.handler_errors) == (2, 0)
