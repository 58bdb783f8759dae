"""What is a loss, and which losses are the same."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawler.content.losses import Body, judge
from crawler.model.events import Fetched, Hop
from crawler.model.losses import Sketch, Weight
from tests.support.walls import PNG, SCRIPTS, Shop

HTML = "text/html; charset=utf-8"


def body(content, label=HTML, path="/a", **facts):
    content = content if isinstance(content, bytes) else content.encode()
    outcome = Fetched(
        at=0,
        sha256=f"{hash(content) % 2**60:x}".ljust(64, "0"),
        size=len(content),
        content_type=label,
        **facts,
    )
    return Body(f"http://site.test{path}", outcome, content)


def weight(new, old, peers=()):
    loss = judge(new, old, list(peers))
    return loss and loss.weight


@pytest.mark.parametrize(
    ("label", "old", "new", "expected"),
    [
        ("application/json", "[1]", '{"error": "x"}', Weight.LOSS),
        ("application/json", '{"a": 1, "b": 2}', '{"a": null, "error": "x"}', Weight.LOSS),
        ("application/json", '{"a": 1, "b": 2}', '{"a": 7}', None),
        (
            "application/json",
            '{"at": 1700000001, "b": 2}',
            '{"at": 1700000009, "error": "x"}',
            Weight.LOSS,
        ),
        (
            "application/json",
            '{"status": "new", "b": 2}',
            '{"status": 500, "error": "x"}',
            Weight.LOSS,
        ),
        ("application/json", '{"id": 7, "price": 2}', '{"id": 7, "note": "sold"}', None),
        ("application/json", "1", "0.5", None),
        ("application/x-ndjson", '{"a": 1}\n', '{"a": 1}\n{"a": 2}\n', Weight.NOTHING),
        ("text/csv", "BMW,1\nFiat,2\n", "Audi,1\nFiat,2\n", Weight.NOTHING),
        ("text/csv", "a,1\nb,2\n", "quota", Weight.ODD),
        ("text/csv", "a,1\nb,2\n", "", Weight.LOSS),
        ("text/csv", "", "a,1\nb,2\n", Weight.NOTHING),
        ("text/plain", "all is well", "error", None),
        ("image/png", PNG + b"x", b"\xff\xd8\xff\xe0" + bytes(20), Weight.LOSS),
        (None, b"\0\1" * 200, b"\2\1" * 200, Weight.NOTHING),
    ],
)
def test_the_losses_of_files(label, old, new, expected):
    assert weight(body(new, label), body(old, label)) == expected


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_page_is_lost_only_with_both_its_title_and_its_text(script):
    shop = Shop(random.Random(script), pages=2, script=script)
    old, *peers = (body(shop.page(path), path=path) for path in shop.leaves)
    path, other = shop.leaves[0], shop.language.text(30)
    title, text = f"{shop.titles[path]} | {shop.name}", shop.texts[path]
    notice = shop.framed(shop.name, other)
    assert weight(body(shop.framed(title, other)), old, peers) is None
    assert weight(body(shop.framed(shop.name, text)), old, peers) is None
    assert weight(body(notice), old, peers) == Weight.LOSS
    for status, expected in ((302, Weight.LOSS), (301, None)):
        moved = body(notice, final_url="http://site.test/b", redirects=(Hop("", status, ""),))
        assert weight(moved, old, peers) == expected


def test_a_title_made_of_common_words_is_still_a_page_s_own():
    old, peer = (
        body(f"<title>{title}</title>{title * 9} sells") for title in ("Chair", "Chair review")
    )
    assert weight(body("<title>Chair</title>Sold out"), old, [peer]) is None


@given(st.integers(1, 2000), st.integers(0, 99))
def test_a_sketch_survives_the_store_and_tells_texts_apart(size, seed):
    one, other = (
        Sketch.of_words("past", "", [f"{name} {seed} {n}" for n in range(size)]) for name in "ab"
    )
    assert Sketch.read(str(one)) == one
    assert one.is_like(one)
    assert not one.is_like(other)


@pytest.mark.parametrize(
    "filler", ["<a ", "<h1>", "<script", "<!--", "<input a=", "1", "<title", "<form>"]
)
def test_hostile_markup_is_judged_like_any_other(filler):
    shop = Shop(pages=1)
    old = body(shop.page("/s0/p0"))
    assert weight(body("<html>password " + filler * (1 << 18)), old) >= Weight.ODD
