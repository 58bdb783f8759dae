"""Remove from a page what is no content on any site."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turbohtml import Document, Element

_NEVER_TEXT = (
    'script:not([type^="math/tex"]), style, template, svg, iframe, object, canvas, audio, video, '
    "select, textarea, noembed, noframes"
)
_HIDDEN = '[hidden], [style*="display:none"], [style*="display: none"]'
_CONTROLS = (
    "noscript, dialog, button, .headerlink, .katex-html, .linenos, .lineno, td.gutter, "
    ".lnt, .chroma .ln, .line-numbers-rows, .mw-editsection"
)
_NAVIGATION = "nav, [role=navigation], [role=search], [role=banner], [role=contentinfo]"
_COMMENTS = "#comments, .comments, .comments-area, .comment-list, .commentlist"
_SHORTEST_ARTICLE = 300
_TITLE_WORDS = 3  # fewer are a label, such as "Show more"


def visible_body(tree: "Document") -> "Element | None":
    body = tree.select_one("body")
    if body is not None:
        body.remove(_NEVER_TEXT)
    return body


def remove_controls(root: "Element") -> None:
    for node in root.select(f"{_CONTROLS}, {_HIDDEN}"):
        # Tabs and folded sections are content, and so is MathML that a picture stands in for.
        folded = node.attr("role") == "tabpanel" or node.attr("hidden") == "until-found"
        if not (folded or _is_title(node) or node.select_one(":scope > math")):
            node.extract()


def _is_title(node: "Element") -> bool:
    """A button that folds a section open names it, as with a question or an API's operation."""
    if node.tag != "button":
        return False
    folds = node.matches(f"[aria-expanded]:not([aria-haspopup], {_HIDDEN})")
    has_words = folds and len(" ".join(node.stripped_strings).split()) >= _TITLE_WORDS
    return has_words or node.closest("h1, h2, h3, h4, h5, h6, dt, th, td:first-child") is not None


def main_content(body: "Element") -> "Element":
    """What the page itself marks as its content, less navigation and readers' comments."""
    marked = body.select("main, [role=main]")
    root = marked[0] if marked and marked[0].text.strip() else body
    if len(marked) > 1 and len(root.select("main, [role=main]")) < len(marked) - 1:
        root = body
    root.remove(_NAVIGATION)
    if root is body:
        for node in root.select("footer"):
            if not node.closest("article, section, blockquote, figure"):
                node.extract()
    for node in root.select(_COMMENTS)[:3]:
        if node.select_one("form, article, li.comment, div.comment"):
            # Without an article above them, the comments are a forum's posts.
            above = len(root.text) - len(node.text)
            if above > _SHORTEST_ARTICLE:
                node.extract()
    return root
