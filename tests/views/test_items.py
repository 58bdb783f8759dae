import csv
import json
import threading

import pyarrow.parquet
import pytest

from crawler import HandlerError, Items, Source, UsageError
from tests.conftest import wait_for
from tests.support.running import start_running, state_of, stop
from tests.support.site import Reply, html

API = """
def parse(page):
    data = page.json()
    yield from data["items"]
    yield data["next"]
"""
PLAIN = {"Content-Type": "text/plain"}
PRODUCT = "<base href=/b/><h1> Lamp </h1><a href=x#top>x</a><li>a</li><li>b</li>"


def api(serve, pages=3):
    def page(n):
        data = {"items": [{"id": n, "tags": ["a"]}], "next": f"{n + 1}" if n + 1 < pages else None}
        return Reply(json.dumps(data), headers={"Content-Type": "application/json"})

    return serve({f"/api/{n}": page(n) for n in range(pages)})


def handler(job, code=API):
    (job.folder / "h.py").write_text(code)
    return f"{job.folder}/h.py:parse"


def values(rows):
    return [{k: v for k, v in row.items() if k not in ("url", "fetched_at")} for row in rows]


def test_fields_come_from_the_store_and_one_that_matched_nowhere_is_named(job, serve):
    site = serve({"/a": html(PRODUCT), "/text": Reply("<h1>no page</h1>", headers=PLAIN)})
    job.sync(site.urls())
    fields = ["name=h1", "url=a@href", "tags[]=li", "price=.price"]
    done = job.cli("export", "jsonl", "-", "--items", *(f"--field={field}" for field in fields))
    assert values(done.lines) == [
        {"name": "Lamp", "data_url": site.url("/b/x#top"), "tags": ["a", "b"], "price": None}
    ]
    assert (done.code, done.stderr.split()[-1], len(site.requests)) == (0, "price", 2)
    job.settings["items"] = [{"match": "/a", "each": "li", "fields": {"tag": ""}}]
    assert values(job.crawler.items()) == [{"tag": "a"}, {"tag": "b"}]


@pytest.mark.parametrize(
    "code", ["def parse(:", "1/0", "def other(page): ...", "async def parse(page): ...", "parse=1"]
)
def test_a_bad_handler_or_selector_is_refused_before_any_request(job, serve, code):
    site = api(serve)
    with pytest.raises(UsageError, match=r"h\.py"):
        job.crawler.sync(Source(url=site.url("/api/0"), handler=handler(job, code)))
    job.settings["items"] = [{"fields": {"name": "h1["}}]
    with pytest.raises(UsageError, match="the field name"):
        job.sync(site.urls())
    assert site.log == []


def test_a_handler_pages_through_an_api_and_its_items_get_typed_columns(job, serve):
    site, name = api(serve, 60), handler(job)
    assert job.crawler.sync(Source(url=site.url("/api/0"), handler=name)).fetched == 60
    assert {request.headers["accept"] for request in site.requests} == {"*/*"}
    for kind in ("csv", "parquet"):
        job.crawler.export(kind, job.folder / kind, items=Items(handler=name))
    rows = values(pyarrow.parquet.read_table(job.folder / "parquet").to_pylist())
    assert rows == [{"id": n, "tags": ["a"]} for n in range(60)]
    lines = (job.folder / "csv").read_text().splitlines()
    assert values(csv.DictReader(lines))[0] == {"id": "0", "tags": '["a"]'}


def test_an_edited_handler_goes_on_from_the_store_and_a_bare_sync_runs_no_code(job, serve):
    site = api(serve)
    name = handler(job, API.replace('data["next"]', 'data["nxt"]'))
    first = job.cli("sync", job.list([site.url("/api/0")]), "--handler", name, "--json")
    assert (first.code, first.json["fetched"], first.json["handler_errors"]) == (1, 1, 1)
    (logged,) = [line for line in first.logs if line["event"] == "handler.failed"]
    assert (logged["url"], 'data["nxt"]' in logged["traceback"]) == (site.url("/api/0"), True)
    failed = job.cli("export", "jsonl", "-", "--items", "--handler", name)
    assert (failed.code, "KeyError" in failed.stderr) == (1, True)
    handler(job, "open('ran', 'w').close()" + API)
    bare = job.cli("sync")
    assert (bare.code, bare.stderr.split()[-2:]) == (2, ["--handler", name])
    assert not (job.folder / "ran").exists()
    assert job.cli("sync", "--handler", name).code == 0
    assert site.targets == ["/api/0", "/api/1", "/api/2"]


def test_yielded_urls_obey_the_rules_and_are_delisted_but_not_by_a_failure(job, serve):
    other = serve({"/far": "far"})
    site = serve({"/robots.txt": "User-agent: *\nDisallow: /no"}, default=html("<a href=/link>"))
    wanted, threads = ["/1", "/no", "/skip", "mailto:a@b", other.url("/far")], set()

    def parse(page):
        threads.add(threading.current_thread())
        return list(wanted) if page.url.endswith("/start") else None

    source = Source(url=site.url("/a/start"), handler=parse, exclude=("/skip",))
    summary = job.crawler.sync(source)
    assert (summary.fetched, summary.disallowed, summary.observed) == (3, 1, 4)
    assert threading.main_thread() not in threads
    wanted = None
    assert job.crawler.sync(source, reread=True).handler_errors == 1
    assert job.crawler.count() == 4
    with pytest.raises(HandlerError, match="TypeError"):
        list(job.crawler.items(Items(handler=parse)))
    wanted = ["/1"]
    job.crawler.sync(source, reread=True)
    assert job.crawler.count() == 2


def test_max_pages_stops_a_handler_that_never_ends(job, serve):
    site = serve(default=lambda request: request.target)
    source = Source(url=site.url("/x"), handler=lambda page: page.url + "x", max_pages=4)
    assert job.crawler.sync(source).fetched == 4


def test_a_handler_that_crashes_loses_only_its_page(job, serve):
    site = serve(default=lambda request: request.target)
    job.sync(site.urls(f"/{n}" for n in range(60)))
    code = "import os\ndef parse(p):\n  if p.content == b'/50': os._exit(3)\n  return {'a': 1}"
    result = job.crawler.export("jsonl", job.folder / "o", items=Items(handler=handler(job, code)))
    assert (result.written, [f.url for f in result.handler_failures]) == (59, [site.url("/50")])


def test_a_slow_handler_delays_no_commit_and_a_kill_loses_none_of_its_urls(job, serve):
    site = api(serve)
    waits = "import os, time\ndef parse(p):\n  while not os.path.exists('go'): time.sleep(0.02)\n"
    name = handler(job, waits + "  yield p.json()['next']")
    process = start_running(job, site.url("/api/0"), "--handler", name)
    wait_for(lambda: state_of(job, site.url("/api/0")) == "fetched")
    process.kill()
    process.wait()
    (job.folder / "go").touch()
    process = job.start("run", "--handler", name)
    wait_for(lambda: state_of(job, site.url("/api/2")) == "fetched")
    stop(process)


def test_changes_are_those_of_items(job, serve):
    def table(*rows):
        return html("".join(f"<p><b>{name}</b><i>{price}</i>" for name, price in rows))

    site = serve({"/": [table(("a", 1), ("b", 1), ("c", 1)), table(("a", 1), ("b", 2), ("d", 1))]})
    items = Items({"name": "b", "price": "i"}, each="p")
    job.sync(site.urls())
    assert len(list(job.crawler.changes(items=items, cursor="c"))) == 3
    job.sync(refresh=True)
    rows = [(c.change, *c.item.values()) for c in job.crawler.changes(items=items, cursor="c")]
    assert rows == [("removed", "c", "1"), ("changed", "b", "2"), ("added", "d", "1")]


def test_follow_takes_a_link_header_also_a_new_one_with_the_old_body(job, serve):
    def page(text, link):
        return Reply(text, headers={"Content-Type": "application/json", "Link": link})

    first = page("[1]", '</a?p=9>; title="x, rel=next"; rel="last", </a?p=2>; rel="next"')
    site = serve({"/a": first, "/a?p=2": [page("[2]", None), page("[2]", "<?p=3>; rel=next")]})
    site.routes["/a?p=3"] = page("[3]", None)
    assert job.crawler.sync(Source(url=site.url("/a"), follow=True)).fetched == 2
    assert job.sync(refresh=True).fetched == 1
    assert site.targets[-1] == "/a?p=3"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("1 Main St<br>Chicago", "1 Main St Chicago"),
        ("<p>One.</p><p>Two.</p><style>p{}</style><script>x()</script>", "One. Two."),
        ("a<ol><li>b<li>c</ol><table><tr><td>d<td>e</table>f", "a b c d e f"),
        (" H<sub>2</sub>O \n\t is&nbsp; <b>w</b>et ", "H2O is wet"),
        ("a<i hidden>b</i><i style='display: none'>c</i><template>d</template>", "a"),
        ("<svg><title>icon</title></svg>Buy<noscript>Turn on scripts</noscript>", "Buy"),
        ("<pre class=own>if a:<br>  <b>b</b>\n  c</pre>", "if a:\n  b\n  c"),
        ('<script class=own>{"a":  1}</script>', '{"a":  1}'),
        ("<p class=own hidden>a<br>b", "a b"),
    ],
)
def test_a_field_is_the_visible_text(job, serve, markup, text):
    job.sync(serve({"/": html(f"<div>{markup}</div>")}).urls())
    selector = ".own" if "class=own" in markup else "div"
    items = Items({"first": selector, "again[]": selector})
    assert values(job.crawler.items(items)) == [{"first": text, "again": [text]}]


STORES = """
<?xml version="1.0" encoding="ISO-8859-1"?><Stores xmlns="urn:shops" xmlns:geo="urn:geo">
<Store ID="7"><Name><![CDATA[Café <&> Bar]]></Name><link>http://a.test/?a=1&b=2</link><Open/>
<Address><Street>1 Main St</Street><City>Chicago</City></Address><title>H<sub>2</sub>O</title>
<geo:lat>41.9</geo:lat><dc:creator>Ann&nbsp;Lee</dc:creator></Store></Stores>"""


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/a", "text/xml"),
        ("/a", "application/rss+xml"),
        ("/a.xml", "text/plain"),
        ("/a", "text/html"),
    ],
)
def test_xml_is_read_as_xml_by_fields_and_handlers(job, serve, path, kind):
    job.sync(serve({path: Reply(STORES.encode("latin-1"), headers={"Content-Type": kind})}).urls())
    cases = {
        "@ID": "7",
        "Name": "Café <&> Bar",
        "link": "http://a.test/?a=1&b=2",
        "Open": "",
        "Address": "1 Main St Chicago",
        "title": "H2O",
        r"geo\:lat": "41.9",
        r"dc\:creator": "Ann Lee",
    }
    fields = Items({selector: selector for selector in cases}, each="Store")
    assert values(job.crawler.items(fields)) == [cases]

    def parse(page):
        return {"css": page.css("Name")[0].text, "xpath": page.xpath("//Store/geo:lat/text()")}

    found = values(job.crawler.items(Items(handler=parse)))
    assert found == [{"css": "Café <&> Bar", "xpath": ["41.9"]}]


def test_broken_xml_is_named_and_a_page_that_is_called_xml_is_read(job, serve):
    bodies = {"/cut": "<a><b>1</b><b>", "/page": "<!doctype html><b>2</b><br>"}
    site = serve({p: Reply(b, headers={"Content-Type": "text/xml"}) for p, b in bodies.items()})
    job.sync(site.urls())
    with pytest.warns(UserWarning, match="/cut: its XML is broken"):
        assert values(job.crawler.items(Items({"b": "b"}))) == [{"b": "2"}]


def test_json_ld_with_a_template_s_faults_is_read_or_else_reported(job, serve):
    blocks = [
        '{"text": "two\nlines, ]", "url": "http://a.test/"}',
        '[{"tags": ["a", "b",],\n},]',
        '//<![CDATA[\n{"a": 1 /* one */};\n//]]>',
        '{"name": "a "b" c"}',
        " ",
    ]
    scripts = "".join(f'<script type="application/ld+json">{block}</script>' for block in blocks)
    site = serve({"/?token=hunter2": html(scripts)})
    job.sync(site.urls())
    with pytest.warns(UserWarning, match=f"{site.url('/')}.*: a block of JSON-LD") as warned:
        found = job.crawler.page(*site.urls()).structured["json_ld"]
    assert ["hunter2" in str(each.message) for each in warned] == [False]
    assert found == [
        {"text": "two\nlines, ]", "url": "http://a.test/"},
        [{"tags": ["a", "b"]}],
        {"a": 1},
    ]


def test_a_change_that_can_not_be_compared_is_named(job, serve):
    site = serve({"/": [html("<b>1</b>"), html("<b>2</b>")]})
    job.settings["retention.versions"] = 1
    job.sync(site.urls())
    job.sync(refresh=True)
    job.crawler.gc()
    for options in (["--field=b=b"], ["--diff"]):
        done = job.cli("changes", "--after", 1, *options)
        assert [(line["event"], line["url"]) for line in done.logs] == [
            ("text.unreadable", site.url("/"))
        ]


CARD = """<base href=/b/><div class=card id=7><h2> A <i>lamp</i></h2><a href=" x ">x</a><!-- note -->
<p class=sale><del>$24.00</del> <ins>$19<sup>99</sup></ins></p><p class=unclear>1.299 €</p>
<p class=split><b>1,299</b><b>.</b><b>50</b></p><ul><li>1,5 kg<li>none<li>3 kg</ul></div>"""


def test_fields_by_xpath_as_html_and_as_numbers(job, serve):
    site = serve({"/": html(CARD)})
    job.sync(site.urls())
    cases = {
        "xpath:.//h2": "A lamp",
        "xpath:h2/text()": "A",
        "xpath:.//a/@href": site.url("/b/x"),
        "xpath:comment()": "note",
        "xpath:count(.//li)": 3,
        "xpath:boolean(.//del)": True,
        "xpath:string(h3)": None,
        "xpath:h2@html": "A <i>lamp</i>",
        "xpath:h3 | a": "x",
        "xpath:@id | number": 7,
        "h2@html": "A <i>lamp</i>",
        "@id|number": 7,
        ".sale | number": 19.99,
        "del | number": 24,
        ".split | number": 1299.5,
        ".unclear | number": None,
        ".unclear | number(,)": 1299,
    }
    fields = {selector: selector for selector in cases} | {"all[]": "li | number"}
    items = Items(fields, each="xpath://div[@id]")
    result = job.crawler.export("parquet", job.folder / "out", items=items)
    rows = pyarrow.parquet.read_table(job.folder / "out").to_pylist()
    assert values(rows) == [cases | {"all": [1.5, None, 3]}]
    assert (result.unclear_numbers, result.unmatched) == (1, ["xpath:string(h3)"])
    assert result.item_notes()[0].endswith(f".unclear | number = '1.299 €' on {site.url('/')}")
    mistakes = {
        "//h2": "write xpath://h2",
        "xpath:a[": "not an XPath",
        "h2 | int": "can come number",
    }
    for selector, advice in mistakes.items():
        with pytest.raises(UsageError, match=advice):
            list(job.crawler.items(Items({"a": selector})))


def test_parquet_keeps_the_shape_of_items_and_names_what_has_none(job, serve):
    job.sync(serve({"/": "x"}).urls())
    late = {"n": 2**60, "list": [1, 2.5], "offer": {"price": 1.5, "tags": [{"id": 1}]}, "none": []}
    odd = {"varies": [1, {"a": "x"}, "y"], "offer": {"code": 7}, "empty": {}, "huge": 2**70}
    rows = [dict.fromkeys(late)] * 5000 + [late, odd, {"offer": {"code": "A7", "price": 2}}]
    result = job.crawler.export("parquet", job.folder / "o", items=Items(handler=lambda _: rows))
    first, second, third = values(pyarrow.parquet.read_table(job.folder / "o").to_pylist()[-3:])
    assert {name: first[name] for name in late} == late | {"offer": late["offer"] | {"code": None}}
    assert [second[name] for name in odd] == [
        *(["1", '{"a":"x"}', "y"], {"price": None, "tags": None, "code": "7"}, "{}", str(2**70))
    ]
    assert third["offer"] == {"price": 2, "tags": None, "code": "A7"}
    assert result.notes() == {
        "mixed_fields": "4 fields fit no one type, and are text or JSON: "
        "offer.code, varies[], empty, huge"
    }


def test_a_job_that_stops_finding_things_exits_with_3(job, serve):
    site = api(serve)
    name = handler(job, API + "    assert data['next']\n")
    for _ in range(2):  # the second pass finds all unchanged
        done = job.cli("sync", site.url("/api/0"), "--handler", name, "--fail-on=handler_error")
        assert (done.code, f"handler failed:\n  {site.url('/api/2')}\n" in done.text) == (3, True)
    assert job.cli("sync", "--handler", handler(job), "--fail-on=handler_error").code == 0
    export = ("export", "jsonl", "-", "--handler", name, "--min-items")
    assert job.cli(*export, 3).code == 0
    done = job.cli(*export, 4)
    assert (done.code, len(done.lines)) == (3, 3)
    assert done.stderr == "The export has 3 rows, and --min-items asks for 4.\n"


@pytest.mark.parametrize("in_file", [True, False])
def test_a_handlers_markdown_is_that_of_the_export(job, serve, in_file):
    offer = "<p>Every order of this month is sent free of charge, to any address in the country."
    own = "<p>Article {0} is made of oak, and has been in the range for {0} years by now."
    site = serve({f"/{n}": html(f"<h1>Part {n}</h1>{own.format(n) * 3}{offer}") for n in range(9)})
    job.sync(site.urls())
    code = "def parse(page): return {'content': page.markdown}"
    parse = handler(job, code) if in_file else lambda page: {"content": page.markdown}
    found = [row["content"] for row in job.crawler.items(Items(handler=parse))]
    assert found == [job.crawler.body(url, view="markdown").decode() for url in site.urls()]
    assert ["oak" in text and "free of charge" not in text for text in found] == [True] * 9
