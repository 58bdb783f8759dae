"""Rebuilding the index from the events.

Nearly always most of it is right. So all cores first look for the URLs whose rows are not what their
events give, and the one writer replays only those.
"""

from msgspec.structs import replace

from crawler.errors import StoreError
from crawler.model.history import History
from crawler.model.links import Unswept, Work
from crawler.schedule.plan import Policy
from crawler.store.db import codec, counting, hashes, histories, parallel
from crawler.store.db.database import Database, to_json
from crawler.store.query.records import PAGE, chains, id_pages, load
from crawler.store.write.recorder import Recorder

_EVENTS_AT_ONCE = 10_000
_MOST_STALE = 100_000
_HASHES = ", ".join(map(hashes.hex_of, ("body", "before", "dom", "dom_before")))
_CHANGES = f"SELECT seq, {_HASHES} FROM json_each(?) CROSS JOIN changes ON seq = value"


def find_stale(db: Database, policy: Policy) -> list[int] | None:
    """The ids of the URLs to replay, or None for all. Nothing may write the store meanwhile."""
    firsts = range(1, db.last_id("urls") + 1, PAGE)
    stale, reached = [], 0
    try:
        for ids, events in parallel.each_part(
            db, lambda n: _stale_among(db, policy, range(firsts[n], firsts[n] + PAGE)), len(firsts)
        ):
            stale += ids
            reached += events
            if len(stale) > _MOST_STALE:
                return None
    except StoreError:
        return None
    return stale if reached == db.value("SELECT count(*) FROM events") else None


def _stale_among(db: Database, policy: Policy, ids: range) -> tuple[list[int], int]:
    """Also returns the number of these URLs' events."""
    stored, most = load(db, ids), _EVENTS_AT_ONCE if len(ids) > 1 else -1
    last_events = {entry.last_event: url_id for url_id, entry in stored.items() if entry.last_event}
    stories = chains(db, list(last_events), most)
    seqs = {seq: last_events[last] for last, story in stories.items() for seq, _, _ in story}
    if len(seqs) == most:
        halves = [_stale_among(db, policy, half) for half in (ids[::2], ids[1::2])]
        return halves[0][0] + halves[1][0], halves[0][1] + halves[1][1]
    sql = "SELECT count(*) FROM json_each(?) CROSS JOIN events ON seq = CAST(key AS INT) AND url = value"
    if db.value(sql, (to_json(last_events),)) != len(last_events):
        raise StoreError("a URL has another's events")
    fresh = {n: replace(entry, history=History(), last_event=0) for n, entry in stored.items()}
    replayed = [
        change
        for last, story in stories.items()
        for logged in story
        if (change := fresh[last_events[last]].take(db, *logged))
    ]
    for entry in fresh.values():
        entry.position = entry.due(policy).position
    changes = set(db.execute(_CHANGES, (to_json(list(seqs)),)))
    stale = {seqs[row[0]] for row in changes.symmetric_difference(replayed)}
    return [n for n, entry in stored.items() if n in stale or entry != fresh[n]], len(seqs)


def reindex(recorder: Recorder, stale: list[int] | None) -> int:
    """Replay the events of these URLs, in the caller's one transaction. Returns the number of all."""
    db, chosen = recorder.db, "IN (SELECT id FROM urls)" if stale is None else "IN temp.stale"
    db.execute("CREATE TEMP TABLE stale(id INTEGER PRIMARY KEY)")
    db.write_rows("INSERT INTO stale {rows}", [(url_id,) for url_id in stale or ()])
    if stale is None:
        db.execute("DELETE FROM changes")
    elif stale:
        db.execute(f"DELETE FROM changes WHERE seq IN (SELECT seq FROM events WHERE url {chosen})")
    if stale != []:
        db.execute(f"UPDATE urls SET {histories.CLEARED} WHERE id {chosen}")
        for ids in id_pages(db, "want AND last_event IS NULL"):
            recorder.reschedule(ids)
        _replay(recorder, "true" if stale is None else f"+url {chosen}")
    db.forget_changes()
    counting.recount(db)
    recorder.todo.add_where(Work.READ, "true")  # which holds their links against their bodies
    db.execute(f"UPDATE sources SET unswept = max(unswept, {Unswept.LINKS:d}) WHERE scope != ''")
    return int(db.value("SELECT count(*) FROM events"))


def _replay(recorder: Recorder, condition: str) -> None:
    db, after = recorder.db, 0
    rest = f"FROM events WHERE seq > ? AND {condition} ORDER BY seq LIMIT {PAGE}"
    head, columns = tuple[int, int, int, int | None], "seq, url, run, body"
    while page := codec.read(db, head, columns, rest, (after,)):
        db.forget_changes()  # all is counted anew at the end
        db.hashes.ids |= {getattr(event, "sha256", None): body for (*_, body), event in page}
        entries = recorder.entries({url_id for (_, url_id, _, _), _ in page})
        for (seq, url_id, run, _), event in page:
            if url_id not in entries.by_id:
                raise StoreError(f"the store is damaged: event {seq} names a URL that is not there")
            entries.apply(entries.by_id[url_id], seq, run, event)
        entries.save()
        after = page[-1][0][0]
