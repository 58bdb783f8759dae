import json
import random
import shutil
from pathlib import Path

import pytest

from crawler import UsageError
from crawler.model.findings import Accepted
from tests.check.conftest import checked, links_to, verdicts
from tests.support.site import html

FILE = "known.jsonl"


def updated(*targets, **options):
    return checked(*targets, baseline=FILE, update_baseline=True, **options)


def test_old_findings_pass_and_new_ones_fail(job, write):
    write({"a.md": "[a](old.md) [b](#gone) [c]() [d](mended.md)", "b.md": ""})
    run = lambda *more: job.cli("check", ".", "--baseline", FILE, *more)  # noqa: E731
    assert (run("--update-baseline").code, run().code) == (0, 0)
    write({"a.md": "\n\n[c]()\n[moved](old.md) [again](old.md) [b](#gone)"})
    done = run()
    assert (done.code, done.text.splitlines()) == (
        0,
        [
            "4 links in 2 pages: nothing new.",
            "The baseline accepts 4 findings. Mended: 1, which --update-baseline drops.",
        ],
    )
    write({"b.md": "[a](old.md) [b](a.md#new)"})
    done = run("--json")
    assert (done.code, [f["target"] for f in done.json["findings"]]) == (3, ["a.md#new", "old.md"])
    assert done.json["baseline"] == {"known": 4, "mended": 1, "is_updated": False}


def test_the_file_is_sorted_and_the_same_from_anywhere(write, tmp_path, monkeypatch):
    targets = ["z", "é #1", 'a"\tb', "../../out", "a.md#x", "sub/", "http://[", "%0A", "%FE", "z"]
    names, files = ["docs/a.md", "b #.md", "\udcff.html"], set()
    for seed, folder in enumerate([".", "docs", ".."]):
        random.Random(seed).shuffle(targets)
        top = tmp_path / f"clone{seed}"
        write(
            {
                f"{top}/{name}": "\n" * seed + links_to(*targets).replace('a"', "a&quot;")
                for name in names
            }
        )
        (top / ".git").mkdir()
        monkeypatch.chdir(top / folder)
        assert not checked(top, baseline=top / FILE, update_baseline=True).findings
        assert checked(top, baseline=top / FILE).baseline == Accepted(30, 0, False)
        files.add((top / FILE).read_text())
    (text,) = files
    entries = [tuple(json.loads(line).values()) for line in text.splitlines()]
    assert entries == sorted(set(entries))
    assert (len(entries), entries[-2]) == (27, ("docs/a.md", "docs/é #1"))


def test_what_a_check_does_not_look_at_is_not_mended(write, serve):
    other = serve()
    write(
        {"a.md": f"[a](x) <{other.url('/dead')}> [b](b.md#c) [d](http://[)", "b.md": "# C\n[a](x)"}
    )
    write({"old/c.md": "[a](x)", "drafts/d.md": "[a](x)"})
    assert updated(".").baseline == Accepted(6, 0, True)
    before = Path(FILE).read_text()
    assert updated("a.md", offline=True).baseline == Accepted(2, 0, True)
    assert updated(".", exclude="/drafts/*").baseline.mended == 0
    assert Path(FILE).read_text() == before
    shutil.rmtree("old")
    write({"a.md": ""})
    assert updated(".", offline=True).baseline == Accepted(2, 3, True)
    assert updated(".").baseline == Accepted(2, 1, True)
    assert len(Path(FILE).read_text().splitlines()) == 2


def test_a_link_from_the_top_is_known_whichever_folder_is_named(write):
    write({".git/HEAD": "", "docs/a.md": "[a](/old.md)"})
    updated(".")
    for target in "docs", "docs/a.md":
        assert checked(target, baseline=FILE).baseline == Accepted(1, 0, False)


def test_an_excluded_link_is_not_mended(write, serve):
    links = links_to("a.zip#b", "old/", "#c", "mended")
    site = serve({"/": html(links)})
    write({"docs/a.md": f"{links}\n[d]()"})
    assert updated("docs", site.url("/")).baseline == Accepted(9, 0, True)
    write({"docs/mended": ""})
    result = updated("docs", site.url("/"), exclude=["*.zip", "/old/*", "*#c", "*()"])
    assert result.baseline == Accepted(1, 1, True)


def test_a_page_that_fails_keeps_its_entries_and_one_that_is_gone_does_not(write, serve):
    start, page = html(links_to("/fails", "/gone")), html(links_to("/old"))
    updated(serve({"/": start, "/fails": page, "/gone": page}).url("/"))
    assert updated(serve({"/": start, "/fails": 403}).url("/")).baseline.mended == 1
    assert '{"page":"/fails","target":"/old"}' in Path(FILE).read_text()


def test_the_file_may_have_been_through_an_editor_or_a_merge(write):
    entry = '{"page":"a.md","target":"b"}'
    write({"a.md": "[a](b)", FILE: f"\ufeff{entry}\r\n\r\n"})
    assert checked(".", baseline=FILE).baseline == Accepted(1, 0, False)
    write({FILE: f"{entry}\n<<<<<<< HEAD\n"})
    with pytest.raises(UsageError, match="line 2: a merge conflict"):
        updated(".")


def test_another_sites_bad_day_is_accepted_only_where_it_would_fail(write, serve):
    other = serve({"/": 403})
    write({"a.md": f"<{other.url('/')}> [a][b]\n\n[c]: a.md"})
    assert verdicts(updated(".")) == {other.url("/"): "unsure forbidden"}
    assert Path(FILE).read_text() == '{"page":"a.md","target":"[b]"}\n'
    assert not updated(".", strict=True).findings


def test_a_site_may_move_to_another_port(write, serve):
    first = serve({"/": html(links_to("/old", "/mended"))})
    second = serve({"/": html(links_to("/old", "/new"))})
    assert not updated(first.url("/")).findings
    result = checked(second.url("/"), baseline=FILE)
    assert (list(verdicts(result)), result.baseline) == (
        [second.url("/new")],
        Accepted(1, 1, False),
    )


@pytest.mark.parametrize(
    "content", [b"# Notes", b'{"page":"a"}', b"<<<<<<< HEAD\n", b'{"page":"\xff"}']
)
def test_another_file_is_not_overwritten(write, content):
    write({"a.md": "[a](b)", FILE: content})
    with pytest.raises(UsageError, match="is no baseline"):
        updated(".")
    assert Path(FILE).read_bytes() == content
