"""A Scrapy spider that saves each body to a file. It runs in Scrapy's own environment.

Arguments: list|follow LIST NAMESERVER SETTINGS_JSON
With FIELDS among the settings, it scrapes a shop's products instead, and with POSTS its API.
"""

# mypy: disable-error-code="import-not-found, misc"

import itertools
import json
import re
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import aiohttp
from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import HtmlResponse, JsonRequest, Response
from scrapy.linkextractors import LinkExtractor

MODE, URL_LIST, NAMESERVER, GIVEN_SETTINGS = sys.argv[1:]
URLS = Path(URL_LIST).read_text().split()

SETTINGS = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    # Downloads through aiohttp, which is a tenth faster than through Twisted.
    "TWISTED_REACTOR_ENABLED": False,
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
            yield Request(url, dont_filter=MODE == "list", errback=self.failed)

    def failed(self, failure: object) -> None:
        """Spares Scrapy the cost of logging a traceback for each dead URL."""

    def parse(self, response: Response) -> Iterator[Request]:
        Path(str(next(self.numbers))).write_bytes(response.body)
        if MODE == "follow" and isinstance(response, HtmlResponse):
            # Without fragments, far fewer requests are built only to be dropped as duplicates.
            urls = {link.url.partition("#")[0] for link in self.links.extract_links(response)}
            yield from map(Request, urls)


class Scraper(Spider):
    """As one would write it for this shop: it reads links only from the pages that list products."""

    name = "scraper"
    start_urls = URLS

    def parse(self, response: Response) -> Iterator[Request]:
        yield from response.follow_all(css="main .shelf a")
        yield from response.follow_all(css="main .product a", callback=self.product)

    def product(self, response: Response) -> Iterator[dict[str, str]]:
        fields = self.settings["FIELDS"].items()
        yield {name: response.css(f"{selector}::text").get() for name, selector in fields}


class Poster(Spider):
    name = "poster"
    start_urls = URLS

    def parse(self, response: Response) -> Iterator[Request]:
        yield from response.follow_all(response.json(), callback=self.listing)

    def listing(self, response: Response) -> Iterator[Request]:
        for entry in response.json():
            query = {"id": entry["id"], "fields": ["name", "stock"]}
            carried = {"price": entry["price"]}
            yield JsonRequest(response.urljoin("/api"), self.product, data=query, cb_kwargs=carried)

    def product(self, response: Response, price: str) -> Iterator[dict[str, object]]:
        yield {"id": response.json()["product"]["id"], "price": price}


if __name__ == "__main__":
    # Scrapy has no setting for a name server, and leaves the choice of resolver to aiohttp.
    stub_resolver = partial(aiohttp.AsyncResolver, nameservers=[NAMESERVER])
    aiohttp.connector.DefaultResolver = stub_resolver  # type: ignore[attr-defined, assignment]
    process = AsyncCrawlerProcess(SETTINGS | json.loads(GIVEN_SETTINGS))
    given = process.settings
    process.crawl(Scraper if given["FIELDS"] else Poster if given["POSTS"] else Saver)
    process.start()
