"""Storing the requests that pages yield, and which page's request each URL goes by.

Invariants:
- For one source, at most one of a URL's requests has a standing.
- No page gets its data, by way of others, from a request that it has led to itself.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from crawler.model.classify import REFUSALS
from crawler.model.events import Carried
from crawler.model.requests import Standing, Yielded
from crawler.schedule.plan import RefetchKind
from crawler.store.db.database import to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import requests
from crawler.store.write.recorder import Recorder
from crawler.store.write.todo import NAMED

Key = tuple[str, int, int]  # a URL, a source, and the page that yields it


class _Row(NamedTuple):
    standing: int
    has_payload: int
    function: str | None
    data: str | None


_KEY = "json_array(url, source, page)"
_ROWS = f"SELECT json_array({_KEY}, json_array(standing, has_payload, function, data)) AS item"
# A page that has links may have led to the page that now yields it. While it waits to be read
# again it has no key, but its requests stand.
_READ = f"""SELECT json_quote(url) AS item FROM urls CROSS JOIN page_links ON page = id
    WHERE url {NAMED} AND (key NOT NULL OR EXISTS (
        SELECT 1 FROM requests WHERE requests.page = id AND standing != {Standing.WITHDRAWN:d}))"""


def save(
    recorder: Recorder,
    yields: Mapping[tuple[int, int], list[Yielded]],
    partial: set[int],
    now: float,
) -> set[int]:
    """By page and source. A `partial` page withdraws none. Returns the sources that need a sweep."""
    db, pages = recorder.db, to_json([page for page, _ in yields])
    stored = db.decoded(tuple[Key, _Row], f"{_ROWS} FROM requests WHERE page {NAMED}", (pages,))
    old = {key: row for key, row in stored if (key[2], key[1]) in yields}
    new: dict[Key, _Row] = {}
    for (page, source), some in yields.items():
        for each in some:
            was = old.get(key := (each.url, source, page))
            standing = Standing.CHOSEN if was and was.standing else Standing.OFFERED
            new.setdefault(key, _Row(standing, bool(each.payload), each.function, each.data))
    gone = [key for key in old if key not in new and key[2] not in partial]
    new = {key: row for key, row in new.items() if row != old.get(key)}
    if not (new or gone):
        return set()
    names = to_json(list({key[0] for key in (*new, *gone)}))
    read = set(db.decoded(str, _READ, (names,)))
    withdrawn = {key for key in gone if old[key].standing and key[0] in read}
    gone = [key for key in gone if key not in withdrawn]
    sql = f"SELECT {_KEY} AS item FROM requests WHERE url {NAMED} AND standing"
    taken = {
        key[:2] for key in set(db.decoded(tuple[str, int, int], sql, (names,))).difference(gone)
    }
    for key, row in new.items():
        if key[:2] not in taken and key[0] not in read:
            taken.add(key[:2])
            new[key] = row._replace(standing=Standing.CHOSEN)
    new |= {key: old[key]._replace(standing=Standing.WITHDRAWN) for key in withdrawn}
    with _noting_changes(recorder, names, now):
        _delete(recorder, gone)
        db.write_rows("REPLACE INTO requests {rows}", [(*key, *row) for key, row in new.items()])
    return {
        key[1] for key in (*gone, *new) if key not in new or new[key].standing != Standing.CHOSEN
    }


def choose(recorder: Recorder, source: int, pages: Mapping[str, int], now: float) -> None:
    """Give each of these URLs the request of that page, or with 0 none."""
    db, names = recorder.db, to_json(list(pages))
    with _noting_changes(recorder, names, now):
        own = f"source = {source:d} AND url {NAMED}"
        db.execute(
            f"DELETE FROM requests WHERE {own} AND standing = {Standing.WITHDRAWN:d}", (names,)
        )
        db.write_rows(
            f"""UPDATE requests SET standing = page IS column2 FROM ({{rows}})
            WHERE url = column1 AND source = {source:d}""",
            list(pages.items()),
        )


def withdraw(db: WritingDatabase, source: int, pages: list[int]) -> None:
    """Of pages that the source lets go. Their handler runs again if they come back."""
    own, values = f"source = {source:d} AND page {NAMED}", (to_json(pages),)
    yielding = f"SELECT page FROM requests WHERE {own}"
    db.execute(f"UPDATE page_links SET key = NULL WHERE page IN ({yielding})", values)
    db.execute(f"DELETE FROM requests WHERE {own} AND NOT standing", values)
    db.execute(f"UPDATE requests SET standing = {Standing.WITHDRAWN:d} WHERE {own}", values)


def _delete(recorder: Recorder, keys: list[Key]) -> None:
    chosen = "(url, source, page) IN (SELECT column1, column2, column3 FROM ({rows}))"
    recorder.db.write_rows(f"DELETE FROM requests WHERE {chosen}", keys)


@contextmanager
def _noting_changes(recorder: Recorder, names: str, now: float) -> Iterator[None]:
    """A URL that has been asked for gets an event if its data or function changes, and is read again."""
    db = recorder.db
    sql = f"""SELECT json_array(id, '' || {requests.CARRIED}) AS item FROM urls
        WHERE url {NAMED} AND last_event NOT NULL"""
    before = set(db.decoded(tuple[int, str], sql, (names,)))
    yield
    if before and (changed := dict(before.difference(db.decoded(tuple[int, str], sql, (names,))))):
        ids = sorted(changed)
        recorder.todo.read_anew(ids)
        recorder.append([(url_id, Carried(at=now)) for url_id in ids])
        db.write_rows(
            """INSERT INTO carried_before SELECT id, last_event, column2
            FROM ({rows}) CROSS JOIN urls ON id = column1""",
            list(changed.items()),
        )
        # It may have been refused for want of the headers that it has now.
        refused = f"""SELECT id AS item FROM urls
            WHERE id {NAMED} AND reason IN {REFUSALS} AND {requests.PARENT}"""
        recorder.ask_again(db.decoded(int, refused, (to_json(ids),)), RefetchKind.REFRESH)
