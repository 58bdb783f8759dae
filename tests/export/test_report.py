import time

from crawler import Selector, Source
from crawler.model.events import Discounted, Failed, Fetched, Unavailable
from crawler.model.settings import DAY
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock
from crawler.store.query import health, last_run
from crawler.store.query.scan import Scan
from crawler.store.write import runs, sources
from crawler.store.write.recorder import Recorder
from tests.support.site import html

START = (time.time() // DAY - 30) * DAY
ANSWERS = {
    ".": lambda at: Fetched(at=at, status=200),
    "4": lambda at: Unavailable(at=at, status=404, reason="not_found"),
    "3": lambda at: Unavailable(at=at, status=403, reason="forbidden"),
    "t": lambda at: Failed(at=at, reason="timeout"),
    "o": lambda at: Discounted(at=at, since=at - DAY),
}


def record(job, stories):
    """Each story is a URL's answers, one a day."""
    with StoreLock(Layout(job.store)) as lock, opening.writing(lock) as db, db.transaction():
        policy = last_run.current_policy(db, job.crawler.settings)
        recorder = Recorder(db, runs.begin_run(db, "sync", START), policy)
        for number in range(len(stories)):
            sources.take_on(recorder, Source(url=f"http://host{number % 2}.test/{number}"), START)
        for day, answers in enumerate(zip(*stories, strict=True)):
            at = START + day * DAY
            recorder.append([(n + 1, ANSWERS[answer](at)) for n, answer in enumerate(answers)])


def test_dead_links_are_told_from_broken_blocked_and_flaky_ones_over_time(job):
    record(job, [".4444", ".4...", "....4", "..333", "....t", ".to.."])
    with job.crawler.reading() as db:
        found = health.survey(Scan(db, Selector()), lambda span: DAY)
    assert found.counts == {"unchecked": 0, "ok": 2} | dict.fromkeys(health.TROUBLES, 1)
    assert found.trend.series == {
        "dead": [0, 1, 1, 1, 1],
        "broken": [0, 1, 0, 0, 1],
        "blocked": [0, 0, 1, 1, 1],
        "flaky": [0, 1, 0, 0, 1],
    }
    assert found.hosts == [
        ("http://host0.test", 3, 1, 1, 0, 1),
        ("http://host1.test", 3, 0, 0, 1, 0),
    ]


def test_the_page_names_referring_pages_and_holds_no_script_or_secret(job, serve):
    site = serve({"/": html("<a href='x?a=&amp;lt;b&amp;token=hunter2'>x</a> <a href=y>y</a>")})
    job.crawler.sync(Source(url=site.url("/"), follow=True))
    assert job.cli("report", "r.html", "--json").json["broken"] == 2
    page = (job.folder / "r.html").read_text()
    by_page = page.partition("By referring page")[2].partition("</section>")[0]
    assert all(f'href="{site.url(path)}"' in by_page for path in ("/", "/y"))
    assert "a=&amp;lt;b" in by_page
    assert not any(word in page for word in ("hunter2", "<script", "src="))


def test_a_store_with_no_events_has_a_report(job):
    job.sync([])
    assert not any(job.crawler.report(job.folder / "r.html").values())
    assert "No link has been in trouble" in (job.folder / "r.html").read_text()
