import random
import re
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import pdf_quality
from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import chunks, extract
from tests.support.pdfs import LOCK, SCAN, at, drawn, lines, pdf

URL = "https://example.com/a.pdf"
FILES = Path(__file__).parents[1] / "fixtures" / "files"
PROSE = "The trees in the upper field are pruned late in the winter of each year."
LEFT = [
    "Apples need a second tree that grows",
    "close by, and the bees must be able to",
    "fly between them on the warm days of",
    "the spring, when both are in blossom.",
]
RIGHT = [
    "Pears are planted along the south wall",
    "where the stones keep the heat of the",
    "day, and give it back during the night",
    "so that no frost can harm the flowers.",
]


def read(body):
    return extract(ParsedPage(body, "application/pdf", URL))


def markdown(*pages, **options):
    return read(drawn(*pages, **options)).markdown


def body(number):
    return lines(50, 200, PROSE, f"That was part {'abcdefgh'[number]}.")


@pytest.mark.parametrize("name", ["garden.pdf", "garden-printed.pdf"])
def test_what_real_programs_print_has_its_structure(name):
    found = read((FILES / name).read_bytes()).markdown
    assert found.startswith("# Orchard notes\n\nApples need a second tree")
    for part in (
        "so that a reader has to join the lines again. See the list of kinds.\n\nThe récolte",
        "keep 2\\*3 \\<tags> as they are.\n\n## Planting\n\n- Dig a wide hole",
        "apart from the rest\n- Water well\n  - Twice in the first week\n\nThen, in this order:",
        "1. Stake the tree\n2. Spread the mulch\n\n## Yield\n\n| Kind | Trees | Crates | Note |",
        "lost its stalk |\n| Cox | 7 |  | Eat first |\n| Gala Must | 30 | 95 | Sweet |",
        "### Script\n\n```\nfor tree in trees:\n    prune(tree)\n```",
        "تحتاج أشجار التفاح إلى الماء والشمس في عام 2024 لكي تنمو. السلام عليكم، هذه فقرة طويلة عن"
        " Linux تمتد على أكثر من سطر واحد حتى نرى كيف تُقرأ السطور بالترتيب الصحيح من اليمين إلى"
        " اليسار دون أي خطأ.\n",
        "السعر (بالدولار) هو 12.50 في New York فقط.\n\nעצי תפוח צריכים מים ושמש.\n",
    ):
        assert part in found


def test_text_that_runs_downwards():
    assert read((FILES / "vertical.pdf").read_bytes()).markdown == (
        "# 林檎の育て方\n\n林檎の木は冬に剪定をします。春になると白い花が咲き、秋には赤い実がなります。"
        "\n\n収穫は九月に始まります。\n"
    )


@pytest.mark.parametrize("turn", ["0 1 -1 0 800 0", "-1 0 0 -1 600 800", "0 -1 1 0 0 600"])
def test_a_turned_page_reads_the_same(turn):
    page = at(50, 200, "Title", 16) + lines(50, 230, *LEFT)
    assert markdown(f"{turn} cm {page}") == f"# Title\n\n{' '.join(LEFT)}\n"


@pytest.mark.parametrize("by_rows", [True, False])
def test_columns_are_read_in_turn(by_rows):
    left = [at(50, 230 + 12 * n, text) for n, text in enumerate(LEFT)]
    right = [at(250, 230 + 12 * n, text) for n, text in enumerate(RIGHT)]
    texts = map("".join, zip(left, right, strict=True)) if by_rows else left + right
    page = at(50, 200, "Fruit", 16) + "".join(texts) + at(50, 320, PROSE)
    assert markdown(page) == f"# Fruit\n\n{' '.join(LEFT)}\n\n{' '.join(RIGHT)}\n\n{PROSE}\n"


@pytest.mark.parametrize("by_rows", [True, False])
def test_tables(by_rows):
    rows = [("Kind", "Trees", "Note"), ("Cox", "7", "a | b"), ("Gala", "", "Sweet and red")]
    cells = [(c, r, text) for r, row in enumerate(rows) for c, text in enumerate(row) if text]
    page = "".join(
        at(50 + 90 * c, 200 + 14 * r, t) for c, r, t in (cells if by_rows else sorted(cells))
    )
    assert markdown(page + at(50, 270, PROSE)) == (
        "| Kind | Trees | Note |\n| --- | --- | --- |\n| Cox | 7 | a \\| b |\n"
        f"| Gala |  | Sweet and red |\n\n{PROSE}\n"
    )


def test_a_table_of_phrases_is_no_pair_of_columns():
    rows = [("Large wooden apple crate", "Holds twenty kilos of fruit")] * 4
    page = "".join(
        at(50, 200 + 14 * n, a) + at(300, 200 + 14 * n, b) for n, (a, b) in enumerate(rows)
    )
    assert markdown(page).count("| Large wooden apple crate | Holds twenty kilos of fruit |") == 4


def test_text_that_was_recognised_in_a_scan_is_read_despite_its_wide_blanks():
    texts = ["aaa bbb ccc ddd eee"] * 5
    document = read(
        drawn(f"{SCAN} 3 Tr 7 Tw {lines(50, 200, *texts)} {lines(50, 300, PROSE[:30])}")
    )
    assert (document.blocks[0].markdown, document.left_out) == (" ".join(texts), None)


def test_headings_are_ranked_across_pages_and_chunks_lead_to_their_page():
    first = at(50, 100, "Chapter 1", 14, "B") + at(50, 130, "Trees", 18, "B") + body(0)
    second = at(50, 170, "1.1 Apples", 12, "B") + body(1)
    third = body(2) + at(50, 260, "1.1.1 Cox", 12, "B") + at(50, 280, PROSE)
    third += at(50, 310, "1.2 Pears", 12, "B") + at(50, 330, PROSE)
    found = chunks(read(drawn(first, second, third)), URL, 1000)
    assert [(c.headings[1:], c.anchor_url.removeprefix(URL)) for c in found] == [
        ((), "#page=1"),
        (("1.1 Apples",), "#page=2"),
        (("1.1 Apples",), "#page=3"),
        (("1.1 Apples", "1.1.1 Cox"), "#page=3"),
        (("1.2 Pears",), "#page=3"),
    ]
    assert {c.headings[0] for c in found} == {"Chapter 1 Trees"}


def test_a_sentence_goes_on_over_a_footnote_and_the_end_of_its_page():
    first = lines(50, 600, PROSE[:-1] + " for the polli-") + at(50, 700, "A footnote.", 8)
    second = lines(50, 200, "nation. The next sentence starts on the second page, and stays there.")
    blocks = read(drawn(first, second)).blocks
    assert [(block.anchor, block.text[-23:]) for block in blocks] == [
        ("page=1", "ar for the pollination."),
        ("page=1", "A footnote."),
        ("page=2", " page, and stays there."),
    ]


def test_text_without_sentences_stays_with_its_page():
    pages = [lines(50, 200, *[f"{word} " * 12] * 10) for word in ("one", "two", "six")]
    found = chunks(read(drawn(*pages)), URL, 2000)
    assert [Counter(c.content.split()).most_common(1)[0][0] for c in found] == ["one", "two", "six"]


@pytest.mark.parametrize(
    "margins",
    [
        lambda n: at(50, 40, "Orchard handbook") + at(280, 770, f"Page {n} of 4"),
        lambda n: at(50, 40, "Orchard handbook", 12, "B") + at(290, 770, f"- {n} -"),
        lambda n: at(50, 40, f"Chapter {n * 7}: {'abcde'[n]}") + at(540, 40, str(n + 340)),
        lambda n: at(50, 40, ["The author", "The title"][n % 2]) + at(290, 770, "i" * n),
        lambda n: lines(50, 760, "Orchard Press", f"Handbook, sheet {n}", size=8),
        lambda n: f"q 0.7 0.7 -0.7 0.7 500 0 cm {at(50, 400, 'DRAFT', 60)} Q",
    ],
    ids=["constant", "bold", "chapters", "alternating", "two lines", "watermark"],
)
def test_running_heads_and_page_numbers_are_left_out(margins):
    pages = [margins(n) + "\n" + body(n) for n in range(1, 5)]
    assert markdown(*pages) == markdown(*map(body, range(1, 5)))


@pytest.mark.parametrize(
    ("edge", "text"),
    [
        (lambda n: at(50, 40, f"Invoice {1040 + n}"), "Invoice"),
        (lambda n: at(50, 40, f"Question {n}", font="B"), "Question"),
        (lambda n: at(50, 60, ["Results", "Costs"][n // 3], 20), "# "),
        (lambda n: at(50, 760, "Total") + at(300, 760, str(n * 37)), "Total"),
        (lambda n: at(50, 757, str(n), 6) + at(60, 760, f"See note {'abcde'[n]}.", 8), "See note"),
    ],
    ids=["invoices", "questions", "titles", "totals", "footnotes"],
)
def test_content_at_the_edge_of_each_page_stays(edge, text):
    assert markdown(*(edge(n) + body(n) for n in range(1, 5))).count(text) == 4


def test_pages_with_one_line_each_have_no_heads():
    assert markdown(*(at(50, 80, f"Ticket {n}") for n in (1, 2))) == "Ticket 1\n\nTicket 2\n"


@pytest.mark.parametrize(
    ("end", "start", "word"),
    [
        ("polli-", "nation", "pollination"),
        ("frost-", "hardy", "frost-hardy"),
        ("Frost-", "hardy", "Frost-hardy"),
        ("with-", "out", "without"),
        ("upper-", "field", "upper-field"),
        ("cut-and-", "come", "cut-and-come"),
        ("Anglo-", "Saxon", "Anglo-Saxon"),
        ("1914-", "18", "1914-18"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line_stays_if_the_word_has_it(end, start, word):
    page = lines(50, 200, f"{PROSE} And {end}", f"{start} is frost-hardy, with or without.")
    assert f" And {word} is " in markdown(page)


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (r"[(r\264) 440 (ecolte)] TJ", "récolte"),
        (r"(r\264ecolte) Tj", "récolte"),
        (r"[(Fran) -80 (\270) 420 (cois, tr) -110 (`) 440 (es)] TJ", "François, très"),
        (r"[(Franc) 420 (\270) -80 (ois)] TJ", "François"),
        (r"(don\264t, l\264eau, `a') Tj", "don´t, l´eau, `a'"),
    ],
)
def test_loose_accents_join_their_letters(shown, text):
    assert read(drawn(f"BT /R 10 Tf 50 500 Td {shown} ET")).text == text + "\n"


def test_text_stays_text():
    assert read(pdf("# One <b> & [a](b)")).markdown == "\\# One \\<b> & \\[a\\](b)\n"


def test_scanned_pages_are_named_and_the_rest_is_read():
    stamped = SCAN + at(50, 400, "Received")
    document = read(drawn(body(0), SCAN, SCAN, "", body(1), stamped, SCAN + body(2) * 2 + body(3)))
    assert document.left_out == "pages 2-3, 6 are scanned and left out"
    assert [document.text.count(f"part {letter}.") for letter in "abc"] == [1, 1, 1]
    assert read(drawn(SCAN + at(50, 400, "A cover", 30), body(0), "")).left_out is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (drawn(SCAN), "scanned"),
        (pdf("a", trailer=LOCK), "locked"),
        (b"%PDF-1", "broken"),
        (b"", "broken"),
    ],
    ids=["scanned", "locked", "cut", "empty"],
)
def test_unreadable_pdfs(content, cause):
    with pytest.raises(ParseError, match=cause):
        read(content)


def test_no_layout_loses_or_repeats_a_word():
    chance = random.Random(1)
    for _ in range(150):
        words, pages = [], []
        for _ in range(chance.randint(1, 2)):
            pages.append("")
            for _ in range(chance.randint(1, 40)):
                new = [
                    f"{chance.choice('wW')}{len(words) + n}x" for n in range(chance.randint(1, 5))
                ]
                words += new
                text = (
                    chance.choice(["", "", "• ", "1. "]) + " ".join(new) + chance.choice(["", "."])
                )
                place = chance.choice([20, 40, 200, 330]), 200 + 6 * chance.randrange(40)
                pages[-1] += at(*place, text, chance.choice([7, 10, 10, 14]), chance.choice("RRBM"))
        found = Counter(re.findall(r"[wW]\d+x", read(drawn(*pages)).text))
        assert found == Counter(words)


@pytest.mark.skipif(not pdf_quality.is_installed(), reason="needs r-doc-pdf and r-doc-html")
def test_a_real_manual_has_its_headings_and_no_running_heads():
    counts = pdf_quality.counts("R-lang")
    assert counts["right"] >= 0.95 * max(counts["true"], counts["found"])
    assert (counts["left"], counts["heads"]) == (0, 67)
