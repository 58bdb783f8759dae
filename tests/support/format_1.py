"""Makes a store of the released format 1 out of one of today's, for tests of the migration."""

import json
import shutil
from contextlib import closing
from functools import reduce

import apsw
import msgspec

from crawler.compat import zstd
from crawler.model.links import LinkGroups
from crawler.store.db import codec
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query import links
from crawler.store.query.records import id_pages, load
from tests.support.paths import FIXTURES

SAME_TABLES = ("meta", "runs", "sizes", "sources", "hosts", "listings", "packs")
LINK_TABLES = ("reach", "traps")
DUE_BY_QUEUE = {0: 1.0, 1: 2.0, 2: 3.0, 3: 4.0, 5: 1e15, 6: None, 7: None}
HISTORY_FIELDS = 29


def as_format_1(store):
    database, older = store / "store.sqlite", store.parent / "older.sqlite"
    shutil.copy(FIXTURES / "format-1/store.sqlite", older)
    with closing(Database.read(Layout(store))) as new, closing(apsw.Connection(str(older))) as old:
        old.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        with old:
            for (table,) in list(
                old.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
            ):
                old.execute(f"DELETE FROM {table}")
            for table in SAME_TABLES + LINK_TABLES:
                copy_shared_columns(new, old, table)
            insert(old, "guesses", new.execute("SELECT * FROM suspicions"))
            old.execute("UPDATE meta SET key = 'shelf' WHERE key = 'pack_storage'")
            copy_events(new, old)
            copy_urls(new, old)
            copy_links(new, old)
        assert old.pragma("user_version") == 1
    for path in store.glob("store.sqlite*"):
        path.unlink()
    older.rename(database)


def insert(old, table, rows):
    if rows:
        old.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)


def copy_shared_columns(new, old, table):
    named = f"SELECT name FROM pragma_table_info('{table}')"
    shared = [name for (name,) in set(new.execute(named)) & set(old.execute(named))]
    columns = ", ".join(shared)
    insert(old, f"{table}({columns})", new.execute(f"SELECT {columns} FROM {table}"))


def copy_events(new, old):
    events = codec.read(new, list, "seq, url, previous, run", "FROM events")
    insert(old, "events", [(*head, msgspec.json.encode(event).decode()) for head, event in events])
    changes = """SELECT seq, change, (SELECT sha256 FROM bodies WHERE id = body),
        (SELECT sha256 FROM bodies WHERE id = before) FROM changes"""
    insert(old, "changes", new.execute(changes))
    held = "SELECT sha256, pack, offset, length, NULL FROM bodies WHERE pack IS NOT NULL"
    insert(old, "bodies", new.execute(held))
    insert(old, "expired", new.execute("SELECT sha256 FROM bodies WHERE expired"))


def copy_urls(new, old):
    modified = dict(new.execute("SELECT id, modified FROM urls"))
    for ids in id_pages(new):
        rows = []
        for entry in load(new, ids).values():
            history = entry.history
            fields = msgspec.to_builtins(msgspec.structs.astuple(history)[:HISTORY_FIELDS])
            own = (entry.id, entry.url, entry.host, entry.login, modified[entry.id], entry.want)
            due = DUE_BY_QUEUE.get(entry.position.queue, entry.position.time)
            sha256 = history.body and bytes.fromhex(history.body.sha256)
            folded = (entry.last_event, json.dumps(fields)) if entry.last_event else (None, None)
            rows.append(
                (*own, due, history.state, history.reason, history.delisted, sha256, *folded)
            )
        insert(old, "urls", rows)


def copy_links(new, old):
    pages = [page for (page,) in new.execute("SELECT page FROM page_links")]
    for page, row in links.stored(new, pages).items():
        named = reduce(LinkGroups.joined, links.as_reading(new, row).links.values(), LinkGroups())
        found = ("page", named.pages, named.assets, named.sitemaps, {}, row.note, None)
        insert(old, "outlinks", [(page, zstd.compress(msgspec.msgpack.encode(found)))])
        insert(old, "links", [(page, target) for target in links.targets_of(new, page)])
