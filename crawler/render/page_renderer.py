"""From a page that is due to its result: whether to render it, how often to try, and what to keep."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from crawler.model import urls
from crawler.model.events import NOT_NEEDED, Rendered
from crawler.model.page_requests import PageResponse
from crawler.model.settings import Settings
from crawler.render import need, outcomes
from crawler.render.browser import Browser
from crawler.render.exchange import Send
from crawler.render.outcomes import DATA_FAILED, Attempt
from crawler.render.sharing import SharedAnswers
from crawler.render.traffic import SessionCookies, StoredPage, Traffic
from crawler.schedule.retry import backoff_after
from crawler.store.query.event_rows import header_pairs
from crawler.store.write.renders import DuePage, KindRecord, RenderResult

# Calls a parser in a child process. None means that the call failed.
Parse = Callable[..., Awaitable[Any]]

_TRIES_IF_IT_BREAKS = 2
_MOST_KINDS = 4096


class PageRenderer:
    def __init__(
        self,
        settings: Settings,
        browser: Browser,
        send: Send,
        cookies: SessionCookies,
        parse: Parse,
        load_body: Callable[[str], Awaitable[bytes | None]],
        load_kind: Callable[[str], Awaitable[KindRecord]],
    ) -> None:
        self._settings, self._browser, self._answers = settings, browser, SharedAnswers(send)
        self._parse, self._load_body, self._load_kind = parse, load_body, load_kind
        self._cookies = cookies
        self._kinds: dict[str, KindRecord] = {}
        self._sampling = Counter[str]()
        self._sampled = asyncio.Event()
        self._needing_cookies: set[str] = set()  # origins whose data needs those of the page itself

    async def result(self, page: DuePage, body: bytes, look: str | bool) -> RenderResult:
        """`look` is from `need.first_look`. A page loses its DOM only if its scripts add nothing."""
        if look is True:
            return await self._rendered(page, body, compares=False)
        has_dom = page.entry.history.dom is not None
        if look is False:
            drop = Rendered(at=time.time(), reason=NOT_NEEDED, detail="it has no scripts")
            return RenderResult(page, [drop] if has_dom else [])
        kind = await self._kind(look)
        is_tried_again = has_dom or bool(page.last and page.last.failed)
        while (verdict := need.verdict(kind, self._sampling[look])) == "wait":
            await self._sampled.wait()
        if verdict == "render":
            return await self._rendered(page, body, compares=False)
        if verdict == "sample" or is_tried_again:
            return await self._sample(page, body, kind)
        kind.skipped += 1
        return RenderResult(page, [], kind=kind)

    async def _kind(self, name: str) -> KindRecord:
        if name not in self._kinds:
            if len(self._kinds) >= _MOST_KINDS:
                self._kinds = {n: kind for n, kind in self._kinds.items() if self._sampling[n]}
            self._kinds.setdefault(name, await self._load_kind(name))
        return self._kinds[name]

    async def _sample(self, page: DuePage, body: bytes, kind: KindRecord) -> RenderResult:
        self._sampling[kind.name] += 1
        try:
            result = await self._rendered(page, body, compares=True)
        finally:
            self._sampling -= Counter([kind.name])
            self._sampled.set()
            self._sampled = asyncio.Event()
        last = result.events[-1]
        kind.samples, kind.skipped = kind.samples + (last.reason in (None, NOT_NEEDED)), 0
        kind.has_gained |= last.reason is None
        return result._replace(kind=kind)

    async def _rendered(self, page: DuePage, body: bytes, *, compares: bool) -> RenderResult:
        events: list[Rendered] = []
        retry, origin = self._settings.retry, urls.origin_of(address_of(page))
        refused = False
        while True:
            # The stored answer has no cookies, so a page whose calls were refused is fetched anew.
            is_fresh = refused or origin in self._needing_cookies
            tried = await self._attempt(page, None if is_fresh else body)
            event, dom, has_data = await self._spare_stored_dom(page, tried)
            refused = any(why in outcomes.REFUSING_STATUSES for why in event.failed.values())
            if not _is_worth_another(event, len(events) + 1, retry.attempts):
                break
            events.append(replace(event, sha256=None, size=None))
            await asyncio.sleep(backoff_after(retry.backoff, len(events), cap=retry.max_wait))
        if is_fresh and event.reason is None and len(self._needing_cookies) < _MOST_KINDS:
            self._needing_cookies.add(origin)
        if compares and dom is not None and event.reason is None:
            is_copied = self._settings.view == "offline"
            arguments = (body, page.content_type, address_of(page), dom, has_data, is_copied)
            if await self._parse(need.has_gained, *arguments) is False:
                event, dom = replace(event, reason=NOT_NEEDED, sha256=None, size=None), None
        is_in_doubt = event.reason == NOT_NEEDED and any(
            map(outcomes.may_pass, event.failed.values())
        )
        may_heal = is_in_doubt or event.reason not in (None, NOT_NEEDED)
        return RenderResult(page, [*events, event], dom, may_heal=may_heal)

    async def _attempt(self, page: DuePage, body: bytes | None) -> Attempt:
        stored = (
            None if body is None else PageResponse(200, tuple(header_pairs(page.headers)), body)
        )
        entry, address = page.entry, address_of(page)
        is_at_home = urls.is_at_home(urls.origin_of(address), urls.origin_of(entry.url))
        shown = StoredPage(
            address, stored, page.last.at if page.last else 0.0, entry.login if is_at_home else None
        )
        traffic = Traffic(shown, self._answers, self._settings.render, self._cookies)
        return await outcomes.attempt(self._browser, traffic, entry.url)

    async def _spare_stored_dom(self, page: DuePage, tried: Attempt) -> Attempt:
        """A DOM that lacks text after a request has newly failed does not replace the stored one."""
        stored, event = page.entry.history.dom, tried.event
        failed = outcomes.new_failures(event, page.known_failures, address_of(page))
        if stored is None or tried.dom is None or not failed or event.sha256 == stored.sha256:
            return tried
        old = await self._load_body(stored.sha256)
        if old is None or await self._parse(need.has_lost_words, old, tried.dom) is False:
            return tried
        detail = f"{outcomes.about_failures(failed)}, so the earlier DOM stays"
        return Attempt(replace(event, reason=DATA_FAILED, detail=detail, sha256=None, size=None))


def address_of(page: DuePage) -> str:
    """A redirect keeps the hash route (RFC 9110, 10.2.2)."""
    url, body = page.entry.url, page.entry.history.body
    return body.final_url + urls.route_of(url) if body and body.final_url else url


def _is_worth_another(event: Rendered, tries: int, most: int) -> bool:
    if event.reason == DATA_FAILED:
        return tries < most and any(map(outcomes.may_pass, event.failed.values()))
    return event.reason in ("crashed", "timeout") and tries < min(most, _TRIES_IF_IT_BREAKS)
