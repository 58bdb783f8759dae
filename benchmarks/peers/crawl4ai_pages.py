"""crawl4ai at its best: four reused sessions, no images, and a wait for just the page's text.

Usage: crawl4ai_pages.py LIST BROWSER FLAG...
"""

import asyncio
import sys
from pathlib import Path

from crawl4ai import AsyncWebCrawler, BrowserConfig, CacheMode, CrawlerRunConfig
from crawl4ai.browser_manager import BrowserManager

listing, browser, *flags = sys.argv[1:]

# It has no setting for the browser's path.
launch_options = BrowserManager._build_browser_args
BrowserManager._build_browser_args = lambda self: (
    launch_options(self) | {"executable_path": browser}
)


async def work(crawler, session, urls):
    config = CrawlerRunConfig(
        cache_mode=CacheMode.BYPASS,
        session_id=session,
        wait_for="css:article p",
        delay_before_return_html=0,
        verbose=False,
    )
    for number, url in urls:
        result = await crawler.arun(url, config)
        Path(f"{number}.md").write_text(str(result.markdown))


async def main():
    urls = enumerate(Path(listing).read_text().split())
    extra = ["--blink-settings=imagesEnabled=false", *flags]
    config = BrowserConfig(light_mode=True, extra_args=extra, verbose=False)
    async with AsyncWebCrawler(config=config) as crawler:
        await asyncio.gather(*(work(crawler, f"session{n}", urls) for n in range(4)))


asyncio.run(main())
