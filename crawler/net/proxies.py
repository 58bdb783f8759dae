"""HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either case."""

import base64
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from yarl import URL

from crawler.errors import UsageError
from crawler.model import urls


class Proxy(NamedTuple):
    url: URL  # without credentials
    authorization: str | None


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
    try:
        _, origin, login = urls.parse(text if "://" in text else f"http://{text}")
    except urls.InvalidUrlError as error:
        raise UsageError(f"can't use the environment's proxy for {scheme}: {error}") from None
    return Proxy(URL(origin), basic_authorization(login) if login else None)
