"""Crawlee's adaptive crawler, with its quicker parser and its storage in memory.

It is told which element holds the text, and so takes the browser wherever that is missing.
Usage: crawlee_adaptive.py LIST BROWSER FLAG...
"""

import asyncio
import sys
from datetime import timedelta
from pathlib import Path

from crawlee import ConcurrencySettings
from crawlee.crawlers import AdaptivePlaywrightCrawler
from crawlee.storage_clients import MemoryStorageClient
from html2text import html2text

listing, browser, *flags = sys.argv[1:]


async def main():
    numbers = {url: number for number, url in enumerate(Path(listing).read_text().split())}
    launch = {"executable_path": browser, "chromium_sandbox": False, "args": flags}
    crawler = AdaptivePlaywrightCrawler.with_parsel_static_parser(
        playwright_crawler_specific_kwargs={"browser_launch_options": launch},
        concurrency_settings=ConcurrencySettings(min_concurrency=8, desired_concurrency=8),
        storage_client=MemoryStorageClient(),
    )

    @crawler.router.default_handler
    async def handle(context):
        page = await context.parse_with_static_parser("article p", timedelta(seconds=10))
        markdown = html2text(page.css("article").get())
        Path(f"{numbers[context.request.url]}.md").write_text(markdown)
        await context.push_data({"markdown": markdown})

    await crawler.run(list(numbers))


asyncio.run(main())
