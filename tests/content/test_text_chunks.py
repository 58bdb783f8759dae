import random

import pytest

from crawler.content.parsed_page import ParsedPage
from crawler.content.text import chunks, extract
from tests.content.test_text_writing import URL, page
from tests.support.pdfs import pdf


def prose(rng: random.Random, most: int = 40) -> str:
    return " ".join(f"w{rng.randrange(9999)}" for _ in range(rng.randint(1, most))) + "."


def test_chunks_break_at_headings_and_lead_to_them():
    html = "<h1 id=t>T</h1><section id=a><h2>A</h2><p>x</section><h3><a name='b c'></a>B</h3>y"
    found = chunks(page(html + "<h2 id=c>C</h2>z"), URL, 100)
    assert [(c.content, c.headings, c.anchor_url) for c in found] == [
        ("# T\n\n## A\n\nx", ("T", "A"), URL + "#a"),
        ("### B\n\ny", ("T", "A", "B"), URL + "#b%20c"),
        ("## C\n\nz", ("T", "C"), URL + "#c"),
    ]


def test_chunks_of_a_pdf_lead_to_its_pages():
    found = chunks(
        extract(ParsedPage(pdf("One", "", "Two"), "application/pdf", URL)), URL, 100, "text"
    )
    assert [(c.content, c.anchor_url) for c in found] == [
        ("One", URL + "#page=1"),
        ("Two", URL + "#page=3"),
    ]


def test_long_code_keeps_its_fences_and_a_long_table_its_header():
    code = chunks(page("<pre class=lang-c>" + "  f();\n" * 50), URL, 60)
    assert all(c.content.startswith("```c\n  f") and c.content.endswith("\n```") for c in code)
    table = chunks(page("<table><tr><th>a<th>b" + "<tr><td>c<td>d" * 50), URL, 90)
    assert all(c.content.startswith("| a | b |\n| --- | --- |\n| c") for c in table)
    assert len(code) < 12
    assert len(table) < 12


@pytest.mark.parametrize("view", ["markdown", "text"])
@pytest.mark.parametrize("size", [7, 60, 300, 2000])
def test_chunks_fit_and_lose_nothing(view, size):
    rng = random.Random(size)
    shapes = ["<h2>%s</h2>", "<p>%s", "<pre>a\n %s</pre>", "<ul><li>a<ul><li>%s</ul></ul>"]
    document = page("".join(rng.choice(shapes) % prose(rng) for _ in range(80)) + "<h2>a</h2>" * 2)
    found = chunks(document, URL, size, view)
    assert all(0 < len(c.content) <= size for c in found)
    assert len({c.id for c in found}) == len(found)
    whole = "".join("".join(c.content for c in found).replace("`", "").split())
    assert whole == "".join(getattr(document, view).replace("`", "").split())
    for block in document.blocks:
        if block.kind == "code" and len(code := getattr(block, view)) <= size:
            assert any(code in c.content for c in found)


def test_an_edit_changes_one_or_two_chunks():
    rng = random.Random(0)
    changed = []
    for _ in range(200):
        parts = [f"<p>{prose(rng)}" if i % 30 else f"<h2>{i}</h2>" for i in range(60)]
        before = {c.id for c in chunks(page("".join(parts)), URL, 600)}
        parts[rng.randrange(1, 30)] += " " + prose(rng, 10)
        changed.append(len({c.id for c in chunks(page("".join(parts)), URL, 600)} - before))
    assert min(changed) == 1
    assert sum(count <= 2 for count in changed) >= 0.95 * len(changed)
