"""Keep a full-text index of a site current. Each run handles only what has changed.

Usage: python examples/search_index.py START_URL WORD
"""

import sqlite3
import sys

from crawler import Crawler, Source

crawler = Crawler.open("crawl-store")
crawler.sync(Source(url=sys.argv[1], follow=True), refresh=True)

index = sqlite3.connect("index.sqlite")
index.execute("CREATE VIRTUAL TABLE IF NOT EXISTS pages USING fts5(url UNINDEXED, text)")

# After a crash a change may come again, so handling it twice must do no harm.
for change in crawler.changes(cursor="search"):
    with index:
        index.execute("DELETE FROM pages WHERE url = ?", (change.url,))
        if change.sha256 and (change.content_type or "").startswith("text/"):
            text = crawler.body(change.url, change.seq).decode(errors="replace")
            index.execute("INSERT INTO pages VALUES (?, ?)", (change.url, text))
    print(change.change, change.url)

for (url,) in index.execute("SELECT url FROM pages WHERE pages MATCH ?", (sys.argv[2],)):
    print("found in", url)
