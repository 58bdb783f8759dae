"""Scrapy's CrawlSpider with its default rule, on one origin. It runs in Scrapy's own environment.

Argument: the start URL
"""

# mypy: disable-error-code="import-not-found, misc"

import re
import sys

from scrapy.crawler import AsyncCrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

SETTINGS = {
    "ROBOTSTXT_OBEY": True,  # as in a new project
    "LOG_LEVEL": "ERROR",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    # Also keeps out tldextract, which would download the public suffix list.
    "COOKIES_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
}


class Site(CrawlSpider):
    name = "site"
    start_urls = sys.argv[1:]
    rules = (Rule(LinkExtractor(allow=f"^{re.escape(sys.argv[1])}")),)


if __name__ == "__main__":
    process = AsyncCrawlerProcess(SETTINGS)
    process.crawl(Site)
    process.start()
