"""From a redirect to the next hop, and the cookies that an answer sets."""

import time
from typing import Any

from msgspec.structs import replace

from crawler.model import cookies, urls
from crawler.model.events import Failed, Hop, Outcome, Quarantined, Unavailable
from crawler.model.visit import OwnRequest, Task
from crawler.net.response import Head

MAX_REDIRECTS = 20
_MOST_COOKIES = 50


def cookies_set_by(url: str, head: Head) -> list[cookies.Cookie]:
    if "set-cookie" not in head.headers:
        return []
    found = (cookies.parse(url, text, time.time()) for text in head.headers.getall("set-cookie"))
    return [cookie for cookie in found if cookie is not None]


def follow(task: Task, head: Head, location: str, facts: dict[str, Any]) -> Outcome | Task:
    try:
        target = urls.resolve(task.target, location)
    except urls.UnsupportedSchemeError as error:
        return Quarantined(reason="unsupported_scheme", detail=f"redirect: {error}", **facts)
    except urls.InvalidUrlError as error:
        return Failed(reason="protocol", detail=f"can't follow the redirect: {error}", **facts)
    hops = (*task.hops, Hop(task.target, head.code, facts["headers"]))
    # A site may set a cookie and send us round once more, so one repeat is no loop.
    if len(hops) > MAX_REDIRECTS or sum(hop.url == target for hop in hops) > 1:
        return Failed(reason="redirect_loop", detail=f"after {len(hops)} redirects", **facts)
    kept = (*task.cookies, *cookies_set_by(task.target, head))[-_MOST_COOKIES:]
    request, payload = task.request, task.payload
    keeps_body = payload and payload.body and task.has_own_method and head.code in (307, 308)
    if keeps_body and not urls.is_at_home(urls.origin_of(target), urls.origin_of(task.url)):
        detail = f"a {head.code} would send its body to {urls.origin_of(target)}; ask for it there"
        return Unavailable(reason="client_error", detail=detail, **facts)
    if request is not None and request.method != "GET" and head.code not in (307, 308):
        request = OwnRequest(request.most)  # as browsers do (RFC 9110, 15.4)
    return replace(task, target=target, hops=hops, cookies=kept, request=request)
