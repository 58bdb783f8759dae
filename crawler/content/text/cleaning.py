"""Remove from a page what is no content on any site.

A selector is quickest if it ends in one tag and is asked of the whole tree, which has an index of
tags. Otherwise each item of a list costs as much again, unless they share a first test.
"""

from turbohtml import Document, Element

from crawler.content.text import maths, scripted

NEVER_TEXT = (
    *('script:not([type^="math/tex"])', "style", "template", "svg", "object", "canvas", "audio"),
    *("video", "select", "textarea", "noembed", "noframes", "rt", "rp", "rtc"),
)
_HIDDEN = '[hidden], [style*=none]:is([style*="display:none"], [style*="display: none"])'
_CONTROLS = (
    "noscript, dialog, [role$=dialog], button, a.headerlink, span:is(.katex-html, .mw-editsection)"
)
_LINE_NUMBERS = (
    "[class*=line]:is(.linenos, .lineno, .line-numbers-rows), [class*=ln]:is(.lnt, .chroma .ln), "
    "td.gutter"
)
_FOLDED = (
    ":is([role=tabpanel], [role=region], [hidden=until-found], [class*=tab-pane], [class*=answer i], "
    "[class*=accordion i], [class*=collaps i], [class*=expander i]):not(button, dialog, [role$=dialog])"
)
_NAVIGATION = "nav, [role]:is([role=navigation], [role=search], [role=banner], [role=contentinfo])"
_SECTIONS = "article, main, [role=main], section, aside, blockquote, figure"
_TITLE_WORDS = 3  # fewer are a label, such as "Show more"


def visible_body(tree: Document) -> Element | None:
    body = tree.select_one("body")
    if body is None:
        return None
    formula = maths.delimiters(tree)
    scripted.end_noscript(tree)
    scripted.place_streamed(tree)
    maths.keep_sources(body)
    for node in [node for selector in NEVER_TEXT for node in tree.select(selector)]:
        node.extract()
    for frame in tree.select("iframe"):
        frame.clear()  # what a browser without frames would show
    scripted.use_noscript(body, tree.select("body noscript"))
    if formula:
        maths.mark_formulas(body, formula)
    return body


def remove_controls(root: Element) -> None:
    if root.tag == "pre" or root.select_one("pre, code"):
        root.remove(_LINE_NUMBERS)
    for node in root.select(f"{_CONTROLS}, {_HIDDEN}"):
        # Tabs and folded sections are content, and so is MathML that a picture stands in for.
        if node.matches(_FOLDED) or _is_title(node) or node.select_one(":scope > math"):
            continue
        if node.tag == "a" and node.attr("id"):
            node.clear()  # It may be a heading's anchor.
        else:
            node.extract()


def _is_title(node: Element) -> bool:
    """A button that folds a section open names it, as with a question or an API's operation."""
    if node.tag != "button":
        return False
    folds = node.matches(f"[aria-expanded]:not([aria-haspopup], {_HIDDEN})")
    has_words = folds and len(" ".join(node.stripped_strings).split()) >= _TITLE_WORDS
    return has_words or node.closest("h1, h2, h3, h4, h5, h6, dt, th, td:first-child") is not None


def main_content(body: Element) -> Element:
    """What the page itself marks as its content, less navigation."""
    marked = body.select("main, [role=main]")
    root = marked[0] if marked and any(map(str.strip, marked[0].strings)) else body
    if len(marked) > 1 and len(root.select("main, [role=main]")) < len(marked) - 1:
        root = body
    root.remove(_NAVIGATION)
    if root is body:
        for node in root.select("footer"):
            if not node.closest("article, section, blockquote, figure"):
                node.extract()
    return root


def remove_margins(body: Element) -> None:
    """Take out what a page itself marks as its navigation, its banner and its footer."""
    for node in body.select("nav, [role=navigation], header, footer"):
        is_own = node.tag in ("header", "footer") and node.closest(_SECTIONS)
        is_title = node.tag == "header" and node.select_one("a") is None
        # One whose end tag is missing holds the content.
        if not (is_own or is_title or node.select_one("h1, main, [role=tablist]")):
            node.extract()
