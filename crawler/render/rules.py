"""Which of a page's requests are made, with whose rights, and which answers pages may share."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Literal

from crawler.model import urls
from crawler.model.page_requests import Headers, PageRequest, PageResponse, ResourceKind
from crawler.model.settings import HEADER_NAME

# A frame of the page's origin asks as the page does. One of another origin is foreign.
Asker = Literal["page", "foreign", "service_worker"]

# By the browser's names. The rest, such as images, media, fonts and beacons, adds no text.
_KINDS: dict[str, ResourceKind] = {
    "Document": "document",
    "Script": "script",
    "Stylesheet": "style",
    "XHR": "data",
    "Fetch": "data",
    "Preflight": "data",
}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
# The fetcher writes these itself, or they would get an answer that only a cache could use.
_NOT_SENT = re.compile(
    r"host|connection|content-length|transfer-encoding|te|upgrade.*|expect|user-agent"
    r"|accept-encoding|proxy-.*|sec-ch-.*|if-.*"
)
# These describe the transfer, or would change how the browser treats later pages.
_NOT_PASSED_ON = re.compile(
    r"content-(?:encoding|length|disposition)|transfer-encoding|connection|cache-control|expires"
    r"|pragma|etag|alt-svc|strict-transport-security|nel|report-to|reporting-endpoints|accept-ch"
    r"|critical-ch|clear-site-data|cross-origin-opener-policy|origin-agent-cluster"
    r"|www-authenticate|speculation-rules"
)
_MAX_AGE = re.compile(r"(?<![\w-])max-age=(\d{1,10})")
_LONGEST_SHARING = 3600.0
_CLOSED_ROOT = re.compile(rb"""(<template\s[^<>]*?shadowrootmode=["']?)closed""", re.IGNORECASE)
# The reasons for which a request is not made, or its body not taken, on purpose.
KEPT_OUT = ("robots", "private_address", "too_large", "method", "too_many")


def kind_of(resource_type: str, headers: Mapping[str, str]) -> ResourceKind | None:
    """None for what is not fetched."""
    if resource_type == "Document" and "text/html" not in headers.get("Accept", ""):
        return None  # a download
    if headers.get("Accept") == "text/event-stream" or "Sec-Purpose" in headers:
        return None  # a stream has no end, and a prefetch is for another page
    if headers.get("Accept") == "image/*" and resource_type in _KINDS:
        return "picture"  # one that the page waits for
    if resource_type == "Other" and not headers.get("Accept", "").startswith("image/"):
        return "script"  # a worker's, or a module of JSON
    return _KINDS.get(resource_type)


def page_request(
    url: str,
    kind: ResourceKind,
    method: str,
    headers: Mapping[str, str],
    body: bytes,
    *,
    page: str | None,
    posts_with_credentials: bool,
) -> PageRequest | None:
    """None if its method is not allowed. The browser drops the body of an answer to HEAD."""
    own = tuple(
        (name, value)
        for name, value in _well_formed(headers.items())
        if not _NOT_SENT.fullmatch(name.lower())
    )
    is_preflight = method == "OPTIONS" and "Access-Control-Request-Method" in headers
    if method not in ("GET", "HEAD", "POST") and not is_preflight:
        return None
    method = "GET" if method == "HEAD" else method
    may = method == "GET" or (method == "POST" and posts_with_credentials)
    return PageRequest(url, kind, method, own, body, page, has_credentials=may and page is not None)


def without_cookies(headers: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    others = {name: value for name, value in headers.items() if name.lower() != "cookie"}
    sent = "; ".join(value for name, value in headers.items() if name not in others).split("; ")
    kept = "; ".join(pair for pair in sent if pair.partition("=")[0] not in names)
    return others | ({"Cookie": kept} if kept else {})


def headers_for_browser(request: PageRequest, response: PageResponse) -> Headers:
    """A tab may keep the scripts and styles that pages share, and nothing else."""
    is_kept = request.kind in ("script", "style") and sharing_time(request, response) > 0
    passed = [
        (name, value)
        for name, value in _well_formed(response.headers)
        if not _NOT_PASSED_ON.fullmatch(name.lower())
    ]
    return (*passed, ("Cache-Control", "max-age=31536000" if is_kept else "no-store"))


def body_for_browser(request: PageRequest, response: PageResponse) -> bytes:
    """No script could read a shadow root that the markup declares as closed, and so nor could ours."""
    is_page = request.kind == "document"
    return _CLOSED_ROOT.sub(rb"\1open", response.body) if is_page else response.body


def _well_formed(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [
        (n, value)
        for n, value in headers
        if HEADER_NAME.fullmatch(n) and not _CONTROL.search(value)
    ]


def sharing_key(request: PageRequest) -> Hashable | None:
    """Requests with one key may get one answer. Pages of two origins have different rights."""
    if request.method != "GET" or request.kind in ("document", "frame"):
        return None
    unimportant = ("referer",) if request.kind == "data" else ("referer", "cookie")
    headers = frozenset(pair for pair in request.headers if pair[0].lower() not in unimportant)
    return request.url, request.kind, request.page and urls.origin_of(request.page), headers


def sharing_time(request: PageRequest, response: PageResponse) -> float:
    """For how many seconds other pages may get this answer. Data must say that it keeps."""
    if response.status not in (200, 301, 302, 307, 308) or sharing_key(request) is None:
        return 0.0
    if request.kind != "data":
        return _LONGEST_SHARING
    control, varies = response.header("cache-control").lower(), response.header("vary").lower()
    age = _MAX_AGE.search(control)
    if not age or "no-" in control or response.header("set-cookie"):
        return 0.0
    return 0.0 if "referer" in varies or "*" in varies else min(int(age[1]), _LONGEST_SHARING)


def failure(request: PageRequest, response: PageResponse) -> str | None:
    """Why the page may lack some of its content for this answer."""
    if request.kind in ("style", "picture", "frame") or request.method == "OPTIONS":
        return None
    if response.status is None:
        return response.reason
    return str(response.status) if response.status >= 400 else None
