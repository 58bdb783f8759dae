"""The decisions that need no browser."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.content import shells
from crawler.content.parsed_page import ParsedPage
from crawler.model.page_requests import PageRequest, PageResponse
from crawler.render import need, rules
from crawler.render.sharing import Exchange, SharedAnswers
from tests.render.conftest import HOME, answer

SCRIPT = '<script src="/app.js"></script>'
TEXT = "<p>" + "Some words of a real page. " * 20 + "</p>"
NOSCRIPT = "<noscript>You need to enable JavaScript to run this app.</noscript>"


@pytest.mark.parametrize(
    ("page", "is_empty"),
    [
        (
            f'<!DOCTYPE html><title>A long title</title>{NOSCRIPT}<div id="root"></div>{SCRIPT}',
            True,
        ),
        (
            f"\ufeff<BODY><!-- a > b c d -->Loading...<STYLE>a b c {{}}</STYLE>{SCRIPT.upper()}",
            True,
        ),
        (f"<nav>Home, Docs and Blog</nav><main> </main><footer>By us</footer>{SCRIPT}", True),
        (f"<h1>The name of a shop</h1><div id=app><p>Loading products</p></div>{SCRIPT}", True),
        (f"<h1>The name of a shop</h1><app-root></app-root>{SCRIPT}", True),
        ("<script>if (a < b) document.write('<p>many words in a script</p>')</script>", True),
        ('<div id="root"></div>', False),
        ('<img src=a.png><script type="application/ld+json">{}</script>', False),
        (f"<h1>Page 3</h1><p>It is short.</p>{SCRIPT}", False),
        (f"<p>これは短いですが本物のページです</p>{SCRIPT}", False),
        (f'{TEXT}<div id="comments"></div>{SCRIPT}', False),
    ],
)
def test_what_looks_empty(page, is_empty):
    assert shells.looks_empty(page.encode()) is is_empty


@pytest.mark.parametrize("piece", ["<", "<a ", "<script>", "<!--", "<div id=", "<a-", "<script "])
def test_hostile_markup_is_read_to_its_end(piece):
    """A pattern that read any byte twice would take hours."""
    assert shells.looks_empty(f"{SCRIPT}one two three{piece * 300_000}".encode()) is False


def kind(page, path="/docs/a"):
    return need.kind_of(ParsedPage(page.encode(), "text/html", HOME + path))


def test_pages_of_a_kind_differ_only_in_text_and_data():
    usual = kind(f"{TEXT}{SCRIPT}<script>var page = 'a'</script>")
    assert kind(f"<p>Other</p>{SCRIPT}<script>var page = 'b'</script>", "/docs/b/c") == usual
    assert kind(f"{TEXT}{SCRIPT}", "/shop/a") != usual
    assert kind(f"{TEXT}{SCRIPT}<div id=prices>Loading…</div>") != usual
    assert kind(f"{TEXT}{SCRIPT}<script>fetch('/a')</script>") != usual
    assert kind(f"{TEXT}{SCRIPT}<script src=/more.js></script>") != usual
    assert kind(TEXT) is None


@pytest.mark.parametrize(
    ("added", "has_data", "has_gained"),
    [
        ("", True, False),
        ("<button>Copy this code</button><span>Back to top</span>", False, False),
        ('<a href="#top"></a><a href="http://other.test/"></a>', False, False),
        ("<b>12.50</b>", True, True),
        ("<p>One two three four five six seven eight nine ten</p>", False, True),
        ('<a href="/more"></a>', False, True),
    ],
)
def test_what_counts_as_a_gain(added, has_data, has_gained):
    dom = (TEXT + added).encode()
    assert need.has_gained(TEXT.encode(), "text/html", f"{HOME}/", dom, has_data) is has_gained


def request(method="GET", headers=None, *, page=f"{HOME}/", posts=False, kind="data", url="/a"):
    return rules.page_request(
        HOME + url, kind, method, headers or {}, b"", page=page, posts_with_credentials=posts
    )


def test_who_gets_credentials():
    assert request().has_credentials
    assert not request(page=None).has_credentials
    assert not request("POST").has_credentials
    assert request("POST", posts=True).has_credentials
    assert not request("OPTIONS", {"Access-Control-Request-Method": "GET"}).has_credentials
    assert [request(method) for method in ("PUT", "DELETE", "PATCH", "OPTIONS")] == [None] * 4


@given(st.dictionaries(st.text() | st.sampled_from(["Host", "X-A", "If-Match"]), st.text()))
def test_no_header_of_a_page_can_break_a_request(headers):
    for name, value in request(headers=headers).headers:
        assert f"{name}: {value}".encode().splitlines() == [f"{name}: {value}".encode()]
        assert name not in ("Host", "If-Match")


class Server:
    def __init__(self, response, most_bytes=1 << 20):
        self.response, self.asked = response, 0
        self.answers = SharedAnswers(self.send, most_bytes)

    def send(self, request):
        self.asked += 1
        return Exchange(None, asyncio.ensure_future(asyncio.sleep(0, self.response)))

    async def get(self, *requests, newer_than=0):
        await asyncio.gather(*[self.answers.send(r, newer_than).response for r in requests])
        return self.asked


async def test_a_script_is_fetched_once_for_each_origin_and_revisit():
    server, script = Server(answer("", Cache_Control="no-store")), request(kind="script")
    assert await server.get(script, script) == 1
    assert await server.get(request(kind="script", page=f"{HOME}/b")) == 1
    assert await server.get(request(kind="script", page="http://other.test/")) == 2
    assert await server.get(script, newer_than=float("inf")) == 3


@pytest.mark.parametrize(
    ("response", "asked"),
    [
        (answer("", Cache_Control="max-age=60"), 1),
        (answer(""), 2),
        (answer("", Cache_Control="max-age=60, no-cache"), 2),
        (answer("", Cache_Control="max-age=60", Set_Cookie="a=b"), 2),
        (answer("", status=500, Cache_Control="max-age=60"), 2),
        (PageResponse(reason="timeout"), 2),
    ],
)
async def test_data_is_shared_only_if_it_says_so(response, asked):
    server = Server(response)
    await server.get(request())
    assert await server.get(request()) == asked


async def test_the_least_recently_used_answer_makes_room():
    server = Server(answer("x" * 100_000), most_bytes=250_000)
    counts = [await server.get(PageRequest(f"{HOME}/{name}", "script")) for name in "abacab"]
    assert counts == [1, 2, 2, 3, 3, 4]
