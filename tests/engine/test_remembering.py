"""What a sync records, and how that changes the next one."""

import random

import pytest

from crawler import Selector, SourceError, UsageError
from crawler.api import sync_job
from crawler.engine.intake import Intake
from crawler.fetch.attempt import Attempts
from crawler.net.connection_pool import ConnectionPool
from tests.support.site import Reply, redirect, reset, tagged


@pytest.fixture(autouse=True)
def _lists_are_settled_at_once(monkeypatch):
    monkeypatch.setattr(Intake, "__init__", _without_settling)


def _without_settling(self, *args, start=Intake.__init__, **options):
    start(self, *args, **options | {"settle": 0})


def mixed_site(serve):
    return serve(
        {
            "/ok": tagged("ok", '"1"'),
            "/gone": 410,
            "/broken": 500,
            "/ftp": redirect("ftp://a.test/"),
        }
        | {"/later": Reply(status=202, headers={"Retry-After": "3600"})}
    )


def asked(site, action):
    before = len(site.requests)
    action()
    return set(site.targets[before:])


def test_failures_are_events_and_the_next_sync_asks_for_nothing(job, serve):
    site = mixed_site(serve)
    counts = job.sync(site.urls()).counts
    assert {name for name, count in counts.items() if count == 1} == {
        *("fetched", "unavailable", "failed", "quarantined", "deferred")
    }
    assert [(e.kind, e.reason, e.status, e.attempt) for e in job.events(site.url("/broken"))] == [
        ("failed", "server_error", 500, attempt) for attempt in (1, 2, 3)
    ]
    before = len(site.log)
    summary = job.sync()
    assert (summary.skipped, summary.observed, len(site.log)) == (5, 0, before)
    has_date = {reason.state for reason in summary.skipped_reasons if reason.until}
    assert has_date == {"unavailable", "failed", "deferred"}


def test_refresh_force_and_retry_each_take_their_urls_and_delete_nothing(job, serve):
    site = mixed_site(serve)
    job.sync(site.urls())
    history = list(job.crawler.events())
    every = set(site.targets)
    assert asked(site, lambda: job.sync(refresh=True)) == every - {"/ftp"}
    assert asked(site, lambda: job.sync(force=True)) == every
    assert asked(site, job.crawler.retry) - {"/ok"} == every - {"/ok"}
    assert [event.status for event in job.events(site.url("/ok"))] == [200, 304, 200]
    gone = Selector(status=410)
    assert asked(site, lambda: job.sync(refresh=True, selector=gone)) == {"/gone"}
    assert asked(site, lambda: job.crawler.retry(gone)) == {"/gone"}
    assert list(job.crawler.events())[: len(history)] == history


def test_a_reset_is_retried_unasked(job, serve):
    site = serve({"/a": [reset, reset, "a"]})
    assert job.sync(site.urls()).fetched == 1


@pytest.mark.parametrize(
    ("setting", "path"),
    [("revisit.fetched", "/ok"), ("revisit.unavailable", "/gone"), ("retry.cooldown", "/broken")],
)
def test_a_changed_policy_plans_known_urls_again_and_rewrites_no_event(job, serve, setting, path):
    site = mixed_site(serve)
    job.sync(site.urls())
    history = list(job.crawler.events())
    job.settings[setting] = 0
    assert job.sync().observed == 1
    assert {row.url for row in job.crawler.events(after=len(history))} == {site.url(path)}
    del job.settings[setting]
    assert job.sync().observed == 0
    assert list(job.crawler.events())[: len(history)] == history


def test_the_budget_lasts_across_runs_and_retry_ends_a_quarantine(job, serve):
    job.settings |= {"retry.cooldown": 0, "retry.attempts": 2, "retry.quarantine_after": 3}
    site = serve({"/ok": "ok", "/a": Reply("whole body", cut=3)})
    url, rows = site.url("/a"), []
    for _ in range(4):
        job.sync(site.urls())
        rows.append((job.row(url).state, job.row(url).failures))
    assert rows == [("failed", 1), ("failed", 2), ("quarantined", 3), ("quarantined", 3)]

    site.routes["/a"] = "whole body"
    assert job.crawler.retry().fetched == 1
    assert job.kinds(url) == ["failed"] * 6 + ["quarantined", "fetched"]
    assert job.row(url).failures == 0


@pytest.mark.parametrize("answer", [200, 404])
def test_two_outages_never_add_up(job, serve, answer):
    job.settings |= {"retry.cooldown": 0, "retry.attempts": 1, "retry.quarantine_after": 2}
    site = serve({"/a": [500, answer, 500]})
    for _ in range(3):
        job.sync(site.urls(), refresh=True)
    row = job.row(site.url("/a"))
    assert (row.state, row.failures) == ("failed", 1)


def test_a_round_that_is_forced_early_spends_no_budget(job, serve):
    job.settings |= {"retry.attempts": 1, "retry.quarantine_after": 2}
    site = serve({"/a": 500})
    job.sync(site.urls())
    job.crawler.retry()
    assert (job.kinds(site.url("/a")), job.row(site.url("/a")).failures) == (["failed"] * 2, 1)


def test_what_cannot_heal_is_retired_at_once_and_for_good(job, serve):
    listed = [
        "http://a..test/",
        f"http://{'a' * 64}.test/",
        *serve({"/": redirect("data:,")}).urls(),
    ]
    assert job.sync(listed).quarantined == 3
    reasons = [job.row(url).reason for url in listed]
    assert reasons == ["invalid_host", "invalid_host", "unsupported_scheme"]
    job.settings["revisit.quarantined"] = 0
    assert job.sync(refresh=True).skipped == 3


def test_a_bug_aborts_the_run_after_saving_what_was_observed(job, serve, monkeypatch):
    fetch = Attempts.fetch

    async def faulty(self, origin, task, session):
        if task.url.endswith("/5"):
            raise ZeroDivisionError
        return await fetch(self, origin, task, session)

    async def failing_cleanup(self):
        await close(self)
        raise OSError

    close = ConnectionPool.close
    site = serve(default="page")
    job.settings["politeness.per_host"] = 1
    with monkeypatch.context() as patch:
        patch.setattr("crawler.engine.crawl.GRACE", 0)
        patch.setattr(Attempts, "fetch", faulty)
        patch.setattr(ConnectionPool, "close", failing_cleanup)
        with pytest.raises(ZeroDivisionError):
            job.sync(site.urls(f"/{n}" for n in range(10)))
        assert job.crawler.count(Selector(state="fetched")) == len(site.requests) == 5
        assert job.crawler.status().runs[0]["result"] == "aborted"

        patch.setattr(Attempts, "fetch", fetch)
        summary = job.sync()
    assert (summary.result, summary.fetched, summary.skipped) == ("finished", 5, 5)


def test_every_source_is_checked_before_the_first_request(job, serve):
    site = serve({"/a": "a"})
    with pytest.raises(SourceError, match=r"missing\.txt"):
        job.crawler.sync(job.list(site.urls()), job.folder / "missing.txt")
    with pytest.raises(UsageError, match="nothing to crawl"):
        job.sync()
    assert (site.log, job.store.exists()) == ([], False)
    job.store = job.folder / "not" / "there" / "yet"
    assert job.sync(site.urls()).fetched == 1


def exported_names(job, name):
    """Where a fresh export puts each body."""
    assert job.cli("export", "files", name).code == 0
    folder = job.folder / name
    return {p.read_bytes(): p.relative_to(folder) for p in folder.rglob("*") if p.is_file()}


def test_only_unseen_urls_of_a_reworked_list_are_asked_for(job, serve):
    site = serve(default=lambda request: request.target)
    listed = site.urls(f"/{n}" for n in range(150))
    job.sync(listed[:100])
    names = exported_names(job, "before")
    reworked = listed[20:] + listed[90:110] + [url + "#again" for url in listed[140:]]
    random.Random(1).shuffle(reworked)
    summary = job.sync(reworked)
    assert (summary.fetched, summary.skipped) == (50, 80)
    assert sorted(site.urls(site.targets)) == sorted(listed)
    assert {row.url for row in job.crawler.urls() if row.delisted} == set(listed[:20])
    later = exported_names(job, "after")
    bodies = [b"/%d" % n for n in range(20, 100)]
    assert [later[body] for body in bodies] == [names[body] for body in bodies]


def test_a_url_is_delisted_only_when_no_source_holds_it_and_returns_with_its_history(job, serve):
    site = serve(default="page")
    a, b, c = site.urls(["/a", "/b", "/c"])
    job.sync([a, b, c])
    job.crawler.sync(job.list([b], "other.txt"))
    job.sync([c])
    assert [job.row(url).delisted for url in (a, b, c)] == [True, False, False]
    assert asked(site, lambda: job.sync(force=True)) == {"/b", "/c"}
    assert (job.crawler.body(a), job.row(a).next_due) == (b"page", None)

    assert job.sync([a, c]).skipped == 3
    assert job.kinds(a) == ["fetched", "delisted", "relisted"]


def test_a_list_that_is_gone_or_is_an_error_page_delists_nothing(job, serve):
    site = serve({"/a": "a"})
    job.sync(site.urls())
    path = job.list(["<html>Bad gateway</html>"])
    assert job.sync().skipped == 1
    path.unlink()
    summary = job.sync()
    assert (summary.skipped, list(summary.source_errors)) == (1, [str(path)])


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({}, {"refresh": True}),
        ({}, {"force": True}),
        ({}, {"force": True, "selector": Selector(state="unavailable")}),
        ({"retry.cooldown": 0, "revisit.fetched": 0}, {}),
    ],
)
def test_plan_names_what_sync_then_fetches_and_changes_nothing(job, serve, settings, options):
    site = mixed_site(serve)
    job.sync([*site.urls(), site.url("/dropped")])
    path = job.list([*site.urls(), site.url("/new"), "no URL"])
    job.settings |= settings
    history, requests, due = list(job.crawler.events()), len(site.log), []

    plan = job.crawler.plan(
        sync_job([path], **{"refresh": False, "force": False} | options), due.append
    )
    assert (list(job.crawler.events()), len(site.log)) == (history, requests)

    summary = job.crawler.sync(path, **options)
    assert (plan.due, plan.skipped, plan.invalid) == (summary.observed, summary.skipped, 1)
    later = job.crawler.events(after=len(history))
    assert set(due) == {row.url for row in later if row.event.kind != "delisted"}
