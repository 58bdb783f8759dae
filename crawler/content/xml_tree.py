"""Read XML, such as that of sitemaps and feeds, with the faults that real ones have."""

import re
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from html import escape
from html.entities import html5
from typing import TYPE_CHECKING, Any

import msgspec

from crawler.content.documents import MAX_BYTES, ParseError, check_size, check_tags, decode
from crawler.model import urls
from crawler.model.classify import is_html, media_type

if TYPE_CHECKING:
    from turbohtml import Document, Node

MAX_DEPTH = 256
MAX_TAGS = 4_000_000

_GZIP = b"\x1f\x8b"
_PACKED_CHUNK = 4096
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]+")
_TO_MEND = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)"
    r"|&(?!amp;|lt;|gt;|quot;|apos;)(?:#[0-9]{1,8};|#x[0-9a-fA-F]{1,8};|\w{1,32};)?",
    re.DOTALL,
)
_HTML_START = re.compile(r"<(?:!doctype\s+html|html)\b", re.IGNORECASE)
_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?\s*<\?xml\s+version")
_HTML_TAG = re.compile(rb"<(?:!doctype\s+html|html|body)[\s>]", re.IGNORECASE)
_SUFFIXES = (".xml", ".xml.gz", ".rss", ".atom")
_PREFIX = re.compile(r"(?<![\w.-])([\w.-]++):(?!:)")
_YEAR_OR_MONTH = re.compile(r"\d{4}(?:-\d\d)?")


class Element(msgspec.Struct, gc=False):
    """Namespaces are so often wrong or undeclared that only the prefix is kept."""

    prefix: str
    name: str
    attributes: dict[str, str]
    children: list["Element"] = []
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def named(self, *names: str) -> list["Element"]:
        return [child for child in self.children if child.name in names]


def is_named_xml(content_type: str | None, url: str) -> bool:
    """By its type or its URL. XHTML is read as HTML, and SVG is a picture."""
    kind = media_type(content_type)
    if is_html(kind) or kind.startswith("image/") or kind.endswith("json"):
        return False
    return kind.endswith(("/xml", "+xml")) or urls.path_of(url).lower().endswith(_SUFFIXES)


def is_xml(body: bytes, content_type: str | None, url: str) -> bool:
    """Servers call XML a page, and a page XML, so its start counts too."""
    start = body[:1024]
    is_claimed = is_named_xml(content_type, url) or _DECLARATION.match(start) is not None
    return is_claimed and not _HTML_TAG.search(start)


def read_text(body: bytes, content_type: str | None = None) -> str:
    """The text of a file that may be gzipped, without what comes before its first character."""
    from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding

    check_size(body)
    for _ in range(2):  # servers do compress a .gz file again
        if body.startswith(_GZIP):
            body = _gunzip(body)
    body = body.lstrip()
    # Only the XML declaration counts, not a <meta> in the HTML that a feed quotes.
    declared = html_body_declared_encoding(body[: body.find(b">") + 1])
    codec = http_content_type_encoding(content_type) or declared or "utf-8"
    return decode(body, f"text/xml; charset={codec}")[1].lstrip("\ufeff \t\r\n")


def _gunzip(body: bytes) -> bytes:
    unpacked = bytearray()
    position = 0
    while body.startswith(_GZIP, position):
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        while not member.eof:
            chunk = body[position : position + _PACKED_CHUNK]
            if not chunk:
                raise ParseError("its gzip data is cut short")
            try:
                unpacked += member.decompress(chunk)
            except zlib.error:
                raise ParseError("its gzip data is damaged") from None
            if len(unpacked) > MAX_BYTES:
                raise ParseError(f"it unpacks to more than {MAX_BYTES >> 20} MiB")
            position += len(chunk) - len(member.unused_data)
    return bytes(unpacked)


def parse(text: str) -> tuple[Element, str | None]:
    """The root with its children that are whole, and the fault that ended the reading, if any."""
    if _HTML_START.match(text):
        raise ParseError("it is an HTML page")
    document = Element("", "", {})
    open_elements = [document]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > MAX_DEPTH:
            raise ParseError(f"its elements nest more than {MAX_DEPTH} deep")
        prefix, _, name = tag.lower().rpartition(":")
        open_elements.append(Element(prefix, name, attributes))

    def end(_tag: str) -> None:
        element = open_elements.pop()
        open_elements[-1].children.append(element)

    fault = _read(text, start, end, lambda piece: open_elements[-1].pieces.append(piece))
    roots = document.children or open_elements[1:]
    if not roots:
        raise ParseError("it is not XML" if text else "it is empty")
    if roots[0].name == "html":
        raise ParseError("it is an HTML page")
    return roots[0], fault


def for_selectors(text: str) -> "Document":
    """The whole document, with its names as they are written. Each prefix is its own namespace.

    turbohtml refuses the faults that real XML has, leaves CDATA out of an element's text, and finds
    no name of a default namespace by XPath. So it is given what expat has read, written anew.
    """
    import turbohtml

    pieces: list[str] = []
    names: set[str] = set()

    def start(tag: str, attributes: dict[str, str]) -> None:
        kept = [name for name in attributes if name.partition(":")[0] != "xmlns"]
        names.update(kept, [tag])
        pieces.extend([f"<{tag}", *(f' {name}="{escape(attributes[name])}"' for name in kept), ">"])

    def end(tag: str) -> None:
        pieces.append(f"</{tag}>")

    if fault := _read(text, start, end, lambda piece: pieces.append(escape(piece, quote=False))):
        raise ParseError(fault)
    prefixes = {name.partition(":")[0] for name in names if ":" in name} - {"xml"}
    pieces[0] += "".join(f' xmlns:{prefix}="{prefix}"' for prefix in sorted(prefixes))
    try:
        return turbohtml.parse_xml("".join(pieces))
    except turbohtml.HTMLParseError as error:
        raise ParseError(f"its XML is broken ({error})") from None


def xpath(node: "Node", path: str, **variables: Any) -> Any:
    """A prefix is its own namespace, as in `for_selectors`. One that a page lacks finds nothing."""
    prefixes = {prefix: prefix for prefix in _PREFIX.findall(path) if prefix != "xml"}
    variables.setdefault("namespaces", prefixes)
    return node.xpath(path, **variables)


def _read(
    text: str,
    start: Callable[[str, dict[str, str]], None],
    end: Callable[[str], None],
    characters: Callable[[str], None],
) -> str | None:
    """Returns the fault that ended the reading, if any."""
    from xml.parsers import expat

    def doctype(_name: str, _system: str | None, _public: str | None, has_subset: int) -> None:
        if has_subset:
            raise ParseError("its DOCTYPE has declarations, such as entities, which are refused")

    check_tags(text, MAX_TAGS)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = characters
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(_TO_MEND.sub(_mend, _CONTROL.sub("", text)), True)
    except expat.ExpatError as error:
        return f"its XML is broken or cut short ({expat.ErrorString(error.code)})"
    return None


def _mend(found: re.Match[str]) -> str:
    """Drop comments and declarations, which may be misplaced, and escape what means no entity."""
    token = found[0]
    if token.startswith("<"):
        return token if token.startswith("<![") else ""
    if token.startswith("&#"):
        code = int(token[3:-1], 16) if token[2] == "x" else int(token[2:-1])
        is_legal = code in (9, 10, 13) or 0x20 <= code < 0xD800 or 0xE000 <= code < 0xFFFE
        return token if is_legal or 0x10000 <= code <= 0x10FFFF else ""
    if token[1:] in html5:
        return "".join(f"&#{ord(character)};" for character in html5[token[1:]])
    return "&amp;" + token[1:]


def moment(text: str) -> float | None:
    """A W3C or RFC 822 date in epoch seconds. Without a zone it is UTC, and junk is None."""
    from email.utils import parsedate_to_datetime  # which is slow to import

    if len(text) > 100:
        return None
    if _YEAR_OR_MONTH.fullmatch(text):
        text = f"{text}-01-01"[:10]
    for read in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            date = read(text.upper())
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError, IndexError):
            continue
    return None
