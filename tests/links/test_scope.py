import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler import Source
from crawler.links import traps
from crawler.links.scope import Scope, folder_by_address, folder_by_links
from crawler.model.links import LinkGroups, Role


def followed(links, **options):
    scope = Scope(Source(url="https://a.test/docs/", follow=True, **options))
    return scope.applied(LinkGroups(links), Role.PAGE, "a.test/docs/", "https://a.test/docs/").pages


@pytest.mark.parametrize(
    ("link", "options", "is_followed"),
    [
        ("http://a.test/docs/x", {}, True),
        ("https://www.a.test/docs/x", {}, True),
        ("https://www.a.test/api/x", {"include": ("/api/",)}, True),
        ("https://www.a.test/x", {}, False),
        ("https://www2.a.test/docs/x", {}, False),
        ("https://a.test/docs-old/x", {}, False),
        ("https://a.test.evil.test/docs/x", {}, False),
        ("https://a.test/docs/old/x", {"exclude": ("/docs/old",)}, False),
        ("https://a.test/docs/x/docs/old", {"exclude": ("/docs/old",)}, True),
        ("https://a.test/docs/x.zip", {"exclude": ("*.zip",)}, False),
        ("https://a.test/docs/x?print=1", {"exclude": ("?print=",)}, False),
        ("https://a.test/docs/xprint=1", {"exclude": ("?print=",)}, True),
        ("https://a.test/api/x", {"include": ("/api/",)}, True),
        ("https://a.test/docs/x", {"include": ("/api/",)}, False),
        ("https://b.test/api/x", {"include": ("*/api/*",)}, False),
        ("https://b.test/api/x", {"include": ("https://b.test/api/",)}, True),
    ],
)
def test_scope(link, options, is_followed):
    assert followed([link], **options) == [link] * is_followed


@given(
    st.lists(st.sampled_from(["a=1", "b", "utm_x=2", "gclid=3", "xutm_y=4", "q=utm_z"]), min_size=1)
)
def test_dropping_tracking_parameters_keeps_the_rest_in_order(pairs):
    kept = [pair for pair in pairs if not pair.startswith(("utm_", "gclid"))]
    [link] = followed(["https://a.test/docs/?" + "&".join(pairs)])
    assert link == "https://a.test/docs/" + ("?" + "&".join(kept) if kept else "")


@pytest.mark.parametrize(
    ("path", "rule"),
    [
        ("/a/b/a/b/a/b/a/", "repeating_path"),
        ("/" + "/".join(map(str, range(30))), "deep_path"),
        ("/x?a=1&a=1&a=1&a=1", "repeating_parameters"),
        ("/" + "x" * 2000, "long_url"),
        ("/tiles/1/1/1/1/1.png", None),
        ("/java/java/lang/java/", None),
        ("/x?tag=a&tag=b&tag=c&tag=d", None),
    ],
)
def test_urls_that_give_themselves_away(path, rule):
    assert traps.rule_broken_by_shape(f"https://a.test{path}") == rule


@pytest.mark.parametrize(
    ("page", "links", "rule"),
    [
        ("/cal/2026-01-05", ["/cal/2026-01-06"], "calendar"),
        ("/cal?month=3&year=2026", ["/cal?month=4&year=2026"], "calendar"),
        ("/list?page=2", ["/list?page=3"], "endless_parameters"),
        ("/p/7", ["/p/8"], "endless_chain"),
        ("/xx", ["/xxx"], "endless_chain"),
        ("/list?page=2", ["/list?page=3", "/item/9"], None),
        ("/2026/01/", ["/2026/01/05/a-story"], None),
        ("/p/7", ["/p/70", "/p/71", "/p/72"], None),
    ],
)
def test_only_pages_that_lead_to_nothing_but_their_own_kind_spend_a_budget(page, links, rule):
    families = traps.families(f"https://a.test{page}", [f"https://a.test{link}" for link in links])
    assert (families and families[0][0]) == rule


@pytest.mark.parametrize(
    ("link", "kept"),
    [
        ("x;jsessionid=A1.node2", "x"),
        (";JSESSIONID=1?a=b&jsessionid=1", "?a=b"),
        ("x;v=1;jsessionid=1/y;w", "x;v=1/y;w"),
        ("x?to=y;jsessionid=1", "x?to=y;jsessionid=1"),
        ("x;v=1?", "x;v=1?"),
    ],
)
def test_a_session_in_the_path_is_dropped(link, kept):
    docs = "https://a.test/docs/"
    assert followed([docs + link]) == [docs + kept]
    assert followed([docs + link], drop_params=()) == [docs + link]


@pytest.mark.parametrize(
    ("start", "landed", "folder"),
    [
        ("a.test/docs/", "a.test/docs/intro/start/", "a.test/docs/"),
        ("a.test/docs/", "www.a.test/docs/intro/start", "www.a.test/docs/"),
        ("a.test/docs/", "a.test/docs", "a.test/docs/"),
        ("a.test/docs", "a.test/docs/intro/", "a.test/docs/"),
        ("a.test/docs/index.html", "a.test/docs/intro/", "a.test/docs/"),
        ("a.test/", "a.test/en/?from=/x/", "a.test/"),
        ("a.test/docs/", "a.test/docs-new/intro/", "a.test/docs-new/intro/"),
        ("a.test/docs/", "b.test/docs/intro/", "b.test/docs/intro/"),
        ("a.test/v1.2", "a.test/v1.3/", "a.test/v1.3/"),
        ("a.test/guide", "a.test/guide", None),
        ("a.test/docs/", "a.test/guide", None),
    ],
)
def test_a_redirect_moves_the_folder_only_by_leaving_it(start, landed, folder):
    assert folder_by_address(f"http://{start}", f"https://{landed}") == folder


@pytest.mark.parametrize(
    ("start", "links", "folder"),
    [
        ("/guide", ["/guide/a", "/shop/b"], "a.test/guide/"),
        ("/guide", ["/guide/a", "/shop/b", "/guidebook"], "a.test/"),
        (
            "/x/guide",
            ["/x/guide/a", "/x/guide?page=2", "/x/guide?page=3", "/b", "/c"],
            "a.test/x/guide/",
        ),
        ("/wiki/Main_Page", ["/wiki/A", "/wiki/B", "/wiki/Main_Page/old"], "a.test/wiki/"),
        ("/wiki/Main_Page", ["/about"], None),
    ],
)
def test_links_show_whether_a_start_is_a_folder(start, links, folder):
    site = "https://a.test"
    assert folder_by_links(site + start, [site + link for link in links]) == folder
