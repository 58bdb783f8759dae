"""Fetch some URLs from a program that has its own event loop, and read their bodies.

Usage: python examples/in_asyncio.py URL...
"""

import asyncio
import sys

from crawler import Crawler


def show_bodies(crawler: Crawler) -> None:
    for body in crawler.bodies():
        print(body.url, body.content_type, len(body.content))


async def main(urls: list[str]) -> None:
    crawler = Crawler.open("crawl-store", settings={"politeness.rate": 5})
    await crawler.sync_async(*urls)
    await asyncio.to_thread(show_bodies, crawler)  # reading blocks


asyncio.run(main(sys.argv[1:]))
