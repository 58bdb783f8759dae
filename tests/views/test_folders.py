import hashlib
import json
import shutil

import pytest
import yaml

from crawler import UsageError
from tests.conftest import wait_for
from tests.support.manual import prose
from tests.support.pdfs import pdf
from tests.support.site import Reply, html, redirect


def files(folder):
    found = (path for path in folder.glob("127*/**/*") if path.is_file())
    return {path.name: (path.read_text(), path.stat().st_mtime_ns) for path in found}


def manifest(folder):
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return {line["path"].rpartition("/")[2]: line for line in lines}


@pytest.fixture
def corpus(job, manual):
    done = job.cli("sync", manual.url("/"), "--follow", "--out", "corpus", "--as", "markdown")
    assert done.code == 0, done.stderr
    return job.folder / "corpus"


def test_one_command_gives_each_page_as_markdown_with_front_matter(job, manual, corpus):
    assert set(files(corpus)) == {"index.md", *(f"p{n}.md" for n in range(12))}
    text = files(corpus)["p3.md"][0]
    _, head, content = text.split("---\n")
    url = manual.url("/p3.html")
    assert content == "\n" + manual.markdown("/p3.html")
    assert yaml.safe_load(head) == {
        "url": url,
        "title": "Title /p3.html",
        "fetched_at": job.row(url).last_good,
        "sha256": job.row(url).sha256,
    }
    assert manifest(corpus)["p3.md"]["sha256"] == hashlib.sha256(text.encode()).hexdigest()


def test_only_files_whose_content_changed_are_written_again(job, manual, corpus):
    before = files(corpus)
    manual.built, manual.sections["/new.html"] = "2 June 2025", [prose("new")]
    manual.sections["/p1.html"][1] = prose("edited")

    assert job.sync(refresh=True).fetched == 14

    after = files(corpus)
    assert {name for name in after if after[name] != before.get(name)} == {"p1.md", "new.md"}
    assert after["p1.md"][0].endswith(manual.markdown("/p1.html"))


def test_a_deleted_file_comes_back_as_it_was_and_an_edited_one_is_spared(job, manual, corpus):
    before = files(corpus)
    manual.built = "2 June 2025"
    job.sync(refresh=True)
    copy = shutil.copytree(corpus, job.folder / "copy", copy_function=shutil.copy)
    next(copy.glob("*/p1.md")).unlink()
    next(copy.glob("*/p2.md")).write_text("my notes")

    result = job.crawler.export("files", copy)

    assert (result.written, result.edited, result.unchanged) == (1, 1, 11)
    assert (files(copy)["p1.md"][0], files(copy)["p2.md"][0]) == (before["p1.md"][0], "my notes")


def test_a_page_under_several_urls_is_one_file_that_outlives_its_first_url(job, manual, corpus):
    manual.copies = {"/index.html": "/", "/the-print-version": "/p2.html"}
    manual.site.routes["/old"] = redirect("/p1.html")
    before = set(files(corpus))
    job.sync(refresh=True)
    assert job.row(manual.url("/old")).state == "fetched"
    assert set(files(corpus)) == before

    manual.site.routes["/p2.html"] = 410
    job.sync(refresh=True)

    assert files(corpus)["the-print-version.md"][0].endswith(manual.markdown("/p2.html"))
    assert "p2.md" not in files(corpus).keys() | manifest(corpus).keys()


def test_the_file_of_a_page_that_is_gone_goes_unless_it_was_edited(job, manual, corpus):
    manual.sections["/deep/down/p.html"] = [prose("deep")]
    job.sync(refresh=True)
    (edited,) = corpus.glob("127*/p1.md")
    edited.write_text("My notes")
    del manual.sections["/deep/down/p.html"], manual.sections["/p1.html"]
    job.sync(refresh=True)
    assert edited.read_text() == "My notes"
    assert not list(corpus.glob("127*/deep"))


def test_with_keep_removed_the_manifest_marks_a_page_that_is_gone(job, manual, corpus):
    del manual.sections["/p2.html"]
    job.cli("sync", "--refresh", "--keep-removed")
    assert "p2.md" in files(corpus)
    assert [name for name, line in manifest(corpus).items() if line["removed"]] == ["p2.md"]


def test_an_export_tells_of_each_document_that_it_reads_and_writes(job, synced):
    told = []
    job.crawler.export(
        "files", job.folder / "f", view="text", on_progress=lambda *n: told.append(n)
    )
    assert told[-13:] == [(n, 13) for n in range(1, 14)]
    assert len(set(told[:-13])) > 10


def test_new_selectors_renew_the_folder_without_a_request(job, manual, corpus):
    job.settings["host"] = [{"match": "127.0.0.1", "content": ".wrap", "drop": ["h2"]}]
    manual.site.log.clear()
    assert job.crawler.export("files", corpus).written == 13
    assert "## Part" not in files(corpus)["p3.md"][0]
    assert manual.site.log == []


def test_comments_are_a_host_s_setting(job, serve):
    post = f"<h1>Bees</h1><p>{prose(1)}</p><div class=comments><p>Well said.</p></div>"
    job.crawler.sync(serve({"/": html(post)}, default=404).url("/"))
    every, own = {"match": "*", "comments": True}, {"match": "127.0.0.1", "comments": False}
    for rules, has_comments in (([], False), ([every], True), ([every, own], False)):
        job.settings["host"] = rules
        job.crawler.export("files", job.folder / "posts", view="markdown")
        [(text, *_)] = files(job.folder / "posts").values()
        assert ("Well said." in text) == has_comments


def test_a_folder_holds_one_view(job, corpus):
    with pytest.raises(UsageError, match="holds the markdown view"):
        job.crawler.export("files", corpus, view="raw")
    job.crawler.export("files", job.folder / "plain", view="text")
    assert files(job.folder / "plain")["p0.txt"][0].startswith("About /p0.html\n\nPart 0\n")


def test_a_view_needs_a_folder_and_good_selectors_before_any_request(job, manual):
    done = job.cli("sync", manual.url("/"), "--as", "markdown")
    assert (done.code, "add --out" in done.stderr) == (2, True)
    bad = '--set=host=[{match="*", content="a >>> ["}]'
    done = job.cli("sync", manual.url("/"), "--as", "markdown", "--out", "corpus", bad)
    assert (done.code, "a >>> [" in done.stderr) == (2, True)
    assert manual.site.log == []


def test_pdfs_give_text_and_broken_ones_are_named(job, serve):
    bodies = {"/good.pdf": pdf("Hello"), "/scan.pdf": pdf(""), "/cut.pdf": b"%PDF-1"}
    routes = {
        path: Reply(b, headers={"Content-Type": "application/pdf"}) for path, b in bodies.items()
    }
    site = serve(routes | {"/a.css": Reply("a{}", headers={"Content-Type": "text/css"})})

    done = job.cli("sync", job.list(site.urls()), "--out", "corpus", "--as", "text")

    assert done.code == 0
    assert {name: text for name, (text, _) in files(job.folder / "corpus").items()} == {
        "good.txt": "Hello\n"
    }
    assert f"{site.url('/cut.pdf')}: the PDF is broken" in done.text
    result = job.crawler.export("files", job.folder / "corpus")
    assert result.unreadable == 2
    assert "scanned" in result.unreadable_urls[site.url("/scan.pdf")]


def test_run_keeps_the_folder_current(job, manual):
    job.start("run", manual.url("/"), "--follow", "--out", "corpus", "--as", "markdown")
    wait_for(lambda: len(files(job.folder / "corpus")) == 13, 60)
    assert files(job.folder / "corpus")["p3.md"][0].endswith(manual.markdown("/p3.html"))
