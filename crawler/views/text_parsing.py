"""What a child process does with a body, or with a sample of a site."""

import hashlib
import re
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from crawler.content import text
from crawler.content.digest import Digest
from crawler.content.documents import ParseError
from crawler.content.links import language_of
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Frame
from crawler.content.text.document import Block
from crawler.content.text.outline import names_of, outline_of
from crawler.model.settings import TextView
from crawler.views.cache import TextDigests
from crawler.views.calls import Unreadable, no_reader

LATE_IMPORTS = ("crawler.content.text.html_pages", "w3lib.encoding")
# Raise this when the same body would give other text, so that folders and cursors are renewed.
_VERSION = 12
_LINK_FOLDER = re.compile(r"\]\([^)]*/(?=[^)/])")


class TextRules(msgspec.Struct, frozen=True):
    """All that decides a page's text, besides its body and its URL."""

    frame: Frame | None
    content: str | None
    drop: tuple[str, ...]
    comments: bool = False
    all_named: bool = False  # Such pages are documents whatever they say, so none is compared.

    def fingerprint(self) -> str:
        return digest(_VERSION, self)


class Parsed(NamedTuple):
    digests: TextDigests
    document: bytes = b""  # in MessagePack
    left_out: str | None = None


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:32]


def read(
    body: bytes, content_type: str | None, url: str, rules: TextRules, whole: TextView | None
) -> bytes | Unreadable:
    """The document, or why there is none. With `whole`, it is one block that holds only that view."""
    document = _extract(ParsedPage(body, content_type, url), rules)
    return document if isinstance(document, Unreadable) else _packed(document, whole)


def parse(
    body: bytes, content_type: str | None, url: str, rules: TextRules, whole: TextView | None
) -> Parsed | Unreadable:
    """As `read`, with what it takes to compare the document with others."""
    page = ParsedPage(body, content_type, url)
    if isinstance(document := _extract(page, rules), Unreadable):
        return document
    markdown, plain, title = document.markdown, document.text, document.title
    # Relative links differ in their folders, where one page is served from two places.
    main = _LINK_FOLDER.sub("](", markdown.replace(f"]({text.own_address(url)}#", "](#"))
    is_page = markdown and language_of(content_type, url) == "html" and body[:5] != b"%PDF-"
    outline = None
    if is_page and rules.all_named:
        outline = names_of(document)
    elif is_page:
        outline = outline_of(document, url, Digest(page.text))
    digests = TextDigests(
        digest(title, markdown),
        digest(title, plain),
        digest(main) if markdown else None,
        document.canonical,
        outline,
    )
    return Parsed(digests, _packed(document, whole), document.left_out)


def _extract(page: ParsedPage, rules: TextRules) -> text.Document | Unreadable:
    try:
        return text.extract(page, rules.frame, rules.content, rules.drop, rules.comments)
    except text.NoReaderError:
        return no_reader(page.content_type)
    except ParseError as error:
        return Unreadable(str(error))


def _packed(document: text.Document, whole: TextView | None) -> bytes:
    if whole is not None:  # which costs far less to send, to keep and to join
        content = getattr(document, whole)[:-1]
        block = Block(content, "") if whole == "markdown" else Block("", content)
        document = replace(document, blocks=(block,))
    return msgspec.msgpack.encode(document)


def frame_for(sample: list[tuple[bytes, str | None]], old: Frame | None, has_grown: bool) -> Frame:
    return Frame.learn(sample) if old is None else old.renewed(sample, has_grown=has_grown)
