"""A Scrapy spider that saves each body to a file. It runs in Scrapy's own environment.

Arguments: list|follow LIST NAMESERVER SETTINGS_JSON
"""

# mypy: disable-error-code="import-not-found, misc, untyped-decorator"

import asyncio
import ipaddress
import itertools
import json
import re
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import aiodns
import aiohttp
from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor
from twisted.internet.defer import Deferred
from twisted.internet.error import DNSLookupError
from twisted.internet.interfaces import IResolverSimple
from zope.interface import implementer

MODE, URL_LIST, NAMESERVER, GIVEN_SETTINGS = sys.argv[1:]
URLS = Path(URL_LIST).read_text().split()


@implementer(IResolverSimple)
class StubResolver:
    def __init__(self, reactor: Any) -> None:
        self.reactor = reactor
        self.resolver = aiodns.DNSResolver([NAMESERVER], loop=asyncio.get_event_loop())
        self.cache: dict[str, str] = {}

    @classmethod
    def from_crawler(cls, crawler: Any, reactor: Any) -> "StubResolver":
        return cls(reactor)

    def install_on_reactor(self) -> None:
        self.reactor.installResolver(self)

    def getHostByName(self, name: str, timeout: object = ()) -> Any:  # noqa: N802
        return Deferred.fromFuture(asyncio.ensure_future(self.resolve(name)))

    async def resolve(self, name: str) -> str:
        if name not in self.cache:
            try:
                found = await self.resolver.getaddrinfo(name, socket.AF_INET)
            except aiodns.error.DNSError as error:
                raise DNSLookupError(name) from error
            self.cache[name] = found.nodes[0].addr[0].decode()
        return self.cache[name]


SETTINGS = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "TWISTED_DNS_RESOLVER": StubResolver,
    "LOG_LEVEL": "WARNING",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    # Also keeps out tldextract, which would download the public suffix list.
    "COOKIES_ENABLED": False,
    "REFERER_ENABLED": False,
    "METAREFRESH_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "MEMUSAGE_ENABLED": False,
    # The default, 5 MB, holds back requests well below the concurrency asked for.
    "RESPONSE_MAX_ACTIVE_SIZE": 0,
}


class Saver(Spider):
    name = "saver"
    numbers = itertools.count()
    links = LinkExtractor(
        allow="^" + re.escape(urljoin(URLS[0], "/")),
        tags=("a", "img", "script", "link"),
        attrs=("href", "src"),
        deny_extensions=(),
    )

    async def start(self) -> AsyncIterator[Request]:
        for url in URLS:
            yield Request(url, dont_filter=MODE == "list")

    def parse(self, response: Response) -> Iterator[Request]:
        Path(str(next(self.numbers))).write_bytes(response.body)
        if MODE == "follow" and isinstance(response, HtmlResponse):
            # Without fragments, far fewer requests are built only to be dropped as duplicates.
            urls = {link.url.partition("#")[0] for link in self.links.extract_links(response)}
            yield from map(Request, urls)


if __name__ == "__main__":
    aiohttp.connector.DefaultResolver = partial(aiohttp.AsyncResolver, nameservers=[NAMESERVER])
    process = AsyncCrawlerProcess(SETTINGS | json.loads(GIVEN_SETTINGS))
    process.crawl(Saver)
    process.start()
