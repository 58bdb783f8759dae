import hashlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.content.documents import ParseError
from crawler.content.ignoring import Ignoring

IGNORING = Ignoring((".ad", "#clock"), (r"Updated .*", r'nonce="\w+"', r"took \d+ms"))
PAGE = (
    "<title>Tea</title><script nonce=a1>go()</script><!-- took 5ms -->"
    "<div class=ad>Buy</div><p>Green <b>tea</b> is\n <a href=/good>good</a></p>"
    "<p>Updated&nbsp;<i>Monday</i></p><pre>one\n  two</pre><ul><li>Hot<br>Cold</ul>"
)


def digest(text, content_type="text/html"):
    return IGNORING.digest(text.encode(), content_type)


def test_html_is_read_a_block_a_line():
    lines = IGNORING.lines(PAGE.encode(), "text/html")
    assert lines == ["Tea", "Green tea is good", "one", "  two", "Hot", "Cold"]


@pytest.mark.parametrize(
    ("old", "new"), [("Buy", "<b>Sell</b>"), ("Monday", "Friday"), ("a1", "b2"), ("5ms", "71ms")]
)
def test_an_ignored_part_is_no_change(old, new):
    assert digest(PAGE.replace(old, new)) == digest(PAGE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Cold", "Iced"),
        ("/good", "/best"),
        ("go()", "stop()"),
        ("<!--", "<!-- new"),
        ("  two", " two"),
        ("Green <b>", "<b>Green "),
        ("<title>", "<!doctype html><title>"),
    ],
)
def test_anything_else_is_a_change(old, new):
    assert digest(PAGE.replace(old, new)) != digest(PAGE)


def test_other_text():
    assert IGNORING.lines(b"a took 1ms\r\n\r\n<b>\n", "text/plain") == ["a ", "", "<b>"]
    assert digest("Updated 1\na", "text/csv") == digest("Updated 2\na", "text/csv")
    assert digest("Updated 1\na", "text/csv") != digest("Updated 1\nb", "text/csv")


def test_a_binary_file_is_taken_whole():
    assert digest("took 1ms", "image/png") == hashlib.sha256(b"took 1ms").hexdigest()
    assert IGNORING.lines(b"took 1ms", "image/png") == []


@pytest.mark.parametrize(("selectors", "patterns"), [(("p >",), ()), (("",), ()), ((), ("a(",))])
def test_a_bad_rule_is_named(selectors, patterns):
    with pytest.raises(ValueError, match=re.escape(repr((selectors + patterns)[0]))):
        Ignoring(selectors, patterns)


def test_deep_nesting():
    assert IGNORING.lines(b"<div>" * 5000 + b"a", "text/html") == ["a"]


def test_an_attribute_copied_into_every_block_is_refused():
    with pytest.raises(ParseError, match="repeat"):
        digest(f"<p><b id={'x' * 9000}>" + "<p>x" * 9000)


MARKUP = st.lists(st.sampled_from(["<p>", "</p>", "<b>", "</b>", "<br>", "<pre>", *"a \n"]))


@settings(derandomize=True, deadline=None, database=None)
@given(MARKUP, MARKUP)
def test_a_selected_element_never_shows(before, after):
    def page(clock):
        return "".join(["<p>x", *before, clock, "x", *after])

    one, other = page("<span id=clock>1</span>"), page("")
    assert digest(one) == digest(other)
    assert IGNORING.lines(one.encode(), "text/html") == IGNORING.lines(other.encode(), "text/html")
