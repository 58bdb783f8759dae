import csv
import gzip
import io
import json
import random
import tarfile
import threading
from functools import partial

import duckdb
import pytest
import webdataset
from PIL import Image
from warcio.archiveiterator import ArchiveIterator
from warcio.cli import main as warcio

from crawler import Images, Selector, UsageError
from crawler.export import warc
from crawler.export.formats import FORMATS
from crawler.export.webdataset import tar_header
from crawler.store.db import parallel
from tests.support.site import Reply, redirect, tagged


def picture(kind, size=(40, 20), mode="RGB", colour="red"):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind)
    return Reply(file.getvalue(), headers={"Content-Type": f"image/{kind}"})


def sync_rows(job, rows):
    job.crawler.sync(job.list(map(json.dumps, rows), "list.jsonl"))


def samples(folder):
    shards = sorted(map(str, folder.glob("*.tar")))
    return webdataset.WebDataset(shards, shardshuffle=False)


def records(folder):
    found = []
    for path in sorted(folder.glob("*.warc.gz")):
        with pytest.raises(SystemExit, match=r"^0$"):
            warcio(["check", str(path)])
        with path.open("rb") as file:
            found += [(r, r.content_stream().read()) for r in ArchiveIterator(file)][1:]
    return found


def test_tables_keep_every_list_row_and_the_columns_types(job, serve):
    a, b = serve({"/a": "a", "/b": 404}).urls()
    rows = [
        {"url": a, "n": 1, "State": "Ohio", "note": "=1+1", "mixed": 1, "big": 2**60},
        {"url": a, "n": -2.5, "State": "Utah", "note": 'a,"b"\né', "mixed": [1], "big": 1},
        {"url": b, "n": None, "State": None, "note": " @x", "mixed": "x", "big": 2},
    ]
    sync_rows(job, rows)
    for kind in ("jsonl", "csv", "parquet"):
        job.crawler.export(kind, job.folder / f"out.{kind}")
    lines = [json.loads(line) for line in (job.folder / "out.jsonl").read_text().splitlines()]
    assert [(line["state"], len(line["rows"])) for line in lines] == [
        ("fetched", 2),
        ("unavailable", 1),
    ]
    with (job.folder / "out.csv").open(newline="", encoding="utf-8") as file:
        cells = [(row["n"], row["data_State"], row["note"]) for row in csv.DictReader(file)]
    assert cells == [("1", "Ohio", "'=1+1"), ("-2.5", "Utah", 'a,"b"\né'), ("", "", "' @x")]
    table = duckdb.read_parquet(str(job.folder / "out.parquet"))
    assert table.select("status, n, note, mixed, big, last_good <= now()").fetchall() == [
        (200, 1.0, "=1+1", "1", 2**60, True),
        (200, -2.5, 'a,"b"\né', "[1]", 1, True),
        (404, None, " @x", "x", 2, None),
    ]


def test_after_selectors_and_events_narrow_a_table(job, serve):
    site = serve({"/a": ["1", "2"], "/b": "b", "/c": 404})
    job.sync(site.urls())
    out = job.folder / "out.parquet"
    seq = job.crawler.export("parquet", out, Selector(state="quarantined")).last_seq
    assert duckdb.read_parquet(str(out)).fetchall() == []
    for _ in range(2):
        job.sync(refresh=True, selector=Selector(url="*/a"))
    assert job.crawler.export("parquet", out, after=seq).written == 1
    job.crawler.export("parquet", out, after=seq, events=True)
    kinds = duckdb.read_parquet(str(out)).select("kind").fetchall()
    assert kinds == [("fetched",), ("unchanged",)]
    piped = job.cli("export", "jsonl", "-", "--status", "404")
    assert [line["url"] for line in piped.lines] == [site.url("/c")]


def test_an_export_overwrites_neither_the_store_nor_a_list(job, serve):
    job.sync(serve({"/a": "a"}).urls())
    for dest in (job.folder / "urls.txt", job.store / "store.sqlite", job.folder):
        with pytest.raises(UsageError):
            job.crawler.export("csv", dest)
    with pytest.raises(UsageError, match="for files only"):
        job.crawler.export("csv", job.folder / "x.csv", name="{name}")


@pytest.mark.parametrize("kind", FORMATS)
def test_an_interrupted_export_leaves_no_partial_file_and_a_whole_one_no_secret(job, serve, kind):
    site = serve({"/b": Reply("b", headers={"Set-Cookie": "id=hunter2"})})
    site.routes["/a"] = redirect(site.url("/b").replace("//", "//me:hunter2@"))
    job.sync([site.url("/a").replace("//", "//me:hunter2@")])
    out = job.folder / "out"

    def interrupt(done, total):
        raise KeyboardInterrupt

    def written():
        return [path for path in out.rglob("*") if path.is_file() and ".crawler" not in path.parts]

    with pytest.raises(KeyboardInterrupt):
        job.crawler.export(kind, out / "x", on_progress=interrupt)
    assert [path.read_bytes() for path in written()] == ([b"b"] if kind == "files" else [])
    assert job.crawler.export(kind, out / "x", events=kind == "jsonl").written or kind == "files"
    assert written()
    for path in written():
        content = path.read_bytes()
        assert b"hunter2" not in (gzip.decompress(content) if path.suffix == ".gz" else content)


def test_an_img2dataset_loader_reads_the_shards(job, serve):
    site = serve({"/a": picture("jpeg"), "/b": picture("png"), "/gone": 404})
    a, b, gone = site.urls()
    sync_rows(job, [{"url": u, "TEXT": f"é{n}", "key": n} for n, u in enumerate([a, a, b, gone])])
    out = job.folder / "out"
    job.crawler.export("webdataset", out, shard_size=2)
    loaded = samples(out).decode("pil").to_tuple("jpg", "txt", "json")
    assert [
        (image.size, text, about["url"], about["data_key"]) for image, text, about in loaded
    ] == [
        ((40, 20), "é0", a, 0),
        ((40, 20), "é1", a, 1),
        ((40, 20), "é2", b, 2),
    ]
    job.crawler.export("webdataset", out)
    assert sorted(path.name for path in out.glob("0*")) == ["00000.tar", "00000_stats.json"]


def test_after_adds_shards_with_only_new_bodies(job, serve):
    text = Reply("text", headers={"Content-Type": "text/plain"})
    site = serve({"/a.pkl": ["1", "2"], "/b": text})
    job.sync(site.urls())
    out = job.folder / "out"
    seq = job.crawler.export("webdataset", out).last_seq
    for _ in range(2):
        job.sync(refresh=True)
    job.crawler.export("webdataset", out, after=seq)
    with tarfile.open(out / "00000.tar") as first, tarfile.open(out / "00001.tar") as second:
        assert first.getnames()[::2] == ["000000000.bin", "000000001.body.txt"]
        assert second.getnames() == ["000010000.bin", "000010000.json"]
    (out / "00002.tar").write_text("mine")
    with pytest.raises(UsageError, match="not written by an export"):
        job.crawler.export("webdataset", out, after=seq)


@pytest.mark.parametrize(
    ("step", "size", "kind"),
    [
        (Images(), (40, 20), "PNG"),
        (Images(size=16), (16, 16), "JPEG"),
        (Images(size=10, resize="keep_ratio", format="webp"), (20, 10), "WEBP"),
    ],
)
def test_the_image_step_drops_broken_images_and_resizes(job, serve, step, size, kind):
    cut = picture("jpeg", (400, 400))
    cut.body = cut.body[:-900]
    site = serve({"/a": picture("png", mode="RGBA", colour=0), "/cut": cut, "/text": "words"})
    job.sync(site.urls())
    result = job.crawler.export("webdataset", job.folder / "out", images=step)
    assert (result.written, result.undecodable) == (1, 2)
    [(content, about)] = samples(job.folder / "out").to_tuple("jpg;webp", "json")
    image = Image.open(io.BytesIO(content))
    assert (image.size, image.format, json.loads(about)["original_width"]) == (size, kind, 40)
    assert kind == "PNG" or min(image.getpixel((5, 5))) > 250


def test_a_warc_holds_redirects_and_headers_that_agree_with_the_body(job, serve):
    large = bytes(range(256)) * 40_000
    headers = {"Content-Encoding": "gzip", "X-Name": "caf\xe9"}
    site = serve({"/old": redirect("/new"), "/new": Reply(gzip.compress(large), headers=headers)})
    job.sync(site.urls(["/old", "/absent"]))
    job.crawler.export("warc", job.folder / "out")
    (hop, _), (page, body) = records(job.folder / "out")
    assert (hop.http_headers.statusline, hop.http_headers["Location"]) == ("302 Found", "/new")
    assert page.rec_headers.protocol == "WARC/1.1"
    assert page.rec_headers["WARC-Target-URI"] == site.url("/new")
    assert page.http_headers.headers == [("X-Name", "café"), ("Content-Length", str(len(large)))]
    assert body == large


def test_each_revisit_refers_to_the_response_with_its_body(job, serve, monkeypatch):
    monkeypatch.setattr(warc, "FILE_SIZE", 1)
    site = serve({"/a": ["1", "1", "2", "2"], "/b": tagged("b", '"x"'), "/stand-in": "sorry"})
    job.sync(site.urls())
    for _ in range(3):
        job.sync(refresh=True)
    job.crawler.mark(Selector(url="*/stand-in"), "placeholder")
    job.crawler.export("warc", job.folder / "out")
    responses, repeats = {}, []
    for record, body in records(job.folder / "out"):
        field = record.rec_headers.get_header
        if record.rec_type == "response":
            responses[
                field("WARC-Target-URI"), field("WARC-Date"), field("WARC-Payload-Digest")
            ] = body
        else:
            names = ("WARC-Refers-To-Target-URI", "WARC-Refers-To-Date", "WARC-Payload-Digest")
            repeats.append(
                (responses[tuple(map(field, names))], field("WARC-Profile").split("/")[-1])
            )
    assert sorted(responses.values()) == [b"1", b"2", b"b"]
    assert sorted(repeats) == [
        (b"1", "identical-payload-digest"),
        (b"2", "identical-payload-digest"),
        *[(b"b", "server-not-modified")] * 3,
    ]
    assert len(list(job.folder.glob("out/*.warc.gz"))) == 8


@pytest.mark.parametrize("spec", ["lists", "lists/*.csv", "l*/**/*.csv"])
def test_no_export_replaces_a_list_or_becomes_one(job, serve, spec):
    (job.folder / "lists").mkdir()
    listed = job.list(serve({"/a": "a"}).urls(), "lists/a.csv")
    before = listed.read_text()
    job.crawler.sync(job.folder / spec)
    for dest in (listed, listed.with_name("new.csv")):
        with pytest.raises(UsageError, match="one of the store's lists"):
            job.crawler.export("csv", dest)
    assert (list(listed.parent.iterdir()), listed.read_text()) == ([listed], before)
    assert job.crawler.export("csv", job.folder / "lists.csv").written == 1


def test_urls_from_stdin_can_be_exported_to_stdout(job, serve):
    url = serve({"/a": "a"}).url("/a")
    job.cli("sync", "-", input=url.encode())
    assert [row["url"] for row in job.cli("export", "jsonl", "-").lines] == [url]


def test_a_tar_header_is_the_one_that_tarfile_writes():
    chance = random.Random(0)
    for _ in range(300):
        member = tarfile.TarInfo("".join(chance.choices("09az.é", k=chance.randrange(1, 110))))
        member.size, member.mtime = (chance.getrandbits(chance.randrange(36)) for _ in range(2))
        expected = member.tobuf(tarfile.GNU_FORMAT)
        assert tar_header(member.name, member.size, member.mtime) == expected


@pytest.mark.parametrize("name", [*FORMATS, "report"])
def test_an_export_on_all_cores_takes_any_function_for_its_progress(job, serve, monkeypatch, name):
    job.sync(serve({"/a": "a", "/b": "b"}).urls())
    monkeypatch.setattr(parallel, "FEWEST_PARTS", 1)
    told, unpicklable = [], threading.Lock()

    def on_progress(done, total):
        with unpicklable:
            told.append(done == total)

    write = job.crawler.report if name == "report" else partial(job.crawler.export, name)
    write(job.folder / "out", on_progress=on_progress)
    assert told[-1]
