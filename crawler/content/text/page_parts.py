"""A page's body as a reader sees it, and what is known of it before its content is chosen."""

from contextlib import suppress

import ada_url
from turbohtml import Document, Element

from crawler.content.text import boilerplate, cleaning, comments, scripted
from crawler.model import domains


class Parts:
    def __init__(self, tree: Document, url: str, *, is_lone: bool = False) -> None:
        """A page that is known to have no frame loses its margins first, which saves work."""
        self.is_lone = is_lone
        self.types = comments.declared_types(tree)
        self.is_article = "Article" in self.types or "BlogPosting" in self.types
        self.is_news = "NewsArticle" in self.types
        self.body = cleaning.visible_body(tree) or _frameset(tree)
        if is_lone:
            cleaning.remove_margins(self.body)
        for frame in list(self.body.iter_elements("iframe")):
            _keep_if_own(frame, tree.base_url(url), url)
        self._named = boilerplate.by_kind(self.body)
        scripted.label_tabs(self.body, [*self._named["tabs"], *self.body.select("[role=tablist]")])
        self.comments = comments.sections(self.body, self._named["comments"])
        self.is_discussion = comments.is_discussion(tree, url, self.types, self.comments)

    def clean(self) -> None:
        """Take out boilerplate, controls, and the comments under an article."""
        boilerplate.remove(self.body, self._named)
        cleaning.remove_controls(self.body)
        for section in () if self.is_discussion else self.comments:
            cleaning.remove_controls(section.extract())


def _frameset(tree: Document) -> Element:
    frames = tree.select("frame[src]")
    names = ({"src": f.attr("src"), "title": f.attr("title") or f.attr("name")} for f in frames)
    return Element("body", None, [Element("iframe", each) for each in names])


def _keep_if_own(frame: Element, base: str, url: str) -> None:
    """A frame of the page's own site stays, to become a link. One with `srcdoc` gives its text."""
    if frame.attr("width") not in ("0", "1") and frame.attr("height") not in ("0", "1"):
        if markup := frame.attr("srcdoc"):
            frame.tag = "div"
            frame.set_inner_html(markup)
            frame.remove(", ".join(("title", "iframe", *cleaning.NEVER_TEXT)))
            return
        if source := (frame.attr("src") or frame.attr("data-src") or "").strip():
            frame.attrs["src"] = source
            with suppress(ValueError):
                if _is_one_site(ada_url.URL(source, base).hostname, ada_url.URL(url).hostname):
                    return
    frame.extract()


def _is_one_site(host: str, other: str) -> bool:
    if host == other or host.split(".")[-2:] != other.split(".")[-2:]:
        return host == other  # without the list of suffixes, which is slow to load
    return domains.registrable(host) == domains.registrable(other)
