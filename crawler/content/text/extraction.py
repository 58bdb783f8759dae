"""Tell which bodies are documents, and hand each to its reader."""

import re
from collections.abc import Sequence

from crawler.content.documents import READERS, ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text.document import Document
from crawler.content.text.frame import Frame
from crawler.content.text.plain import paragraphs
from crawler.model.classify import is_html, media_type

_TYPES = {
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
}
_OFFICE_TYPES = re.compile(
    r"text/rtf|application/(?:msword|(?:x-)?rtf|epub\+zip|vnd\.(?:ms-(?:word|excel|powerpoint)"
    r"|openxmlformats-officedocument|oasis\.opendocument\.(?:text|spreadsheet|presentation)))"
)
_UNTYPED = re.compile(
    r"|\w+/(?:x-)?(?:octet-stream|binary|(?:force-)?download|zip|zip-compressed|ole-storage)"
)
_SAYS_NO_FORMAT = re.compile(r"\d*|php|aspx?|ashx|jsp|cgi|cfm|do")  # of a suffix
_OFFICE_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")  # ZIP, OLE and RTF
_NOT_PROSE = re.compile(r"(?:^robots\.txt|^sitemap.*\.txt|\.(?:css|m?js|map|xml|rss|atom|svg))$")


class NoReaderError(ParseError):
    """A body is of a type that has no text for us."""

    def __init__(self, content_type: str | None) -> None:
        super().__init__(f"{media_type(content_type) or 'its type'} is not a document")


def can_be_document(content_type: str | None, url: str) -> bool:
    return _format(content_type, url) is not None


def extract(
    page: ParsedPage,
    frame: Frame | None = None,
    content: str | None = None,
    drop: Sequence[str] = (),
    comments: bool = False,
) -> Document:
    """The main content of a body.

    In HTML, the elements that match `drop` are removed, and those that match `content` are the
    content. If none does, the content is found as usual, and has readers' comments only
    with `comments`.
    """
    kind = _format(page.content_type, page.url)
    if kind is None:
        raise NoReaderError(page.content_type)
    if page.content.startswith(_OFFICE_STARTS):
        from crawler.content.text.office import read_office

        if document := read_office(page.content, page.url):
            return document
        kind = "office" if kind in ("office", "pdf") else "unknown"
    if kind == "pdf" or page.content.startswith(b"%PDF-"):
        from crawler.content.text.pdf import read_pdf

        return read_pdf(page.content, page.url)
    if kind == "office":
        raise ParseError("it is broken, or is not what its name or type says")
    if kind == "unknown":
        raise NoReaderError(page.content_type)
    if kind == "html":
        from crawler.content.text.html_pages import read_page

        return read_page(page, frame, content, drop, comments)
    if kind == "markdown":
        from crawler.content.text.markdown_files import read_markdown

        return read_markdown(page.text, page.url)
    return Document(tuple(paragraphs(page.text)))


def _format(content_type: str | None, url: str) -> str | None:
    """Of a download that has neither a type nor a suffix it is "unknown": its bytes must tell."""
    if is_html(content_type):
        return "html"
    media = media_type(content_type)
    name = url.partition("#")[0].partition("?")[0].rpartition("/")[2].lower()
    suffix = name.rpartition(".")[2] if "." in name else ""
    if media != "text/plain" and not _UNTYPED.fullmatch(media):
        is_office = _OFFICE_TYPES.match(media) and suffix != "csv"  # which Windows calls Excel's
        return "office" if is_office else _TYPES.get(media)
    if _NOT_PROSE.search(name):
        return None
    if media == "text/plain":
        return READERS.get(suffix, "text")
    if suffix in ("html", "htm") or not (suffix or media):
        return "html"
    return "unknown" if _SAYS_NO_FORMAT.fullmatch(suffix) else READERS.get(suffix)
