"""What a handler asks for besides a URL.

One with a body or a key is a URL of its own: its address, and a mark such as `#POST-3f9a1c2e0b7d4a65`.
No list and no link can give such a mark, and like any fragment it is never sent.
"""

import hashlib
import re
from enum import IntEnum
from urllib.parse import quote

from msgspec import Struct

from crawler.model.settings import is_secret_header

METHODS = ("GET", "POST", "PUT", "PATCH", "QUERY")

_MARK = re.compile(f"#(?:{'|'.join(METHODS)})-[^#]*")
# Not every token: most are against forged requests, or name the next page.
_PASSWORD = re.compile(
    rb"""pass(?:w|phrase|code|\b) | pwd | secret | credential | \b(?:token|jwt|otp)\b
    | (?:api|app|access|auth|client|license|private|refresh|session|\bid)[_-]?(?:key|token)""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_KEY = 80
_HASHED = re.compile(r"#[A-Z]+-[0-9a-f]{16}\Z")


class Payload(Struct, frozen=True, array_like=True, gc=False):
    """It may hold a token, so it lives only in memory."""

    method: str
    headers: tuple[tuple[str, str], ...]
    body: bytes

    def __repr__(self) -> str:
        return f"Payload({self.method})"

    @property
    def may_log_in(self) -> bool:
        has_key = any(is_secret_header(name) for name, _ in self.headers)
        return has_key or bool(_PASSWORD.search(self.body))


class Yielded(Struct, array_like=True, gc=False):
    url: str  # with its mark
    function: str | None = None
    data: str | None = None  # a JSON object
    payload: Payload | None = None

    @property
    def is_bare(self) -> bool:
        return not (self.function or self.data or self.payload)


class Standing(IntEnum):
    """Of one page's request, among those for the same URL. The store keeps these numbers."""

    OFFERED = 0
    CHOSEN = 1  # it gives the URL its data and its function
    WITHDRAWN = 2  # it still does, until a sweep has found the next


def marked(url: str, method: str, body: bytes, key: str | None) -> str:
    if key is None:
        return url if method == "GET" and not body else f"{url}#{method}-{_digest(body)}"
    shown = quote(key, safe="")
    if len(shown) > _LONGEST_KEY:
        shown = f"key-{_digest(key.encode())}"
    return f"{url}#{method}-{shown}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def mark_of(url: str) -> str:
    found = _MARK.search(url) if "#" in url else None
    return found[0] if found else ""


def has_key(url: str) -> bool:
    return bool(mark_of(url)) and not _HASHED.search(url)
