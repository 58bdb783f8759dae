"""The head of a response, as text that can be stored and sent back unchanged."""

import re
from email.utils import parsedate_to_datetime
from urllib.parse import quote

from aiohttp.http_parser import RawResponseMessage
from multidict import CIMultiDict, CIMultiDictProxy

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.ASCII)
_SET_COOKIE = re.compile(r"^set-cookie2?:.*\n", re.IGNORECASE | re.MULTILINE)
_VISIBLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))
# The parser lets megabytes through, and each hop of a redirect would store them for ever.
_MOST_STORED = 128 << 10
_JOIN = b": ".join


def header_text(head: RawResponseMessage) -> str:
    """All headers but cookies, which are credentials. Latin-1 keeps each byte."""
    text = b"\r\n".join([*map(_JOIN, head.raw_headers), b""]).decode("latin-1")
    if len(text) > _MOST_STORED:
        text = text[: text.rfind("\n", 0, _MOST_STORED) + 1]
    if "set-cookie" in head.headers or "set-cookie2" in head.headers:
        return _SET_COOKIE.sub("", text)
    return text


def as_first_sent(rest: RawResponseMessage, first_headers: str) -> RawResponseMessage:
    """The head that a resumed body began with. A 206 need not describe the file again."""
    lines = first_headers.encode("latin-1").split(b"\r\n")[:-1]
    pairs = tuple(line.partition(b": ")[::2] for line in lines)
    headers = CIMultiDict(
        (name.decode("latin-1"), value.decode(errors="surrogateescape")) for name, value in pairs
    )
    framing = rest.should_close, rest.compression, rest.upgrade, rest.chunked
    return RawResponseMessage(rest.version, 200, "OK", CIMultiDictProxy(headers), pairs, *framing)


def header(head: RawResponseMessage, name: str) -> str | None:
    value = head.headers.get(name)
    if value is None or value.isascii():
        return value
    return value.encode(errors="surrogateescape").decode("latin-1")


def location(head: RawResponseMessage) -> str | None:
    """Bytes outside ASCII are escaped one by one, as browsers do, whatever their encoding."""
    value = head.headers.get("location")
    return quote(value, safe=_VISIBLE_ASCII, errors="surrogateescape") if value else None


def content_length(head: RawResponseMessage) -> int | None:
    value = head.headers.get("content-length", "")
    return int(value) if value.isdecimal() else None


def content_range(head: RawResponseMessage) -> tuple[int, int, int] | None:
    found = _CONTENT_RANGE.fullmatch(head.headers.get("content-range", ""))
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def strong_validator(head: RawResponseMessage) -> str | None:
    """What If-Range may carry (RFC 9110, 13.1.5 and 8.8.2.2)."""
    etag = header(head, "etag")
    if etag is not None:
        return None if etag.startswith("W/") else etag
    modified, date = header(head, "last-modified"), header(head, "date")
    if modified is None or date is None:
        return None
    try:
        age = parsedate_to_datetime(date) - parsedate_to_datetime(modified)
    except (ValueError, TypeError, OverflowError):
        return None
    return modified if age.total_seconds() >= 1 else None
