"""Cookies by RFC 6265, sent back byte for byte. Their text is those bytes, read as Latin-1."""

import re
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from crawler.model import classify, urls
from crawler.model.addresses import is_loopback
from crawler.model.domains import registrable
from crawler.model.settings import NEVER, NOT_IN_HEADER

_MOST_COOKIES, _LONGEST = 3000, 8192


class Cookie(Struct, frozen=True, array_like=True, gc=False):
    name: str
    value: str
    domain: str
    with_subdomains: bool
    path: str
    is_secure: bool
    expires: float = NEVER
    set_at: float = 0.0
    is_http_only: bool = True  # so a rendered page's scripts don't see it

    def __repr__(self) -> str:
        return f"Cookie({self.name!r}, for {self.domain})"

    @property
    def is_sendable(self) -> bool:
        pair = self.name + self.value
        return bool(self.name) and len(pair) <= _LONGEST and not NOT_IN_HEADER.search(pair)

    def is_for(self, origin: str) -> bool:
        host = urls.hostname_of(origin)
        is_below = self.with_subdomains and host.endswith(f".{self.domain}")
        # One for a public suffix, such as `co.uk` or `github.io`, would go to strangers.
        if host != self.domain and not (is_below and registrable(host) == registrable(self.domain)):
            return False
        return not self.is_secure or origin.startswith("https:") or is_loopback(host)


def parse(url: str, header: str, now: float) -> Cookie | None:
    """A `Set-Cookie` that `url` sent. None if a browser would ignore it."""
    pair, *rest = header.split(";")
    name, equals, value = (part.strip(" \t") for part in pair.partition("="))
    given = {k.strip().lower(): v.strip() for k, _, v in (each.partition("=") for each in rest)}
    origin = urls.origin_of(url)
    domain = given.get("domain", "").removeprefix(".").lower()
    path = given.get("path", "")
    if not path.startswith("/"):
        path = urls.path_of(url).rpartition("/")[0] or "/"
    if re.fullmatch(r"-?[0-9]{1,18}", given.get("max-age", "")):
        expires = now + int(given["max-age"]) if int(given["max-age"]) > 0 else 0.0
    else:
        date = classify.parse_http_date(given.get("expires", ""))
        expires = NEVER if date is None else date
    cookie = Cookie(
        name,
        value,
        domain or urls.hostname_of(origin),
        "." in domain,
        path,
        "secure" in given,
        expires,
        now,
        "httponly" in given,
    )
    is_own = cookie.is_for(f"https://{urls.authority_of(origin)}")
    return cookie if equals and cookie.is_sendable and is_own else None


class Jar:
    def __init__(self, cookies: Iterable[Cookie] = ()) -> None:
        self._cookies: dict[tuple[str, str, str], Cookie] = {}
        self.update(cookies)

    def update(self, cookies: Iterable[Cookie]) -> None:
        """The one that was set last wins. One that has expired stays, as it replaces its elder."""
        for cookie in cookies:
            key = (cookie.name, cookie.domain, cookie.path)
            if key not in self._cookies or self._cookies[key].set_at <= cookie.set_at:
                self._cookies[key] = cookie
        if len(self._cookies) > 2 * _MOST_COOKIES:
            newest = sorted(self._cookies.items(), key=lambda item: -item[1].set_at)
            self._cookies = dict(islice(newest, _MOST_COOKIES))

    def all(self) -> list[Cookie]:
        return list(self._cookies.values())

    def for_origin(self, origin: str) -> list[Cookie]:
        return [cookie for cookie in self._cookies.values() if cookie.is_for(origin)]

    def for_url(self, url: str, now: float) -> list[Cookie]:
        path = urls.path_of(url)
        chosen = [
            cookie
            for cookie in self.for_origin(urls.origin_of(url))
            if cookie.expires > now
            and (path == cookie.path or path.startswith(cookie.path.removesuffix("/") + "/"))
        ]
        return sorted(chosen, key=lambda cookie: -len(cookie.path))
