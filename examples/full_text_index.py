"""Keep a SQLite full-text index current from a store's chunks, and search it.

crawler sync https://docs.example.com/ --follow
python examples/full_text_index.py crawl-store search.sqlite "some words"
"""

import sqlite3
import sys
from contextlib import closing

from crawler import Crawler

TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS ids(row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE VIRTUAL TABLE IF NOT EXISTS chunks USING fts5(url UNINDEXED, headings, content);
"""


def update(crawler: Crawler, db: sqlite3.Connection) -> int:
    """Apply what has changed since the last call. Applying a change twice does no harm."""
    count = 0
    for change in crawler.changes(cursor="search", view="text", chunk=1000):
        with db:  # it is committed before the next change is asked for, which moves the cursor
            old = db.execute("DELETE FROM ids WHERE id = ? RETURNING row", (change.id,)).fetchall()
            db.executemany("DELETE FROM chunks WHERE rowid = ?", old)
            if change.change != "removed":
                row = db.execute("INSERT INTO ids(id) VALUES (?)", (change.id,)).lastrowid
                db.execute(
                    "INSERT INTO chunks(rowid, url, headings, content) VALUES (?, ?, ?, ?)",
                    (row, change.anchor_url, " > ".join(change.headings or ()), change.content),
                )
        count += 1
    return count


def search(db: sqlite3.Connection, words: str) -> list[tuple[str, str]]:
    # Quoted, each word is text to look for, and not FTS5's syntax.
    query = " ".join('"' + word.replace('"', '""') + '"' for word in words.split())
    sql = "SELECT url, headings FROM chunks WHERE chunks MATCH ? ORDER BY rank LIMIT 5"
    return db.execute(sql, (query,)).fetchall() if query else []


def main(store: str, index: str, words: str = "") -> None:
    with closing(sqlite3.connect(index)) as db:
        db.executescript(TABLES)
        print(f"Applied {update(Crawler.open(store), db)} changes.")
        for url, headings in search(db, words):
            print(url, repr(headings))


if __name__ == "__main__":
    main(*sys.argv[1:])
