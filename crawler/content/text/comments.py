"""Tell readers' comments under an article from the posts of a discussion, which are its content."""

import re

from turbohtml import Document, Element

from crawler.content.text.elements import HEADINGS, length, name_words, outermost

_DISCUSSION_URL = re.compile(
    r"//[^/]*forum|//(?:community|discuss\w*|answers|boards?|bbs)\.|/(?:forums?|threads?|discussions?)/"
    r"|(?:show|view)_?(?:thread|topic|bug)|[?&](?:topic|thread)(?:_?id)?=|/item\?id=|/browse/\w+-\d"
    r"|/(?:issues?|tickets?|bugs?|pulls?|merge_requests|questions|topics?|t)/(?:[^/]+/)?(?!20\d\d/\d)\d"
    r"|/r/\w+/comments/",
    re.IGNORECASE,
)
_ISSUE_TITLE = re.compile(r"\b(?:issue|bug|ticket|feature|task) #\d|^\s*#\d+ \(", re.IGNORECASE)
_DISCUSSION_TYPE = re.compile(r"DiscussionForumPosting|QAPage")
_ARTICLE_TYPE = re.compile(r"BlogPosting|NewsArticle|single-post")
_DISCUSSION_NAMES = frozenset(["forum", "forums", "thread", "issue", "issues", "ticket", "bug"])
_TYPES = re.compile(r'"@type"\s*:\s*\[?\s*"(\w+)').findall

# As in `<div class="post has-comments">`, which is the article itself.
_ABOUT_COMMENTS = re.compile(r"\b(?:has|with|no|tag|category)[-_]\S*|comments?[-_](?:open|closed)")
_SECTION = re.compile(
    r"omment(?:s|are|aires|[-_]*(?:list|area|section|thread|respond|form))|disqus|comentarios",
    re.IGNORECASE,
)
_REPLIES = frozenset(["responses", "replies"])
_SIGNED = "time, [class*=author i], [class*=avatar i], [class*=reply i], [class*=user i], cite"
_COUNTED = re.compile(
    r"\s*(?:(?:\d+|one|no) (?:comments?|responses?|repl(?:y|ies)|thoughts?)(?:\s*$| (?:to|on) [“\"])"
    r"|comments \(\d+\)|leave a (?:comment|reply))",
    re.IGNORECASE,
)
_SHORTEST_ARTICLE = 100


def declared_types(tree: Document) -> str:
    """What the page says that it is, in schema.org's terms, and the names of its body."""
    types = _TYPES(" ".join(n.text for n in tree.select('script[type="application/ld+json"]')))
    types += [(n.attr("itemtype") or "").rpartition("/")[2] for n in tree.select("[itemtype]")]
    body = tree.select_one("body")
    return " ".join([*types, _names(body) if body else ""])


def sections(body: Element, named: list[Element]) -> list[Element]:
    """The elements that hold comments or the form for one, given those whose names hint at it."""
    found = {node for node in named if _holds_comments(node)}
    for heading in body.iter_elements(HEADINGS[1:]):
        parent, text = heading.parent, heading.text
        if _COUNTED.match(text) and type(parent) is Element:
            opens = next(parent.stripped_strings) == next(heading.stripped_strings)
            found.add(parent if opens and parent.tag != "body" else heading)
        elif text.strip().lower() == "comments" and not found.isdisjoint(heading.next_siblings):
            found.add(heading)
    in_order = [node for node in body.iter_elements() if node in found] if found else []
    return outermost([node for node in in_order if node.select_one("h1, main") is None])


def _holds_comments(node: Element) -> bool:
    """A manual may have a chapter on comments, or call its descriptions so. Nobody signs those."""
    if node.closest("pre, code"):
        return False
    if _SECTION.search(_ABOUT_COMMENTS.sub("", node.attr("class") or "")):
        return True
    if _SECTION.search(node.attr("id") or ""):
        signs = f"form, article, .comment:not(pre *, code *), {_SIGNED}"
        is_chapter = node.attr("id") != "comments" or node.select_one(":scope > p, pre, table, dl")
        return bool(node.select_one(signs)) or not is_chapter
    if not _REPLIES.isdisjoint(name_words(_names(node))):
        return bool(node.select_one("time, cite, [class*=avatar i]"))
    return node.has_class("comment") and bool(node.select_one(_SIGNED))


def is_discussion(tree: Document, url: str, types: str, found: list[Element]) -> bool:
    """Whether the page is a forum's thread, a question or an issue. `found` are its `sections`."""
    if _DISCUSSION_TYPE.search(types):
        return True
    if _ARTICLE_TYPE.search(types):
        return False
    title, heading = tree.select_one("title"), tree.select_one("h1")
    around = [n for node in (heading, *found[:1]) if node for n in node.ancestors]
    names = [_ABOUT_COMMENTS.sub("", _names(node)) for node in around if type(node) is Element]
    return bool(
        _DISCUSSION_URL.search(url)
        or (title and _ISSUE_TITLE.search(title.text))
        or any(_DISCUSSION_NAMES & name_words(each) for each in names)
        or (found and not _has_article(tree, found))
    )


def _has_article(tree: Document, found: list[Element]) -> bool:
    """With no text of its own, a page is a discussion, whatever it calls its posts."""
    if tree.select_one("#respond") or tree.select_one("article h1"):
        return True
    others = outermost([*found, *tree.select("head, a, h1, nav, header, footer, script, style")])
    return length(tree) - sum(map(length, set(others))) > _SHORTEST_ARTICLE


def _names(node: Element) -> str:
    return f"{node.attr('class') or ''} {node.attr('id') or ''}"


def without_forms(section: Element) -> Element:
    return section.remove("#respond, form:has(input, button), .comment-reply-link, nav")
