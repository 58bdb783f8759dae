"""Requests that handlers yield: with a body, headers, carried data, a function or a key."""

import gzip
import json
import random
import secrets
from collections import Counter
from urllib.parse import parse_qsl

import pytest

from crawler import Crawler, Items, Page, Request, Selector, Source
from tests.conftest import wait_for
from tests.support.manual import prose
from tests.support.running import start_running, stop
from tests.support.site import Reply, html, redirect, tagged


def as_json(value, **more):
    headers = {"Content-Type": "application/json"} | more.pop("headers", {})
    return Reply(json.dumps(value), headers=headers, **more)


def write(job, code):
    (job.folder / "h.py").write_text(f"from crawler import Request\n{code}")
    return "--handler", "h.py:start"


def items(job, *more):
    done = job.cli("export", "jsonl", "-", "--items", "--handler", "h.py:start", *more)
    assert done.code == 0, done.stderr
    rows = [{k: v for k, v in row.items() if k not in ("url", "fetched_at")} for row in done.lines]
    return sorted(rows, key=json.dumps)


def posts(site):
    return [request for request in site.requests if request.method == "POST"]


def everything_kept(job):
    files = [path for path in job.folder.rglob("*") if path.is_file() and path.name != "h.py"]
    return b"".join(path.read_bytes() for path in files)


API = """
def start(page):
    for n in page.json():
        headers = {"X-Key": "key-" + "7" * 12}
        yield Request("/api", json={"n": n, "token": "body-" + "8" * 12}, headers=headers,
                      data={"n": n}, handler=answer)

def answer(page):
    yield {"n": page.data["n"], "double": page.json()}
"""


def doubling(request):
    echo = {"X-Echo": request.headers["x-key"], "ETag": '"same"'}
    return as_json(2 * json.loads(request.body)["n"], headers=echo)


def test_posts_to_one_url_are_urls_of_their_own_and_leave_no_secret(job, serve):
    site, handler = serve({"/": as_json([1, 2]), "/api": doubling}), write(job, API)
    done = job.cli("sync", site.url("/"), *handler, "--out", "out", "--set=log.level=debug")
    assert items(job) == [{"n": 1, "double": 2}, {"n": 2, "double": 4}]
    assert {(r.target, r.headers["content-type"]) for r in posts(site)} == {
        ("/api", "application/json")
    }

    first, second = sorted(url for url in job.states() if url.startswith(site.url("/api#POST-")))
    assert job.kinds(first) == job.kinds(second) == ["fetched"]
    assert job.cli("cat", first).text != job.cli("cat", second).text
    assert first in job.cli("explain", first).text
    assert [row["url"] for row in job.cli("urls", "--json", "--url", first).lines] == [first]
    assert sorted(p.read_text() for p in job.folder.glob("out/*/api/POST-*.json")) == ["2", "4"]
    job.cli("export", "warc", "warc")
    archive = gzip.decompress(next(job.folder.glob("warc/*.gz")).read_bytes()).decode()
    assert all(f"WARC-Target-URI: {url}\r\n" in archive for url in (first, second))

    assert job.cli("sync", "--refresh", *handler, "--json").json["unchanged"] == 3
    assert len(posts(site)) == 4
    assert not any("if-none-match" in request.headers for request in posts(site))
    said = everything_kept(job) + (archive + done.stderr).encode()
    assert (b"7" * 12 in said, b"8" * 12 in said) == (False, False)


def test_a_post_is_retried_obeys_robots_and_is_delisted(job, serve):
    def start(page):
        for path in page.json() if page.url.endswith("/") else ():
            yield Request(path, form={"q": [1, "é"], "none": None})

    routes = {"/robots.txt": "User-agent: *\nDisallow: /no", "/flaky": [503, "fine"], "/gone": 404}
    site = serve(routes | {"/": as_json(["/flaky", "/no", "/gone"])})
    source = Source(url=site.url("/"), handler=start)
    job.crawler.sync(source)
    states = {url.partition("#")[0][len(site.origin) :]: s[0] for url, s in job.states().items()}
    assert states == {
        "/": "fetched",
        "/flaky": "fetched",
        "/no": "disallowed",
        "/gone": "unavailable",
    }
    assert Counter((r.target, r.body) for r in posts(site)) == {
        ("/flaky", b"q=1&q=%C3%A9"): 2,
        ("/gone", b"q=1&q=%C3%A9"): 1,
    }
    site.routes["/"] = as_json(["/gone"])
    job.crawler.sync(source)
    assert sorted(row.url.split("/")[-1][:2] for row in job.crawler.urls() if row.delisted) == [
        "fl",
        "no",
    ]


@pytest.mark.parametrize("status", [302, 303, 307, 308])
@pytest.mark.parametrize("leaves", [False, True])
def test_a_redirect_takes_nothing_to_another_origin(job, serve, status, leaves):
    def start(page):
        if page.content == b"start":
            yield Request("/ask", body="secret", headers={"X-Key": "k", "Content-Type": "a/b"})

    site, other = serve({"/": "start", "/there": "done"}), serve({"/there": "done"})
    site.routes["/ask"] = redirect((other if leaves else site).url("/there"), status)
    job.crawler.sync(Source(url=site.url("/"), handler=start), Source(url=other.url("/")))
    arrived = [
        (r.method, r.body, r.headers.get("x-key"), r.headers.get("content-type"))
        for r in site.requests + other.requests
        if r.target == "/there"
    ]
    if status in (307, 308):
        assert arrived == ([] if leaves else [("POST", b"secret", "k", "a/b")])
    else:
        assert arrived == [("GET", b"", None if leaves else "k", None)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("data={'a': {1}}", "data does not fit in JSON: it has a value of the type set"),
        ("data={'a': float('nan')}", "data does not fit in JSON"),
        ("data={'a': page.css('p')[0]}", "take its .text"),
        ("data={'a': 'x' * 70_000}", "the most is 65,536"),
        ("headers={'X': 'a\\r\\nB: c'}", "one line of text"),
        ("headers={'Host': 'a'}", "not a header that can be set"),
        ("form='a=1'", "a dict or pairs, not str"),
        ("json=1, key=1), Request('/next', json=2, key=1", "different bodies have one key"),
        ("json={}, form={}", "has one body"),
        ("method='GET / HTTP/1.1'", "method is one of"),
        ("handler=lambda page: None", "a named function of the same file"),
        ("handler=getcwd", "a named function of the same file"),
        ("handler=dumps", "a named function of the same file"),
    ],
)
def test_a_bad_request_is_its_pages_handler_error(job, serve, arguments, cause):
    code = "from os import getcwd\nfrom json import dumps\n"
    write(job, f"{code}def start(page):\n    return [Request('/next', {arguments})]")
    site = serve({"/": html("<p>Text")})
    summary = job.crawler.sync(Source(url=site.url("/"), handler=f"{job.folder}/h.py:start"))
    assert summary.handler_errors >= 1
    assert cause in str(summary)


def test_a_store_can_name_no_function_from_elsewhere(job, serve):
    site = serve({"/": as_json([1]), "/api": doubling})
    job.cli("sync", site.url("/"), *write(job, f"from pprint import pprint\n{API}"))
    job.tamper("UPDATE requests SET function = 'pprint'")
    done = job.cli("export", "jsonl", "-", "--items", "--handler", "h.py:start")
    assert (done.code, "no longer has the function pprint" in done.stderr) == (1, True)


class Grid:
    """Each page is a form whose state opens the next, within one session."""

    def __init__(self, pages, *, has_cookie, refusal=403):
        self.refusal = refusal
        self.pages, self.has_cookie, self.states = pages, has_cookie, {}

    def __call__(self, request):
        number, cookie, headers = 1, request.headers.get("cookie"), {}
        if request.method == "POST":
            sent = dict(parse_qsl(request.body.decode()))
            number, owner = self.states.get(sent["state"], (None, None))
            if number is None or owner != cookie or "search" in sent:
                return self.refusal
        elif self.has_cookie and not cookie:
            headers = {"Set-Cookie": (cookie := f"id={secrets.token_hex(8)}")}
        self.states[state := secrets.token_hex(8)] = number + 1, cookie
        form = f"<form id=grid method=post><input type=hidden name=state value={state}>"
        more = f"{form}<button name=search>Search</button></form>" * (number < self.pages)
        return html(
            f"<title>Grid</title><h1>{number}</h1><p>{prose(number)}{more}", headers=headers
        )


POSTBACKS = """
def start(page):
    yield {"page": (number := int(page.css("h1")[0].text))}
    if page.css("#grid"):
        yield page.form("#grid").request({"__EVENTTARGET": "next"}, key=f"page {number + 1}")
"""


@pytest.mark.parametrize("has_cookie", [False, True])
def test_a_chain_of_postbacks_goes_on_after_a_kill(job, serve, has_cookie):
    grid, handler = Grid(24, has_cookie=has_cookie), write(job, POSTBACKS)
    site = serve({"/": lambda request: Reply(delay=60) if len(posts(site)) == 12 else grid})
    process = job.start("sync", site.url("/"), *handler)
    wait_for(lambda: len(posts(site)) == 12)
    process.kill()
    process.wait()
    site.routes["/"] = grid
    assert job.cli("sync", *handler).code == 0
    assert sorted(item["page"] for item in items(job)) == list(range(1, 25))
    # The session has ended with its run, so the chain begins again.
    assert len(posts(site)) == (12 + 23 if has_cookie else 12 + 12)
    assert {state for state, _ in job.states().values()} <= {"fetched", "unchanged"}
    assert site.url("/#POST-page%2024") in job.states()


def test_a_refresh_asks_each_postback_after_its_parent(job, serve):
    grid, handler = Grid(10, has_cookie=True), write(job, POSTBACKS)
    site = serve({"/": grid})
    job.cli("sync", site.url("/"), *handler)
    assert job.cli("sync", *handler, "--json").json["fetched"] == 1
    grid.states.clear()
    site.log.clear()
    job.cli("sync", "--refresh", *handler)
    assert [request.status for request in site.requests] == [200] * 10


def postbacks(page):
    yield {"page": (number := int(page.css("h1")[0].text))}
    if page.css("#grid"):
        yield page.form("#grid").request(click=False, key=number + 1)


def pages_of(job):
    return sorted(item["page"] for item in job.crawler.items(items=Items(handler=postbacks)))


EXPIRED = html("<title>Expired</title><p>Your session has expired. Please begin again.")


@pytest.mark.parametrize("refusal", [redirect("/"), EXPIRED], ids=["redirect", "notice"])
def test_a_used_token_is_not_sent_again(job, serve, refusal):
    site = serve({"/": (grid := Grid(5, has_cookie=False, refusal=refusal))})
    job.settings["revisit.fetched"] = "never"
    source = Source(list=str(job.list([site.url("/")])), handler=postbacks)
    job.crawler.sync(source)
    grid.states.clear()
    site.log.clear()
    job.crawler.sync(source, refresh=True, selector=Selector(url="*POST-3"))
    assert ([r.method for r in site.requests], pages_of(job)) == (
        ["GET", "POST", "POST"],
        [1, 2, 3, 4, 5],
    )


@pytest.mark.parametrize("refusal", [redirect("/"), EXPIRED], ids=["redirect", "notice"])
def test_a_session_that_ends_within_a_chain_costs_no_page(job, serve, refusal):
    def route(request):
        if len(posts(site)) == 7 and request.method == "POST":
            grid.states.clear()
        return grid

    grid, site = Grid(5, has_cookie=True, refusal=refusal), serve({"/": route})
    source = Source(url=site.url("/"), handler=postbacks)
    for refresh in (False, True, False):
        job.crawler.sync(source, refresh=refresh)
    assert pages_of(job) == [1, 2, 3, 4, 5]
    assert {state for state, _ in job.states().values()} <= {"fetched", "unchanged"}


def test_searches_that_a_session_holds_get_their_own_results(job, serve):
    def start(page):
        for n in range(12):
            yield Request("/search", body=str(n), data={"asked": str(n)}, handler=result)

    def result(page):
        yield page.data | {"got": page.source}

    routes = {
        "/": Reply("start", headers={"Set-Cookie": "id=1"}),
        "/search": redirect("/last", 303),
    }
    site = serve(routes | {"/last": lambda _: posts(site)[-1].body})
    job.crawler.sync(Source(url=site.url("/"), handler=start))
    found = list(job.crawler.items(items=Items(handler=start)))
    assert [item["got"] for item in found] == [item["asked"] for item in found] != []


def test_a_token_in_a_cookie_is_repeated_in_its_header(job, serve):
    site = serve({"/": Reply("start", headers={"Set-Cookie": "XSRF-TOKEN=a%3D"})})
    job.crawler.sync(Source(url=site.url("/"), handler=lambda page: Request("/api", json=1)))
    assert [request.headers.get("x-xsrf-token") for request in site.requests] == [None, "a="]


def test_a_form_is_sent_with_the_values_and_the_button_that_are_chosen(tmp_path):
    (file := tmp_path / "page.html").write_text(
        "<div id=box><form method=post>"
        "<input type=checkbox name=a checked><input type=checkbox name=b value=1>"
        "<input name=c value=x><button name=go value=1>Find</button><button name=go value=2>All</button>"
    )
    form = Page.from_file(file).form("#box")
    assert form.request({"a": False, "b": True, "c": [1, 2]}).body == b"b=1&c=1&c=2&go=1"
    assert form.request({"c": None}, click="All").body == b"a=on&go=2"
    with pytest.raises(ValueError, match="no button 'Next'; it has: 'go', 'go'"):
        form.request(click="Next")


def test_a_refresh_asks_for_no_cursor_that_is_out_of_date(job, serve):
    def start(page):
        yield from (Request("/api", json=cursor) for cursor in page.json())

    first, site = 10, serve({"/": as_json([0])})

    def api(request):
        cursor = json.loads(request.body)
        return as_json([cursor + 1 if cursor else first] * (cursor % 10 < 3))

    site.routes["/api"], source = api, Source(url=site.url("/"), handler=start)
    job.crawler.sync(source)
    first = 20
    site.log.clear()
    summary = job.crawler.sync(source, refresh=True)
    assert [json.loads(request.body) for request in posts(site)] == [0, 20, 21, 22, 23]
    assert (summary.removed, summary.pending, summary.deferred) == (4, 0, 0)


SEARCHES = """
def start(page):
    for n in range(40):
        yield page.form().request({"n": n}, key=n, handler=result)

def result(page):
    yield {"n": int(page.source)}
"""


def searching(lifetime, refused=()):
    tokens = Counter()

    def route(request):
        if request.method == "GET":
            tokens[token := secrets.token_hex(8)] = lifetime
            return html(f"<form method=post><input name=token value={token}></form>")
        sent = dict(parse_qsl(request.body.decode()))
        tokens[sent["token"]] -= 1
        return Reply(status=419) if tokens[sent["token"]] < 0 or sent["n"] in refused else sent["n"]

    return route


def test_a_token_that_expires_is_fetched_again(job, serve):
    job.settings["politeness.per_host"] = 1  # or others may use up the new token too
    site = serve({"/": searching(15)})
    summary = job.cli("sync", site.url("/"), *write(job, SEARCHES), "--json").json
    assert (summary["fetched"], summary["pending"], len(items(job))) == (41, 0, 40)
    assert len(site.requests) - len(posts(site)) == 3


def test_a_refusal_counts_after_one_new_token(job, serve):
    site = serve({"/": searching(1000, refused=["7"])})
    assert job.cli("sync", site.url("/"), *write(job, SEARCHES), "--json").json["unavailable"] == 1
    assert (len(posts(site)), len(site.requests)) == (41, 43)
    assert job.kinds(site.url("/#POST-7")) == ["unavailable"]


def test_many_true_refusals_cost_few_new_tokens(job, serve):
    site = serve({"/": searching(1000, refused=list(map(str, range(40))))})
    done = job.cli(
        "sync", site.url("/"), *write(job, SEARCHES), "--json", "--set=politeness.per_host=1"
    )
    assert done.json["unavailable"] == 40
    assert len(site.requests) < 60


@pytest.mark.parametrize("selector", [Selector(), Selector(url="*POST*")], ids=["all", "alone"])
def test_a_body_with_the_day_is_made_anew_although_its_page_is_the_same(job, serve, selector):
    def start(page):
        yield from [Request("/api", json=day)] * (page.content == b"start")

    site = serve({"/": tagged("start", '"1"'), "/api": "answer"})
    source = Source(list=str(job.list([site.url("/")])), handler=start)
    for day in (1, 2):
        summary = job.crawler.sync(source, refresh=True, selector=selector)
        assert (posts(site)[-1].body, summary.deferred, summary.removed) == (
            b"%d" % day,
            0,
            day - 1,
        )


SHOP = """
def start(page):
    for name, price in page.json().items():
        yield name if price is None else Request(name, data={"price": price}, handler=product)

def product(page):
    yield {"name": page.source, "price": page.data["price"]}
"""


def shop(serve, **listings):
    routes = {f"/{name}": as_json(entries) for name, entries in listings.items()}
    return serve(routes, default=lambda request: tagged(request.target[1:], '"1"'))


def test_data_that_changes_on_the_listing_changes_the_item_with_no_request(job, serve):
    site, handler = shop(serve, all={"lamp": "24.00", "desk": "80.00"}), write(job, SHOP)
    job.cli("sync", site.url("/all"), *handler)
    job.cli("changes", "--items", "--cursor", "c", *handler)
    for price in ("21.00", "19.00"):
        site.routes["/all"] = as_json({"lamp": price, "desk": "80.00"})
        job.cli("sync", *handler)
    assert items(job) == [{"name": "desk", "price": "80.00"}, {"name": "lamp", "price": "19.00"}]
    assert items(job, "--after", "3") == [{"name": "lamp", "price": "19.00"}]
    assert site.hits("/lamp") == 1
    for cursor, first in ((["--cursor", "c"], 0), ([], 2)):
        rows = job.cli("changes", "--items", *cursor, "--json", *handler).lines[first:]
        prices = [(row["previous_item"]["price"], row["item"]["price"]) for row in rows]
        assert prices == [("24.00", "21.00"), ("21.00", "19.00")]


def test_an_edit_needs_no_request_for_what_is_stored(job, serve):
    site = shop(serve, all={"lamp": "24.00"})
    job.cli(
        "sync",
        site.url("/all"),
        *write(
            job,
            "def start(page):\n    return page.content[:1] == b'{' and list(page.json()) or None",
        ),
    )
    for code, field in (
        (SHOP, "price"),
        (SHOP.replace("product", "item").replace('"price"', '"cost"'), "cost"),
    ):
        early = job.cli("export", "jsonl", "-", "--items", *write(job, code))
        assert "1 page now yields other requests, so `crawler sync`" in early.stderr
        assert job.cli("sync", *write(job, code), "--json").json["handler_errors"] == 0
        assert items(job) == [{"name": "lamp", field: "24.00"}]
    assert site.hits("/lamp") == 1


@pytest.mark.parametrize("cursor", [["--cursor", "c"], ["--after", "3"]])
def test_a_function_that_is_renamed_makes_no_change_of_its_own(job, serve, cursor):
    site = shop(serve, all={"lamp": "24", "desk": "80"})
    job.cli("sync", site.url("/all"), *(handler := write(job, SHOP)))
    job.cli("changes", "--items", *cursor, *handler)
    site.routes["/all"] = as_json({"lamp": "19"})
    job.cli("sync", *write(job, SHOP.replace("product", "detail")))
    rows = job.cli("changes", "--items", *cursor, "--json", *handler).lines
    assert [(row["change"], row["item"]["price"]) for row in rows] == [
        ("changed", "19"),
        ("removed", "80"),
    ]


def test_the_first_parent_gives_the_data_however_slow_it_is(job, serve):
    site, handler = shop(serve, all={"a": None, "b": None}, b={"lamp": "b"}), write(job, SHOP)
    site.routes["/a"] = as_json({"lamp": "a"}, delay=0.5)
    job.cli("sync", site.url("/all"), *handler)
    assert items(job) == [{"name": "lamp", "price": "a"}]
    site.routes["/all"] = as_json({"b": None})
    assert job.cli("sync", *handler, "--json").json["handler_errors"] == 0
    assert (items(job), site.hits("/lamp")) == ([{"name": "lamp", "price": "b"}], 1)


def test_carried_data_lies_over_a_lists_columns_and_names_files(job, serve):
    site, handler = shop(serve, all={"lamp": "24"}), write(job, SHOP)
    (job.folder / "list.csv").write_text(
        f"url,price,shelf\n{site.url('/all')},0,A\n{site.url('/lamp')},1,B\n"
    )
    for price in ("24", "19"):
        site.routes["/all"] = as_json({"lamp": price})
        job.cli("sync", "list.csv", "--refresh", *handler)
        job.cli("export", "files", "out", "--name", "{shelf}/{price}")
        assert job.row(site.url("/lamp")).data == {"price": price, "shelf": "B"}
        assert [path.stem for path in job.folder.glob("out/B/*")] == [price]


@pytest.mark.parametrize("seed", range(2))
def test_after_any_edits_each_page_has_the_data_of_a_breadth_first_walk(job, serve, seed):
    def start(page):
        depth = page.data.get("depth", 0)
        yield {"name": page.url.rpartition("/")[2], "depth": depth, "from": page.data.get("from")}
        for name in page.json()["links"]:
            yield Request(name, data={"depth": depth + 1, "from": page.json()["name"]})

    rng, names = random.Random(seed), list("abcdefgh")
    links = {name: rng.sample(names, 3) for name in names}
    site = serve(default=lambda r: as_json({"name": r.target[1:], "links": links[r.target[1:]]}))
    for _ in range(4):
        source = Source(url=site.url("/a"), handler=start)
        job.crawler.sync(source, refresh=True)
        while job.crawler.sync(source, refresh=True).fetched:
            pass  # a page that comes back during a refresh has its old body until the next
        expected, waiting = {"a": (0, None)}, ["a"]
        for name in waiting:
            waiting += (new := [link for link in links[name] if link not in expected])
            expected |= dict.fromkeys(new, (expected[name][0] + 1, name))
        found = job.crawler.items(items=Items(handler=start))
        assert {item["name"]: (item["depth"], item["from"]) for item in found} == expected
        links |= {name: rng.sample(names, 2) for name in rng.sample(names, 4)}


SLOW_START = """
import time
def start(page):
    name = page.url.rpartition("/")[2]
    time.sleep(0.3 * (name == "a"))
    yield {"name": name, "from": page.data.get("from")}
    yield from (Request(link, data={"from": name}) for link in page.json())
"""


def test_a_page_that_waits_to_be_read_again_gets_no_data_from_one_that_it_led_to(job, serve):
    site = serve({"/a": as_json(["b"]), "/b": [as_json([]), as_json(["a"])]})
    job.cli("sync", site.url("/a"), *write(job, SLOW_START))
    job.cli("sync", "--refresh", "--handler", "h.py:start")
    assert items(job) == [{"name": "a", "from": None}, {"name": "b", "from": "a"}]


def test_what_a_handler_yields_is_relative_to_the_pages_base(job, serve):
    site = serve({"/": html("<BASE href=/shop/>")}, default=404)
    job.crawler.sync(Source(url=site.url("/"), handler=lambda page: ["a", Request("b", body="x")]))
    assert sorted(site.targets) == ["/", "/shop/a", "/shop/b"]


def test_methods_and_inner_functions_can_be_handlers(job, serve):
    class Spider:
        def start(self, page):
            yield Request("/next", handler=self.detail)

        def detail(self, page):
            yield {"by": "method"}

    def start(page):
        yield Request("/next", handler=detail)

    def detail(page):
        yield {"by": "inner"}

    for handler, by in ((Spider().start, "method"), (start, "inner")):
        site = serve(default="x")
        crawler = Crawler.open(job.folder / by)
        crawler.sync(Source(url=site.url("/"), handler=handler))
        assert [item["by"] for item in crawler.items(items=Items(handler=handler))] == [by]


@pytest.mark.parametrize(
    ("has_handler", "setting", "is_kept"),
    [(True, None, True), (True, "false", False), (False, None, False), (False, "true", True)],
)
def test_cookies_are_kept_for_the_run(job, serve, has_handler, setting, is_kept):
    start = html("<a href=/next>Next</a>", headers={"Set-Cookie": "visit=0123456789abcdef"})
    site = serve({"/": start, "/next": 401})
    if setting:
        (job.folder / "crawler.toml").write_text(f'[[host]]\nmatch = "*"\nkeep_cookies = {setting}')
    handler = write(job, "def start(page): pass") if has_handler else ()
    assert job.cli("sync", site.url("/"), "--follow", *handler).code == 0
    assert [r.headers.get("cookie") for r in site.requests] == [
        None,
        "visit=0123456789abcdef" if is_kept else None,
    ]
    assert b"0123456789abcdef" not in everything_kept(job)


def test_requests_are_revisited_under_run(job, serve):
    site = serve({"/": Grid(3, has_cookie=True)})
    process = start_running(
        job, site.url("/"), *write(job, POSTBACKS), "--set=revisit.fetched=0.3s"
    )
    wait_for(lambda: len(posts(site)) >= 6)
    stop(process)
    assert {request.status for request in posts(site)} <= {200, None}
