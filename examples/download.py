"""Fetch a list, say what did not arrive, and put the rest in a folder.

Usage: python examples/download.py urls.txt files/
"""

import sys

from crawler import Crawler, Selector

crawler = Crawler.open("crawl-store")
summary = crawler.sync(sys.argv[1])
print(summary.fetched, "fetched")

for row in crawler.urls(Selector(state=("unavailable", "failed", "disallowed"))):
    print(row.reason, row.url)

print(crawler.export("files", sys.argv[2]).written, "files written")
