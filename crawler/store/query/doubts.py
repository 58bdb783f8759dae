"""The URLs whose answers are held or doubted, and which of them share a new loss."""

from collections import Counter

from crawler.model import classify, urls
from crawler.model.events import SUCCESSES, Outcome
from crawler.model.history import Doubt
from crawler.model.losses import DOUBTED_FOR, GONE_AFTER, Loss, Sketch, Weight
from crawler.store.db import hashes, histories
from crawler.store.db.database import Database
from crawler.store.db.schema import HAS_DOUBT
from crawler.store.query.records import UrlRecord, event_at

_MOST_KNOWN, _MOST_COUNTED = 64, 20_000
DOUBTED = f"FROM urls INDEXED BY urls_doubted WHERE {HAS_DOUBT} AND NOT delisted"
SINCE = histories.field("doubt.since")
_WELL_KNOWN = {-1: Weight.LOSS, -2: Weight.LOSS}  # in place of the pasts of two URLs


def of_host(
    db: Database, host: int, now: float, *, is_believed: bool, most: int = -1
) -> list[tuple[int, Doubt]]:
    """By URL id, the newest URLs first."""
    sql = f"""SELECT json_array(id, history -> 'doubt') AS item {DOUBTED} AND host = ?
        AND {histories.field("doubt.is_believed")} = ? AND {SINCE} > ? ORDER BY id DESC LIMIT ?"""
    since = now - DOUBTED_FOR if is_believed else 0
    return db.decoded(tuple[int, Doubt], sql, (host, is_believed, since, most))


def lately_changed_to(db: Database, host: int, outcome: Outcome) -> list[tuple[int, str, float]]:
    """The files that have these bytes in place of another body: each with that one's hash, and when."""
    if classify.is_html(outcome.content_type):
        return []  # a page that was a loss is among the doubted
    sql = f"""SELECT json_array(urls.id, {hashes.hex_of("before")}, at) AS item FROM urls
        CROSS JOIN changes ON changes.seq = body_seq CROSS JOIN events ON events.seq = body_seq
        WHERE urls.body = {hashes.id_of("unhex(:sha256)")} AND +host = :host AND at > :since
        AND (SELECT pack FROM bodies WHERE id = before) NOT NULL
        AND {histories.field("verdicts")} IS NULL AND urls.url IS NOT :reached LIMIT {_MOST_KNOWN}"""
    values = {"sha256": outcome.sha256, "host": host, "since": outcome.at - GONE_AFTER}
    return db.decoded(tuple[int, str, float], sql, values | {"reached": outcome.final_url})


class KnownLosses:
    """For one commit."""

    def __init__(self, db: Database) -> None:
        self._db, self._of_host = db, dict[int, list[tuple[int, Doubt]]]()
        self._balance: dict[str, Counter[str]] = {}  # by origin and type: good URLs less held ones

    def sharers(self, entry: UrlRecord, outcome: Outcome, loss: Loss) -> dict[int, Weight]:
        """The URLs that gave this answer in earlier commits, by their pasts."""
        if (host := entry.host) not in self._of_host:
            self._of_host[host] = [
                pair
                for each in (False, True)
                for pair in of_host(self._db, host, outcome.at, is_believed=each, most=_MOST_KNOWN)
            ]
        found, sketch = dict[int, Weight](), loss.sketch
        known = [doubt for _, doubt in self._of_host[host]] + [entry.history.doubt]
        for doubt in [doubt for doubt in known if doubt and doubt.is_like(sketch)]:
            past = Sketch.read(doubt.loss).past
            if doubt.is_shared and not doubt.is_believed and past:
                return _WELL_KNOWN
            if sketch.past:  # a first answer that was doubted counts too
                found[past or -1] = Weight.LOSS
        if sketch.past and loss.weight < Weight.LOSS:
            for _, before, _ in lately_changed_to(self._db, host, outcome):
                found[Sketch.hash(before)] = loss.weight
        return found

    def is_mostly_well(self, entry: UrlRecord) -> bool:
        """Among the URLs of its type, since a wall spares the pictures and styles."""
        db, origin, body = self._db, urls.origin_of(entry.url), entry.history.body
        if origin not in self._balance:
            rows = db.execute(
                f"""SELECT template, sum(iif(state = 'rejected', -1, 1)) FROM (
                    SELECT template, state FROM urls CROSS JOIN events ON seq = body_seq
                    WHERE urls.url >= ?1 || '/' AND urls.url < ?1 || '0' AND NOT delisted AND template
                    AND state IN {(*SUCCESSES, "rejected")} LIMIT {_MOST_COUNTED}) GROUP BY template""",
                (origin,),
            )
            templates = db.templates.load({template for template, _ in rows})
            balance = self._balance[origin] = Counter()
            for template, count in rows:
                balance[classify.media_type(templates[template][0])] += count
        content_type = getattr(body and event_at(db, body.seq), "content_type", None)
        return self._balance[origin][classify.media_type(content_type)] > 0
