"""What a status line, headers and the first bytes of a body say about a URL."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC
from functools import lru_cache

from crawler.model import urls
from crawler.model.events import Deferred, Failed, Hop, Outcome, Unavailable
from crawler.model.settings import DAY

REDIRECTS = frozenset({300, 301, 302, 303, 307, 308})
LONGEST_RETRY_AFTER = DAY
REFUSALS = ("unauthorized", "forbidden", "client_error")  # of a request as it was sent

Classification = tuple[type[Outcome], str]

_BY_STATUS: dict[int, Classification] = {
    202: (Deferred, "not_ready"),
    401: (Unavailable, "unauthorized"),
    403: (Unavailable, "forbidden"),
    404: (Unavailable, "not_found"),
    408: (Failed, "timeout"),
    410: (Unavailable, "gone"),
    425: (Deferred, "not_ready"),
    429: (Deferred, "throttled"),
    451: (Unavailable, "legal"),
    999: (Unavailable, "blocked"),  # not HTTP, but what some large sites tell robots
}
_CHALLENGES = (
    ("cf-mitigated", ("challenge",)),
    ("x-vercel-mitigated", ("challenge",)),
    ("x-amzn-waf-action", ("challenge", "captcha")),
)
_LISTED_VALUE = re.compile(r'(?:[^,"]|"(?:[^"\\]|\\.)*+"?)++')
_HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--.{0,400}?-->\s*)?"
    rb"<(?:!doctype\s+html|html|head|body|title)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_FILE_NAME = re.compile(
    r"/[^/:]+\.(?:pdf|jpe?g|png|gif|webp|avif|tiff?|bmp|zip|gz|tgz|bz2|xz|zst|7z|tar|mp[34]|wav"
    r"|flac|ogg|webm|mov|docx|xlsx|pptx|epub|parquet)$",
    re.IGNORECASE,
)
# Wikis and code hosts show a page about a file at a path that ends in the file's name.
_PAGE_ABOUT_FILE = re.compile(r"/(?:wiki|blob|blame|tree|commits|src|view)/|%3A", re.IGNORECASE)
# As programs spell it in URLs, whatever the language of their pages.
_LOGIN = re.compile(r"(?<![a-z])(?:(?:log|sign)[ _-]?[io]n|sso|o?auth(?:orize)?)(?![a-z])", re.I)
_BINARY_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/zip")
_TEXT_SUFFIXES = ("json", "xml", "javascript", "ecmascript", "yaml", "ndjson")
_OPT_OUTS = ("noai", "noimageai", "noindex", "noimageindex", "nofollow", "noarchive", "none")
_VALUED_DIRECTIVES = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")


def may_be_stale(outcome: Outcome) -> bool:
    """Whether a server may answer so to a token or a cookie that has expired."""
    return outcome.reason in REFUSALS and (outcome.status or 0) >= 400


def by_head(status: int, headers: Mapping[str, str]) -> Classification | None:
    """The outcome that a response's head alone decides, or None if its body is the file."""
    for name, values in _CHALLENGES:
        if name in headers and headers[name].lower() in values:
            return Unavailable, "blocked"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if 200 <= status < 300:
        return None
    if 400 <= status < 500:
        return Unavailable, "client_error"
    if status == 503 and "retry-after" in headers:
        return Deferred, "throttled"
    return Failed, "server_error" if 500 <= status < 600 else "protocol"


def parse_http_date(http_date: str) -> float | None:
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    try:
        date = parsedate_to_datetime(http_date)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def retry_at(value: str | None, now: float, date: str | None = None) -> float | None:
    """When a Retry-After header says to come back, at most a day on. Junk and the past are None.

    A date in it is counted from the response's own `date`, since the server's clock may be off.
    """
    value = (value or "").strip()
    if value.isascii() and value.isdigit():
        wait = float(value)
    elif (until := parse_http_date(value)) is not None:
        sent_at = parse_http_date(date or "")
        wait = until - (now if sent_at is None else sent_at)
    else:
        return None
    return now + min(wait, LONGEST_RETRY_AFTER) if wait > 0 else None


def last_content_type(values: str) -> str:
    """Of several with commas between, the last that names a type, as in the Fetch Standard."""
    if "," not in values:
        return values
    last = ""
    for value in _LISTED_VALUE.findall(values):
        name = media_type(value)
        # A repeat of the type does not take its charset away.
        is_repeat = name == media_type(last) and "charset=" not in value.lower()
        if "/" in name and name != "*/*" and not is_repeat:
            last = value.strip()
    return last


@lru_cache(maxsize=256)
def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


@lru_cache(maxsize=256)
def is_text(content_type: str | None) -> bool:
    name = media_type(content_type)
    return name.startswith("text/") or name.endswith(_TEXT_SUFFIXES)


def is_html(content_type: str | None) -> bool:
    return media_type(content_type) in ("text/html", "application/xhtml+xml")


def starts_as_html(start: bytes) -> bool:
    return bool(_HTML_START.match(start))


def is_html_in_place_of_file(url: str, content_type: str | None, start: bytes) -> bool:
    if not starts_as_html(start):
        return False
    if media_type(content_type).startswith(_BINARY_TYPES):
        return True
    path = urls.path_of(url)
    return bool(_FILE_NAME.search(path)) and not _PAGE_ABOUT_FILE.search(path)


def is_move(hops: tuple[Hop, ...]) -> bool:
    """Whether there were redirects, and all of them permanent."""
    return bool(hops) and all(hop.status in (301, 308) for hop in hops)


def names_login(text: str) -> bool:
    return bool(_LOGIN.search(text))


def opt_outs(robots_tags: Iterable[str], token: str) -> tuple[str, ...]:
    """The X-Robots-Tag directives that are meant for every robot, or for us by name."""
    found: set[str] = set()
    for tag in robots_tags:
        for_us = True
        for part in tag.lower().split(","):
            name, colon, directive = (text.strip() for text in part.partition(":"))
            if colon and " " not in name and name not in _VALUED_DIRECTIVES:
                for_us = name == token
            if for_us:
                found.add(directive if colon else name)
    return tuple(name for name in _OPT_OUTS if name in found)
