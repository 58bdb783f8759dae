"""Read the XML of sitemaps and feeds, with the faults that real ones have."""

import re
import zlib
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html.entities import html5

import msgspec

from crawler.content.documents import MAX_BYTES, ParseError, check_size, check_tags, decode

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


def read_text(body: bytes) -> str:
    """The text of a file that may be gzipped, without what comes before its first character."""
    from w3lib.encoding import html_body_declared_encoding

    check_size(body)
    for _ in range(2):  # servers do compress a .gz file again
        if body.startswith(_GZIP):
            body = _gunzip(body)
    body = body.lstrip()
    # Only the XML declaration counts, not a <meta> in the HTML that a feed quotes.
    codec = html_body_declared_encoding(body[: body.find(b">") + 1]) or "utf-8"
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
    from xml.parsers import expat

    if _HTML_START.match(text):
        raise ParseError("it is an HTML page")
    check_tags(text, MAX_TAGS)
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

    def doctype(_name: str, _system: str | None, _public: str | None, has_subset: int) -> None:
        if has_subset:
            raise ParseError("its DOCTYPE has declarations, such as entities, which are refused")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = lambda piece: open_elements[-1].pieces.append(piece)
    parser.StartDoctypeDeclHandler = doctype
    fault = None
    try:
        parser.Parse(_TO_MEND.sub(_mend, _CONTROL.sub("", text)), True)
    except expat.ExpatError as error:
        fault = f"its XML is broken or cut short ({expat.ErrorString(error.code)})"
    roots = document.children or open_elements[1:]
    if not roots:
        raise ParseError("it is not XML" if text else "it is empty")
    if roots[0].name == "html":
        raise ParseError("it is an HTML page")
    return roots[0], fault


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
