"""Relative times and counters are no content, and a status block is."""

import pytest

from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Frame, extract
from crawler.content.volatile import without_dates
from tests.support.pages import sentences

HTML = "text/html; charset=utf-8"


def text_of(markup, frame=None):
    page = ParsedPage(markup.encode(), HTML, "https://example.com/")
    return " ".join(extract(page, frame, None if frame else "body").text.split())


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<span>7 minutes ago</span>", ""),
        ("<p>Posted by Ann 1\xa0hour, 7\xa0minutes ago</p>", "Posted by Ann"),
        (
            "<p>Ann wrote <time datetime=2026-05-01T10:30:00Z>an hour ago</time>",
            "Ann wrote 2026-05-01 10:30:00",
        ),
        (
            "<p>Added by Ann <a title='05/01/2026 10:30 AM'>7 minutes</a> ago.",
            "Added by Ann 05/01/2026 10:30 AM.",
        ),
        ("<h4>By <a href=/u>Ann</a> <a href=/a>7 minutes</a> ago</h4>", "By Ann"),
        ("<p>Ann · <span>vor 3 Tagen</span>", "Ann ·"),
        ("<table><tr><td>Crash<td>3 天前</table>", "Crash"),
        ("<div>Ann<br>Posts: 22<br>Berlin</div>", "Ann Berlin"),
        ("<div><b>Posts:</b>&nbsp;22</div>", ""),
        ("<dl><dt>Messages</dt><dd>1,204</dd></dl>", ""),
        ("<p><b>Views:</b> <a href=/v>13</a>", ""),
        ("<span>1.2k views</span>", ""),
        ("<span>Read 1,204 times</span>", ""),
    ],
)
def test_what_changes_by_itself_is_left_out(markup, text):
    assert text_of(markup) == text


@pytest.mark.parametrize(
    "text",
    [
        "I bought it 3 years ago.",
        "It was updated 2 days ago.",
        "The bridge fell 40 years ago.",
        "In stock: 22",
        "Delivery: 3 days",
        "Post 3",
        "The fence needs 22 posts.",
    ],
)
def test_prose_and_facts_stay(text):
    assert text_of(f"<p>{text}</p><pre>5 minutes ago</pre>") == f"{text} 5 minutes ago"


@pytest.mark.parametrize(
    "when",
    [
        *("2026-05-01", "10:30 PM", "1. März 2026", "Oct 3rd, 2026", "2 DAYS AGO", "Just now"),
        *("vor 3 Tagen", "Il y a 2 ans", "hace 3 días", "há 2 anos", "2 anos atrás"),
        *("3 дня назад", "3 天前"),
    ],
)
def test_dates_are_taken_from_a_line(when):
    assert without_dates(f"Ann {when} (12)").split() == ["Ann", "(12)"]


def test_a_table_keeps_its_counts():
    assert text_of("<table><tr><th>Posts<td>4<tr><th>Width<td>2</table>") == "Posts 4 Width 2"


@pytest.mark.parametrize(
    "field",
    [
        "<div class={0}><div class=label>{0}:</div><div class=value>{1}</div></div>",
        "<p class={0}>{0}: {1}</p>",
        "<div class={0}><span>{0}:</span> <a href=/find/{1}>{1}</a></div>",
    ],
)
def test_a_status_block_under_the_title_is_content(field):
    def issue(n):
        fields = field.format("Status", "Closed" if n == 3 else "New") + field.format(
            "Priority", "High"
        )
        return (
            f"<title>Crash {n}</title><div class=top><a href=/>Home of the tracker</a></div><div id=content>"
            f"<h3>Crash {n}</h3><div class=tools><a href=/edit>Edit</a></div><div class=state>{fields}</div>"
            f"<div class=text><p>{sentences(n)}</div></div>"
        )

    frame = Frame.learn([(issue(n).encode(), HTML) for n in range(12)])
    assert text_of(issue(3), frame) == f"Crash 3 Status: Closed Priority: High {sentences(3)}"
