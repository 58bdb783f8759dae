"""Read an office file or an e-book, by way of the Markdown that anydoc writes."""

import re

import anydoc
from pyromark import Markdown, Options

from crawler.content import commonmark
from crawler.content.documents import MAX_HTML_TAGS, ParseError
from crawler.content.text.document import Document
from crawler.content.text.markdown_files import read_rendered

_PARSER = Markdown(options=commonmark.OPTIONS | Options.ENABLE_MATH)
_FORMULA = re.compile(r'(<span class="math [^>]*>)([^<]*)')
_NOTE_NUMBER = re.compile(r'(<sup class="footnote-definition-label">\d+</sup>)\s*(<p>)')


def read_office(body: bytes, url: str) -> Document | None:
    """None if the bytes are in no format that is known."""
    known = anydoc.format_from_bytes(body)
    try:
        # A password hides the format too. And `ocr="hosted"` would upload the file.
        markdown = anydoc.to_markdown_bytes(body, known or "docx", ocr="reject")
    except anydoc.EncryptedError as error:
        raise ParseError("it is locked with a password") from error
    except anydoc.ResourceLimitError as error:
        raise ParseError(f"it is too large once unpacked ({error.limit})") from error
    except anydoc.ConvertError as error:
        if known is None:
            return None
        raise ParseError("it is broken") from error
    html = _FORMULA.sub(r"\1\\(\2\\)", _PARSER.html(markdown))
    html = _NOTE_NUMBER.sub(r"\2\1 ", html)
    if html.count("<") > MAX_HTML_TAGS:
        raise ParseError(f"it has more than about {MAX_HTML_TAGS // 2:,} cells or paragraphs")
    document = read_rendered(html, url)
    if not document.blocks:
        raise ParseError("it has no text")
    return document
