"""Keep a site current, and say what has changed since the last run and where some words occur.

Usage: python examples/watch_site.py START_URL WORDS
"""

import sys

from crawler import Crawler, Source

crawler = Crawler.open("crawl-store")
crawler.sync(Source(url=sys.argv[1], follow=True), refresh=True)

# After a crash a change may come again, so handling it twice must do no harm.
for change in crawler.changes(cursor="watch"):
    print(change.change, change.url)

for passage in crawler.search(sys.argv[2], limit=3):
    print("found in", passage.anchor_url)
