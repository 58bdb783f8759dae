"""HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either case."""

import base64
import re
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from yarl import URL

from crawler.errors import UsageError
from crawler.model import urls

_SOCKS = ("socks4", "socks4a", "socks5", "socks5h")
_SOCKS_PORT = 1080


class Proxy(NamedTuple):
    url: URL  # without credentials
    login: str | None

    @property
    def authorization(self) -> str | None:
        return basic_authorization(self.login) if self.login else None

    @property
    def is_socks(self) -> bool:
        return self.url.scheme in _SOCKS

    @property
    def resolves_names(self) -> bool:
        return self.url.scheme not in ("socks4", "socks5")  # as curl reads these


def basic_authorization(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


class Proxies:
    def __init__(self) -> None:
        self._environment = urllib.request.getproxies_environment()
        self._by_scheme = {
            scheme: _parse(scheme, text)
            for scheme in ("http", "https")
            if (text := self._environment.get(scheme) or self._environment.get("all"))
        }
        self._direct_ranges = []
        for entry in self._environment.get("no", "").split(","):
            with suppress(ValueError):  # most entries are names
                self._direct_ranges.append(ip_network(entry.strip(), strict=False))

    def for_origin(self, origin: str) -> Proxy | None:
        proxy = self._by_scheme.get(origin.partition(":")[0])
        if proxy is None:
            return None
        if urllib.request.proxy_bypass_environment(urls.authority_of(origin), self._environment):  # type: ignore[attr-defined]
            return None
        hostname = urls.hostname_of(origin)
        if urls.is_address(hostname):
            address = ip_address(hostname)
            if any(address in network for network in self._direct_ranges):
                return None
        return proxy


def _parse(scheme: str, text: str) -> Proxy:
    kind, _, rest = text.partition("://") if "://" in text else ("http", "", text)
    try:
        if (kind := kind.lower()) not in ("http", "https", *_SOCKS):
            raise ValueError(f"its scheme is none of http, https, {', '.join(_SOCKS)}")
        _, origin, login = urls.parse(f"{'http' if kind in _SOCKS else kind}://{rest}")
    except ValueError as error:
        raise UsageError(f"can't use the environment's proxy for {scheme}: {error}") from None
    url = URL(origin)
    if kind in _SOCKS:
        has_port = re.search(r":\d+/?\Z", rest)
        url = url.with_scheme(kind).with_port(url.port if has_port else _SOCKS_PORT)
    return Proxy(url, login)
