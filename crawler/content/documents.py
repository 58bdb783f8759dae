"""What the readers of fetched documents share: their error, their size limit, and decoding."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from crawler.errors import CrawlerError
from crawler.model.classify import media_type

if TYPE_CHECKING:
    from turbohtml import Document

MAX_BYTES = 50 << 20  # the sitemap protocol's limit
MAX_HTML_TAGS = 1_000_000
REPEATS_TOO_MUCH = "its unclosed tags repeat their attributes too often"
# The elements that part the text around them, and those whose content is no text for a reader.
BLOCK_TAGS = frozenset(
    {"address", "article", "aside", "blockquote", "body", "br", "caption", "center", "dd", "dl"}
    | {"dt", "details", "dialog", "div", "fieldset", "figcaption", "figure", "footer", "form", "h1"}
    | {"h2", "h3", "h4", "h5", "h6", "hr", "head", "header", "hgroup", "legend", "li", "main"}
    | {"menu", "nav", "ol", "ul", "option", "p", "pre", "section", "summary", "table", "textarea"}
    | {"title", "td", "th", "tr"}
)
UNREAD_TAGS = frozenset({"script", "style", "template", "iframe", "noembed", "noframes"})
# Besides pages, the files that have text: each suffix with its reader.
READERS = {
    **{"pdf": "pdf", "md": "markdown", "markdown": "markdown", "txt": "text"},
    **dict.fromkeys(("doc", "docx", "docm", "odt", "rtf", "epub"), "office"),
    **dict.fromkeys(("xls", "xlsx", "xlsm", "xlsb", "ods"), "office"),
    **dict.fromkeys(("ppt", "pptx", "pptm", "pps", "ppsx", "odp"), "office"),
}

_CHARSET_RULE = re.compile(rb'@charset "([\x00-\x21\x23-\x7f]*)";')
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe|template)(\s[^<>]*)?/>")


class ParseError(CrawlerError):
    """A document can't be parsed, or is past a limit. The message says which."""


class DatedUrl(msgspec.Struct, frozen=True, gc=False):
    """A URL that a sitemap or a feed names, and when it says that it last changed."""

    url: str
    modified: float | None = None


def distinct(items: Iterable[DatedUrl]) -> list[DatedUrl]:
    """Each URL once, where it first stands, with its latest date."""
    latest: dict[str, DatedUrl] = {}
    for item in items:
        if item.url not in latest or (item.modified or 0) > (latest[item.url].modified or 0):
            latest[item.url] = item
    return list(latest.values())


def check_size(body: bytes) -> None:
    if len(body) > MAX_BYTES:
        raise ParseError(f"it is larger than {MAX_BYTES >> 20} MiB")


def check_tags(markup: str, limit: int) -> None:
    if len(markup) > limit and markup.count("<") > limit:
        raise ParseError(f"it has more than {limit:,} tags")


def decode(body: bytes, content_type: str | None) -> tuple[str, str]:
    """The codec that a browser would choose, and the text."""
    from w3lib.encoding import html_to_unicode

    check_size(body)
    return html_to_unicode(content_type, body)


def decode_css(body: bytes, content_type: str | None) -> tuple[str, str]:
    """By CSS Syntax Level 3, 3.2: a byte order mark, the header, `@charset`, or else UTF-8."""
    from w3lib.encoding import http_content_type_encoding, resolve_encoding

    if http_content_type_encoding(content_type) is None:
        label = (rule := _CHARSET_RULE.match(body, 0, 1024)) and rule[1].decode()
        # A rule that could be read as ASCII is not in UTF-16.
        if not label or (resolve_encoding(label) or "utf-16").startswith("utf-16"):
            label = "utf-8"
        content_type = f"text/css; charset={label.strip()}"
    return decode(body, content_type)


def reading_allowance(markup: str) -> int:
    """How many characters may be read from the tree of this HTML.

    An unclosed `<a>` or `<b>` is copied into every later block, attributes and all, so reading
    the whole tree can take quadratic time.
    """
    return 8 * len(markup) + (1 << 18)


def as_html(markup: str, content_type: str | None) -> str:
    """By HTML's rules XHTML's `<script/>` would stay open, and swallow the rest of the page."""
    is_xml = media_type(content_type) == "application/xhtml+xml"
    return _SELF_CLOSED.sub(r"<\1\2></\1>", markup) if is_xml else markup


def parse_html(markup: str, content_type: str | None, *, locations: bool = False) -> "Document":
    import turbohtml

    check_tags(markup, MAX_HTML_TAGS)
    return turbohtml.parse(
        as_html(markup, content_type),
        positions=locations,
        source_locations=locations,
        allow_declarative_shadow_roots=False,
    )


def check_selector(selector: str) -> None:
    """Raise a ValueError that names a bad CSS selector, and says what is wrong with it."""
    try:
        parse_html("", None).select(selector)
    except (ValueError, RecursionError) as error:
        why = "it is too long" if isinstance(error, RecursionError) else error
        raise ValueError(f"{selector!r} is not a CSS selector: {why}") from None
