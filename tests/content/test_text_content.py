"""What is content and what is not, on a lone page and within a site."""

import json
import random
from functools import cache

import pytest

from benchmarks import lone_pages, public_pages
from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Frame, extract
from tests.support.manual import prose

HTML, SITE = "text/html; charset=utf-8", "https://example.com"
FIRST, LAST = prose("first"), prose("last")
MATHJAX = "<script src=/mathjax/tex-chtml.js></script>"


def page(main: str, after: str = "", head: str = "") -> bytes:
    menu = "".join(f"<li><a href=/{name}>{name}</a>" for name in ("Home", "Guides", "Contact"))
    return (
        f"<!doctype html><title>Acme</title>{head}<body><div class=top><ul>{menu}</ul></div>"
        f"<main>{main}</main><div class=footer>© Acme. <a href=/legal>Legal</a></div>{after}"
    ).encode()


def article(middle: str = "", end: str = "", seed: str = "") -> str:
    first, last = prose(f"first{seed}"), prose(f"last{seed}")
    return f"<article><h1>Bees{seed}</h1><p>{first}</p>{middle}<p>{last}</p>{end}</article>"


@cache
def site_frame() -> Frame:
    return Frame.learn((page(article(seed=str(n))), HTML) for n in range(6))


@pytest.fixture(params=["lone", "site"])
def read(request):
    def markdown(body: bytes, path: str = "/bees", **options) -> str:
        frame = site_frame() if request.param == "site" else None
        return extract(ParsedPage(body, HTML, SITE + path), frame, **options).markdown

    return markdown


def expected(middle: str = "", end: str = "") -> str:
    return "\n\n".join(filter(None, ["# Bees", FIRST, middle, LAST, end])) + "\n"


IN_THE_FLOW = {
    "callout": ('<aside class="notecard warning"><p>Wear gloves.</p></aside>', "Wear gloves."),
    "links": (
        "<p>You will need:</p><ul><li><a href=/a>A hive</a><li><a href=/b>Smoke</a></ul>",
        f"You will need:\n\n- [A hive]({SITE}/a)\n- [Smoke]({SITE}/b)",
    ),
    "see also": (
        "<h2>See also</h2><ul><li><a href=/w>Wasps</a></ul>",
        f"## See also\n\n- [Wasps]({SITE}/w)",
    ),
    "noscript in a figure": (
        "<figure><img src=tiny.jpg><noscript><img src=r.jpg></noscript></figure>",
        f"![]({SITE}/r.jpg)",
    ),
    "code": ("<h2>Use</h2><pre>a:\n  b</pre>", "## Use\n\n```\na:\n  b\n```"),
    "table": ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
    "figure": (
        "<figure><img src=q.jpg alt=Queen><figcaption>A queen</figcaption></figure>",
        f"![Queen]({SITE}/q.jpg)\n\nA queen",
    ),
    "details": ("<details><summary>Why?</summary>For honey.</details>", "Why?\n\nFor honey."),
    "terms": ("<dl><dt>Drone<dd>A male</dl>", "Drone\n\nA male"),
    "quote": ("<blockquote>Buzz.</blockquote>", "> Buzz."),
    "picture": ("<p><img src=q.jpg></p>", f"![]({SITE}/q.jpg)"),
    "noscript": ("<img><noscript><img src=r.jpg></noscript>", f"![]({SITE}/r.jpg)"),
    "noscript twice": (
        "<p><img src=dot.gif data-src=r.jpg><noscript><img src=r.jpg></noscript></p>",
        f"![]({SITE}/r.jpg)",
    ),
    "noscript first": (
        "<div><noscript><img src=r.jpg></noscript><img class=lazy src=dot.gif></div>",
        f"![]({SITE}/r.jpg)",
    ),
    "frame": ("<iframe src=/map title='Our map'>No frames</iframe>", f"[Our map]({SITE}/map)"),
    "frame of a subdomain": (
        "<div><iframe data-src=//maps.example.com/ title=Map></iframe></div>",
        "[Map](https://maps.example.com/)",
    ),
}
BETWEEN_PARAGRAPHS = {
    "link": ("<p><a href=/plan.pdf>The plan</a></p>", f"[The plan]({SITE}/plan.pdf)"),
    "ruby": ("<p><ruby>林檎<rp>(</rp><rt>りんご</rt><rp>)</rp></ruby>です</p>", "林檎です"),
    "srcdoc": ("<iframe srcdoc='<p>Inside<script>x</script>'></iframe>", "Inside"),
    "folded": ("<div class=faq-answer style='display:none'>In May.</div>", "In May."),
    "on cookies": (
        "<section id=cookie-jars><h2>Cookie jars</h2><p>A cookie is kept.</p></section>",
        "## Cookie jars\n\nA cookie is kept.",
    ),
    "on comments": (
        "<section id=comments><h2>Comments</h2><p>They start with a hash.</p></section>",
        "## Comments\n\nThey start with a hash.",
    ),
    "share price": ("<p class=share-price>Share price: 12</p>", "Share price: 12"),
    "classified ad": ("<div class=ad>Hive for sale, £20</div>", "Hive for sale, £20"),
    "related work": (
        "<div class=related-work><p>Others have shown at length, as in <a href=/f>this</a>, "
        "that bees dance.</p></div>",
        f"Others have shown at length, as in [this]({SITE}/f), that bees dance.",
    ),
    "dollars": ("<p>$$a_$$ costs $5</p>", r"$$a\_$$ costs $5"),
}


@pytest.mark.parametrize("name", IN_THE_FLOW | BETWEEN_PARAGRAPHS)
def test_what_stands_between_paragraphs_is_kept(read, name):
    html, markdown = (IN_THE_FLOW | BETWEEN_PARAGRAPHS)[name]
    assert read(page(article(html))) == expected(markdown)


@pytest.mark.parametrize("name", IN_THE_FLOW)
def test_what_ends_an_article_is_kept(read, name):
    html, markdown = IN_THE_FLOW[name]
    assert read(page(article(end=html))) == expected(end=markdown)


TEASERS = "<ul><li><a href=/1>Wasps are back</a><li><a href=/2>Ten facts on ants</a></ul>"
BOILERPLATE = {
    "ad": "<div class=ad-slot><span>Advertisement</span><a href=//ads.test><img src=a.png></a></div>",
    "label": "<p>ADVERTISEMENT</p>",
    "German label": "<div>- Anzeige -</div>",
    "share": "<div class=shareBar>Share: <a href=#>Facebook</a> <a href=#>Email</a></div>",
    "share by address": "<p><a href='https://twitter.com/intent/tweet?url=x'>Tweet</a></p>",
    "share buttons": "<div class=social-share><h3>Share this:</h3><button>X</button></div>",
    "share by name": "<div>Share <a href=/f>Facebook</a> <a href=/e>Email</a></div>",
    "sign-up": "<div class=newsletter><h3>Get our letter</h3><form><input></form></div>",
    "more": f"<section><h2>More from Acme</h2>{TEASERS}</section>",
    "more in a line": "<p><b>Related:</b> <a href=/1>Wasps are back</a></p>",
    "related": f"<aside class=related-posts><b>Also</b>{TEASERS}</aside>",
    "dialog": "<div role=dialog><p>We value your privacy.</p><button>OK</button></div>",
    "cookies": "<div id=cookie-bar><p>This site uses cookies.</p><button>Accept</button></div>",
    "skip": "<a href=#content>Skip to content</a>",
    "foreign frame": "<iframe src=https://ads.test/ title=Ad></iframe>",
    "counter": "<noscript><img src=count.gif width=1></noscript>",
}


@pytest.mark.parametrize("name", BOILERPLATE)
def test_boilerplate_is_left_out(read, name):
    html = BOILERPLATE[name]
    assert read(page(html + article(html, html), after=html)) == expected()


def test_react_s_streamed_parts_take_their_places(read):
    waiting = '<!--$?--><template id="B:%s"></template><p>Loading…</p>%s<!--/$-->'
    main = waiting % ("0", "<!--$--><p>Soon</p><!--/$-->")
    rows = '<table><tr><th>a<th>b</tr><template id="P:b"></template></table>'
    late = (
        f'<div hidden id="S:0">{article(waiting % ("a", ""))}</div><script>$RC("B:0","S:0")</script>'
        f'<div hidden id="S:a">{rows}</div>'
        '<table hidden><tbody id="S:b"><tr><td>1<td>2</tbody></table>'
    )
    assert read(page(main, late)) == expected(IN_THE_FLOW["table"][1])


def test_a_page_whose_text_is_for_browsers_without_scripts():
    body = f"<body><div id=app>Loading</div><noscript>{article()}</noscript>".encode()
    assert LAST in extract(ParsedPage(body, HTML, SITE + "/")).text


def test_a_shell_gives_the_article_that_it_has_in_json_ld():
    linked = json.dumps({"@type": "NewsArticle", "articleBody": f"{FIRST}\n\n{LAST}"})
    body = page("Loading", head=f"<script type=application/ld+json>{linked}</script>")
    assert extract(ParsedPage(body, HTML, SITE + "/")).text == f"{FIRST}\n\n{LAST}\n"


def test_a_counter_s_unclosed_frame_hides_nothing():
    body = f"<body><noscript><iframe src=//count.test/ /></noscript>{article()}".encode()
    assert extract(ParsedPage(body, HTML, SITE + "/")).markdown == expected()


def test_a_page_that_only_frames_another_has_no_menu(read):
    assert read(page("<h1>Map</h1><iframe src=/m></iframe>")) == f"# Map\n\n[/m]({SITE}/m)\n"


def test_a_frameset_gives_its_frames():
    body = b"<frameset><frame src=menu.html name=Menu><frame src=//other.test/></frameset>"
    assert extract(ParsedPage(body, HTML, SITE + "/")).markdown == f"[Menu]({SITE}/menu.html)\n"


DRAWN = (
    "<span class=MathJax_Preview>x2</span><%s><nobr><span class=math>x2</span></nobr>"
    "<span class=MJX_Assistive_MathML><math><msup><mi>x</mi><mn>2</mn></msup></math></span></%s>"
)


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        (DRAWN % ("span class=MathJax", "span") + "<script type=math/tex>x^2</script>", "$x^2$"),
        (
            DRAWN % ("div class=MathJax_Display", "div")
            + "<script type='math/tex; mode=display'>x^2</script>",
            "$$x^2$$",
        ),
        (DRAWN % ("span class='mjx-chtml MathJax_CHTML'", "span"), "$x^{2}$"),
        (
            "<mjx-container class=MathJax><mjx-math>x</mjx-math>"
            "<mjx-assistive-mml><math><mi>x</mi></math></mjx-assistive-mml></mjx-container>",
            "$x$",
        ),
        (r"$$\sum_{i} w_i$$", r"$$\sum_{i} w_i$$"),
        (
            r"So \(a_{1} * b\), [c] and \[d \\[2pt] e\]",
            r"So $a_{1} * b$, \[c\] and $$d \\[2pt] e$$",
        ),
        (r"$$a_{1}<br>+ b_{2}$$", "$$a_{1} + b_{2}$$"),
        (r"\begin{align*}a_{1}\end{align*}", r"$$\begin{align*}a_{1}\end{align*}$$"),
        (r"<code>$$a$$</code> $5 or [$6]", r"`$$a$$` $5 or \[$6\]"),
        ("$$&lt;img src=x&gt;$$", r"$$\lt img src=x>$$"),
    ],
)
def test_a_formula_is_there_once(read, html, markdown):
    assert read(page(article(f"<div>{html}</div>"), head=MATHJAX)) == expected(markdown)


def test_single_dollars_mark_a_formula_where_the_page_says_so(read):
    config = "<script>MathJax = {tex: {inlineMath: [['$', '$']]}}</script>"
    assert read(page(article(r"<p>$\pi_{1}$</p>"), head=config)) == expected(r"$\pi_{1}$")


APT, GET = "<pre>apt</pre>", "<p>Get it.</p>"
TABS = {
    "by roles": "<div><ul role=tablist><li role=tab>Linux<li role=tab>Windows</ul><div>"
    f"<div role=tabpanel>{APT}</div><div role=tabpanel hidden>{GET}</div></div></div>",
    "by ids": "<nav><div role=tablist><button role=tab aria-controls=b>Windows</button>"
    "<button role=tab aria-controls=a>Linux</button></div></nav>"
    f"<div id=a>{APT}</div><div id=b style='display: none'>{GET}</div>",
    "by links": "<div id=tabs><ul><li><a href=#a>Linux</a><li><a href=#b>Windows</a></ul>"
    f"<div id=a>{APT}</div><div id=b>{GET}</div></div>",
    "by order": "<div class=tabbed-set><input type=radio><div class=tabbed-labels>"
    "<label>Linux</label><label>Windows</label></div><div class=tabbed-content>"
    f"<div class=tabbed-block>{APT}</div><div class=tabbed-block>{GET}</div></div></div>",
}


@pytest.mark.parametrize("name", TABS)
def test_each_tab_s_label_is_above_its_panel(read, name):
    markdown = "**Linux**\n\n```\napt\n```\n\n**Windows**\n\nGet it."
    assert read(page(article(TABS[name]))) == expected(markdown)


def test_tabs_that_every_page_has_keep_their_labels():
    pages = [page(article(TABS["by roles"], seed=str(n))) for n in range(6)]
    frame = Frame.learn((body, HTML) for body in pages)
    assert (
        "**Windows**\n\nGet it." in extract(ParsedPage(pages[0], HTML, SITE + "/"), frame).markdown
    )


@pytest.mark.parametrize("frame", [None, site_frame()], ids=["lone", "site"])
@pytest.mark.parametrize(
    "heading",
    [
        "<h2><span class=mw-headline id=Care>Care</span></h2>",
        "<h2><b><span id=Care></span></b>Care</h2>",
        "<h2>Care<a class=headerlink id=Care href=#Care>¶</a></h2>",
    ],
)
def test_a_heading_s_anchor_may_lie_inside_it(frame, heading):
    body = page(f"<div id=content>{article(heading)}</div>")
    blocks = extract(ParsedPage(body, HTML, SITE + "/"), frame).blocks
    assert [block.anchor for block in blocks] == ["content", "content", "Care", "Care"]


SAID = prose("said", 25)
ONE = f"<b class=author>Ann</b><p>{SAID}</p>"
FORM = "<form><label>Your name</label><input></form>"
COMMENTS = {
    "classic": f"<div id=comments><ol><li>{ONE}</ol>{FORM}</div>",
    "blocks": f"<div class=wp-block-comments><h2>Comments</h2><ol><li>{ONE}</ol></div>",
    "items": f"<h2>Comments</h2><div class=comment>{ONE}</div>",
    "counted": f"<section class=x1><h3>2 responses to “Bees”</h3><div>{ONE}</div></section>",
    "unsigned": f"<section id=comments><h2>Comments</h2><div><b>Ann</b><p>{SAID}</div></section>",
    "responses": f"<section id=responses><div><cite>Ann</cite><p>{SAID}</div></section>",
    "modules": f"<div class=CommentList_root__a1><div>{ONE}</div></div>",
}


@pytest.mark.parametrize("name", COMMENTS)
def test_comments_are_left_out_unless_they_are_wanted(read, name):
    html = COMMENTS[name]
    for body in (page(article(end=html)), page(article() + html), page(article(), after=html)):
        assert read(body) == expected()
        found = read(body, comments=True)
        assert found.startswith(expected())
        assert (found.count(SAID), "Your name" in found) == (1, False)


@pytest.mark.parametrize("name", COMMENTS)
@pytest.mark.parametrize(
    ("path", "head"),
    [
        ("/forum/bees", ""),
        ("/acme/hive/issues/12", ""),
        ("/12", '<script type=application/ld+json>{"@type": "DiscussionForumPosting"}</script>'),
    ],
)
def test_replies_and_notes_are_content(read, name, path, head):
    found = read(page(article() + COMMENTS[name], head=head), path)
    assert (found.count(FIRST), found.count(SAID)) == (1, 1)


def test_an_issue_keeps_its_fields_and_its_short_notes(read):
    fields = "".join(
        f"<div><div class=label>{name}:</div><div class=value>{value}</div></div>"
        for name, value in (("Status", "New"), ("Priority", "High"))
    )
    notes = "".join(f"<div class=journal><p>{note}</div>" for note in ("Same here.", "Fixed."))
    html = f"<h1>Crash</h1><div>{fields}</div><div><p>{FIRST}<p>{LAST}</div><div>{notes}</div>"
    lines = ["# Crash", "Status:", "New", "Priority:", "High", FIRST, LAST, "Same here.", "Fixed."]
    assert read(page(html), "/issues/12") == "\n\n".join(lines) + "\n"


def test_a_table_of_contents_has_no_holes(read):
    names = [prose(n, 1 + n % 7) for n in range(40)]
    entries = "".join(f"<dt><a href=/{n}>{name}</a></dt>" for n, name in enumerate(names))
    found = read(page(f"<h1>Contents</h1><div class=toc><dl>{entries}</dl></div>"))
    assert [name for name in names if name not in found] == []


def test_a_link_that_is_never_closed_is_refused():
    body = f"<p><a href=/{'x' * 7000}>a{'<p>b' * 1000}".encode()
    with pytest.raises(ParseError, match="unclosed tags"):
        extract(ParsedPage(body, HTML, SITE + "/"), content="body")


def test_a_product_keeps_its_price_and_its_table(read):
    table, markdown = IN_THE_FLOW["table"]
    html = (
        f"<h1>Hive</h1><div class=price>£40</div><div><p>{FIRST}<p>{LAST}</div><div>{table}</div>"
    )
    assert read(page(html)) == f"# Hive\n\n£40\n\n{FIRST}\n\n{LAST}\n\n{markdown}\n"


def test_a_page_of_nothing_but_comments_is_a_discussion(read):
    assert SAID in read(page(f"<h1>Bees</h1>{COMMENTS['classic']}"))


def test_an_article_that_has_comments_is_not_one(read):
    html = f"<h1>Bees</h1><div class='post has-comments'><p>{FIRST}<p>{LAST}</div>"
    assert read(page(html)) == expected()


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_these_is_read_and_loses_no_paragraph(read, seed):
    rng = random.Random(seed)
    pieces = [html for html, _ in (IN_THE_FLOW | BETWEEN_PARAGRAPHS).values()]
    pieces += [*BOILERPLATE.values(), *TABS.values(), DRAWN % ("i class=MathJax", "i")]
    for _ in range(40):
        middle, end = ("".join(rng.choices(pieces, k=4)) for _ in range(2))
        found = read(page(article(middle, end), head=MATHJAX))
        assert (found.count(FIRST), found.count(LAST)) == (1, 1), (middle, end)


@pytest.mark.skipif(not lone_pages.FOLDER.is_dir(), reason="the public pages are not there")
def test_pages_that_the_model_was_not_trained_on():
    wcxb, articles = public_pages.held_out(lone_pages.FOLDER).values()
    assert lone_pages.wcxb_f1(lone_pages.ours(wcxb), wcxb) >= 0.89
    assert lone_pages.article_f1(lone_pages.ours(articles), articles) >= 0.95
