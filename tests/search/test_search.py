import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crawler import Crawler, Selector, Source, UsageError
from tests.conftest import Job, wait_for
from tests.support.manual import Manual, prose
from tests.support.pages import page, sentences
from tests.support.paths import ROOT
from tests.support.pdfs import pdf
from tests.support.running import start_running, stop
from tests.support.site import Reply, Site, html, redirect, tagged

TEXTS = {
    "/cache": "Wrap it in functools.lru_cache and await asyncio.gather(one, two).",
    "/plain": "An LRU cache is what init systems gather, in C.",
    "/dunder": "Python calls __init__ first.",
    "/plus": "It is written in C++ today.",
    "/sharp": "It is written in C# today.",
    "/accents": "Le café du cœur, Straße, Ελλάδα, Łódź, Donau\xaddampfer.",
    "/bare": "A naive resume.",
    "/ja": "東京の天気は晴れです。猫がサーバーの設定を読みます。",
    "/zh": "我们在北京学习编程语言。",
    "/ko": "아파치 서버를 설치합니다.",
    "/hi": "यह हिन्दी किताब है।",
    "/lines": "For reading lines from a file, loop over the object.",
    "/escapes": "The terminal \x1b[2J\x1b]0;owned\x07 \u202eshows this.",
    "/walrus": "A walrus, a walrus, a walrus and one more walrus.",
    "/long": f"{sentences(1, 6)} Here the Ñandú runs. {sentences(2, 6)}",
}
SECTIONS = "".join(f"<h2 id='part {n}'>Part {n}</h2><p>Otters. {sentences(n)}" for n in range(4))
TERMS = "".join(f"<dt id=zoo.{n}>zoo.{n}()<dd>It is noisy." for n in ("bray", "neigh"))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    routes = {
        path: page(f"Page {n}", f"<p>{text}", head="<meta charset=utf-8>")
        for n, (path, text) in enumerate(TEXTS.items())
    }
    routes["/titled"] = page("Walrus", f"<p>{sentences('w')}")
    routes["/sections"] = routes["/old/sections"] = page("Rivers", f"{SECTIONS}<dl>{TERMS}</dl>")
    routes["/bare-title"] = html(
        f"<title>Upsert</title><p>Upsert<h2 id=a>Use</h2><p>{sentences(7)}"
    )
    routes["/a.pdf"] = Reply(pdf("Nothing here.", "A pangolin sleeps."))
    routes["/garden.docx"] = Reply((ROOT / "tests/fixtures/files/garden.docx").read_bytes())
    job, site = Job(tmp_path_factory.mktemp("corpus")), Site(routes)
    job.sync(site.urls(routes))
    job.url = site.url
    site.close()
    return job


def paths(job, query, *selector, **options):
    found = job.crawler.search(query, *selector, **options)
    return ["/" + passage.url.split("/", 3)[3] for passage in found]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("lru_cache", ["/cache"]),
        ("asyncio.gather", ["/cache", "/plain"]),
        ("__init__", ["/dunder"]),
        ("C++", ["/plus"]),
        ("c#", ["/sharp"]),
        *((word, ["/accents"]) for word in ("cafe", "CAFE\u0301", "coeur", "strasse", "ελλαδα")),
        *((word, ["/accents"]) for word in ("lodz", "Donaudampfer")),
        ("résumé", ["/bare"]),
        *((word, ["/ja"]) for word in ("東京", "猫", "設定", "ｻｰﾊﾞｰ", "天気はどうですか")),
        *((word, ["/zh"]) for word in ("北京", "编程", "怎么学习编程")),
        ("京都", []),
        ("서버", ["/ko"]),
        ("किताब", ["/hi"]),
        ("how do I read a file line by line?", ["/lines", "/garden.docx"]),
        ('"over the object"', ["/lines"]),
        ('"object the over"', []),
        ('"loop over" walrus', ["/lines"]),
        ('"object loop', ["/lines"]),
        ("NOT pangolin* ^ NEAR( -", ["/a.pdf"]),
        ("title:pangolin", ["/a.pdf"]),
        ("walrus", ["/titled", "/walrus"]),
        ("pollination", ["/garden.docx"]),
        ('"with care"', []),
        ("", []),
    ],
)
def test_what_a_query_finds(corpus, query, found):
    assert paths(corpus, query) == found


@settings(max_examples=60)
@given(st.lists(st.text(st.characters(), max_size=4) | st.sampled_from([*'"*^:-(){}+_＂', "AND"])))
@example(["\0", "\ud800", "\uff9e", "\u0301"])
@example([f"w{n} " for n in range(5000)])
def test_any_input_is_just_words(corpus, pieces):
    index = corpus.store / "search/all/index.sqlite"
    assert paths(corpus, '"pangolin"') == ["/a.pdf"]
    before = index.stat()
    assert paths(corpus, '"pangolin" ' + "".join(pieces)) in (["/a.pdf"], [])
    assert index.stat().st_mtime_ns == before.st_mtime_ns  # as an error would have it made anew


def test_a_passage_says_where_it_is(corpus):
    search, url = corpus.crawler.search, corpus.url
    assert paths(corpus, "otters") == ["/sections"] * 2
    best = search("otters part 2", limit=1)[0]
    assert (best.anchor_url, best.title) == (url("/sections#part%202"), "Rivers | Acme")
    assert (best.headings, best.snippet) == (("Rivers", "Part 2"), f"Otters. {sentences(2)}")
    assert best.fetched_at == next(corpus.crawler.bodies(Selector(url=best.url))).fetched_at
    assert search("neigh")[0].anchor_url == url("/sections#zoo.neigh")
    assert search("pangolin")[0].anchor_url == url("/a.pdf#page=2")
    snippet = search("nandu")[0].snippet
    assert snippet.startswith("…Here the Ñandú runs.")
    assert len(snippet) < 250


def test_selectors_and_limits(corpus):
    assert paths(corpus, "walrus", Selector(url="/wal*")) == ["/walrus"]
    assert paths(corpus, "walrus", Selector(host="elsewhere")) == []
    assert paths(corpus, "otters", Selector(url="/old/*"), limit=1) == ["/old/sections"]
    with pytest.raises(UsageError, match="from 1 up"):
        corpus.crawler.search("walrus", limit=0)


def test_the_command(corpus):
    shown = corpus.cli("search", "terminal", "--limit", "1", "shows").text
    assert shown.startswith(f"{corpus.url('/escapes')}\n  Page 12\n  The terminal ")
    assert shown.replace("\n", "").isprintable()
    rows = corpus.cli("search", "walrus", "--json").lines
    assert " ".join(rows[0]) == "url anchor_url title headings snippet score fetched_at"
    assert rows[0]["score"] > rows[1]["score"] > 0


@pytest.fixture
def manual(job, serve):
    manual = Manual(serve)
    job.crawler.sync(Source(url=manual.url("/"), follow=True))
    return manual


def everything(job):
    found = job.crawler.search("about part", limit=1000)
    return sorted((each.url, each.score) for each in found)


def test_an_index_that_followed_the_changes_equals_a_new_one(job, manual):
    rng = random.Random(1)
    job.settings["retention.versions"] = 1
    for step in range(3):
        everything(job)
        edited, gone = rng.sample(sorted(manual.sections.keys() - {"/"}), 2)
        old = manual.sections[edited][1].split()[0], manual.sections.pop(gone)[0].split()[0]
        manual.sections[edited][1] = f"Zebra{step}. {prose(step)}"
        manual.copies[f"/a-copy-of-{step}"] = edited
        job.sync(refresh=True)
        job.crawler.gc()
        assert paths(job, f"zebra{step} {' '.join(old)}") == [edited]
    followed = everything(job)
    shutil.rmtree(job.store / "search")
    assert everything(job) == followed != []
    job.crawler.drop(manual.url("/"))
    assert everything(job) == []


def test_only_what_changed_is_read_again(job, serve, parses):
    site = serve({f"/{n}": tagged(f"<title>t{n}</title><p>Kiwi {n}.", "1") for n in range(2)})
    site.routes["/2"] = html("<title>t2</title><p>Fig.")
    job.sync(site.urls())
    assert len(paths(job, "kiwi")) == 2
    parses()
    site.routes["/2"] = html("<title>t2</title><p>Plum.")
    job.sync(refresh=True)
    assert paths(job, "plum") == ["/2"]
    assert set(parses()) == {"t2"}
    job.sync(refresh=True)
    imports = job.cli("search", "kiwi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "crawler.search.ranking" in imports
    assert [name for name in ("turbohtml", "rich", "search.indexing") if name in imports] == []


def test_an_index_that_does_not_fit_is_made_anew(job, manual):
    word, index = manual.sections["/p1.html"][1].split()[0], job.store / "search/all/index.sqlite"
    job.crawler.backup(job.folder / "backup")
    right = everything(job)
    whole = index.read_bytes()
    for damaged in (
        b"",
        b"garbage" * 999,
        whole[: len(whole) // 2],
        whole[:8192].ljust(len(whole)),
    ):
        index.write_bytes(damaged)
        assert everything(job) == right

    job.settings["host"] = [{"match": "*", "drop": ["#s1 + p"]}]
    assert paths(job, word) == []
    del job.settings["host"]
    assert paths(job, word) == ["/p1.html"]

    del manual.sections["/p1.html"]
    job.sync(refresh=True)
    assert paths(job, word) == []
    shutil.copytree(job.store / "search", job.folder / "backup/search")
    job.store = job.folder / "backup"
    assert paths(job, word) == ["/p1.html"]

    shutil.rmtree(job.store / "search")
    (job.store / "search").touch()  # so that no index can be kept
    assert paths(job, word) == ["/p1.html"]


def test_a_build_goes_on_where_it_stopped(job, serve, parses):
    site = serve(default=lambda it: html(f"<title>t{it.target[1:]}</title>Kiwi {it.target[1:]}."))
    job.sync([site.url(f"/{n}") for n in range(300)])

    def give_up(done, total):
        if done / total > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.crawler.search("kiwi", on_progress=give_up)
    parses()
    assert len(paths(job, "kiwi", limit=1000)) == 300
    assert len(parses()) == 50


def test_searches_work_beside_each_other_and_beside_run(job, serve):
    site = serve({"/a": html("Kiwi one."), "/b": html("Kiwi two.")})
    process = start_running(job, job.list(site.urls(["/a"])))
    wait_for(lambda: list(job.crawler.bodies()))
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda _: paths(job, "kiwi"), range(3))) == [["/a"]] * 3
    job.list(site.urls())
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: paths(job, "two") == ["/b"])
    stop(process)


def test_pages_from_behind_a_login_can_be_left_out(job, serve):
    closed = serve({"/secret": html("Kiwi salaries."), "/moved": html("Kiwi bonuses.")})
    public = serve({f"/{n}": html(f"{n}.") for n in ("kiwi", "fig", "plum", "lime")})
    job.sync(public.urls())
    alone = job.crawler.search("kiwi salaries bonuses", private=False)
    assert [each.snippet for each in alone] == ["kiwi."]

    public.routes["/away"] = redirect(closed.url("/moved"))
    rule = {"match": closed.origin.removeprefix("http://"), "headers": {"Authorization": "x"}}
    crawler = Crawler.open(job.store, settings=job.settings | {"host": [rule]})
    crawler.sync(job.list([*public.urls(), closed.url("/secret")]))
    assert sorted(paths(job, "kiwi")) == ["/away", "/kiwi", "/secret"]
    assert job.crawler.search("kiwi salaries bonuses", private=False) == alone  # also its score


def test_a_file_that_cant_be_read_is_named(job, serve):
    job.sync(serve({"/broken.pdf": b"%PDF-1.4 cut"}).urls())
    with pytest.warns(UserWarning, match="can't read .*/broken.pdf"):
        assert paths(job, "cut") == []


def test_a_passage_says_more_than_its_title(corpus):
    (found,) = corpus.crawler.search("upsert")
    assert found.snippet.startswith(sentences(7)[:20])
