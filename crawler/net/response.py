"""The head of a response, as text that can be stored and sent back unchanged.

All text here is the bytes that were sent, read as Latin-1.
"""

import re
from email.utils import parsedate_to_datetime
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from crawler.model.classify import last_content_type

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.ASCII)
_SET_COOKIE = re.compile(r"^set-cookie2?:.*\n", re.IGNORECASE | re.MULTILINE)
_VISIBLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))
# The parser lets megabytes through, and each hop of a redirect would store them for ever.
_MOST_STORED = 128 << 10


class Head(Struct, gc=False):
    code: int
    headers: CIMultiDict[str]
    text: str  # each header as "Name: value" and CRLF
    length: int | None = None  # of the body as it is sent, if that is known beforehand
    transfer_codings: str = ""  # those besides chunked, in the order in which they were applied

    @property
    def content_type(self) -> str | None:
        return last_content_type(", ".join(self.headers.getall("content-type", ()))) or None


def header_text(head: Head) -> str:
    """All headers but cookies, which are credentials."""
    text = head.text
    if len(text) > _MOST_STORED:
        text = text[: text.rfind("\n", 0, _MOST_STORED) + 1]
    if "set-cookie" in head.headers or "set-cookie2" in head.headers:
        return _SET_COOKIE.sub("", text)
    return text


def as_first_sent(rest: Head, first_headers: str) -> Head:
    """The head that a resumed body began with. A 206 need not describe the file again."""
    headers = CIMultiDict(line.partition(": ")[::2] for line in first_headers.split("\r\n")[:-1])
    return replace(rest, code=200, headers=headers, text=first_headers)


def location(head: Head) -> str | None:
    """Bytes outside ASCII are escaped one by one, as browsers do, whatever their encoding."""
    value = head.headers.get("location")
    return quote(value, safe=_VISIBLE_ASCII, encoding="latin-1") if value else None


def content_range(head: Head) -> tuple[int, int, int] | None:
    found = _CONTENT_RANGE.fullmatch(head.headers.get("content-range", ""))
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def strong_validator(head: Head) -> str | None:
    """What If-Range may carry (RFC 9110, 13.1.5 and 8.8.2.2)."""
    etag = head.headers.get("etag")
    if etag is not None:
        return None if etag.startswith("W/") else etag
    modified, date = head.headers.get("last-modified"), head.headers.get("date")
    if modified is None or date is None:
        return None
    try:
        age = parsedate_to_datetime(date) - parsedate_to_datetime(modified)
    except (ValueError, TypeError, OverflowError):
        return None
    return modified if age.total_seconds() >= 1 else None
