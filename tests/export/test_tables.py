"""The columns of tables, and what reaches a terminal."""

import csv
import io
import json
import os
import pty
import subprocess
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.export import csv as our_csv
from crawler.export.tables import ExportTable
from crawler.store.query import scan
from tests.support.processes import patch_workers
from tests.support.site import Reply


def typed(body, content_type):
    return Reply(body, headers={"Content-Type": content_type})


def table(job):
    return list(csv.DictReader(io.StringIO(job.cli("export", "csv", "-").text)))


def test_a_row_tells_of_the_last_good_body_and_its_file(job, serve):
    site = serve({"/a": [typed("12345", "text/plain"), 500], "/gone": 404})
    job.sync(site.urls())
    job.sync(refresh=True)
    assert [(row["size"], row["content_type"]) for row in table(job)] == [
        ("5", "text/plain"),
        ("", ""),
    ]
    assert "path" not in table(job)[0]
    job.cli("sync", "--out", "files")
    paths = [row["path"] for row in table(job)]
    assert ((job.folder / "files" / paths[0]).read_text(), paths[1]) == ("12345", "")
    assert [row["path"] for row in job.cli("urls", "--json").lines] == [paths[0], None]


def test_a_lists_own_columns_keep_their_names_and_each_row_has_its_file(job, serve):
    url = serve({"/a": typed("12345", "text/plain")}).url("/a")
    job.crawler.sync(job.list(["url,Size,path", f"{url},XL,p1", f"{url},S,p2"], "urls.csv"))
    job.crawler.export("files", job.folder / "files", name="{Size}")
    job.cli("sync", "--out", "files")
    assert [[row[n] for n in ("Size", "path", "body_size", "body_path")] for row in table(job)] == [
        ["XL", "p1", "5", "XL.txt"],
        ["S", "p2", "5", "S.txt"],
    ]


def test_a_long_table_is_the_same_on_several_cores(job, serve, monkeypatch):
    site = serve(default=lambda request: request.target if request.target[-1] != "0" else 404)
    job.sync(site.urls([f"/{n}" for n in range(700)]))

    def everything(folder):
        for kind in ("csv", "jsonl", "files", "webdataset"):
            job.crawler.export(kind, folder / kind)
        job.crawler.export("csv", folder / "events", events=True)
        files = (path for path in folder.rglob("*") if ".crawler" not in path.parts)
        return {path.relative_to(folder): path.read_bytes() for path in files if path.is_file()}

    whole = everything(job.folder / "one")
    monkeypatch.setattr(scan, "PAGE", 64)
    patch_workers(monkeypatch, scan, "PAGE", 64)
    assert everything(job.folder / "many") == whole
    assert len(whole) == 630 + 6


@given(
    st.lists(st.tuples(st.text(' \t\r\n",=-@a1é\0'), st.none() | st.integers(-9, 9)), min_size=1)
)
def test_csv_reads_back_and_holds_no_formula(rows):
    our_csv.write(file := io.BytesIO(), ExportTable.of({"a": "text", "b": "integer"}, [rows]))
    _, *found = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    assert [(a.removeprefix("'"), int(b) if b else None) for a, b in found] == rows
    assert not [a for a, _ in found if a.lstrip(" \t\r\n\0")[:1] in ("=", "@")]


@pytest.mark.parametrize(
    "command", ["export csv -", "export jsonl -", "cat URL", "cat URL --as text"]
)
def test_no_escape_code_reaches_a_terminal(job, serve, command):
    evil = "red\x1b[31m\x9b31m\x07"
    url = serve({"/a": typed(evil, "text/plain; charset=utf-8")}).url("/a")
    job.crawler.sync(job.list([json.dumps({"url": url, "label": evil})], "urls.jsonl"))
    ours, theirs = pty.openpty()
    subprocess.run(job.command(*command.replace("URL", url).split()), stdout=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert "red" in shown.decode()
    assert not set(shown.decode()) & set("\x1b\x9b\x07")
    assert table(job)[0]["label"] == evil


def test_the_text_members_of_webdataset_are_utf_8(job, serve):
    bodies = {
        "/latin": typed("café".encode("latin-1"), "text/plain; charset=iso-8859-1"),
        "/wide": typed('"café"'.encode("utf-16"), "application/json"),
        "/page": typed("<meta charset=shift_jis>日本".encode("shift_jis"), "text/html"),
        "/long": typed("é" * 3_000_000, "text/plain"),
        "/picture": typed(b"\xff\xd8\xe9", "image/jpeg"),
    }
    job.sync(serve(bodies).urls())
    job.crawler.export("webdataset", job.folder / "shards")
    with tarfile.open(job.folder / "shards/00000.tar") as shard:
        members = [shard.extractfile(member).read() for member in shard]
    texts = ["café", '"café"', "<meta charset=shift_jis>日本", "é" * 3_000_000]
    assert members[::2] == [*(text.encode() for text in texts), b"\xff\xd8\xe9"]
    assert json.loads(members[1])["original_charset"] == "cp1252"
