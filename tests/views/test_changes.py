import json
import random
from contextlib import closing
from itertools import islice

import pytest

from crawler import Selector, UsageError
from tests.support.manual import prose


def changes(job, *args, **options):
    return list(job.crawler.changes(*args, view="markdown", **options))


def last_seq(job):
    return list(job.crawler.events())[-1].seq


@pytest.mark.parametrize("by_cursor", [True, False])
def test_a_new_footer_or_menu_is_no_change(job, synced, by_cursor):
    place = {"cursor": "c"} if by_cursor else {"after": last_seq(job)}
    assert len(changes(job, **place)) == (13 if by_cursor else 0)
    synced.built, synced.sections["/new.html"] = "2 June 2025", [prose("new")]
    old, synced.sections["/p1.html"][2] = synced.sections["/p1.html"][2], "Short."
    del synced.sections["/p2.html"]
    job.sync(refresh=True)

    found = {change.url: change for change in changes(job, diff=True, **place)}

    assert {url: change.change for url, change in found.items()} == {
        synced.url("/new.html"): "added",
        synced.url("/p1.html"): "changed",
        synced.url("/p2.html"): "removed",
    }
    edit = found[synced.url("/p1.html")]
    assert edit.content == synced.markdown("/p1.html")
    assert edit.diff.endswith(f"-{old}\n+Short.\n")


def test_each_change_of_a_document_has_the_event_that_brought_it(job, synced):
    fetched = [(row.seq, row.url) for row in job.crawler.events() if row.event.kind == "fetched"]
    assert [(change.seq, change.url) for change in changes(job, cursor="c")] == fetched


def test_a_redesign_is_no_change_even_for_a_consumer_that_lags(job, synced):
    changes(job, cursor="c")
    after = last_seq(job)
    synced.built = "2 June 2025"
    job.sync(refresh=True)
    synced.skin = "new"
    job.sync(refresh=True)
    assert changes(job, cursor="c") == changes(job, after=after) == []
    assert len(changes(job)) == 13


def test_the_whole_history_is_told_and_selectors_pick_from_it(job, synced):
    url = synced.url("/p1.html")
    contents = [synced.markdown("/p1.html")]
    for n in range(2):
        synced.sections["/p1.html"][0] = prose(("edit", n))
        contents.append(synced.markdown("/p1.html"))
        job.sync(refresh=True)
    told = job.cli("changes", "--as", "markdown", "--json", "--url", url).lines
    assert [change["content"] for change in told] == contents
    assert job.cli("cat", url, "--as", "markdown", "--seq", told[1]["seq"]).text == contents[1]
    since = job.events(url)[-1].at
    assert [c.change for c in changes(job, Selector(url=url, since=since))] == ["changed"]


@pytest.mark.parametrize("options", [{"diff": True}, {"chunk": 500}, {"cursor": "c"}])
def test_since_gives_the_end_of_the_whole_history(job, synced, options):
    synced.sections["/p1.html"][0] = prose("earlier")
    job.sync(refresh=True)
    before = last_seq(job)
    synced.sections["/p1.html"][0] = prose("later")
    del synced.sections["/p2.html"]
    job.sync(refresh=True)
    since = min(row.event.at for row in job.crawler.events(after=before))

    found = changes(job, Selector(since=since), **options)

    assert {change.url for change in found} == {synced.url("/p1.html"), synced.url("/p2.html")}
    assert found == [c for c in changes(job, **options | {"cursor": None}) if c.seq > before]
    assert changes(job, Selector(since=since + 3600), **options) == []


@pytest.mark.parametrize("by_cursor", [True, False])
def test_an_edit_to_one_section_changes_one_chunk(job, synced, by_cursor):
    place = {"cursor": "c"} if by_cursor else {"after": last_seq(job)}
    first = changes(job, chunk=500, cursor="c")
    synced.sections["/p1.html"][1] = "Short."
    job.sync(refresh=True)

    removed, added = changes(job, chunk=500, **place)

    (old,) = [change for change in first if change.anchor_url == synced.url("/p1.html#s1")]
    assert (removed.change, removed.id) == ("removed", old.id)
    assert (added.change, added.content) == ("added", "## Part 1\n\nShort.")


def test_a_cursor_hears_of_new_settings_and_keeps_to_its_view(job, synced):
    changes(job, cursor="c")
    job.settings["host"] = [{"match": "127.0.0.1", "drop": ["#s2"]}]
    assert [change.change for change in changes(job, cursor="c")] == ["changed"] * 12
    assert changes(job, cursor="c") == []
    with pytest.raises(UsageError, match="this cursor is for --as markdown"):
        changes(job, cursor="c", chunk=100)


@pytest.mark.parametrize("seed", range(3))
def test_a_consumer_that_keeps_breaking_off_ends_with_what_an_export_has(job, synced, seed):
    rng, held = random.Random(seed), {}
    job.settings["retention.versions"] = 1

    def consume(most):
        with closing(job.crawler.changes(cursor="c", view="text", chunk=300)) as found:
            for change in islice(found, most):
                if change.change == "removed":
                    held.pop(change.id, None)
                else:
                    held[change.id] = change.content

    for step in range(6):
        path, other = rng.sample(sorted(synced.sections.keys() - {"/"}), 2)
        synced.sections[path][rng.randrange(3)] = prose((seed, step))
        synced.copies[f"/{'c' * rng.choice([1, 20])}{step}"] = rng.choice([path, other])
        if rng.random() < 0.5:
            del synced.sections[other]
        job.sync(refresh=True)
        if rng.random() < 0.5:
            job.crawler.gc()
        consume(rng.choice([0, 1, 3, 40, None]))
    consume(None)

    job.crawler.export("jsonl", job.folder / "all", view="text", chunk=300)
    exported = map(json.loads, (job.folder / "all").read_text().splitlines())
    assert held == {row["id"]: row["content"] for row in exported}
