import fcntl
import hashlib
import json
import os
import shutil
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler import Items, Selector, StoreError, UsageError
from crawler.export import names
from crawler.export.folders import tree
from crawler.export.folders.out_folder import URLS_WORTH_A_FLUSH, OutFolder
from tests.support.site import Reply, html, redirect

PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


def typed(body, kind):
    return Reply(body, headers={"Content-Type": kind})


def manifest(out):
    return [json.loads(line) for line in (out / "manifest.jsonl").read_text().splitlines()]


def paths(out, site):
    """Each URL's file, below its host's folder. Every file must agree with the manifest."""
    lines = manifest(out)
    for line in lines:
        assert hashlib.sha256((out / line["path"]).read_bytes()).hexdigest() == line["sha256"]
    return {row["url"].removeprefix(site.origin): row["path"].partition("/")[2] for row in lines}


@pytest.fixture
def out(job):
    return job.folder / "out"


def out_folder(job, out):
    return OutFolder(job.crawler.open(job.store, settings={"out": str(out)}).settings)


def test_names_follow_the_site_and_extensions_follow_the_content(job, serve, out):
    site = serve(
        {
            "/": html("home"),
            "/about": html("about"),
            "/guide": redirect("/guide/"),
            "/guide/": html("guide"),
            "/caf%C3%A9.css?v=2": typed("p {}", "text/css"),
            "/photo.php": typed(PNG, "image/jpeg"),
            "/paper/2101.00001": typed("%PDF-1.4", "application/octet-stream"),
            "/code.py": typed("pass", "text/plain"),
        }
    )
    job.sync([url for url in site.urls() if not url.endswith("/guide/")])
    job.crawler.export("files", out)
    assert paths(out, site) == {
        "/": "index.html",
        "/about": "about.html",
        "/guide": "guide/index.html",
        "/caf%C3%A9.css?v=2": "café.css",
        "/photo.php": "photo.php.png",
        "/paper/2101.00001": "paper/2101.00001.pdf",
        "/code.py": "code.py",
    }


def test_awkward_urls_get_distinct_files_inside_the_folder(job, serve, out):
    targets = ["/a.txt", "/A.txt", "/a.txt/b", "/a.txt?x=1", "/a.txt?x=2", "/D/x", "/d/X", "//x"]
    targets += ["/..%2F..%2Fx", "/%00", "/con.txt", "/.git/config", "/" + "é" * 300, "/a" * 900]
    targets += ["/%C3%A9", "/e%CC%81", "/%FF", "/%FE"]
    site = serve(default=lambda request: request.target)
    job.sync(site.urls(targets))
    assert job.crawler.export("files", out).written == len(targets)
    found = paths(out, site).values()
    assert len({names.fold(path) for path in found}) == len(targets)
    assert not any(part.startswith(".") for path in found for part in path.split("/"))


@given(st.lists(st.text(max_size=200), min_size=1, max_size=30), st.text(max_size=20))
def test_every_wanted_path_is_safe_on_every_system(segments, kind):
    url = "http://h/" + "/".join(quote(segment, safe="") for segment in segments)
    parts = names.path_for_url(url, kind, b"")
    assert len("/".join(parts).encode()) < 800
    for part in parts:
        assert 0 < len(part.encode()) <= 200
        assert part.isprintable()
        assert not set(part) & set('<>:"/\\|?*')
        assert part[0] != "."
        assert part[-1] not in ". "


def test_a_second_export_writes_only_what_changed_or_is_absent(job, serve, out):
    site = serve({"/same.txt": "s", "/moves.txt": ["1", "2"], "/lost.txt": "l"})
    job.sync(site.urls())
    job.crawler.export("files", out)
    before, host = paths(out, site), next(out.glob("127*"))
    inode = (host / "same.txt").stat().st_ino
    (host / "lost.txt").unlink()
    job.sync(site.urls()[::-1], refresh=True)
    result = job.crawler.export("files", out)
    assert (result.written, result.unchanged) == (2, 1)
    assert paths(out, site) == before
    assert (host / "same.txt").stat().st_ino == inode
    copy = shutil.copytree(out, job.folder / "copy", copy_function=shutil.copyfile)
    assert job.crawler.export("files", copy).unchanged == 3


def test_a_file_that_a_power_cut_emptied_is_written_again(job, serve, out):
    site = serve({"/a.txt": "a", "/empty.txt": ""})
    job.sync(site.urls())
    job.crawler.export("files", out)
    names_before = paths(out, site)
    next(out.rglob("a.txt")).write_bytes(b"")

    again = job.crawler.export("files", out)

    assert (again.written, again.unchanged, again.edited) == (1, 1, 0)
    assert paths(out, site) == names_before


def test_files_of_others_are_never_touched_and_links_never_followed(job, serve, out):
    site = serve({"/mine.txt": "x", "/edited.txt": ["1", "2"], "/link/a.txt": "y"})
    host, outside = out / f"127.0.0.1_{site.port}", job.folder / "outside"
    host.mkdir(parents=True)
    outside.mkdir()
    (host / "mine.txt").write_text("the user's")
    (host / "link").symlink_to(outside)
    job.sync(site.urls())
    job.crawler.export("files", out)
    (host / "edited.txt").write_text("my notes")
    job.sync(refresh=True)
    assert job.crawler.export("files", out).edited == 1
    assert len(paths(out, site)) == 3
    assert (host / "mine.txt").read_text() == "the user's"
    assert (host / "edited.txt").read_text() == "my notes"
    assert not list(outside.iterdir())


def test_unusable_destinations_are_refused(job, serve, out):
    job.sync(serve({"/a": "a"}).urls())
    out.mkdir()
    (out / "manifest.jsonl").write_text("mine")
    for dest in (out, job.store, job.store / "packs" / "x", job.folder / "urls.txt"):
        with pytest.raises(UsageError):
            job.crawler.export("files", dest)
        with pytest.raises(UsageError):
            out_folder(job, dest)
    assert (out / "manifest.jsonl").read_text() == "mine"


def test_folders_are_bounded(job, serve, out, monkeypatch):
    monkeypatch.setattr(tree, "FOLDER_ENTRIES", 5)
    site = serve(default=lambda request: request.target)
    job.sync(site.urls([f"/{n}.txt" for n in range(40)] + [f"/d{n}/x" for n in range(20)]))
    job.crawler.export("files", out)
    assert len(paths(out, site)) == 60
    for _, folders, files in os.walk(next(out.glob("127*"))):
        assert len(files) + sum(not name.startswith("~") for name in folders) <= 5


def test_a_template_names_a_file_for_each_list_row(job, serve, out):
    site = serve({"/1": typed(PNG, "image/png"), "/2": typed(PNG + b"2", "image/png")})
    one, two = site.urls()
    rows = ["url,label,id", f"{one},cat,7", f"{one},../dog,8", f"{two},cat,7"]
    job.crawler.sync(job.list(rows, "list.csv"))
    with pytest.raises(UsageError, match="no list and no request has a column 'lable'"):
        job.crawler.export("files", out, name="{lable}")
    job.crawler.export("files", out, name="{label}/{id}.{ext}")
    first, second, third = (line["path"] for line in manifest(out))
    assert (first, second, third[:6]) == ("cat/7.png", "_._dog/8.png", "cat/7~")
    assert job.crawler.export("files", out).unchanged == 3
    for other in ("{id}", "../{id}", "/{id}"):
        with pytest.raises(UsageError):
            job.crawler.export("files", out, name=other)


def test_a_mirror_follows_events_and_withdraws_only_stand_ins(job, serve, out):
    site = serve({"/a.txt": ["good", "sorry"], "/b.txt": "sorry", "/c.txt": ["kept", 410]})
    follower = out_folder(job, out)
    assert follower.update() == 0
    job.sync(site.urls())
    assert follower.update(lambda: True) == 0
    assert [follower.update(), follower.update()] == [3, 0]
    job.sync(refresh=True)
    assert follower.update() == 1
    job.crawler.mark(Selector(sha256=hashlib.sha256(b"sorry").hexdigest()), "placeholder")
    assert [follower.update(), follower.finish()] == [1, 0]
    assert {p.name: p.read_text() for p in out.glob("127*/*")} == {"a.txt": "good", "c.txt": "kept"}
    assert sorted(line["removed"] for line in manifest(out)) == [False, True]


def test_moves_that_were_cut_off_are_finished_under_the_same_names(job, serve, out, monkeypatch):
    site = serve({f"/{n}.txt": str(n) for n in range(4)})
    job.sync(site.urls())
    rename, lives = os.rename, [1, 1]
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", lambda *names: lives.pop() and rename(*names))
        with pytest.raises(IndexError):
            out_folder(job, out).update()
    assert out_folder(job, out).finish() == 0
    assert paths(out, site) == {f"/{n}.txt": f"{n}.txt" for n in range(4)}


def test_a_damaged_body_is_reported_and_leaves_no_file(job, serve, out):
    site = serve({"/a.bin": b"first body", "/b.bin": b"other body"})
    job.sync(site.urls())
    for pack in (job.store / "packs").iterdir():
        pack.write_bytes(pack.read_bytes().replace(b"first", b"fir5t"))
    done = job.cli("export", "files", out, "--json")
    assert (done.code, done.json["damaged"]) == (1, 1)
    assert [path.name for path in out.glob("127*/*")] == ["b.bin"]
    assert job.cli("export", "warc", job.folder / "warc").code == 1
    assert not list(job.folder.glob("warc/**/*.gz*"))


def test_a_long_export_names_and_checks_its_files_as_a_short_one_does(job, serve, out):
    site = serve(default=lambda request: typed(PNG + f"{request.target};".encode(), "image/jpeg"))
    job.sync(site.urls(targets := [f"/{n}.jpg" for n in range(600)]))
    for pack in (job.store / "packs").iterdir():
        pack.write_bytes(pack.read_bytes().replace(b"/599.jpg;", b"/599.jpg!"))
    assert job.cli("export", "files", out, "--json").json["damaged"] == 1
    assert paths(out, site) == {target: f"{target[1:]}.png" for target in targets[:599]}
    assert not any(out.glob(".crawler/spool/*"))


def test_sync_with_out_survives_kills(job, serve, out):
    site = serve(default=lambda request: request.target)
    targets = [f"/{n % 7}/{n}.txt" for n in range(600)]
    job.sync(site.urls(targets))
    for staged_or_moved in (".crawler/spool/*", "127*/*/*"):
        process = job.start("export", "files", out)
        while process.poll() is None and not any(out.glob(staged_or_moved)):
            time.sleep(0.002)
        process.kill()
        process.wait()
        for path in out.glob("127*/*/*"):
            assert path.read_text() == f"/{path.parent.name}/{path.name}"
    assert job.cli("sync", site.url("/new.txt"), "--out", out).code == 0
    assert paths(out, site) == {target: target[1:] for target in [*targets, "/new.txt"]}
    assert len(list(out.glob("127*/*/*"))) == len(targets)


def offered(name, body=b"%PDF-1.4 a", kind="application/pdf"):
    return Reply(body, headers={"Content-Type": kind, "Content-Disposition": name})


def exported_names(job):
    job.crawler.export("files", job.folder / "out")
    lines = map(json.loads, (job.folder / "out/manifest.jsonl").read_text().splitlines())
    return {line["url"]: line["path"].partition("/")[2] for line in lines}


def test_a_file_is_named_as_its_server_suggests_but_safely(job, serve):
    cases = {
        "/get?id=1": ('attachment; filename="Annual report.pdf"', "Annual report.pdf"),
        "/get?id=2": ("attachment; filename=e.pdf; filename*=UTF-8''%E2%82%AC.pdf", "€.pdf"),
        "/get?id=3": ('attachment; filename="caf\xc3\xa9.pdf"', "café.pdf"),
        "/get?id=4": ('attachment; filename="../../up.pdf"', "up.pdf"),
        "/get?id=5": ("attachment; filename*=UTF-8''..%5C.a%0Ab.pdf", "_a_b.pdf"),
        "/get?id=6": ("attachment; filename=run.exe", "run.exe.pdf"),
        "/d/7": ("inline; FILENAME=CON.pdf", "d/_CON.pdf"),
        "/d/8": ('attachment; filename=".."', "d/8.pdf"),
        "/d/9": ("attachment; filename*=utf-8''; filename*0=", "d/9.pdf"),
        "/d/10": ("attachment", "d/10.pdf"),
        "/own.pdf": ("attachment; filename=other.pdf", "own.pdf"),
    }
    site = serve({path: offered(cases[path][0], f"%PDF-1.4 {path}") for path in cases})
    site.routes["/guide/"] = offered('inline; filename="guide"', "<p>a", "text/html")
    job.sync(site.urls())
    expected = {site.url(path): name for path, (_, name) in cases.items()}
    assert exported_names(job) == expected | {site.url("/guide/"): "guide/index.html"}


def test_a_suggested_name_takes_no_other_file_and_renames_none(job, serve):
    same = "attachment; filename=a.pdf"
    site = serve({"/1": offered(same), "/2": offered(same, b"%PDF-1.4 b"), "/3": offered("inline")})
    job.sync(site.urls())
    before = exported_names(job)
    assert len(set(before.values())) == 3
    for path in ("/1", "/3"):
        site.routes[path] = offered("attachment; filename=new.pdf", f"%PDF-1.4 {path}")
    job.sync(refresh=True)
    assert exported_names(job) == before
    assert next((job.folder / "out").rglob("3.pdf")).read_text() == "%PDF-1.4 /3"


def many_files(job, serve, out):
    site = serve(default=lambda request: request.target)
    job.settings["out"] = str(out)
    job.sync(site.urls(f"/{n}.txt" for n in range(URLS_WORTH_A_FLUSH)))
    return site


def test_a_sync_looks_only_at_the_files_of_urls_with_news(job, serve, out, monkeypatch):
    site = many_files(job, serve, out)
    written = (out / "manifest.jsonl").stat()
    seen, lstat = [], os.lstat
    monkeypatch.setattr(
        os, "lstat", lambda path, **more: seen.append(str(path)) or lstat(path, **more)
    )

    job.sync()
    assert (out / "manifest.jsonl").stat().st_mtime_ns == written.st_mtime_ns
    job.sync(site.urls([*(f"/{n}.txt" for n in range(URLS_WORTH_A_FLUSH)), "/new.txt"]))

    assert {path.split("/")[-1] for path in seen if "/127." in path and ".txt" in path} == {
        "new.txt"
    }
    assert len(paths(out, site)) == URLS_WORTH_A_FLUSH + 1


def test_a_deleted_file_comes_back_with_a_refresh(job, serve, out):
    site = many_files(job, serve, out)
    (deleted := next(out.rglob("7.txt"))).unlink()
    job.sync()
    assert not deleted.exists()
    job.sync(refresh=True, selector=Selector(url=site.url("/7.txt")))
    assert deleted.read_text() == "/7.txt"


@pytest.mark.parametrize("writer", ["sync", "export"])
def test_a_plain_sync_restores_what_a_power_cut_emptied(job, serve, out, writer):
    site = serve({"/a.txt": "a"})
    job.settings["out"] = str(out)
    job.sync(site.urls())
    if writer == "export":
        job.sync()
        next(out.rglob("a.txt")).unlink()
        job.crawler.export("files", out)
    for file in (next(out.rglob("a.txt")), out / "manifest.jsonl"):
        file.write_bytes(b"")
    job.sync()
    assert paths(out, site) == {"/a.txt": "a.txt"}


def test_edited_list_columns_reach_the_manifest_and_the_names(job, serve, out):
    url = serve({"/a.txt": "a"}).url("/a.txt")
    listed = job.list(["url,label", f"{url},cat"], "list.csv")
    job.crawler.sync(listed)
    job.crawler.export("files", out, name="{label}-{name}")
    job.settings["out"] = str(out)
    for lines, path, data in [
        (["url,label", f"{url},dog"], "dog-a.txt", {"label": "dog"}),
        ([url], "_a.txt", {}),
    ]:
        job.sync()
        job.list(lines, "list.csv")
        job.sync()
        assert [(line["path"], line["data"]) for line in manifest(out)] == [(path, data)]
        assert [file.name for file in out.glob("*.txt")] == [path]


def test_a_folder_that_is_locked_to_the_end_fails_the_sync(job, serve, out):
    site = serve({"/a.txt": "a"})
    (out / ".crawler").mkdir(parents=True)
    with (out / ".crawler/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = job.cli("sync", job.list(site.urls()), "--out", out)
    assert (done.code, "another process" in done.text) == (1, True)
    assert job.cli("sync").code == 0
    assert paths(out, site) == {"/a.txt": "a.txt"}


def test_a_sync_and_an_export_to_stdout_say_what_they_left_out(job, serve, out):
    site = serve({"/a": html("first body"), "/b": html("other body")})
    job.sync(site.urls())
    for pack in (job.store / "packs").iterdir():
        pack.write_bytes(pack.read_bytes().replace(b"first", b"fir5t"))
    done = job.cli("sync", "--out", out)
    assert (done.code, "1 body is damaged" in done.text) == (1, True)
    done = job.cli("export", "jsonl", "-", "--as", "text")
    assert (done.code, "1 body is damaged" in done.stderr) == (1, True)
    with pytest.raises(StoreError, match="damaged"):
        list(job.crawler.items(Items({"all": "body"})))


@pytest.mark.parametrize(
    "words",
    [
        *("sync --out -", "run --out -", "sync --set out=-", "sync --store -", "backup -"),
        *("export files -", "export warc -", "export webdataset -"),
    ],
)
def test_a_dash_is_no_folder(job, serve, words):
    job.sync(serve({"/a.txt": "a"}).urls())
    assert job.cli(*words.split(), timeout=60).code == 2
    assert not (job.folder / "-").exists()
