"""What one attempt at rendering a page comes to."""

import hashlib
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from crawler.content import shells
from crawler.model import urls
from crawler.model.events import NETWORK_REASONS, Rendered
from crawler.model.secrets import mask_secrets
from crawler.model.text import counted
from crawler.render import doubts
from crawler.render.browser import Browser
from crawler.render.tab import RenderError
from crawler.render.traffic import Traffic

DATA_FAILED = "data_failed"
_TIMES_AND_RANDOM_NUMBERS = re.compile(r"\d{10,}|0\.\d{5,}")
REFUSING_STATUSES = ("401", "403", "419")
_MAY_PASS = (*NETWORK_REASONS, "throttled", "robots_unreachable", "not_ready", *REFUSING_STATUSES)


class Attempt(NamedTuple):
    event: Rendered
    dom: bytes | None = None
    has_data: bool = False


async def attempt(browser: Browser, traffic: Traffic, url: str) -> Attempt:
    """`url` is the page's own, from before any redirect."""
    began, dom, final_url, reason, detail = time.monotonic(), None, url, None, None
    try:
        shown = await browser.render(traffic)
        final_url = urls.parse(shown.url)[0] + urls.route_of(shown.url)
    except RenderError as error:
        reason, detail = error.reason, str(error)
    except urls.InvalidUrlError as error:
        reason, detail = "not_loaded", f"a script changed its address, and {error}"
    else:
        dom = shown.html
        if _lacks_data(traffic, dom):
            reason, detail = DATA_FAILED, about_failures(traffic.failed)
        else:
            detail = doubts.first_of(shown.lacks)
    event = Rendered(
        at=time.time(),
        reason=reason,
        detail=detail,
        elapsed_ms=int((time.monotonic() - began) * 1000),
        sha256=None if dom is None else hashlib.sha256(dom).hexdigest(),
        size=None if dom is None else len(dom),
        final_url=None if final_url == url else final_url,
        kept_out={mask_secrets(at): why for at, why in traffic.kept_out.items()},
        failed={mask_secrets(at): why for at, why in traffic.failed.items()},
    )
    return Attempt(event, dom, traffic.has_data)


def _lacks_data(traffic: Traffic, dom: bytes) -> bool:
    """Most pages call some tracker that fails, and many ask for a file that they can do without."""
    home = f"{traffic.origins[0]}/"
    return any(
        shells.looks_empty(dom) or (url.startswith(home) and may_pass(why) and why != "timeout")
        for url, why in traffic.failed.items()
    )


def may_pass(why: str) -> bool:
    return why in _MAY_PASS or why.startswith("5")


def about_failures(failed: dict[str, str]) -> str:
    url, why = next(iter(failed.items()))
    return f"{counted(len(failed), 'request')} failed, such as {mask_secrets(url)} ({why})"


def new_failures(event: Rendered, known: Iterable[str], page: str) -> dict[str, str]:
    """The failed requests that the stored DOM was not made without."""
    home = f"{urls.origin_of(page)}/"

    def key(url: str) -> str:
        return _TIMES_AND_RANDOM_NUMBERS.sub(
            "", url if url.startswith(home) else urls.place_of(url)
        )

    usual = set(map(key, known))
    return {url: why for url, why in event.failed.items() if key(url) not in usual}
