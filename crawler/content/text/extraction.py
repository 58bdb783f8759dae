"""Tell which bodies are documents, and hand each to its reader."""

import re
from collections.abc import Sequence

from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text.document import Document
from crawler.content.text.frame import Frame
from crawler.content.text.pdf import read_pdf
from crawler.content.text.plain import paragraphs
from crawler.model.classify import is_html, media_type

_TYPES = {
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
}
_SUFFIXES = {"pdf": "pdf", "md": "markdown", "markdown": "markdown", "txt": "text"}
_UNTYPED = ("", "application/octet-stream", "binary/octet-stream")
_NOT_PROSE = re.compile(r"(?:^robots\.txt|^sitemap.*\.txt|\.(?:css|m?js|map|xml|rss|atom|svg))$")


def can_be_document(content_type: str | None, url: str) -> bool:
    return _format(content_type, url) is not None


def extract(
    page: ParsedPage,
    frame: Frame | None = None,
    content: str | None = None,
    drop: Sequence[str] = (),
) -> Document:
    """The main content of a body.

    In HTML, the elements that match `drop` are removed, and those that match `content` are the
    content. If none does, the content is found as usual.
    """
    kind = _format(page.content_type, page.url)
    if kind is None:
        raise ParseError(f"{media_type(page.content_type) or 'its type'} is not a document")
    if kind == "pdf" or page.content.startswith(b"%PDF-"):
        return read_pdf(page.content)
    if kind == "html":
        from crawler.content.text.html_pages import read_page

        return read_page(page, frame, content, drop)
    if kind == "markdown":
        from crawler.content.text.markdown_files import read_markdown

        return read_markdown(page.text, page.url)
    return Document(tuple(paragraphs(page.text)))


def _format(content_type: str | None, url: str) -> str | None:
    if is_html(content_type):
        return "html"
    media = media_type(content_type)
    name = url.partition("#")[0].partition("?")[0].rpartition("/")[2].lower()
    suffix = name.rpartition(".")[2] if "." in name else ""
    if media != "text/plain" and media not in _UNTYPED:
        return _TYPES.get(media)
    if _NOT_PROSE.search(name):
        return None
    if media == "text/plain":
        return _SUFFIXES.get(suffix, "text")
    if suffix in ("html", "htm") or not (suffix or media):
        return "html"
    return _SUFFIXES.get(suffix)
