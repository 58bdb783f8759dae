"""Folders and cursors agree with a fresh export, whatever they have been through."""

import json
import random
import shutil
import tarfile
from contextlib import closing, contextmanager, suppress
from itertools import count, islice

import apsw
import pytest
from msgspec.structs import replace

from crawler import Selector, StoreError, UsageError
from crawler.export.folders.out_folder import OutFolder
from tests.support.manual import prose
from tests.support.paths import FIXTURES
from tests.support.site import Reply, redirect

VIEWS = ("raw", "markdown", "offline")


def follow(job, folder, view=None):
    """What a `sync --out` does besides its crawl."""
    return OutFolder(
        replace(job.crawler.settings, out=str(job.folder / folder), view=view)
    ).finish()


def contents(folder):
    """The files that are not marked as removed, without what a document's front matter says."""
    lines = list(map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()))
    on_disk = {str(path.relative_to(folder)) for path in folder.glob("127*/**/*") if path.is_file()}
    assert on_disk == {line["path"] for line in lines}
    assert all((folder / line["path"]).stat().st_size == line["size"] for line in lines)
    return {
        line["path"]: (line["url"], (folder / line["path"]).read_text().rpartition("---\n")[2])
        for line in lines
        if not line["removed"]
    }


def fresh(job, view):
    shutil.rmtree(job.folder / "fresh", ignore_errors=True)
    job.crawler.export("files", job.folder / "fresh", view=view)
    return contents(job.folder / "fresh")


def exported(job, key="url", after=0, **options):
    job.crawler.export("jsonl", job.folder / "rows", after=after, view="markdown", **options)
    rows = map(json.loads, (job.folder / "rows").read_text().splitlines())
    return {row[key]: row["content"] for row in rows}


def apply(changes, held, key="url"):
    for change in changes:
        if change.change == "removed":
            held.pop(getattr(change, key), None)
        else:
            held[getattr(change, key)] = change.content


def move(manual, old, new):
    manual.copies[new] = old
    manual.site.routes[old] = redirect(new)


@pytest.mark.parametrize("fails_between", [False, True])
def test_a_page_that_moves_with_its_body_moves_for_a_cursor_too(job, serve, fails_between):
    page = Reply(f"<p>{prose(1)}", headers={"Content-Type": "text/html"})
    site, held = serve({"/old": page}), {}
    urls = site.urls(["/old", "/new-name"])
    job.sync(urls)
    for routes, home in (
        ({}, "/old"),
        ({"/old": redirect("/new-name"), "/new-name": page}, "/new-name"),
        ({"/old": page, "/new-name": redirect("/old")}, "/old"),
    ):
        before = list(job.crawler.events())[-1].seq
        if fails_between:
            site.routes["/old"] = 404
            job.sync(refresh=True)
        site.routes |= {"/old": page} | routes
        job.sync(refresh=True)
        apply(job.crawler.changes(cursor="c", view="markdown"), held)
        assert list(held) == list(exported(job)) == [site.url(home)]
        assert list(exported(job, after=before)) == ([site.url(home)] if routes else [])


@contextmanager
def killed_at(statement):
    """No later statement runs, so nothing can clean up."""
    numbers = count()

    def hook(connection):
        connection.exec_trace = lambda *_: next(numbers) < statement

    apsw.connection_hooks.append(hook)
    try:
        with suppress(apsw.ExecTraceAbort):
            yield
    finally:
        apsw.connection_hooks.remove(hook)


def edit(manual, rng, step):
    path = rng.choice(sorted(manual.sections.keys() - {"/", *manual.site.routes}))
    match rng.randrange(6):
        case 0:
            del manual.sections[path]
        case 1:
            move(manual, path, rng.choice([f"/moved/to/{step}.html", f"/folder{step}/"]))
        case 2:
            manual.copies[f"/{'c' * rng.choice([1, 20])}{step}"] = path
        case 3:
            manual.sections[f"/new{step}"] = [prose(step)]
        case _:
            manual.sections[path][0] = f"{prose(step)} <a href=/new{step + 1}>Soon</a>"


@pytest.mark.parametrize("seed", range(2))
def test_after_edits_and_kills_each_equals_a_fresh_export(job, synced, seed):
    rng, held = random.Random(seed), {}

    def read_cursor():
        with closing(job.crawler.changes(cursor="c", view="markdown", chunk=400)) as changes:
            apply(changes, held, "id")

    for step in range(0, 9, 3):
        for number in range(3):
            edit(synced, rng, step + number)
        job.sync(refresh=True)
        for view in VIEWS:
            with killed_at(rng.randrange(30, 150)):
                follow(job, view, view)
        with killed_at(rng.randrange(10, 130)):
            read_cursor()
    read_cursor()
    assert held == exported(job, "id", chunk=400)
    for view in VIEWS:
        follow(job, view, view)
        assert contents(job.folder / view) == fresh(job, view), view


@pytest.mark.parametrize("view", VIEWS)
def test_a_page_that_moves_into_its_own_folder_takes_its_file_along(job, serve, view):
    page = Reply(f"<p>{prose(1)}", headers={"Content-Type": "text/html"})
    site = serve({"/guide": [page, redirect("/guide/")], "/guide/": page})
    job.sync([site.url("/guide")])
    follow(job, "out", view)
    job.sync(refresh=True)
    follow(job, "out")
    (path,) = contents(job.folder / "out")
    assert "/guide/index." in path


def test_a_cursor_of_documents_is_not_moved_on_for_anything_else(job, synced):
    assert len(list(job.crawler.changes(cursor="c"))) == 13
    assert list(job.crawler.changes(cursor="c", view="text")) == []
    with pytest.raises(UsageError, match="this cursor is for --as text"):
        next(job.crawler.events(cursor="c"))


def unpack(job, release):
    """Since it was written, /p1.html has been edited and /late has come. See support/released.py."""
    with tarfile.open(FIXTURES / f"written-by-{release}.tar.xz") as archive:
        archive.extractall(job.folder, filter="data")


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("127*/*")}


@pytest.mark.parametrize("by_export", [False, True])
@pytest.mark.parametrize(
    ("release", "view", "written"),
    [
        ("0.1.0", "raw", {"p1.html", "late.bin"}),
        ("0.2.0", "raw", {"p1.html", "late.bin"}),
        ("0.2.0", "markdown", {"p1.md", "late.md"}),
        ("0.2.0", "offline", None),  # every page links to /late
        ("0.3.0", "raw", {"p1.html", "late.bin"}),
        ("0.3.0", "markdown", {"p1.md", "late.md"}),
    ],
)
def test_a_folder_of_an_earlier_release_gets_only_what_it_lacks(
    job, release, view, written, by_export
):
    unpack(job, release)
    folder = job.folder / view
    before = inodes(folder)
    job.settings["out"] = str(folder)
    assert {row.path for row in job.crawler.urls()} > {None}
    job.crawler.export("files", folder) if by_export else follow(job, view)
    after = inodes(folder)
    assert {name for name in after if after[name] != before.get(name)} == (written or set(after))
    assert contents(folder) == fresh(job, view)


def test_an_offline_copy_of_an_earlier_release_keeps_the_pages_that_need_no_change(job):
    unpack(job, "0.2.0")
    result = job.crawler.export("files", job.folder / "offline", Selector(url="/p2.html"))
    assert (result.written, result.unchanged) == (0, 1)


def told(job, cursor, **options):
    changes = job.crawler.changes(cursor=cursor, **options)
    return sorted((change.url.rpartition("/")[2], change.change) for change in changes)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_cursor_of_an_earlier_release_delivers_only_what_was_pending(job, release):
    unpack(job, release)
    assert told(job, "raw") == [("late", "added"), ("p1.html", "changed")]
    assert told(job, "raw") == []


def test_cursors_of_documents_go_on_also_after_a_kill_in_their_migration(job):
    unpack(job, "0.2.0")
    for statement in range(10, 40, 3):
        with (
            killed_at(statement),
            closing(job.crawler.changes(cursor="chunks", view="markdown", chunk=500)) as changes,
        ):
            list(islice(changes, 1))
    assert told(job, "chunks", view="markdown", chunk=500) == [
        ("late", "added"),
        ("p1.html", "added"),
        ("p1.html", "removed"),
    ]
    *had, _ = (job.folder / "broken-off.txt").read_text().split()
    added = [
        c.url for c in job.crawler.changes(cursor="broken-off", view="text") if c.change == "added"
    ]
    assert sorted(had + added) == sorted(exported(job))


def test_an_old_folder_keeps_all_pages_and_says_what_the_defaults_would_remove(job):
    unpack(job, "0.2.0")
    folder = job.folder / "markdown"
    before = job.crawler.export("files", folder).documents.total
    job.tamper("UPDATE urls SET delisted = 1 WHERE url LIKE '%/p4.html'")
    assert "--no-keep-removed would delete 1 file" in job.cli("export", "files", folder).text
    assert list(folder.glob("*/p4.md"))
    after = job.crawler.export("files", folder, keep_removed=False).documents
    assert (after.removed, after.total, after.would_remove) == (1, before - 1, 0)


@pytest.mark.parametrize("position", ["3 0000000000000000", "junk"])
def test_an_old_cursor_of_another_store_is_refused(job, position):
    unpack(job, "0.2.0")
    (job.store / "cursors/raw/position").write_text(position)
    with pytest.raises(StoreError, match="does not fit"):
        told(job, "raw")
