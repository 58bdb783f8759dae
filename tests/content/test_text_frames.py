from pathlib import Path

import msgspec
import pytest

from benchmarks import text_quality
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Frame, extract
from tests.support.manual import prose

HTML, URL = "text/html", "https://example.com/"


def site(content: str, menu=("Home", "About"), date="1 May 2024", skin="old") -> bytes:
    links = "".join(f"<li><a href='/{entry}'>{entry}</a>" for entry in menu)
    return (
        f"<div class={skin}-top><ul>{links}</ul></div><div class=wrap>{content}</div>"
        f"<div class={skin}-end>Made by Acme. <span>Built on {date}</span></div>"
    ).encode()


def post(n: int) -> str:
    comments = f"<div id=comments><div class=comment>{prose(-n, 20)}</div><form>Reply</form></div>"
    related = f"<div class=more><h3>Related</h3><a href=/{n + 1}>{prose(n + 0.5, 3)}</a></div>"
    return f"<article><h1>Post {n}</h1><p>{prose(n)}</article>{comments}{related}"


def product(n: int) -> str:
    return (
        f"<div class=crumbs><a href=/>Shop</a> <a href=/c>{prose(n % 3, 1)}</a></div>"
        f"<div class=product><h1>Item {n}</h1><p class=price>£{n}.99<p>{prose(n, 12)}"
        "<div class=stock>In stock</div>"
        f"<table><tr><th>Weight<td>{n % 2} kg<tr><th>Colour<td>red</table></div>"
    )


def thread(n: int) -> str:
    posts = (
        f"<div class=post><a class=by href=/u>user{i}</a><div>{prose((n, i), 9)}</div></div>"
        for i in range(2 + n % 4)
    )
    return f"<h1>Thread {n}</h1>{''.join(posts)}"


def listing(n: int) -> str:
    links = "".join(f"<li><a href=/{i}>{prose((n, i), 4)}</a>" for i in range(9))
    return f"<h1>Page {n}</h1><ul class=items>{links}</ul>"


def sample(pages):
    return [(body, HTML) for body in pages]


def text(body: bytes, frame: Frame) -> str:
    return extract(ParsedPage(body, HTML, URL), frame).text


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("template", "kept", "dropped"),
    [
        (post, ["Post 41", prose(41)], [prose(-41, 20)]),
        (
            product,
            ["Item 41", "£41.99", "In stock", "Weight\t1 kg", "Colour\tred", prose(41, 12)],
            [],
        ),
        (thread, ["Thread 41", *(prose((41, i), 9) for i in range(3))], []),
        (listing, ["Page 41", prose((41, 8), 4)], []),
    ],
    ids=["blog", "shop", "forum", "listing"],
)
def test_the_frame_goes_and_the_content_stays(count, mixed, template, kept, dropped):
    templates = [post, product, thread, listing] if mixed else [template]
    frame = Frame.learn(sample(site(templates[n % len(templates)](n)) for n in range(count)))
    found = text(site(template(41)), frame)
    assert [piece for piece in kept if piece not in found] == []
    assert [piece for piece in [*dropped, "About", "Acme", "2024"] if piece in found] == []


def test_a_few_listings_that_share_most_entries_keep_them():
    def grid(first):
        cards = (f"<li><a href=/{i}>{prose((0, i), 3)}</a>" for i in range(first, first + 12))
        return f"<h1>Shelf {first}</h1><ol class=grid>{''.join(cards)}</ol>"

    pages = [*map(grid, range(5)), *map(product, range(25))]
    assert prose((0, 6), 3) in text(site(grid(2)), Frame.learn(sample(map(site, pages))))


def test_a_heading_that_most_pages_share_is_no_frame_on_the_others():
    def headed(n):
        heading = "Reviews" if n > 2 else f"Shelf {n}"
        return f"<div class=head><h1>{heading}</h1></div><div class=text>{prose(n)}</div>"

    frame = Frame.learn(sample(site(headed(n)) for n in range(30)))
    assert "Shelf 1" in text(site(headed(1)), frame)


def fits(frame, pages):
    return frame.renewed(pages, has_grown=False) is frame


def test_a_frame_fits_until_a_redesign():
    learned = Frame.learn(sample(site(post(n)) for n in range(30)))
    frame = msgspec.json.decode(msgspec.json.encode(learned), type=Frame)
    later = {"menu": ("Home", "Jobs", "About"), "date": "2 June 2025"}
    assert fits(frame, sample(site(post(n), **later) for n in range(20, 50)))
    assert text(site(post(1), **later), frame) == text(site(post(1)), frame)
    assert "Related" not in text(site(post(1)), frame)
    assert not fits(frame, sample(site(post(n), skin="new") for n in range(30)))
    banner = b"<div class=sale>Everything must go</div>"
    assert not fits(frame, sample(banner + site(post(n)) for n in range(30)))


def test_unrelated_pages_and_copies_have_no_frame():
    unrelated = sample(f"<div class=a><p>{prose(n)}</div>".encode() for n in range(9))
    assert Frame.learn(unrelated) == Frame.learn(sample([site(post(1))] * 3)) == Frame()
    assert fits(Frame(), unrelated)
    assert not fits(Frame(), sample(site(post(n)) for n in range(3)))


def test_a_lone_page_keeps_its_structure_and_not_its_comments():
    structure = "<h2>Use</h2><pre class=lang-py>a:<br>  b</pre><table><tr><th>c<th>d<tr><td>e<td>f"
    body = site(post(1).replace("</article>", f"{structure}</table><p>{prose(2)}</article>"))
    assert extract(ParsedPage(body, HTML, URL)).markdown == (
        f"# Post 1\n\n{prose(1)}\n\n## Use\n\n```py\na:\n  b\n```\n\n"
        f"| c | d |\n| --- | --- |\n| e | f |\n\n{prose(2)}\n"
    )


def test_a_last_field_that_every_page_has_is_content():
    pages = [site(f"<h1>Item {n}</h1><p>{prose(n)}<p class=stock>In stock") for n in range(10)]
    assert text(pages[0], Frame.learn(sample(pages))) == f"Item 0\n\n{prose(0)}\n\nIn stock\n"


def test_a_page_that_is_only_a_picture_gets_no_frame_back():
    frame = Frame.learn(sample(site(post(n)) for n in range(10)))
    found = extract(ParsedPage(site("<img src=/a.jpg alt=Chart>"), HTML, URL), frame)
    assert found.markdown == f"![Chart]({URL}a.jpg)\n"


def test_a_text_file_keeps_the_indentation_of_some_lines():
    assert (
        extract(ParsedPage(b"if a:\n    b\nc", "text/plain", URL)).markdown
        == "```\nif a:\n    b\nc\n```\n"
    )


@pytest.mark.parametrize("name", text_quality.MANUALS)
def test_manuals(name):
    manual = text_quality.MANUALS[name]
    if not Path(manual.folder).is_dir():
        pytest.skip("the manual is not installed")
    pages, truths = text_quality.read_manual(manual, every=15)
    scores = text_quality.scores(text_quality.ours(pages)[0], truths)
    assert scores.pop("F1") >= 0.98
    assert min(scores.values()) >= 0.97


def test_a_blank_main_element_is_not_the_content():
    frame = Frame.learn(sample(site(post(n)) for n in range(5)))
    assert prose(7) in text(site(f"<main>&nbsp;</main>{post(7)}"), frame)
